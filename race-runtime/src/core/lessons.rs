//! What earlier runs of a test have shown about its code.
//!
//! A run that learns something which would have changed its own course is void: it gives no
//! verdict, is not counted, and is made again. A lesson about a point moves through a few states,
//! and never back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::polling::Loop;
use super::timed_loops::Trials;
use crate::engine::{Level, Schema, StepKind, Understand};
use crate::harness::Fnv;
use crate::ids::ActorId;
use crate::sql::{self, Syntax};

/// A place in an actor's code where it waits without a statement. It is the same from run to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Point(pub Fnv);

/// What the timers at a point are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timer {
    /// A hidden timer that fired after this long may have been set here. That is about to be tried.
    Maybe { longest: Duration },
    /// It was tried, and no timer had been set.
    Absent,
    /// Its time is skipped at once. A hidden one is skipped for a time that follows from `longest`.
    Sleep { longest: Duration },
    /// It comes back to the same wait with no step between, so it is skipped once after each step.
    Tick,
    /// The same, but not while its actor has a statement under way, whose timeout that would fire.
    SleepAlone { longest: Duration },
    /// It fired while another helper was waiting too, so it may be a timeout around a wait for that
    /// one.
    Suspect,
    /// It stands beside another wait, and fires only when nothing else can move.
    Timeout,
    /// The same, until one of its timers is known to be a sleep: the other wait has ended first.
    Beaten,
}

/// Whether the skip at a point is to go further than its sleep is known to be long.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stretch {
    Trying(Duration),
    Useless,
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

#[derive(Default, Clone, PartialEq)]
pub(crate) struct Lessons {
    timers: HashMap<Point, Timer>,
    /// The origins of the timers that are known to be sleeps, and of those seen beside another wait.
    sleeps: BTreeSet<u64>,
    mixed: BTreeSet<u64>,
    stretches: HashMap<Point, Stretch>,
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
    /// A polling loop with a timer around it has had its real time, and seen nothing new.
    is_real_time_in_vain: bool,
    /// A skipped sleep has moved SQL's time.
    has_clock: bool,
    /// A task has been seen that yields without end.
    has_restless_task: bool,
    schema: Option<Arc<Schema>>,
    /// A statement may have changed the schema or a session's settings.
    has_odd_statement: bool,
    /// The strictest that any statement or login has named.
    level: Level,
    /// The strictest that a new session has had.
    default_level: Level,
    /// The shapes of the statements whose commit must not be deferred.
    own_commits: BTreeSet<u64>,
    /// How often each actor waits for something other than a step, after a step of this shape.
    waits_after: BTreeMap<(ActorId, u64), u8>,
}

impl Lessons {
    pub(super) fn has_clock(&self) -> bool {
        self.has_clock
    }

    pub(super) fn note_clock(&mut self) {
        self.has_clock = true;
    }

    pub(super) fn is_real_time_in_vain(&self) -> bool {
        self.is_real_time_in_vain
    }

    pub(super) fn give_up_on_real_time(&mut self) {
        self.is_real_time_in_vain = true;
    }

    pub(super) fn default_level(&self) -> Level {
        self.default_level
    }

    pub(super) fn raise_default_level(&mut self, level: Level) {
        self.default_level = self.default_level.max(level);
    }

    pub(super) fn level(&self) -> Level {
        self.level
    }

    /// Says whether that is news.
    pub(super) fn raise_level(&mut self, level: Level) -> bool {
        let is_news = level > self.level;
        self.level = self.level.max(level);
        is_news
    }

    pub(super) fn schema(&self) -> Option<&Schema> {
        self.schema.as_deref()
    }

    pub(super) fn learn_schema(&mut self, schema: Arc<Schema>) {
        self.schema = Some(schema);
    }

    pub(super) fn has_only_plain_statements(&self) -> bool {
        !self.has_odd_statement && self.level == Level::ReadCommitted
    }

    pub(super) fn note_statement(&mut self, sql: &Arc<str>, reader: &dyn Understand) {
        if self.has_odd_statement {
            return;
        }
        let text = self.schema.as_ref().map(|schema| schema.text(sql));
        let kind = text
            .as_ref()
            .map_or_else(|| reader.classify(sql, false), |text| text.kind(false));
        self.has_odd_statement = matches!(kind, StepKind::Other | StepKind::HidesFootprints)
            || text.is_some_and(|text| text.meaning.calls_routine);
    }

    /// The next runs have a guard removed, or put back.
    pub fn forget_schema(&mut self) {
        self.schema = None;
        self.default_level = Level::default();
    }

    pub(super) fn leaves_commit(&self, sql: &str, syntax: Syntax) -> bool {
        !self.own_commits.is_empty() && self.own_commits.contains(&sql::shape(sql, syntax).0)
    }

    pub(super) fn leave_commit(&mut self, shape: Fnv) {
        self.own_commits.insert(shape.0);
    }

    pub(super) fn waits_after(&self, actor: ActorId, shape: Fnv) -> u8 {
        self.waits_after
            .get(&(actor, shape.0))
            .copied()
            .unwrap_or(0)
    }

    /// Says whether that is news.
    pub(super) fn learn_wait_after(&mut self, actor: ActorId, shape: Fnv, nth: u8) -> bool {
        let known = self.waits_after.entry((actor, shape.0)).or_default();
        std::mem::replace(known, nth.max(*known)) < nth
    }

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

    /// The other wait at this point has ended before its timer.
    pub(super) fn note_beaten(&mut self, point: Point) {
        self.timers.entry(point).or_insert(Timer::Beaten);
    }

    pub(super) fn stretch(&self, point: Point) -> Option<Stretch> {
        self.stretches.get(&point).copied()
    }

    pub(super) fn set_stretch(&mut self, point: Point, stretch: Option<Stretch>) {
        match stretch {
            Some(stretch) => self.stretches.insert(point, stretch),
            None => self.stretches.remove(&point),
        };
    }

    pub(super) fn is_sleep(&self, timer: u64) -> bool {
        self.sleeps.contains(&timer)
    }

    /// Says whether it has been taken for a timeout until now.
    pub(super) fn learn_sleep(&mut self, timer: u64) -> bool {
        self.sleeps.insert(timer) && self.mixed.contains(&timer)
    }

    pub(super) fn note_mixed(&mut self, timers: &[u64]) {
        self.mixed.extend(timers);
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
