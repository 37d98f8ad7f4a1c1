//! Writing an invoice off.

use crate::{Billing, BillingError, attempt, invoice};

impl<P> Billing<P> {
    /// Issues a credit note for the whole of an open invoice, unless a payment of it is in flight.
    pub async fn credit(&self, invoice: i64) -> Result<(), BillingError> {
        let mut tx = self.db.begin().await?;
        let cents = invoice::lock_open(&mut tx, invoice)
            .await?
            .ok_or(BillingError::NotOpen)?;
        if attempt::is_live(&mut tx, invoice).await? {
            return Err(BillingError::InFlight);
        }
        sqlx::query("INSERT INTO credit_notes (invoice_id, cents) VALUES ($1, $2)")
            .bind(invoice)
            .bind(cents)
            .execute(&mut *tx)
            .await?;
        sqlx::query("UPDATE invoices SET status = 'credited' WHERE id = $1")
            .bind(invoice)
            .execute(&mut *tx)
            .await?;
        Ok(tx.commit().await?)
    }
}
