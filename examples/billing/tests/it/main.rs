//! Billing's races, on a real PostgreSQL.

mod charge;
mod credit;
mod lost_connection;
mod reconcile;
mod support;
