//! The statements, stub calls and starts that wait to be let go.

use std::sync::Arc;

use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId, TurnId};

pub(crate) struct Turn {
    pub id: TurnId,
    pub actor: ActorId,
    /// `None` for a stub call or a start.
    pub conn: Option<ConnId>,
    pub text: Arc<str>,
    /// The text without its values.
    pub shape: Fnv,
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
            .any(|turn| turn.release != Release::AtRest)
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

    /// Counts a round of the executor, and gives the turns that have come.
    pub(super) fn count_round(&mut self) -> Vec<TurnId> {
        let mut due = Vec::new();
        for turn in &mut self.waiting {
            match &mut turn.release {
                Release::After(0 | 1) => due.push(turn.id),
                Release::After(rounds) => *rounds -= 1,
                Release::AtRest => {}
            }
        }
        due
    }
}
