//! One of the parties that compete in a test.

use std::fmt::{self, Debug};
use std::panic::Location;
use std::sync::Arc;

use sqlx::Pool;

use super::connect::Home;
use super::{Connect, Context, Pause, Task, pools, task};
use crate::core::{Allowance, Event, Loan, WaitKind};
use crate::engine::{DefaultEngine, Engine};
use crate::hub::{Hub, Waiting};
use crate::ids::ActorId;
use crate::injection::Injected;
use crate::timeline::Side;

/// A named piece of the application: a request, a worker or a whole server.
///
/// Everything on its pool or its URL belongs to it, from whatever task, thread, driver or process.
/// So does whatever its tasks start with `tokio::spawn`.
///
/// ```test_harness
/// use race_runtime::prelude::*;
///
/// #[race_test(schema = "CREATE TABLE visits (n int)")]
/// async fn a_crash_before_commit_leaves_nothing(race: Race) -> sqlx::Result<()> {
///     let server = race.actor("server");
///     let pause = server.pause_before("COMMIT");
///     server.background(async |db| {
///         let mut tx = db.begin().await?;
///         sqlx::query("INSERT INTO visits VALUES (1)").execute(&mut *tx).await?;
///         tx.commit().await
///     });
///     pause.reached().await;
///     server.crash().await;
///     assert!(sqlx::query("SELECT FROM visits").fetch_all(race.pool()).await?.is_empty());
///     Ok(())
/// }
/// ```
pub struct Actor<DB: Engine = DefaultEngine> {
    context: Arc<Context>,
    pub(super) id: ActorId,
    pool: Pool<DB>,
}

impl<DB: Engine> Actor<DB> {
    pub(super) fn new(context: &Arc<Context>, id: ActorId) -> Self {
        Self {
            context: context.clone(),
            id,
            pool: pools::open(context, id),
        }
    }

    /// The actor's own pool.
    pub fn pool(&self) -> &Pool<DB> {
        self.context.hub.handle(Event::Lent {
            actor: self.id,
            what: Loan::Pool,
        });
        &self.pool
    }

    /// The actor's own URL, for any driver or program. It is good for this run only.
    pub fn url(&self) -> String {
        self.context.proxy.url(self.id)
    }

    /// Starts `work` on the test's thread, with the actor's pool. A panic in it fails the test.
    #[track_caller]
    pub fn spawn<T: Debug + 'static>(
        &self,
        work: impl AsyncFnOnce(Pool<DB>) -> T + 'static,
    ) -> Task<T> {
        let pool = self.pool.clone();
        let code = task::code_of(&work);
        Task::spawn(
            &self.context,
            self.id,
            code,
            Box::pin(async move { work(pool).await }),
        )
    }

    /// Starts a worker or a server. It is cancelled when the body ends, and fails the test if it
    /// ends sooner.
    #[track_caller]
    pub fn background<T: Debug + 'static>(&self, work: impl AsyncFnOnce(Pool<DB>) -> T + 'static) {
        let pool = self.pool.clone();
        let code = task::code_of(&work);
        task::background(
            &self.context,
            self.id,
            code,
            Box::pin(async move { task::describe(&work(pool).await) }),
        );
    }

    /// A connection or a pool of any driver, whose statements are the actor's.
    pub fn connect<C: Connect>(&self) -> impl Future<Output = C> + use<C, DB> {
        // Code that is no task of the actor may use it.
        self.pool();
        self.connection()
    }

    fn connection<C: Connect>(&self) -> impl Future<Output = C> + use<C, DB> {
        let home = Home {
            context: &self.context,
            actor: self.id,
            own_pool: &self.pool,
        };
        let pool = C::watched_pool(home).ok_or_else(|| self.url());
        let pool_size = self.context.pool_size;
        async move {
            match pool {
                Ok(pool) => pool,
                Err(url) => C::connect(&url, pool_size).await,
            }
        }
    }

    /// As [`spawn`](Self::spawn), with a connection or a pool of any driver. The task makes it as it
    /// starts.
    #[track_caller]
    pub fn spawn_with<C: Connect, T: Debug + 'static>(
        &self,
        work: impl AsyncFnOnce(C) -> T + 'static,
    ) -> Task<T> {
        let connection = self.connection();
        self.spawn(async move |_| work(connection.await).await)
    }

    /// As [`background`](Self::background), with a connection or a pool of any driver.
    #[track_caller]
    pub fn background_with<C: Connect, T: Debug + 'static>(
        &self,
        work: impl AsyncFnOnce(C) -> T + 'static,
    ) {
        let connection = self.connection();
        self.background(async move |_| work(connection.await).await);
    }

    /// Stops the actor's next statement that contains the SQL tokens `sql`, before the server sees
    /// it.
    ///
    /// Case, spacing and the quotes of names are ignored, and nothing in a string or a comment
    /// matches.
    #[track_caller]
    pub fn pause_before(&self, sql: &str) -> Pause {
        Pause::new(&self.context.hub, self.id, sql, Side::Before)
    }

    /// Like [`pause_before`](Self::pause_before), but the statement runs and the actor does not get
    /// its answer.
    #[track_caller]
    pub fn pause_after(&self, sql: &str) -> Pause {
        Pause::new(&self.context.hub, self.id, sql, Side::After)
    }

    /// Lets a task that the actor's code spawns panic without failing the test, as a server lets a
    /// request.
    ///
    /// A panic in the work given to [`spawn`](Self::spawn) or [`background`](Self::background)
    /// still fails it.
    pub fn allow_panics(&self) {
        self.context
            .hub
            .handle(Event::PanicsAllowed { actor: self.id });
    }

    /// Has `explore` lose one of the actor's connections: before each statement, and between each
    /// statement's effect and its answer.
    #[track_caller]
    pub fn may_disconnect(&self) {
        self.allow(Injected::Disconnect);
    }

    /// Has `explore` fail one of the actor's transactions as the server does, at each of its
    /// statements and at its COMMIT: with SQLSTATE 40001, which on MySQL is error 1213.
    #[track_caller]
    pub fn may_abort(&self) {
        self.allow(Injected::Abort);
    }

    #[track_caller]
    fn allow(&self, kind: Injected) {
        self.context.hub.handle(Event::Allowed(Allowance {
            kind,
            actor: self.id,
            task: None,
            place: Location::caller(),
        }));
    }

    /// Cancels the actor's tasks and all that they have spawned, and cuts its connections. Returns
    /// once its locks are gone. It can be given new tasks afterwards.
    pub async fn crash(&self) {
        crash(&self.context, self.id).await;
    }
}

async fn crash(context: &Context, actor: ActorId) {
    let hub = &context.hub;
    hub.handle(Event::Crashed { actor });
    gone(hub, actor).await;
    // By then its runtimes have been dropped.
    hub.quiet().await;
}

/// Waits until the connections and tasks that the actor has now have gone.
pub(super) fn gone(hub: &Arc<Hub>, actor: ActorId) -> Waiting<()> {
    let run = hub.run();
    let tasks = run.actors().get(actor).tasks().to_vec();
    let connections = run
        .connections()
        .iter()
        .filter(|(_, conn)| conn.owner().actor == actor);
    let connections: Vec<_> = connections.map(|(id, _)| id).collect();
    let kind = WaitKind::Event(format!(
        "for the connections of `{}` to close",
        run.actors().get(actor).name()
    ));
    hub.wait_for(kind, move |run| {
        connections
            .iter()
            .all(|id| run.connections().get(*id).is_none())
            && tasks
                .iter()
                .all(|task| run.actors().task(*task).end().is_some())
    })
}

impl<DB: Engine> Clone for Actor<DB> {
    fn clone(&self) -> Self {
        Self {
            context: self.context.clone(),
            id: self.id,
            pool: self.pool.clone(),
        }
    }
}

impl<DB: Engine> Debug for Actor<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Actor")
            .field(&self.context.name_of(self.id))
            .finish()
    }
}
