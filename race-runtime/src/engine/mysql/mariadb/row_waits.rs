//! Who waits for whose rows on MariaDB.
//!
//! InnoDB's status says who waits. Who holds the lock is told in the cheapest way that is certain:
//!
//! 1. from the status's list of locks, or because only one transaction can have it;
//! 2. the same, once the server has been asked to list locks;
//! 3. from `information_schema`, whose tables are a copy that is renewed only after 0.1 s in which
//!    nobody on the server has read it. An answer from it counts only if it proves itself new.

use super::sessions::Session;
use super::status::{self, DataLock, Transaction};
use crate::engine::{Blocking, Link, Peer, Row, row};
use crate::error::{Error, Result};
use crate::harness::secret;
use crate::timeline::Lock;

/// Tests take turns at the copy, or each would keep it stale for the others.
const TURN: &str = "'race_innodb_lock_tables'";
const MAX_STALE_ANSWERS: usize = 100;

const WAITS: &str = "
    SELECT r.trx_mysql_thread_id, b.trx_mysql_thread_id, b.trx_id = 0,
           b.trx_requested_lock_id <=> w.blocking_lock_id, l.lock_type, l.lock_mode
      FROM information_schema.INNODB_LOCK_WAITS w
      JOIN information_schema.INNODB_TRX r
        ON r.trx_id = w.requesting_trx_id AND r.trx_requested_lock_id = w.requested_lock_id
      JOIN information_schema.INNODB_TRX b ON b.trx_id = w.blocking_trx_id
       AND b.trx_lock_structs > 0
      JOIN information_schema.INNODB_LOCKS l ON l.lock_id = w.requested_lock_id";

const LIST_LOCKS: &str = "SET GLOBAL innodb_status_output_locks = ON";

pub(super) fn find(link: &mut Link, peers: &[Peer], sessions: &[Session]) -> Result<Vec<Blocking>> {
    if let Some(found) = by_status(link, peers, sessions)? {
        return Ok(found);
    }
    let is_listing = link.row("SELECT @@innodb_status_output_locks")?.flag(0);
    // It takes a privilege that the user may lack.
    if !is_listing
        && link.execute(LIST_LOCKS).is_ok()
        && let Some(found) = by_status(link, peers, sessions)?
    {
        return Ok(found);
    }
    by_lock_tables(link, peers, sessions)
}

fn is_asked_about(peers: &[Peer], id: u64) -> bool {
    peers.iter().any(|peer| peer.id == id && peer.is_busy)
}

/// `None` if it leaves some wait open.
fn by_status(
    link: &mut Link,
    peers: &[Peer],
    sessions: &[Session],
) -> Result<Option<Vec<Blocking>>> {
    let status = status::read(link)?;
    let is_near = |own: &&Transaction| sessions.iter().any(|session| session.id == own.session);
    let near = status.transactions.iter().filter(is_near);
    let near = Vec::from_iter(near.filter(|own| own.has_locks));
    let asked = near.iter().filter(|own| is_asked_about(peers, own.session));
    let waiting = asked.filter_map(|own| Some((*own, own.wanted.as_ref()?)));
    let found = waiting.map(|(waiter, wanted)| blocking(waiter, wanted, &near));
    Ok(found.collect::<Option<_>>().filter(|_| !status.is_cut))
}

fn blocking(waiter: &Transaction, wanted: &DataLock, near: &[&Transaction]) -> Option<Blocking> {
    let mut holders = Vec::new();
    let mut ahead = Vec::new();
    let mut unlisted = Vec::new();
    let mut has_sole_holder = false;
    for other in near.iter().filter(|other| other.session != waiter.session) {
        let is_in_the_way = |lock: &&DataLock| wanted.conflicts_with(lock);
        if let Some(lock) = other.held.iter().find(is_in_the_way) {
            holders.push(other.session);
            has_sole_holder |= lock.is_exclusive() && !wanted.is_for_insert();
            continue;
        }
        if other.waited > waiter.waited && other.wanted.as_ref().filter(is_in_the_way).is_some() {
            ahead.push(other.session);
        }
        if !other.is_listed() {
            unlisted.push(other.session);
        }
    }
    match unlisted[..] {
        [] => {}
        _ if has_sole_holder => {}
        [only] if holders.is_empty() && ahead.is_empty() => holders.push(only),
        _ => return None,
    }
    Some(Blocking {
        waiter: waiter.session,
        lock: kind(wanted.is_on_table(), wanted.is_for_insert()),
        holders,
        ahead,
    })
}

fn kind(is_on_table: bool, is_for_insert: bool) -> Lock {
    match (is_on_table, is_for_insert) {
        (true, _) => Lock::Table,
        (_, true) => Lock::Gap,
        _ => Lock::Row,
    }
}

fn by_lock_tables(link: &mut Link, peers: &[Peer], sessions: &[Session]) -> Result<Vec<Blocking>> {
    link.execute(&format!("DO GET_LOCK({TURN}, 600)"))?;
    let rows = read_fresh(link);
    link.execute(&format!("COMMIT; DO RELEASE_LOCK({TURN})"))?;
    let mut found = Vec::<Blocking>::new();
    let mut without_id = Vec::new();
    for row in rows? {
        let [waiter, other, has_no_id, is_ahead, lock_type, mode] = row.columns();
        let (waiter, other) = (row::number(waiter)?, row::number(other)?);
        let is_near = sessions.iter().any(|session| session.id == other);
        if !is_asked_about(peers, waiter) || row::flag(has_no_id) && (!is_near || other == waiter) {
            continue;
        }
        if row::flag(has_no_id) && !without_id.contains(&(waiter, other)) {
            if without_id.iter().any(|(earlier, _)| *earlier == waiter) {
                return Err(several_readers());
            }
            without_id.push((waiter, other));
        }
        let at = found
            .iter()
            .position(|own| own.waiter == waiter)
            .unwrap_or_else(|| {
                found.push(Blocking {
                    waiter,
                    lock: kind(lock_type == "TABLE", mode.contains("GAP")),
                    holders: Vec::new(),
                    ahead: Vec::new(),
                });
                found.len() - 1
            });
        let own = &mut found[at];
        let list = if row::flag(is_ahead) {
            &mut own.ahead
        } else {
            &mut own.holders
        };
        list.push(other);
    }
    Ok(found)
}

/// The copy is new if it shows this very statement. A transaction is left open.
fn read_fresh(link: &mut Link) -> Result<Vec<Row>> {
    for _ in 0..MAX_STALE_ANSWERS {
        let nonce = secret(8);
        let mut rows = link.query(&format!(
            "START TRANSACTION WITH CONSISTENT SNAPSHOT;
             SELECT /* {nonce} */ trx_query, 0, 0, 0, '', '' FROM information_schema.INNODB_TRX
              WHERE trx_mysql_thread_id = CONNECTION_ID() UNION ALL {WAITS}"
        ))?;
        if let Some(proof) = rows.iter().position(|row| row.text(0).contains(&nonce)) {
            rows.remove(proof);
            return Ok(rows);
        }
        link.execute("COMMIT; DO SLEEP(0.105)")?;
    }
    Err(Error::new(
        "MariaDB's tables of locks stay stale, because another client keeps on reading them",
    )
    .fix(
        "Stop what polls information_schema.INNODB_TRX, such as a monitor, or use another server.",
    ))
}

fn several_readers() -> Error {
    Error::new("MariaDB does not say which of several transactions with only shared locks is in the way")
        .fix(format!(
            "As root, run: {LIST_LOCKS}. It then tells, if that lock is among a transaction's first ten."
        ))
}
