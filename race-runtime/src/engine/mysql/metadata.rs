//! Waits for tables and named locks, as performance_schema shows them.

use std::collections::HashMap;

use crate::engine::{Blocking, Link, Row, row};
use crate::error::Result;
use crate::timeline::Lock;

pub(super) const THREADS: &str = "
    SELECT THREAD_ID, PROCESSLIST_ID, PROCESSLIST_STATE FROM performance_schema.threads
     WHERE PROCESSLIST_DB = DATABASE() AND PROCESSLIST_ID IS NOT NULL";

const METADATA_LOCKS: &str = "
    SELECT OWNER_THREAD_ID, OBJECT_TYPE, CONCAT_WS('.', OBJECT_TYPE, OBJECT_SCHEMA, OBJECT_NAME),
        LOCK_TYPE, LOCK_STATUS
      FROM performance_schema.metadata_locks";

const MODES: [&str; 11] = [
    "SHARED",
    "SHARED_HIGH_PRIO",
    "SHARED_READ",
    "SHARED_WRITE",
    "SHARED_WRITE_LOW_PRIO",
    "SHARED_UPGRADABLE",
    "SHARED_READ_ONLY",
    "SHARED_NO_WRITE",
    "SHARED_NO_READ_WRITE",
    "EXCLUSIVE",
    "INTENTION_EXCLUSIVE",
];

/// For a request in each of `MODES`, the modes that stop it: `g` when granted, `B` when granted or
/// requested.
const CONFLICTS: [&[u8; 11]; 11] = [
    b".........Bg",
    b".........g.",
    b"........BB.",
    b"......gBBB.",
    b"......BBBB.",
    b".....g.ggB.",
    b"...Bg...BB.",
    b"...ggg.ggB.",
    b"..gggggggB.",
    b"ggggggggggg",
    b"B........B.",
];

/// In place of the connection of a thread outside the test's database.
const OUTSIDER: u64 = 0;

/// Connection ids by performance_schema's thread ids.
pub(super) struct Threads<'a>(HashMap<&'a str, u64>);

impl<'a> Threads<'a> {
    /// From the rows of [`THREADS`].
    pub fn read(rows: &'a [Row]) -> Result<Self> {
        let pair = |[thread, id]: [&'a str; 2]| Ok((thread, row::number(id)?));
        rows.iter()
            .map(Row::columns)
            .map(pair)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn connection(&self, thread: &str) -> u64 {
        self.0.get(thread).copied().unwrap_or(OUTSIDER)
    }
}

/// A row of [`METADATA_LOCKS`].
struct MetadataLock<'a> {
    owner: u64,
    object_type: &'a str,
    object: &'a str,
    /// An index into [`MODES`].
    mode: Option<usize>,
    status: &'a str,
}

impl<'a> MetadataLock<'a> {
    fn read(row: &'a Row, threads: &Threads) -> Self {
        let [thread, object_type, object, mode, status] = row.columns();
        Self {
            owner: threads.connection(thread),
            object_type,
            object,
            mode: MODES.iter().position(|known| *known == mode),
            status,
        }
    }
}

fn metadata_wait(waiter: u64, locks: &[MetadataLock]) -> Option<Blocking> {
    let request = locks
        .iter()
        .find(|lock| lock.owner == waiter && lock.status == "PENDING")?;
    let conflicts = CONFLICTS[request.mode?];
    let mut holders = Vec::new();
    let mut ahead = Vec::new();
    for other in locks
        .iter()
        .filter(|lock| lock.object == request.object && lock.owner != waiter)
    {
        match (other.status, conflicts[other.mode?]) {
            ("GRANTED", b'g' | b'B') => holders.push(other.owner),
            ("PENDING", b'B') => ahead.push(other.owner),
            _ => {}
        }
    }
    let lock = match request.object_type {
        "USER LEVEL LOCK" => Lock::Advisory,
        "TABLE" => Lock::Table,
        _ => Lock::Other,
    };
    Some(Blocking {
        waiter,
        lock,
        holders,
        ahead,
    })
}

/// Those of these connections. `None` if the server records no such locks: each test holds some.
pub(super) fn waits(
    link: &mut Link,
    ids: &[u64],
    threads: &Threads,
) -> Result<Option<Vec<Blocking>>> {
    let rows = link.query(METADATA_LOCKS)?;
    let locks = Vec::from_iter(rows.iter().map(|row| MetadataLock::read(row, threads)));
    let found = ids.iter().filter_map(|id| metadata_wait(*id, &locks));
    Ok((!locks.is_empty()).then(|| found.collect()))
}
