//! The builder that the attribute expands to.

mod migrator;
mod options;

use std::any::TypeId;
use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use crate::api::Race;
use crate::driver::{Explore, Failure, Summary};
use crate::engine::{DefaultEngine, Engine, Guard};
use crate::harness::secret;
use crate::report::{bounded_debug, without_backtrace};
pub use migrator::SqlxMigrator;
use options::{Options, Source, SyncBody};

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
    // The frames would push the timeline off the screen.
    without_backtrace(&bounded_debug(error, 10_000)).into()
}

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
    pub fn migrator(mut self, migrator: &impl SqlxMigrator) -> Self {
        self.options.migrations = Some(Source::Migrator(Arc::new(migrator.read().0)));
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

    /// Fails the test if some order ends as no serial order of its tasks does: with other results,
    /// rows or stub calls. It implies the default [`explore`](Self::explore).
    pub fn linearizable(mut self) -> Self {
        self.options.is_linearizable = true;
        self
    }

    /// Has [`linearizable`](Self::linearizable) leave out a `"table"` or a `"table.column"`.
    pub fn ignore(mut self, name: &str) -> Self {
        self.options.ignored.push(name.into());
        self
    }

    /// Requires the test to fail without each lock, isolation level and unique rule that its actors
    /// meet.
    pub fn guard_all(mut self) -> Self {
        self.options.tries_all_guards = true;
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
    pub fn run<R: Outcome>(mut self, body: impl AsyncFn(Race<DB>) -> R) {
        self.options.ends_in_panic = true;
        announce(self.try_run(body));
    }

    /// Runs the test, and returns its verdict.
    pub fn try_run<R: Outcome>(
        self,
        body: impl AsyncFn(Race<DB>) -> R,
    ) -> Result<Summary, Failure> {
        let body = &body;
        self.options.execute(
            DB::DIALECT.0,
            &|context| Box::pin(async move { body(Race::new(context)).await.into_result() }),
            None,
        )
    }

    /// As [`Self::run`], with a body that [`Explore::jobs`] and `RACE_JOBS` may run on several threads.
    #[track_caller]
    pub fn run_parallel<R: Outcome>(mut self, body: impl AsyncFn(Race<DB>) -> R + Sync) {
        self.options.ends_in_panic = true;
        announce(self.try_run_parallel(body));
    }

    /// As [`Self::try_run`], with a body that may be run on several threads.
    pub fn try_run_parallel<R: Outcome>(
        self,
        body: impl AsyncFn(Race<DB>) -> R + Sync,
    ) -> Result<Summary, Failure> {
        let body = &body;
        let body: &SyncBody =
            &|context| Box::pin(async move { body(Race::new(context)).await.into_result() });
        self.options.execute(DB::DIALECT.0, body, Some(body))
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

impl<DB: Engine> Debug for Test<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Test").field(&self.options.name).finish()
    }
}
