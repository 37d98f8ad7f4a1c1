//! Which tables have been written on MySQL, by performance_schema's counters.
//!
//! They only grow while the server is up, so an old baseline makes a reset do more, never less.
//!
//! It takes two counters. That of written rows has every INSERT, but the server counts the rows of
//! some UPDATEs and DELETEs as read, such as a join whose other tables are found by a unique key.
//! That of write locks has every statement that may have written, and `FOR UPDATE` too.
//!
//! Invariants:
//!
//! - The snapshot's tables, the baseline and each reading of the counters have the same order.
//! - A table with no counters counts as written.
//! - The new baseline is read after the reload, whose own INSERTs count too.

use std::collections::{BTreeSet, HashMap};

use super::literal;
use super::snapshot::Table;
use crate::engine::pack::{list, numbers};
use crate::engine::{Link, Row, row};
use crate::error::Result;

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

pub(super) struct WriteCounters {
    index: HashMap<String, usize>,
    database: String,
    /// When the server started, and its counters with it.
    started: u64,
    /// They can be trusted, and compared with the baseline.
    pub are_trusted: bool,
    /// Each table's counters after the last reset, and at the latest reading.
    baseline: Vec<Counters>,
    latest: Vec<Option<Counters>>,
}

impl WriteCounters {
    pub fn new(
        link: &mut Link,
        database: &str,
        tables: &[Table],
        baseline: Option<&str>,
    ) -> Result<Self> {
        let server = link.row(SERVER)?;
        let [started, counts_writes] = server.columns();
        let mut own = Self {
            index: tables
                .iter()
                .map(|table| table.name.clone())
                .zip(0..)
                .collect(),
            database: database.into(),
            started: row::number(started)?,
            are_trusted: row::flag(counts_writes),
            baseline: vec![Counters::default(); tables.len()],
            latest: Vec::new(),
        };
        match baseline {
            Some(baseline) => own.resume(baseline),
            None => {
                own.baseline = own
                    .counters(link, "")?
                    .into_iter()
                    .map(Option::unwrap_or_default)
                    .collect()
            }
        }
        Ok(own)
    }

    /// Makes the latest reading the baseline, but for the tables that have been filled since.
    pub fn rebase(&mut self, link: &mut Link, refilled: &[&str]) -> Result<()> {
        let mut after = Vec::new();
        if !refilled.is_empty() {
            let names = list(refilled.iter().map(|name| literal(name)));
            after = self.counters(link, &format!("AND OBJECT_NAME IN ({names})"))?;
        }
        for (at, baseline) in self.baseline.iter_mut().enumerate() {
            let now = after.get(at).copied().flatten().or(self.latest[at]);
            *baseline = now.unwrap_or_default();
        }
        Ok(())
    }

    pub fn baseline(&self) -> String {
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

    fn resume(&mut self, baseline: &str) {
        let mut stored = numbers(baseline);
        self.are_trusted &= stored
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
    pub fn changed(&mut self, link: &mut Link, tables: &[Table]) -> Result<BTreeSet<usize>> {
        self.latest = self.counters(link, "")?;
        let counters = &self.latest;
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
