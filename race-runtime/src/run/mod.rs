//! One run of a test's body on a clean database: the core, the proxy and the executor, put
//! together.

mod changed_rows;
mod changes;
mod crew;
mod runner;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

pub(crate) use crew::Crew;
pub(crate) use runner::Runner;

use crate::api::Context;
use crate::core::{Config, Course, Findings, Halt, Lessons, Outcome, Run, Scheduling, Trace, Void};
use crate::engine::{Dialect, Guard};
use crate::error::{Error, Result};
use crate::exec::{self, Finding, Sourcing, Watchdog};
use crate::hub::Hub;
use crate::ids::Pair;
use crate::outcome;
use crate::proxy::{Guards, Listener, Proxy, RowStop};
use crate::report::{Blame, Fault, Story, shorten};
use crate::sandbox::Database;
use crate::sql::Usage;
use crate::sys::threads::Lineage;

/// How much longer than the test's timeout the server waits before it gives up on a statement.
const SERVER_MARGIN: Duration = Duration::from_secs(10);

/// A test's body or `prepare` function, without its types. An error is the text of its `Err`.
pub(crate) type Body<'a> = dyn Fn(Arc<Context>) -> LocalBoxFuture<'a, Result<(), String>> + 'a;

#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub name: &'a str,
    pub dialect: &'static dyn Dialect,
    pub body: &'a Body<'a>,
    pub prepare: Option<&'a Body<'a>>,
    pub guards: &'a [Guard],
    pub tries_all_guards: bool,
    /// If outcomes are compared: the tables and columns that are left out.
    pub linearizable: Option<&'a [String]>,
    pub pool_size: u32,
    pub timeout: Duration,
    pub multi_thread: bool,
    pub trace: bool,
    /// If each statement gets the calls that sent it, which takes time.
    pub sources: Option<Sourcing>,
}

/// What runs differ in, besides their order.
#[derive(Clone, PartialEq)]
pub(crate) struct Variant {
    pub guarding: Guarding,
    pub pair: Pair,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Guarding {
    /// The sites of these are noted.
    Find(Arc<[Guard]>),
    /// It has a site, and is taken out there.
    Remove(Guard),
}

/// All that it takes to make a run again.
pub(crate) struct Rerun {
    scheduling: Scheduling,
    variant: Variant,
    lessons: Lessons,
}

/// What came of a run.
#[derive(Default)]
pub(crate) struct Record {
    pub fault: Option<Fault>,
    /// If so, the rest means nothing.
    pub void: Option<Void>,
    pub story: Story,
    pub trace: Trace,
    pub findings: Findings,
    /// If outcomes are compared, and the run has passed.
    pub outcome: Option<outcome::Outcome>,
    pub course: Course,
    /// For the guard that was removed, or else for each that was looked for.
    pub guards: Vec<Usage>,
    /// What the user should know, whatever the verdict.
    pub remarks: Vec<String>,
    pub rerun: Option<Arc<Rerun>>,
}

/// Where a run takes place.
#[derive(Clone, Copy)]
struct Venue<'a> {
    database: &'a Arc<Database>,
    listener: &'a Arc<Listener>,
    lineage: &'a Lineage,
    pair: Pair,
}

impl Plan<'_> {
    fn server_timeout(&self) -> Duration {
        self.timeout.saturating_add(SERVER_MARGIN)
    }
}

fn perform(
    plan: Plan,
    venue: Venue,
    scheduling: Scheduling,
    guards: Guards,
    lessons: &mut Lessons,
) -> Result<Record> {
    if tokio::runtime::Handle::try_current().is_ok() {
        return Err(Error::new(
            "a race test makes its own tokio runtime, and cannot start inside another",
        )
        .fix("Use `#[race_test]` or a plain `#[test]` in place of `#[tokio::test]`."));
    }
    let database = venue.database;
    let config = Config {
        syntax: database.dialect().about().syntax,
        reader: database.dialect(),
        pool_size: plan.pool_size,
        timeout: plan.timeout,
        is_multi_thread: plan.multi_thread,
        has_outcome: plan.linearizable.is_some(),
    };
    let stopped_sql = match &scheduling {
        Scheduling::Follow(order) => order.stopped_sql(),
        Scheduling::Free | Scheduling::Jitter(_) => None,
    };
    let mut missed_point = None;
    let mut row_stop = None;
    if let Some(sql) = stopped_sql {
        match RowStop::install(database, sql)? {
            Ok(stop) => row_stop = Some(Arc::new(stop)),
            Err(why) => {
                let sql = shorten(sql, 60);
                missed_point = Some(format!("`{sql}` was not stopped between its rows: {why}"));
            }
        }
    }
    let hub = Hub::new(Run::new(config, scheduling, lessons.clone()))?;
    let proxy = Proxy::open(
        &hub,
        database,
        venue.listener,
        plan.server_timeout(),
        guards,
        row_stop.clone(),
    );
    let finding = plan.sources.map(|how| Finding::start(&hub, &proxy, how));
    if plan.multi_thread {
        proxy.expect_blocking_clients();
    }
    let watchdog = Watchdog::new(&hub, &proxy, plan.name);
    let returned = |error| Fault::new(Blame::User, format!("the test returned an error: {error}"));
    let body = (plan.body)(Context::new(&hub, &proxy, plan.pool_size, venue.pair));
    let body = body.map(move |result| result.map(|()| String::new()).map_err(returned));
    exec::execute(&hub, &proxy, &watchdog, venue.lineage, Box::pin(body))?;
    drop(finding);
    drop(watchdog);
    database.settle();
    let removed = row_stop.map_or(Ok(()), |stop| stop.remove());

    let outcome = hub.run().change(Run::conclude);
    let mut record = record(outcome, database, lessons);
    record.findings.missed_points.extend(missed_point);
    if let Err(error) = removed {
        let error = error.context("cannot remove the trigger that stops a statement between rows");
        record.fault.get_or_insert(error.into());
    }
    if let Some(outcome) = &record.outcome {
        database
            .dialect()
            .unshift_ids(&mut database.own(), &outcome.ranges)?;
    }
    if record.fault.is_some() || hub.has_lost_connection() {
        check_server(&mut record.fault, database);
    }
    match proxy.sessions.guards.finish(database) {
        Ok(guards) => record.guards = guards,
        Err(error) => {
            record.fault = Some(error.context("cannot ask the server about a guard").into())
        }
    }
    Ok(record)
}

fn record(outcome: Outcome, database: &Database, lessons: &mut Lessons) -> Record {
    *lessons = outcome.lessons;
    let mut record = Record {
        story: outcome.story,
        trace: outcome.trace,
        findings: outcome.findings,
        outcome: outcome.compared,
        course: outcome.course,
        ..Record::default()
    };
    match outcome.halt {
        Some(Halt::Void(void)) => record.void = Some(void),
        Some(Halt::Failed(fault)) => record.fault = Some(explain_closed_pool(fault)),
        None if record.findings.unanswered.is_empty() => {}
        None => {
            let names = record
                .story
                .cast
                .list(&Vec::from_iter(record.findings.unanswered.iter().copied()));
            record.remarks.push(format!(
                "A task of {names} was cancelled while it waited for a stub's answer, so the rest \
                 of it did not run."
            ));
        }
    }
    if record.findings.has_deadlocked {
        record
            .remarks
            .extend(database.server_info.slow_deadlocks.clone());
    }
    record
}

fn explain_closed_pool(fault: Fault) -> Fault {
    if ["closed pool", "PoolClosed"]
        .iter()
        .any(|text| fault.what.contains(text))
    {
        fault.advise(
            "A run's pools are closed when it ends, so one cannot be kept in a static from an \
             earlier test or run.",
        )
    } else {
        fault
    }
}

/// Whatever a test makes of a server that has gone, it is not the test's own failure, and not a
/// pass.
fn check_server(fault: &mut Option<Fault>, database: &Database) {
    let Err(error) = database.own().execute("SELECT 1") else {
        return;
    };
    let what = format!(
        "the connection to the server was lost during the test: {}",
        error.cause
    );
    let mut lost = Fault::misuse(
        what,
        "The server restarted or ended its connections. Run the test again.",
    );
    if let Some(own) = fault {
        lost = lost.advise(format!("Because of it, {}", own.what));
    }
    *fault = Some(lost);
}
