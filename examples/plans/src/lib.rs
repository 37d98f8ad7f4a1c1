//! Members say "I'm in" to a plan, verify their phone, and can delete their account.
//!
//! A plan never keeps a row for someone who has gone: saying in and erasing both lock the user's
//! row first.

mod code;
mod erasure;
mod members;
mod verifier;

pub use code::WINDOW;
pub use erasure::erase;
pub use members::{Answer, say_in};
pub use verifier::{Delivery, Host, Text, Verifier};
