//! What comes next when nothing can move.

mod observers;
mod stuck;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use observers::Observed;

use super::cancellations::Waiting;
use super::{Connection, Event, Next, Phase, Rest, Run, WaitKind};
use crate::engine::Role;
use crate::ids::ActorId;
use observers::{Calm, Moment};

/// Counters of what has happened, and what has been concluded from them.
#[derive(Default)]
pub(super) struct Progress {
    /// Grows with every change. What has been concluded holds for one version.
    version: u64,
    /// Grows when the run gets somewhere: not with a driver's own requests, nor with a poll that
    /// sees nothing new.
    activity: u64,
    /// The activity at the latest rest, and when it was first seen.
    active_at: (u64, Duration),
    /// Grows whenever the conditions of `until` are to be checked again. `has_news` says that they
    /// are due.
    checks: u64,
    has_news: bool,
    /// The actors for whom what is happening was set off from outside the run.
    stirred: Vec<ActorId>,
    has_had_replies: bool,
    /// The latest rest found nothing to do but wait.
    is_waiting: bool,
    /// The latest rest moved a clock, so real time must move none.
    is_skipping: bool,
    /// It would be stuck, but for threads that the test did not start.
    is_probably_stuck: bool,
    quiet: Option<Moment>,
    calm: Option<Calm>,
    /// Each lent actor's count of requests, and when that was first seen.
    heard: BTreeMap<ActorId, (u64, Duration)>,
}

impl Progress {
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Stirred { actors } => self.stirred.clone_from(actors),
            Event::Round { .. }
            | Event::Tick
            | Event::PollsEnded
            | Event::SignalRead
            | Event::Sourced { .. }
            | Event::Logged { .. }
            | Event::LocksSeen { .. }
            | Event::Answered(_)
            | Event::WokenFromOutside { .. } => {}
            Event::Replied { role, .. } => {
                self.stirred.clear();
                self.has_had_replies |= *role != Role::Internal;
                self.note_change();
            }
            Event::WaitBegan { kind, .. } if kind.observes() => {
                // Silence counts from when somebody listens.
                self.heard.clear();
                self.note_activity();
            }
            Event::Signal { .. } | Event::TaskEnded { .. } | Event::Crashed { .. } => {
                self.note_activity()
            }
            _ => self.note_change(),
        }
    }

    pub fn is_skipping(&self) -> bool {
        self.is_skipping
    }

    pub fn note_change(&mut self) {
        self.version += 1;
        self.is_probably_stuck = false;
    }

    pub fn note_activity(&mut self) {
        self.activity += 1;
        self.note_change();
    }

    pub fn is_stirred(&self, actor: ActorId) -> bool {
        self.stirred.contains(&actor)
    }

    /// How long the run has got nowhere.
    pub fn waited(&self, rest: &Rest) -> Duration {
        rest.now - self.active_at.1
    }
}

impl Run {
    /// Says what to do at a rest. It may leave commands too.
    pub fn decide(&mut self, rest: &Rest) -> Next {
        assert!(
            !self.is_frozen,
            "a frozen run is let go before it comes to rest"
        );
        if self.progress.active_at.0 != self.progress.activity {
            self.progress.active_at = (self.progress.activity, rest.now);
        }
        if rest.is_restless {
            self.lessons.note_restless_task();
        }
        self.progress.stirred.clear();
        self.progress.is_waiting = false;
        let next = self.next(rest);
        self.progress.is_skipping = matches!(next, Next::Skip { .. });
        next
    }

    /// Each line gets its say only if those above it have nothing to do.
    fn next(&mut self, rest: &Rest) -> Next {
        if self.halt.is_some() {
            return self.finish_after_halt(rest);
        }
        self.explore_rest(rest)
            .or_else(|| self.check_pools())
            .or_else(|| self.wait_for_outside_work(rest))
            .or_else(|| self.cancel_at_wait(rest, Waiting::Asleep))
            .or_else(|| self.skip_sleep(rest))
            .or_else(|| self.give_grace(rest))
            .or_else(|| self.wait_for_short_work(rest))
            .or_else(|| self.cancel_at_wait(rest, Waiting::ForAnything))
            .or_else(|| self.check_conditions())
            .or_else(|| self.tell_observers(rest))
            .or_else(|| self.release_step(rest))
            .or_else(|| self.find_pool_deadlock(rest))
            .or_else(|| self.cancel_stub_callers())
            .or_else(|| self.fire_timeout(rest))
            .or_else(|| self.release_last_resort(rest))
            .or_else(|| self.wake_idle_pollers(rest))
            .or_else(|| self.finish())
            .unwrap_or_else(|| self.wait_unless_stuck(rest))
    }

    /// Whether this test is known to have a task that yields without end.
    pub fn has_restless_task(&self) -> bool {
        self.lessons.has_restless_task()
    }

    /// Whether anything but the check for a stuck run waits for the next rest.
    pub fn needs_rest(&self) -> bool {
        self.is_exploring()
            || self.phase != Phase::Body
            || !self.turns.all().is_empty()
            || self.has_observers()
    }

    pub fn has_had_replies(&self) -> bool {
        self.progress.has_had_replies
    }

    /// Grows with every change.
    pub fn version(&self) -> u64 {
        self.progress.version
    }

    pub fn activity(&self) -> u64 {
        self.progress.activity
    }

    /// Grows whenever the condition of an `until` is to be checked again.
    pub fn checks(&self) -> u64 {
        self.progress.checks
    }

    pub fn has_untils(&self) -> bool {
        self.waits.any(WaitKind::is_until)
    }

    /// Something has happened that a condition or a polling loop may see.
    pub(super) fn note_news(&mut self) {
        self.progress.has_news = true;
        // Under exploration, a check at any other time than a rest would differ from run to run.
        if !self.is_exploring() {
            self.check_conditions();
        }
    }

    pub(super) fn on_tick(&mut self) {
        if self.progress.is_waiting || !self.is_exploring() {
            self.progress.has_news = true;
            self.check_conditions();
        }
    }

    fn check_conditions(&mut self) -> Option<Next> {
        if !std::mem::take(&mut self.progress.has_news) {
            return None;
        }
        self.progress.checks += 1;
        self.wake(WaitKind::is_until);
        self.has_untils().then_some(Next::Go)
    }

    /// Whether a rest must wait for this connection's statement to be answered or blocked.
    pub fn awaits(&self, conn: &Connection) -> bool {
        conn.is_with_server() && (self.phase == Phase::Body || self.is_awaited_in_ending(conn))
    }
}
