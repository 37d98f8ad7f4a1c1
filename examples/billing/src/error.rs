//! Why a billing operation was refused.

/// Why a billing operation was refused.
#[derive(Debug, thiserror::Error)]
pub enum BillingError {
    /// No invoice has that id.
    #[error("there is no such invoice")]
    NotFound,
    /// The invoice is already paid, credited or cancelled.
    #[error("the invoice is not open")]
    NotOpen,
    /// A payment of the invoice has begun and has not failed.
    #[error("a payment of the invoice is in flight")]
    InFlight,
    /// The database failed.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}
