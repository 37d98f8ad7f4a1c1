//! A shop with limited stock, and the workers that ship its orders.
//!
//! No item is sold twice, and each order is shipped once, wherever a worker dies or stalls.

mod carrier;
mod checkout;
mod http;
mod lease;
mod worker;

pub use carrier::{Booking, Carrier};
pub use checkout::{CheckoutError, checkout};
pub use http::{routes, serve};
pub use lease::LEASE;
pub use worker::{ship_next, work};
