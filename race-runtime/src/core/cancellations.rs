//! Dropping a task: where its own steps do not show that it waits, and what it leaves behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::lanes::Pending;
use super::turns::Release;
use super::{Allowance, Next, Rest, Run, Void};
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId, TaskId};
use crate::injection::{Injected, Injection, Moment};

/// A task is cancelled in no more than this many waits between two steps.
const MAX_WAITS: u8 = 8;

/// An actor's latest step, until its next one arrives.
#[derive(Default)]
struct Latest {
    /// `None` before its first.
    shape: Option<Fnv>,
    /// How many waits it has been seen in since, and how often its tasks had been polled at the last.
    waits: u8,
    polls: Option<u64>,
    armed: Option<Injection>,
}

#[derive(Default)]
pub(super) struct Cancellations {
    latest: BTreeMap<ActorId, Latest>,
    /// The actors with a task that was cancelled, and so may have left work behind.
    actors: BTreeSet<ActorId>,
    /// The connection whose statement is not to be sent, if it turns out to be the dropped task's.
    unsent: Option<ConnId>,
}

/// Which waits a cancellation may come in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Waiting {
    /// Sleeps are about to be skipped, and a call out of the run may be about to return.
    Asleep,
    ForAnything,
}

impl Cancellations {
    pub fn has(&self, actor: ActorId) -> bool {
        self.actors.contains(&actor)
    }

    pub fn has_any(&self) -> bool {
        !self.actors.is_empty()
    }

    pub fn note_start(&mut self, actor: ActorId) {
        self.latest.entry(actor).or_default();
    }

    pub fn note_arrival(&mut self, actor: ActorId) {
        self.latest.remove(&actor);
    }
}

impl Run {
    /// Those beside the two that are around any step.
    pub(super) fn other_moments_to_cancel(&self, step: &Pending) -> Vec<Moment> {
        let waits = self.lessons.waits_after(step.lane.actor, step.shape);
        let mut moments: Vec<_> = (1..=waits).map(Moment::Wait).collect();
        // It may have been dropped while it waited for a connection.
        let conn = step.conn.and_then(|conn| self.connections.get(conn));
        if conn.is_some_and(|conn| !conn.is_in_transaction()) {
            moments.push(Moment::Unsent);
        }
        moments
    }

    /// The step's actor has its answer, or has made its call.
    pub(super) fn note_latest(&mut self, actor: ActorId, shape: Fnv) {
        let latest = Latest {
            shape: Some(shape),
            ..Latest::default()
        };
        self.cancellations.latest.entry(actor).or_insert(latest);
    }

    pub(super) fn inject_after(&mut self, actor: ActorId, conn: Option<ConnId>, what: Injection) {
        if what.moment == Moment::After {
            self.inject(actor, conn, what, Arc::default());
        } else if let Some(latest) = self.cancellations.latest.get_mut(&actor) {
            latest.armed = Some(what);
        }
    }

    pub(super) fn drop_task(&mut self, task: TaskId, unsent: Option<ConnId>) {
        let actor = self.actors.task(task).actor();
        self.cancellations.actors.insert(actor);
        self.cancellations.unsent = unsent;
        self.cancel(task);
    }

    pub(super) fn on_returning(&mut self, home: ActorId) {
        let is_its = |id: &ConnId| {
            self.connections
                .get(*id)
                .is_some_and(|own| own.home() == home)
        };
        if let Some(id) = self.cancellations.unsent.filter(is_its) {
            self.drop_unsent(id);
        }
    }

    /// The connection's user has gone. Closing it is the only way to take a statement back.
    pub(super) fn drop_unsent(&mut self, id: ConnId) {
        if self
            .cancellations
            .unsent
            .take_if(|own| *own == id)
            .is_some()
        {
            self.disconnect(id);
        }
    }

    /// Cancels a task at the wait that its actor has gone on to, or learns that there is one.
    pub(super) fn cancel_at_wait(&mut self, rest: &Rest, which: Waiting) -> Option<Next> {
        self.exploring()?;
        // A statement that nobody has given up by now is a helper's.
        self.cancellations.unsent = None;
        let polls = |actor: ActorId| {
            let own = rest
                .runtimes
                .iter()
                .filter(|runtime| runtime.actor == actor);
            Some(
                own.flat_map(|runtime| &runtime.tasks)
                    .map(|task| task.polls)
                    .sum(),
            )
        };
        let may_be_cancelled = |own: &Allowance| own.kind == Injected::Cancel;
        let is_in_new_wait = |(actor, latest): &(&ActorId, &Latest)| {
            self.allowed_for(**actor).any(may_be_cancelled)
                && latest.waits < MAX_WAITS
                && latest.polls != polls(**actor)
                && !self.has_statement_under_way(**actor)
                && (which == Waiting::ForAnything || self.has_sleeper(**actor))
        };
        let actor = *self.cancellations.latest.iter().find(is_in_new_wait)?.0;
        let latest = self.cancellations.latest.get_mut(&actor)?;
        latest.polls = polls(actor);
        latest.waits += 1;
        let nth = latest.waits;
        let due = latest.armed.filter(|own| own.moment == Moment::Wait(nth));
        match (due, latest.shape) {
            (Some(injection), _) => self.inject(actor, None, injection, Arc::default()),
            (None, Some(shape)) if self.lessons.learn_wait_after(actor, shape, nth) => {
                self.void(Void::Restart);
            }
            (None, Some(_)) => {}
            // The wait needs a step to come after.
            (None, None) => self.hold_starts(),
        }
        Some(Next::Go)
    }

    /// Lets a statement of the body's go, once the actors have gone as far as they can.
    ///
    /// The body cannot await what a cancelled task has left, and would otherwise check the database
    /// in the middle of that work.
    pub(super) fn release_body(&mut self, has_no_step: bool) -> Option<Next> {
        let mut turns = self.turns.all().iter().filter(|_| has_no_step);
        let turn = turns.find(|turn| turn.release == Release::AfterLeftovers)?;
        self.grant(turn.id);
        self.note_unscheduled(ActorId::BODY);
        Some(Next::Go)
    }
}
