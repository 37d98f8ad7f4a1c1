super::both::corpus::races! {
    advisory_unlock_before_commit
    booking_overlap_phantom
    fk_key_share_deadlock
    function_lazy_row_duplicate
    job_claim_limit_subquery
    last_owner_write_skew
    transfer_lock_order_deadlock
    wallet_debit_lost_update
    webhook_idempotency_double_credit
}
