//! The record of each try at collecting an invoice.

use sqlx::{PgConnection, PgPool};

use crate::{BillingError, Payment, invoice};

/// Records a pending attempt, and returns its id.
pub(crate) async fn begin(db: &mut PgConnection, invoice: i64) -> Result<i64, BillingError> {
    let insert = sqlx::query_scalar("INSERT INTO attempts (invoice_id) VALUES ($1) RETURNING id")
        .bind(invoice);
    insert.fetch_one(db).await.map_err(|error| match error {
        sqlx::Error::Database(error) if error.constraint() == Some("one_live_attempt") => {
            BillingError::InFlight
        }
        error => error.into(),
    })
}

/// Whether the transaction that began `attempt` took effect, when its COMMIT got no answer.
pub(crate) async fn was_committed(
    db: &PgPool,
    invoice: i64,
    attempt: i64,
) -> Result<bool, BillingError> {
    let mut tx = db.begin().await?;
    // The server may still be committing, and that transaction has this lock until it is done.
    invoice::lock_open(&mut tx, invoice).await?;
    let exists = sqlx::query_scalar("SELECT EXISTS (SELECT FROM attempts WHERE id = $1)");
    Ok(exists.bind(attempt).fetch_one(&mut *tx).await?)
}

/// Whether the invoice has an attempt that has taken money, or still may.
pub(crate) async fn is_live(db: &mut PgConnection, invoice: i64) -> sqlx::Result<bool> {
    sqlx::query_scalar(
        "SELECT EXISTS (SELECT FROM attempts WHERE invoice_id = $1 AND status <> 'failed')",
    )
    .bind(invoice)
    .fetch_one(db)
    .await
}

/// Records how a payment ended, and says whether that changed anything. The provider's webhook
/// calls this too.
///
/// The first result stands: an attempt that is no longer pending is left as it is.
pub async fn settle(db: &PgPool, attempt: i64, payment: Payment) -> sqlx::Result<bool> {
    let status = match payment {
        Payment::Paid => "succeeded",
        Payment::Declined => "failed",
        Payment::Open => return Ok(false),
    };
    let mut tx = db.begin().await?;
    let invoice: Option<i64> = sqlx::query_scalar(
        "UPDATE attempts SET status = $2 WHERE id = $1 AND status = 'pending' RETURNING invoice_id",
    )
    .bind(attempt)
    .bind(status)
    .fetch_optional(&mut *tx)
    .await?;
    if let (Some(invoice), Payment::Paid) = (invoice, payment) {
        sqlx::query("UPDATE invoices SET status = 'paid' WHERE id = $1")
            .bind(invoice)
            .execute(&mut *tx)
            .await?;
    }
    tx.commit().await?;
    Ok(invoice.is_some())
}
