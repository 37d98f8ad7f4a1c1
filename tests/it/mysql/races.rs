super::both::corpus::races! {
    mysql_duplicate_key_upgrade_deadlock
    mysql_gap_lock_deadlock
    mysql_get_or_create_snapshot
    mysql_oversell_through_view
    mysql_rollback_wakes_two_inserters
}
