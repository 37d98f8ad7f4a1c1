//! The handle to one run of a test.

use std::fmt::{self, Debug};
use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::select;
use sqlx::{Execute, Pool};

use super::{Actor, Connect, Context, Gate, Held, Inject, Observer, Pairs, Task, pools};
use crate::core::{ActorKind, Event, WaitKind};
use crate::engine::{DefaultEngine, Engine};
use crate::hub::checking;
use crate::ids::ActorId;

/// One run of a race test: its database, and the actors that compete in it.
///
/// ```test_harness
/// use race_runtime::prelude::*;
///
/// #[race_test]
/// async fn the_job_waits_for_the_lock(race: Race, observer: Observer) {
///     let holder = race.hold("holder", "SELECT pg_advisory_xact_lock(1)").await;
///     let lock = sqlx::query("SELECT pg_advisory_xact_lock(1)");
///     let job = race.spawn("job", async |db| lock.execute(&db).await);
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
        let pool = pools::open::<DB>(&context, ActorId::BODY);
        pool.set_connect_options(
            context
                .proxy
                .sessions
                .for_shared_pool((*pool.connect_options()).clone()),
        );
        Self { pool, context }
    }

    /// A pool on the test's database. A statement on it belongs to the actor whose task took the
    /// connection.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    /// The URL of the test's database, for any other client. It is good for this run only.
    pub fn url(&self) -> String {
        self.context.proxy.url(ActorId::NOBODY)
    }

    /// Its statements are the body's own.
    #[cfg(feature = "tokio-postgres")]
    pub(super) fn url_of_body(&self) -> String {
        self.context.proxy.url(ActorId::BODY)
    }

    /// Begins a transaction that the test plays by hand, on a connection of its own.
    #[track_caller]
    pub fn begin(&self, name: &str) -> impl Future<Output = Held<DB>> + use<DB> {
        Held::begin(
            self.context.clone(),
            self.context.add_actor(name, ActorKind::Holder),
            Location::caller(),
        )
    }

    /// Begins a transaction and runs `query` in it. Returns once the lock is held, and fails the
    /// test if the query fails or takes no lock.
    #[track_caller]
    pub fn hold<'q>(
        &self,
        name: &str,
        query: impl Execute<'q, DB> + 'q,
    ) -> impl Future<Output = Held<DB>> {
        let begin = self.begin(name);
        let place = Location::caller();
        async move { begin.await.lock(query, place).await }
    }

    /// Adds an actor with a pool and a URL of its own. Names must differ.
    #[track_caller]
    pub fn actor(&self, name: &str) -> Actor<DB> {
        Actor::new(
            &self.context,
            self.context.add_actor(name, ActorKind::Application),
        )
    }

    /// Adds an actor and starts `work` as its task, with the actor's pool.
    #[track_caller]
    pub fn spawn<T: Debug + 'static>(
        &self,
        name: &str,
        work: impl AsyncFnOnce(Pool<DB>) -> T + 'static,
    ) -> Task<T> {
        self.actor(name).spawn(work)
    }

    /// As [`spawn`](Self::spawn), with a connection or a pool of any driver.
    #[track_caller]
    pub fn spawn_with<C: Connect, T: Debug + 'static>(
        &self,
        name: &str,
        work: impl AsyncFnOnce(C) -> T + 'static,
    ) -> Task<T> {
        self.actor(name).spawn_with(work)
    }

    /// Starts a list of operations, of which every pair is to be explored.
    #[track_caller]
    pub fn pairs(&self) -> Pairs<DB> {
        Pairs::new(self)
    }

    /// Waits until `check` is true, in place of a sleep. The queries in `check` are not steps.
    #[track_caller]
    pub fn until(
        &self,
        what: &str,
        mut check: impl AsyncFnMut() -> bool,
    ) -> impl Future<Output = ()> {
        let hub = self.context.hub.clone();
        let kind = WaitKind::Until(what.into());
        // The run knows of this wait even while a check is under way.
        let known = hub.wait_for(kind.clone(), |_| false);
        let checks = async move {
            loop {
                let seen = hub.run().checks();
                if checking(check()).await {
                    return;
                }
                hub.wait_for(kind.clone(), move |run| run.checks() != seen)
                    .await;
            }
        };
        async { drop(select(known, pin!(checks)).await) }
    }

    /// Requires `happened` to be true in at least one run of the test, so that it is known to reach
    /// this case.
    #[track_caller]
    pub fn sometimes(&self, label: &str, happened: bool) {
        let place = Location::caller();
        self.context.hub.handle(Event::Sometimes {
            label: label.into(),
            happened,
            place,
        });
    }

    /// The observer, which sees who waits for whom.
    pub fn observer(&self) -> Observer {
        Observer::new(&self.context.hub)
    }

    /// A new, closed gate.
    pub fn gate(&self, name: &str) -> Gate {
        Gate::new(&self.context.hub, name)
    }

    /// Makes a `T` as the attribute does for a parameter called `name`.
    pub async fn inject<T: Inject<DB>>(&self, name: &'static str) -> T {
        T::inject(self, name).await
    }
}

impl<DB: Engine> Clone for Race<DB> {
    fn clone(&self) -> Self {
        Self {
            context: self.context.clone(),
            pool: self.pool.clone(),
        }
    }
}

impl<DB: Engine> Debug for Race<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Race")
            .field(&self.context.proxy.database().name)
            .finish()
    }
}
