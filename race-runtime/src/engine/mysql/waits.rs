//! What MySQL says about locks.

use std::collections::HashMap;

use super::catalog::{is_lock_function, is_of_the_server};
use super::{My, SYNTAX};
use crate::engine::dialect::Observe;
use crate::engine::pack::list;
use crate::engine::{Blocking, Link, Row, row};
use crate::error::Result;
use crate::search::{Target, Touched};
use crate::sql;
use crate::timeline::{Lock, Reply};

const THREADS: &str = "
    SELECT THREAD_ID, PROCESSLIST_ID, PROCESSLIST_STATE FROM performance_schema.threads
     WHERE PROCESSLIST_DB = DATABASE() AND PROCESSLIST_ID IS NOT NULL";
const THREAD_COLUMNS: usize = 3;

/// BLOCKING_THREAD_ID is left out: for a row that is only implicitly locked, it names the waiter.
const ROW_WAITS: &str = "
    SELECT REQUESTING_THREAD_ID, REQUESTING_ENGINE_LOCK_ID,
           BLOCKING_ENGINE_TRANSACTION_ID, BLOCKING_ENGINE_LOCK_ID
      FROM performance_schema.data_lock_waits";

/// A transaction's table locks do name its own thread.
const ROW_LOCKS: &str = "
    SELECT THREAD_ID, ENGINE_LOCK_ID, ENGINE_TRANSACTION_ID, LOCK_TYPE, LOCK_STATUS, LOCK_MODE
     FROM performance_schema.data_locks
     WHERE OBJECT_SCHEMA = DATABASE() AND (LOCK_TYPE = 'TABLE' OR LOCK_STATUS = 'WAITING')";

const METADATA_LOCKS: &str = "
    SELECT OWNER_THREAD_ID, OBJECT_TYPE, CONCAT_WS('.', OBJECT_TYPE, OBJECT_SCHEMA, OBJECT_NAME),
        LOCK_TYPE, LOCK_STATUS
      FROM performance_schema.metadata_locks";

/// Before a statement starts, it locks each table that its views, triggers, functions and foreign
/// keys could reach, until its transaction ends. The thread's id follows.
const TABLE_LOCKS: &str = "
    SELECT OBJECT_SCHEMA = DATABASE() AND LOCK_STATUS = 'GRANTED', OBJECT_NAME, LOCK_TYPE
      FROM performance_schema.metadata_locks WHERE OBJECT_TYPE = 'TABLE' AND OWNER_THREAD_ID =";

/// Another engine's writes show before their commit, and these functions lock no table.
const HIDES_FOOTPRINTS: &str = "
    SELECT EXISTS (SELECT 1 FROM information_schema.TABLES
                    WHERE TABLE_SCHEMA = DATABASE() AND ENGINE <> 'InnoDB')
        OR EXISTS (SELECT 1 FROM (
               SELECT ROUTINE_DEFINITION AS code FROM information_schema.ROUTINES
                WHERE ROUTINE_SCHEMA = DATABASE()
               UNION ALL SELECT ACTION_STATEMENT FROM information_schema.TRIGGERS
                WHERE TRIGGER_SCHEMA = DATABASE()
               UNION ALL SELECT VIEW_DEFINITION FROM information_schema.VIEWS
                WHERE TABLE_SCHEMA = DATABASE()) own
            WHERE IFNULL(code, '') = ''
               OR LOWER(code) REGEXP '_locks?[[:space:]]*[(]|uuid_short|global')";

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
struct Threads<'a>(HashMap<&'a str, u64>);

impl Threads<'_> {
    fn connection(&self, thread: &str) -> u64 {
        self.0.get(thread).copied().unwrap_or(OUTSIDER)
    }
}

/// A row of [`ROW_WAITS`].
struct RowWait<'a> {
    waiter: u64,
    requested_lock: &'a str,
    blocking_transaction: &'a str,
    blocking_lock: &'a str,
}

impl<'a> RowWait<'a> {
    fn read(row: &'a Row, threads: &Threads) -> Self {
        let [thread, requested_lock, blocking_transaction, blocking_lock] = row.columns();
        Self {
            waiter: threads.connection(thread),
            requested_lock,
            blocking_transaction,
            blocking_lock,
        }
    }
}

/// A row of [`ROW_LOCKS`].
struct DataLock<'a> {
    owner: u64,
    id: &'a str,
    transaction: &'a str,
    is_on_table: bool,
    is_waiting: bool,
    mode: &'a str,
}

impl<'a> DataLock<'a> {
    fn read(row: &'a Row, threads: &Threads) -> Self {
        let [thread, id, transaction, kind, status, mode] = row.columns();
        Self {
            owner: threads.connection(thread),
            id,
            transaction,
            is_on_table: kind == "TABLE",
            is_waiting: status == "WAITING",
            mode,
        }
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

fn row_wait(waiter: u64, waits: &[RowWait], locks: &[DataLock]) -> Option<Blocking> {
    let own: Vec<_> = waits.iter().filter(|wait| wait.waiter == waiter).collect();
    let waiting = |id: &str| locks.iter().find(|lock| lock.id == id && lock.is_waiting);
    let requested = waiting(own.first()?.requested_lock)?;
    let mut holders = Vec::new();
    let mut ahead = Vec::new();
    for wait in own {
        let table_lock = locks
            .iter()
            .find(|lock| lock.transaction == wait.blocking_transaction && lock.is_on_table)?;
        if waiting(wait.blocking_lock).is_some() {
            ahead.push(table_lock.owner);
        } else {
            holders.push(table_lock.owner);
        }
    }
    let lock = if requested.is_on_table {
        Lock::Table
    } else if requested.mode.contains("INSERT_INTENTION") {
        Lock::Gap
    } else {
        Lock::Row
    };
    Some(Blocking {
        waiter,
        lock,
        holders,
        ahead,
    })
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

impl Observe for My {
    fn waits(&self, link: &mut Link, ids: &[u64]) -> Result<Vec<Blocking>> {
        // Joins of these tables cost more than reading each, and most calls need only the first
        // two.
        let rows = link.query(&format!("{THREADS}; {ROW_WAITS}"))?;
        let (states, waits) =
            rows.split_at(rows.partition_point(|row| row.0.len() == THREAD_COLUMNS));
        let mut threads = Threads(HashMap::new());
        let mut may_wait_for_metadata = false;
        for [thread, id, state] in states.iter().map(Row::columns) {
            let id = row::number(id)?;
            threads.0.insert(thread, id);
            may_wait_for_metadata |= ids.contains(&id) && state.ends_with(" lock");
        }
        let waits: Vec<_> = waits
            .iter()
            .map(|row| RowWait::read(row, &threads))
            .collect();

        let mut found = Vec::new();
        if waits.iter().any(|wait| ids.contains(&wait.waiter)) {
            let rows = link.query(ROW_LOCKS)?;
            let locks: Vec<_> = rows
                .iter()
                .map(|row| DataLock::read(row, &threads))
                .collect();
            found.extend(ids.iter().filter_map(|id| row_wait(*id, &waits, &locks)));
        }
        if may_wait_for_metadata {
            let rows = link.query(METADATA_LOCKS)?;
            let locks: Vec<_> = rows
                .iter()
                .map(|row| MetadataLock::read(row, &threads))
                .collect();
            found.extend(ids.iter().filter_map(|id| metadata_wait(*id, &locks)));
        }
        Ok(found)
    }

    fn took_lock(&self, link: &mut Link, id: u64, sql: &str, reply: &Reply) -> Result<bool> {
        let counts = [
            "metadata_locks WHERE OWNER_THREAD_ID = t AND OBJECT_TYPE = 'USER LEVEL LOCK'",
            "metadata_locks WHERE OWNER_THREAD_ID = t AND OBJECT_TYPE = 'TABLE'",
            "data_locks WHERE THREAD_ID = t AND LOCK_TYPE = 'RECORD'",
            "data_locks WHERE THREAD_ID = t",
        ];
        let counts =
            list(counts.map(|which| format!("EXISTS (SELECT 1 FROM performance_schema.{which})")));
        let row = link.row(&format!(
            "SELECT {counts} FROM (SELECT PS_THREAD_ID({id}) t) own"
        ))?;
        let [named, table, record, meant_rows] = row.columns().map(row::flag);
        let tokens = SYNTAX.tokens(sql);
        if !sql::calls(&tokens, &["GET_LOCK"]).is_empty() {
            return Ok(named);
        }
        // A new row is locked without an entry in any table.
        let is_lock = tokens.first().is_some_and(|first| first.is("LOCK"));
        let asks_for_rows = meant_rows
            || tokens
                .iter()
                .any(|token| token.is_any(&["UPDATE", "SHARE", "DELETE", "INSERT"]));
        let has_read_rows = reply.rows > Some(0) && !asks_for_rows;
        let took_table = table && (is_lock || has_read_rows);
        Ok(named || record || reply.changed > Some(0) || took_table)
    }

    fn has_session_lock(&self, link: &mut Link, id: u64) -> Result<bool> {
        let locks = link.query(&format!(
            "SELECT 1 FROM performance_schema.metadata_locks
              WHERE OWNER_THREAD_ID = PS_THREAD_ID({id}) AND OBJECT_TYPE = 'USER LEVEL LOCK'"
        ))?;
        Ok(!locks.is_empty())
    }

    fn hides_footprints(&self, link: &mut Link) -> Result<bool> {
        Ok(link.row(HIDES_FOOTPRINTS)?.flag(0))
    }

    fn touched(&self, link: &mut Link, id: u64, sql: &str, _: bool) -> Result<Option<Touched>> {
        let is_unseen = |token| is_of_the_server(&token) || is_lock_function(&token);
        if SYNTAX.lex(sql).any(is_unseen) {
            return Ok(None);
        }
        let mut touched = Touched::default();
        for lock in link.query(&format!("{TABLE_LOCKS} PS_THREAD_ID({id})"))? {
            let [is_plain, name, mode] = lock.columns();
            // FOR SHARE looks like a plain read, and so do the reads of a write, which lock too.
            match mode {
                _ if !row::flag(is_plain) => return Ok(None),
                "SHARED_READ" => touched.shared.insert(Target::named(name)),
                "SHARED_WRITE" => touched.written.insert(Target::named(name)),
                _ => return Ok(None),
            };
        }
        Ok(Some(touched))
    }
}
