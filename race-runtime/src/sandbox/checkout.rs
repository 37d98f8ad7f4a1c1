//! One test's use of a lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::admission::CONNECTIONS_PER_SLOT;
use super::build::Prepare;
use super::database::Database;
use super::idle;
use super::lease::{HARNESS_LINKS, Lease};
use super::recipe::Recipe;
use super::server_lock::wait_for_lock;
use crate::engine::Access;
use crate::error::{Error, Kind, Result};

/// Held by a test whose stored routines use lock names that the whole server shares.
const GLOBAL_LOCK_NAMES: &str = "race_shared_lock_names";

pub(super) struct Checkout {
    pub lease: Lease,
    has_rules: bool,
    holds_global_lock_names: bool,
    /// Why the latest cleaning had to build the database anew, if it had.
    pub rebuild_reason: Option<String>,
    /// How long its first cleaning took if that was a build, and its latest other one.
    pub build_time: Duration,
    pub reset_time: Duration,
}

impl Checkout {
    pub fn new(lease: Lease) -> Self {
        Self {
            lease,
            has_rules: false,
            holds_global_lock_names: false,
            rebuild_reason: None,
            build_time: Duration::ZERO,
            reset_time: Duration::ZERO,
        }
    }

    /// After an error, the lease's link may have locks, so the checkout must be dropped.
    pub fn clean(&mut self, recipe: &Recipe, prepare: Prepare) -> Result<()> {
        let start = Instant::now();
        let lease = &mut self.lease;
        self.rebuild_reason = lease.clean(recipe, prepare)?;
        if self.has_rules {
            self.reset_time = start.elapsed();
        } else if self.rebuild_reason.is_some() {
            self.build_time = start.elapsed();
        }
        if lease.access() == Access::Shared && lease.reads_horizon() {
            let why = Error::new("its schema reads which transactions are open on the server");
            return Err(why.kind(Kind::Disturbed));
        }
        if self.rebuild_reason.is_some() || !self.has_rules {
            let uses_global_lock_names = lease.read_rules()?;
            self.has_rules = true;
            if uses_global_lock_names && !self.holds_global_lock_names {
                wait_for_lock(&mut lease.control, GLOBAL_LOCK_NAMES)?;
                self.holds_global_lock_names = true;
            }
        }
        Ok(())
    }

    pub fn database(&self) -> &Arc<Database> {
        self.lease.database().expect("a clean lease is open")
    }

    /// Whether its test could use a second database for the same recipe at the same time.
    pub fn may_have_twin(&self) -> bool {
        self.lease.access() == Access::Shared && !self.holds_global_lock_names
    }

    /// Leaves the lease for the next test, if another may have it.
    pub fn give_back(self) {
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
    pub fn end(self) {
        self.lease.server.admission.forget(self.lease.control.id);
        if let Some(database) = self.lease.database() {
            database.close_warm_links();
        }
    }
}
