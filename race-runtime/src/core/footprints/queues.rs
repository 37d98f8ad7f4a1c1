//! Which waits are parked, in the sense of `search::parking`, and which are ordinary.
//!
//! A statement is parked only behind a holder that got the same lock by such a statement. That lock
//! is exclusive, so nobody can pass the holder and be stopped by the parked statement.

use std::collections::{BTreeMap, BTreeSet};

use crate::core::locks::Blocked;
use crate::ids::ConnId;
use crate::search::{Tables, Target, Touched};

#[derive(Clone, Default)]
pub(super) struct Queues {
    /// Those that the search knew of, and those that this run has added.
    pub ordinary: Tables,
    /// Each with the lock that it waits for.
    pub parked: BTreeMap<ConnId, Target>,
    held: BTreeSet<(ConnId, Target)>,
}

impl Queues {
    pub fn new(ordinary: Tables) -> Self {
        Self {
            ordinary,
            ..Self::default()
        }
    }

    pub fn note_held(&mut self, conn: ConnId, lock: Target) {
        self.held.insert((conn, lock));
    }

    /// An advisory lock may outlast its transaction.
    pub fn release_rows(&mut self, conn: ConnId) {
        self.held
            .retain(|(holder, lock)| *holder != conn || lock.is_advisory());
    }

    /// A holder that deletes its row and adds it again leaves its waiter with none. `touched` is
    /// `None` for a statement that may have done anything.
    pub fn note_statement(&mut self, conn: ConnId, touched: Option<&Touched>) {
        for (holder, lock) in &self.held {
            let is_whole = |own: Target| own == Target::whole(lock.table);
            let may_replace = touched.is_none_or(|own| own.exclusive_locks().any(is_whole));
            if *holder == conn && !lock.is_advisory() && may_replace {
                self.ordinary.insert(lock.table);
            }
        }
    }

    pub fn may_park(&self, wait: &Blocked, lock: Target) -> bool {
        let is_held = |holder: &ConnId| self.held.contains(&(*holder, lock));
        !self.ordinary.contains(lock.table) && !wait.is_passing && wait.holders.iter().any(is_held)
    }

    /// Each statement that is parked must still wait as it did.
    pub fn check_parked(&mut self, blocked: &[Blocked]) {
        for (conn, lock) in &self.parked {
            let wait = blocked.iter().find(|wait| wait.conn == *conn);
            if wait.is_none_or(|wait| !self.may_park(wait, *lock)) {
                self.ordinary.insert(lock.table);
            }
        }
    }
}
