//! The places where the test stops its actors, and which statement each is for.

use std::sync::Arc;

use super::Place;
use crate::ids::{ActorId, PauseId};
use crate::sql::{self, Syntax};
use crate::timeline::{Side, Stop};

pub(crate) struct Pause {
    actor: ActorId,
    stop: Stop,
    place: Place,
    /// How many statements have matched. It stays at `stop.nth` once it is there.
    matched: usize,
    reached: Option<Arc<str>>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Set,
    /// Its handle is gone, and the poll that dropped it is not over.
    Dropped,
    Resumed,
}

#[derive(Default)]
pub(crate) struct Pauses(Vec<Pause>);

impl Pause {
    pub fn actor(&self) -> ActorId {
        self.actor
    }

    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn matched(&self) -> usize {
        self.matched
    }

    /// The statement that it has stopped.
    pub fn reached(&self) -> Option<&Arc<str>> {
        self.reached.as_ref()
    }

    fn matches(&self, tokens: &[sql::Token], syntax: Syntax) -> bool {
        !sql::find(tokens, &syntax.tokens(&self.stop.pattern)).is_empty()
    }
}

impl Pauses {
    pub fn get(&self, pause: PauseId) -> &Pause {
        &self.0[pause.index()]
    }

    pub fn first_unreached(&self) -> Option<PauseId> {
        self.0
            .iter()
            .position(|pause| pause.reached.is_none())
            .map(PauseId::new)
    }

    /// The first of `pauses` that still stops a statement on this side.
    pub(super) fn in_force(&self, pauses: &[PauseId], side: Side) -> Option<&Pause> {
        pauses
            .iter()
            .map(|id| self.get(*id))
            .find(|pause| pause.stop.side == side && pause.state != State::Resumed)
    }

    pub(super) fn add(&mut self, actor: ActorId, stop: Stop, place: Place) -> PauseId {
        self.0.push(Pause {
            actor,
            stop,
            place,
            matched: 0,
            reached: None,
            state: State::Set,
        });
        PauseId::new(self.0.len() - 1)
    }

    pub(super) fn set_nth(&mut self, pause: PauseId, nth: usize) {
        self.0[pause.index()].stop.nth = nth;
    }

    /// Counts a statement, and gives the pauses that it is the one for.
    pub(super) fn claim(&mut self, actor: ActorId, sql: &str, syntax: Syntax) -> Vec<PauseId> {
        let mut tokens = None;
        let mut claimed = Vec::new();
        for (at, pause) in self.0.iter_mut().enumerate() {
            let is_looking = pause.actor == actor && pause.matched < pause.stop.nth;
            if is_looking && pause.matches(tokens.get_or_insert_with(|| syntax.tokens(sql)), syntax)
            {
                pause.matched += 1;
                if pause.matched == pause.stop.nth {
                    claimed.push(PauseId::new(at));
                }
            }
        }
        claimed
    }

    /// Takes back the count of a statement that was only prepared.
    pub(super) fn uncount(&mut self, actor: ActorId, sql: &str, syntax: Syntax) {
        for pause in self
            .0
            .iter_mut()
            .filter(|pause| pause.actor == actor && pause.reached.is_none())
        {
            if pause.matches(&syntax.tokens(sql), syntax) {
                pause.matched = pause.matched.saturating_sub(1);
            }
        }
    }

    pub(super) fn reach(&mut self, pause: PauseId, sql: &Arc<str>) {
        self.0[pause.index()].reached = Some(sql.clone());
    }

    pub(super) fn resume(&mut self, pause: PauseId) {
        self.0[pause.index()].state = State::Resumed;
    }

    pub(super) fn resume_all(&mut self) {
        for pause in &mut self.0 {
            pause.state = State::Resumed;
        }
    }

    pub(super) fn note_dropped(&mut self, pause: PauseId) {
        let pause = &mut self.0[pause.index()];
        if pause.state == State::Set {
            pause.state = State::Dropped;
        }
    }

    pub fn first_dropped(&self) -> Option<PauseId> {
        self.0
            .iter()
            .position(|pause| pause.state == State::Dropped)
            .map(PauseId::new)
    }
}
