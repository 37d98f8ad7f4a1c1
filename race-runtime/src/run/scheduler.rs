//! Lets one step go whenever nothing else can run, and records what it did.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::footprints::Footprints;
use super::pace::{Absences, Paces};
use crate::error::{Error, Result};
use crate::harness::Fnv;
use crate::sandbox::Database;
use crate::search::{Answers, Lane, Queues, Spin, Step, usual_choice};
use crate::sql;
use crate::stage::{ConnId, Seen, State, Turn};

const MOST_STEPS: usize = 100_000;
/// How long the schedule's next lane is waited for, when its actor may yet come.
const LATE: Duration = Duration::from_secs(3);

/// The schedule to follow. After its last lane, no actor is preempted.
pub(crate) struct Follow<'a> {
    pub lanes: &'a [Lane],
    /// What the server said about the first steps when they were run before.
    pub answers: &'a [Rc<Answers>],
    /// If footprints are wanted: whether the server shows them, once some run has found out.
    pub footprints: Option<&'a Cell<Option<bool>>>,
    /// Wait for a lane that is not there yet, since no earlier run has shown who sleeps.
    pub is_replay: bool,
    pub paces: &'a mut Paces,
}

impl<'a> Follow<'a> {
    /// For a run that no search learns from.
    pub fn only(lanes: &'a [Lane], paces: &'a mut Paces) -> Self {
        Self { lanes, answers: &[], footprints: None, is_replay: false, paces }
    }
}

#[derive(Default)]
pub(crate) struct Trace {
    pub steps: Vec<Step>,
    /// The actors affected each other in a way that footprints do not show.
    pub tangled: bool,
    /// Why some orders may be out of the search's sight.
    pub doubts: BTreeSet<&'static str>,
}

/// A step that waits for its turn, or for the server.
struct Pending {
    lane: Lane,
    /// `None` once it has been released.
    turn: Option<u64>,
    conn: Option<ConnId>,
    exact: Fnv,
    shape: Fnv,
}

pub(super) struct Scheduler<'a> {
    follow: Follow<'a>,
    trace: Trace,
    pending: Vec<Pending>,
    /// The lane of each connection's latest step, which its transaction keeps.
    lanes: HashMap<ConnId, Lane>,
    footprints: Option<Footprints<'a>>,
    absences: Absences,
    spin: Spin,
    /// The actors whose steps have ended since the last release.
    moved: BTreeSet<usize>,
    /// Whose steps have ended since then, and how.
    outcome: u64,
    released: Release,
}

/// The latest release of a step.
struct Release {
    when: Instant,
    conn: Option<ConnId>,
    /// Who was blocked then.
    blocked: Vec<Seen>,
}

impl<'a> Scheduler<'a> {
    pub fn new(follow: Follow<'a>, database: &'a Database) -> Self {
        let footprints = follow.footprints.map(|are_shown| Footprints::new(database, are_shown));
        let (trace, pending, lanes, absences, spin, moved, outcome) = Default::default();
        let released = Release { when: Instant::now(), conn: None, blocked: Vec::new() };
        Self { follow, trace, pending, lanes, footprints, absences, spin, moved, outcome, released }
    }

    /// What the server said about the step that is under way, if it has been run after the same past.
    fn known(&self) -> Option<&'a Answers> {
        self.follow.answers.get(self.trace.steps.len().checked_sub(1)?).map(Rc::as_ref)
    }

    /// What the step that is under way is expected to do to those who wait for locks.
    pub fn queues(&self) -> Queues {
        self.known().map(|known| known.queues).unwrap_or_default()
    }

    /// Called when nothing can run. Releases a step, or says how long to wait before it is called again.
    pub fn proceed(
        &mut self,
        state: &mut State,
        blocked: &[Seen],
        is_fenced: bool,
        now: Instant,
    ) -> Result<Option<Duration>> {
        self.collect(state)?;
        self.assign_lanes(state);
        self.absences.update(state, self.follow.paces, &mut self.trace.doubts);
        if let Some(wait) = self.absences.wait(state, self.follow.paces, &mut self.trace.doubts, now) {
            return Ok(Some(wait));
        }
        let mut enabled = self.enabled();
        let wanted = self.follow.lanes.get(self.trace.steps.len()).copied();
        let is_late = |lane: &Lane| {
            !enabled.contains(lane) && self.absences.includes(lane.actor) && self.released.when.elapsed() < LATE
        };
        if enabled.is_empty() || self.follow.is_replay && wanted.as_ref().is_some_and(is_late) {
            return Ok(Some(LATE));
        }
        if !is_fenced {
            self.trace.doubts.insert("a task never stopped running, so a grace timer decided when to go on");
        }
        if self.trace.steps.len() == MOST_STEPS {
            return Err(Error::new(format!("one run of an exploration may have at most {MOST_STEPS} steps"))
                .fix("Do the set-up before the first `spawn`, or use `stress`."));
        }
        enabled.sort_unstable();
        self.close_step(state, blocked, &enabled)?;

        let last = self.trace.steps.last().map(|step| step.lane);
        let lane = wanted.filter(|lane| enabled.contains(lane)).unwrap_or_else(|| usual_choice(last, &enabled));
        if wanted != Some(lane) {
            self.follow.answers = &[];
        }
        let known = self.follow.answers.get(self.trace.steps.len());
        let pending = self.pending.iter_mut().find(|pending| pending.lane == lane).expect("an enabled lane has a step");
        let shape = pending.shape.with(&state.actors[lane.actor].name);
        self.trace.steps.push(Step::new(lane, enabled, shape));
        state.grant(pending.turn.take().expect("an enabled step waits for its turn"));
        if let Some(footprints) = &mut self.footprints {
            footprints.release(state, pending.conn, known.cloned())?;
        }
        self.absences.release();
        self.released = Release { when: Instant::now(), conn: pending.conn, blocked: blocked.into() };
        Ok(None)
    }

    /// Takes in the steps that have ended, and those whose connection or caller has gone.
    fn collect(&mut self, state: &mut State) -> Result<()> {
        let done = std::mem::take(&mut state.traces.done);
        let is_over = |pending: &mut Pending| match pending.turn {
            Some(turn) => state.has_turn(turn),
            None => pending.conn.and_then(|id| state.conns.get(&id)).is_none_or(|conn| !conn.status.busy),
        };
        for pending in self.pending.extract_if(.., is_over) {
            let done = done.iter().find(|done| Some(done.conn) == pending.conn);
            let reply = done.map(|done| done.reply.clone()).unwrap_or_default();
            self.spin.record(pending.lane.actor, pending.exact, pending.shape, &reply);
            let point = self.absences.expect(state, pending.lane.actor, pending.shape, &reply);
            self.spin.paced(pending.lane.actor, self.follow.paces.sleeps_at(point));
            self.moved.insert(pending.lane.actor);
            self.outcome = self.outcome.wrapping_add(point.0);
            self.trace.tangled |= pending.turn.is_some();
            if let Some(step) = self.trace.steps.last_mut() {
                let woke = step.lane != pending.lane;
                step.server_chose |= woke && self.released.blocked.len() > 1
                    || reply.error.as_ref().is_some_and(|error| error.is_deadlock);
                if let Some(footprints) = &mut self.footprints {
                    footprints.ended(state, done, woke.then_some(pending.lane.actor))?;
                }
            }
        }
        Ok(())
    }

    /// Connections come from a pool in no fixed order, so a step gets the lane that its predecessor has just left.
    fn assign_lanes(&mut self, state: &State) {
        let mut new: Vec<&Turn> = state
            .turns
            .iter()
            .filter(|turn| !self.pending.iter().any(|pending| pending.turn == Some(turn.id)))
            .collect();
        let own_lane = |turn: &Turn| {
            let conn = turn.conn.filter(|id| state.conns[id].status.in_transaction)?;
            self.lanes.get(&conn).copied().filter(|lane| lane.actor == turn.actor)
        };
        let shape = |turn: &Turn| sql::shape(&turn.text, state.syntax);
        if new.len() > 1 {
            new.sort_by_cached_key(|turn| (own_lane(turn).is_none(), shape(turn).0, turn.conn));
        }
        let own_lanes: Vec<_> = new.iter().map(|turn| own_lane(turn)).collect();
        for (turn, own) in new.into_iter().zip(own_lanes) {
            let last = self.trace.steps.last().map(|step| step.lane).filter(|lane| lane.actor == turn.actor);
            let mut choices = own.into_iter().chain(last).chain((0..).map(|slot| Lane { actor: turn.actor, slot }));
            let lane = choices
                .find(|lane| !self.pending.iter().any(|pending| pending.lane == *lane))
                .expect("slots have no end");
            self.lanes.extend(turn.conn.map(|conn| (conn, lane)));
            let exact = turn.params.with(&turn.text.as_bytes()[..turn.text.len().min(4096)]);
            self.pending.push(Pending { lane, turn: Some(turn.id), conn: turn.conn, exact, shape: shape(turn) });
        }
    }

    /// The lanes with a step to take. One that only repeats itself goes when no other can.
    fn enabled(&mut self) -> Vec<Lane> {
        let (mut enabled, mut spinning) = (Vec::new(), Vec::new());
        for pending in self.pending.iter().filter(|pending| pending.turn.is_some()) {
            let is_spinning = self.spin.repeats(pending.lane.actor, pending.exact, pending.shape);
            if is_spinning { &mut spinning } else { &mut enabled }.push(pending.lane);
        }
        self.trace.tangled |= !spinning.is_empty();
        if !spinning.is_empty() && enabled.len() + spinning.len() > 1 {
            self.trace
                .doubts
                .insert("a loop was taken for polling and made to yield, so its going on alone is not covered");
        }
        // The list is in order of arrival, so those that spin take turns.
        enabled.extend(spinning.first().filter(|_| enabled.is_empty()));
        enabled
    }

    /// Completes the record of the step that was released last, now that `enabled` can follow it.
    fn close_step(&mut self, state: &mut State, blocked: &[Seen], enabled: &[Lane]) -> Result<()> {
        let (traces, moved) = (std::mem::take(&mut state.traces), std::mem::take(&mut self.moved));
        self.trace.doubts.extend(traces.strays.then_some(STRAYS));
        let outcome = std::mem::take(&mut self.outcome);
        if self.known().is_some_and(|known| known.outcome != outcome) {
            self.follow.answers = &[];
        }
        let Some(step) = self.trace.steps.last_mut() else { return Ok(()) };
        step.server_chose |= self.released.blocked.len() > 1 && moved.iter().any(|actor| *actor != step.lane.actor);
        // An actor that came or went with no step of its own was woken by something that the tap cannot see.
        let mut changed =
            step.enabled.iter().chain(enabled).filter(|lane| step.enabled.contains(lane) != enabled.contains(lane));
        let is_unexplained = changed.any(|lane| lane.actor != step.lane.actor && !moved.contains(&lane.actor));
        self.trace.tangled |= traces.tangled || is_unexplained || self.absences.any || traces.strays;
        if traces.task_ended {
            self.spin.moved();
        }
        let mut touched = Vec::new();
        if let Some(footprints) = &mut self.footprints {
            step.footprint = footprints.close(state, &traces, blocked, step.lane.actor)?;
            touched = std::mem::take(&mut footprints.answers);
            self.trace.tangled |= footprints.is_blind;
        }
        // A holder may give up one lock, and its waiter go on to the next that it has.
        let is_holder = blocked.iter().flat_map(|wait| &wait.blockers).any(|id| Some(*id) == self.released.conn);
        let queues = match blocked {
            [] => Queues::Empty,
            _ if blocked != self.released.blocked || is_holder && step.footprint.is_everything() => Queues::Changed,
            _ => Queues::Unchanged,
        };
        step.answers = Rc::new(Answers { touched, queues, outcome });
        Ok(())
    }

    pub fn finish(mut self, state: &mut State) -> Trace {
        self.footprints = None;
        let _ = self.collect(state);
        if self.absences.any_unstarted(state) {
            self.trace.doubts.insert("an actor took no step before the body ended, and may only have been asleep");
        }
        self.absences.update(state, self.follow.paces, &mut BTreeSet::new());
        self.trace.tangled |= state.traces.tangled || state.traces.strays;
        self.trace.doubts.extend(state.traces.strays.then_some(STRAYS));
        self.trace
    }
}

const STRAYS: &str = "statements of no actor ran unscheduled; give that code an actor's pool or URL";
