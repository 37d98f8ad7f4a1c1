//! Runs the body once for each order of the actors' statements.

use std::sync::Arc;

use super::coverage::{self, Coverage};
use super::progress::Progress;
use super::verdict::{Found, Verdict};
use super::{Driver, Ran};
use crate::core::{Doubt, Order, Reduction, Scheduling};
use crate::report::{Fault, count};
use crate::search::{
    Course, Mispredicted, Schedule, Search, Step, Token, free_orders, preemptions,
};

/// The most runs that an exploration makes, and the most steps of orders that it keeps in memory.
const MAX_RUNS: u64 = 1_000_000;
const MAX_STEPS_KEPT: usize = 5_000_000;
/// A search that is plainly too large gets this many runs to find a failure first.
const SAMPLE: u64 = 50;

/// How far `explore` searches.
///
/// By default it covers every order with up to 2 preemptions, and then deeper ones until it has
/// made 1,000 runs. A preemption is a switch away from an actor that could have gone on.
///
/// ```
/// use race_runtime::{Explore, Test, prelude::*};
///
/// Test::<Postgres>::new("two jobs").explore(Explore::all()).run(async |race| {
///     let job = async |db| sqlx::query("SELECT 1").execute(&db).await.is_ok();
///     let (a, b) = (race.spawn("a", job), race.spawn("b", job));
///     assert!(a.await && b.await);
/// });
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Explore {
    preemptions: u32,
    schedules: u64,
    reduce: bool,
}

impl Default for Explore {
    fn default() -> Self {
        Self {
            preemptions: 2,
            schedules: 1000,
            reduce: true,
        }
    }
}

impl Explore {
    /// Covers every order, however many there are. The test fails if some order may have been out
    /// of sight.
    pub fn all() -> Self {
        Self::default().preemptions(u32::MAX)
    }

    /// Always covers every order with up to `n` preemptions.
    pub fn preemptions(self, n: u32) -> Self {
        Self {
            preemptions: n,
            ..self
        }
    }

    /// Goes on to orders with more preemptions until `n` runs have been made. It never cuts the
    /// bound short.
    pub fn schedules(self, n: u64) -> Self {
        Self {
            schedules: n,
            ..self
        }
    }

    /// Whether orders that are equivalent to one already run are skipped. They are by default.
    pub fn reduce(self, on: bool) -> Self {
        Self { reduce: on, ..self }
    }
}

/// One exploration, since it last learnt something that put its runs in doubt.
struct Attempt {
    search: Search,
    reduces: bool,
    /// Whether the schema reaches tables that locks do not show, once some run has found out.
    are_footprints_hidden: Option<bool>,
    has_had_choice: bool,
    coverage: Coverage,
}

impl Attempt {
    fn new(explore: &Explore) -> Self {
        let search = Search::new(explore.reduce);
        Self {
            search,
            reduces: explore.reduce,
            are_footprints_hidden: None,
            has_had_choice: false,
            coverage: Coverage::default(),
        }
    }

    fn give_up_reduction(&mut self) {
        self.reduces = false;
        self.search = Search::new(false);
        // Only the run that has shown this counts, whenever it came.
        self.coverage.runs = 1;
    }
}

/// The steps that the search had a say in.
fn choices(steps: &[Step]) -> Vec<Step> {
    steps
        .iter()
        .filter(|step| !step.is_forced)
        .cloned()
        .collect()
}

impl Driver<'_> {
    pub(super) fn explore(&mut self, explore: &Explore) -> Verdict {
        let name = self.runner.plan.name;
        let runs_before = self.runner.runs;
        let mut progress = Progress::new(name);
        let mut attempt = Attempt::new(explore);
        while let Some(schedule) = attempt.search.next(MAX_STEPS_KEPT) {
            let runs = attempt.coverage.runs;
            // When a search starts anew may depend on the machine's speed, and no count must.
            self.runner.runs = runs_before + runs;
            let depth = schedule.preemptions;
            if depth > explore.preemptions && runs >= explore.schedules {
                attempt.coverage.bound = Some(depth - 1);
                break;
            }
            if runs >= MAX_RUNS
                || runs == SAMPLE && free_orders(&self.tally.last.trace.steps) > MAX_RUNS
            {
                return Err(too_large(runs));
            }
            progress.show(runs + 1, depth);
            let scheduling = self.scheduling(schedule, &attempt);
            if self
                .try_run(&scheduling)
                .map_err(|found| found_in(found, name, runs + 1))?
                == Ran::ToLearn
            {
                attempt = Attempt::new(explore);
                continue;
            }
            attempt.coverage.runs += 1;
            if let Err(fault) = self.learn(&mut attempt, depth <= explore.preemptions) {
                return Err(self.about_last_run(fault));
            }
        }
        if attempt.search.size() > MAX_STEPS_KEPT {
            return Err(too_large(attempt.coverage.runs));
        }
        if !attempt.has_had_choice {
            return Err(self.about_last_run(Fault::misuse(
                "the exploration had nothing to reorder: there were never two steps to choose from",
                "Spawn at least two actors before awaiting either, and have each use its own pool \
                 or URL.",
            )));
        }
        if explore.preemptions == u32::MAX
            && let Some(fault) = attempt.coverage.why_not_all()
        {
            return Err(self.about_last_run(fault));
        }
        Ok(attempt.coverage.summary())
    }

    fn about_last_run(&mut self, fault: Fault) -> Box<Found> {
        Found::new(fault, std::mem::take(&mut self.tally.last.story))
    }

    fn scheduling(&self, schedule: Schedule, attempt: &Attempt) -> Scheduling {
        let dialect = self.runner.plan.dialect;
        // Without reduction, nothing is taken on trust.
        let reduction = attempt.reduces.then(|| Reduction {
            classify: Arc::new(move |sql, is_in_transaction| {
                dialect.classify(sql, is_in_transaction)
            }),
            are_footprints_hidden: attempt.are_footprints_hidden,
            remembered: schedule.answers,
        });
        Scheduling::Follow(Order::Schedule {
            lanes: schedule.lanes,
            reduction,
        })
    }

    /// Takes in the run that has just passed. `is_required` says that its order is within the
    /// bound.
    fn learn(&self, attempt: &mut Attempt, is_required: bool) -> Result<(), Fault> {
        let record = &self.tally.last;
        let trace = &record.trace;
        if trace.has_strays {
            return Err(coverage::strays());
        }
        attempt.has_had_choice |= trace.steps.iter().any(|step| step.enabled.len() > 1);
        attempt.are_footprints_hidden = trace.are_footprints_hidden;
        attempt.coverage.has_cut_polling |= trace.has_cut_polling;
        attempt.coverage.doubts.extend(&record.findings.doubts);
        if attempt.reduces && trace.is_unreducible {
            attempt.give_up_reduction();
            return Ok(());
        }
        match attempt.search.learn(&choices(&trace.steps)) {
            Err(Mispredicted) => attempt.give_up_reduction(),
            Ok(Course::Kept) => {}
            Ok(Course::LeftByServer) => {
                attempt.coverage.doubts.insert(Doubt::ServerChoice);
            }
            // A doubt that is already known may be why.
            Ok(Course::LeftByProgram) if is_required && attempt.coverage.doubts.is_empty() => {
                return Err(coverage::unrepeatable());
            }
            Ok(Course::LeftByProgram) => {
                attempt.coverage.doubts.insert(Doubt::Unrepeatable);
            }
        }
        Ok(())
    }
}

fn found_in(mut found: Box<Found>, test: &str, run: u64) -> Box<Found> {
    if found.trace.has_strays {
        found.fault.advice.push(coverage::STRAYS.into());
    }
    if found.trace.steps.is_empty() {
        return found;
    }
    let mut token = Token::new(test, &found.trace.steps);
    token.holds_starts = found.trace.holds_starts;
    found.token = Some(token);
    let preemptions = count(
        preemptions(&choices(&found.trace.steps)) as u64,
        "preemption",
    );
    found.noting(format!(
        "Found in run {run} of the exploration, in an order with {preemptions}. To run that order \
         alone:"
    ))
}

fn too_large(runs: u64) -> Box<Found> {
    let runs = count(runs, "run");
    let what = format!(
        "the exploration is too large: it stopped after {runs}, with more orders left than its \
         limit allows"
    );
    let fix = format!(
        "The limit is {MAX_RUNS} runs, or {MAX_STEPS_KEPT} steps in memory. Use fewer actors or \
         statements, lower `preemptions`, or use `stress`."
    );
    Fault::misuse(what, fix).into()
}
