//! Billing's races, on a real PostgreSQL.

mod charge;
mod credit;
mod lost_connection;
mod pairs;
mod reconcile;
mod support;
