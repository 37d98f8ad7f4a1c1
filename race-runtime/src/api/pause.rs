//! Stopping an actor between two statements.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::report::Fault;
use crate::stage::{self, Doing, Stage, Waiting, Watch, Who, current};
use crate::timeline::ActorId;

/// A place where an actor stops until [`resume`](Self::resume), or until this is dropped.
///
/// A pause that is never reached fails the test.
#[must_use = "dropping a pause resumes it"]
pub struct Pause {
    stage: Arc<Stage>,
    at: usize,
}

/// The statement at which a [`Pause`] stopped its actor.
#[derive(Debug, Clone)]
pub struct Statement(Arc<str>);

impl Statement {
    /// Its text, as the application wrote it.
    pub fn sql(&self) -> &str {
        &self.0
    }
}

impl Pause {
    #[track_caller]
    pub(super) fn new(stage: &Arc<Stage>, actor: ActorId, sql: &str, after: bool) -> Self {
        let (mut state, place) = (stage.state(), Location::caller());
        if state.syntax.lex(sql).next().is_none() {
            drop(state);
            stage.abort(
                Fault::misuse(
                    "a pause needs SQL to look for",
                    "Give the start of a statement, such as \"UPDATE accounts\".",
                )
                .at(place),
            );
        }
        let resumed = state.phase != stage::Phase::Body;
        state.pauses.push(stage::Pause {
            actor,
            pattern: sql.into(),
            after,
            nth: 1,
            matched: 0,
            reached: None,
            resumed,
            dropped: false,
            place,
        });
        Self { stage: stage.clone(), at: state.pauses.len() - 1 }
    }

    /// Stops at the `n`th matching statement, counted from 1.
    #[track_caller]
    pub fn nth(self, n: usize) -> Self {
        if n == 0 {
            self.stage.abort(
                Fault::misuse("`nth` counts from 1", "Use `nth(1)` for the first match.").at(Location::caller()),
            );
        }
        self.stage.state().pauses[self.at].nth = n;
        self
    }

    /// Waits until the actor has stopped here. Fails the test as soon as it no longer can.
    #[track_caller]
    pub fn reached(&self) -> Waiting<Statement> {
        let at = self.at;
        self.stage.wait(Doing::Pause(at), Watch::Sight, move |state, sight| {
            if let Some(sql) = &state.pauses[at].reached {
                return Ok(Some(Statement(sql.clone())));
            }
            // The ROLLBACK of a dropped transaction comes after its task has ended.
            let who = Who::Actor(state.pauses[at].actor);
            let is_calm = sight.is_some_and(|sight| sight.is_quiet(state) && state.turns.is_empty());
            let is_done = is_calm || !state.conns.values().any(|conn| state.owns(&who, conn) && conn.is_in_use());
            match state.hopeless(&who, sight).filter(|_| is_done) {
                Some(why) => Err(Fault { place: None, ..state.unreached(at, &why) }.advise(state.last_words(&who))),
                None => Ok(None),
            }
        })
    }

    /// Lets the actor go on.
    pub fn resume(&self) {
        self.stage.state().resume(self.at);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        match current(&self.stage) {
            Some(_) => self.stage.state().pauses[self.at].dropped = true,
            None => self.resume(),
        }
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pause").field(&self.stage.state().pauses[self.at].describe()).finish()
    }
}
