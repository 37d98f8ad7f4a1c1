//! What billing needs from a payment provider.

/// A request to take money.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// The attempt's id, under which the provider files the payment.
    pub attempt: i64,
    /// The amount.
    pub cents: i64,
}

/// What the provider knows of a payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payment {
    /// The money was taken.
    Paid,
    /// No money was taken, and none will be.
    Declined,
    /// The result is not known yet.
    Open,
}

/// Takes payments.
pub trait Provider {
    /// Asks for the money. A call that gets no answer is [`Payment::Open`].
    fn charge(&self, charge: Charge) -> impl Future<Output = Payment> + Send;
}

/// The provider's record of past payments, which can lag behind its webhooks.
pub trait History {
    /// The payment filed under `attempt`, if there is one.
    fn find(&self, attempt: i64) -> impl Future<Output = Option<Payment>> + Send;
}
