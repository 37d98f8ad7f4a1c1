//! The run's sqlx pools, which tell the tap whose task has taken each connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Pool};

use super::Context;
use crate::engine::{Engine, Options};
use crate::harness::lock;
use crate::stage::{BODY, NOBODY, Owner, Stage, current};
use crate::tap::marker;
use crate::timeline::ActorId;

/// Further than any `Clock` goes.
const NEVER: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// A pool's connection belongs to `home`, unless a marker says otherwise. Most statements need none.
struct Lender {
    stage: Arc<Stage>,
    home: ActorId,
    has_marked: AtomicBool,
}

impl Lender {
    fn on_acquire(&self) -> Option<Owner> {
        let (mut state, own) = (self.stage.state(), Owner::actor(self.home));
        let owner = match current(&self.stage) {
            None if self.home == BODY => Owner::actor(NOBODY),
            None => {
                state.borrowers.extend(tokio::task::try_id().map(|task| (task, self.home)));
                own
            }
            Some(now) => {
                let actor = if self.home == BODY { state.tasks[now.task].actor } else { self.home };
                let is_own =
                    state.tasks[now.task].actor == actor && (actor != self.home || state.actors[actor].tasks.len() > 1);
                Owner { actor, task: is_own.then_some(now.task), quiet: now.quiet }
            }
        };
        self.has_marked.fetch_or(owner != own, Ordering::Relaxed);
        // The marker also finds out whether the connection is still there.
        (owner != own || self.stage.cut_any.load(Ordering::Relaxed)).then_some(owner)
    }

    fn on_release(&self) -> Option<Owner> {
        let several_tasks = self.stage.state().actors[self.home].tasks.len() > 1;
        (several_tasks || self.has_marked.load(Ordering::Relaxed)).then(|| Owner::actor(self.home))
    }
}

fn mark<DB: Engine>(connection: &mut DB::Connection, owner: Option<Owner>) -> BoxFuture<'_, sqlx::Result<bool>> {
    Box::pin(async move {
        if let Some(owner) = owner {
            DB::execute(connection, AssertSqlSafe(marker::write(owner))).await?;
        }
        Ok(true)
    })
}

/// Options with no timer that a `Clock` could trip.
pub(super) fn timeless<DB: Engine>(size: u32) -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(size)
        .acquire_timeout(NEVER)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
}

pub(super) fn options<DB: Engine>(context: &Context, home: ActorId) -> PoolOptions<DB> {
    let lender = Arc::new(Lender { stage: context.stage.clone(), home, has_marked: AtomicBool::new(false) });
    let (new, idle, used) = (lender.clone(), lender.clone(), lender);
    timeless(context.pool_size)
        .after_connect(move |connection, _| {
            let marked = mark::<DB>(connection, new.on_acquire());
            Box::pin(async { marked.await.map(drop) })
        })
        .before_acquire(move |connection, _| mark::<DB>(connection, idle.on_acquire()))
        .after_release(move |connection, _| mark::<DB>(connection, used.on_release()))
}

pub(super) fn connect_options<DB: Engine>(context: &Context, actor: ActorId) -> Options<DB> {
    let mut options = context.tap.entrance(actor, DB::options);
    for (name, value) in &context.tap.database.server.address.parameters {
        options = DB::with_parameter(options, name, value);
    }
    options
}

pub(super) fn open<DB: Engine>(context: &Context, home: ActorId) -> Pool<DB> {
    let pool = options(context, home).connect_lazy_with(connect_options::<DB>(context, home));
    let (closing, probed, size) = (pool.clone(), pool.clone(), context.pool_size);
    // `close` marks the pool closed when it is called, and only its future waits.
    lock(&context.closers).push(Box::new(move || drop(closing.close())));
    context.stage.state().actors[home].pool_is_dry =
        Some(Box::new(move || probed.size() >= size && probed.num_idle() == 0));
    pool
}
