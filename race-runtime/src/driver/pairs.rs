//! Explores a test once for each pair of its operations, if its body has given some to `pairs`.

use std::collections::{BTreeMap, BTreeSet};

use super::Driver;
use super::bounds::Explore;
use super::verdict::{Found, PairFailure, Summary, Verdict};
use crate::core::{Lessons, Operations};
use crate::ids::Pair;
use crate::report::{Blame, Fault, Mark, Matrix, count};
use crate::run::Guarding;
use crate::sql::Site;

fn all_pairs(operations: &Operations) -> impl Iterator<Item = Pair> + use<> {
    let count = operations.names.len();
    (0..count).flat_map(move |first| (first..count).map(move |second| Pair(first, second)))
}

fn words(operations: &Operations, Pair(first, second): Pair) -> String {
    let names = &operations.names;
    if first == second {
        format!("`{}` with itself", names[first])
    } else {
        format!("`{}` with `{}`", names[first], names[second])
    }
}

fn mark(verdict: &Verdict, is_allowed: bool) -> Mark {
    match verdict {
        Ok(_) if is_allowed => Mark::NoLongerRaces,
        Ok(_) => Mark::Passes,
        Err(found) if !found.fault.is_noticed() => Mark::Error,
        Err(_) if is_allowed => Mark::Allowed,
        Err(_) => Mark::Races,
    }
}

impl Driver<'_> {
    fn explore_pair(&mut self, explore: &Explore, pair: Pair) -> Verdict {
        // Its actors have other code than those of the last.
        if std::mem::replace(&mut self.runner.variant.pair, pair) != pair {
            self.runner.lessons = Lessons::default();
        }
        self.tally.serials = Default::default();
        self.explore(explore)
    }

    pub(super) fn explore_each_pair(&mut self, explore: &Explore) -> Verdict {
        if let (Some(operations), Guarding::Remove(guard)) =
            (&self.operations, &self.runner.variant.guarding)
        {
            let site = guard.site().cloned();
            return self.find_any_race(explore, &operations.clone(), site);
        }
        let runs_before = self.runner.runs;
        let first = self.explore_pair(explore, Pair::default());
        let Some(operations) = self.operations.clone() else {
            return first;
        };
        let mut verdicts = BTreeMap::from([(Pair::default(), first)]);
        for pair in all_pairs(&operations).skip(1) {
            verdicts.insert(pair, self.explore_pair(explore, pair));
        }
        conclude(&operations, verdicts, self.runner.runs - runs_before)
    }

    /// With a guard removed, one race that is not allowed is enough.
    fn find_any_race(
        &mut self,
        explore: &Explore,
        operations: &Operations,
        site: Option<Site>,
    ) -> Verdict {
        // A `sometimes` that does not happen would count as noticing.
        let senders = site.and_then(|site| self.senders.get(&site)).cloned();
        let senders = senders.filter(|_| !self.has_sometimes);
        for pair in all_pairs(operations) {
            if senders.as_ref().is_some_and(|own| !own.contains(&pair)) {
                continue;
            }
            let verdict = self.explore_pair(explore, pair);
            if let Mark::Races | Mark::Error = mark(&verdict, operations.allowed.contains(&pair)) {
                return verdict;
            }
        }
        Ok(Summary::default())
    }
}

fn conclude(operations: &Operations, verdicts: BTreeMap<Pair, Verdict>, runs: u64) -> Verdict {
    let mark_of =
        |(pair, verdict): (&Pair, _)| (*pair, mark(verdict, operations.allowed.contains(pair)));
    let marks = BTreeMap::from_iter(verdicts.iter().map(mark_of));
    let table = Matrix::new(&operations.names, &marks);
    let mut passes = Vec::new();
    let mut failures = Vec::new();
    for (pair, verdict) in verdicts {
        match (marks[&pair], verdict) {
            (_, Ok(summary)) => passes.push((words(operations, pair), summary)),
            (Mark::Allowed, _) => {}
            (mark, Err(found)) => failures.push(PairFailure {
                pair,
                title: words(operations, pair),
                names: [pair.0, pair.1].map(|at| operations.names[at].clone()),
                is_race: mark == Mark::Races,
                found,
            }),
        }
    }
    let Some(fault) = complaint(operations, &marks) else {
        let pairs = count(marks.len() as u64, "pair");
        let verdict = match operations.allowed.len() {
            0 => "none races".into(),
            allowed => format!("none races but for the {allowed} allowed"),
        };
        let line = format!(
            "Explored {pairs} of operations, in {}: {verdict}.",
            count(runs, "run")
        );
        return Ok(merged(line, passes));
    };
    let mut found = Box::<Found>::from(fault);
    found.matrix = Some(table);
    found.pairs = failures;
    Err(found)
}

fn complaint(operations: &Operations, marks: &BTreeMap<Pair, Mark>) -> Option<Fault> {
    let all = count(marks.len() as u64, "pair");
    let mut lines = Vec::new();
    let mut blame = Blame::Expectation;
    let mut advice = Vec::new();
    for (mark, of_one, of_several) in [
        (Mark::Races, "races", "race"),
        (
            Mark::NoLongerRaces,
            "is allowed to race, but no longer races",
            "are allowed to race, but no longer race",
        ),
        (Mark::Error, "has no verdict", "have no verdict"),
    ] {
        let pairs = marks.iter().filter(|(_, own)| **own == mark);
        let pairs = Vec::from_iter(pairs.map(|(pair, _)| words(operations, *pair)));
        let verb = match pairs.len() {
            0 => continue,
            1 => of_one,
            _ => of_several,
        };
        match mark {
            Mark::Races => advice.push(
                "If a race is known and harmless, add `.allow(\"one\", \"other\")` to the list.",
            ),
            Mark::NoLongerRaces => {
                advice.push("Remove the `allow` of each pair that no longer races.")
            }
            _ => blame = Blame::Harness,
        }
        if mark == Mark::NoLongerRaces && lines.is_empty() {
            blame = Blame::Coverage;
        }
        lines.push(format!(
            "{} of {all} {verb}: {}",
            pairs.len(),
            pairs.join(", ")
        ));
    }
    let fault = (!lines.is_empty()).then(|| Fault::new(blame, lines.join("\n")))?;
    Some(
        advice
            .into_iter()
            .fold(fault.at(operations.place), Fault::advise),
    )
}

/// `line` takes the place of the first line of each.
fn merged(line: String, summaries: Vec<(String, Summary)>) -> Summary {
    let mut all = Summary::saying(line);
    let bounded = summaries.iter().filter(|(_, own)| !own.is_exhaustive);
    let bounded = Vec::from_iter(bounded.map(|(pair, _)| pair.as_str()));
    all.is_exhaustive = bounded.is_empty();
    if !all.is_exhaustive {
        all.lines
            .push(format!("Not exhaustive for {}.", bounded.join(", ")));
    }
    let mut seen = BTreeSet::new();
    for (_, summary) in summaries {
        let lines = summary.lines.into_iter().skip(1);
        all.lines
            .extend(lines.filter(|line| seen.insert(line.clone())));
        all.warnings.extend(summary.warnings);
    }
    all
}
