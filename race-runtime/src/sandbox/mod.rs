//! A database of its own for each test: admitted, leased, and clean for each run.

mod admission;
mod build;
mod checkout;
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
mod spare;
mod sqlx_toml;
mod sweep;

use std::sync::Arc;

pub(crate) use build::Prepare;
pub(crate) use database::{Database, Disposal, LateClock, Rules};
pub(crate) use file::File;
pub(crate) use migrations::Migrations;
pub(crate) use recipe::Recipe;

use crate::engine::{Access, Guard, Schema};
use crate::error::{Error, Result};
use crate::server::Server;
use admission::{admit, admit_if_room, should_make_way};
use checkout::Checkout;
use spare::Spare;

pub(crate) struct Sandbox {
    server: Arc<Server>,
    recipe: Arc<Recipe>,
    key: String,
    /// Once a test has needed the server to itself, it stays alone.
    access: Access,
    /// `None` between two leases, and once something has gone wrong with one.
    checkout: Option<Checkout>,
    spare: Spare,
    /// It is one of a test's other jobs, and ends where the test's own would wait for the server.
    is_extra: bool,
}

/// What another thread needs to get a database like a test's own.
#[derive(Clone)]
pub(crate) struct Twin {
    server: Arc<Server>,
    recipe: Arc<Recipe>,
}

/// A database that cannot be told from a new one.
pub(crate) struct Clean {
    pub database: Arc<Database>,
    /// The same for two databases with the same seeds.
    pub build_id: String,
    /// Why it had to be built anew, if it had.
    pub rebuild_reason: Option<String>,
}

impl Twin {
    /// `None` if the server has no room for it right now.
    pub fn lease(&self) -> Option<Sandbox> {
        let mut sandbox = Sandbox::new(&self.server, self.recipe.clone());
        sandbox.is_extra = true;
        sandbox.checkout = Some(Checkout::new(admit_if_room(&self.server, &sandbox.key)?));
        Some(sandbox)
    }
}

impl Sandbox {
    fn new(server: &Arc<Server>, recipe: Arc<Recipe>) -> Self {
        Self {
            server: server.clone(),
            key: recipe.key(),
            recipe,
            access: Access::Shared,
            checkout: None,
            spare: Spare::new(),
            is_extra: false,
        }
    }

    /// Waits for the server to have room for another test.
    pub fn lease(server: &Arc<Server>, recipe: Recipe) -> Result<Self> {
        let mut sandbox = Self::new(server, Arc::new(recipe));
        match sandbox.admit() {
            Ok(checkout) => sandbox.checkout = Some(checkout),
            Err(error) => sandbox.go_alone(error)?,
        }
        Ok(sandbox)
    }

    fn admit(&mut self) -> Result<Checkout> {
        if self.is_extra {
            let lease = admit_if_room(&self.server, &self.key);
            return lease
                .map(Checkout::new)
                .ok_or_else(|| Error::new("the server has no room"));
        }
        if let Some(spare) = self.spare.take() {
            spare.end();
        }
        admit(&self.server, &self.key, self.access).map(Checkout::new)
    }

    /// Makes the database ready for a run.
    ///
    /// After an error, [`Self::go_alone`] may help.
    pub fn clean(&mut self, prepare: Prepare) -> Result<Clean> {
        let mut checkout = self
            .checkout
            .take()
            .ok_or_else(|| Error::new("the test's database was lost"))?;
        self.server.admission.forget(checkout.lease.control.id);
        if checkout.lease.key != self.key {
            checkout.give_back();
            checkout = self.admit()?;
            self.spare = Spare::new();
        } else if should_make_way(&mut checkout.lease) {
            checkout.end();
            checkout = self.admit()?;
        }
        let checkout = match self.spare.exchange(checkout, &self.recipe) {
            Ok(clean) => clean,
            Err(mut used) => used.clean(&self.recipe, prepare).map(|()| *used)?,
        };
        let clean = Clean {
            database: checkout.database().clone(),
            build_id: checkout.lease.build_id().into(),
            rebuild_reason: checkout.rebuild_reason.clone(),
        };
        self.checkout = Some(checkout);
        Ok(clean)
    }

    /// That of the server's user.
    pub fn password(&self) -> &str {
        &self.server.address.password
    }

    /// As the latest run has left it.
    pub fn current_schema(&self) -> Option<Arc<Schema>> {
        self.checkout.as_ref()?.database().current_schema().ok()
    }

    /// What the latest run may have written. `None` is anything.
    pub fn written(&mut self) -> Result<Option<Vec<String>>> {
        let checkout = self.checkout.as_mut().expect("a run has a database");
        checkout.lease.written()
    }

    /// Gives the spare up. Gives the latest run's database, and the id of its build.
    pub fn keep_to_one_database(&mut self) -> (Arc<Database>, String) {
        if let Some(spare) = self.spare.take() {
            spare.give_back();
        }
        let own = self.checkout.as_ref().expect("a run has a database");
        (own.database().clone(), own.lease.build_id().into())
    }

    /// Says that about this many more runs will follow.
    pub fn expect_runs(&mut self, runs: u64) {
        if let Some(own) = &self.checkout {
            self.spare.consider(&self.server, &self.recipe, own, runs);
        }
    }

    /// `None` if the test can use only one database at a time.
    pub fn twin(&self) -> Option<Twin> {
        let own = self.checkout.as_ref()?;
        own.may_have_twin().then(|| Twin {
            server: self.server.clone(),
            recipe: self.recipe.clone(),
        })
    }

    /// From the next run on, gives a database that follows a `Clock`.
    pub fn add_clock(&mut self) {
        Arc::make_mut(&mut self.recipe).has_clock = true;
        self.key = self.recipe.key();
    }

    /// The guard that its databases are built without.
    pub fn without(&self) -> Option<&Guard> {
        self.recipe.without.as_ref()
    }

    pub fn build_without(&mut self, guard: Option<&Guard>) {
        if self.without() != guard {
            Arc::make_mut(&mut self.recipe).without = guard.cloned();
            self.key = self.recipe.key();
        }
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
