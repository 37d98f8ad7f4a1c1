//! Runs the test again without each guard, and requires it to notice.

use super::verdict::Found;
use super::{Driver, Mode};
use crate::engine::Guard;
use crate::report::{Blame, Fault};
use crate::run::{Follow, Paces, Policy};

impl<'a> Driver<'a> {
    /// Called once the test has passed. Gives a line for the summary.
    pub(super) fn check_guards(&mut self, mode: &Mode, guards: &'a [Guard]) -> Result<String, Box<Found>> {
        let invalid_anyway = std::mem::take(&mut self.tally.invalid);
        for guard in guards {
            self.removed = Some(guard);
            let (runs, verdict) = (self.runner.runs, self.pass(mode));
            let (story, fault) = match verdict {
                Ok(_) => (std::mem::take(&mut self.tally.last.story), None),
                Err(found) => (found.story, Some(found.fault)),
            };
            let invalid = self.tally.invalid.iter().find(|(key, _)| !invalid_anyway.contains_key(key));
            let fault = match (fault, invalid) {
                (Some(fault), _) if self.runner.runs == runs => Fault { what: format!("guard {guard} cannot be removed: {}", fault.what), ..fault },
                _ if !self.tally.guard_used => Fault::misuse(
                    format!("the test never used guard {guard}"),
                    "No statement outside a holder has it. Check its spelling, and that the test reaches the code that it protects.",
                ),
                (_, Some((_, error))) => Fault::misuse(
                    format!("removing guard {guard} makes the SQL invalid: {error}"),
                    "That is not the test noticing. Give a replacement that leaves valid SQL with the same parameters.",
                ),
                (None, _) => Fault::expectation(format!("the test does not need guard {guard}: it passes without it"))
                    .advise("It would stay green if that protection were lost. Make it force the order that the guard is for, and check the result."),
                (Some(fault), _) if fault.is_noticed() => continue,
                (Some(fault), _) => Fault { blame: Blame::Harness, what: format!("without guard {guard}, {}", fault.what), ..fault }
                    .advise("That is not the test noticing: it must fail by an assertion or an expectation of its own."),
            };
            return Err(Found::new(fault, story));
        }

        self.removed = None;
        let mut paces = Paces::default();
        let policy = match mode {
            Mode::Explore(_) => Policy::Follow(Follow::only(&[], &mut paces)),
            _ => Policy::Free,
        };
        self.run(policy).map_err(|mut found| {
            found.fault.blame = Blame::Harness;
            found.noting("This was the last run, with every guard back in place. The runs without them prove nothing if it fails too.".into())
        })?;
        Ok(format!(
            "It fails without each guard: {}.",
            guards.iter().map(Guard::to_string).collect::<Vec<_>>().join(", ")
        ))
    }
}
