//! Resetting a MySQL database by truncating and reloading the tables that were written.
//!
//! performance_schema's counters say which. They only grow while the server is up, so an old baseline makes a
//! reset do more, never less. DELETE is never used: the rows that it leaves behind change which statements block.

use std::collections::{BTreeSet, HashMap};

use super::identifier;
use super::snapshot::{Snapshot, settle};
use crate::engine::pack::{list, numbers};
use crate::engine::{Habits, Keeper, Link, Reset};
use crate::error::Result;

const CONNECTIONS: &str =
    "SELECT COUNT(*) FROM performance_schema.threads WHERE PROCESSLIST_DB = DATABASE() AND PROCESSLIST_ID IS NOT NULL";

const STARTED: &str = "
    SELECT UNIX_TIMESTAMP() - VARIABLE_VALUE, (SELECT ENABLED FROM performance_schema.setup_instruments
                                                WHERE NAME = 'wait/io/table/sql/handler') = 'YES'
      FROM performance_schema.global_status WHERE VARIABLE_NAME = 'Uptime'";

pub(super) struct MyKeeper {
    snapshot: Snapshot,
    index: HashMap<String, usize>,
    database: String,
    /// When the server started, and its counters with it.
    started: u64,
    counting: bool,
    /// Each table's counter after the last reset.
    seen: Vec<u64>,
}

impl MyKeeper {
    pub fn new(link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Self> {
        link.send("SET foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO', sql_safe_updates = 0");
        let database = super::literal(link.row("SELECT DATABASE()")?.text(0));
        let server = link.row(STARTED)?;
        let snapshot = Snapshot::parse(snapshot);
        let index = snapshot.tables.iter().enumerate().map(|(at, table)| (table.name.clone(), at)).collect();
        let (started, seen) = (server.number(0), vec![0; snapshot.tables.len()]);
        let mut keeper = Self { snapshot, index, database, started, counting: server.flag(1), seen };
        if let Some(baseline) = baseline {
            let mut stored = numbers(baseline);
            keeper.counting &= stored.next().is_some_and(|then| then.abs_diff(started) <= 2);
            while let (Some(table), Some(count)) = (stored.next(), stored.next()) {
                keeper.seen.get_mut(table as usize).into_iter().for_each(|seen| *seen = count);
            }
        } else {
            keeper.seen = keeper.counters(link, "")?.iter().map(|count| count.unwrap_or_default()).collect();
        }
        Ok(keeper)
    }

    /// Each table's counter, or `None` where the server keeps none.
    fn counters(&self, link: &mut Link, condition: &str) -> Result<Vec<Option<u64>>> {
        let mut counters = vec![None; self.seen.len()];
        for row in link.query(&format!(
            "SELECT OBJECT_NAME, COUNT_WRITE FROM performance_schema.table_io_waits_summary_by_table
              WHERE OBJECT_TYPE = 'TABLE' AND OBJECT_SCHEMA = {} {condition}",
            self.database
        ))? {
            self.index.get(row.text(0)).into_iter().for_each(|at| counters[*at] = Some(row.number(1)));
        }
        Ok(counters)
    }
}

impl Keeper for MyKeeper {
    fn reset(&mut self, link: &mut Link, links: usize) -> Result<Reset> {
        if link.row(CONNECTIONS)?.number::<usize>(0) > links {
            return Ok(Reset::Crowded);
        }
        if !self.counting || self.snapshot.has_events {
            return Ok(Reset::Doubt("it has events, or the server has restarted or does not count writes".into()));
        }
        let (tables, counters) = (&self.snapshot.tables, self.counters(link, "")?);
        let mut todo: Vec<usize> =
            (0..tables.len()).filter(|&at| !tables[at].is_counted || counters[at] != Some(self.seen[at])).collect();
        let mut dirty = BTreeSet::from_iter(todo.iter().copied());
        // MySQL 8 does not count a cascade. It cannot reach a table that was empty and is not written to.
        while let Some(parent) = todo.pop() {
            let seeded = tables[parent].children.iter().filter(|child| !tables[**child].checksum.is_empty());
            todo.extend(seeded.filter(|child| dirty.insert(**child)));
        }
        for table in dirty.iter().map(|at| &tables[*at]) {
            let name = identifier(&table.name);
            let Some(restore) = &table.restore else {
                return Ok(Reset::Doubt(format!(
                    "{name} cannot be reloaded: its size, an INSERT trigger, its JSON or its engine is in the way"
                )));
            };
            let check = if table.checksum.is_empty() { "DO 0".into() } else { settle(&table.name) };
            let rows = link.query(&format!("TRUNCATE {name}; {restore} {check}"))?;
            if rows.last().is_some_and(|row| row.text(1) != table.checksum) {
                return Ok(Reset::Doubt(format!("{name} did not reload to the same rows")));
            }
        }
        let reloaded = list(
            dirty
                .iter()
                .filter(|at| tables[**at].restore.as_deref() != Some(""))
                .map(|at| super::literal(&tables[*at].name)),
        );
        let after = if reloaded.is_empty() {
            Vec::new()
        } else {
            self.counters(link, &format!("AND OBJECT_NAME IN ({reloaded})"))?
        };
        for at in dirty {
            self.seen[at] = after.get(at).copied().flatten().or(counters[at]).unwrap_or_default();
        }
        Ok(Reset::Done { rebased: false })
    }

    fn baseline(&self) -> String {
        let written = self.seen.iter().enumerate().filter(|(_, count)| **count > 0);
        format!("{},{}", self.started, list(written.map(|(at, count)| format!("{at}:{count}"))))
    }

    fn habits(&self) -> Habits {
        self.snapshot.habits
    }
}
