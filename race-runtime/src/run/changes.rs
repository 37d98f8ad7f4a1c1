//! The rows that a run has left otherwise than they were seeded.
//!
//! A table's seeds are read only once some run has written to it. They can be read only from a clean
//! database, so that run is made again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::rows::{Table, Wanted};
use crate::engine::{Link, Row};
use crate::error::{Error, Result};
use crate::outcome::{Item, Layout, Outcome, Place};

const MAX_SEED_ROWS: u64 = 5_000_000;
const MAX_CHANGED_ROWS: usize = 100_000;
/// A table with no more seeds than this is one bucket, and is read whole.
const SMALL_TABLE: u64 = 100;
const MAX_BUILDS: usize = 4;

pub(super) type Cells = Vec<Option<String>>;

pub(super) struct Changes {
    /// Each a table, or a table and a column.
    ignored: Vec<String>,
    are_names_checked: bool,
    /// The tables that any run has written, as SQL names them.
    wanted: BTreeSet<String>,
    /// By the id of the build, and the table.
    seeds: BTreeMap<String, BTreeMap<String, Seeds>>,
}

pub(super) struct Seeds {
    count: u64,
    buckets: BTreeMap<u64, Bucket>,
}

struct Bucket {
    sum: String,
    /// In JSON, which is parsed only if the bucket changes.
    rows: String,
}

fn buckets(rows: Vec<Row>) -> Result<BTreeMap<u64, Bucket>> {
    let bucket = |row: Row| {
        let [_, sum, rows] = row.columns().map(String::from);
        Ok((row.number(0)?, Bucket { sum, rows }))
    };
    rows.into_iter().map(bucket).collect()
}

fn parse(bucket: Option<&Bucket>) -> Result<Vec<Cells>> {
    let rows = bucket.map_or("[]", |bucket| &bucket.rows);
    serde_json::from_str(rows).map_err(|_| Error::new("the server could not send its rows"))
}

/// The user's name for a table may have its schema or not, and any case.
fn is_called(table: &Table, name: &str) -> bool {
    let (own, name) = (table.name.to_lowercase(), name.to_lowercase());
    own == name || own.ends_with(&format!(".{name}")) || name == format!("public.{own}")
}

fn is_column(table: &Table, column: &str, name: &str) -> bool {
    let split = name.rsplit_once('.');
    split.is_some_and(|(owner, own)| {
        is_called(table, owner) && own.to_lowercase() == column.to_lowercase()
    })
}

fn unreadable(table: &Table) -> impl Fn(Error) -> Error {
    move |error| {
        let error = error.context(format!(
            "`linearizable` cannot compare table `{}`",
            table.name
        ));
        error.fix(format!(
            "Leave it out with `linearizable(ignore({:?}))`.",
            table.name
        ))
    }
}

impl Seeds {
    fn none() -> Self {
        Self {
            count: 1,
            buckets: BTreeMap::new(),
        }
    }

    pub fn read(link: &mut Link, table: &Table, most: u64) -> Result<Self> {
        let rows: u64 = link.row(&link.dialect.count_query(table))?.number(0)?;
        if rows > most {
            return Err(Error::new(format!("it has more than {most} rows")));
        }
        let count = if rows <= SMALL_TABLE {
            1
        } else {
            2 * rows.isqrt()
        };
        let query = link.dialect.bucket_query(table, count, Wanted::AllRows);
        let buckets = buckets(link.query(&query)?)?;
        Ok(Self { count, buckets })
    }

    /// For each row that is not as often there as it was, how much more often it is.
    pub fn surplus(&self, link: &mut Link, table: &Table) -> Result<BTreeMap<Cells, isize>> {
        let mut ask =
            |wanted| buckets(link.query(&link.dialect.bucket_query(table, self.count, wanted))?);
        let is_small = self.count == 1;
        let mut now = ask(if is_small {
            Wanted::AllRows
        } else {
            Wanted::Sums
        })?;
        let sum = |all: &BTreeMap<u64, Bucket>, at| all.get(&at).map(|own| own.sum.clone());
        let changed = (0..self.count).filter(|at| sum(&now, *at) != sum(&self.buckets, *at));
        let changed = BTreeSet::from_iter(changed);
        if !is_small && !changed.is_empty() {
            now = ask(Wanted::RowsOf(&changed))?;
        }
        let mut surplus = BTreeMap::new();
        for at in &changed {
            for (all, by) in [(&now, 1), (&self.buckets, -1)] {
                for row in parse(all.get(at))? {
                    *surplus.entry(row).or_default() += by;
                }
            }
        }
        surplus.retain(|_, more| *more != 0);
        if surplus.len() > 2 * MAX_CHANGED_ROWS {
            return Err(Error::new(format!(
                "a run changes more than {MAX_CHANGED_ROWS} of its rows"
            )));
        }
        Ok(surplus)
    }
}

/// A row that has changed is one item, and not also one that has gone.
fn add_items(outcome: &mut Outcome, table: &Table, surplus: BTreeMap<Cells, isize>) {
    let name: Arc<str> = table.name.as_str().into();
    let key = Vec::from_iter((0..table.columns.len()).filter(|at| table.columns[*at].is_key));
    let key_of = |row: &Cells| Vec::from_iter(key.iter().map(|at| row.get(*at).cloned().flatten()));
    let added = surplus.iter().filter(|(_, more)| **more > 0);
    let new_keys = BTreeSet::from_iter(added.map(|(row, _)| key_of(row)));
    for (row, more) in surplus {
        let (place, cells) = match more {
            1.. => (Place::Row(name.clone()), row),
            _ if key.is_empty() => (Place::Gone(name.clone()), row),
            _ if new_keys.contains(&key_of(&row)) => continue,
            _ => (Place::Gone(name.clone()), key_of(&row)),
        };
        let item = Item { place, cells };
        outcome
            .items
            .extend(std::iter::repeat_n(item, more.unsigned_abs()));
    }
    let columns = table.columns.iter().map(|own| own.name.clone()).collect();
    outcome.layouts.insert(name, Layout { columns, key });
}

impl Changes {
    pub fn new(ignored: &[String]) -> Self {
        Self {
            ignored: ignored.into(),
            are_names_checked: false,
            wanted: BTreeSet::new(),
            seeds: BTreeMap::new(),
        }
    }

    fn without_ignored(&self, mut tables: Vec<Table>) -> Vec<Table> {
        tables.retain(|table| !self.ignored.iter().any(|name| is_called(table, name)));
        for table in &mut tables {
            let mut columns = std::mem::take(&mut table.columns);
            let is_ignored =
                |own: &str| self.ignored.iter().any(|name| is_column(table, own, name));
            // Part of a key does not tell rows apart.
            let has_key = !columns
                .iter()
                .any(|own| own.is_key && is_ignored(&own.name));
            columns.retain(|own| !is_ignored(&own.name));
            columns.iter_mut().for_each(|own| own.is_key &= has_key);
            table.columns = columns;
        }
        tables
    }

    /// Must be called on a clean database, before each run.
    pub fn read_seeds(&mut self, link: &mut Link, build: &str) -> Result<()> {
        if self.seeds.len() == MAX_BUILDS && !self.seeds.contains_key(build) {
            self.seeds.clear();
        }
        if self.seeds.entry(build.into()).or_default().len() == self.wanted.len() {
            return Ok(());
        }
        let tables = self.without_ignored(link.dialect.tables(link, None)?);
        let known = self.seeds.entry(build.into()).or_default();
        for sql in &self.wanted {
            // The body may be what creates it.
            let seeds = match tables.iter().find(|table| table.sql == *sql) {
                _ if known.contains_key(sql) => continue,
                Some(table) => {
                    Seeds::read(link, table, MAX_SEED_ROWS).map_err(unreadable(table))?
                }
                None => Seeds::none(),
            };
            known.insert(sql.clone(), seeds);
        }
        Ok(())
    }

    fn check_names(&mut self, link: &mut Link) -> Result<()> {
        if std::mem::replace(&mut self.are_names_checked, true) || self.ignored.is_empty() {
            return Ok(());
        }
        let tables = link.dialect.tables(link, None)?;
        for name in &self.ignored {
            let has_it = |table: &Table| {
                is_called(table, name)
                    || table
                        .columns
                        .iter()
                        .any(|own| is_column(table, &own.name, name))
            };
            if !tables.iter().any(has_it) {
                return Err(Error::new(format!(
                    "`ignore` names `{name}`, which is no table or column of the database"
                ))
                .fix("Write \"table\" or \"table.column\"."));
            }
        }
        Ok(())
    }

    /// Adds a run's rows to its outcome. Says whether it could: if not, the run must be made again.
    pub fn add_to(
        &mut self,
        outcome: &mut Outcome,
        link: &mut Link,
        build: &str,
        written: Option<Vec<String>>,
    ) -> Result<bool> {
        self.check_names(link)?;
        let tables = self.without_ignored(link.dialect.tables(link, written.as_deref())?);
        self.wanted
            .extend(tables.iter().map(|table| table.sql.clone()));
        let seeds = &self.seeds[build];
        if seeds.len() < self.wanted.len() {
            return Ok(false);
        }
        for table in &tables {
            let surplus = seeds[&table.sql]
                .surplus(link, table)
                .map_err(unreadable(table))?;
            add_items(outcome, table, surplus);
        }
        outcome.written = written;
        Ok(true)
    }
}
