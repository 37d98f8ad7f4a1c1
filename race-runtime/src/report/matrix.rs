//! Which pairs of operations race, as a table.

use std::collections::BTreeMap;

use super::shorten;
use super::text::width;
use crate::ids::Pair;

const NAME_COLUMNS: usize = 30;

/// What came of exploring one pair.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mark {
    Passes,
    Races,
    Allowed,
    NoLongerRaces,
    /// It has no verdict.
    Error,
}

impl Mark {
    fn sign_and_meaning(self) -> (char, &'static str) {
        match self {
            Self::Passes => ('.', "passes"),
            Self::Races => ('X', "races"),
            Self::Allowed => ('a', "races, and is allowed to"),
            Self::NoLongerRaces => ('!', "is allowed to race, but passes"),
            Self::Error => ('?', "has no verdict"),
        }
    }
}

pub(crate) fn matrix(names: &[String], marks: &BTreeMap<Pair, Mark>) -> String {
    let names = Vec::from_iter(names.iter().map(|name| shorten(name, NAME_COLUMNS)));
    let widest = names.iter().map(|name| width(name)).max().unwrap_or(0);
    let cell = names.len().to_string().len() + 1;
    let numbers: String = (1..=names.len())
        .map(|number| format!("{number:>cell$}"))
        .collect();
    let mut lines = vec![format!("{}{numbers}", " ".repeat(cell + widest + 2))];
    for (row, name) in names.iter().enumerate() {
        let sign = |column: usize| {
            marks[&Pair(row.min(column), row.max(column))]
                .sign_and_meaning()
                .0
        };
        let signs: String = (0..names.len())
            .map(|column| format!("{:>cell$}", sign(column)))
            .collect();
        let gap = " ".repeat(widest - width(name));
        lines.push(format!("{:>cell$} {name}{gap} {signs}", row + 1));
    }
    let used = std::collections::BTreeSet::from_iter(marks.values());
    let key = used.into_iter().map(|mark| mark.sign_and_meaning());
    let key = Vec::from_iter(key.map(|(sign, meaning)| format!("{sign} {meaning}")));
    format!("{}\n\n{}", lines.join("\n"), key.join("    "))
}
