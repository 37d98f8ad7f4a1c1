//! Requires each run to end as some serial order of its tasks does.
//!
//! At first every value counts. Only when a run fits no order are the orders run again, to find the
//! ids and the noise. So a test with neither pays for one run of each order.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Driver;
use super::serials::Skipped;
use super::verdict::Found;
use crate::core::Scheduling;
use crate::outcome::{Difference, Fate, Outcome, Pattern, Place, TaskName, differences, matches};
use crate::report::{self, Fault};
use crate::run::Rerun;
use crate::search::Step;

/// A random value of few possibilities may be the same in several runs.
const RERUNS: usize = 8;
/// After the first, only this many orders are run again.
const NEAREST: usize = 2;
/// Each of these may have had its effect or not, so their subsets are tried.
const MAX_UNFINISHED: usize = 6;

/// Why a run is like no serial order, and how to run the nearest.
type Unlike = (Fault, Option<Arc<Rerun>>);

/// One way to account for the tasks that did not finish.
struct Reading {
    skipped: Skipped,
    /// Their results do not count.
    excused: BTreeSet<TaskName>,
}

/// A serial order, and how far a run is from it.
struct Candidate<'a> {
    reading: &'a Reading,
    order: usize,
    pattern: usize,
    distance: usize,
}

/// The one that skips nothing comes first.
fn readings(outcome: &Outcome) -> Vec<Reading> {
    let unfinished = Vec::from_iter(outcome.fates.iter().take(MAX_UNFINISHED));
    let reading = |subset: usize| {
        let mut reading = Reading {
            skipped: Skipped::new(),
            excused: BTreeSet::new(),
        };
        for (at, &(task, fate)) in unfinished.iter().enumerate() {
            let is_skipped = subset >> at & 1 == 1;
            if is_skipped {
                reading.skipped.insert(task.clone(), *fate);
            }
            if is_skipped || *fate != Fate::Aborted {
                reading.excused.insert(task.clone());
            }
        }
        reading
    };
    (0..1 << unfinished.len()).map(reading).collect()
}

impl Driver<'_> {
    /// Why a run that has passed its own checks fails, if it does. The error is another run's.
    pub(super) fn judge(
        &mut self,
        mut outcome: Outcome,
        scheduling: &Scheduling,
        steps: &[Step],
    ) -> Result<Option<Unlike>, Box<Found>> {
        self.tally.serials.find(&mut self.runner, &Skipped::new())?;
        let mut fates = outcome.fates.iter();
        if let Some((task, _)) = fates.find(|(_, fate)| **fate == Fate::Deadlocked) {
            return Ok(Some((report::serial::deadlock(task), None)));
        }
        self.hold_to_claims(&mut outcome);
        let readings = readings(&outcome);
        let found = Pattern::new(outcome);
        let mut again = None;
        for rerun in 0..=RERUNS {
            for reading in &readings {
                self.tally
                    .serials
                    .find(&mut self.runner, &reading.skipped)?;
                let orders = self.tally.serials.of(&reading.skipped).iter();
                let mut patterns = orders.flat_map(|order| &order.patterns);
                let fits = |pattern| {
                    let mut runs = again.iter().chain([&found]);
                    runs.any(|own| matches(pattern, own, &reading.excused))
                };
                if patterns.any(fits) {
                    return Ok(None);
                }
            }
            let candidates = self.candidates(&readings, &found);
            if rerun == RERUNS {
                return Ok(Some(self.mismatch(&candidates[0], &found)));
            }
            // Where the server has chosen, a second run may differ in what matters.
            if rerun == 2 && !steps.iter().any(|step| step.server_chose) {
                again = self.run_again(scheduling, steps);
            }
            let count = if rerun == 0 {
                candidates.len()
            } else {
                NEAREST
            };
            for own in candidates.iter().take(count) {
                self.tally
                    .serials
                    .calibrate(&mut self.runner, &own.reading.skipped, own.order);
            }
        }
        unreachable!("the last round gives a verdict")
    }

    /// A task that was aborted, and yet says `Ok` just as when it works, does not count as not run.
    fn hold_to_claims(&self, outcome: &mut Outcome) {
        let serials = self.tally.serials.of(&Skipped::new());
        let is_usual = |item| {
            let mut orders = serials.iter();
            orders.any(|own| own.patterns[0].outcome.items.contains(item))
        };
        for item in &outcome.items {
            if let (Place::Result(task), [Some(text)]) = (&item.place, &item.cells[..])
                && outcome.fates.get(task) == Some(&Fate::Aborted)
                && text.starts_with("Ok(")
                && is_usual(item)
            {
                outcome.fates.remove(task);
            }
        }
    }

    /// The same order once more, since a clock may have ticked between it and all the serial runs.
    fn run_again(&mut self, scheduling: &Scheduling, steps: &[Step]) -> Option<Pattern> {
        let runs = self.runner.runs;
        let lessons = self.runner.lessons.clone();
        let again = self.runner.run(scheduling);
        self.runner.runs = runs;
        self.runner.lessons = lessons;
        let is_same = |(a, b): (&Step, &Step)| a.lane == b.lane && !a.server_chose;
        let is_same_order = again.void.is_none()
            && again.trace.steps.len() == steps.len()
            && again.trace.steps.iter().zip(steps).all(is_same);
        again.outcome.filter(|_| is_same_order).map(Pattern::new)
    }

    /// Each order once, the nearest first. There is at least one.
    fn candidates<'r>(&self, readings: &'r [Reading], found: &Pattern) -> Vec<Candidate<'r>> {
        let mut all = Vec::new();
        for reading in readings {
            for (order, own) in self.tally.serials.of(&reading.skipped).iter().enumerate() {
                let candidate = |(at, pattern)| Candidate {
                    reading,
                    order,
                    pattern: at,
                    distance: differences(pattern, found, &reading.excused)
                        .iter()
                        .map(Difference::size)
                        .sum(),
                };
                let candidates = own.patterns.iter().enumerate().map(candidate);
                all.extend(candidates.min_by_key(|own| own.distance));
            }
        }
        all.sort_by_key(|own| own.distance);
        all
    }

    fn mismatch(&self, nearest: &Candidate, found: &Pattern) -> Unlike {
        let order = &self.tally.serials.of(&nearest.reading.skipped)[nearest.order];
        let expected = &order.patterns[nearest.pattern];
        let mismatch = report::serial::Mismatch {
            order: &order.tasks,
            skipped: nearest.reading.skipped.keys().collect(),
            expected: &expected.outcome,
            found: &found.outcome,
            differences: differences(expected, found, &nearest.reading.excused),
        };
        (mismatch.fault(), order.rerun.clone())
    }
}
