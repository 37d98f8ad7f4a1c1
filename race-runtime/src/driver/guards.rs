//! Runs the test again without each guard, at one site at a time, and requires it to notice.

use std::collections::{BTreeSet, VecDeque};

use super::accident::{self, Accident};
use super::verdict::{Found, Summary, Verdict};
use super::{Driver, Mode, Tally};
use crate::core::{Order, Scheduling};
use crate::engine::Guard;
use crate::report::{Blame, Fault, shorten};
use crate::run::Guarding;
use crate::sql::{Fit, Site, Usage};

const NOT_NOTICING: &str =
    "That is not the test noticing: it must fail by an assertion or an expectation of its own.";

/// What came of removing a guard at a site, short of failing the test.
pub(super) enum Trial {
    Noticed,
    /// The site is a function that the application never calls.
    NeverCalled,
}

impl Driver<'_> {
    /// Called once the test has passed.
    pub(super) fn check_guards(&mut self, mode: &Mode, mut summary: Summary) -> Verdict {
        let plan = self.runner.plan;
        if plan.guards.is_empty() && !plan.tries_all_guards {
            return Ok(summary);
        }
        let unchanged = std::mem::take(&mut self.tally);
        let mut checked = Vec::new();
        for (guard, usage) in plan.guards.iter().zip(&unchanged.guards) {
            checked.push(match self.check_guard(mode, guard, usage, &unchanged)? {
                1 => guard.to_string(),
                sites => format!("{guard} (at each of {sites} sites)"),
            });
        }
        if !checked.is_empty() {
            summary.lines.push(format!(
                "It fails without each guard: {}.",
                checked.join(", ")
            ));
        }
        if plan.tries_all_guards {
            summary.lines.extend(self.check_all_guards(mode)?);
        }
        self.run_with_guards_back(mode).map(|()| summary)
    }

    pub(super) fn run_with_guards_back(&mut self, mode: &Mode) -> Result<(), Box<Found>> {
        self.runner.variant.guarding = Guarding::Find(self.runner.plan.guards.into());
        self.runner.lessons.forget_schema();
        self.tally.serials = Default::default();
        let scheduling = match mode {
            Mode::Explore(_) => Scheduling::Follow(Order::usual()),
            _ => Scheduling::Free,
        };
        self.run(&scheduling).map_err(|mut found| {
            found.fault.blame = Blame::Harness;
            found.noting(
                "This was the last run, with every guard back in place. The runs without them \
                 prove nothing if it fails too."
                    .into(),
            )
        })
    }

    /// Tries each of the sites that fit the guard best. Says how many there are.
    fn check_guard(
        &mut self,
        mode: &Mode,
        guard: &Guard,
        usage: &Usage,
        unchanged: &Tally,
    ) -> Result<usize, Box<Found>> {
        let mut never_called = BTreeSet::new();
        for fit in [Fit::Exact, Fit::Apart, Fit::Unused] {
            let mut noticed = 0;
            let mut sites: VecDeque<_> = usage
                .sites
                .keys()
                .filter(|site| usage.sites[site] == fit)
                .collect();
            while let Some(site) = sites.pop_front() {
                match self.try_without(mode, guard, site, unchanged) {
                    Ok(Trial::Noticed) => noticed += 1,
                    Ok(Trial::NeverCalled) => {
                        // Nothing was removed in those runs, so they show every function that is
                        // called.
                        sites.retain(|site| {
                            !matches!(site, Site::Function(_)) || self.has_reached(site)
                        });
                        never_called.insert(site);
                    }
                    Err(found) if usage.sites.len() > 1 && found.fault.blame == Blame::Coverage => {
                        return Err(found.noting(how_to_narrow(guard, site).into()));
                    }
                    Err(found) => return Err(found),
                }
            }
            if noticed > 0 {
                return Ok(noticed);
            }
        }
        let fault = match never_called.first() {
            Some(site) => Fault::new(
                Blame::Coverage,
                format!(
                    "the test does not need guard {guard} {}: the application never calls it",
                    place(site)
                ),
            ),
            None => Fault::new(Blame::Harness, format!("the test never used guard {guard}"))
                .advise(
                    "No statement of the application has it. Check its spelling, and that the \
                     test reaches that code.",
                ),
        };
        let advice = "What the body or a holder sends keeps its guards. Run the application's \
             code in `race.spawn`.";
        Err(Found::new(
            fault.advise(advice),
            unchanged.last.story.clone(),
        ))
    }

    fn has_reached(&self, site: &Site) -> bool {
        self.tally
            .guards
            .iter()
            .any(|usage| usage.sites.contains_key(site))
    }

    pub(super) fn try_without(
        &mut self,
        mode: &Mode,
        guard: &Guard,
        site: &Site,
        unchanged: &Tally,
    ) -> Result<Trial, Box<Found>> {
        self.runner.variant.guarding = Guarding::Remove(guard.at(site));
        let runs_before = self.runner.runs;
        let (story, rerun, fault) = match self.pass(mode) {
            Err(found) if self.runner.runs == runs_before => return Err(found),
            Err(found) => (found.story, found.rerun, Some(found.fault)),
            Ok(_) => {
                let last = std::mem::take(&mut self.tally.last);
                (last.story, last.rerun, None)
            }
        };
        let removed = format!("guard {guard} {}", place(site));
        let invalid = self
            .tally
            .invalid
            .iter()
            .find(|(key, _)| !unchanged.invalid.contains_key(key));
        let fault = match (fault, invalid) {
            (_, Some((_, error))) => Fault::misuse(
                format!("removing {removed} makes the SQL invalid: {error}"),
                "That is not the test noticing. Give a replacement that leaves valid SQL with the \
                 same parameters.",
            ),
            (Some(fault), _) => {
                let Some(advice) = self.why_it_does_not_count(&fault, site, unchanged) else {
                    return Ok(Trial::Noticed);
                };
                let what = format!("without {removed}, {}", fault.what);
                Fault {
                    blame: Blame::Harness,
                    what,
                    ..fault
                }
                .advise(advice)
            }
            (None, _) if self.has_reached(site) => Fault::new(
                Blame::Coverage,
                format!("the test does not need {removed}: it passes without it"),
            )
            .advise(
                "It would stay green if that protection were lost. Make it force the order that \
                 the guard is for, and check the result.",
            ),
            (None, _) if matches!(site, Site::Function(_)) => return Ok(Trial::NeverCalled),
            (None, _) => Fault::misuse(
                format!("the test did not reach {removed} when it was run again"),
                "The application must use it each time that the test runs, with only a \
                 statement's values changing.",
            ),
        };
        let mut found = Found::new(fault, story);
        found.rerun = rerun;
        Err(found)
    }

    fn why_it_does_not_count(
        &self,
        fault: &Fault,
        site: &Site,
        unchanged: &Tally,
    ) -> Option<String> {
        if !fault.is_noticed() {
            return Some(NOT_NOTICING.into());
        }
        if !self.has_reached(site) {
            return Some(
                "That is not the test noticing: it failed before the application got there.".into(),
            );
        }
        // The application may hide a decoding error, but the server's description of the statement
        // does not.
        if self.tally.guards.iter().any(|usage| usage.changes_types) {
            return Some(
                "That is not the test noticing: the replacement changes the types of the \
                 statement's columns or parameters, so a decoding error is enough to fail it. \
                 Keep the types, with a cast if need be."
                    .into(),
            );
        }
        let unusual = self
            .tally
            .latest_accidents
            .difference(&unchanged.accidents)
            .next()
            .copied();
        let what = match accident::in_message(&fault.message()).or(unusual)? {
            Accident::Decoding => "A driver could not convert a value, which is a decoding error.",
            Accident::Timeout => "A timeout ran out, which may also happen on a slow machine.",
        };
        Some(format!("{what} {NOT_NOTICING}"))
    }
}

pub(super) fn place(site: &Site) -> String {
    match site {
        Site::Statement(statement) => format!("in `{}`", shorten(&statement.text, 400)),
        Site::DefaultLevel => "as the default level".into(),
        Site::Constraint { table, .. } => format!("on table `{table}`"),
        Site::Function(signature) => format!("in function `{signature}`"),
    }
}

fn how_to_narrow(guard: &Guard, site: &Site) -> &'static str {
    match site {
        _ if guard.replacement.is_some() => {
            "Each site is removed on its own. If this test is about another, add tokens of that \
             one to both sides of the `=>`."
        }
        Site::Constraint { .. } => {
            "Each site is removed on its own. If this test is about another, name its table: \
             guards(\"table.index\")."
        }
        Site::DefaultLevel => {
            "Each site is removed on its own. If this test is about the statements that ask for \
             the level, put `ISOLATION LEVEL` before it."
        }
        Site::Statement(_) | Site::Function(_) => {
            "Each site is removed on its own. If this test is about another, add tokens of that \
             one, as in guards(\"FROM limits FOR UPDATE\")."
        }
    }
}
