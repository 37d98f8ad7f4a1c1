//! The run's sqlx pools, which tell the proxy whose task has taken each connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Pool};

use super::Context;
use crate::core::{Event, Owner, Usage, Who};
use crate::engine::{Engine, Options};
use crate::hub::Hub;
use crate::ids::ActorId;
use crate::proxy::marker;

/// Further than any `Clock` goes.
pub(super) const NEVER: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// A pool's connection belongs to `home`, unless a marker says otherwise. Most statements need
/// none.
pub(super) struct Lender {
    hub: Arc<Hub>,
    home: ActorId,
    has_marked: AtomicBool,
}

/// What a pool does when a connection changes hands.
pub(super) enum Handover {
    Silent,
    Marked(Owner),
    /// The taker's actor has crashed.
    Never,
}

impl Handover {
    /// The statement that tells the proxy, if one is needed.
    pub async fn marker(self) -> Option<String> {
        match self {
            Self::Silent => None,
            Self::Marked(owner) => Some(marker::write(owner)),
            Self::Never => std::future::pending().await,
        }
    }
}

impl Lender {
    pub fn new(context: &Context, home: ActorId) -> Arc<Self> {
        Arc::new(Self {
            hub: context.hub.clone(),
            home,
            has_marked: AtomicBool::new(false),
        })
    }

    pub fn on_acquire(&self, is_new: bool) -> Handover {
        let current = self.hub.current();
        if current
            .as_ref()
            .is_some_and(|current| current.tag.is_shut_out())
        {
            return Handover::Never;
        }
        let mut run = self.hub.run();
        let caller = self.hub.caller(&run);
        let is_nobodys = current
            .as_ref()
            .is_none_or(|current| current.task.is_none() && current.tag.actor == ActorId::NOBODY);
        let actor = match self.home {
            ActorId::BODY if is_nobodys => ActorId::NOBODY,
            ActorId::BODY => run.actor_of(&caller).unwrap_or(ActorId::NOBODY),
            home => home,
        };
        if let Some(task) =
            tokio::task::try_id().filter(|_| is_nobodys && self.home != ActorId::BODY)
        {
            run.handle(Event::PoolBorrowed { task, actor });
        }
        let tells_tasks_apart = actor != self.home || run.actors().get(actor).tasks().len() > 1;
        let task = match caller {
            Who::Task(task) if tells_tasks_apart && run.actors().task(task).actor() == actor => {
                Some(task)
            }
            _ => None,
        };
        let is_checking = current.as_ref().is_some_and(|current| current.is_checking);
        let tag = current.as_ref().map(|current| &current.tag);
        let opener = tag.filter(|tag| is_new && ![self.home, ActorId::NOBODY].contains(&tag.actor));
        let opener = opener.map(|tag| tag.runtime);

        if tells_tasks_apart || is_checking || opener.is_some() {
            self.has_marked.store(true, Ordering::Relaxed);
        }
        // The marker also finds out whether the connection is still there.
        if !self.has_marked.load(Ordering::Relaxed) && !self.hub.has_lost_connection() {
            return Handover::Silent;
        }
        let usage = if is_checking {
            Usage::Checking
        } else {
            Usage::Taken
        };
        Handover::Marked(Owner {
            actor,
            task,
            usage,
            opener,
        })
    }

    pub fn on_release(&self) -> Handover {
        let mut run = self.hub.run();
        if run.is_exploring() {
            run.handle(Event::Returning { home: self.home });
        }
        let has_several_tasks = run.actors().get(self.home).tasks().len() > 1;
        if has_several_tasks
            || run.watches_pool(self.home)
            || self.has_marked.load(Ordering::Relaxed)
        {
            Handover::Marked(Owner::actor(self.home))
        } else {
            Handover::Silent
        }
    }
}

fn hand_over<DB: Engine>(
    connection: &mut DB::Connection,
    handover: Handover,
) -> BoxFuture<'_, sqlx::Result<bool>> {
    Box::pin(async move {
        if let Some(marker) = handover.marker().await {
            DB::execute(connection, AssertSqlSafe(marker)).await?;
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
    let lender = Lender::new(context, home);
    let of_new = lender.clone();
    let of_idle = lender.clone();
    timeless(context.pool_size)
        .after_connect(move |connection, _| {
            let handed = hand_over::<DB>(connection, of_new.on_acquire(true));
            Box::pin(async { handed.await.map(drop) })
        })
        .before_acquire(move |connection, _| hand_over::<DB>(connection, of_idle.on_acquire(false)))
        .after_release(move |connection, _| hand_over::<DB>(connection, lender.on_release()))
}

pub(super) fn connect_options<DB: Engine>(context: &Context, actor: ActorId) -> Options<DB> {
    let mut options = context.proxy.endpoint(actor, DB::options);
    for (name, value) in &context.proxy.database().server.address.parameters {
        options = DB::with_parameter(options, name, value);
    }
    options
}

pub(super) fn open<DB: Engine>(context: &Context, home: ActorId) -> Pool<DB> {
    let pool = options(context, home).connect_lazy_with(connect_options::<DB>(context, home));
    context.hub.pools.add(home, &pool);
    pool
}
