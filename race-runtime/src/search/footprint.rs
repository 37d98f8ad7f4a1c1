//! What a step can affect, and be affected by.
//!
//! A step may *read* a resource, *add* to it, or *write* it. Reads go in any order with each other,
//! and so do additions. Any other two uses of one resource conflict.

use std::collections::BTreeSet;

use crate::harness::Fnv;
use crate::ids::ActorId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Resource {
    /// Read by every step that reaches the database, and written by any that may do anything.
    World,
    /// The queues of waiters.
    Waits,
    /// The order in which tasks end, which the body can see.
    Endings,
    /// A commit that has written adds to it, and taking a snapshot reads it.
    Commits,
    Actor(ActorId),
    /// The calls of the stub with this name.
    Stub(u64),
    /// The committed rows of a table, or one of them. The commit of one row adds to its table's.
    Rows(Target),
    /// The commits that may have changed any row of a table.
    AnyRow(u64),
    /// The locks on a table's rows, or on one of them. A lock on one row adds to its table's.
    Locks(Target),
    /// The commits of a table's rows, and the locks on them, by any other key than this one. Two
    /// keys may name the same row.
    RowsByOtherKeys(u64, u8),
    LocksByOtherKeys(u64, u8),
}

/// A table, or one row of it by its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    pub table: u64,
    pub row: Option<RowKey>,
}

/// A value of one of a table's unique keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowKey {
    pub value: u64,
    /// Which of the table's `keys` it is, from 0.
    pub key: u8,
    pub keys: u8,
}

/// What a statement or a transaction has touched.
#[derive(Debug, Clone, Default)]
pub(crate) struct Touched {
    pub read: BTreeSet<Target>,
    /// With locks that others may have too, as the check of a foreign key takes.
    pub shared: BTreeSet<Target>,
    pub locked: BTreeSet<Target>,
    /// These are locked too.
    pub written: BTreeSet<Target>,
}

/// The default is that of a plain BEGIN, which conflicts with nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Footprint {
    pub(super) reads: BTreeSet<Resource>,
    pub(super) adds: BTreeSet<Resource>,
    pub(super) writes: BTreeSet<Resource>,
}

impl RowKey {
    /// In a table with one key.
    pub fn sole(value: u64) -> Self {
        Self {
            value,
            key: 0,
            keys: 1,
        }
    }

    fn other_keys(self) -> impl Iterator<Item = u8> {
        (0..self.keys).filter(move |key| *key != self.key)
    }
}

impl Target {
    /// All of them, as if they were the rows of a table.
    pub const ADVISORY_LOCKS: Self = Self {
        table: 0,
        row: None,
    };

    /// What PostgreSQL notes about serializable transactions. Any step of one may doom any other.
    #[cfg(feature = "postgres")]
    pub const SERIALIZATION: Self = Self {
        table: 1,
        row: None,
    };

    pub fn whole(table: u64) -> Self {
        Self { table, row: None }
    }

    /// The table with this name in any schema. It is the same in each copy of a database.
    pub fn named(table: &str) -> Self {
        Self::whole(Fnv::default().with(table.to_lowercase()).0)
    }

    pub fn is_advisory(&self) -> bool {
        self.table == Self::ADVISORY_LOCKS.table
    }
}

impl Touched {
    pub fn locks(&self) -> impl Iterator<Item = Target> {
        self.exclusive_locks().chain(self.shared.iter().copied())
    }

    pub fn exclusive_locks(&self) -> impl Iterator<Item = Target> {
        self.locked.iter().chain(&self.written).copied()
    }

    /// Whether the statement may have given up a lock, in the middle of its transaction.
    pub fn may_unlock(&self) -> bool {
        self.locked.iter().any(Target::is_advisory)
    }

    /// Keeps what a transaction's end needs to know.
    pub fn add_locks(&mut self, statement: &Self) {
        self.shared.extend(&statement.shared);
        self.locked.extend(&statement.locked);
        self.written.extend(&statement.written);
    }

    /// Its locks may be on any rows of their tables.
    pub fn widen_locks(&mut self) {
        let tables: Vec<_> = self.locks().map(|own| Target::whole(own.table)).collect();
        self.locked.extend(tables);
    }
}

impl Footprint {
    pub fn everything() -> Self {
        let mut footprint = Self::default();
        footprint.may_do_anything();
        footprint
    }

    pub fn may_do_anything(&mut self) {
        self.writes.insert(Resource::World);
    }

    pub fn is_everything(&self) -> bool {
        self.writes.contains(&Resource::World)
    }

    /// A statement that has run, and has not committed.
    pub fn statement(&mut self, touched: &Touched) {
        for target in touched.read.iter().copied().chain(touched.locks()) {
            self.reads.insert(Resource::Rows(target));
            let Some(row) = target.row else { continue };
            self.reads.insert(Resource::AnyRow(target.table));
            if row.keys > 1 {
                self.reads
                    .insert(Resource::RowsByOtherKeys(target.table, row.key));
            }
        }
        self.change_locks(touched);
    }

    pub fn takes_snapshot(&mut self) {
        self.reads.insert(Resource::Commits);
    }

    /// It takes these locks, or gives them up.
    pub fn change_locks(&mut self, touched: &Touched) {
        self.reads.insert(Resource::World);
        self.writes
            .extend(touched.exclusive_locks().map(Resource::Locks));
        self.reads
            .extend(touched.shared.iter().copied().map(Resource::Locks));
        for Target { table, row } in touched.locks() {
            let Some(row) = row else { continue };
            self.adds.insert(Resource::Locks(Target::whole(table)));
            for other in row.other_keys() {
                self.reads
                    .insert(Resource::LocksByOtherKeys(table, row.key));
                self.adds.insert(Resource::LocksByOtherKeys(table, other));
            }
        }
    }

    /// The end of a transaction, which may be its commit.
    pub fn end(&mut self, touched: &Touched) {
        self.change_locks(touched);
        for target in &touched.written {
            self.adds.insert(Resource::Commits);
            self.writes.insert(Resource::Rows(*target));
            let Some(row) = target.row else {
                self.writes.insert(Resource::AnyRow(target.table));
                continue;
            };
            self.adds
                .insert(Resource::Rows(Target::whole(target.table)));
            for other in row.other_keys() {
                self.adds
                    .insert(Resource::RowsByOtherKeys(target.table, other));
            }
        }
    }

    /// It blocks, or wakes `actor`.
    pub fn waits(&mut self, actor: ActorId) {
        self.writes
            .extend([Resource::Waits, Resource::Actor(actor)]);
    }

    pub fn calls_stub(&mut self, name: Fnv) {
        self.reads.insert(Resource::World);
        self.writes.insert(Resource::Stub(name.0));
    }

    pub fn ends_task(&mut self) {
        self.writes.insert(Resource::Endings);
    }
}
