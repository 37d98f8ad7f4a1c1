//! What the workers need from a parcel carrier.

/// A request to collect an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Booking {
    /// The order's id.
    pub order: i64,
    /// The fencing token. Of an order's bookings, the carrier honours the one with the highest.
    pub token: i64,
}

/// Collects parcels.
pub trait Carrier {
    /// Books a collection, and returns the parcel's label.
    fn book(&self, booking: Booking) -> impl Future<Output = String> + Send;
}
