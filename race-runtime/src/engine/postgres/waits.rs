//! What PostgreSQL says about locks.

use super::query::prepared;
use super::{FIRST_USER_OID, Pg, SYNTAX, catalog, effects};
use crate::engine::dialect::Observe;
use crate::engine::pack::{list, numbers};
use crate::engine::{Blocking, Link, Peer, Row, row};
use crate::error::Result;
use crate::search::{Target, Touched};
use crate::sql;
use crate::timeline::{Lock, Reply};

/// The lock tables are live. `wait_event` is not: it still shows a wait after the holder's COMMIT
/// has returned.
const WAITS: &str = "
    SELECT pid, locktype,
           concat_ws(':', locktype, relation, page, tuple, virtualxid, transactionid,
                     classid, objid, objsubid),
           granted, CASE WHEN NOT granted THEN pg_blocking_pids(pid) END
      FROM pg_lock_status() WHERE pid = ANY($1::int[]) AND NOT fastpath
    UNION ALL
    SELECT pid, 'snapshot', 'snapshot', false, holders
      FROM unnest($1::int[]) pid, pg_safe_snapshot_blocking_pids(pid) holders
     WHERE holders <> '{}'";

/// Reading a `Clock`'s time locks relations of its own, which no step writes.
const LOCKS: &str = "
    SELECT locktype, relation, mode, relkind = 'S',
           (SELECT relname FROM pg_class WHERE oid = relation) FROM pg_lock_status() l,
           LATERAL (SELECT (SELECT relkind FROM pg_class WHERE oid = relation)) c (relkind)
     WHERE pid = $1::int AND locktype <> 'virtualxid' AND relkind IS DISTINCT FROM 'i'
       AND (SELECT relnamespace = (SELECT to_regnamespace('race_clock'))
              FROM pg_class WHERE oid = relation) IS NOT TRUE
    UNION ALL SELECT 'snapshot', NULL, NULL, NULL, NULL FROM pg_stat_get_activity($1::int)
     WHERE backend_xmin IS NOT NULL";

/// A row of [`WAITS`].
struct LockRequest<'a> {
    pid: u64,
    kind: &'a str,
    object: &'a str,
    is_granted: bool,
    /// An array of pids, if it is not granted.
    blockers: &'a str,
}

impl<'a> LockRequest<'a> {
    fn read(row: &'a Row) -> Result<Self> {
        let [pid, kind, object, is_granted, blockers] = row.columns();
        Ok(Self {
            pid: row::number(pid)?,
            kind,
            object,
            is_granted: row::flag(is_granted),
            blockers,
        })
    }

    fn blocking(&self, all: &[Self]) -> Blocking {
        let only_waits = |pid: u64| {
            let own = || {
                all.iter()
                    .filter(move |other| other.pid == pid && other.object == self.object)
            };
            own().any(|other| !other.is_granted) && !own().any(|other| other.is_granted)
        };
        let is_ahead = |pid: &u64| match self.kind {
            // A tuple lock is only ever a place at the head of the queue for that row.
            "tuple" => true,
            "snapshot" => false,
            _ => only_waits(*pid),
        };
        let (ahead, holders) = numbers(self.blockers).partition(is_ahead);
        let lock = match self.kind {
            "advisory" => Lock::Advisory,
            "transactionid" | "tuple" | "spectoken" => Lock::Row,
            "relation" => Lock::Table,
            _ => Lock::Other,
        };
        Blocking {
            waiter: self.pid,
            lock,
            holders,
            ahead,
        }
    }
}

/// A row of [`LOCKS`].
struct HeldLock<'a> {
    kind: &'a str,
    /// An oid, if it is on a relation.
    relation: &'a str,
    mode: &'a str,
    is_on_sequence: bool,
    name: &'a str,
}

impl<'a> HeldLock<'a> {
    fn read(row: &'a Row) -> Self {
        let [kind, relation, mode, is_on_sequence, name] = row.columns();
        Self {
            kind,
            relation,
            mode,
            is_on_sequence: row::flag(is_on_sequence),
            name,
        }
    }
}

fn is_advisory(sql: &str) -> bool {
    SYNTAX.lex(sql).any(|token| {
        token
            .name()
            .is_some_and(|name| name.to_ascii_lowercase().contains("_advisory_"))
    })
}

impl Observe for Pg {
    fn waits(&self, link: &mut Link, peers: &[Peer]) -> Result<Vec<Blocking>> {
        let ids = Peer::busy_ids(peers);
        let rows = prepared(link, "waits", WAITS, &format!("('{{{}}}')", list(ids)))?;
        let requests: Vec<_> = rows.iter().map(LockRequest::read).collect::<Result<_>>()?;
        let waiting = requests.iter().filter(|request| !request.is_granted);
        Ok(waiting.map(|request| request.blocking(&requests)).collect())
    }

    fn took_lock(&self, link: &mut Link, id: u64, sql: &str, reply: &Reply) -> Result<bool> {
        let rows = prepared(link, "locks", LOCKS, &format!("({id})"))?;
        let locks: Vec<_> = rows
            .iter()
            .map(HeldLock::read)
            .filter(|lock| lock.kind != "snapshot")
            .collect();
        if is_advisory(sql) {
            return Ok(locks.iter().any(|lock| lock.kind == "advisory"));
        }
        // Locking or writing rows marks the table even if none matched; only a transaction id shows
        // that some did.
        let meant_rows = |lock: &HeldLock| matches!(lock.mode, "RowShareLock" | "RowExclusiveLock");
        let is_lock = sql::statements(&SYNTAX.tokens(sql))
            .iter()
            .any(|statement| statement[0].is("LOCK"));
        let has_read_rows = reply.rows > Some(0) && !locks.iter().any(meant_rows);
        let took_table = !locks.is_empty() && (is_lock || has_read_rows);
        Ok(took_table || locks.iter().any(|lock| lock.kind != "relation"))
    }

    fn has_session_lock(&self, link: &mut Link, id: u64, _: Option<&mut Link>) -> Result<bool> {
        let rows = prepared(link, "locks", LOCKS, &format!("({id})"))?;
        Ok(rows
            .iter()
            .any(|row| HeldLock::read(row).kind == "advisory"))
    }

    fn hides_footprints(&self, link: &mut Link) -> Result<bool> {
        Ok(effects::read(link)?.hides_footprints)
    }

    fn touched(
        &self,
        link: &mut Link,
        id: u64,
        sql: &str,
        is_under_way: bool,
    ) -> Result<Option<Touched>> {
        if SYNTAX
            .lex(sql)
            .any(|token| catalog::is_of_the_server(&token))
        {
            return Ok(None);
        }
        let mut touched = Touched::default();
        for row in prepared(link, "locks", LOCKS, &format!("({id})"))? {
            let lock = HeldLock::read(&row);
            match lock.kind {
                "relation" => {}
                "transactionid" => continue,
                // A statement that is under way has a snapshot at any isolation level. Its end will
                // tell.
                "snapshot" | "tuple" if is_under_way => continue,
                _ => return Ok(None),
            }
            let table: u64 = row::number(lock.relation)?;
            match lock.mode {
                // The catalog's views show the state of the server, and its tables hold large
                // objects.
                _ if table < FIRST_USER_OID => return Ok(None),
                "AccessShareLock" if !lock.is_on_sequence => {
                    touched.read.insert(Target::named(lock.name))
                }
                "AccessShareLock" | "RowShareLock" => {
                    touched.locked.insert(Target::named(lock.name))
                }
                "RowExclusiveLock" => touched.written.insert(Target::named(lock.name)),
                _ => return Ok(None),
            };
        }
        Ok(Some(touched))
    }
}
