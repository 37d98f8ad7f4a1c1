//! Skipping an actor's sleeps.
//!
//! Under exploration each actor's runtimes have clocks that stand still. A sleep's time is skipped
//! before the next step is chosen, so the actor's next statement is among the choices. Any other
//! timer is a timeout, which `timeouts.rs` fires once nothing else can move.
//!
//! A task's timer is a sleep if:
//!
//! - the task waits for timers alone;
//! - it has been the innermost timer of such a wait, so it outlasts what it stands beside;
//! - it stands beside a wait that is no statement and has never ended first, and it has fired or is a
//!   background worker's when the body ends.

mod hidden;
mod idle;
mod learning;
mod sql_time;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::absences::Status;
use super::lessons::{Point, Timer};
use super::sites::{Kind, Site};
use super::timeouts::{FAR, Sweep};
use super::{Next, Rest, Run, RuntimeState, TaskState, Void};
use crate::ids::{ActorId, RuntimeId, TaskId};
use crate::timeline::Note;
use hidden::Shortfall;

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
    /// The runtime whose clock was moved last, and its actor.
    runtime: RuntimeId,
    actor: ActorId,
    /// That actor had a statement under way.
    has_statement: bool,
    /// The move may have fired a timeout.
    is_risky: bool,
}

pub(super) enum Purpose {
    TaskSleep {
        task: TaskId,
        point: Point,
        kind: Kind,
        has_woken: bool,
    },
    HiddenSleep {
        point: Point,
    },
    Sweep(Sweep),
}

#[derive(Default)]
pub(super) struct Skips {
    trip: Option<Trip>,
    arrivals: u64,
    /// The jumps for tasks' sleeps since the count of arrivals and activity was `fruitless_since`.
    fruitless_jumps: usize,
    fruitless_since: u64,
    /// The tasks that only tick, and have done so since the latest step.
    ticked: BTreeSet<TaskId>,
    shortfalls: Vec<Shortfall>,
    slept: sql_time::Slept,
    /// How often idle loops have been woken since a step that was a choice.
    idle_wakes: u32,
    /// The activity at which a sweep last came to its end, and whether no timer was left.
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
            Purpose::TaskSleep { point, .. } | Purpose::HiddenSleep { point } => Some(point),
            Purpose::Sweep(_) => None,
        }
    }
}

impl Skips {
    pub fn note_arrival(&mut self) {
        self.arrivals += 1;
    }

    pub fn note_step(&mut self, is_forced: bool) {
        if !is_forced {
            self.idle_wakes = 0;
        }
        self.trip = None;
        self.ticked.clear();
        self.slept.clear();
    }

    pub fn is_under_way(&self) -> bool {
        self.trip.is_some()
    }

    pub fn trip(&mut self) -> Option<&mut Trip> {
        self.trip.as_mut()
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
        self.skips.trip = Some(Trip {
            purpose,
            began_at: self.headway(),
            travels: BTreeMap::new(),
            runtime: RuntimeId::BODY,
            actor: ActorId::BODY,
            has_statement: false,
            is_risky: false,
        });
    }

    pub(super) fn has_statement_under_way(&self, actor: ActorId) -> bool {
        self.turns.has(actor) || self.connections.of(actor).any(|conn| conn.is_awaited())
    }

    /// Makes the next skip of the trip that is under way.
    pub(super) fn skip(&mut self, runtime: &RuntimeState, limit: Option<Duration>) -> Next {
        let has_statement = self.has_statement_under_way(runtime.actor);
        let trip = self.skips.trip.as_mut().expect("a skip is part of a trip");
        trip.runtime = runtime.id;
        trip.actor = runtime.actor;
        trip.has_statement = has_statement;
        trip.is_risky = match trip.purpose {
            Purpose::TaskSleep {
                kind: Kind::Mixed, ..
            } => true,
            Purpose::HiddenSleep { .. } => has_statement,
            Purpose::TaskSleep { .. } | Purpose::Sweep(_) => has_statement && runtime.helpers > 0,
        };
        self.rounds.note_skip(runtime);
        if let Some(explorer) = &mut self.explorer {
            explorer.note_sleep(runtime.actor);
        }
        Next::Skip {
            runtime: runtime.id,
            limit,
        }
    }

    /// Whether a step would go past a sleep that could not be skipped.
    pub(super) fn has_unskipped_sleep(&self) -> bool {
        let Some(explorer) = &self.explorer else {
            return false;
        };
        let hidden = explorer
            .absences()
            .unskipped()
            .iter()
            .map(|(_, point)| *point);
        let of_sites = explorer.absences().sites().iter().map(|site| site.point);
        hidden
            .chain(of_sites)
            .any(|point| matches!(self.lessons.timer(point), Some(Timer::SleepAlone { .. })))
    }

    pub(super) fn has_ticked(&self) -> bool {
        !self.skips.ticked.is_empty()
    }

    pub(super) fn skip_sleep(&mut self, rest: &Rest) -> Option<Next> {
        self.exploring()?;
        self.delay_loop(rest)
            .or_else(|| self.skip_task_sleep(rest))
            .or_else(|| self.skip_hidden_sleep(rest))
    }

    fn is_asleep(&self, site: &Site) -> bool {
        let is_alone = || !self.has_statement_under_way(site.actor);
        match (site.kind, self.lessons.timer(site.point)) {
            _ if site.status == Status::Idle => false,
            (Kind::Opaque, _) => false,
            (_, Some(Timer::Tick)) => !self.skips.ticked.contains(&site.task),
            (_, Some(Timer::SleepAlone { .. })) => is_alone(),
            (_, Some(Timer::Timeout)) => false,
            (Kind::Timers, _) | (_, Some(Timer::Sleep { .. })) => true,
            (Kind::Mixed, _) => site
                .timers
                .iter()
                .any(|timer| self.lessons.is_sleep(*timer)),
        }
    }

    /// Whether a task of the actor is in a sleep that is about to be skipped.
    pub(super) fn has_sleeper(&self, actor: ActorId) -> bool {
        let mut sites = self.explorer.iter().flat_map(|own| own.absences().sites());
        sites.any(|site| site.actor == actor && self.is_asleep(site))
    }

    fn skip_task_sleep(&mut self, rest: &Rest) -> Option<Next> {
        let sites = self.explorer.as_ref()?.absences().sites();
        let site = sites.iter().find(|site| self.is_asleep(site))?;
        let runtime = rest
            .runtimes
            .iter()
            .find(|runtime| runtime.id == site.runtime)?;
        let Site {
            task,
            point,
            kind,
            wakers,
            ..
        } = *site;
        if self.skips.fruitless_since != self.headway() {
            self.skips.fruitless_since = self.headway();
            self.skips.fruitless_jumps = 0;
        }
        self.skips.fruitless_jumps += 1;
        let trip = self
            .skips
            .trip
            .as_ref()
            .filter(|trip| trip.point() == Some(point));
        let has_woken = trip.and_then(|trip| match trip.purpose {
            Purpose::TaskSleep {
                task: own,
                has_woken,
                ..
            } if own == task => Some(has_woken),
            _ => None,
        });
        if kind == Kind::Mixed && trip.is_some_and(|trip| trip.travel(runtime.id).by > FAR) {
            self.lessons.learn_timer(point, Timer::Timeout);
            self.void(Void::Restart);
            return Some(Next::Go);
        }
        // It polls something in memory. Left to itself, it would use up any deadline around it.
        let only_ticks =
            has_woken == Some(true) && wakers > 1 || self.skips.fruitless_jumps > MAX_JUMPS;
        if only_ticks {
            let is_known = self.lessons.timer(point) == Some(Timer::Tick);
            self.lessons.learn_timer(
                point,
                if is_known {
                    Timer::Timeout
                } else {
                    Timer::Tick
                },
            );
            self.void(Void::Restart);
            return Some(Next::Go);
        }
        if has_woken.is_none() {
            self.begin_trip(Purpose::TaskSleep {
                task,
                point,
                kind,
                has_woken: false,
            });
        }
        Some(self.skip(runtime, None))
    }

    pub(super) fn sites_on(&self, runtime: RuntimeId) -> impl Iterator<Item = &Site> {
        let sites = self
            .explorer
            .iter()
            .flat_map(|explorer| explorer.absences().sites());
        sites.filter(move |site| site.runtime == runtime)
    }

    pub(super) fn may_hide_timer(&self, runtime: &RuntimeState) -> bool {
        runtime.helpers > 0
            || self
                .sites_on(runtime.id)
                .any(|site| site.kind == Kind::Opaque)
    }

    /// A clock has been moved. Its timers have woken `woken`, and perhaps helpers. None has run yet.
    pub(super) fn on_skip(
        &mut self,
        runtime: RuntimeId,
        by: Option<Duration>,
        woken: &[TaskState],
    ) {
        self.cut_loop_at_deadline(woken);
        // Any other trip may be in vain, and moves SQL's time once it has got somewhere.
        if let Some(trip) = &self.skips.trip
            && matches!(trip.purpose, Purpose::TaskSleep { .. })
            && !trip.has_statement
        {
            self.move_sql_time(trip.actor, runtime, by.unwrap_or_default());
        }
        let woken: Vec<_> = woken.iter().map(|task| task.id).collect();
        let shown = self
            .sites_on(runtime)
            .find(|site| woken.contains(&site.task) && site.kind != Kind::Opaque)
            .map(|site| (site.point, site.kind));
        let trip = self.skips.trip.as_mut().expect("a skip is part of a trip");
        let travel = trip.travels.entry(runtime).or_default();
        travel.jumps += 1;
        travel.by += by.unwrap_or_default();
        travel.has_no_timer = by.is_none();
        let travelled = travel.by;
        for short in self
            .skips
            .shortfalls
            .iter_mut()
            .filter(|short| short.actor == trip.actor)
        {
            short.moved_since += by.unwrap_or_default();
        }
        match &mut trip.purpose {
            Purpose::TaskSleep {
                task,
                point,
                kind,
                has_woken,
            } if woken.contains(task) => {
                *has_woken = true;
                trip.is_risky = *kind == Kind::Mixed;
                if self.lessons.timer(*point) == Some(Timer::Tick) {
                    self.skips.ticked.insert(*task);
                }
            }
            // The timer was made on another runtime, whose clock is not the actor's to move.
            Purpose::TaskSleep { point, .. } if by.is_none() => {
                self.lessons.learn_timer(*point, Timer::Timeout);
            }
            Purpose::HiddenSleep { .. } if shown.is_some_and(|(_, kind)| kind == Kind::Mixed) => {
                trip.is_risky = true;
                self.blame_skip();
            }
            Purpose::Sweep(sweep) => {
                sweep.note_skip(travelled, shown.map(|(point, _)| point));
                let actor = trip.actor;
                if shown.is_some() && !self.is_winding_down() {
                    self.timeline.note(actor, Note::TimerFires);
                }
            }
            _ => {}
        }
    }

    /// Whether the ending has just moved the actor's clock past a statement that it will never let go.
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
            && (!self.progress.is_skipping() || is_running())
            && (self.turns.all().is_empty() || self.skips.awaited.contains(&actor) || is_running())
    }
}
