//! How often, and how, the body is run. Each driver only runs it again.

mod accident;
mod bounds;
mod coverage;
mod explore;
mod guards;
mod progress;
mod replay;
mod verdict;

use std::collections::BTreeSet;
use std::io::Write;

pub use bounds::Explore;
pub use verdict::{Failure, Summary};

use crate::core::{Invalid, Scheduling, Sometimes};
use crate::engine::Guard;
use crate::harness::Fnv;
use crate::report::{Blame, Fault, count, shorten};
use crate::run::{Record, Runner};
use crate::search::Token;
use crate::sql::Usage;
use accident::Accident;
use verdict::{Found, Verdict};

#[derive(Clone)]
pub(crate) enum Mode {
    Once,
    Stress(u64),
    Explore(Explore),
    Replay(Token),
}

pub(crate) struct Driver<'a> {
    runner: Runner<'a>,
    /// The guard that runs are made without, at one site.
    removed: Option<Guard>,
    tally: Tally,
}

#[derive(PartialEq)]
enum Ran {
    ToEnd,
    /// The run was void, and what it has shown puts the earlier runs in doubt.
    ToLearn,
}

/// What the runs of one pass over the test have in common.
#[derive(Default)]
struct Tally {
    sometimes: Sometimes,
    invalid: Invalid,
    /// For the guard that is removed, or else for each of the test's.
    guards: Vec<Usage>,
    /// Those of every run, and those of the latest.
    accidents: BTreeSet<Accident>,
    latest_accidents: BTreeSet<Accident>,
    remarks: BTreeSet<String>,
    /// The latest run that passed.
    last: Record,
}

impl<'a> Driver<'a> {
    pub fn new(runner: Runner<'a>) -> Self {
        Self {
            runner,
            removed: None,
            tally: Tally::default(),
        }
    }

    /// Runs the whole test. `expected` is the text of the failure that it should end in, if any.
    pub fn test(
        mut self,
        mode: &Mode,
        expected: Option<&str>,
        keep: bool,
    ) -> Result<Summary, Failure> {
        let mut verdict = self.pass(mode);
        let checks_guards = !self.runner.plan.guards.is_empty() && !matches!(mode, Mode::Replay(_));
        if checks_guards && let Ok(summary) = &mut verdict {
            match self.check_guards(mode) {
                Ok(line) => summary.lines.push(line),
                Err(found) => verdict = Err(found),
            }
        }
        if let Some(expected) = expected {
            verdict = verdict::invert(
                verdict,
                expected,
                std::mem::take(&mut self.tally.last.story),
            );
        }
        if let Ok(Summary {
            shortfall: Some(shortfall),
            ..
        }) = &verdict
        {
            // Not `eprintln!`: libtest hides what a test that passes has printed.
            let _ = writeln!(
                std::io::stderr(),
                "race-test: {}: {shortfall}",
                shorten(self.runner.plan.name, 200)
            );
        }
        let runs = self.runner.runs;
        verdict
            .map(|summary| Summary { runs, ..summary })
            .map_err(|found| {
                let kept = keep.then(|| self.runner.sandbox.keep()).flatten();
                found.into_failure(self.runner.plan.name, runs, kept)
            })
    }

    /// Runs the body as often as `mode` asks.
    fn pass(&mut self, mode: &Mode) -> Verdict {
        self.tally = Tally::default();
        self.runner.forget_schema();
        let mut summary = match mode {
            Mode::Once => self.run(&Scheduling::Free).map(|()| Summary::default())?,
            Mode::Stress(runs) => self.stress(*runs)?,
            Mode::Explore(explore) => self.explore(explore)?,
            Mode::Replay(token) => return self.replay(token),
        };
        if let Some((label, (_, place))) = self
            .tally
            .sometimes
            .iter()
            .find(|(_, (happened, _))| !happened)
        {
            let fault = Fault::new(Blame::Coverage, format!("`{label}` never happened")).advise(
                "`sometimes` needs it to be true in at least one run. The test does not \
                     reach the case that it is about.",
            );
            return Err(fault.at(place).into());
        }
        summary
            .lines
            .extend(std::mem::take(&mut self.tally.remarks));
        Ok(summary)
    }

    /// Runs the body once. A run that passes is left in `tally.last`.
    fn run(&mut self, scheduling: &Scheduling) -> Result<(), Box<Found>> {
        while self.try_run(scheduling)? == Ran::ToLearn {}
        Ok(())
    }

    fn try_run(&mut self, scheduling: &Scheduling) -> Result<Ran, Box<Found>> {
        let record = self.runner.run(scheduling, self.removed.as_ref());
        self.take_in(record)
    }

    fn take_in(&mut self, mut record: Record) -> Result<Ran, Box<Found>> {
        if record.void.is_some() {
            return Ok(Ran::ToLearn);
        }
        let tally = &mut self.tally;
        for (label, (happened, place)) in std::mem::take(&mut record.findings.sometimes) {
            tally.sometimes.entry(label).or_insert((false, place)).0 |= happened;
        }
        tally.invalid.append(&mut record.findings.invalid);
        if !record.guards.is_empty() {
            tally
                .guards
                .resize_with(record.guards.len(), Usage::default);
            for (all, usage) in tally.guards.iter_mut().zip(record.guards.drain(..)) {
                all.merge(usage);
            }
            tally.latest_accidents = accident::in_story(&record.story);
            tally.accidents.extend(&tally.latest_accidents);
        }
        tally.remarks.extend(record.remarks.drain(..));
        let Some(mut fault) = record.fault.take() else {
            tally.last = record;
            return Ok(Ran::ToEnd);
        };
        fault.advice.extend(tally.remarks.iter().cloned());
        Err(Box::new(Found {
            fault,
            story: record.story,
            trace: record.trace,
            token: None,
        }))
    }

    fn stress(&mut self, runs: u64) -> Verdict {
        for run in 1..=runs {
            self.runner.sandbox.expect_runs(runs - run);
            let seed = Fnv::default()
                .with(self.runner.plan.name)
                .with(run.to_le_bytes())
                .0;
            self.run(&Scheduling::Jitter(seed)).map_err(|found| {
                found.noting(format!(
                    "This was run {run} of {runs} under `stress`. To get an order that can be \
                     replayed, use `explore`."
                ))
            })?;
        }
        let runs = count(runs, "run");
        Ok(Summary::saying(format!(
            "Passed {runs} under stress. That is evidence about those {runs} only: other orders \
             were not tried."
        )))
    }
}
