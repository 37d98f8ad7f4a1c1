//! Which pairs of operations race, as a table.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::shorten;
use super::text::width;
use crate::ids::Pair;

const NAME_COLUMNS: usize = 30;

/// What came of exploring one pair.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    Passes,
    Races,
    Allowed,
    NoLongerRaces,
    /// It has no verdict.
    Error,
}

impl Mark {
    pub(super) fn sign_and_meaning(self) -> (char, &'static str) {
        match self {
            Self::Passes => ('.', "passes"),
            Self::Races => ('X', "races"),
            Self::Allowed => ('a', "races, and is allowed to"),
            Self::NoLongerRaces => ('!', "is allowed to race, but passes"),
            Self::Error => ('?', "has no verdict"),
        }
    }
}

#[derive(Clone, Serialize)]
pub(crate) struct Matrix {
    pub operations: Vec<String>,
    /// A row for each operation, with a mark for each.
    pub marks: Vec<Vec<Mark>>,
}

impl Matrix {
    pub fn new(names: &[String], marks: &BTreeMap<Pair, Mark>) -> Self {
        let row = |row: usize| {
            let mark = |column: usize| marks[&Pair(row.min(column), row.max(column))];
            (0..names.len()).map(mark).collect()
        };
        Self {
            operations: names.into(),
            marks: (0..names.len()).map(row).collect(),
        }
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.operations.iter();
        let names = Vec::from_iter(names.map(|name| shorten(name, NAME_COLUMNS)));
        let widest = names.iter().map(|name| width(name)).max().unwrap_or(0);
        let cell = names.len().to_string().len() + 1;
        f.write_str(&" ".repeat(cell + widest + 2))?;
        for number in 1..=names.len() {
            write!(f, "{number:>cell$}")?;
        }
        for (row, name) in names.iter().enumerate() {
            let gap = " ".repeat(widest - width(name));
            write!(f, "\n{:>cell$} {name}{gap} ", row + 1)?;
            for mark in &self.marks[row] {
                write!(f, "{:>cell$}", mark.sign_and_meaning().0)?;
            }
        }
        let used = BTreeSet::from_iter(self.marks.iter().flatten());
        let key = used.into_iter().map(|mark| mark.sign_and_meaning());
        let key = Vec::from_iter(key.map(|(sign, meaning)| format!("{sign} {meaning}")));
        write!(f, "\n\n{}", key.join("    "))
    }
}
