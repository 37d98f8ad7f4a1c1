//! Runs the body once for each order of the actors' statements.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use super::Driver;
use super::verdict::{Found, Summary, Verdict};
use crate::report::{Fault, count};
use crate::run::{Follow, Paces, Policy};
use crate::search::{Search, Token, free_orders, preemptions};

/// The most runs that an exploration makes, and the most steps of orders that it keeps in memory.
const MOST_RUNS: u64 = 1_000_000;
const MOST_STEPS: usize = 5_000_000;
/// A search that is plainly too large gets this many runs to find a failure first.
const SAMPLE: u64 = 50;
/// How often the search starts again because it has learnt that an actor sleeps.
const MOST_RESTARTS: u32 = 20;

/// How far `explore` searches.
///
/// By default it covers every order with up to 2 preemptions, and then deeper ones until it has made 1,000 runs.
/// A preemption is a switch away from an actor that could have gone on.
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
        Self { preemptions: 2, schedules: 1000, reduce: true }
    }
}

impl Explore {
    /// Covers every order, however many there are.
    pub fn all() -> Self {
        Self::default().preemptions(u32::MAX)
    }

    /// Always covers every order with up to `n` preemptions.
    pub fn preemptions(self, n: u32) -> Self {
        Self { preemptions: n, ..self }
    }

    /// Goes on to orders with more preemptions until `n` runs have been made. It never cuts the bound short.
    pub fn schedules(self, n: u64) -> Self {
        Self { schedules: n, ..self }
    }

    /// Whether orders that are equivalent to one already run are skipped. They are by default.
    pub fn reduce(self, on: bool) -> Self {
        Self { reduce: on, ..self }
    }
}

impl Driver<'_> {
    pub(super) fn explore(&mut self, explore: &Explore) -> Verdict {
        let (name, mut progress, are_shown) = (self.runner.plan.name, Progress::new(), Cell::new(None));
        let (mut reduce, mut paces, mut doubts) = (explore.reduce, Paces::default(), BTreeSet::new());
        let (mut search, mut runs, mut restarts, mut had_choice) = (Search::new(reduce), 0, 0, false);
        let covered = loop {
            let Some(schedule) = search.next(MOST_STEPS) else { break None };
            if schedule.preemptions > explore.preemptions && runs >= explore.schedules {
                break Some(schedule.preemptions - 1);
            }
            if runs >= MOST_RUNS || runs == SAMPLE && free_orders(&self.tally.last.trace.steps) > MOST_RUNS {
                return Err(too_large(runs));
            }
            runs += 1;
            progress.show(name, runs, schedule.preemptions);
            let holds_starts = paces.holds_starts;
            // Without reduction, nothing is taken on trust.
            let answers = if reduce { &schedule.answers[..] } else { &[] };
            let follow = Follow {
                answers,
                footprints: reduce.then_some(&are_shown),
                ..Follow::only(&schedule.lanes, &mut paces)
            };
            self.run(Policy::Follow(follow)).map_err(|found| found_in(found, name, runs, holds_starts))?;

            let trace = &self.tally.last.trace;
            had_choice |= trace.steps.iter().any(|step| step.enabled.len() > 1);
            doubts.extend(&trace.doubts);
            let is_revised = std::mem::take(&mut paces.revised);
            if std::mem::take(&mut paces.wants_rerun) && !is_revised {
                continue;
            }
            let is_blind = reduce && (trace.tangled || !is_revised && search.learn(&trace.steps).is_err());
            if is_blind || is_revised && restarts < MOST_RESTARTS {
                (reduce, restarts) = (reduce && !is_blind, restarts + 1);
                search = Search::new(reduce);
            } else if !reduce {
                doubts.extend(is_revised.then_some("an actor came back later than it was waited for"));
                let _ = search.learn(&trace.steps);
            }
        };
        if search.size() > MOST_STEPS {
            return Err(too_large(runs));
        }
        if !had_choice {
            let fault = Fault::misuse(
                "the exploration had nothing to reorder: there were never two steps to choose from",
                "Spawn at least two actors before awaiting either, and have each use its own pool or URL.",
            );
            return Err(Found::new(fault, std::mem::take(&mut self.tally.last.story)));
        }
        doubts.extend(search.strayed.then_some("a run left its schedule, by the server's choice or the code's own"));
        Ok(summary(runs, covered, &doubts))
    }
}

fn found_in(mut found: Box<Found>, test: &str, run: u64, holds_starts: bool) -> Box<Found> {
    if found.steps.is_empty() {
        return found;
    }
    found.token.insert(Token::new(test, &found.steps)).holds_starts = holds_starts;
    let preemptions = count(preemptions(&found.steps) as u64, "preemption");
    found.noting(format!(
        "Found in run {run} of the exploration, in an order with {preemptions}. To run that order alone:"
    ))
}

fn too_large(runs: u64) -> Box<Found> {
    let what = format!(
        "the exploration is too large: it stopped after {}, with more orders left than its limit allows",
        count(runs, "run")
    );
    let fix = format!(
        "The limit is {MOST_RUNS} runs, or {MOST_STEPS} steps in memory. Use fewer actors or statements, lower `preemptions`, or use `stress`."
    );
    Fault::misuse(what, fix).into()
}

fn summary(runs: u64, covered: Option<u32>, doubts: &BTreeSet<&str>) -> Summary {
    let (runs, is_exhaustive) = (count(runs, "run"), covered.is_none() && doubts.is_empty());
    let mut lines = vec![match covered {
        None if is_exhaustive => format!("Explored every order of the actors' statements, in {runs}."),
        None => format!("Explored every order that was found, in {runs}."),
        Some(most) => format!(
            "Explored every order with up to {}, in {runs}. Not exhaustive: deeper orders remain.",
            count(most.into(), "preemption")
        ),
    }];
    lines.extend(doubts.iter().map(|doubt| format!("Not exhaustive: {doubt}.")));
    lines.push(
        "Whole statements were ordered, so a race inside one statement or stored function is out of sight: use `stress` for that. \
         Actors are assumed to share no hidden memory, and not to depend on the order of now()."
            .into(),
    );
    Summary { runs: 0, is_exhaustive, lines }
}

/// A line on the terminal that is rewritten while a long exploration goes on. libtest does not capture it.
struct Progress {
    due: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    fn new() -> Self {
        Self { due: std::io::stderr().is_terminal().then(|| Instant::now() + Duration::from_secs(1)), is_shown: false }
    }

    fn show(&mut self, test: &str, run: u64, preemptions: u32) {
        if let Some(due) = self.due.as_mut().filter(|due| **due < Instant::now()) {
            let (test, depth) = (crate::report::shorten(test, 40), count(preemptions.into(), "preemption"));
            let _ = write!(std::io::stderr(), "\r\x1b[Kexploring {test}: run {run}, at {depth}");
            (*due, self.is_shown) = (Instant::now() + Duration::from_millis(200), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
