//! The run's sqlx pools, without their types.

use std::sync::Mutex;

use futures_util::future::BoxFuture;

use crate::harness::lock;
use crate::ids::ActorId;

/// Two ways to wait for a connection.
type Waits = [BoxFuture<'static, ()>; 2];

struct Pool {
    home: ActorId,
    is_exhausted: Box<dyn Fn() -> bool + Send>,
    waits: Box<dyn Fn() -> Waits + Send>,
}

#[derive(Default)]
pub(crate) struct Pools {
    all: Mutex<Vec<Pool>>,
    closers: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Pools {
    pub fn add<DB: sqlx::Database>(&self, home: ActorId, pool: &sqlx::Pool<DB>) {
        let probed = pool.clone();
        let awaited = pool.clone();
        let closed = pool.clone();
        let size = pool.options().get_max_connections();
        lock(&self.all).push(Pool {
            home,
            is_exhausted: Box::new(move || probed.size() >= size && probed.num_idle() == 0),
            waits: Box::new(move || {
                let acquired = awaited.clone();
                let begun = awaited.clone();
                [
                    Box::pin(async move { drop(acquired.acquire().await) }),
                    Box::pin(async move { drop(begun.begin().await) }),
                ]
            }),
        });
        // `close` marks the pool closed when it is called, and only its future waits.
        self.on_close(move || drop(closed.close()));
    }

    pub fn on_close(&self, close: impl FnOnce() + Send + 'static) {
        lock(&self.closers).push(Box::new(close));
    }

    /// The actors all of whose pool's connections are out.
    pub fn exhausted(&self) -> Vec<ActorId> {
        lock(&self.all)
            .iter()
            .filter(|pool| (pool.is_exhausted)())
            .map(|pool| pool.home)
            .collect()
    }

    pub fn waits(&self, home: ActorId) -> Option<Waits> {
        let pools = lock(&self.all);
        let pool = pools.iter().find(|pool| pool.home == home)?;
        Some((pool.waits)())
    }

    /// Makes a pool that is kept for a later run fail at once. The pools refer to the hub, so this
    /// also frees both.
    pub fn close(&self) {
        let pools = std::mem::take(&mut *lock(&self.all));
        let closers = std::mem::take(&mut *lock(&self.closers));
        closers.into_iter().for_each(|close| close());
        drop(pools);
    }
}
