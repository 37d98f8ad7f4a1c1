//! What real time does to a run: it fires real timers, it moves paused clocks while the run waits,
//! and it ends.

use std::time::{Duration, Instant};

use super::runtime::Flavor;
use super::runtimes::Runtimes;
use crate::core::Run;

/// The runtimes are turned this often for their real timers: more seldom once nothing has moved for
/// a while.
const SHORTEST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_millis(4);
/// The longest between two checks of an `until`.
const LONGEST_CHECK: Duration = Duration::from_millis(20);
/// A paused clock is given the time that has passed only after this long, so that a busy machine
/// fires no timeout.
const FLOW: Duration = Duration::from_millis(100);
/// A longer time between two ticks was spent on work, or off the processor, and not on waiting.
const LONGEST_PASSAGE: Duration = Duration::from_millis(20);

pub(super) struct RealTime {
    pub start: Instant,
    ticked_at: Instant,
    checked_at: Instant,
    /// When a task was last polled or a socket served.
    pub moved_at: Instant,
    /// The run's count of activity, and when it was first seen.
    activity: u64,
    active_at: Instant,
}

impl RealTime {
    pub fn new(now: Instant) -> Self {
        Self {
            start: now,
            ticked_at: now,
            checked_at: now,
            moved_at: now,
            activity: 0,
            active_at: now,
        }
    }

    pub fn note_activity(&mut self, run: &Run, runtimes: &mut Runtimes, now: Instant) {
        if self.activity != run.activity() {
            self.activity = run.activity();
            self.active_at = now;
            for runtime in runtimes.iter_mut() {
                runtime.time_owed = Duration::ZERO;
            }
        }
    }

    /// How long the run has got nowhere.
    pub fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.active_at)
    }

    pub fn next_tick(&self) -> Instant {
        self.ticked_at
            + (self.ticked_at.saturating_duration_since(self.moved_at) / 16)
                .clamp(SHORTEST_TICK, LONGEST_TICK)
    }

    /// Makes the runtimes due for which time has passed.
    pub fn tick(&mut self, run: &Run, runtimes: &mut Runtimes, now: Instant) {
        let passed = (now - self.ticked_at.max(self.active_at).min(now)).min(LONGEST_PASSAGE);
        self.ticked_at = now;
        let is_flowing = self.silence(now) > FLOW;
        for runtime in runtimes.iter_mut() {
            runtime.is_due |= runtime.may_have_real_timer();
            if runtime.flavor == Flavor::Paused && run.is_time_passing_for(runtime.actor) {
                runtime.time_owed += passed;
                if is_flowing {
                    let owed = std::mem::take(&mut runtime.time_owed);
                    runtime.advance(owed);
                }
            }
        }
    }

    /// Whether it is time for each `until` to check again, although nothing is known to have
    /// changed.
    pub fn is_check_due(&mut self, now: Instant) -> bool {
        let is_due = now - self.checked_at >= (self.silence(now) / 2).min(LONGEST_CHECK);
        if is_due {
            self.checked_at = now;
        }
        is_due
    }
}
