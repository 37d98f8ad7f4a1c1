//! What a run tells its driver, besides its verdict and its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::coverage::Doubt;
use super::event::Place;
use super::injections::Allowed;
use crate::harness::Fnv;
use crate::ids::{ActorId, Pair};

/// For each label, whether it has happened and where it is asked for.
pub(crate) type Sometimes = BTreeMap<String, (bool, Place)>;

/// The errors that say that a statement is not valid SQL, by a hash of the statement and the
/// SQLSTATE.
pub(crate) type Invalid = BTreeMap<u64, String>;

/// What a run has shown, whatever its verdict.
#[derive(Default)]
pub(crate) struct Findings {
    pub sometimes: Sometimes,
    pub invalid: Invalid,
    pub doubts: BTreeSet<Doubt>,
    /// The places where an actor could not be stopped, in words.
    pub missed_points: BTreeSet<String>,
    pub allowed: Allowed,
    pub has_deadlocked: bool,
    /// The actors with a task that was cancelled while it waited for a stub.
    pub unanswered: BTreeSet<ActorId>,
    /// What the body has given to `pairs`.
    pub operations: Option<Operations>,
    pub collisions: Collisions,
}

/// The operations whose pairs are explored.
#[derive(Clone, PartialEq)]
pub(crate) struct Operations {
    pub names: Vec<String>,
    pub allowed: BTreeSet<Pair>,
    pub place: Place,
}

/// Where the application may have met a unique or exclusion rule.
#[derive(Default)]
pub(crate) struct Collisions {
    /// The statements that have waited for a row.
    pub waiters: BTreeMap<Fnv, Arc<str>>,
    /// The statements whose values have collided, each with the server's message.
    pub violations: BTreeSet<(Arc<str>, String)>,
}
