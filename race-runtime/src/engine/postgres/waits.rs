//! What PostgreSQL says about locks.

use super::{Pg, SYNTAX};
use crate::engine::dialect::Observe;
use crate::engine::link::{list, numbers};
use crate::engine::{Blocking, Link, Row, Touched};
use crate::error::Result;
use crate::sql;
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

/// A caught exception drops the locks of its block, a deferred trigger takes its own during COMMIT, an unlock
/// or a try-lock that says no leaves nothing, and code in other languages can do anything.
const HIDES_FOOTPRINTS: &str = r"
    SELECT EXISTS (SELECT FROM pg_trigger WHERE tgdeferrable)
        OR EXISTS (SELECT FROM pg_foreign_table)
        OR EXISTS (SELECT FROM pg_rewrite WHERE oid > 16383 AND ev_action::text ~ ':funcid (28[89].|309.) ')
        OR EXISTS (SELECT FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid > 16383 AND (
                   prosrc ~* '(?<!raise\s)\mexception\M|dblink|advisory' OR lanname NOT IN ('sql', 'plpgsql', 'c', 'internal')))";

/// Runs a query that is prepared on first use, since planning it costs more than running it.
fn prepared(link: &mut Link, name: &str, sql: &str, arguments: &str) -> Result<Vec<Row>> {
    let execute = format!("EXECUTE {name}{arguments}");
    match link.query(&execute) {
        Err(error) if error.sql().is_some_and(|error| error.state == "26000") => {
            link.query(&format!("SET plan_cache_mode = force_generic_plan; PREPARE {name} AS {sql}; {execute}"))
        }
        result => result,
    }
}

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

    fn shows_footprints(&self, link: &mut Link) -> Result<bool> {
        Ok(prepared(link, "hides", HIDES_FOOTPRINTS, "")?.first().is_some_and(|row| !row.flag(0)))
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
                ("relation", _) if table < 16384 => return Ok(None),
                ("relation", "AccessShareLock") if !row.flag(3) => touched.read.push(table),
                ("relation", "AccessShareLock" | "RowShareLock") => touched.locked.push(table),
                ("relation", "RowExclusiveLock") => touched.written.push(table),
                _ => return Ok(None),
            }
        }
        Ok(Some(touched))
    }

    fn is_private(&self, sql: &str, _in_transaction: bool) -> bool {
        // No snapshot is taken until the first query. An imported one is another transaction's.
        let tokens = SYNTAX.tokens(sql);
        sql::statements(&tokens).iter().all(|statement| {
            let sets = sql::reads(statement, 0, &["SET", "TRANSACTION"]) && !sql::reads(statement, 2, &["SNAPSHOT"]);
            sets || statement[0].is_any(&["BEGIN", "START"])
        })
    }
}
