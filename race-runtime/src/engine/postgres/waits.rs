//! What PostgreSQL says about locks.

use super::connect::prepared;
use super::transactions::Reads;
use super::{FIRST_USER_OID, Pg, SYNTAX, effects};
use crate::engine::dialect::Observe;
use crate::engine::pack::{list, numbers};
use crate::engine::{Blocking, Link, Row, StepKind};
use crate::error::Result;
use crate::search::Touched;
use crate::sql::{self, Token};
use crate::timeline::{Lock, Reply};

/// The lock tables are live. `wait_event` is not: it still shows a wait after the holder's COMMIT has returned.
const WAITS: &str = "
    SELECT pid, locktype, concat_ws(':', locktype, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid),
           granted, CASE WHEN NOT granted THEN pg_blocking_pids(pid) END
      FROM pg_lock_status() WHERE pid = ANY($1::int[]) AND NOT fastpath
    UNION ALL
    SELECT pid, 'snapshot', 'snapshot', false, holders
      FROM unnest($1::int[]) pid, pg_safe_snapshot_blocking_pids(pid) holders WHERE holders <> '{}'";

const LOCKS: &str = "
    SELECT locktype, relation, mode, relkind = 'S' FROM pg_lock_status() l,
           LATERAL (SELECT (SELECT relkind FROM pg_class WHERE oid = relation)) c (relkind)
     WHERE pid = $1::int AND locktype <> 'virtualxid' AND relkind IS DISTINCT FROM 'i'
    UNION ALL SELECT 'snapshot', NULL, NULL, NULL FROM pg_stat_get_activity($1::int) WHERE backend_xmin IS NOT NULL";

const QUERIES: &[&str] = &["SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "VALUES", "TABLE", "MERGE"];
const ENDINGS: &[&str] = &["COMMIT", "ROLLBACK", "END", "ABORT"];
const HIDE_FOOTPRINTS: &[&str] = &["CREATE", "ALTER", "DO", "CALL", "LOCK", "LISTEN", "DECLARE"];

fn is_advisory(sql: &str) -> bool {
    SYNTAX.lex(sql).any(|token| token.name().is_some_and(|name| name.to_ascii_lowercase().contains("_advisory_")))
}

impl Observe for Pg {
    fn waits(&self, link: &mut Link, ids: &[u64]) -> Result<Vec<Blocking>> {
        let rows = prepared(link, "waits", WAITS, &format!("('{{{}}}')", list(ids)))?;
        let has = |id: u64, lock: &str, granted| {
            rows.iter().any(|row| row.text(2) == lock && row.flag(3) == granted && row.number::<u64>(0) == id)
        };
        let blocking = |row: &Row| {
            let (kind, object) = (row.text(1), row.text(2));
            // A tuple lock is only ever a place at the head of the queue for that row.
            let queued =
                |id: &u64| kind == "tuple" || kind != "snapshot" && has(*id, object, false) && !has(*id, object, true);
            let (ahead, holders) = numbers(row.text(4)).partition(queued);
            let lock = match kind {
                "advisory" => Lock::Advisory,
                "transactionid" | "tuple" | "spectoken" => Lock::Row,
                "relation" => Lock::Table,
                _ => Lock::Other,
            };
            Blocking { waiter: row.number(0), lock, holders, ahead }
        };
        Ok(rows.iter().filter(|row| !row.flag(3)).map(blocking).collect())
    }

    fn took_lock(&self, link: &mut Link, id: u64, sql: &str, reply: &Reply) -> Result<bool> {
        let mut locks = prepared(link, "locks", LOCKS, &format!("({id})"))?;
        locks.retain(|row| row.text(0) != "snapshot");
        if is_advisory(sql) {
            return Ok(locks.iter().any(|row| row.text(0) == "advisory"));
        }
        // Locking or writing rows marks the table even if none matched; only a transaction id shows that some did.
        let meant_rows = |row: &Row| matches!(row.text(2), "RowShareLock" | "RowExclusiveLock");
        let is_lock = sql::statements(&SYNTAX.tokens(sql)).iter().any(|statement| statement[0].is("LOCK"));
        Ok(locks.iter().any(|row| row.text(0) != "relation")
            || !locks.is_empty() && (is_lock || reply.rows > Some(0) && !locks.iter().any(meant_rows)))
    }

    fn hides_footprints(&self, link: &mut Link) -> Result<bool> {
        Ok(effects::parse(&effects::read(link)?).hides_footprints)
    }

    fn touched(&self, link: &mut Link, id: u64, sql: &str, is_blocked: bool) -> Result<Option<Touched>> {
        if is_advisory(sql) {
            return Ok(None);
        }
        let mut touched = Touched::default();
        for row in prepared(link, "locks", LOCKS, &format!("({id})"))? {
            let table = row.number(1);
            match (row.text(0), row.text(2)) {
                ("transactionid", _) => {}
                // A statement that is under way has a snapshot at any isolation level. Its end will tell.
                ("snapshot" | "tuple", _) if is_blocked => {}
                // The catalog's views show the state of the server, and its tables hold large objects.
                ("relation", _) if table < FIRST_USER_OID => return Ok(None),
                ("relation", "AccessShareLock") if !row.flag(3) => touched.read.push(table),
                ("relation", "AccessShareLock" | "RowShareLock") => touched.locked.push(table),
                ("relation", "RowExclusiveLock") => touched.written.push(table),
                _ => return Ok(None),
            }
        }
        Ok(Some(touched))
    }

    fn classify(&self, sql: &str, _in_transaction: bool) -> StepKind {
        // It conflicts with every step that gives a transaction its id, or ends one, whatever tables those touch.
        if Reads::of(&sql.to_ascii_lowercase()) != Reads::Nothing {
            return StepKind::HidesFootprints;
        }
        let tokens = SYNTAX.tokens(sql);
        // No snapshot is taken until the first query. An imported one is another transaction's.
        let is_private = |statement: &&[Token]| {
            let sets = sql::reads(statement, 0, &["SET", "TRANSACTION"]) && !sql::reads(statement, 2, &["SNAPSHOT"]);
            sets || statement[0].is_any(&["BEGIN", "START"])
        };
        match &sql::statements(&tokens)[..] {
            [only] if only[0].is_any(QUERIES) => StepKind::Query,
            [[only]] if only.is_any(ENDINGS) => StepKind::Ending,
            all if all.iter().all(is_private) => StepKind::Private,
            all if all.iter().any(|statement| statement[0].is_any(HIDE_FOOTPRINTS)) => StepKind::HidesFootprints,
            _ => StepKind::Other,
        }
    }
}
