//! A carrier that the test answers for.

use inventory::{Booking, Carrier};
use race_runtime::Stub;

#[derive(Clone)]
pub struct FakeCarrier(pub Stub<Booking, String>);

impl FakeCarrier {
    /// A carrier that answers at once, with a label that names the booking's token.
    pub fn prompt(bookings: &Stub<Booking, String>) -> Self {
        bookings.answer_with(|booking| async move { format!("label {}", booking.token) });
        Self(bookings.clone())
    }
}

impl Carrier for FakeCarrier {
    async fn book(&self, booking: Booking) -> String {
        self.0.call(booking).await
    }
}
