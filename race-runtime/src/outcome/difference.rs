//! What keeps an outcome from fitting a pattern.

use std::collections::BTreeSet;

use super::matching::{Bindings, groups, tasks};
use super::{Item, Pattern, Place, TaskName};

/// Rows that are left over are compared with no more than this many others.
const MAX_COMPARED: usize = 100;

pub(crate) enum Difference<'a> {
    /// With the cells that differ.
    Changed {
        expected: &'a Item,
        found: &'a Item,
        cells: Vec<usize>,
    },
    Missing(&'a Item),
    Extra(&'a Item),
}

impl Difference<'_> {
    /// A whole item counts for more than a cell.
    pub fn size(&self) -> usize {
        match self {
            Self::Changed { cells, .. } => cells.len(),
            Self::Missing(_) | Self::Extra(_) => 2,
        }
    }
}

/// Results come first. Those of the `excused` do not count.
pub(crate) fn differences<'a>(
    expected: &'a Pattern,
    found: &'a Pattern,
    excused: &BTreeSet<TaskName>,
) -> Vec<Difference<'a>> {
    let groups = groups(expected, found, excused);
    let mut bindings = Bindings::default();
    let mut extra = BTreeSet::from_iter(groups.iter().flat_map(|group| &group.found).copied());
    let mut missing = BTreeSet::new();
    for task in tasks(expected, &groups) {
        let row = &expected.rows[task.row];
        let fits = |own: &usize| extra.contains(own) && bindings.fit(row, &found.rows[*own]);
        match task.candidates().find(fits) {
            Some(partner) => extra.remove(&partner),
            None => missing.insert(task.row),
        };
    }

    let mut all = Vec::new();
    for at in missing {
        let (row, item) = (&expected.rows[at], &expected.outcome.items[at]);
        let key = match &row.place {
            Place::Row(table) => expected.outcome.layouts.get(table).map(|own| &own.key[..]),
            _ => None,
        };
        let mut nearest = None::<(usize, Vec<usize>)>;
        let is_there = |own: &&usize| found.rows[**own].place == row.place;
        for &own in extra.iter().filter(is_there).take(MAX_COMPARED) {
            let both = row.cells.iter().zip(&found.rows[own].cells).enumerate();
            let unfit = both.filter(|(_, (a, b))| !bindings.would_fit(a, b));
            let cells: Vec<_> = unfit.map(|(column, _)| column).collect();
            let is_same_row = key
                .unwrap_or_default()
                .iter()
                .all(|own| !cells.contains(own));
            if is_same_row
                && nearest
                    .as_ref()
                    .is_none_or(|best| cells.len() < best.1.len())
            {
                nearest = Some((own, cells));
            }
        }
        all.push(match nearest.filter(|(_, cells)| !cells.is_empty()) {
            Some((partner, cells)) => {
                extra.remove(&partner);
                Difference::Changed {
                    expected: item,
                    found: &found.outcome.items[partner],
                    cells,
                }
            }
            None => Difference::Missing(item),
        });
    }
    all.extend(
        extra
            .into_iter()
            .map(|at| Difference::Extra(&found.outcome.items[at])),
    );
    all
}
