//! Actors that stop with no step at the tap. One that sleeps comes back by itself, and must be waited for, or its
//! next step would land wherever the clock put it. One that waits for another actor does not, and must not be.
//! Nothing tells the two apart in advance, so each such point is tried, and remembered.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::harness::Fnv;
use crate::stage::{BODY, Role, State, Who};
use crate::timeline::{ActorId, Reply};

const GRACE: Duration = Duration::from_millis(20);
/// For another thread or process.
const UNSEEN_GRACE: Duration = Duration::from_millis(200);

type Doubts = BTreeSet<&'static str>;

/// Whether an actor comes back by itself from a point.
#[derive(Clone, Copy)]
enum Pace {
    /// Not within the grace.
    Late,
    /// It came back after this long, but during another's step, which may have woken it.
    Unclear(Duration),
    /// Not even when it was given that long again.
    Never,
    After(Duration),
}

/// What earlier runs have shown.
#[derive(Default)]
pub(crate) struct Paces {
    known: HashMap<Fnv, Pace>,
    /// The actors whose work goes on after their tasks have ended.
    outliving: BTreeSet<ActorId>,
    /// An actor's first step had to wait for another actor, such as for a mutex, so the order of starts matters.
    pub holds_starts: bool,
    /// Earlier runs did not wait for somebody, so their orders were not all that there are.
    pub revised: bool,
    /// The same schedule run again would settle an unclear point.
    pub wants_rerun: bool,
}

impl Paces {
    pub(super) fn sleeps_at(&self, point: Fnv) -> bool {
        matches!(self.known.get(&point), Some(Pace::After(_)))
    }

    fn may_return(&self, state: &State, id: ActorId) -> bool {
        let actor = &state.actors[id];
        let is_alive = actor.tasks.iter().any(|task| state.tasks[*task].end.is_none())
            || actor.tasks.is_empty() && actor.is_unseen()
            || self.outliving.contains(&id);
        actor.role == Role::Worker && is_alive && state.stopped(&Who::Actor(id)).is_none()
    }

    fn hold_starts(&mut self) {
        self.revised |= !std::mem::replace(&mut self.holds_starts, true);
    }

    /// The actor is back, with a step to take or because its task has ended.
    fn returned(&mut self, state: &State, absence: &Absence, has_turn: bool) {
        let (known, took) = (self.known.get(&absence.point).copied(), absence.since.elapsed());
        if absence.is_start && absence.may_be_woken && has_turn && spawned(state, absence.actor) > 0 {
            self.hold_starts();
        }
        let is_by_itself = !absence.may_be_woken || has_turn && state.actors[absence.actor].is_unseen();
        match known {
            Some(Pace::After(_)) => {}
            _ if absence.is_seen && is_by_itself => {
                self.known.insert(absence.point, Pace::After(took));
                self.revised |= known.is_some();
            }
            Some(Pace::Late) if absence.is_seen && has_turn => {
                self.known.insert(absence.point, Pace::Unclear(took));
                self.wants_rerun = true;
            }
            _ => {}
        }
    }

    fn patience(&self, state: &State, absence: &Absence) -> Duration {
        let grace = if state.actors[absence.actor].is_unseen() { UNSEEN_GRACE } else { GRACE };
        match self.known.get(&absence.point) {
            None => grace,
            Some(Pace::Late | Pace::Never) => Duration::ZERO,
            Some(Pace::Unclear(took)) => *took + grace,
            Some(Pace::After(took)) => 3 * *took + 2 * grace,
        }
    }

    /// The next step is about to go without this actor.
    fn passed(&mut self, state: &State, absence: &Absence, doubts: &mut Doubts) {
        let pace = self.known.entry(absence.point).or_insert(Pace::Late);
        if matches!(pace, Pace::After(_)) || state.actors[absence.actor].is_unseen() {
            doubts.insert("a grace timer decided that an actor had nothing more to send");
        } else if matches!(pace, Pace::Unclear(_)) {
            *pace = Pace::Never;
        }
        // Which of an actor's tasks a step belongs to is not known, so neither is which of them came back.
        if absence.is_start && spawned(state, absence.actor) > 1 {
            self.hold_starts();
        }
    }
}

/// How many tasks the actor has had, besides background work.
fn spawned(state: &State, actor: ActorId) -> usize {
    state.actors[actor].tasks.iter().filter(|task| !state.tasks[**task].background).count()
}

struct Absence {
    actor: ActorId,
    point: Fnv,
    since: Instant,
    /// Turns after this one are the actor's return.
    turns_from: u64,
    /// It has not taken a step yet.
    is_start: bool,
    /// It has been seen absent while nothing could run.
    is_seen: bool,
    /// A step has been released since then, and since it was last seen absent.
    was_passed: bool,
    may_be_woken: bool,
}

#[derive(Default)]
pub(super) struct Absences {
    all: Vec<Absence>,
    /// The actors and tasks that have been looked at, and the run's serial number at the last look.
    known: (usize, usize),
    serial: u64,
    /// Steps have been released, and the last of them had come to rest at the last look.
    has_begun: bool,
    is_at_rest: bool,
    /// A step was released while an actor was away.
    pub any: bool,
}

impl Absences {
    /// The actor's step has ended, so its next may come. Gives the point that it is at.
    pub fn expect(&mut self, state: &State, actor: ActorId, shape: Fnv, reply: &Reply) -> Fnv {
        let found = reply.rows.or(reply.changed).is_some_and(|rows| rows > 0);
        let point = shape.with(&state.actors[actor].name).with([u8::from(found), u8::from(reply.error.is_some())]);
        let (since, turns_from, is_start) = (Instant::now(), self.serial, shape == Fnv::default());
        self.all.push(Absence {
            actor,
            point,
            since,
            turns_from,
            is_start,
            is_seen: false,
            was_passed: false,
            may_be_woken: false,
        });
        point
    }

    pub fn release(&mut self) {
        self.all.iter_mut().for_each(|absence| (absence.was_passed, absence.may_be_woken) = (true, true));
        (self.has_begun, self.is_at_rest) = (true, false);
    }

    pub fn includes(&self, actor: ActorId) -> bool {
        self.all.iter().any(|absence| absence.actor == actor)
    }

    /// Whether some actor has not come to its first step.
    pub fn any_unstarted(&self, state: &State) -> bool {
        let has_spoken = |actor| state.timeline.events().any(|event| event.column.0 == actor);
        self.all.iter().any(|absence| absence.is_start && absence.was_passed && !has_spoken(absence.actor))
    }

    /// Takes note of who has started, and who has come back.
    pub fn update(&mut self, state: &State, paces: &mut Paces, doubts: &mut Doubts) {
        let unseen = (self.known.0..state.actors.len()).filter(|actor| state.actors[*actor].tasks.is_empty());
        let tasks = &state.tasks[self.known.1.max(BODY + 1)..];
        if self.has_begun && std::mem::replace(&mut self.is_at_rest, true) && !tasks.is_empty() {
            doubts.insert("the body spawned a task after a wait that the scheduler cannot see");
        }
        for actor in unseen.chain(tasks.iter().map(|task| task.actor)) {
            self.expect(state, actor, Fnv::default(), &Reply::default());
        }
        let earlier = std::mem::replace(&mut self.serial, state.serial());
        self.known = (state.actors.len(), state.tasks.len());

        let mut claimed = Vec::new();
        // The latest absence has the first claim on a new turn.
        for at in (0..self.all.len()).rev() {
            let absence = &mut self.all[at];
            let mut turns =
                state.turns.iter().filter(|turn| turn.actor == absence.actor && turn.id > absence.turns_from);
            let turn = turns.find(|turn| !claimed.contains(&turn.id));
            claimed.extend(turn.map(|turn| turn.id));
            if turn.is_none() && paces.may_return(state, absence.actor) {
                (absence.is_seen, absence.may_be_woken, absence.turns_from) = (true, false, self.serial);
            } else {
                paces.returned(state, &self.all.remove(at), turn.is_some());
            }
        }
        for turn in state.turns.iter().filter(|turn| turn.id > earlier && !claimed.contains(&turn.id)) {
            let is_rollback = turn.conn.is_some_and(|id| state.conns[&id].status.in_transaction);
            let has_ended = state.actors[turn.actor].tasks.iter().all(|task| state.tasks[*task].end.is_some());
            paces.revised |= has_ended && !is_rollback && paces.outliving.insert(turn.actor);
        }
    }

    /// Says how much longer to wait for somebody, if at all. Whatever was due by `now` has had its chance.
    pub fn wait(&mut self, state: &State, paces: &mut Paces, doubts: &mut Doubts, now: Instant) -> Option<Duration> {
        let awaited = || self.all.iter().filter(|absence| !absence.was_passed);
        let left = |absence: &Absence| {
            paces.patience(state, absence).saturating_sub(now.saturating_duration_since(absence.since))
        };
        let longest = awaited().map(left).max().filter(|left| !left.is_zero());
        if longest.is_none() && !state.turns.is_empty() {
            self.any |= awaited().next().is_some();
            awaited().for_each(|absence| paces.passed(state, absence, doubts));
        }
        longest
    }
}
