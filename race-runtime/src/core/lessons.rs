//! What earlier runs of a test have shown about its code.
//!
//! A run that learns something which would have changed its own course is void: it gives no
//! verdict, is not counted, and is made again. Each lesson only ever moves one way, so there is an
//! end to void runs.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::polling::Loop;
use super::timed_loops::Trials;
use crate::harness::Fnv;
use crate::ids::ActorId;

/// A place in an actor's code where it waits without a statement. It is the same from run to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Point(pub Fnv);

/// What the timers at a point are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    /// It has none.
    Absent,
    /// It waits for nothing else, so its time is skipped at once. A helper's is skipped for no
    /// longer than `longest`.
    Sleep { longest: Duration },
    /// The same, but not while its actor has a statement under way, whose timeout that would fire.
    SleepAlone { longest: Duration },
    /// It fired while another helper was waiting too, so it may be a timeout around a wait for that
    /// one.
    Suspect,
    /// It stands beside another wait, and fires only when nothing else can move.
    Timeout,
}

/// Whether to wait for an actor that has come to a point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Return {
    /// Something outside the run brings it back.
    FromOutside,
    /// It has been given its grace in vain.
    Never,
    /// It has been waited for until the run's patience was at an end.
    TooSlow,
}

/// Why a run is void.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Void {
    /// It was spoiled to find something out. Earlier runs stand.
    Again,
    /// Earlier runs were made in ignorance too, so the search starts anew.
    Restart,
}

#[derive(Default, Clone)]
pub(crate) struct Lessons {
    timers: HashMap<Point, Timer>,
    returns: HashMap<Point, Return>,
    loops: Vec<Loop>,
    trials: Trials,
    /// The actors whose calls out of the run are not waited for.
    slow_callers: BTreeSet<ActorId>,
    /// Threads that the test did not start have been given their time to beat a timeout.
    ignores_strangers: bool,
    /// A task had to wait for another before its first step, as for a mutex, so the start of each
    /// task is a step.
    holds_starts: bool,
    /// A task has been seen that yields without end.
    has_restless_task: bool,
}

impl Lessons {
    pub(super) fn has_restless_task(&self) -> bool {
        self.has_restless_task
    }

    pub(super) fn note_restless_task(&mut self) {
        self.has_restless_task = true;
    }

    pub(super) fn holds_starts(&self) -> bool {
        self.holds_starts
    }

    pub(super) fn hold_starts(&mut self) {
        self.holds_starts = true;
    }

    pub(super) fn timer(&self, point: Point) -> Option<Timer> {
        self.timers.get(&point).copied()
    }

    /// Says whether that is news.
    pub(super) fn learn_timer(&mut self, point: Point, timer: Timer) -> bool {
        self.timers.insert(point, timer) != Some(timer)
    }

    pub(super) fn return_at(&self, point: Point) -> Option<Return> {
        self.returns.get(&point).copied()
    }

    /// Says whether that is news.
    pub(super) fn learn_return(&mut self, point: Point, how: Return) -> bool {
        self.returns.insert(point, how) != Some(how)
    }

    pub(super) fn is_too_slow(&self, point: Point) -> bool {
        self.return_at(point) == Some(Return::TooSlow)
    }

    pub(super) fn loops(&self) -> &[Loop] {
        &self.loops
    }

    pub(super) fn trials(&mut self) -> &mut Trials {
        &mut self.trials
    }

    pub(super) fn learn_loop(&mut self, found: Loop) {
        self.loops.push(found);
    }

    pub(super) fn is_slow_caller(&self, actor: ActorId) -> bool {
        self.slow_callers.contains(&actor)
    }

    pub(super) fn learn_slow_caller(&mut self, actor: ActorId) {
        self.slow_callers.insert(actor);
    }

    pub(super) fn ignores_strangers(&self) -> bool {
        self.ignores_strangers
    }

    pub(super) fn ignore_strangers(&mut self) {
        self.ignores_strangers = true;
    }
}
