//! Telling a bounded retry from a loop that polls until some real time has passed.
//!
//! With its sleeps skipped, the second kind takes another number of rounds in each run, and may
//! end before it has been proved to poll. So a sleeping loop that repeats itself is put on *trial*:
//! the run is made again with a real delay inside the loop. If the count of rounds changes, the
//! loop polls. The delay is as long as the whole run was, so that such a loop ends at once: after a
//! shorter one, a busy machine could give the same count by chance.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::polling::{Head, Loop};
use super::{Next, Rest, Run, Void};

/// Many times as long as a round whose sleep is skipped.
const LEAST_DELAY: Duration = Duration::from_millis(50);

/// What earlier runs have shown about each sleeping loop.
#[derive(Default, Clone, PartialEq)]
pub(super) struct Trials {
    /// Each with how many rounds it took in the run that is being made again.
    open: BTreeMap<Head, (Loop, usize)>,
    closed: BTreeSet<Head>,
    /// How long that run took.
    length: Duration,
}

/// The times of one run.
#[derive(Default)]
pub(super) struct Delays {
    /// When the delay in each loop on trial ends.
    ends: BTreeMap<Head, Duration>,
    last_rest: Duration,
}

impl Trials {
    /// All delays together take half of the time that the run had to spare, so that they do not
    /// time it out.
    fn delay(&self, timeout: Duration) -> Duration {
        let spare = timeout.saturating_sub(self.length);
        let most = spare / 2 / self.open.len().max(1) as u32;
        self.length.min(most).max(LEAST_DELAY)
    }

    /// The next run will have another schedule, so its counts cannot be compared.
    pub fn abandon(&mut self) {
        self.open.clear();
    }
}

impl Run {
    /// Holds the run up once in each loop that is on trial.
    pub(super) fn delay_loop(&mut self, rest: &Rest) -> Option<Next> {
        let explorer = self.explorer.as_mut()?;
        explorer.delays().last_rest = rest.now;
        let trials = self.lessons.trials();
        for head in trials.open.keys() {
            if explorer.polling().rounds(*head) > 0 {
                let ends = &mut explorer.delays().ends;
                let end = *ends
                    .entry(*head)
                    .or_insert(rest.now + trials.delay(self.config.timeout));
                if rest.now < end {
                    return Some(Next::Wait);
                }
            }
        }
        None
    }

    /// Called when a run would pass or fail. Gives `Go` if it is void.
    pub(super) fn judge_loops(&mut self) -> Option<Next> {
        let length = self.explorer.as_mut()?.delays().last_rest;
        let polling = self
            .explorer
            .as_ref()
            .filter(|_| self.is_scheduling())?
            .polling();
        let trials = self.lessons.trials();
        let mut timed = Vec::new();
        for (head, (suspect, rounds)) in std::mem::take(&mut trials.open) {
            trials.closed.insert(head);
            if polling.rounds(head) != rounds {
                timed.push(suspect);
            }
        }
        let mut void = None;
        for (head, suspect) in polling.suspects() {
            if !trials.closed.contains(head) {
                trials
                    .open
                    .insert(*head, (suspect.clone(), polling.rounds(*head)));
                trials.length = length;
                void = Some(Void::Again);
            }
        }
        for found in timed {
            self.lessons.learn_loop(found);
            void = Some(Void::Restart);
        }
        self.void(void?);
        Some(Next::Go)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_as_long_as_the_run_if_the_timeout_has_room() {
        let delay = |length, timeout| {
            let trials = Trials {
                length: Duration::from_millis(length),
                ..Trials::default()
            };
            trials.delay(Duration::from_millis(timeout)).as_millis()
        };
        assert_eq!(delay(5, 10_000), 50);
        assert_eq!(delay(400, 10_000), 400);
        assert_eq!(delay(600, 1_000), 200);
        assert_eq!(delay(9_000, 10_000), 500);
    }
}
