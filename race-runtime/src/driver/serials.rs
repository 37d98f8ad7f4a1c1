//! The serial orders of a test's tasks, and what each is known to end in.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::verdict::Found;
use crate::core::{Lessons, Order, Scheduling, Serial};
use crate::outcome::{Fate, Pattern, TaskName};
use crate::report::{Blame, Fault};
use crate::run::{Record, Rerun, Runner};

/// Those of seven tasks.
const MAX_ORDERS: usize = 5040;

/// The tasks that are to have no effect.
pub(super) type Skipped = BTreeMap<TaskName, Fate>;

/// Each serial order that has an end.
#[derive(Default)]
pub(super) struct Serials {
    by_skipped: BTreeMap<Skipped, Vec<SerialOrder>>,
    /// Their runs wait in other places than the exploration's, so each has its own lessons.
    lessons: Option<Lessons>,
}

pub(super) struct SerialOrder {
    plan: Serial,
    pub tasks: Vec<TaskName>,
    pub rerun: Option<Arc<Rerun>>,
    /// Several, if its runs differ in more than values.
    pub patterns: Vec<Pattern>,
    /// Its run with shifted ids, once that has been tried.
    shifted: Option<Option<Pattern>>,
}

/// The choices of the next order, given how many there were to choose from in this one.
fn next_choices(choices: &[usize], widths: &[usize]) -> Option<Vec<usize>> {
    let choice = |at: usize| choices.get(at).copied().unwrap_or(0);
    let last = (0..widths.len()).rfind(|at| choice(*at) + 1 < widths[*at])?;
    Some((0..last).map(choice).chain([choice(last) + 1]).collect())
}

fn too_many() -> Box<Found> {
    let what = format!("the tasks have more than {MAX_ORDERS} serial orders");
    Fault::misuse(what, "Spawn at most 7 tasks at once, or use `pairs`.").into()
}

fn none_left(record: Record) -> Box<Found> {
    let why = record.fault.map(|fault| fault.what).unwrap_or_default();
    let fault = Fault::misuse(
        format!(
            "`linearizable` has nothing to compare with: in no serial order do the tasks get to their end\nIn the last, {why}"
        ),
        "Each task must be able to run to its end before the next starts. Start one that serves the \
         others with `background`, or use `explore` and assertions.",
    );
    Found::new(fault, record.story)
}

/// A task that cannot work at all would end alike in every order.
fn always_broken(orders: &[SerialOrder]) -> Option<Fault> {
    let broken = || orders.iter().map(|own| &own.patterns[0].outcome.broken);
    let is_always = |(task, _): &(&TaskName, _)| broken().all(|own| own.contains_key(*task));
    let (task, message) = broken().next()?.iter().find(is_always)?;
    Some(Fault::misuse(
        format!(
            "`{}` dies of invalid SQL in every serial order: {message}",
            task.actor
        ),
        "It cannot race with anything. Correct the statement, or give the test the schema that it needs.",
    ))
}

/// It is not counted among the test's runs, since how many are needed may depend on the time of day.
fn run(runner: &mut Runner, lessons: &mut Option<Lessons>, plan: Serial) -> Record {
    let own = lessons.get_or_insert_with(|| runner.lessons.clone());
    std::mem::swap(own, &mut runner.lessons);
    let runs = runner.runs;
    let scheduling = Scheduling::Follow(Order::Serial(plan));
    let mut record = runner.run(&scheduling);
    while record.void.is_some() {
        record = runner.run(&scheduling);
    }
    runner.runs = runs;
    std::mem::swap(own, &mut runner.lessons);
    record
}

impl Serials {
    pub fn of(&self, skipped: &Skipped) -> &[SerialOrder] {
        self.by_skipped.get(skipped).map_or(&[], Vec::as_slice)
    }

    /// Runs each order without these tasks, unless that has been done.
    pub fn find(&mut self, runner: &mut Runner, skipped: &Skipped) -> Result<(), Box<Found>> {
        if self.by_skipped.contains_key(skipped) {
            return Ok(());
        }
        let mut orders = Vec::new();
        let mut next = Some(Vec::new());
        let mut last = Record::default();
        let mut count = 0;
        while let Some(choices) = next {
            let plan = Serial {
                choices,
                skipped: skipped.clone(),
                shifted: None,
            };
            last = run(runner, &mut self.lessons, plan.clone());
            let widths = &last.course.widths;
            count += 1;
            if widths
                .iter()
                .fold(1, |all: usize, own| all.saturating_mul(*own))
                .max(count)
                > MAX_ORDERS
            {
                return Err(too_many());
            }
            next = next_choices(&plan.choices, widths);
            // Without some of its tasks, the test is not the one that was written.
            if let Some(fault) = last
                .fault
                .take_if(|fault| fault.blame == Blame::User && skipped.is_empty())
            {
                return Err(Found::of_run(fault, last));
            }
            orders.extend(last.outcome.take().map(|outcome| SerialOrder {
                plan,
                tasks: last.course.tasks.clone(),
                rerun: last.rerun.clone(),
                patterns: vec![Pattern::new(outcome)],
                shifted: None,
            }));
        }
        if orders.is_empty() && skipped.is_empty() {
            return Err(none_left(last));
        }
        if let Some(fault) = always_broken(&orders).filter(|_| skipped.is_empty()) {
            return Err(Found::new(fault, last.story));
        }
        self.by_skipped.insert(skipped.clone(), orders);
        Ok(())
    }

    /// Runs one of them again, to see what varies. The first time, it finds the ids too.
    pub fn calibrate(&mut self, runner: &mut Runner, skipped: &Skipped, at: usize) {
        let order = &mut self
            .by_skipped
            .get_mut(skipped)
            .expect("they have been found")[at];
        let mut outcome_of = |plan| {
            run(runner, &mut self.lessons, plan)
                .outcome
                .map(Pattern::new)
        };
        if let Some(again) = outcome_of(order.plan.clone()) {
            let mut is_known = false;
            for pattern in &mut order.patterns {
                is_known |= pattern.learn_noise(&again);
            }
            if !is_known {
                order.patterns.push(again);
            }
        }
        let shifted = order.shifted.get_or_insert_with(|| {
            outcome_of(Serial {
                shifted: Some(order.patterns[0].outcome.written.clone()),
                ..order.plan.clone()
            })
        });
        if let Some(shifted) = shifted {
            for pattern in &mut order.patterns {
                pattern.learn_ids(shifted);
            }
        }
    }
}
