//! What MySQL says about locks.

use super::catalog::{is_lock_function, is_of_the_server};
use super::flavor::Flavor;
use super::held::Held;
use super::metadata::{self, THREADS, Threads};
use super::{My, SYNTAX, mariadb};
use crate::engine::dialect::Observe;
use crate::engine::pack::list;
use crate::engine::{Blocking, Link, Peer, Row, row};
use crate::error::Result;
use crate::search::{Target, Touched};
use crate::sql;
use crate::timeline::{Lock, Reply};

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

fn held(link: &mut Link, id: u64) -> Result<Held> {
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
    let [name, table, record, asked_for_rows] = row.columns().map(row::flag);
    Ok(Held {
        name,
        table,
        record,
        asked_for_rows,
    })
}

impl Observe for My {
    fn waits(&self, link: &mut Link, peers: &[Peer]) -> Result<Vec<Blocking>> {
        if Flavor::of(link).is_mariadb() {
            return mariadb::waits(link, peers);
        }
        let ids = &Peer::busy_ids(peers);
        // Joins of these tables cost more than reading each, and most calls need only the first
        // two.
        let rows = link.query(&format!("{THREADS}; {ROW_WAITS}"))?;
        let (states, waits) =
            rows.split_at(rows.partition_point(|row| row.0.len() == THREAD_COLUMNS));
        let threads = Threads::read(states)?;
        let may_wait_for_metadata = states.iter().map(Row::columns).any(|[thread, _, state]| {
            ids.contains(&threads.connection(thread)) && state.ends_with(" lock")
        });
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
            found.extend(metadata::waits(link, ids, &threads)?.unwrap_or_default());
        }
        Ok(found)
    }

    fn took_lock(&self, link: &mut Link, id: u64, sql: &str, reply: &Reply) -> Result<bool> {
        let tokens = SYNTAX.tokens(sql);
        let asks_for_name = !sql::calls(&tokens, &["GET_LOCK"]).is_empty();
        let held = if Flavor::of(link).is_mariadb() {
            mariadb::held(link, id, &tokens, asks_for_name, reply)?
        } else {
            held(link, id)?
        };
        if asks_for_name {
            return Ok(held.name);
        }
        // A new row is locked without an entry in any table.
        let is_lock = tokens.first().is_some_and(|first| first.is("LOCK"));
        let asks_for_rows = held.asked_for_rows
            || tokens
                .iter()
                .any(|token| token.is_any(&["UPDATE", "SHARE", "DELETE", "INSERT"]));
        let has_read_rows = reply.rows > Some(0) && !asks_for_rows;
        let took_table = held.table && (is_lock || has_read_rows);
        Ok(held.name || held.record || reply.changed > Some(0) || took_table)
    }

    fn has_session_lock(
        &self,
        link: &mut Link,
        id: u64,
        session: Option<&mut Link>,
    ) -> Result<bool> {
        if Flavor::of(link).is_mariadb() {
            return session.map_or(Ok(false), mariadb::release_named_locks);
        }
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
        // MariaDB takes no metadata lock on a table that a foreign key checks.
        if Flavor::of(link).is_mariadb() || SYNTAX.lex(sql).any(is_unseen) {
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
