//! The builder that the attribute expands to.

use std::any::TypeId;
use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use sqlx::migrate::Migrator;

use crate::api::{Context, Race};
use crate::driver::{Driver, Explore, Failure, Mode, Summary};
use crate::engine::{DefaultEngine, Dialect, Engine, Guard};
use crate::error::{Error, Result};
use crate::harness::secret;
use crate::report::{bounded_debug, ordinal};
use crate::run::{Body, Plan, Runner};
use crate::sandbox::{File, Migrations, Recipe, Sandbox};
use crate::search::Token;
use crate::server::Server;
use crate::settings::Settings;

/// What a test's body may return: `()`, or a `Result` whose `Err` fails the test.
#[diagnostic::on_unimplemented(
    message = "a race test cannot return `{Self}`",
    note = "return `()`, or `Result<(), E>` where `E: Debug`"
)]
pub trait Outcome {
    #[doc(hidden)]
    fn into_result(self) -> Result<(), String>;
}

impl Outcome for () {
    fn into_result(self) -> Result<(), String> {
        Ok(())
    }
}

/// A body that only ever panics has this type.
#[diagnostic::do_not_recommend]
impl Outcome for <fn() -> ! as Returns>::Output {
    fn into_result(self) -> Result<(), String> {
        self
    }
}

#[doc(hidden)]
pub trait Returns {
    type Output;
}

impl<T> Returns for fn() -> T {
    type Output = T;
}

impl<E: Debug> Outcome for Result<(), E> {
    fn into_result(self) -> Result<(), String> {
        self.map_err(|error| describe(&error))
    }
}

fn describe(error: &dyn Debug) -> String {
    // Under RUST_BACKTRACE, anyhow's frames would push the timeline off the screen.
    bounded_debug(error, 10_000)
        .split("\n\nStack backtrace:")
        .next()
        .unwrap_or_default()
        .into()
}

type Prepare = dyn Fn(Arc<Context>) -> LocalBoxFuture<'static, Result<(), String>> + Send + Sync;

/// A race test, built by hand. `#[race_test]` writes one of these.
///
/// ```
/// use race_runtime::{Test, prelude::*};
///
/// let test = Test::<Postgres>::new("a table starts empty").schema("CREATE TABLE jobs (id int)");
/// test.run(async |race| {
///     assert!(sqlx::query("SELECT FROM jobs").fetch_all(race.pool()).await.unwrap().is_empty());
/// });
/// ```
#[must_use = "a test does nothing until it is run"]
pub struct Test<DB: Engine = DefaultEngine> {
    options: Options,
    engine: PhantomData<fn() -> DB>,
}

#[derive(Default)]
struct Options {
    name: String,
    migrations: Option<Source>,
    schema: Vec<String>,
    prepare: Option<(String, Box<Prepare>)>,
    /// Each with the source file that named it.
    fixtures: Vec<(PathBuf, &'static str)>,
    pool_size: Option<u32>,
    timeout: Option<Duration>,
    multi_thread: bool,
    has_clock: bool,
    stress: Option<u64>,
    explore: Option<Explore>,
    guards: Vec<Guard>,
    should_fail: Option<String>,
    server: Option<String>,
    replay: Option<String>,
}

enum Source {
    Folder(PathBuf),
    Usual,
    Migrator(Arc<Migrations>),
}

impl<DB: Engine> Test<DB> {
    /// A test with an empty database. `name` is for reports, and is best the test function's path.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            options: Options {
                name: name.into(),
                ..Options::default()
            },
            engine: PhantomData,
        }
    }

    /// Applies the migrations in `dir`, which is relative to the package's folder. They are read at
    /// run time.
    pub fn migrations(mut self, dir: impl AsRef<Path>) -> Self {
        self.options.migrations = Some(Source::Folder(dir.as_ref().into()));
        self
    }

    /// Applies the migrations where sqlx looks for them, if there are any: `migrations`, unless
    /// `sqlx.toml` says otherwise.
    pub fn default_migrations(mut self) -> Self {
        self.options.migrations = Some(Source::Usual);
        self
    }

    /// Applies the migrations of `migrator`.
    pub fn migrator(mut self, migrator: &Migrator) -> Self {
        self.options.migrations = Some(Source::Migrator(Arc::new(Migrations::of(migrator))));
        self
    }

    /// Runs `sql`, any number of statements, after the migrations.
    pub fn schema(mut self, sql: impl AsRef<str>) -> Self {
        self.options.schema.push(sql.as_ref().into());
        self
    }

    /// Runs `prepare` after the migrations and the schema: once for each test binary and database,
    /// not for each run.
    ///
    /// A closure that captures values may build something else each time, so it runs for each test
    /// that is given it.
    pub fn prepare<R: Outcome, F: AsyncFn(Race<DB>) -> R + Send + Sync + 'static>(
        mut self,
        prepare: F,
    ) -> Self {
        let identity = if size_of::<F>() == 0 {
            format!("{:?}", TypeId::of::<F>())
        } else {
            secret(8)
        };
        let prepare = Arc::new(prepare);
        let erased = move |context| {
            let prepare = prepare.clone();
            Box::pin(async move { prepare(Race::new(context)).await.into_result() })
                as LocalBoxFuture<_>
        };
        self.options.prepare = Some((identity, Box::new(erased)));
        self
    }

    /// Runs an SQL file last. A bare name is `fixtures/<name>.sql` beside the calling source file;
    /// a path is relative to that file, or else to the package's folder.
    #[track_caller]
    pub fn fixture(mut self, path: impl AsRef<Path>) -> Self {
        self.options
            .fixtures
            .push((path.as_ref().into(), Location::caller().file()));
        self
    }

    /// The most connections in `race.pool()`, and in each actor's pool. The default is 8.
    pub fn pool_size(mut self, n: u32) -> Self {
        self.options.pool_size = Some(n);
        self
    }

    /// The ceiling on one run of the body, in real time. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Gives what the application spawns a multi-thread runtime. It cannot be used with `explore`
    /// or a `Clock`.
    pub fn multi_thread(mut self) -> Self {
        self.options.multi_thread = true;
        self
    }

    /// Says that the body will inject a [`Clock`](crate::Clock), so that its database is ready for
    /// one. Otherwise the first run may have to start again.
    pub fn clock(mut self) -> Self {
        self.options.has_clock = true;
        self
    }

    /// Runs the body `n` times, with the actors released together and seeded jitter between their
    /// statements.
    pub fn stress(mut self, n: u64) -> Self {
        self.options.stress = Some(n);
        self
    }

    /// Runs the body once for each order of the actors' statements.
    pub fn explore(mut self, explore: Explore) -> Self {
        self.options.explore = Some(explore);
        self
    }

    /// Requires the test to fail without this lock function, locking clause, isolation level, index
    /// or constraint.
    ///
    /// It is removed at each site in turn. More tokens narrow it to a site, as in `"FROM limits FOR
    /// UPDATE"`.
    pub fn guard(mut self, text: impl AsRef<str>) -> Self {
        self.options.guards.push(Guard::new(text.as_ref(), None));
        self
    }

    /// Requires the test to fail when the SQL tokens `from` are replaced with `to`, at each site in
    /// turn.
    pub fn guard_replace(mut self, from: impl AsRef<str>, to: impl AsRef<str>) -> Self {
        self.options
            .guards
            .push(Guard::new(from.as_ref(), Some(to.as_ref())));
        self
    }

    /// Passes only if the test fails by itself, with `text` in its [message](Failure::message).
    ///
    /// A timeout or a harness error does not count. A complaint about a guard or a `sometimes`
    /// counts only if `text` has some of its words.
    pub fn should_fail(mut self, text: impl AsRef<str>) -> Self {
        self.options.should_fail = Some(text.as_ref().into());
        self
    }

    /// Runs on the server at `url`, whatever the environment says.
    pub fn server(mut self, url: impl AsRef<str>) -> Self {
        self.options.server = Some(url.as_ref().into());
        self
    }

    /// Runs exactly the order that a report printed.
    pub fn replay(mut self, token: impl AsRef<str>) -> Self {
        self.options.replay = Some(token.as_ref().into());
        self
    }

    /// Runs the test.
    ///
    /// # Panics
    ///
    /// With the report, if the test fails.
    #[track_caller]
    pub fn run<R: Outcome>(self, body: impl AsyncFn(Race<DB>) -> R) {
        announce(self.try_run(body));
    }

    /// Runs the test, and returns its verdict.
    pub fn try_run<R: Outcome>(
        self,
        body: impl AsyncFn(Race<DB>) -> R,
    ) -> Result<Summary, Failure> {
        let body = &body;
        self.options.execute(DB::DIALECT.0, &|context| {
            Box::pin(async move { body(Race::new(context)).await.into_result() })
        })
    }
}

#[track_caller]
fn announce(verdict: Result<Summary, Failure>) {
    match verdict {
        Ok(summary) if summary.has_news() => println!("{summary}"),
        Ok(_) => {}
        Err(failure) => panic!("{failure}"),
    }
}

impl Options {
    fn execute<'a>(
        &'a self,
        dialect: &'static dyn Dialect,
        body: &'a Body<'a>,
    ) -> Result<Summary, Failure> {
        let start = || {
            let settings = Settings::read()?;
            let mode = self.mode(&settings)?;
            let recipe = self.recipe()?;
            Ok((
                Sandbox::lease(&Server::find(dialect, self.server.as_deref())?, recipe)?,
                mode,
                settings,
            ))
        };
        let (sandbox, mode, settings) = start().map_err(Failure::of)?;
        let prepare = self
            .prepare
            .as_ref()
            .map(|(_, prepare)| move |context| -> LocalBoxFuture<_> { prepare(context) });
        let body = |context| -> LocalBoxFuture<_> { body(context) };
        let plan = Plan {
            name: &self.name,
            dialect,
            body: &body,
            prepare: prepare.as_ref().map(|prepare| prepare as &Body),
            guards: &self.guards,
            pool_size: self.pool_size.unwrap_or(8),
            timeout: settings
                .timeout
                .or(self.timeout)
                .unwrap_or(Duration::from_secs(10)),
            multi_thread: self.multi_thread,
            trace: settings.trace,
        };
        Driver::new(Runner::new(plan, sandbox)).test(
            &mode,
            self.should_fail.as_deref(),
            settings.keep,
        )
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
        let misuses = [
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
                self.stress.is_some() && self.explore.is_some(),
                "`stress` and `explore` cannot be used together",
                "Write two tests.",
            ),
            (
                self.multi_thread && (self.explore.is_some() || token.is_some()),
                "`explore` cannot run on a multi-thread runtime",
                "Remove `multi_thread`, or use `stress`.",
            ),
        ];
        if let Some((_, cause, fix)) = misuses.into_iter().find(|(applies, ..)| *applies) {
            return Err(Error::new(cause).fix(fix));
        }
        Ok(token
            .map(Mode::Replay)
            .or(self.explore.map(Mode::Explore))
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

impl<DB: Engine> Debug for Test<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Test").field(&self.options.name).finish()
    }
}
