//! How far an exploration goes.

/// How far `explore` searches.
///
/// By default it covers every order with up to 2 preemptions, and then deeper ones until it has
/// made 300 runs. A preemption is a switch away from an actor that could have gone on.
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
    pub(super) preemptions: u32,
    pub(super) schedules: u64,
    pub(super) faults: u32,
    pub(super) reduce: bool,
    pub(crate) jobs: Option<u32>,
}

impl Default for Explore {
    fn default() -> Self {
        Self {
            preemptions: 2,
            schedules: 300,
            faults: 1,
            reduce: true,
            jobs: None,
        }
    }
}

impl Explore {
    /// Covers every order, however many there are. The test fails if some order may have been out
    /// of sight.
    pub fn all() -> Self {
        Self::default().preemptions(u32::MAX)
    }

    /// Always covers every order with up to `n` preemptions.
    pub fn preemptions(self, n: u32) -> Self {
        Self {
            preemptions: n,
            ..self
        }
    }

    /// Goes on to orders with more preemptions until `n` runs have been made. It never cuts the
    /// bound short.
    pub fn schedules(self, n: u64) -> Self {
        Self {
            schedules: n,
            ..self
        }
    }

    /// Injects up to `n` of the faults that the test asks for in one run, in place of 1. Each counts
    /// as a preemption.
    pub fn faults(self, n: u32) -> Self {
        Self { faults: n, ..self }
    }

    /// Runs orders on `n` threads at once, each with a database of its own, whatever `RACE_JOBS` says.
    /// The verdict and the failure are those of one thread.
    ///
    /// The body must not keep state in statics, and needs [`Test::run_parallel`](crate::Test::run_parallel).
    pub fn jobs(self, n: u32) -> Self {
        Self {
            jobs: Some(n),
            ..self
        }
    }

    /// Whether orders that are equivalent to one already run are skipped. They are by default.
    pub fn reduce(self, on: bool) -> Self {
        Self { reduce: on, ..self }
    }
}
