//! Skipping an actor's sleeps.
//!
//! Under exploration each actor's runtime has a clock that stands still. A *sleep* is a wait for
//! timers alone. Its time is skipped before the next step is chosen, so the actor's next statement
//! is among the choices. Any other timer is a timeout, which `timeouts.rs` fires.
//!
//! No timer is fired on a guess. A wait counts as a timeout until nothing else can move, and only
//! then is it found out: a task's by a probe, a helper's by firing it. If it was a sleep, the run
//! is void.

use std::collections::BTreeMap;
use std::time::Duration;

use super::absences::{Cause, Status};
use super::lessons::{Point, Timer};
use super::timeouts::Sweep;
use super::{Next, ProbedTask, Rest, Run, RuntimeState, Void};
use crate::ids::{ActorId, RuntimeId, TaskId};

/// A task that takes this many jumps of its clock with nothing to show for them only ticks.
const MAX_JUMPS: usize = 2000;

/// How far one runtime's clock has been moved on a trip.
#[derive(Clone, Copy, Default)]
pub(super) struct Travel {
    pub by: Duration,
    pub jumps: usize,
    pub has_no_timer: bool,
}

/// A series of skips with one purpose. It ends when some actor gets somewhere.
pub(super) struct Trip {
    pub purpose: Purpose,
    /// The run's count of arrivals and activity when it began.
    began_at: u64,
    travels: BTreeMap<RuntimeId, Travel>,
    /// The actor whose clock was moved last.
    actor: ActorId,
    /// That actor's helpers may have a timeout around a statement that the scheduler holds.
    is_risky: bool,
}

pub(super) enum Purpose {
    TaskSleep { task: TaskId, point: Point },
    HelperSleep { point: Point, cause: Cause },
    Sweep(Sweep),
}

#[derive(Default)]
pub(super) struct Skips {
    trip: Option<Trip>,
    arrivals: u64,
    /// The jumps for tasks' sleeps, and the count of arrivals and activity since which they were
    /// made.
    fruitless_jumps: (usize, u64),
    /// The activity at which a sweep last came to its end, and whether it showed that no timer is
    /// left.
    swept: Option<(u64, bool)>,
    /// The actors that the latest rest waited for, in real time.
    awaited: Vec<ActorId>,
}

impl Trip {
    pub fn travel(&self, runtime: RuntimeId) -> Travel {
        self.travels.get(&runtime).copied().unwrap_or_default()
    }

    fn point(&self) -> Option<Point> {
        match self.purpose {
            Purpose::TaskSleep { point, .. } | Purpose::HelperSleep { point, .. } => Some(point),
            Purpose::Sweep(_) => None,
        }
    }
}

impl Skips {
    pub fn note_arrival(&mut self) {
        self.arrivals += 1;
    }

    pub fn is_under_way(&self) -> bool {
        self.trip.is_some()
    }

    pub fn trip(&mut self) -> Option<&mut Trip> {
        self.trip.as_mut()
    }

    pub fn end(&mut self) {
        self.trip = None;
    }

    pub fn end_sweep(&mut self, activity: u64, has_no_timer_left: bool) {
        self.trip = None;
        self.swept = Some((activity, has_no_timer_left));
    }

    /// If a sweep has come to its end since this activity: whether it showed that no timer is left.
    pub fn swept(&self, activity: u64) -> Option<bool> {
        self.swept
            .filter(|(then, _)| *then == activity)
            .map(|(_, has_no_timer_left)| has_no_timer_left)
    }

    pub fn set_awaited(&mut self, actors: Vec<ActorId>) {
        self.awaited = actors;
    }
}

impl Run {
    fn headway(&self) -> u64 {
        self.skips.arrivals + self.activity()
    }

    pub(super) fn begin_trip(&mut self, purpose: Purpose) {
        let began_at = self.headway();
        self.skips.trip = Some(Trip {
            purpose,
            began_at,
            travels: BTreeMap::new(),
            actor: ActorId::BODY,
            is_risky: false,
        });
    }

    pub(super) fn has_statement_under_way(&self, actor: ActorId) -> bool {
        self.turns.has(actor) || self.connections.of(actor).any(|conn| conn.is_awaited())
    }

    /// Makes the next skip of the trip that is under way.
    pub(super) fn skip(&mut self, runtime: &RuntimeState, limit: Option<Duration>) -> Next {
        let is_risky = runtime.helpers > 0 && self.has_statement_under_way(runtime.actor);
        let trip = self.skips.trip.as_mut().expect("a skip is part of a trip");
        trip.actor = runtime.actor;
        trip.is_risky = is_risky;
        self.rounds
            .note_start(runtime.actor, runtime.tasks.len() + runtime.helpers);
        if let Some(explorer) = &mut self.explorer {
            explorer.note_sleep(runtime.actor);
        }
        Next::Skip {
            runtime: runtime.id,
            limit,
        }
    }

    /// How far a helper's sleep at this point has gone, if the point is a sleep that may be skipped
    /// now.
    fn skippable(&self, actor: ActorId, point: Point) -> Option<Duration> {
        match self.lessons.timer(point)? {
            Timer::Sleep { longest } => Some(longest),
            Timer::SleepAlone { longest } if !self.has_statement_under_way(actor) => Some(longest),
            _ => None,
        }
    }

    pub(super) fn has_unskipped_sleep(&self) -> bool {
        let Some(explorer) = &self.explorer else {
            return false;
        };
        let of_absences = explorer
            .absences()
            .all()
            .iter()
            .filter(|own| !own.is_skipped)
            .map(|own| own.point);
        let of_sites = explorer.absences().sites().iter().map(|site| site.point);
        of_absences
            .chain(of_sites)
            .any(|point| matches!(self.lessons.timer(point), Some(Timer::SleepAlone { .. })))
    }

    pub(super) fn skip_sleep(&mut self, rest: &Rest) -> Option<Next> {
        self.exploring()?;
        self.delay_loop(rest)
            .or_else(|| self.skip_task_sleep(rest))
            .or_else(|| self.skip_helper_sleep(rest))
    }

    fn go_on_with(&mut self, purpose: Purpose, point: Point) {
        if self.skips.trip.as_ref().and_then(Trip::point) != Some(point) {
            self.begin_trip(purpose);
        }
    }

    fn skip_task_sleep(&mut self, rest: &Rest) -> Option<Next> {
        let mut sites = self.explorer.as_ref()?.absences().sites().iter();
        let site = sites.find(|site| {
            site.status != Status::Idle && self.skippable(site.actor, site.point).is_some()
        })?;
        let runtime = rest
            .runtimes
            .iter()
            .find(|runtime| runtime.id == site.runtime)?;
        let task = site.task;
        let point = site.point;
        if self.skips.fruitless_jumps.1 != self.headway() {
            self.skips.fruitless_jumps = (0, self.headway());
        }
        self.skips.fruitless_jumps.0 += 1;
        if self.skips.fruitless_jumps.0 > MAX_JUMPS {
            self.lessons.learn_timer(point, Timer::Timeout);
            self.void(Void::Restart);
            return Some(Next::Go);
        }
        self.go_on_with(Purpose::TaskSleep { task, point }, point);
        Some(self.skip(runtime, None))
    }

    fn skip_helper_sleep(&mut self, rest: &Rest) -> Option<Next> {
        let has_helpers = |actor: ActorId| {
            rest.runtimes
                .iter()
                .filter(move |own| own.actor == actor && own.helpers > 0)
        };
        let absences = self.explorer.as_ref()?.absences().all().iter().rev();
        let mut due = absences.filter(|own| {
            !own.is_skipped && own.status != Status::Idle && has_helpers(own.actor).next().is_some()
        });
        let (absence, longest) =
            due.find_map(|own| Some((own, self.skippable(own.actor, own.point)?)))?;
        let actor = absence.actor;
        let point = absence.point;
        let cause = absence.cause;
        self.go_on_with(Purpose::HelperSleep { point, cause }, point);

        // A back-off may be longer than any that has been seen.
        let reach = longest * 2;
        let trip = self.skips.trip.as_ref()?;
        let has_further = |runtime: &&RuntimeState| {
            let travel = trip.travel(runtime.id);
            travel.by < reach && travel.jumps < MAX_JUMPS && !travel.has_no_timer
        };
        if let Some(runtime) = has_helpers(actor).find(has_further) {
            let left = reach - trip.travel(runtime.id).by;
            return Some(self.skip(runtime, Some(left)));
        }
        self.skips.end();
        self.explorer.as_mut()?.absences_mut().mark_skipped(point);
        // Each helper that was away when one came back is tried. This one was not it, and its time
        // has been spent.
        if cause == Cause::Spawn {
            self.lessons.learn_timer(point, Timer::Timeout);
            self.void(Void::Again);
        }
        Some(Next::Go)
    }

    pub(super) fn on_probe(&mut self, tasks: &[ProbedTask], is_harmless: bool) {
        let Some(explorer) = &self.explorer else {
            return;
        };
        let mut void = (!is_harmless).then_some(Void::Again);
        for probed in tasks {
            let Some(site) = explorer.absences().site(probed.task) else {
                continue;
            };
            if self.lessons.timer(site.point).is_some() {
                continue;
            }
            let timer = match (probed.timers, probed.others) {
                (0, _) => Timer::Absent,
                (_, 0) => Timer::Sleep {
                    longest: Duration::ZERO,
                },
                _ => Timer::Timeout,
            };
            self.lessons.learn_timer(site.point, timer);
            if matches!(timer, Timer::Sleep { .. }) {
                void = Some(Void::Restart);
            }
        }
        if let Some(void) = void {
            self.void(void);
        }
    }

    /// A clock has been moved. The timers that were due have woken `woken`, and perhaps helpers;
    /// none has run yet.
    pub(super) fn on_skip(&mut self, runtime: RuntimeId, by: Option<Duration>, woken: &[TaskId]) {
        let trip = self.skips.trip.as_mut().expect("a skip is part of a trip");
        let travel = trip.travels.entry(runtime).or_default();
        travel.jumps += 1;
        travel.by += by.unwrap_or_default();
        travel.has_no_timer = by.is_none();
        let travelled = travel.by;
        match &mut trip.purpose {
            Purpose::TaskSleep { task, .. } if woken.contains(task) => trip.is_risky = false,
            Purpose::TaskSleep { point, .. } if by.is_none() => {
                self.lessons.learn_timer(*point, Timer::Absent);
            }
            Purpose::HelperSleep { .. } if !woken.is_empty() => {
                trip.is_risky = true;
                self.blame_skip();
            }
            Purpose::Sweep(sweep) => {
                sweep.note_skip(travelled, !woken.is_empty());
                let actor = trip.actor;
                if !woken.is_empty() && !self.is_winding_down() {
                    self.timeline.note(actor, crate::timeline::Note::TimerFires);
                }
            }
            _ => {}
        }
    }

    /// Ends the trip that is under way if some actor has got somewhere, and learns what that shows.
    pub(super) fn learn_from_skip(&mut self) {
        let headway = self.headway();
        let Some(trip) = self.skips.trip.take_if(|trip| trip.began_at != headway) else {
            return;
        };
        match trip.purpose {
            Purpose::TaskSleep { .. } => {}
            Purpose::HelperSleep { point, .. } => {
                if let Some(explorer) = &mut self.explorer {
                    explorer.absences_mut().mark_skipped(point);
                }
            }
            Purpose::Sweep(sweep) => self.learn_from_sweep(sweep),
        }
    }

    /// Something has gone wrong just after a skip that may have fired a timeout. Says whether the
    /// run is void for it.
    pub(super) fn blame_skip(&mut self) -> bool {
        let Some(trip) = self
            .skips
            .trip
            .as_ref()
            .filter(|trip| trip.is_risky && self.halt.is_none())
        else {
            return false;
        };
        let Some(point) = trip.point() else {
            return false;
        };
        let is_only_tried = matches!(
            trip.purpose,
            Purpose::HelperSleep {
                cause: Cause::Spawn,
                ..
            }
        );
        let timer = match self.lessons.timer(point) {
            Some(Timer::Sleep { longest }) if !is_only_tried => Timer::SleepAlone { longest },
            _ => Timer::Timeout,
        };
        self.lessons.learn_timer(point, timer);
        self.void(Void::Restart);
        true
    }

    /// The actor has stopped waiting for a statement.
    pub(super) fn blame_skip_of(&mut self, actor: ActorId) {
        if self
            .skips
            .trip
            .as_ref()
            .is_some_and(|trip| trip.actor == actor)
        {
            self.blame_skip();
        }
    }

    /// Whether the ending has just moved the actor's clock past a statement that it will never let
    /// go.
    pub(super) fn is_excused(&self, actor: ActorId) -> bool {
        let is_risky =
            |trip: &Trip| trip.actor == actor && trip.is_risky && trip.began_at == self.headway();
        self.is_winding_down()
            && self.turns.has(actor)
            && self.skips.trip.as_ref().is_some_and(is_risky)
    }

    /// Whether the actor's clock follows real time while the run waits. It never does while the
    /// scheduler is the cause.
    pub fn is_time_passing_for(&self, actor: ActorId) -> bool {
        let is_running = || {
            let mut own = self
                .connections
                .iter()
                .filter(|(_, conn)| conn.owner().actor == actor);
            own.any(|(id, conn)| conn.is_with_server() && self.locks.of(id).is_none())
        };
        !self.turns.has(actor)
            && (self.turns.all().is_empty() || self.skips.awaited.contains(&actor) || is_running())
    }
}
