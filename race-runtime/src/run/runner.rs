//! Gives each run of one test a clean database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Follow, Plan, Policy, Record, arm_guards, perform};
use crate::engine::Guard;
use crate::error::{Error, Result};
use crate::report::{self, Blame};
use crate::sandbox::{Clean, Database, Sandbox};
use crate::tap::{Guards, Porch};

/// `prepare` runs migrations, which the test's timeout is not meant for.
const PREPARE: Duration = Duration::from_secs(600);

const WAITED_FOR_ANOTHER: &str = "Meanwhile another test of this process could not start, because one of the two \
    needs the server to itself. If this test waits for that one, neither can go on: make them separate tests.";

pub(crate) struct Runner<'a> {
    pub plan: Plan<'a>,
    pub sandbox: Sandbox,
    porch: Option<Porch>,
    /// How often the body has run, void runs apart.
    pub runs: u64,
}

impl<'a> Runner<'a> {
    pub fn new(plan: Plan<'a>, sandbox: Sandbox) -> Self {
        Self { plan, sandbox, porch: None, runs: 0 }
    }

    /// Runs the body once, without `guard` if one is given.
    ///
    /// A run that other tests may have disturbed is void. It is made again once the test has the server to itself.
    pub fn run(&mut self, mut policy: Policy, guard: Option<&Guard>) -> Record {
        loop {
            let error = match self.try_run(reborrow(&mut policy), guard) {
                Ok(record) => return record,
                Err(error) => error,
            };
            if self.plan.trace && error.needs_server_alone() {
                println!("race-test: {} needs the server to itself: {}", self.plan.name, error.cause);
            }
            // This fails for a test that is alone already, so no run is made more than twice.
            if let Err(error) = self.sandbox.go_alone(error) {
                return Record { fault: Some(error.into()), ..Record::default() };
            }
        }
    }

    fn try_run(&mut self, policy: Policy, guard: Option<&Guard>) -> Result<Record> {
        let plan = self.plan;
        let Clean { database, rebuild_reason: rebuilt } = self.sandbox.clean(&|database| prepare(plan, database))?;
        if let Some(why) = rebuilt.filter(|_| plan.trace) {
            println!("race-test: built database {} anew, because {why}", database.name);
        }
        let porch = self.porch.take().map_or_else(|| Porch::new(&database), Ok)?;
        let guards = arm_guards(&plan, &database, guard)?;
        let start = Instant::now();
        let record = perform(plan, &database, self.porch.insert(porch), policy, guards);
        database.check_not_void()?;
        self.runs += 1;
        let mut record = record?;
        match &mut record.fault {
            Some(fault) if fault.blame == Blame::Timeout && database.server.admission.has_held_back_since(start) => {
                fault.advice.push(WAITED_FOR_ANOTHER.into());
            }
            None if plan.trace => {
                println!("race-test: run {} of {} passed\n{}\n", self.runs, plan.name, record.story.table());
            }
            _ => {}
        }
        Ok(record)
    }
}

/// The same policy, for a run that may have to be made again.
fn reborrow<'p>(policy: &'p mut Policy) -> Policy<'p> {
    match policy {
        Policy::Free => Policy::Free,
        Policy::Jitter(seed) => Policy::Jitter(*seed),
        Policy::Follow(follow) => Policy::Follow(Follow { paces: &mut *follow.paces, ..*follow }),
    }
}

fn prepare(plan: Plan, database: &Arc<Database>) -> Result<()> {
    let Some(body) = plan.prepare else { return Ok(()) };
    let plan = Plan { body, timeout: plan.timeout.max(PREPARE), ..plan };
    let record = perform(plan, database, &Porch::new(database)?, Policy::Free, Guards::default())?;
    database.check_not_void()?;
    let Some(fault) = record.fault else { return Ok(()) };
    let report = report::render(&fault, &record.story, &[]);
    Err(Error::new(format!("`prepare` failed, so the test did not run: {report}")))
}
