//! Whether an outcome fits a serial order's pattern.
//!
//! It does if their rows can be paired off so that each name in the pattern stands for one value in
//! the outcome, and no two stand for the same.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::pattern::{Cell, Family, Kind, Part, Pattern, Row};
use super::{Place, TaskName, atoms};

/// Rows that look alike can be paired in very many ways. The first that is tried nearly always fits
/// if any does, so the search ends after this many tries for each row.
const TRIES_FOR_EACH_ROW: usize = 50;
const LEAST_TRIES: usize = 5000;

type Name = (Family, String);

/// What the pattern's names stand for.
#[derive(Default)]
pub(super) struct Bindings {
    values: BTreeMap<Name, String>,
    taken: BTreeSet<Name>,
    /// The names, in the order in which they were bound.
    trail: Vec<Name>,
}

/// The rows of the two sides that can be paired: those with the same place, and the same cells where
/// no cell varies.
#[derive(Default)]
pub(super) struct Group {
    pub expected: Vec<usize>,
    pub found: Vec<usize>,
}

impl Bindings {
    fn undo_to(&mut self, length: usize) {
        for name in self.trail.split_off(length) {
            let value = self.values.remove(&name).expect("it is bound");
            self.taken.remove(&(name.0, value));
        }
    }

    fn bind(&mut self, name: Name, value: String) -> bool {
        if let Some(known) = self.values.get(&name) {
            return *known == value;
        }
        let is_free = self.taken.insert((name.0, value.clone()));
        if is_free {
            self.trail.push(name.clone());
            self.values.insert(name, value);
        }
        is_free
    }

    fn fit_part(&mut self, expected: &Part, found: &Part) -> bool {
        if atoms::is_void(&expected.atom) || atoms::is_void(&found.atom) {
            return expected.atom == found.atom;
        }
        match expected.kind {
            Kind::Fixed => expected.atom == found.atom,
            Kind::WithIds => self.fit_pieces(expected, &found.atom),
            Kind::Noise => true,
            Kind::Name(Family::Id(_)) if found.atom.parse::<i64>().is_err() => false,
            Kind::Name(family) => self.bind(
                (family, atoms::name(&expected.atom)),
                atoms::name(&found.atom),
            ),
        }
    }

    fn fit_pieces(&mut self, expected: &Part, found: &str) -> bool {
        let (wanted, given) = (atoms::pieces(&expected.atom), atoms::pieces(found));
        let fits = |((wanted, given), id): ((&&str, &&str), &Option<usize>)| match id {
            Some(range) => self.bind(
                (Family::Id(*range), atoms::name(wanted)),
                atoms::name(given),
            ),
            None => wanted == given,
        };
        wanted.len() == given.len() && wanted.iter().zip(&given).zip(&expected.ids).all(fits)
    }

    /// Binds nothing.
    pub fn would_fit(&mut self, expected: &Cell, found: &Cell) -> bool {
        let before = self.trail.len();
        let fits = self.fit_cell(expected, found);
        self.undo_to(before);
        fits
    }

    fn fit_cell(&mut self, expected: &Cell, found: &Cell) -> bool {
        let (wanted, given) = (&expected.parts[..], &found.parts[..]);
        if expected.is_unordered && expected.has_atoms_of(found) {
            return true;
        }
        let (start, end) = match expected.ends {
            None if wanted.len() != given.len() => return false,
            None => (wanted.len(), 0),
            Some(ends) => ends,
        };
        if expected.is_null() != found.is_null() || start + end > wanted.len().min(given.len()) {
            return false;
        }
        let starts = wanted.iter().zip(given).take(start);
        let ends = wanted.iter().rev().zip(given.iter().rev()).take(end);
        starts.chain(ends).all(|(a, b)| self.fit_part(a, b))
    }

    /// Binds nothing unless it fits.
    pub fn fit(&mut self, expected: &Row, found: &Row) -> bool {
        let before = self.trail.len();
        let mut cells = expected.cells.iter().zip(&found.cells);
        let fits =
            expected.cells.len() == found.cells.len() && cells.all(|(a, b)| self.fit_cell(a, b));
        if !fits {
            self.undo_to(before);
        }
        fits
    }
}

/// Leaves out the results of the `excused`.
pub(super) fn groups(
    expected: &Pattern,
    found: &Pattern,
    excused: &BTreeSet<TaskName>,
) -> Vec<Group> {
    let mut varying = BTreeSet::new();
    for row in &expected.rows {
        let cells = row.cells.iter().enumerate();
        varying.extend(
            cells
                .filter(|(_, cell)| !cell.is_fixed())
                .map(|(at, _)| (&row.place, at)),
        );
    }
    let mut groups = BTreeMap::<_, Group>::new();
    for (side, is_expected) in [(expected, true), (found, false)] {
        for (at, item) in side.outcome.items.iter().enumerate() {
            if matches!(&item.place, Place::Result(task) if excused.contains(task)) {
                continue;
            }
            let cells = item.cells.iter().enumerate();
            let steady = cells.filter(|(column, _)| !varying.contains(&(&item.place, *column)));
            let group = groups
                .entry((&item.place, Vec::from_iter(steady)))
                .or_default();
            if is_expected {
                group.expected.push(at);
            } else {
                group.found.push(at);
            }
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| group.found.len());
    groups
}

fn names(row: &Row) -> impl Iterator<Item = Name> {
    row.parts().filter_map(|part| match part.kind {
        Kind::Name(family) => Some((family, atoms::name(&part.atom))),
        Kind::Fixed | Kind::WithIds | Kind::Noise => None,
    })
}

/// One of the pattern's rows, with the rows that it may be paired with.
pub(super) struct Task<'a> {
    pub row: usize,
    candidates: &'a [usize],
    /// The one to try first, which has its place among its group.
    first: usize,
}

impl Task<'_> {
    pub fn candidates(&self) -> impl Iterator<Item = usize> {
        let (before, after) = self
            .candidates
            .split_at(self.first.min(self.candidates.len()));
        after.iter().chain(before).copied()
    }
}

/// The rows with the fewest candidates come first, each followed by those that share a name with it.
pub(super) fn tasks<'a>(expected: &Pattern, groups: &'a [Group]) -> Vec<Task<'a>> {
    let mut waiting = BTreeMap::new();
    let mut users = BTreeMap::<Name, Vec<usize>>::new();
    for group in groups {
        for (first, &row) in group.expected.iter().enumerate() {
            let candidates = &group.found[..];
            waiting.insert(
                row,
                Task {
                    row,
                    candidates,
                    first,
                },
            );
            for name in names(&expected.rows[row]) {
                users.entry(name).or_default().push(row);
            }
        }
    }
    let mut tasks = Vec::new();
    for &root in groups.iter().flat_map(|group| &group.expected) {
        let mut related = VecDeque::from([root]);
        while let Some(row) = related.pop_front() {
            if let Some(task) = waiting.remove(&row) {
                related.extend(
                    names(&expected.rows[row])
                        .filter_map(|name| users.remove(&name))
                        .flatten(),
                );
                tasks.push(task);
            }
        }
    }
    tasks
}

/// The results of the `excused` do not count.
pub(crate) fn matches(expected: &Pattern, found: &Pattern, excused: &BTreeSet<TaskName>) -> bool {
    if expected.outcome.items == found.outcome.items {
        return true;
    }
    let groups = groups(expected, found, excused);
    if groups
        .iter()
        .any(|own| own.expected.len() != own.found.len())
    {
        return false;
    }
    let tasks = tasks(expected, &groups);
    let mut bindings = Bindings::default();
    let mut is_taken = vec![false; found.rows.len()];
    // For each task that is done: its partner, that one's place among its candidates, and how many
    // names were bound before it.
    let mut chosen = Vec::<(usize, usize, usize)>::new();
    let mut from = 0;
    for _ in 0..LEAST_TRIES + TRIES_FOR_EACH_ROW * tasks.len() {
        let Some(task) = tasks.get(chosen.len()) else {
            return true;
        };
        let bound = bindings.trail.len();
        let mut candidates = task.candidates().enumerate().skip(from);
        let row = &expected.rows[task.row];
        match candidates.find(|(_, own)| !is_taken[*own] && bindings.fit(row, &found.rows[*own])) {
            Some((place, partner)) => {
                is_taken[partner] = true;
                chosen.push((partner, place, bound));
                from = 0;
            }
            None => {
                let Some((partner, place, bound)) = chosen.pop() else {
                    return false;
                };
                is_taken[partner] = false;
                bindings.undo_to(bound);
                from = place + 1;
            }
        }
    }
    false
}
