//! One of the parties that compete in a test.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sqlx::Pool;

use super::{Context, Pause, Task, pools, task};
use crate::engine::{DefaultEngine, Engine};
use crate::stage::{Doing, Stage, Waiting};
use crate::timeline::ActorId;

/// A named piece of the application: a request, a worker or a whole server.
///
/// Everything on its pool or its URL belongs to it, from whatever task, thread, driver or process.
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
        Self { context: context.clone(), id, pool: pools::open(context, id) }
    }

    /// The actor's own pool.
    pub fn pool(&self) -> &Pool<DB> {
        self.context.stage.state().actors[self.id].pool_lent = true;
        &self.pool
    }

    /// The actor's own URL, for any driver or program. It is good for this run only.
    pub fn url(&self) -> String {
        self.context.tap.url(self.id)
    }

    /// Starts `work` on the test's thread, with the actor's pool. A panic in it fails the test.
    #[track_caller]
    pub fn spawn<T: Debug + 'static>(&self, work: impl AsyncFnOnce(Pool<DB>) -> T + 'static) -> Task<T> {
        let pool = self.pool.clone();
        Task::spawn(&self.context, self.id, Box::pin(async move { work(pool).await }))
    }

    /// Starts a worker or a server. It is cancelled when the body ends, and fails the test if it ends sooner.
    #[track_caller]
    pub fn background<T: Debug + 'static>(&self, work: impl AsyncFnOnce(Pool<DB>) -> T + 'static) {
        let pool = self.pool.clone();
        task::background(&self.context, self.id, Box::pin(async move { task::describe(&work(pool).await) }));
    }

    /// Stops the actor's next statement that contains the SQL tokens `sql`, before the server sees it.
    ///
    /// Case, spacing and the quotes of names are ignored, and nothing in a string or a comment matches.
    #[track_caller]
    pub fn pause_before(&self, sql: &str) -> Pause {
        Pause::new(&self.context.stage, self.id, sql, false)
    }

    /// Like [`pause_before`](Self::pause_before), but the statement runs and the actor does not get its answer.
    #[track_caller]
    pub fn pause_after(&self, sql: &str) -> Pause {
        Pause::new(&self.context.stage, self.id, sql, true)
    }

    /// Cancels the actor's tasks and cuts its connections. Returns once its locks are gone.
    pub async fn crash(&self) {
        crash(&self.context, self.id).await;
    }
}

fn crash(context: &Context, actor: ActorId) -> Waiting<()> {
    let (stage, database) = (&context.stage, &context.tap.database);
    let mut state = stage.state();
    state.timeline.note(actor, "crashes".into());
    state.traces.tangled = true;
    for task in state.actors[actor].tasks.clone() {
        state.tasks[task].cancel();
    }
    let busy: Vec<_> =
        state.busy().filter(|(_, conn)| conn.owner.actor == actor).map(|(_, conn)| conn.server_id).collect();
    drop(state);
    stage.cut_any.store(true, Ordering::Relaxed);
    let gone = disconnect(stage, actor);
    // These go first, or the release of the actor's own locks could let one of them through.
    if !busy.is_empty()
        && let Err(error) = database.evict(|id| busy.contains(&id))
    {
        stage.abort(error.into());
    }
    gone
}

/// Cuts the actor's connections. The wait ends when they, and its cancelled tasks, have gone.
pub(super) fn disconnect(stage: &Arc<Stage>, actor: ActorId) -> Waiting<()> {
    let mut state = stage.state();
    let (tasks, mut cut) = (state.actors[actor].tasks.clone(), Vec::new());
    for (id, conn) in state.conns.iter_mut().filter(|(_, conn)| conn.owner.actor == actor) {
        conn.cut = true;
        cut.push(*id);
    }
    state.wake_relays();
    stage.wait_for(Doing::Other, move |state| {
        cut.iter().all(|id| !state.conns.contains_key(id)) && tasks.iter().all(|task| state.tasks[*task].end.is_some())
    })
}

impl<DB: Engine> Clone for Actor<DB> {
    fn clone(&self) -> Self {
        Self { context: self.context.clone(), id: self.id, pool: self.pool.clone() }
    }
}

impl<DB: Engine> Debug for Actor<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Actor").field(&self.context.stage.state().actors[self.id].name.clone()).finish()
    }
}
