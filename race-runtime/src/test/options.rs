//! What the builder has collected, and how that becomes a test. Nothing here is generic.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use crate::api::Context;
use crate::driver::{Driver, Explore, Failure, Mode, Summary};
use crate::engine::{Dialect, Guard};
use crate::error::{Error, Result};
use crate::exec::Sourcing;
use crate::report::ordinal;
use crate::run::{Body, Crew, Plan, Runner};
use crate::sandbox::{File, Migrations, Recipe, Sandbox};
use crate::search::Token;
use crate::server::Server;
use crate::settings::{MAX_JOBS, Settings};
use crate::sys::threads::as_chore;

/// A body that several threads may run at once.
pub(super) type SyncBody<'a> =
    dyn Fn(Arc<Context>) -> LocalBoxFuture<'a, Result<(), String>> + Sync + 'a;

type Prepare = dyn Fn(Arc<Context>) -> LocalBoxFuture<'static, Result<(), String>> + Send + Sync;

#[derive(Default)]
pub(super) struct Options {
    pub name: String,
    pub migrations: Option<Source>,
    pub schema: Vec<String>,
    pub prepare: Option<(String, Box<Prepare>)>,
    /// Each with the source file that named it.
    pub fixtures: Vec<(PathBuf, &'static str)>,
    pub pool_size: Option<u32>,
    pub timeout: Option<Duration>,
    pub multi_thread: bool,
    pub has_clock: bool,
    pub stress: Option<u64>,
    pub explore: Option<Explore>,
    pub is_linearizable: bool,
    pub ignored: Vec<String>,
    pub guards: Vec<Guard>,
    pub tries_all_guards: bool,
    pub should_fail: Option<String>,
    pub server: Option<String>,
    pub replay: Option<String>,
    /// Its caller does not look at what the body has done.
    pub ends_in_panic: bool,
}

pub(super) enum Source {
    Folder(PathBuf),
    Usual,
    Migrator(Arc<Migrations>),
}

/// How many threads make the test's runs.
fn jobs(mode: &Mode, settings: &Settings, is_sync: bool) -> Result<usize> {
    let Mode::Explore(explore) = mode else {
        return Ok(1);
    };
    match explore.jobs {
        Some(jobs) if !(1..=MAX_JOBS).contains(&jobs) => {
            Err(Error::new(format!("`jobs` is {jobs}"))
                .fix(format!("Ask for 1 to {MAX_JOBS} threads.")))
        }
        Some(2..) if !is_sync => Err(Error::new("`jobs` needs a body that threads can share")
            .fix("Call `run_parallel` or `try_run_parallel` in place of `run` or `try_run`.")),
        // These two are about the runs of one thread on one database.
        _ if !is_sync || settings.trace || settings.keep => Ok(1),
        jobs => Ok(jobs.or(settings.jobs).unwrap_or(1) as usize),
    }
}

/// It has as much stack as a main thread, which the test's own may be.
fn job_thread() -> std::thread::Builder {
    std::thread::Builder::new()
        .name("race-job".into())
        .stack_size(8 << 20)
}

impl Options {
    /// `sync_body` is the same as `body`, if it can be shared.
    pub fn execute<'a>(
        &'a self,
        dialect: &'static dyn Dialect,
        body: &'a Body<'a>,
        sync_body: Option<&'a SyncBody<'a>>,
    ) -> Result<Summary, Failure> {
        let start = || {
            let settings = Settings::read()?;
            let mode = self.mode(&settings)?;
            let jobs = jobs(&mode, &settings, sync_body.is_some())?;
            let recipe = self.recipe()?;
            let server = Server::find(dialect, self.server.as_deref())?;
            Ok((Sandbox::lease(&server, recipe)?, mode, jobs, settings))
        };
        let (sandbox, mode, jobs, settings) =
            start().map_err(|error| Failure::of(error, &self.name, self.should_fail.is_none()))?;
        let crew = Arc::new(Crew::new(jobs));
        std::thread::scope(|scope| {
            self.with_plan(dialect, body, &settings, |plan| {
                let mut runner = Runner::new(plan, sandbox);
                if let Some(body) = sync_body.filter(|_| jobs > 1) {
                    runner.crew = Some(crew.clone());
                    let (crew, settings) = (&crew, &settings);
                    let work = move || {
                        self.with_plan(dialect, body, settings, |plan| Runner::work_for(crew, plan))
                    };
                    for _ in 0..jobs {
                        // A test gets by with fewer threads.
                        let _ = as_chore(|| job_thread().spawn_scoped(scope, work));
                    }
                }
                Driver::new(runner).test(&mode, self.should_fail.as_deref(), &settings)
            })
        })
    }

    fn with_plan<'a, T>(
        &'a self,
        dialect: &'static dyn Dialect,
        body: &'a Body<'a>,
        settings: &Settings,
        work: impl FnOnce(Plan) -> T,
    ) -> T {
        let prepare = self
            .prepare
            .as_ref()
            .map(|(_, prepare)| move |context| -> LocalBoxFuture<_> { prepare(context) });
        let body = |context| -> LocalBoxFuture<_> { body(context) };
        work(Plan {
            name: &self.name,
            dialect,
            body: &body,
            prepare: prepare.as_ref().map(|prepare| prepare as &Body),
            guards: &self.guards,
            tries_all_guards: self.tries_all_guards,
            linearizable: self.is_linearizable.then_some(&self.ignored),
            pool_size: self.pool_size.unwrap_or(8),
            timeout: settings
                .timeout
                .or(self.timeout)
                .unwrap_or(Duration::from_secs(10)),
            multi_thread: self.multi_thread,
            trace: settings.trace,
            sources: (settings.keep || self.must_run_once(settings)).then_some(Sourcing::InEarnest),
        })
    }

    /// A caller of `try_run` may count on it, so a failing run is not repeated for its report.
    fn must_run_once(&self, settings: &Settings) -> bool {
        !self.ends_in_panic && matches!(self.mode(settings), Ok(Mode::Once))
    }

    fn mode(&self, settings: &Settings) -> Result<Mode> {
        let own = self
            .replay
            .as_deref()
            .map(str::parse::<Token>)
            .transpose()?;
        // `cargo test <name>` may run other tests too, which the token is not for.
        let token = own.or(settings
            .replay
            .as_deref()
            .map(str::parse::<Token>)
            .transpose()?
            .filter(|token| token.is_for(&self.name)));
        let explore = self.explore.or(self.is_linearizable.then(Explore::default));
        let misuses = [
            (
                !self.ignored.is_empty() && !self.is_linearizable,
                "`ignore` has no effect without `linearizable`",
                "Add `linearizable`, or remove `ignore`.",
            ),
            (
                self.pool_size == Some(0),
                "`pool_size` is 0",
                "Allow at least 1 connection.",
            ),
            (
                self.timeout == Some(Duration::ZERO),
                "`timeout` is 0",
                "Give the test some time.",
            ),
            (
                self.stress == Some(0),
                "`stress` is 0, so the test would never run",
                "Ask for at least 1 run.",
            ),
            (
                self.stress.is_some() && explore.is_some(),
                "`stress` and `explore` cannot be used together",
                "Write two tests.",
            ),
            (
                self.multi_thread && (explore.is_some() || token.is_some()),
                "`explore` cannot run on a multi-thread runtime",
                "Remove `multi_thread`, or use `stress`.",
            ),
        ];
        if let Some((_, cause, fix)) = misuses.into_iter().find(|(applies, ..)| *applies) {
            return Err(Error::new(cause).fix(fix));
        }
        Ok(token
            .map(Mode::Replay)
            .or(explore.map(Mode::Explore))
            .or(self.stress.map(Mode::Stress))
            .unwrap_or(Mode::Once))
    }

    fn recipe(&self) -> Result<Recipe> {
        let migrations = match &self.migrations {
            None => None,
            Some(Source::Migrator(migrations)) => Some(migrations.clone()),
            Some(Source::Folder(dir)) => Some(Migrations::read(dir)?),
            Some(Source::Usual) => Migrations::usual()?,
        };
        let binary = || {
            std::env::current_exe()
                .and_then(|path| Ok(format!("{path:?} {:?}", path.metadata()?.modified()?)))
        };
        Ok(Recipe {
            migrations,
            without: None,
            schema: self.schema_files(),
            prepare: self
                .prepare
                .as_ref()
                .map(|(identity, _)| binary().map(|binary| binary + identity))
                .transpose()?,
            fixtures: self
                .fixtures
                .iter()
                .map(|(path, source)| File::fixture(path, source))
                .collect::<Result<_>>()?,
            has_clock: self.has_clock,
        })
    }

    /// Named so that an error says which `schema` call it is in.
    fn schema_files(&self) -> Vec<File> {
        let name = |n| {
            if self.schema.len() == 1 {
                "schema".into()
            } else {
                format!("{} schema", ordinal(n))
            }
        };
        self.schema
            .iter()
            .zip(1..)
            .map(|(sql, n)| File {
                name: name(n),
                sql: sql.clone(),
            })
            .collect()
    }
}
