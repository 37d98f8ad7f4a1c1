//! The races of plans and their members, on a real MySQL.

mod erasure;
mod host;
mod pairs;
mod verification;
