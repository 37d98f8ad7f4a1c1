//! Skipping the sleep of a polling loop that has nothing new to see.
//!
//! Such a loop may be waiting for SQL's time. With a `Clock` a skip moves that. Without one only
//! real time does, so the loop gets that first. If a timer around the loop is what ends it, as
//! with a heartbeat beside a long sleep, real time is found to be in vain, once.

use crate::core::absences::Status;
use crate::core::{Next, Rest, Run};

/// Between two looks outside the run, only the loop itself moves.
const WAKES_PER_LOOK: u32 = 64;
/// Later rounds count against the test's timeout, which ends a loop that waits for ever.
const MAX_FREE_WAKES: u32 = 10_000;

impl Run {
    /// Called when nothing else can move.
    pub(in crate::core) fn wake_idle_pollers(&mut self, rest: &Rest) -> Option<Next> {
        let explorer = self.explorer.as_ref().filter(|_| self.is_exploring())?;
        if self.is_winding_down() || !explorer.has_idle_pollers() || self.may_server_answer() {
            return None;
        }
        let mut sites = explorer.absences().sites().iter();
        let has_end = sites.any(|site| site.status == Status::Idle && site.timers.len() > 1);
        if has_end && self.progress.waited(rest) >= self.patience() {
            self.lessons.give_up_on_real_time();
        }
        if !(self.lessons.has_clock() || has_end && self.lessons.is_real_time_in_vain()) {
            return None;
        }
        if self.skips.idle_wakes.is_multiple_of(WAKES_PER_LOOK) {
            let Some(outside) = &rest.outside else {
                return Some(Next::LookOutside);
            };
            match rest.has_real_timer() {
                _ if outside.may_act() => return None,
                None => return Some(Next::PeekAtTimers),
                Some(true) => return None,
                Some(false) => {}
            }
        }
        self.skips.idle_wakes += 1;
        self.explorer.as_mut()?.wake_idle_pollers();
        self.progress.note_activity();
        Some(Next::Go)
    }

    /// Whether the run is going through the rounds of such a loop, and their time is not the test's.
    pub(in crate::core) fn is_hurrying_poller(&self) -> bool {
        (1..=MAX_FREE_WAKES).contains(&self.skips.idle_wakes)
    }
}
