//! Collecting an invoice.

use crate::{Billing, BillingError, Charge, Payment, Provider, attempt, invoice};

/// What came of a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The invoice was not open, so the provider was not called.
    Skipped,
    /// The provider was called, and gave this answer.
    Sent(Payment),
}

impl<P: Provider> Billing<P> {
    /// Charges the invoice if it is still open.
    pub async fn charge(&self, invoice: i64) -> Result<Outcome, BillingError> {
        let mut tx = self.db.begin().await?;
        let Some(cents) = invoice::lock_open(&mut tx, invoice).await? else {
            return Ok(Outcome::Skipped);
        };
        let attempt = attempt::begin(&mut tx, invoice).await?;
        tx.commit().await?;

        let payment = self.provider.charge(Charge { attempt, cents }).await;
        attempt::settle(&self.db, attempt, payment).await?;
        Ok(Outcome::Sent(payment))
    }
}
