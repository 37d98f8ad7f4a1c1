//! Reading what a run has left in its tables, whatever the engine.
//!
//! A table's rows fall into *buckets* by a hash. The server sums up each bucket, so only those that
//! differ from the seeds' need to be read.

use std::collections::BTreeSet;

use super::pack::list;
use super::{Link, Row, row};
use crate::error::Result;
use crate::outcome::IdRange;

#[derive(Clone)]
pub(crate) struct Table {
    /// As the user knows it. A partition has that of its table.
    pub name: String,
    pub sql: String,
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub name: String,
    /// Its value as text, from a table called `t`.
    pub sql: String,
    pub is_key: bool,
}

/// The buckets that a query is about.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    Sums,
    AllRows,
    RowsOf(&'a BTreeSet<u64>),
}

impl Wanted<'_> {
    /// A bucket query's last column and its WHERE clause. `rows` is the engine's way to gather them.
    pub(super) fn column_and_condition(self, rows: &str, buckets: u64) -> (&str, String) {
        match self {
            Self::Sums => ("NULL", String::new()),
            Self::AllRows => (rows, String::new()),
            Self::RowsOf(own) => (rows, format!("WHERE hash % {buckets} IN ({})", list(own))),
        }
    }
}

/// Every `link` here is the harness's own in the test's database, and `written` is from its resetter.
pub(crate) trait ReadRows {
    /// Those among `written`, or else all.
    fn tables(&self, link: &mut Link, written: Option<&[String]>) -> Result<Vec<Table>>;
    fn count_query(&self, table: &Table) -> String;
    /// Each row has a bucket's number, its sum and, if they are wanted, its rows as an array of arrays
    /// in JSON.
    fn bucket_query(&self, table: &Table, buckets: u64, wanted: Wanted) -> String;
    /// Moves each generator among `written`, or else all, to a range of its own. `is_idle` says that no
    /// transaction is open.
    fn shift_ids(
        &self,
        link: &mut Link,
        written: Option<&[String]>,
        is_idle: bool,
    ) -> Result<Vec<IdRange>>;
    /// Undoes what a reset would not.
    fn unshift_ids(&self, _link: &mut Link, _ranges: &[IdRange]) -> Result<()> {
        Ok(())
    }
}

/// Each row has a table's name and SQL, and a column's name, SQL and whether it is in the key. A
/// table's rows come together.
pub(super) fn tables(rows: &[Row]) -> Vec<Table> {
    let column = |row: &Row| {
        let [_, _, name, sql, is_key] = row.columns();
        (!sql.is_empty()).then(|| Column {
            name: name.into(),
            sql: sql.into(),
            is_key: row::flag(is_key),
        })
    };
    let table = |own: &[Row]| Table {
        name: own[0].text(0).into(),
        sql: own[0].text(1).into(),
        columns: own.iter().filter_map(column).collect(),
    };
    rows.chunk_by(|a, b| a.text(1) == b.text(1))
        .map(table)
        .collect()
}

/// Each row has a generator's SQL, its next id and its largest.
pub(super) fn ranges(rows: &[Row]) -> Vec<IdRange> {
    let range = |(nth, row): (usize, &Row)| {
        let [generator, next, largest] = row.columns();
        IdRange::new(generator, nth, next.parse().ok()?, largest.parse().ok()?)
    };
    rows.iter().enumerate().filter_map(range).collect()
}
