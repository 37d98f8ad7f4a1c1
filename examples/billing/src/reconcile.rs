//! Closing attempts whose result never arrived.

use crate::{Billing, BillingError, History, Payment, attempt};

impl<P: History> Billing<P> {
    /// Settles an overdue attempt from the provider's history, and says whether that changed
    /// anything.
    ///
    /// An attempt that the provider has no record of has failed.
    pub async fn reconcile(&self, attempt: i64) -> Result<bool, BillingError> {
        let payment = self
            .provider
            .find(attempt)
            .await
            .unwrap_or(Payment::Declined);
        Ok(attempt::settle(&self.db, attempt, payment).await?)
    }
}
