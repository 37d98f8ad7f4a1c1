//! Billing's races, on a real PostgreSQL.

mod charge;
mod credit;
mod reconcile;
mod support;
