//! Resetting a MySQL database by truncating and reloading the tables that were written.
//!
//! performance_schema's counters say which. They only grow while the server is up, so an old
//! baseline makes a reset do more, never less. DELETE is never used: the rows that it leaves behind
//! change which statements block.
//!
//! It takes two counters. That of written rows has every INSERT, but the server counts the rows of
//! some UPDATEs and DELETEs as read, such as a join whose other tables are found by a unique key.
//! That of write locks has every statement that may have written, and `FOR UPDATE` too.
//!
//! Invariants, besides those in `engine::reset`:
//!
//! - The snapshot's tables, the baseline and each reading of the counters have the same order.
//! - A table with no counters counts as written.
//! - The new baseline is read after the reload, whose own INSERTs count too.

use std::collections::{BTreeSet, HashMap};

use super::snapshot::{Snapshot, Table, analyze_and_checksum, checksum};
use super::{identifier, literal, row_stop};
use crate::engine::pack::{list, numbers};
use crate::engine::reset::{Contents, unreadable_snapshot};
use crate::engine::{Link, Reset, Resetter, Row, SchemaEffects, row};
use crate::error::Result;

const CONNECTIONS: &str = "SELECT COUNT(*) FROM performance_schema.threads WHERE PROCESSLIST_DB = \
     DATABASE() AND PROCESSLIST_ID IS NOT NULL";

/// When the server started, and whether it keeps both counters for any number of tables.
const SERVER: &str = "
    SELECT UNIX_TIMESTAMP() - VARIABLE_VALUE,
           @@performance_schema_max_table_lock_stat < 0 AND @@performance_schema_max_index_stat < 0
           AND (SELECT COUNT(*) FROM performance_schema.setup_instruments
                 WHERE NAME IN ('wait/io/table/sql/handler', 'wait/lock/table/sql/handler')
                     AND ENABLED = 'YES') = 2
      FROM performance_schema.global_status WHERE VARIABLE_NAME = 'Uptime'";

/// The time of the start is worked out from two clocks that tick in whole seconds.
const MAX_START_DRIFT_SECONDS: u64 = 2;

#[derive(Clone, Copy, Default, PartialEq)]
struct Counters {
    written_rows: u64,
    write_locks: u64,
}

pub(super) struct MyResetter {
    snapshot: Snapshot,
    index: HashMap<String, usize>,
    database: String,
    /// When the server started, and its counters with it.
    started: u64,
    /// The counters can be trusted, and compared with the baseline.
    has_counters: bool,
    /// Each table's counters after the last reset.
    baseline: Vec<Counters>,
    /// Another process had the database last, and may have died in a run that stops between rows.
    may_have_leftovers: bool,
}

impl MyResetter {
    pub fn new(link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Self> {
        link.send(
            "SET foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO', sql_safe_updates = 0",
        );
        let database = link.row("SELECT DATABASE()")?.text(0).into();
        let server = link.row(SERVER)?;
        let [started, counts_writes] = server.columns();
        let snapshot = Snapshot::unpack(snapshot).ok_or_else(unreadable_snapshot)?;
        let mut resetter = Self {
            index: snapshot
                .tables
                .iter()
                .enumerate()
                .map(|(at, table)| (table.name.clone(), at))
                .collect(),
            database,
            started: row::number(started)?,
            has_counters: row::flag(counts_writes),
            baseline: vec![Counters::default(); snapshot.tables.len()],
            may_have_leftovers: baseline.is_some(),
            snapshot,
        };
        match baseline {
            Some(baseline) => resetter.resume(baseline),
            None => {
                resetter.baseline = resetter
                    .counters(link, "")?
                    .into_iter()
                    .map(Option::unwrap_or_default)
                    .collect()
            }
        }
        Ok(resetter)
    }

    fn resume(&mut self, baseline: &str) {
        let mut stored = numbers(baseline);
        self.has_counters &= stored
            .next()
            .is_some_and(|started| started.abs_diff(self.started) <= MAX_START_DRIFT_SECONDS);
        while let (Some(table), Some(written_rows), Some(write_locks)) =
            (stored.next(), stored.next(), stored.next())
        {
            if let Some(counters) = self.baseline.get_mut(table as usize) {
                *counters = Counters {
                    written_rows,
                    write_locks,
                };
            }
        }
    }

    /// The counters of each table that meets `condition`, or `None` where the server keeps none.
    fn counters(&self, link: &mut Link, condition: &str) -> Result<Vec<Option<Counters>>> {
        let query = |summary: &str| {
            format!(
                "SELECT '{summary}', OBJECT_NAME, COUNT_WRITE
                  FROM performance_schema.table_{summary}_waits_summary_by_table
                  WHERE OBJECT_TYPE = 'TABLE' AND OBJECT_SCHEMA = {} {condition}",
                literal(&self.database)
            )
        };
        let mut written_rows = vec![None; self.baseline.len()];
        let mut write_locks = vec![None; self.baseline.len()];
        let rows = link.query(&format!("{}; {}", query("io"), query("lock")))?;
        for [summary, table, count] in rows.iter().map(Row::columns) {
            let counts = if summary == "io" {
                &mut written_rows
            } else {
                &mut write_locks
            };
            if let Some(&at) = self.index.get(table) {
                counts[at] = row::optional_number(count)?;
            }
        }
        let both = written_rows.into_iter().zip(write_locks);
        Ok(both
            .map(|(rows, locks)| {
                Some(Counters {
                    written_rows: rows?,
                    write_locks: locks?,
                })
            })
            .collect())
    }

    /// The tables to reload, by index.
    fn changed(&self, link: &mut Link, counters: &[Option<Counters>]) -> Result<BTreeSet<usize>> {
        let tables = &self.snapshot.tables;
        assert_eq!(self.baseline.len(), tables.len());
        assert_eq!(counters.len(), tables.len());
        let mut written = BTreeSet::new();
        for (at, table) in tables.iter().enumerate() {
            if may_have_changed(link, table, self.baseline[at], counters[at])? {
                written.insert(at);
            }
        }
        // MySQL 8 does not count a cascade. It cannot reach a table that was empty and is not
        // written to.
        let mut parents = Vec::from_iter(written.iter().copied());
        while let Some(parent) = parents.pop() {
            for &child in &tables[parent].children {
                if tables[child].is_seeded() && written.insert(child) {
                    parents.push(child);
                }
            }
        }
        Ok(written)
    }
}

fn may_have_changed(
    link: &mut Link,
    table: &Table,
    baseline: Counters,
    now: Option<Counters>,
) -> Result<bool> {
    let Some(now) = now.filter(|_| table.is_counted) else {
        return Ok(true);
    };
    if now.written_rows != baseline.written_rows {
        return Ok(true);
    }
    // With no INSERT, an empty table had nothing to update or delete.
    if now.write_locks == baseline.write_locks || !table.is_seeded() {
        return Ok(false);
    }
    Ok(table.is_untouched.is_empty() || !link.row(&table.is_untouched)?.flag(0))
}

/// Gives the reason if the table is not as good as new afterwards.
fn reload(link: &mut Link, table: &Table) -> Result<Option<String>> {
    let name = identifier(&table.name);
    let Some(restore) = &table.restore else {
        let why = "its size, an INSERT trigger, its JSON or its engine is in the way";
        return Ok(Some(format!("{name} cannot be reloaded: {why}")));
    };
    let check = if table.is_seeded() {
        analyze_and_checksum(&table.name)
    } else {
        "DO 0".into()
    };
    let rows = link.query(&format!("TRUNCATE {name}; {restore} {check}"))?;
    if rows
        .last()
        .is_some_and(|row| checksum(row) != table.checksum)
    {
        return Ok(Some(format!("{name} did not reload to the same rows")));
    }
    Ok(None)
}

impl Resetter for MyResetter {
    fn undo_writes(&mut self, link: &mut Link, links: usize) -> Result<Reset> {
        if link.row(CONNECTIONS)?.number::<usize>(0)? > links {
            return Ok(Reset::OtherClients);
        }
        if !self.has_counters || self.snapshot.has_events {
            return Ok(Reset::NeedsRebuild(
                "it has events, or the server has restarted or does not count writes".into(),
            ));
        }
        if self.may_have_leftovers && row_stop::has_leftovers(link)? {
            return Ok(Reset::NeedsRebuild(
                "a run that stopped between rows left its triggers".into(),
            ));
        }
        self.may_have_leftovers = false;
        let before = self.counters(link, "")?;
        let mut refilled = Vec::new();
        for at in self.changed(link, &before)? {
            let table = &self.snapshot.tables[at];
            if let Some(why) = reload(link, table)? {
                return Ok(Reset::NeedsRebuild(why));
            }
            if table.restore.as_deref() != Some("") {
                refilled.push(literal(&table.name));
            }
        }
        let mut after = Vec::new();
        if !refilled.is_empty() {
            after = self.counters(link, &format!("AND OBJECT_NAME IN ({})", list(refilled)))?;
        }
        for (at, baseline) in self.baseline.iter_mut().enumerate() {
            *baseline = after
                .get(at)
                .copied()
                .flatten()
                .or(before[at])
                .unwrap_or_default();
        }
        Ok(Reset::Done { rebased: false })
    }

    fn find_leak(&mut self, link: &mut Link) -> Result<Option<String>> {
        Contents::parse(&self.snapshot.contents).first_changed(link)
    }

    fn written(&mut self, link: &mut Link) -> Result<Option<Vec<String>>> {
        if !self.has_counters || self.snapshot.has_events {
            return Ok(None);
        }
        let counters = self.counters(link, "")?;
        let name = |at: usize| self.snapshot.tables[at].name.clone();
        Ok(Some(
            self.changed(link, &counters)?
                .into_iter()
                .map(name)
                .collect(),
        ))
    }

    fn database(&self, _: &mut Link) -> Result<String> {
        Ok(self.database.clone())
    }

    fn baseline(&self) -> String {
        let used = self
            .baseline
            .iter()
            .enumerate()
            .filter(|(_, baseline)| **baseline != Counters::default());
        let used = used.map(|(at, baseline)| {
            format!("{at}:{}:{}", baseline.written_rows, baseline.write_locks)
        });
        format!("{},{}", self.started, list(used))
    }

    fn effects(&self) -> SchemaEffects {
        self.snapshot.effects
    }
}
