//! What a step can affect, and be affected by. Two steps conflict if one writes what the other
//! reads or writes.

use std::collections::BTreeSet;

use crate::ids::ActorId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Resource {
    /// Read by every step that reaches the database, and written by any that may do anything.
    World,
    /// The queues of waiters.
    Waits,
    /// The order in which tasks end, which the body can see.
    Endings,
    Actor(ActorId),
    /// A table's committed rows, and the locks on its rows.
    Rows(u64),
    Locks(u64),
}

/// The tables that an open transaction has touched.
#[derive(Debug, Clone, Default)]
pub(crate) struct Touched {
    pub read: Vec<u64>,
    /// Locked rows in, or written.
    pub locked: Vec<u64>,
    pub written: Vec<u64>,
}

impl Touched {
    pub fn locked_or_written(&self) -> Vec<u64> {
        [&self.locked[..], &self.written].concat()
    }
}

/// The default is that of a plain BEGIN, which conflicts with nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Footprint {
    pub(super) reads: BTreeSet<Resource>,
    pub(super) writes: BTreeSet<Resource>,
}

impl Footprint {
    pub fn everything() -> Self {
        Self {
            reads: BTreeSet::new(),
            writes: [Resource::World].into(),
        }
    }

    pub fn is_everything(&self) -> bool {
        self.writes.contains(&Resource::World)
    }

    /// A statement in a transaction that has read these tables, and locked or written those.
    pub fn statement(&mut self, read: &[u64], locked: &[u64]) {
        self.reads.extend(
            read.iter()
                .chain(locked)
                .copied()
                .map(Resource::Rows)
                .chain([Resource::World]),
        );
        self.writes
            .extend(locked.iter().copied().map(Resource::Locks));
    }

    /// The end of a transaction that has locked these tables, and written those.
    pub fn release(&mut self, locked: &[u64], written: &[u64]) {
        self.reads.insert(Resource::World);
        self.writes.extend(
            locked
                .iter()
                .copied()
                .map(Resource::Locks)
                .chain(written.iter().copied().map(Resource::Rows)),
        );
    }

    /// It blocks, or wakes `actor`.
    pub fn waits(&mut self, actor: ActorId) {
        self.writes
            .extend([Resource::Waits, Resource::Actor(actor)]);
    }

    pub fn ends_task(&mut self) {
        self.writes.insert(Resource::Endings);
    }
}
