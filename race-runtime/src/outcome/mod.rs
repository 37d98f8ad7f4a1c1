//! How a run has ended, and whether two runs have ended alike. Nothing here does I/O.
//!
//! An [`Outcome`] is a bag of items: each task's result, each row that is not as it was seeded, and
//! each request that a stub got. A [`Pattern`] is an outcome in which some values are known to
//! vary: generated ids, random values and times.

mod atoms;
mod difference;
mod learning;
mod maps;
mod matching;
mod pattern;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use difference::{Difference, differences};
pub(crate) use maps::sort_maps;
pub(crate) use matching::matches;
pub(crate) use pattern::Pattern;

use crate::injection::Injected;

/// Where the ranges of shifted generators begin, and how many ids each has. The first that fits a
/// generator's type is taken. They are far from today's Unix time and from round amounts.
const RANGES: [(i64, i64); 3] = [(713_000_000, 1_000_000), (7_130_000, 10_000), (21_300, 200)];

/// The tables and generators that a run has written, in the engine's own terms. `None` is any.
pub(crate) type Written = Option<Vec<String>>;

/// The same task in each run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskName {
    pub actor: Arc<str>,
    /// Among its actor's tasks, from 0.
    pub nth: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place {
    Result(TaskName),
    /// Of the stub with this name.
    Request(Arc<str>),
    /// A row of this table that is new, or has changed.
    Row(Arc<str>),
    /// A seeded row of this table that has gone. Only its key is kept, if it has one.
    Gone(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Item {
    pub place: Place,
    /// `None` is NULL.
    pub cells: Vec<Option<String>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub columns: Vec<String>,
    /// The places of the primary key's columns.
    pub key: Vec<usize>,
}

/// What became of a task that did not simply finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    /// It was cancelled or crashed, by this fault or else by hand.
    Dropped(Option<Injected>),
    /// It ended in a serialization failure, and had committed nothing.
    Aborted,
    /// It ended in an error, after it had lost a connection.
    Disconnected,
    Deadlocked,
}

/// Where a generator of ids was moved to, so that its ids can be told from any other number.
#[derive(Clone, Debug)]
pub(crate) struct IdRange {
    /// As SQL names it.
    pub generator: String,
    /// The id that it would have given next, and the one that it gives in its place.
    pub usual_start: i64,
    pub start: i64,
    size: i64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    pub items: Vec<Item>,
    pub layouts: BTreeMap<Arc<str>, Layout>,
    pub fates: BTreeMap<TaskName, Fate>,
    pub ranges: Vec<IdRange>,
    pub written: Written,
    /// The server's message for each task that died of SQL which cannot be right.
    pub broken: BTreeMap<TaskName, String>,
}

impl IdRange {
    /// The range of the `nth` generator, unless its ids cannot be that large.
    pub fn new(generator: &str, nth: usize, usual_start: i64, largest: i64) -> Option<Self> {
        RANGES.into_iter().find_map(|(first, size)| {
            let beyond = usual_start.checked_add(size)? / size * size;
            let start = first.max(beyond).checked_add(nth as i64 * size + 1)?;
            (start.checked_add(size)? < largest).then(|| Self {
                generator: generator.into(),
                usual_start,
                start,
                size,
            })
        })
    }

    /// The id that it would have given in place of `id`, if that is one of its own.
    fn usual(&self, id: i64) -> Option<i64> {
        let offset = id.checked_sub(self.start)?;
        (0..self.size)
            .contains(&offset)
            .then(|| self.usual_start + offset)
    }
}
