//! An outcome in which some atoms are known to vary.

use super::{Item, Outcome, Place, atoms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Fixed,
    /// It stands for whatever has the same value in the same family, and may have any other value.
    Name(Family),
    /// It is fixed but for the ids among its numbers, as a path is.
    WithIds,
    /// It may be any other value.
    Noise,
}

/// Two names of one family are the same just if their values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Family {
    /// The ids of the generator with this place among the ranges.
    Id(usize),
    Other,
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub atom: String,
    pub kind: Kind,
    /// Of [`Kind::WithIds`]: for each of its pieces, the generator whose id it is.
    pub ids: Vec<Option<usize>>,
}

#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub parts: Vec<Part>,
    /// If the number of its atoms varies: how many at its start and at its end do not take part in
    /// that.
    pub ends: Option<(usize, usize)>,
    /// Its atoms have been seen in another order.
    pub is_unordered: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub place: Place,
    pub cells: Vec<Cell>,
}

/// Invariant: the rows are the outcome's items, in the same order.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub outcome: Outcome,
    pub(super) rows: Vec<Row>,
}

impl Cell {
    fn new(text: Option<&str>) -> Self {
        let part = |atom: &str| Part {
            atom: atom.into(),
            kind: Kind::Fixed,
            ids: Vec::new(),
        };
        Self {
            parts: atoms::split(text).into_iter().map(part).collect(),
            ends: None,
            is_unordered: false,
        }
    }

    pub fn is_fixed(&self) -> bool {
        let has_shape = self.ends.is_none() && !self.is_unordered;
        has_shape && self.parts.iter().all(|part| part.kind == Kind::Fixed)
    }

    pub fn has_atoms_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|cell| {
            let mut atoms = Vec::from_iter(cell.parts.iter().map(|part| &part.atom));
            atoms.sort();
            atoms
        });
        own == other
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.parts[..], [only] if only.atom == atoms::NULL)
    }
}

impl Row {
    fn new(item: &Item) -> Self {
        Self {
            place: item.place.clone(),
            cells: Vec::from_iter(item.cells.iter().map(|cell| Cell::new(cell.as_deref()))),
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.cells.iter().flat_map(|cell| &cell.parts)
    }
}

impl Pattern {
    /// Nothing in it varies.
    pub fn new(mut outcome: Outcome) -> Self {
        outcome.items.sort();
        Self {
            rows: outcome.items.iter().map(Row::new).collect(),
            outcome,
        }
    }
}
