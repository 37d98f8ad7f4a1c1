//! The shop's races, on a real PostgreSQL and through real HTTP.

mod checkout;
mod server;
mod support;
mod worker;
