//! Who waits for whose named locks and tables on MariaDB.
//!
//! With performance_schema on, it is read as on MySQL. Without it, a session's state says that it
//! waits. A named lock's holder is then asked for by the name, and a table's is known if only one
//! connection can have it.

use super::sessions::Session;
use crate::engine::mysql::metadata::{self, THREADS, Threads};
use crate::engine::mysql::{SYNTAX, literal, row_stop, scope};
use crate::engine::{Blocking, Link, Peer, row};
use crate::error::{Error, Result};
use crate::sql::{self, Edits, Kind, Token};
use crate::timeline::Lock;

/// The words of an expression that gives the same in any session, and has no effect.
const PURE: &[&str] = &[
    "CONCAT",
    "CONCAT_WS",
    "LOWER",
    "UPPER",
    "LEFT",
    "MD5",
    "SHA1",
    "SHA2",
    "CRC32",
    "HEX",
    "CAST",
    "AS",
    "CHAR",
    "DATABASE",
];

/// `row_waits` are those that have been found already.
pub(super) fn find(
    link: &mut Link,
    peers: &[Peer],
    sessions: &[Session],
    row_waits: &[Blocking],
) -> Result<Vec<Blocking>> {
    let waits_for_lock = |peer: &Peer| {
        let own = sessions
            .iter()
            .find(|own| own.id == peer.id && peer.is_busy)?;
        own.state.ends_with(" lock").then_some(own)
    };
    let waiters = Vec::from_iter(
        peers
            .iter()
            .filter_map(|peer| Some((peer, waits_for_lock(peer)?))),
    );
    if waiters.is_empty() {
        return Ok(Vec::new());
    }
    let ids = Vec::from_iter(waiters.iter().map(|(peer, _)| peer.id));
    let threads = link.query(THREADS);
    match threads.and_then(|rows| metadata::waits(link, &ids, &Threads::read(&rows)?)) {
        Ok(Some(found)) => return Ok(found),
        Err(error) if error.sql().is_none() => return Err(error),
        _ => {}
    }
    let stopped = Vec::from_iter(row_waits.iter().map(|own| own.waiter).chain(ids));
    let mut found = Vec::new();
    for (peer, session) in &waiters {
        let (lock, holder) = match &*session.state {
            "User lock" => (
                Lock::Advisory,
                holder_of_name(link, peer, &session.database)?,
            ),
            "Waiting for table metadata lock" => {
                (Lock::Table, holder_of_table(peer, peers, &stopped)?)
            }
            _ => continue,
        };
        // The state outlasts the wait by a moment, and then there is no holder.
        found.extend(holder.map(|holder| Blocking {
            waiter: peer.id,
            lock,
            holders: vec![holder],
            ahead: Vec::new(),
        }));
    }
    Ok(found)
}

fn cannot_tell(what: &str) -> Error {
    Error::new(format!(
        "without performance_schema, MariaDB does not say who holds {what}"
    ))
    .fix(
        "Start it with --performance-schema \
         --performance-schema-instrument=wait/lock/metadata/sql/mdl=ON, and let this user SELECT \
         from performance_schema. Or unset the URL, for a private server.",
    )
}

fn holder_of_table(waiter: &Peer, peers: &[Peer], stopped: &[u64]) -> Result<Option<u64>> {
    // A statement that runs may have the table, and will end by itself.
    if peers
        .iter()
        .any(|peer| peer.is_busy && !stopped.contains(&peer.id))
    {
        return Ok(None);
    }
    let may_hold = |peer: &&Peer| peer.id != waiter.id && (peer.may_hold_tables || peer.is_busy);
    match Vec::from_iter(peers.iter().filter(may_hold))[..] {
        [] => Ok(None),
        [only] => Ok(Some(only.id)),
        _ => Err(cannot_tell("a table that several connections may have")),
    }
}

fn holder_of_name(link: &mut Link, waiter: &Peer, database: &str) -> Result<Option<u64>> {
    let asked = names(waiter);
    // The name has been mapped, unless the schema's own code takes named locks.
    let mapped = asked
        .iter()
        .flatten()
        .map(|name| scope::on_mariadb(name, database));
    let all = mapped.chain(asked.iter().flatten().cloned());
    let all = row_stop::lock_names(waiter.id).chain(all);
    let holders =
        Vec::from_iter(all.map(|name| format!("NULLIF(IS_USED_LOCK({name}), {})", waiter.id)));
    // The first is the one that arms a stop between rows, and nobody waits for it.
    let row = link.row(&format!(
        "SELECT {}, COALESCE({})",
        holders[0],
        holders[1..].join(", ")
    ))?;
    let [stopper, holder] = row.columns();
    if holder.is_empty() && stopper.is_empty() && asked.is_none() {
        return Err(cannot_tell(
            "a lock whose name is not in the statement or its parameters",
        ));
    }
    row::optional_number(holder)
}

/// The names that the statement gives to GET_LOCK, as expressions for any session. `None` if it has
/// none, or one that only its own session can work out.
fn names(waiter: &Peer) -> Option<Vec<String>> {
    let tokens = SYNTAX.tokens(&waiter.sql);
    let values = waiter.params.show();
    let name = |call: sql::Call| {
        let argument = &tokens[call.name + 2..*call.commas.first()?];
        let (start, end) = (argument.first()?.start, argument.last()?.end());
        let text = &waiter.sql[start..end];
        let is_earlier = |own: &&Token| own.kind == Kind::Param && own.start < start;
        let mut values = values.iter().skip(tokens.iter().filter(is_earlier).count());
        let mut edits = Edits::default();
        for token in SYNTAX.lex(text) {
            match token.kind {
                Kind::Param => edits.replace(&[token], &constant(values.next()?)),
                Kind::Text | Kind::Number => {}
                _ if token.is_any(PURE) || token.is_any(&["(", ")", ","]) => {}
                _ => return None,
            }
        }
        Some(edits.apply(text).unwrap_or(text.into()))
    };
    let all: Vec<_> = sql::calls(&tokens, &["GET_LOCK"])
        .into_iter()
        .map(name)
        .collect::<Option<_>>()?;
    Some(all).filter(|all| !all.is_empty())
}

/// From a parameter as a report shows it.
fn constant(shown: &str) -> String {
    let text = shown
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''));
    literal(text.unwrap_or(shown))
}
