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
    close: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
pub(crate) struct Pools(Mutex<Vec<Pool>>);

impl Pools {
    pub fn add<DB: sqlx::Database>(&self, home: ActorId, pool: &sqlx::Pool<DB>) {
        let probed = pool.clone();
        let awaited = pool.clone();
        let closed = pool.clone();
        let size = pool.options().get_max_connections();
        lock(&self.0).push(Pool {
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
            // `close` marks the pool closed when it is called, and only its future waits.
            close: Box::new(move || drop(closed.close())),
        });
    }

    /// The actors all of whose pool's connections are out.
    pub fn exhausted(&self) -> Vec<ActorId> {
        lock(&self.0)
            .iter()
            .filter(|pool| (pool.is_exhausted)())
            .map(|pool| pool.home)
            .collect()
    }

    pub fn waits(&self, home: ActorId) -> Option<Waits> {
        let pools = lock(&self.0);
        let pool = pools.iter().find(|pool| pool.home == home)?;
        Some((pool.waits)())
    }

    /// Makes a pool that is kept for a later run fail at once. The pools refer to the hub, so this
    /// also frees both.
    pub fn close(&self) {
        let pools = std::mem::take(&mut *lock(&self.0));
        for pool in pools {
            (pool.close)();
        }
    }
}
