//! A database of its own for each test: admitted, leased, and clean for each run.

mod admission;
mod build;
mod database;
mod file;
mod idle;
mod label;
mod lease;
mod locker;
mod migrations;
mod recipe;
mod sqlx_toml;
mod sweep;

use std::sync::Arc;

pub(crate) use build::Prepare;
pub(crate) use database::Database;
pub(crate) use file::File;
pub(crate) use migrations::Migrations;
pub(crate) use recipe::Recipe;

use crate::engine::Access;
use crate::error::{Error, Kind, Result};
use crate::server::Server;
use admission::{SEAT, admit, should_make_way};
use build::wait_for_lock;
use lease::Lease;

/// Held by a test whose stored routines use lock names that the whole server shares.
const SHARED_NAMES: &str = "race_shared_lock_names";

pub(crate) struct Sandbox {
    server: Arc<Server>,
    recipe: Recipe,
    key: String,
    /// Once a test has needed the server to itself, it stays alone.
    access: Access,
    /// `None` between two leases, and once something has gone wrong with one.
    tenancy: Option<Tenancy>,
}

/// One test's use of a lease.
struct Tenancy {
    lease: Lease,
    has_rules: bool,
    holds_shared_names: bool,
}

impl Sandbox {
    /// Waits for the server to have room for another test.
    pub fn lease(server: &Arc<Server>, recipe: Recipe) -> Result<Self> {
        let key = recipe.key();
        let mut sandbox = Self { server: server.clone(), recipe, key, access: Access::Shared, tenancy: None };
        match sandbox.admit() {
            Ok(tenancy) => sandbox.tenancy = Some(tenancy),
            Err(error) => sandbox.go_alone(error)?,
        }
        Ok(sandbox)
    }

    fn admit(&self) -> Result<Tenancy> {
        let lease = admit(&self.server, &self.key, self.access)?;
        Ok(Tenancy { lease, has_rules: false, holds_shared_names: false })
    }

    /// The database, in a state that cannot be told from a new one; and why, if that took a rebuild.
    ///
    /// After an error, [`Self::go_alone`] may help.
    pub fn clean(&mut self, prepare: Prepare) -> Result<(Arc<Database>, Option<String>)> {
        // An error may leave locks on the lease's link, so the lease does not survive one.
        let mut tenancy = self.tenancy.take().ok_or_else(|| Error::new("the test's database was lost"))?;
        self.server.turns.forget(tenancy.lease.control.id);
        if should_make_way(&mut tenancy.lease) {
            tenancy.end();
            tenancy = self.admit()?;
        }
        let lease = &mut tenancy.lease;
        let rebuilt = lease.clean(&self.recipe, prepare)?;
        if self.access == Access::Shared && lease.reads_horizon() {
            return Err(Error::new("its schema reads which transactions are open on the server").kind(Kind::Disturbed));
        }
        if (rebuilt.is_some() || !tenancy.has_rules) && lease.read_rules()? && !tenancy.holds_shared_names {
            wait_for_lock(&mut lease.control, SHARED_NAMES)?;
            tenancy.holds_shared_names = true;
        }
        tenancy.has_rules = true;
        let database = lease.database().expect("a clean lease is open").clone();
        self.tenancy = Some(tenancy);
        Ok((database, rebuilt))
    }

    /// If other tests may have caused `error`, gives every connection back and waits to have the server to itself.
    pub fn go_alone(&mut self, error: Error) -> Result<()> {
        if !error.needs_server_alone() {
            return Err(error);
        }
        if let Some(tenancy) = self.tenancy.take() {
            tenancy.end();
        }
        if self.access == Access::Alone {
            return Err(too_many_connections(&error));
        }
        self.access = Access::Alone;
        let admitted = self.admit().map_err(|error| if error.is_full() { too_many_connections(&error) } else { error });
        self.tenancy = Some(admitted?);
        Ok(())
    }

    /// Leaves the database as it is, and gives the command that opens it.
    pub fn keep(&mut self) -> Option<String> {
        let lease = self.tenancy.take()?.lease;
        self.server.turns.forget(lease.control.id);
        lease.abandon().ok()
    }
}

impl Tenancy {
    /// Closes the lease's links, which ends its claims.
    fn end(self) {
        self.lease.server.turns.forget(self.lease.control.id);
        if let Some(database) = self.lease.database() {
            database.close_warm_links();
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let Some(tenancy) = self.tenancy.take() else { return };
        if self.access == Access::Alone {
            return tenancy.end();
        }
        let mut lease = tenancy.lease;
        self.server.turns.forget(lease.control.id);
        if tenancy.holds_shared_names && self.server.dialect.unlock(&mut lease.control, SHARED_NAMES).is_err() {
            return;
        }
        lease.database().inspect(|database| database.trim(SEAT - 2));
        idle::put(lease);
    }
}

fn too_many_connections(refusal: &Error) -> Error {
    Error::new(format!(
        "the server has too few connections for this test, even with no other test running: {}",
        refusal.cause
    ))
    .fix(
        "Raise max_connections or the user's own limit, or close the server's other clients. Or use fewer actors or a \
         smaller `pool_size`: a test needs two connections more than it opens itself.",
    )
}
