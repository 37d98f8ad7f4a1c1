//! Runs the body once for each order of the actors' steps.
//!
//! The orders with no preemption come first, then the windows, and then the search's other orders.

use std::collections::BTreeSet;

use super::bounds::Explore;
use super::coverage::{self, Coverage};
use super::progress::Progress;
use super::verdict::{Found, Verdict};
use super::{Driver, Ran};
use crate::core::{Doubt, Order, Scheduling};
use crate::engine::Dialect;
use crate::ids::Pair;
use crate::report::{Fault, count, shorten};
use crate::search::{
    Course, Loss, Manner, Move, Schedule, Search, Stage, Step, Token, Trust, Windows, free_orders,
    preemptions,
};

/// The most runs that an exploration makes, and the most steps of orders that it keeps in memory.
const MAX_RUNS: u64 = 1_000_000;
const MAX_STEPS_KEPT: usize = 5_000_000;
/// A search that is plainly too large gets this many runs to find a failure first.
const SAMPLE: u64 = 50;

/// One exploration, since it last learnt something that put its runs in doubt.
struct Attempt {
    search: Search,
    windows: Windows,
    /// What `RACE_TRACE` has said about reduction.
    explained: BTreeSet<String>,
    has_had_choice: bool,
    coverage: Coverage,
}

/// Who has asked for a run.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Search,
    Windows,
}

impl Attempt {
    fn new(explore: &Explore) -> Self {
        Self {
            search: Search::new(Trust::new(explore.reduce), explore.faults),
            windows: Windows::default(),
            explained: BTreeSet::new(),
            has_had_choice: false,
            coverage: Coverage::default(),
        }
    }

    /// Starts again with less trust in footprints.
    fn distrust(&mut self, trust: Trust, explore: &Explore) {
        self.search = Search::new(trust, explore.faults);
        self.windows = Windows::default();
        self.coverage.doubts.remove(&Doubt::Unrepeatable);
        // Only the run that has shown this counts, whenever it came.
        self.coverage.runs = 1;
    }

    fn next(&mut self, dialect: &dyn Dialect) -> Option<(Schedule, Source)> {
        let searched = self.search.next(MAX_STEPS_KEPT);
        if searched.as_ref().is_none_or(|next| next.preemptions > 0)
            && let Some(window) = self
                .windows
                .next(&|sql| !dialect.written_tables(sql).is_empty())
        {
            return Some((window, Source::Windows));
        }
        searched.map(|schedule| (schedule, Source::Search))
    }

    fn order(&self, schedule: Schedule) -> Order {
        let has_extra_stop = schedule.moves.iter().any(|made| is_extra_stop(made.manner));
        // Without reduction, nothing is taken on trust.
        let trust = self.search.trust();
        let reduction = (trust.reduces && !has_extra_stop).then(|| trust.ordinary.clone());
        Order::Schedule {
            schedule,
            reduction,
        }
    }

    /// Up to `count` orders that are likely to follow the one that `next` gave last.
    fn ahead(&self, source: Source, count: usize) -> impl Iterator<Item = Order> {
        let schedules = match source {
            Source::Windows => self.windows.ahead(count),
            // The first is that one itself.
            Source::Search => self.search.ahead(count + 1).into_iter().skip(1).collect(),
        };
        schedules.into_iter().map(|schedule| self.order(schedule))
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

/// Whether the move stops its lane where only a window does.
fn is_extra_stop(manner: Manner) -> bool {
    matches!(manner, Manner::HoldAnswer | Manner::StopAfterRow(_))
}

/// Why a window did not get to its point, if it did not.
fn why_missed(planned: &[Move], steps: &[Step]) -> Option<Doubt> {
    let made = steps.iter().filter(|step| !step.is_forced).map(Step::made);
    if made.take(planned.len()).eq(planned.iter().copied()) {
        None
    } else if steps.iter().any(|step| step.server_chose) {
        Some(Doubt::ServerChoice)
    } else {
        Some(Doubt::Unrepeatable)
    }
}

impl Driver<'_> {
    pub(super) fn explore(&mut self, explore: &Explore) -> Verdict {
        let name = self.runner.plan.name;
        let runs_before = self.runner.runs;
        let mut progress = Progress::new(name, &self.runner.variant.guarding);
        let mut attempt = Attempt::new(explore);
        while let Some((schedule, source)) = attempt.next(self.runner.plan.dialect) {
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
            let stops_rows = schedule.stopped_sql.is_some();
            let planned = schedule.moves.clone();
            let simpler = schedule.simpler.clone();
            match self.run_schedule(schedule, source, &attempt) {
                Err(found) => {
                    let simpler = simpler.and_then(|moves| self.failure_of(moves));
                    self.runner.runs = runs_before + runs + 1;
                    return Err(found_in(
                        simpler.unwrap_or(found),
                        name,
                        self.runner.variant.pair,
                        runs + 1,
                    ));
                }
                Ok(Ran::ToLearn) => {
                    attempt = Attempt::new(explore);
                    continue;
                }
                Ok(Ran::ToEnd) => attempt.coverage.runs += 1,
            }
            let steps = &self.tally.last.trace.steps;
            if stops_rows && !steps.iter().any(|step| step.stage == Stage::Rows) {
                attempt.windows.skip_later_rows();
            }
            if source == Source::Windows {
                attempt.coverage.doubts.extend(why_missed(&planned, steps));
            }
            if let Err(fault) = self.learn(&mut attempt, explore, source, depth) {
                return Err(self.about_last_run(fault));
            }
        }
        if attempt.search.size() > MAX_STEPS_KEPT {
            return Err(too_large(attempt.coverage.runs));
        }
        match why_not_covered(&attempt, explore) {
            Some(fault) => Err(self.about_last_run(fault)),
            None => Ok(attempt.coverage.summary()),
        }
    }

    /// Runs an order that is equivalent to one which has failed.
    fn failure_of(&mut self, moves: Vec<Move>) -> Option<Box<Found>> {
        let order = Order::Schedule {
            schedule: Schedule {
                moves,
                ..Schedule::default()
            },
            reduction: None,
        };
        self.try_run(&Scheduling::Follow(order)).err()
    }

    /// Under `RACE_TRACE`, says once why something is not reduced.
    fn explain(&self, attempt: &mut Attempt, line: impl Fn() -> String) {
        if self.runner.plan.trace && attempt.explained.insert(line()) {
            println!("race-test: {}", line());
        }
    }

    fn about_last_run(&mut self, fault: Fault) -> Box<Found> {
        Found::of_run(fault, std::mem::take(&mut self.tally.last))
    }

    fn run_schedule(
        &mut self,
        schedule: Schedule,
        source: Source,
        attempt: &Attempt,
    ) -> Result<Ran, Box<Found>> {
        let order = attempt.order(schedule);
        let runs = attempt.coverage.runs;
        match self.runner.crew.as_ref().map(|crew| crew.appetite()) {
            // The first run reads the schema.
            Some(_) if runs == 0 => {}
            Some(appetite) => {
                let mut orders = vec![order.clone()];
                orders.extend(attempt.ahead(source, appetite));
                if let Some(record) = self.runner.run_by_crew(orders) {
                    return self.take_in(record, &Scheduling::Follow(order));
                }
            }
            // A search that has gone on for long is likely to go on.
            None => {
                let runs_left = runs.max(attempt.windows.left() as u64);
                self.runner.sandbox.expect_runs(runs_left);
            }
        }
        self.try_run(&Scheduling::Follow(order))
    }

    /// Takes in the run that has just passed, whose schedule had `depth` preemptions.
    fn learn(
        &self,
        attempt: &mut Attempt,
        explore: &Explore,
        source: Source,
        depth: u32,
    ) -> Result<(), Fault> {
        let record = &self.tally.last;
        let trace = &record.trace;
        if trace.has_strays {
            return Err(coverage::strays());
        }
        attempt.coverage.add(record);
        attempt.has_had_choice |= trace.steps.iter().any(Step::was_choice);
        for (sql, why) in &trace.unreduced {
            self.explain(attempt, || {
                format!("`{}` is not reduced: {why}", shorten(sql, 60))
            });
        }
        if trace.steps.iter().any(|step| is_extra_stop(step.manner)) {
            return Ok(());
        }
        if let Some(why) = trace.unreducible.filter(|_| attempt.search.trust().reduces) {
            self.explain(attempt, || format!("no step is reduced: {why}"));
            attempt.distrust(Trust::new(false), explore);
            return Ok(());
        }
        let steps = choices(&trace.steps);
        attempt.windows.note(&steps);
        let course = match source {
            Source::Search => attempt.search.learn(&steps, &trace.ordinary),
            Source::Windows => attempt
                .search
                .observe(&steps, &trace.ordinary)
                .map(|()| Course::Kept),
        };
        let doubts = &mut attempt.coverage.doubts;
        match course {
            Err(mispredicted) => {
                let (trust, loss) = attempt.search.trust().after(&mispredicted);
                let name = record.story.cast.name(mispredicted.actor);
                self.explain(attempt, || explain_loss(loss, name));
                attempt.distrust(trust, explore);
            }
            Ok(Course::Kept) => {}
            Ok(Course::LeftByServer) => {
                doubts.insert(Doubt::ServerChoice);
            }
            // A doubt that is already known may be why.
            Ok(Course::LeftByProgram)
                if depth <= explore.preemptions
                    && doubts.iter().all(|doubt| *doubt == Doubt::Unrepeatable) =>
            {
                return Err(coverage::unrepeatable());
            }
            Ok(Course::LeftByProgram) => {
                doubts.insert(Doubt::Unrepeatable);
            }
        }
        Ok(())
    }
}

fn explain_loss(loss: Loss, actor: &str) -> String {
    let lost = match loss {
        Loss::Parking => "waits for locks are not reduced".into(),
        Loss::Lanes => "the concurrent steps of one actor are not reduced".into(),
        Loss::Actor => format!("the steps of `{actor}` are not reduced"),
        Loss::Everything => "no step is reduced".into(),
    };
    format!("{lost}: a step of `{actor}` depends on more than its tables")
}

/// Why an exploration in which every run passed has not done what its test says.
fn why_not_covered(attempt: &Attempt, explore: &Explore) -> Option<Fault> {
    if let Some(fault) = attempt.coverage.fault_with_no_point() {
        return Some(fault);
    }
    if !attempt.has_had_choice {
        return Some(Fault::misuse(
            "the exploration had nothing to reorder: there were never two steps to choose from",
            "Spawn at least two actors before awaiting either, and have each use its own pool or \
             URL.",
        ));
    }
    attempt
        .coverage
        .why_not_all()
        .filter(|_| explore.preemptions == u32::MAX)
}

fn found_in(mut found: Box<Found>, test: &str, pair: Pair, run: u64) -> Box<Found> {
    if found.trace.has_strays {
        found.fault.advice.push(coverage::STRAYS.into());
    }
    if found.trace.steps.is_empty() {
        return found;
    }
    let mut token = Token::new(test, &found.trace.steps);
    token.holds_starts = found.trace.holds_starts;
    token.pair = pair;
    found.token = Some(token);
    let steps = choices(&found.trace.steps);
    let mut cost = count(preemptions(&steps) as u64, "preemption");
    let faults = steps.iter().filter(|step| step.made().is_injection());
    if let faults @ 1.. = faults.count() {
        cost += &format!(" and {}", count(faults as u64, "fault"));
    }
    found.noting(format!(
        "Found in run {run} of the exploration, in an order with {cost}. To run that order \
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
