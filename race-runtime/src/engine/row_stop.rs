//! Stopping a statement between two of its rows, whatever the engine.
//!
//! A trigger runs after each row is written, and the harness steers it with two locks that are
//! named after a session. The first *arms* that session: its rows are counted. The second is named
//! after a row too, and the session waits for it there. Locks are outside every snapshot, so the
//! trigger sees them at any isolation level, and it reads no table.
//!
//! Invariants:
//!
//! - A session gives each of these locks up in the expression that took it.
//! - Only the armed session counts, so the others keep no state.
//! - A database whose triggers were not removed is rebuilt.

pub(super) mod words;

use super::Link;
use crate::error::Result;

/// The name of each trigger starts with this.
pub(super) const TRIGGER: &str = "_race_test_row_stop";

/// Where a statement stops.
#[derive(Clone, Copy)]
pub(crate) struct Stop {
    /// The server's id of the session that sends it.
    pub session: u64,
    /// How many rows it has written by then, at least one.
    pub rows: u32,
}

/// Why a statement cannot be stopped, in a few words for the user.
pub(crate) type Obstacle = String;

/// Every `link` here is the harness's own in the test's database.
pub(crate) trait StopRows {
    /// The names of the tables that `sql` inserts into, updates or deletes from, each once, without
    /// schema or quotes.
    fn written_tables(&self, sql: &str) -> Vec<String>;
    /// Puts triggers on the tables that `sql` writes. Nobody else is using the database.
    fn install_triggers(
        &self,
        link: &mut Link,
        sql: &str,
    ) -> Result<Result<Box<dyn Triggers>, Obstacle>>;
}

/// The triggers for one statement, while they are in the database.
pub(crate) trait Triggers: Send + Sync {
    /// Takes both locks without waiting. Says whether it got them.
    fn arm(&self, link: &mut Link, stop: Stop) -> Result<bool>;
    /// Gives both locks up, and returns once the server shows no wait for them.
    fn release(&self, link: &mut Link, stop: Stop) -> Result<()>;
    /// Takes the triggers out, so that a reset is enough to make the database clean.
    fn remove(&self, link: &mut Link) -> Result<()>;
}

pub(super) const NO_TARGET: &str = "the statement names no table that it writes";

pub(super) fn missing(table: &str) -> Obstacle {
    format!("{table} does not exist before the run")
}

pub(super) fn refused(message: &str) -> Obstacle {
    format!("the server refused a trigger: {message}")
}

/// The first of each name, in order.
pub(super) fn distinct(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}
