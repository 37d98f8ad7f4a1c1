//! The handle to one run of a test.

use std::fmt::{self, Debug};
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use sqlx::{Execute, Pool};

use super::{Actor, Context, Gate, Held, Inject, Observer, Task, pools};
use crate::engine::{DefaultEngine, Engine};
use crate::stage::{BODY, Doing, NOBODY, Role, Watch, quietly};

/// One run of a race test: its database, and the actors that compete in it.
///
/// ```test_harness
/// use race_runtime::prelude::*;
///
/// #[race_test]
/// async fn the_job_waits_for_the_lock(race: Race, observer: Observer) {
///     let holder = race.hold("holder", "SELECT pg_advisory_xact_lock(1)").await;
///     let job = race.spawn("job", async |db| sqlx::query("SELECT pg_advisory_xact_lock(1)").execute(&db).await);
///     observer.blocked(&job).by(&holder).await;
///     holder.commit().await.unwrap();
///     job.await.unwrap();
/// }
/// ```
pub struct Race<DB: Engine = DefaultEngine> {
    pub(super) context: Arc<Context>,
    pool: Pool<DB>,
}

impl<DB: Engine> Race<DB> {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let pool = pools::open::<DB>(&context, BODY);
        pool.set_connect_options(context.tap.for_shared_pool((*pool.connect_options()).clone()));
        Self { pool, context }
    }

    /// A pool on the test's database. A statement on it belongs to the actor whose task took the connection.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    /// The URL of the test's database, for any other client. It is good for this run only.
    pub fn url(&self) -> String {
        self.context.tap.url(NOBODY)
    }

    /// Begins a transaction that the test plays by hand, on a connection of its own.
    #[track_caller]
    pub fn begin(&self, name: &str) -> impl Future<Output = Held<DB>> + use<DB> {
        Held::begin(self.context.clone(), self.context.add_actor(name, Role::Holder), Location::caller())
    }

    /// Begins a transaction and runs `query` in it. Returns once the lock is held, and fails the test if the query
    /// fails or takes no lock.
    #[track_caller]
    pub fn hold<'q>(&self, name: &str, query: impl Execute<'q, DB> + 'q) -> impl Future<Output = Held<DB>> {
        let (begin, place) = (self.begin(name), Location::caller());
        async move { begin.await.lock(query, place).await }
    }

    /// Adds an actor with a pool and a URL of its own. Names must differ.
    #[track_caller]
    pub fn actor(&self, name: &str) -> Actor<DB> {
        Actor::new(&self.context, self.context.add_actor(name, Role::Worker))
    }

    /// Adds an actor and starts `work` as its task, with the actor's pool.
    #[track_caller]
    pub fn spawn<T: Debug + 'static>(&self, name: &str, work: impl AsyncFnOnce(Pool<DB>) -> T + 'static) -> Task<T> {
        self.actor(name).spawn(work)
    }

    /// Waits until `check` is true, in place of a sleep. The queries in `check` are not steps.
    #[track_caller]
    pub fn until(&self, what: &str, mut check: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
        let stage = self.context.stage.clone();
        let named = stage.wait_for(Doing::Expecting(format!("until {what}")), |_| false);
        let checking = async move {
            let mut pause = Duration::from_millis(1);
            loop {
                let steps = stage.state().steps;
                if quietly(check()).await {
                    return;
                }
                // What the check looks at may also change with no statement at all.
                let next_step =
                    stage.wait(Doing::Other, Watch::Steps, move |state, _| Ok((state.steps != steps).then_some(())));
                let _ = tokio::time::timeout(pause, next_step).await;
                pause = (pause * 2).min(Duration::from_millis(20));
            }
        };
        async { drop(select(pin!(checking), named).await) }
    }

    /// Requires `happened` to be true in at least one run of the test, so that it is known to reach this case.
    #[track_caller]
    pub fn sometimes(&self, label: &str, happened: bool) {
        let place = Location::caller();
        self.context.stage.state().sometimes.entry(label.into()).or_insert((false, place)).0 |= happened;
    }

    /// The observer, which sees who waits for whom.
    pub fn observer(&self) -> Observer {
        Observer::new(&self.context.stage)
    }

    /// A new, closed gate.
    pub fn gate(&self, name: &str) -> Gate {
        Gate::new(&self.context.stage, name)
    }

    /// Makes a `T` as the attribute does for a parameter called `name`.
    pub async fn inject<T: Inject<DB>>(&self, name: &'static str) -> T {
        T::inject(self, name).await
    }
}

impl<DB: Engine> Clone for Race<DB> {
    fn clone(&self) -> Self {
        Self { context: self.context.clone(), pool: self.pool.clone() }
    }
}

impl<DB: Engine> Debug for Race<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Race").field(&self.context.tap.database.name).finish()
    }
}
