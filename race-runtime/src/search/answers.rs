//! What the server said about a step. The same step after the same past gets the same answers, so a
//! later run need not ask again.

use super::Touched;
use crate::harness::Fnv;

#[derive(Debug, Default)]
pub(crate) struct Answers {
    /// What each transaction had touched, by its actor, statement, values and reply. `None` is more
    /// than tables.
    pub touched: Vec<(Fnv, Option<Touched>)>,
    pub queues: Queues,
    /// Whose statements ended, and how. A run in which that differs has another past from there on.
    pub outcome: u64,
}

/// What a step did to the statements that wait for locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Queues {
    /// Nobody waited after it.
    Empty,
    /// The same statements waited for the same holders.
    Unchanged,
    #[default]
    Changed,
}
