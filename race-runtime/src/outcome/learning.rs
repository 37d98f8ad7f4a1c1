//! Finding out what varies, from more runs of one order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::pattern::{Cell, Family, Kind, Part, Pattern, Row};
use super::{IdRange, Place, atoms};

/// Up to this many rows that look like no other are each compared with each.
const MAX_STRAYS: usize = 300;

/// A shorter random key could equal another value by chance.
const LEAST_KEY_LENGTH: usize = 5;

/// If it is a shifted id: its range, and the id that it would have been.
fn unshifted(piece: &str, ranges: &[IdRange]) -> Option<(usize, i64)> {
    let number = piece.parse().ok()?;
    let usual = |(at, range): (usize, &IdRange)| Some((at, range.usual(number)?));
    ranges.iter().enumerate().find_map(usual)
}

/// A row's atoms, with the ids as they would have been.
fn usual_atoms(row: &Row, ranges: &[IdRange]) -> Vec<String> {
    let piece =
        |piece: &str| unshifted(piece, ranges).map_or(piece.into(), |(_, id)| id.to_string());
    let usual = |atom: &String| match ranges {
        [] => atom.clone(),
        _ => atoms::pieces(atom).into_iter().map(piece).collect(),
    };
    row.parts().map(|part| usual(&part.atom)).collect()
}

/// Which of `other`'s rows is most like each of `own`'s.
fn align(own: &Pattern, other: &Pattern) -> Vec<(usize, usize)> {
    let texts = |pattern: &Pattern| {
        let ranges = &pattern.outcome.ranges;
        Vec::from_iter(pattern.rows.iter().map(|row| usual_atoms(row, ranges)))
    };
    let (own_texts, other_texts) = (texts(own), texts(other));
    let [own_atoms, other_atoms] =
        [&own_texts, &other_texts].map(|texts| BTreeSet::from_iter(texts.iter().flatten()));
    let in_both = &own_atoms & &other_atoms;
    let outline = |row: &Row, text: &[String]| -> (Place, Vec<String>) {
        let is_steady = |atom: &&String| {
            in_both.contains(*atom) || !atoms::is_time(atom) && !atoms::may_be_name(atom)
        };
        (
            row.place.clone(),
            text.iter().filter(is_steady).cloned().collect(),
        )
    };
    let mut unpaired = BTreeMap::<_, VecDeque<_>>::new();
    for (at, row) in other.rows.iter().enumerate() {
        let alike = unpaired.entry(outline(row, &other_texts[at]));
        alike.or_default().push_back(at);
    }
    let mut pairs = Vec::new();
    let mut strays = Vec::new();
    for (at, row) in own.rows.iter().enumerate() {
        let alike = unpaired.get_mut(&outline(row, &own_texts[at]));
        match alike.and_then(VecDeque::pop_front) {
            Some(partner) => pairs.push((at, partner)),
            None => strays.push(at),
        }
    }
    let mut left = Vec::from_iter(unpaired.into_values().flatten());
    left.sort_unstable();
    let mut left = VecDeque::from(left);
    for at in strays {
        let likeness = |place: &usize| {
            let both = own_texts[at].iter().zip(&other_texts[left[*place]]);
            (
                both.filter(|(a, b)| a == b).count(),
                std::cmp::Reverse(*place),
            )
        };
        let is_there = |place: &usize| other.rows[left[*place]].place == own.rows[at].place;
        let near = (0..left.len()).filter(is_there).take(MAX_STRAYS);
        if let Some(partner) = near
            .max_by_key(likeness)
            .and_then(|place| left.remove(place))
        {
            pairs.push((at, partner));
        }
    }
    pairs
}

impl Cell {
    /// Whether the two differ in no more than their values.
    fn may_vary_to(&self, other: &Self) -> bool {
        let mut both = self.parts.iter().zip(&other.parts);
        let is_value = |atom: &str| !atoms::is_void(atom) || atom.len() == 1 && atom != atoms::NULL;
        self.is_null() == other.is_null()
            && (self.parts.len() != other.parts.len()
                || both.all(|(a, b)| a.atom == b.atom || is_value(&a.atom) && is_value(&b.atom)))
    }

    fn learn_noise(&mut self, other: &Self) {
        let is_same = |(a, b): &(&Part, &Part)| a.atom == b.atom;
        let both = || self.parts.iter().zip(&other.parts);
        if !both().all(|pair| is_same(&pair)) && self.has_atoms_of(other) {
            self.is_unordered = true;
            return;
        }
        let moves_structure = |pair: (&Part, &Part)| {
            !is_same(&pair) && (atoms::is_void(&pair.0.atom) || atoms::is_void(&pair.1.atom))
        };
        if self.parts.len() != other.parts.len() || both().any(moves_structure) {
            let start = both().take_while(is_same).count();
            let from_ends = self.parts[start..]
                .iter()
                .rev()
                .zip(other.parts[start..].iter().rev());
            let end = from_ends.take_while(is_same).count();
            let (known_start, known_end) = self.ends.unwrap_or((start, end));
            self.ends = Some((start.min(known_start), end.min(known_end)));
            return;
        }
        for (own, other) in self.parts.iter_mut().zip(&other.parts) {
            if own.atom != other.atom && matches!(own.kind, Kind::Fixed | Kind::WithIds) {
                own.kind = if atoms::may_be_name(&own.atom) {
                    Kind::Name(Family::Other)
                } else {
                    Kind::Noise
                };
            }
        }
    }

    fn learn_ids(&mut self, shifted: &Self, ranges: &[IdRange]) {
        if self.parts.len() != shifted.parts.len() {
            return;
        }
        for (own, shifted) in self.parts.iter_mut().zip(&shifted.parts) {
            // A number of the application's own may lie in a range.
            if own.atom != shifted.atom && !atoms::is_void(&own.atom) {
                own.learn_ids(&shifted.atom, ranges);
            }
        }
    }
}

impl Part {
    /// For each piece, the range of the id that it is. `None` if it differs in more than ids.
    fn ids(&self, shifted: &str, ranges: &[IdRange]) -> Option<Vec<Option<usize>>> {
        let (own, shifted) = (atoms::pieces(&self.atom), atoms::pieces(shifted));
        let id = |(own, shifted): (&&str, &&str)| {
            if own == shifted {
                return Some(None);
            }
            let (range, usual) = unshifted(shifted, ranges)?;
            (own.parse() == Ok(usual)).then_some(Some(range))
        };
        let ids = own.iter().zip(&shifted).map(id).collect::<Option<_>>();
        ids.filter(|_| own.len() == shifted.len())
    }

    fn learn_ids(&mut self, shifted: &str, ranges: &[IdRange]) {
        let is_padded = self.atom.starts_with("00") && !atoms::is_time(&self.atom);
        let may_be_derived = is_padded || atoms::may_be_name(&self.atom);
        match self.ids(shifted, ranges) {
            Some(ids) => match ids[..] {
                [Some(range)] => self.kind = Kind::Name(Family::Id(range)),
                _ if self.kind == Kind::Fixed => (self.kind, self.ids) = (Kind::WithIds, ids),
                _ => {}
            },
            // Such as a hash of an id, or an id that is cut to a width.
            None if self.kind == Kind::Fixed
                && may_be_derived
                && self.atom.len() == shifted.len() =>
            {
                self.kind = Kind::Name(Family::Other);
            }
            None => {}
        }
    }
}

impl Pattern {
    /// Takes in another run of the same order. Says whether the two differ in values only; if not,
    /// nothing is learnt.
    pub fn learn_noise(&mut self, again: &Self) -> bool {
        let pairs = align(self, again);
        let is_alike = |&(own, other): &(usize, usize)| {
            let (own, other) = (&self.rows[own].cells, &again.rows[other].cells);
            own.len() == other.len() && own.iter().zip(other).all(|(a, b)| a.may_vary_to(b))
        };
        let is_whole = pairs.len() == self.rows.len() && pairs.len() == again.rows.len();
        if !is_whole || !pairs.iter().all(is_alike) {
            return false;
        }
        for (own, other) in pairs {
            for (cell, other) in self.rows[own]
                .cells
                .iter_mut()
                .zip(&again.rows[other].cells)
            {
                cell.learn_noise(other);
            }
        }
        self.name_random_keys();
        true
    }

    /// A random value that is some row's whole key is a name, whatever it looks like.
    fn name_random_keys(&mut self) {
        let key = |row: &Row| {
            let Place::Row(table) = &row.place else {
                return None;
            };
            let &[column] = &self.outcome.layouts.get(table)?.key[..] else {
                return None;
            };
            let [part] = &row.cells.get(column)?.parts[..] else {
                return None;
            };
            let is_random = part.kind == Kind::Noise && !atoms::is_time(&part.atom);
            (is_random && part.atom.len() >= LEAST_KEY_LENGTH).then(|| part.atom.clone())
        };
        let keys = BTreeSet::from_iter(self.rows.iter().filter_map(key));
        let cells = self.rows.iter_mut().flat_map(|row| &mut row.cells);
        for part in cells.flat_map(|cell| &mut cell.parts) {
            if part.kind == Kind::Noise && keys.contains(&part.atom) {
                part.kind = Kind::Name(Family::Other);
            }
        }
    }

    /// Takes in a run of the same order in which the generators of ids were shifted.
    pub fn learn_ids(&mut self, shifted: &Self) {
        for (own, other) in align(self, shifted) {
            for (cell, other) in self.rows[own]
                .cells
                .iter_mut()
                .zip(&shifted.rows[other].cells)
            {
                cell.learn_ids(other, &shifted.outcome.ranges);
            }
        }
    }
}
