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
    ///
    /// If one connection is lost, an error means that nothing happened, and the caller can try
    /// again. A longer outage can leave a pending attempt for [`reconcile`](Self::reconcile).
    pub async fn charge(&self, invoice: i64) -> Result<Outcome, BillingError> {
        let mut tx = self.db.begin().await?;
        let Some(cents) = invoice::lock_open(&mut tx, invoice).await? else {
            return Ok(Outcome::Skipped);
        };
        let attempt = attempt::begin(&mut tx, invoice).await?;
        if let Err(error) = tx.commit().await {
            // Only the answer may be lost, and an attempt that nobody sends blocks the invoice.
            if !attempt::was_committed(&self.db, invoice, attempt).await? {
                return Err(error.into());
            }
        }

        let payment = self.provider.charge(Charge { attempt, cents }).await;
        if attempt::settle(&self.db, attempt, payment).await.is_err() {
            // Money may have moved. Settling again is safe, because the first result stands.
            attempt::settle(&self.db, attempt, payment).await?;
        }
        Ok(Outcome::Sent(payment))
    }
}
