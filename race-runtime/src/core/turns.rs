//! The statements, stub calls and starts that wait to be let go.

use std::sync::Arc;

use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId, TaskId, TurnId};
use crate::search::Stage;

#[derive(Clone)]
pub(crate) struct Turn {
    pub id: TurnId,
    pub actor: ActorId,
    /// Where that is known.
    pub task: Option<TaskId>,
    /// `None` for a stub call or a mark.
    pub conn: Option<ConnId>,
    pub text: Arc<str>,
    /// The text without its values.
    pub shape: Fnv,
    pub stage: Stage,
    pub release: Release,
    /// With it, its sender starts a round that it has been through before.
    pub repeats_round: bool,
}

/// When a turn comes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Release {
    /// When the policy chooses it, at a rest.
    AtRest,
    /// After this many rounds of the executor.
    After(u32),
    /// It is the body's, and no step. It waits for the work that a cancelled task has left.
    AfterLeftovers,
}

/// In order of arrival.
#[derive(Default)]
pub(crate) struct Turns {
    waiting: Vec<Turn>,
    made: usize,
}

impl Turns {
    pub fn all(&self) -> &[Turn] {
        &self.waiting
    }

    pub fn get(&self, id: TurnId) -> Option<&Turn> {
        self.waiting.iter().find(|turn| turn.id == id)
    }

    pub fn has(&self, actor: ActorId) -> bool {
        self.waiting.iter().any(|turn| turn.actor == actor)
    }

    pub fn counts_rounds(&self) -> bool {
        self.waiting
            .iter()
            .any(|turn| matches!(turn.release, Release::After(_)))
    }

    pub(super) fn next_id(&mut self) -> TurnId {
        self.made += 1;
        TurnId::new(self.made)
    }

    pub(super) fn add(&mut self, turn: Turn) {
        self.waiting.push(turn);
    }

    pub(super) fn remove(&mut self, id: TurnId) -> Option<Turn> {
        self.waiting.extract_if(.., |turn| turn.id == id).next()
    }

    pub(super) fn remove_of(&mut self, conn: ConnId) {
        self.waiting.retain(|turn| turn.conn != Some(conn));
    }

    /// Counts a round of the executor, and gives the turns that have come.
    pub(super) fn count_round(&mut self) -> Vec<TurnId> {
        let mut due = Vec::new();
        for turn in &mut self.waiting {
            match &mut turn.release {
                Release::After(0 | 1) => due.push(turn.id),
                Release::After(rounds) => *rounds -= 1,
                Release::AtRest | Release::AfterLeftovers => {}
            }
        }
        due
    }
}
