//! How often, and how, the body is run. Each driver only runs it again.

mod accident;
mod audit;
mod bounds;
mod coverage;
mod evidence;
mod explore;
mod failure;
mod guards;
mod linearizable;
mod pairs;
mod progress;
mod replay;
mod serials;
mod survey;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

pub use bounds::Explore;
pub use failure::Failure;
pub use verdict::Summary;

use crate::core::{Collisions, Invalid, Operations, Scheduling, Sometimes};
use crate::harness::Fnv;
use crate::ids::Pair;
use crate::report::{Author, Blame, Fault, Secrets, count, shorten};
use crate::run::{Guarding, Record, Runner};
use crate::search::Token;
use crate::settings::{self, Settings};
use crate::sql::{Site, Usage};
use accident::Accident;
use failure::Closing;
use serials::Serials;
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
    /// Known once a run has got to its `pairs`.
    operations: Option<Operations>,
    /// The pairs that have sent each statement with a guard.
    senders: BTreeMap<Site, BTreeSet<Pair>>,
    has_sometimes: bool,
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
    /// For the guard that is removed, or else for each that is looked for.
    guards: Vec<Usage>,
    /// Those of every run, and those of the latest.
    accidents: BTreeSet<Accident>,
    latest_accidents: BTreeSet<Accident>,
    remarks: BTreeSet<String>,
    collisions: Collisions,
    serials: Serials,
    /// The latest run that passed.
    last: Record,
}

impl<'a> Driver<'a> {
    pub fn new(runner: Runner<'a>) -> Self {
        Self {
            runner,
            operations: None,
            senders: BTreeMap::new(),
            has_sometimes: false,
            tally: Tally::default(),
        }
    }

    /// Runs the whole test. `expected` is the text of the failure that it should end in, if any.
    pub fn test(
        mut self,
        mode: &Mode,
        expected: Option<&str>,
        settings: &Settings,
    ) -> Result<Summary, Failure> {
        let mut verdict = self.pass(mode);
        if !matches!(mode, Mode::Replay(_)) {
            verdict = verdict.and_then(|summary| self.check_guards(mode, summary));
            if let Some(summary) = verdict
                .as_mut()
                .ok()
                .filter(|_| settings.audit && expected.is_none())
            {
                summary.warnings.extend(self.audit(mode).err());
            }
        }
        if let Some(expected) = expected {
            verdict = verdict::invert(
                verdict,
                expected,
                std::mem::take(&mut self.tally.last.story),
            );
        }
        for warning in verdict.iter().flat_map(|summary| &summary.warnings) {
            // Not `eprintln!`: libtest hides what a test that passes has printed.
            let name = shorten(self.runner.plan.name, 200);
            let _ = writeln!(std::io::stderr(), "race-test: {name}: {warning}");
        }
        let runs = self.runner.runs;
        verdict
            .map(|summary| Summary { runs, ..summary })
            .map_err(|mut found| {
                self.investigate(&mut found, settings.keep);
                let closing = Closing {
                    author: Author {
                        test: self.runner.plan.name.into(),
                        secrets: Secrets::new(self.runner.sandbox.password()),
                        workspace_root: settings::workspace_root(),
                    },
                    runs,
                    kept: settings.keep.then(|| self.runner.sandbox.keep()).flatten(),
                    has_files: expected.is_none(),
                };
                Failure::new(&found, closing)
            })
    }

    /// Runs the body as often as `mode` asks.
    fn pass(&mut self, mode: &Mode) -> Verdict {
        self.tally = Tally::default();
        // A guard's removal may have changed it.
        self.runner.lessons.forget_schema();
        let mut summary = match mode {
            Mode::Once => self.run(&Scheduling::Free).map(|()| Summary::default())?,
            Mode::Stress(runs) => self.stress(*runs)?,
            Mode::Explore(explore) => self.explore_each_pair(explore)?,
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
        let record = self.runner.run(scheduling);
        self.take_in(record, scheduling)
    }

    fn take_in(&mut self, mut record: Record, scheduling: &Scheduling) -> Result<Ran, Box<Found>> {
        if record.void.is_some() {
            return Ok(Ran::ToLearn);
        }
        self.note_findings(&mut record);
        let mut nearest = None;
        if let Some(outcome) = record.outcome.take()
            && let Some((fault, order)) = self.judge(outcome, scheduling, &record.trace.steps)?
        {
            record.fault = Some(fault);
            nearest = order;
        }
        let Some(mut fault) = record.fault.take() else {
            self.tally.last = record;
            return Ok(Ran::ToEnd);
        };
        fault.advice.extend(self.tally.remarks.iter().cloned());
        let mut found = Found::of_run(fault, record);
        found.nearest_serial_order = nearest;
        Err(found)
    }

    fn note_findings(&mut self, record: &mut Record) {
        let findings = &mut record.findings;
        let tally = &mut self.tally;
        if self.operations.is_none() {
            self.operations = findings.operations.take();
        }
        for (label, (happened, place)) in std::mem::take(&mut findings.sometimes) {
            tally.sometimes.entry(label).or_insert((false, place)).0 |= happened;
            self.has_sometimes = true;
        }
        tally.invalid.append(&mut findings.invalid);
        tally.remarks.extend(record.remarks.drain(..));
        if record.guards.is_empty() {
            return;
        }
        tally
            .collisions
            .waiters
            .append(&mut findings.collisions.waiters);
        tally
            .collisions
            .violations
            .append(&mut findings.collisions.violations);
        if let Guarding::Find(_) = self.runner.variant.guarding {
            let sites = record.guards.iter().flat_map(|usage| usage.sites.keys());
            for site in sites.filter(|site| matches!(site, Site::Statement(_))) {
                let senders = self.senders.entry(site.clone()).or_default();
                senders.insert(self.runner.variant.pair);
            }
        }
        tally
            .guards
            .resize_with(record.guards.len(), Usage::default);
        for (all, usage) in tally.guards.iter_mut().zip(record.guards.drain(..)) {
            all.merge(usage);
        }
        tally.latest_accidents = accident::in_story(&record.story);
        tally.accidents.extend(&tally.latest_accidents);
    }

    fn stress(&mut self, runs: u64) -> Verdict {
        for run in 1..=runs {
            self.runner.sandbox.expect_runs(runs - run);
            let seed = Fnv::default()
                .with(self.runner.plan.name)
                .with(run.to_le_bytes())
                .0;
            self.run(&Scheduling::Jitter(seed)).map_err(|found| {
                let advice = self.advice_after_stress(&found);
                found.noting(format!(
                    "This was run {run} of {runs} under `stress`. {advice}"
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
