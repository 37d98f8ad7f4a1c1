//! Telling a bounded retry from a loop that polls until some real time has passed.
//!
//! With its sleeps skipped, the second kind takes another number of rounds in each run, and may
//! end before it has been proved to poll. So a sleeping loop that repeats itself is put on *trial*:
//! the run is made again with a real delay inside the loop. If the count of rounds changes, the
//! loop polls.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::polling::{Head, Loop};
use super::{Next, Rest, Run, Void};

/// Many times as long as a round whose sleep is skipped.
const DELAY: Duration = Duration::from_millis(50);

/// What earlier runs have shown about each sleeping loop.
#[derive(Default, Clone, PartialEq)]
pub(super) struct Trials {
    /// Each with how many rounds it took in the run that is being made again.
    open: BTreeMap<Head, (Loop, usize)>,
    closed: BTreeSet<Head>,
}

/// When the delay in each loop on trial ends, in one run.
#[derive(Default)]
pub(super) struct Delays(BTreeMap<Head, Duration>);

impl Trials {
    /// The next run will have another schedule, so its counts cannot be compared.
    pub fn abandon(&mut self) {
        self.open.clear();
    }
}

impl Run {
    /// Holds the run up once in each loop that is on trial.
    pub(super) fn delay_loop(&mut self, rest: &Rest) -> Option<Next> {
        let explorer = self.explorer.as_mut()?;
        for head in self.lessons.trials().open.keys() {
            if explorer.polling().rounds(*head) > 0 {
                let end = *explorer.delays().0.entry(*head).or_insert(rest.now + DELAY);
                if rest.now < end {
                    return Some(Next::Wait);
                }
            }
        }
        None
    }

    /// Called when a run would pass or fail. Gives `Go` if it is void.
    pub(super) fn judge_loops(&mut self) -> Option<Next> {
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
