//! A shop with limited stock, and the workers that ship its orders.
//!
//! No item is sold twice, and each order is shipped once, wherever a worker dies.

mod checkout;
mod http;
mod worker;

pub use checkout::{CheckoutError, checkout};
pub use http::serve;
pub use worker::{ship_next, work};
