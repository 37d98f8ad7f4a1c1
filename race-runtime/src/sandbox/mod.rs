//! A database of its own for each test: admitted, leased, and clean for each run.

mod admission;
mod build;
mod database;
mod file;
mod handoff;
mod idle;
mod label;
mod lease;
mod migrations;
mod recipe;
mod removal;
mod scripts;
mod server_lock;
mod sqlx_toml;
mod sweep;

use std::sync::Arc;

pub(crate) use build::Prepare;
pub(crate) use database::{Database, Disposal, LateClock, Rules};
pub(crate) use file::File;
pub(crate) use migrations::Migrations;
pub(crate) use recipe::Recipe;

use crate::engine::Access;
use crate::error::{Error, Kind, Result};
use crate::server::Server;
use admission::{CONNECTIONS_PER_SLOT, admit, should_make_way};
use lease::{HARNESS_LINKS, Lease};
use server_lock::wait_for_lock;

/// Held by a test whose stored routines use lock names that the whole server shares.
const GLOBAL_LOCK_NAMES: &str = "race_shared_lock_names";

pub(crate) struct Sandbox {
    server: Arc<Server>,
    recipe: Recipe,
    key: String,
    /// Once a test has needed the server to itself, it stays alone.
    access: Access,
    /// `None` between two leases, and once something has gone wrong with one.
    checkout: Option<Checkout>,
}

/// One test's use of a lease.
struct Checkout {
    lease: Lease,
    has_rules: bool,
    holds_global_lock_names: bool,
}

/// A database that cannot be told from a new one.
pub(crate) struct Clean {
    pub database: Arc<Database>,
    /// Why it had to be built anew, if it had.
    pub rebuild_reason: Option<String>,
}

impl Sandbox {
    /// Waits for the server to have room for another test.
    pub fn lease(server: &Arc<Server>, recipe: Recipe) -> Result<Self> {
        let key = recipe.key();
        let mut sandbox = Self {
            server: server.clone(),
            recipe,
            key,
            access: Access::Shared,
            checkout: None,
        };
        match sandbox.admit() {
            Ok(checkout) => sandbox.checkout = Some(checkout),
            Err(error) => sandbox.go_alone(error)?,
        }
        Ok(sandbox)
    }

    fn admit(&self) -> Result<Checkout> {
        let lease = admit(&self.server, &self.key, self.access)?;
        Ok(Checkout {
            lease,
            has_rules: false,
            holds_global_lock_names: false,
        })
    }

    /// Makes the database ready for a run.
    ///
    /// After an error, [`Self::go_alone`] may help.
    pub fn clean(&mut self, prepare: Prepare) -> Result<Clean> {
        // An error may leave locks on the lease's link, so the lease does not survive one.
        let mut checkout = self
            .checkout
            .take()
            .ok_or_else(|| Error::new("the test's database was lost"))?;
        self.server.admission.forget(checkout.lease.control.id);
        if checkout.lease.key != self.key {
            checkout.give_back();
            checkout = self.admit()?;
        } else if should_make_way(&mut checkout.lease) {
            checkout.end();
            checkout = self.admit()?;
        }
        let lease = &mut checkout.lease;
        let rebuild_reason = lease.clean(&self.recipe, prepare)?;
        if self.access == Access::Shared && lease.reads_horizon() {
            return Err(
                Error::new("its schema reads which transactions are open on the server")
                    .kind(Kind::Disturbed),
            );
        }
        if rebuild_reason.is_some() || !checkout.has_rules {
            let uses_global_lock_names = lease.read_rules()?;
            checkout.has_rules = true;
            if uses_global_lock_names && !checkout.holds_global_lock_names {
                wait_for_lock(&mut lease.control, GLOBAL_LOCK_NAMES)?;
                checkout.holds_global_lock_names = true;
            }
        }
        let database = lease.database().expect("a clean lease is open").clone();
        self.checkout = Some(checkout);
        Ok(Clean {
            database,
            rebuild_reason,
        })
    }

    /// From the next run on, gives a database that follows a `Clock`.
    pub fn add_clock(&mut self) {
        self.recipe.has_clock = true;
        self.key = self.recipe.key();
    }

    /// If other tests may have caused `error`, gives every connection back and waits to have the
    /// server to itself.
    pub fn go_alone(&mut self, error: Error) -> Result<()> {
        if !error.needs_server_alone() {
            return Err(error);
        }
        if let Some(checkout) = self.checkout.take() {
            checkout.end();
        }
        if self.access == Access::Alone {
            return Err(too_many_connections(&error));
        }
        self.access = Access::Alone;
        let admitted = self.admit().map_err(|error| {
            if error.is_full() {
                too_many_connections(&error)
            } else {
                error
            }
        });
        self.checkout = Some(admitted?);
        Ok(())
    }

    /// Leaves the database as it is, and gives the command that opens it.
    pub fn keep(&mut self) -> Option<String> {
        let lease = self.checkout.take()?.lease;
        self.server.admission.forget(lease.control.id);
        lease.abandon().ok()
    }
}

impl Checkout {
    /// Leaves the lease for the next test, if another may have it.
    fn give_back(self) {
        if self.lease.access() == Access::Alone {
            return self.end();
        }
        let mut lease = self.lease;
        lease.server.admission.forget(lease.control.id);
        let dialect = lease.server.dialect;
        if self.holds_global_lock_names
            && dialect
                .unlock(&mut lease.control, GLOBAL_LOCK_NAMES)
                .is_err()
        {
            return;
        }
        if let Some(database) = lease.database() {
            database.trim(CONNECTIONS_PER_SLOT - HARNESS_LINKS);
        }
        idle::put(lease);
    }

    /// Closes the lease's links, which ends its claims.
    fn end(self) {
        self.lease.server.admission.forget(self.lease.control.id);
        if let Some(database) = self.lease.database() {
            database.close_warm_links();
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if let Some(checkout) = self.checkout.take() {
            checkout.give_back();
        }
    }
}

fn too_many_connections(refusal: &Error) -> Error {
    Error::new(format!(
        "the server has too few connections for this test, even with no other test running: {}",
        refusal.cause
    ))
    .fix(
        "Raise max_connections or the user's own limit, or close the server's other clients. \
         Or use fewer actors or a smaller `pool_size`: a test needs two connections more than it \
         opens itself.",
    )
}
