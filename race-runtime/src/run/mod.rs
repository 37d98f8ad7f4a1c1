//! One run of a test's body on a clean database, from its runtime to its ending.

mod ending;
mod footprints;
mod idle;
mod lookout;
mod pace;
mod runner;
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
pub(crate) use runner::Runner;
pub(crate) use scheduler::{Follow, Trace};

use crate::api::Context;
use crate::engine::Guard;
use crate::error::{Error, Result};
use crate::harness::poll_until;
use crate::report::{self, Blame, Fault, Story};
use crate::sandbox::Database;
use crate::sql::Usage;
use crate::stage::{BODY, Invalid, Sometimes, Stage, Task, Tracked};
use crate::tap::{Guards, Porch, Tap};
use idle::{Idle, Parking};
use scheduler::Scheduler;
use supervisor::Supervisor;
use watchdog::Watched;

/// How much longer than the test's timeout the server waits before it gives up on a statement.
const BACKSTOP: Duration = Duration::from_secs(10);

/// A test's body or `prepare` function, without its types. An error is the text of its `Err`.
pub(crate) type Body<'a> = dyn Fn(Arc<Context>) -> LocalBoxFuture<'a, Result<(), String>> + 'a;

#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub name: &'a str,
    pub body: &'a Body<'a>,
    pub prepare: Option<&'a Body<'a>>,
    pub guards: &'a [Guard],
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
    /// For the guard that was removed, or else for each of the plan's.
    pub guards: Vec<Usage>,
    /// What the user should know, whatever the verdict.
    pub remarks: Vec<String>,
}

fn arm_guards(plan: &Plan, database: &Database, guard: Option<&Guard>) -> Result<Guards> {
    match guard {
        Some(guard) => Guards::without(guard, database, plan.timeout.saturating_add(BACKSTOP)),
        None => Guards::looking_for(plan.guards, database),
    }
}

fn perform(plan: Plan, database: &Arc<Database>, porch: &Porch, policy: Policy, guards: Guards) -> Result<Record> {
    if tokio::runtime::Handle::try_current().is_ok() {
        return Err(Error::new("a race test makes its own tokio runtime, and cannot start inside another")
            .fix("Use `#[race_test]` or a plain `#[test]` in place of `#[tokio::test]`."));
    }
    let (stage, parking, local) = (Stage::new(database.dialect().about().syntax), Parking::default(), LocalSet::new());
    let runtime = parking.runtime(plan.multi_thread)?;
    let entered = (runtime.enter(), local.enter());
    let tap = Tap::open(&stage, database, porch, plan.timeout.saturating_add(BACKSTOP), guards)?;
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
    let mut record = conclude(&tap, trace);
    match tap.guards.finish(database) {
        Ok(guards) => record.guards = guards,
        Err(error) => record.fault = Some(error.context("cannot ask the server about a guard").into()),
    }
    Ok(record)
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
    let mut remarks = Vec::from_iter(database.server_info.slow_deadlocks.clone().filter(|_| state.deadlocked));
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
        guards: Vec::new(),
        remarks,
    }
}
