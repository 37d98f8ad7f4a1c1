//! The shop's races, on a real PostgreSQL and through real HTTP.

mod carrier;
mod checkout;
mod lease;
mod pairs;
mod retry;
mod server;
mod support;
mod worker;
