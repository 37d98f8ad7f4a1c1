//! Gives each run of one test a clean database.

use std::sync::Arc;
use std::time::Duration;

use super::{Plan, Policy, Record, arm_guards, perform};
use crate::engine::Guard;
use crate::error::{Error, Result};
use crate::report;
use crate::sandbox::{Database, Sandbox};
use crate::tap::{Guards, Porch};

/// `prepare` runs migrations, which the test's timeout is not meant for.
const PREPARE: Duration = Duration::from_secs(600);

pub(crate) struct Runner<'a> {
    pub plan: Plan<'a>,
    pub sandbox: Sandbox,
    porch: Option<Porch>,
    /// How often the body has run.
    pub runs: u64,
}

impl<'a> Runner<'a> {
    pub fn new(plan: Plan<'a>, sandbox: Sandbox) -> Self {
        Self { plan, sandbox, porch: None, runs: 0 }
    }

    /// Runs the body once, without `guard` if one is given.
    pub fn run(&mut self, policy: Policy, guard: Option<&Guard>) -> Record {
        self.try_run(policy, guard).unwrap_or_else(|error| Record { fault: Some(error.into()), ..Record::default() })
    }

    fn try_run(&mut self, policy: Policy, guard: Option<&Guard>) -> Result<Record> {
        let plan = self.plan;
        let (database, rebuilt) = self.sandbox.clean(&|database| prepare(plan, database))?;
        if let Some(why) = rebuilt.filter(|_| plan.trace) {
            println!("race-test: built database {} anew, because {why}", database.name);
        }
        let porch = self.porch.take().map_or_else(|| Porch::new(&database), Ok)?;
        let guards = arm_guards(&plan, &database, guard)?;
        self.runs += 1;
        let record = perform(plan, &database, self.porch.insert(porch), policy, guards)?;
        if plan.trace && record.fault.is_none() {
            println!("race-test: run {} of {} passed\n{}\n", self.runs, plan.name, record.story.table());
        }
        Ok(record)
    }
}

fn prepare(plan: Plan, database: &Arc<Database>) -> Result<()> {
    let Some(body) = plan.prepare else { return Ok(()) };
    let plan = Plan { body, timeout: plan.timeout.max(PREPARE), ..plan };
    let Record { fault: Some(fault), story, .. } =
        perform(plan, database, &Porch::new(database)?, Policy::Free, Guards::default())?
    else {
        return Ok(());
    };
    Err(Error::new(format!("`prepare` failed, so the test did not run: {}", report::render(&fault, &story, &[]))))
}
