//! What MySQL says about locks.

use std::collections::HashMap;

use super::{My, SYNTAX};
use crate::engine::dialect::Observe;
use crate::engine::pack::list;
use crate::engine::{Blocking, Link, Row, StepKind};
use crate::error::Result;
use crate::search::Touched;
use crate::sql;
use crate::timeline::{Lock, Reply};

const THREADS: &str = "
    SELECT THREAD_ID, PROCESSLIST_ID, PROCESSLIST_STATE FROM performance_schema.threads
     WHERE PROCESSLIST_DB = DATABASE() AND PROCESSLIST_ID IS NOT NULL";

/// BLOCKING_THREAD_ID is left out: for a row that is only implicitly locked, it names the waiter.
const ROW_WAITS: &str = "
    SELECT REQUESTING_THREAD_ID, REQUESTING_ENGINE_LOCK_ID, BLOCKING_ENGINE_TRANSACTION_ID, BLOCKING_ENGINE_LOCK_ID
      FROM performance_schema.data_lock_waits";

/// A transaction's table locks do name its own thread.
const ROW_LOCKS: &str = "
    SELECT THREAD_ID, ENGINE_LOCK_ID, ENGINE_TRANSACTION_ID, LOCK_TYPE, LOCK_STATUS, LOCK_MODE FROM performance_schema.data_locks
     WHERE OBJECT_SCHEMA = DATABASE() AND (LOCK_TYPE = 'TABLE' OR LOCK_STATUS = 'WAITING')";

const METADATA_LOCKS: &str = "
    SELECT OWNER_THREAD_ID, OBJECT_TYPE, CONCAT_WS('.', OBJECT_TYPE, OBJECT_SCHEMA, OBJECT_NAME), LOCK_TYPE, LOCK_STATUS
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

/// For a request in each of `MODES`, the modes that stop it: `g` when granted, `B` when granted or requested.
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

/// After these, BEGIN may conflict too: it gives up the locks of LOCK TABLES, for one.
const HIDE_FOOTPRINTS: &[&str] = &["CREATE", "ALTER", "DO", "CALL", "LOCK"];

/// Server connection ids by performance_schema thread. A thread outside the test's database gets 0.
struct Threads(HashMap<u64, u64>);

impl Threads {
    fn id(&self, row: &Row) -> u64 {
        self.0.get(&row.number(0)).copied().unwrap_or_default()
    }
}

fn row_wait(waiter: u64, waits: &[Row], locks: &[Row], threads: &Threads) -> Option<Blocking> {
    let own: Vec<_> = waits.iter().filter(|wait| threads.id(wait) == waiter).collect();
    let waiting = |id: &str| locks.iter().find(|lock| lock.text(1) == id && lock.text(4) == "WAITING");
    let requested = waiting(own.first()?.text(1))?;
    let (mut holders, mut ahead) = (Vec::new(), Vec::new());
    for wait in own {
        let owner = locks.iter().find(|lock| lock.text(2) == wait.text(2) && lock.text(3) == "TABLE")?;
        if waiting(wait.text(3)).is_some() { &mut ahead } else { &mut holders }.push(threads.id(owner));
    }
    let lock = match (requested.text(3), requested.text(5)) {
        ("TABLE", _) => Lock::Table,
        (_, mode) if mode.contains("INSERT_INTENTION") => Lock::Gap,
        _ => Lock::Row,
    };
    Some(Blocking { waiter, lock, holders, ahead })
}

fn metadata_wait(waiter: u64, locks: &[Row], threads: &Threads) -> Option<Blocking> {
    let mode = |row: &Row| MODES.iter().position(|mode| *mode == row.text(3));
    let request = locks.iter().find(|row| threads.id(row) == waiter && row.text(4) == "PENDING")?;
    let conflicts = CONFLICTS[mode(request)?];
    let (mut holders, mut ahead) = (Vec::new(), Vec::new());
    for other in locks.iter().filter(|row| row.text(2) == request.text(2) && threads.id(row) != waiter) {
        match (other.text(4), conflicts[mode(other)?]) {
            ("GRANTED", b'g' | b'B') => holders.push(threads.id(other)),
            ("PENDING", b'B') => ahead.push(threads.id(other)),
            _ => {}
        }
    }
    let lock = match request.text(1) {
        "USER LEVEL LOCK" => Lock::Advisory,
        "TABLE" => Lock::Table,
        _ => Lock::Other,
    };
    Some(Blocking { waiter, lock, holders, ahead })
}

impl Observe for My {
    fn waits(&self, link: &mut Link, ids: &[u64]) -> Result<Vec<Blocking>> {
        // Joins of these tables cost more than reading each, and most calls need only the first two.
        let (states, waits): (Vec<_>, Vec<_>) =
            link.query(&format!("{THREADS}; {ROW_WAITS}"))?.into_iter().partition(|row| row.0.len() == 3);
        let threads = Threads(states.iter().map(|row| (row.number(0), row.number(1))).collect());
        let mut found = Vec::new();
        if waits.iter().any(|wait| ids.contains(&threads.id(wait))) {
            let locks = link.query(ROW_LOCKS)?;
            found.extend(ids.iter().filter_map(|id| row_wait(*id, &waits, &locks, &threads)));
        }
        if states.iter().any(|row| ids.contains(&row.number(1)) && row.text(2).ends_with(" lock")) {
            let locks = link.query(METADATA_LOCKS)?;
            found.extend(ids.iter().filter_map(|id| metadata_wait(*id, &locks, &threads)));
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
        let counts = list(counts.map(|which| format!("EXISTS (SELECT 1 FROM performance_schema.{which})")));
        let row = link.row(&format!("SELECT {counts} FROM (SELECT PS_THREAD_ID({id}) t) own"))?;
        let [named, table, record, meant_rows] = [0, 1, 2, 3].map(|column| row.flag(column));
        let tokens = SYNTAX.tokens(sql);
        if !sql::calls(&tokens, &["GET_LOCK"]).is_empty() {
            return Ok(named);
        }
        // A new row is locked without an entry in any table.
        let is_lock = tokens.first().is_some_and(|first| first.is("LOCK"));
        let asks_for_rows =
            meant_rows || tokens.iter().any(|token| token.is_any(&["UPDATE", "SHARE", "DELETE", "INSERT"]));
        Ok(named || record || reply.changed > Some(0) || table && (is_lock || reply.rows > Some(0) && !asks_for_rows))
    }

    fn hides_footprints(&self, _: &mut Link) -> Result<bool> {
        Ok(true)
    }

    fn touched(&self, _: &mut Link, _: u64, _: &str, _: bool) -> Result<Option<Touched>> {
        Ok(None)
    }

    fn classify(&self, sql: &str, in_transaction: bool) -> StepKind {
        let tokens = SYNTAX.tokens(sql);
        if sql::statements(&tokens).iter().any(|statement| statement[0].is_any(HIDE_FOOTPRINTS)) {
            return StepKind::HidesFootprints;
        }
        let begins = tokens.len() == 1 && tokens[0].is("BEGIN")
            || tokens.len() == 2 && sql::reads(&tokens, 0, &["START", "TRANSACTION"]);
        // Inside a transaction, BEGIN commits it.
        if begins && !in_transaction { StepKind::Private } else { StepKind::Other }
    }
}
