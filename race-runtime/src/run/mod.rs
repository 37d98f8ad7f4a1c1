//! One run of a test's body on a clean database, from its runtime to its ending.

mod ending;
mod footprints;
mod idle;
mod lookout;
mod pace;
mod scheduler;
mod supervisor;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join};
use tokio::task::LocalSet;

pub(crate) use pace::Paces;
pub(crate) use scheduler::{Follow, Trace};

use crate::api::Context;
use crate::engine::{Guard, Removal, Status};
use crate::error::{Error, Result};
use crate::harness::poll_until;
use crate::report::{self, Blame, Fault, Story};
use crate::sandbox::{Database, Sandbox};
use crate::stage::{BODY, Invalid, Sometimes, Stage, Task, Tracked};
use crate::tap::{Porch, Tap};
use idle::{Idle, Parking};
use scheduler::Scheduler;
use supervisor::Supervisor;
use watchdog::Watched;

/// `prepare` runs migrations, which the test's timeout is not meant for.
const PREPARE: Duration = Duration::from_secs(600);
/// How much longer than the test's timeout the server waits before it gives up on a statement.
const BACKSTOP: Duration = Duration::from_secs(10);

/// A test's body or `prepare` function, without its types. An error is the text of its `Err`.
pub(crate) type Body<'a> = dyn Fn(Arc<Context>) -> LocalBoxFuture<'a, Result<(), String>> + 'a;

#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub name: &'a str,
    pub body: &'a Body<'a>,
    pub prepare: Option<&'a Body<'a>>,
    pub pool_size: u32,
    pub timeout: Duration,
    pub multi_thread: bool,
    pub trace: bool,
}

/// Who decides when a step goes.
pub(crate) enum Policy<'a> {
    Free,
    /// All start together, and then run free with jitter from this seed.
    Jitter(u64),
    Follow(Follow<'a>),
}

#[derive(Default)]
pub(crate) struct Record {
    pub fault: Option<Fault>,
    pub story: Story,
    pub trace: Trace,
    pub sometimes: Sometimes,
    pub invalid: Invalid,
    pub guard_used: bool,
    /// What the user should know, whatever the verdict.
    pub remarks: Vec<String>,
}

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
        let removal = guard.map(|guard| remove(&database, guard, plan.timeout)).transpose()?;
        self.runs += 1;
        let record = perform(plan, &database, self.porch.insert(porch), policy, removal)?;
        if plan.trace && record.fault.is_none() {
            println!("race-test: run {} of {} passed\n{}\n", self.runs, plan.name, record.story.table());
        }
        Ok(record)
    }
}

fn prepare(plan: Plan, database: &Arc<Database>) -> Result<()> {
    let Some(body) = plan.prepare else { return Ok(()) };
    let plan = Plan { body, timeout: plan.timeout.max(PREPARE), ..plan };
    let Record { fault: Some(fault), story, .. } = perform(plan, database, &Porch::new(database)?, Policy::Free, None)?
    else {
        return Ok(());
    };
    Err(Error::new(format!("`prepare` failed, so the test did not run: {}", report::render(&fault, &story, &[]))))
}

fn remove(database: &Database, guard: &Guard, timeout: Duration) -> Result<Removal> {
    let (dialect, backstop) = (database.dialect(), timeout.saturating_add(BACKSTOP));
    let mut link = database.take_link(&dialect.script_profile(), backstop)?;
    let removal = dialect.remove_guard(&mut link, guard);
    database.give_back(link, Status { at_rest: true, ..Status::default() }, true, backstop, true);
    if removal.as_ref().map_or(true, |removal| removal.soils_database) {
        database.spoil()?;
    }
    removal
}

fn perform(
    plan: Plan,
    database: &Arc<Database>,
    porch: &Porch,
    policy: Policy,
    removal: Option<Removal>,
) -> Result<Record> {
    if tokio::runtime::Handle::try_current().is_ok() {
        return Err(Error::new("a race test makes its own tokio runtime, and cannot start inside another")
            .fix("Use `#[race_test]` or a plain `#[test]` in place of `#[tokio::test]`."));
    }
    let (stage, parking, local) = (Stage::new(database.dialect().about().syntax), Parking::default(), LocalSet::new());
    let runtime = parking.runtime(plan.multi_thread)?;
    let entered = (runtime.enter(), local.enter());
    let tap = Tap::open(&stage, database, porch, plan.timeout.saturating_add(BACKSTOP), removal)?;
    let context = Context::new(tap.clone(), plan.pool_size, plan.multi_thread);
    let watched = Watched::new(&tap, plan.name, plan.timeout, plan.pool_size);

    let mut supervisor = Supervisor::new(&tap, Idle::new((!plan.multi_thread).then_some(parking)), &watched);
    stage.state().will_hold = !matches!(policy, Policy::Free);
    match policy {
        Policy::Free => {}
        Policy::Jitter(seed) => supervisor.jitter = Some(fastrand::Rng::with_seed(seed)),
        Policy::Follow(follow) => {
            stage.state().holds_starts = follow.paces.holds_starts;
            supervisor.scheduler = Some(Scheduler::new(follow, database));
        }
    }
    stage.state().add_task(BODY, false);
    let returned = |error| Fault::new(Blame::User, format!("the test returned an error: {error}"));
    let body = (plan.body)(context.clone()).map(|result| result.map(|()| String::new()).map_err(returned));
    let supervise = async {
        supervisor
            .until(|state| {
                if watched.is_overdue() && state.tasks[BODY].end.is_none() {
                    state.fail(ending::timed_out(state, plan.timeout));
                }
                state.fault.is_some() || state.tasks[BODY].end.is_some()
            })
            .await;
        stage.state().tasks[BODY].cancel();
        ending::finish_tasks(&mut supervisor, plan.pool_size).await;
    };
    runtime.block_on(local.run_until(join(Tracked::new(&stage, BODY, Box::pin(body)), supervise)));

    let trace = supervisor.scheduler.take().map(|scheduler| scheduler.finish(&mut stage.state())).unwrap_or_default();
    drop(supervisor);
    ending::cut_connections(&tap);
    context.close_pools();
    let (in_runtime, in_local) = entered;
    drop(in_local);
    drop(local);
    drop(in_runtime);
    runtime.shutdown_timeout(if plan.multi_thread { Duration::from_secs(1) } else { Duration::ZERO });
    drop(watched);
    poll_until(BACKSTOP, || Ok(stage.state().conns.is_empty().then_some(())))?;
    database.settle();
    Ok(conclude(&tap, trace))
}

fn conclude(tap: &Tap, mut trace: Trace) -> Record {
    let (mut state, database) = (tap.stage.state(), &tap.database);
    // Their wakers keep the runtime's descriptors open, and the user's code may keep the stage.
    state.tasks.iter_mut().for_each(Task::forget_waker);
    let mut fault = state.fault.take();
    // Whatever a test makes of a server that has gone, it is not the test's own failure, and not a pass.
    if (fault.is_some() || tap.stage.cut_any.load(Ordering::Relaxed))
        && let Err(error) = database.own().execute("SELECT 1")
    {
        let what = format!("the connection to the server was lost during the test: {}", error.cause);
        let lost = Fault::misuse(what, "The server restarted or ended its connections. Run the test again.");
        fault = Some(fault.iter().fold(lost, |lost, own| lost.advise(format!("Because of it, {}", own.what))));
    }
    if let Some(fault) =
        fault.as_mut().filter(|fault| ["closed pool", "PoolClosed"].iter().any(|text| fault.what.contains(text)))
    {
        fault.advice.push(
            "A run's pools are closed when it ends, so one cannot be kept in a static from an earlier test or run."
                .into(),
        );
    }
    let mut remarks = Vec::from_iter(database.survey.slow_deadlocks.clone().filter(|_| state.deadlocked));
    if fault.is_none() && !state.unfinished.is_empty() {
        let names = report::names(state.unfinished.iter().map(|actor| state.actors[*actor].name.as_str()));
        remarks.push(format!(
            "A task of {names} was cancelled unfinished, so the rest of it did not run. Await it in the body."
        ));
        trace.doubts.insert("a task was cancelled unfinished");
    }
    Record {
        fault,
        story: state.story(),
        trace,
        sometimes: std::mem::take(&mut state.sometimes),
        invalid: std::mem::take(&mut state.invalid),
        guard_used: tap.guard_used(),
        remarks,
    }
}
