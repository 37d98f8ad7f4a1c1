//! Actors that stop with no step at the tap. One that sleeps comes back by itself, and must be waited for, or its
//! next step would land wherever the clock put it. One that waits for another actor does not, and must not be.
//! Nothing tells the two apart in advance, so each such point is given a short grace once, and remembered.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::harness::Fnv;
use crate::stage::{BODY, Role, State, Who};
use crate::timeline::{ActorId, Reply};

/// For an actor on the test's runtime, and for another thread or process.
const GRACE: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(200)];

/// What earlier runs have shown: how long an actor takes to come back from each point, if it does by itself.
#[derive(Default)]
pub(crate) struct Paces {
    known: HashMap<Fnv, Option<Duration>>,
    /// An actor came back that earlier runs did not wait for, so their orders were not all that there are.
    pub revised: bool,
    /// An actor's first step had to wait for another actor, such as for a mutex, so the order of starts matters.
    pub holds_starts: bool,
}

struct Absence {
    actor: ActorId,
    point: Fnv,
    since: Instant,
    /// Turns from this one on are the actor's return.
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
    any: bool,
}

fn may_return(state: &State, id: ActorId) -> bool {
    let actor = &state.actors[id];
    let is_alive =
        actor.tasks.iter().any(|task| state.tasks[*task].end.is_none()) || actor.tasks.is_empty() && actor.is_unseen();
    actor.role == Role::Worker && is_alive && state.stopped(&Who::Actor(id)).is_none()
}

impl Absences {
    /// The actor's step has ended, so its next may come.
    pub fn expect(&mut self, state: &State, actor: ActorId, shape: Fnv, reply: &Reply) {
        let found = reply.rows.or(reply.changed).is_some_and(|rows| rows > 0);
        let point = shape.with(&state.actors[actor].name).with([u8::from(found), u8::from(reply.error.is_some())]);
        let (since, turns_from) = (Instant::now(), self.serial);
        self.all.push(Absence {
            is_start: shape == Fnv::default(),
            actor,
            point,
            since,
            turns_from,
            is_seen: false,
            was_passed: false,
            may_be_woken: false,
        });
    }

    pub fn release(&mut self) {
        self.all.iter_mut().for_each(|absence| (absence.was_passed, absence.may_be_woken) = (true, true));
    }

    pub fn includes(&self, actor: ActorId) -> bool {
        self.all.iter().any(|absence| absence.actor == actor)
    }

    /// Whether a step was ever released while an actor was away.
    pub fn any(&self) -> bool {
        self.any
    }

    /// Called when nothing can run. Says how much longer to wait for somebody, if at all.
    pub fn wait(
        &mut self,
        state: &State,
        paces: &mut Paces,
        doubts: &mut BTreeSet<&'static str>,
        now: Instant,
    ) -> Option<Duration> {
        let unseen = (self.known.0..state.actors.len()).filter(|actor| state.actors[*actor].tasks.is_empty());
        let started: Vec<_> =
            unseen.chain(state.tasks[self.known.1.max(BODY + 1)..].iter().map(|task| task.actor)).collect();
        started.into_iter().for_each(|actor| self.expect(state, actor, Fnv::default(), &Reply::default()));
        (self.known, self.serial) = ((state.actors.len(), state.tasks.len()), state.serial());

        let mut claimed = Vec::new();
        // The latest absence has the first claim on a new turn.
        for at in (0..self.all.len()).rev() {
            let absence = &mut self.all[at];
            let mut turns =
                state.turns.iter().filter(|turn| turn.actor == absence.actor && turn.id > absence.turns_from);
            let turn = turns.find(|turn| !claimed.contains(&turn.id));
            claimed.extend(turn.map(|turn| turn.id));
            if turn.is_none() && may_return(state, absence.actor) {
                (absence.is_seen, absence.may_be_woken, absence.turns_from) = (true, false, self.serial);
                continue;
            }
            let absence = self.all.remove(at);
            let is_spawned = state.actors[absence.actor].tasks.iter().any(|task| !state.tasks[*task].background);
            if absence.is_start && absence.may_be_woken && turn.is_some() && is_spawned && !paces.holds_starts {
                (paces.holds_starts, paces.revised) = (true, true);
            }
            if absence.is_seen && (!absence.may_be_woken || state.actors[absence.actor].is_unseen() && turn.is_some()) {
                let known = paces.known.entry(absence.point).or_default();
                paces.revised |= known.is_none() && absence.was_passed;
                known.get_or_insert(absence.since.elapsed());
            }
        }

        let mut longest = None;
        for absence in self.all.iter().filter(|absence| !absence.was_passed) {
            let (is_unseen, known) =
                (state.actors[absence.actor].is_unseen(), paces.known.get(&absence.point).copied());
            let grace = GRACE[usize::from(is_unseen)];
            let limit = known.map_or(grace, |pace| pace.map_or(Duration::ZERO, |pace| 3 * pace + 2 * grace));
            longest = longest
                .max(limit.checked_sub(now.saturating_duration_since(absence.since)).filter(|left| !left.is_zero()));
        }
        if longest.is_none() && !state.turns.is_empty() {
            for absence in self.all.iter().filter(|absence| !absence.was_passed) {
                let was_expected = paces.known.entry(absence.point).or_default().is_some();
                if was_expected || state.actors[absence.actor].is_unseen() {
                    doubts.insert("a grace timer decided that an actor had nothing more to send");
                }
                self.any = true;
            }
        }
        longest
    }
}
