//! Charges invoices and issues credit notes, and never does both to one invoice.
//!
//! Both decide under their tenant's advisory lock. The lock is not held while the provider is
//! called: a pending attempt, committed first, is what tells everyone else that money may be
//! moving.

mod attempt;
mod charge;
mod credit;
mod error;
mod invoice;
mod provider;
mod reconcile;

pub use attempt::settle;
pub use charge::Outcome;
pub use error::BillingError;
pub use provider::{Charge, History, Payment, Provider};

use sqlx::PgPool;

/// The billing service, on the payment provider `P`.
#[derive(Clone, Debug)]
pub struct Billing<P> {
    db: PgPool,
    provider: P,
}

impl<P> Billing<P> {
    /// A service that keeps its records in `db`.
    pub fn new(db: PgPool, provider: P) -> Self {
        Self { db, provider }
    }
}
