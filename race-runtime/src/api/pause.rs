//! Stopping an actor between two statements.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::core::{Event, WaitKind, Who};
use crate::diagnosis::{hopeless, last_words, unreached};
use crate::hub::{Hub, Waiting, defer_drop};
use crate::ids::{ActorId, PauseId};
use crate::injection::Injected;
use crate::report::Fault;
use crate::timeline::{Side, Stop};

/// A place where an actor stops until [`resume`](Self::resume), or until this is dropped.
///
/// A pause that is never reached fails the test.
#[must_use = "dropping a pause resumes it"]
pub struct Pause {
    hub: Arc<Hub>,
    id: PauseId,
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
    pub(super) fn new(hub: &Arc<Hub>, actor: ActorId, sql: &str, side: Side) -> Self {
        let place = Location::caller();
        let syntax = hub.run().config().syntax;
        if syntax.lex(sql).next().is_none() {
            let fix = "Give the start of a statement, such as \"UPDATE accounts\".";
            hub.abort(Fault::misuse("a pause needs SQL to look for", fix).at(place));
        }
        let stop = Stop {
            side,
            pattern: sql.into(),
            nth: 1,
        };
        let id = hub.run().change(|run| run.add_pause(actor, stop, place));
        Self {
            hub: hub.clone(),
            id,
        }
    }

    /// Stops at the `n`th matching statement, counted from 1.
    #[track_caller]
    pub fn nth(self, n: usize) -> Self {
        if n == 0 {
            self.hub.abort(
                Fault::misuse("`nth` counts from 1", "Use `nth(1)` for the first match.")
                    .at(Location::caller()),
            );
        }
        self.hub.handle(Event::PauseCounted {
            pause: self.id,
            nth: n,
        });
        self
    }

    /// Waits until the actor has stopped here. Fails the test as soon as it no longer can.
    #[track_caller]
    pub fn reached(&self) -> Waiting<Statement> {
        let id = self.id;
        self.hub.wait(WaitKind::Pause(id), move |run, observed| {
            let pause = run.pauses().get(id);
            if let Some(sql) = pause.reached() {
                return Ok(Some(Statement(sql.clone())));
            }
            let who = Who::Actor(pause.actor());
            let Some(why) = hopeless(run, &who, observed) else {
                return Ok(None);
            };
            Err(Fault {
                place: None,
                ..unreached(run, id, &why)
            }
            .advise(last_words(run, &who)))
        })
    }

    /// Lets the actor go on.
    pub fn resume(&self) {
        self.hub.handle(Event::PauseResumed { pause: self.id });
    }

    /// In place of [`resume`](Self::resume): cuts the connection. Before the statement, the server
    /// never sees it. After it, its answer is lost.
    #[track_caller]
    pub fn disconnect(&self) {
        self.inject(Injected::Disconnect);
    }

    /// In place of [`resume`](Self::resume): fails the statement and its transaction as the server
    /// does, with SQLSTATE 40001, which on MySQL is error 1213.
    #[track_caller]
    pub fn abort(&self) {
        self.inject(Injected::Abort);
    }

    #[track_caller]
    fn inject(&self, kind: Injected) {
        self.hub.handle(Event::InjectedAt {
            pause: self.id,
            kind,
            place: Location::caller(),
        });
    }
}

/// Resumes the dropped pauses when it is dropped itself.
struct PollEnd(Arc<Hub>);

impl Drop for PollEnd {
    fn drop(&mut self) {
        self.0.handle(Event::PollsEnded);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.hub.handle(Event::PauseDropped { pause: self.id });
        defer_drop(PollEnd(self.hub.clone()));
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pause")
            .field(&self.hub.run().pauses().get(self.id).stop().to_string())
            .finish()
    }
}
