//! Reading an invoice under its tenant's billing lock.

use sqlx::PgTransaction;

use crate::BillingError;

/// Takes the tenant's lock until `tx` ends, and returns the amount due if the invoice is open.
pub(crate) async fn lock_open(
    tx: &mut PgTransaction<'_>,
    invoice: i64,
) -> Result<Option<i64>, BillingError> {
    sqlx::query(
        "SELECT pg_advisory_xact_lock(hashtext('billing:tenant:' || tenant_id)) FROM \
         invoices WHERE id = $1",
    )
    .bind(invoice)
    .fetch_optional(&mut **tx)
    .await?
    .ok_or(BillingError::NotFound)?;

    // A statement of its own, because the one above took its snapshot before it waited.
    let due = sqlx::query_scalar("SELECT cents FROM invoices WHERE id = $1 AND status = 'open'")
        .bind(invoice);
    Ok(due.fetch_optional(&mut **tx).await?)
}
