//! What a statement is about, as far as its text tells.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::shorten;

#[derive(Clone, Default)]
pub(crate) struct Subject {
    pub kind: Kind,
    pub read: Vec<Rows>,
    pub written: Option<Rows>,
    pub is_upsert: bool,
    /// The columns that its SET has.
    pub assigned: BTreeMap<String, Assignment>,
    pub advisory_lock: Option<Rows>,
    pub calls_routine: bool,
    /// `None` if it may reach any table.
    pub reach: Option<Reach>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Kind {
    Read,
    /// A read that locks, or calls what may.
    Lock,
    Insert,
    /// An UPDATE, a DELETE or an upsert.
    Change,
    Commit,
    /// To a savepoint too.
    Rollback,
    /// No other connection can notice it, as with BEGIN.
    Private,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Assignment {
    Overwrites,
    /// The new value is made from the old, as in `n = n + 1`.
    Adjusts,
}

/// The tables that it reaches, through views and foreign keys too.
#[derive(Clone)]
pub(crate) struct Reach {
    pub read: BTreeSet<u64>,
    /// Those that it writes are among them.
    pub locked: BTreeSet<u64>,
}

/// Some rows of a table.
#[derive(Clone, Default)]
pub(crate) struct Rows {
    pub table: String,
    /// The values that they have in some columns.
    pub equal: BTreeMap<String, String>,
    /// A subquery chooses among the rows that have those values.
    pub is_narrowed: bool,
    /// No condition narrows them.
    pub is_all: bool,
    /// They are only counted or summed up.
    pub is_summed_up: bool,
}

impl Rows {
    /// For each column that both give a value, whether it is the same.
    fn agreements<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = bool> {
        let plain = |value: &str| value.trim_matches('\'').to_lowercase();
        let agrees = move |(column, value): (&String, &String)| {
            Some(plain(other.equal.get(column)?) == plain(value))
        };
        self.equal.iter().filter_map(agrees)
    }

    /// Nothing says that they are other rows.
    pub fn may_meet(&self, other: &Self) -> bool {
        self.table == other.table && self.agreements(other).all(|agrees| agrees)
    }

    /// They have some value in common, and none that differs.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.may_meet(other) && self.agreements(other).next().is_some()
    }

    /// The conditions of one are among those of the other, so some rows are the same.
    pub fn meets(&self, other: &Self) -> bool {
        let shared = self.agreements(other).count();
        let covers = |rows: &Self| {
            rows.is_all || shared > 0 && shared == rows.equal.len() && !rows.is_narrowed
        };
        (covers(self) || covers(other)) && self.may_meet(other)
    }
}

impl fmt::Display for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table)?;
        let equal = self.equal.iter().take(3);
        let equal = equal.map(|(column, value)| format!("{column} = {}", shorten(value, 40)));
        match Vec::from_iter(equal).join(", ") {
            none if none.is_empty() => Ok(()),
            some => write!(f, " ({some})"),
        }
    }
}
