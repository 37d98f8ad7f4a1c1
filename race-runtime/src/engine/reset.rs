//! Undoing a run's writes, whatever the engine.
//!
//! A database is built once, and a *snapshot* of its tables is stored with it. The server counts
//! the writes to each table. A *baseline* is those counters as they were after the last reset, so a
//! reset reloads from the snapshot each table whose counter has left the baseline.
//!
//! | a reset ends as | the database is | the lease then |
//! |---|---|---|
//! | [`Reset::Done`] | as good as new | hands it to the next run |
//! | [`Reset::OtherClients`] | untouched | ends those connections, and tries again |
//! | [`Reset::NeedsRebuild`], or an error | in any state | drops it, and builds it anew |
//!
//! Invariants:
//!
//! - Counters only grow, so a stale baseline makes a reset do more, never less.
//! - Nobody else is connected during a reset, so no write can come after the counters are read.
//! - What the counters do not show *taints* the database before it is sent, and a tainted database
//!   is never reset.

use super::pack::{pack, unpack};
use super::{Link, Row, SchemaEffects, TAINTED};
use crate::error::{Error, Result};
use crate::settings::flag;

/// Knows what one database looked like when it was new.
pub(crate) trait Resetter: Send {
    /// Undoes the writes that the server's counters tell of. `links` of ours are connected to the
    /// database.
    fn undo_writes(&mut self, link: &mut Link, links: usize) -> Result<Reset>;
    /// Reads every table, whatever the counters say, and names the first that is not as it was when
    /// new.
    fn find_leak(&mut self, link: &mut Link) -> Result<Option<String>>;
    /// The tables and sequences that may have been written since the last reset. `None` is any.
    fn written(&mut self, link: &mut Link) -> Result<Option<Vec<String>>>;
    fn database(&self, link: &mut Link) -> Result<String>;
    /// What the next process needs to tell what has changed since the last reset.
    fn baseline(&self) -> String;
    fn effects(&self) -> SchemaEffects;

    /// Makes the database as good as new, or says why that is not certain.
    ///
    /// # Panics
    ///
    /// If resets are checked and this one missed a write. An error would only cause a rebuild,
    /// which hides the bug.
    fn reset(&mut self, link: &mut Link, links: usize) -> Result<Reset> {
        let reset = self.undo_writes(link, links)?;
        if !matches!(reset, Reset::Done { .. }) || !Reset::is_checked() {
            return Ok(reset);
        }
        let evidence = match self.find_leak(link) {
            Ok(None) => return Ok(reset),
            Ok(Some(table)) => format!("{table} is not as it was in the new database"),
            Err(error) if error.sql().is_some() => {
                format!("a table can no longer be read: {}", error.cause)
            }
            Err(error) => return Err(error),
        };
        // The next test gets a new database, so that one leak fails one test.
        let _ = self
            .database(link)
            .and_then(|database| link.dialect.label(link, &database, TAINTED));
        panic!(
            "{CHECK_RESETS}: the reset missed a write: {evidence}\n\nThe write came from the last \
             run on this database, which may be another test's. Unless that run switched the \
             server's counters off, this is a bug in race-test: please report it with the run's \
             statements."
        );
    }
}

pub(super) fn unreadable_snapshot() -> Error {
    Error::new("the database's snapshot cannot be read")
}

const CHECK_RESETS: &str = "RACE_CHECK_RESETS";

pub(crate) enum Reset {
    Done {
        /// The stored baseline is now useless, and not only stale.
        rebased: bool,
    },
    /// Somebody else is connected.
    OtherClients,
    /// With the reason.
    NeedsRebuild(String),
}

impl Reset {
    /// Whether each reset is compared with the tables' real contents.
    pub fn is_checked() -> bool {
        flag(CHECK_RESETS)
    }
}

/// A query that sums up every table, and what it gave in the new database. Each row starts with a
/// table's name.
pub(super) struct Contents {
    query: String,
    rows: Vec<String>,
}

impl Contents {
    /// Runs `query`, and gives a text for [`Self::parse`].
    pub fn record(link: &mut Link, query: &str) -> Result<String> {
        let mut fields = vec![query.to_owned()];
        fields.extend(link.query(query)?.iter().map(packed));
        Ok(pack(fields))
    }

    pub fn parse(text: &str) -> Self {
        let mut fields = unpack(text).map(String::from);
        let query = fields.next().unwrap_or_default();
        Self {
            query,
            rows: fields.collect(),
        }
    }

    /// The first table for which the query now gives something else.
    pub fn first_changed(&self, link: &mut Link) -> Result<Option<String>> {
        let now: Vec<String> = link.query(&self.query)?.iter().map(packed).collect();
        let lost = self.rows.iter().find(|row| !now.contains(row));
        let gained = now.iter().find(|row| !self.rows.contains(row));
        Ok(lost
            .or(gained)
            .map(|row| unpack(row).next().unwrap_or_default().to_owned()))
    }
}

fn packed(row: &Row) -> String {
    pack(row.0.iter().map(|value| value.as_deref().unwrap_or("NULL")))
}
