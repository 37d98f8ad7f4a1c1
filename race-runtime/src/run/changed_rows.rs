//! The rows that a failing run has changed, for its report.
//!
//! Nobody read the seeds before it. So its tables are read as it has left them, and compared with
//! what the reset brings back.

use std::collections::BTreeMap;

use super::changes::{Cells, Seeds};
use crate::engine::Link;
use crate::engine::rows::Table;
use crate::error::Result;
use crate::report::{ChangedRow, ChangedTable};

/// A larger table is left out.
const MAX_ROWS: u64 = 100_000;
const MAX_SHOWN: usize = 50;

pub(super) struct Left(Vec<(Table, Seeds)>);

impl Left {
    pub fn read(link: &mut Link, written: Option<&[String]>) -> Result<Self> {
        let tables = link.dialect.tables(link, written)?;
        let read = |table: Table| {
            let rows = Seeds::read(link, &table, MAX_ROWS).ok()?;
            Some((table, rows))
        };
        Ok(Self(tables.into_iter().filter_map(read).collect()))
    }

    /// `link` is in a clean database, which lacks the tables that the body creates.
    pub fn compare(self, link: &mut Link) -> Vec<ChangedTable> {
        let compare = |(table, rows): (Table, Seeds)| {
            let undone = rows.surplus(link, &table).ok()?;
            (!undone.is_empty()).then(|| changes(table, undone))
        };
        self.0.into_iter().filter_map(compare).collect()
    }
}

/// `undone` says how much more often each row is there since the reset.
fn changes(table: Table, undone: BTreeMap<Cells, isize>) -> ChangedTable {
    let has_key = table.columns.iter().any(|own| own.is_key);
    let mut rows = BTreeMap::<_, ChangedRow>::new();
    for (cells, more) in undone {
        let key = cells.iter().zip(&table.columns);
        let key = key.filter(|(_, column)| column.is_key || !has_key);
        let key = Vec::from_iter(key.map(|(cell, _)| cell.clone()));
        for copy in 0..more.unsigned_abs() {
            let row = rows.entry((key.clone(), copy)).or_default();
            let side = if more > 0 {
                &mut row.before
            } else {
                &mut row.after
            };
            *side = Some(cells.clone());
        }
    }
    ChangedTable {
        table: table.name,
        columns: table.columns.into_iter().map(|own| own.name).collect(),
        left_out: rows.len().saturating_sub(MAX_SHOWN),
        rows: rows.into_values().take(MAX_SHOWN).collect(),
    }
}
