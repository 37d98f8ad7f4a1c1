//! sqlx 0.8's pools, as parameters and for `spawn_with`.

use sqlx08::pool::{PoolConnection, PoolOptions};
use sqlx08::{Connection, Database, Executor, Pool};

use super::connect::{Home, OTHER_ENGINE};
use super::inject::inject;
use super::pools::{Handover, Lender, NEVER};
use super::{Connect, Context, Inject, Race};
use crate::error::Error;
use crate::ids::ActorId;

const BODY: ActorId = ActorId::BODY;

fn timeless<DB: Database>(size: u32) -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(size)
        .acquire_timeout(NEVER)
        .idle_timeout(None)
        .max_lifetime(None)
}

fn connect_options<DB: Database>(
    context: &Context,
    home: ActorId,
) -> <DB::Connection as Connection>::Options {
    let url = context.proxy.url_for_pool(home);
    url.parse().expect("sqlx understands the proxy's URL")
}

/// As the test's own pool, it tells the proxy whose task has taken each connection.
macro_rules! parameters {
    ($engine:ty, $db:ty, $connect_options:ty) => {
        const _: () = {
            type Own = <$db as Database>::Connection;

            async fn hand_over(connection: &mut Own, handover: Handover) -> sqlx08::Result<bool> {
                if let Some(marker) = handover.marker().await {
                    connection.execute(marker.as_str()).await?;
                }
                Ok(true)
            }

            fn options(context: &Context, home: ActorId) -> PoolOptions<$db> {
                let lender = Lender::new(context, home);
                let (of_new, of_idle) = (lender.clone(), lender.clone());
                timeless(context.pool_size)
                    .test_before_acquire(false)
                    .after_connect(move |own, _| {
                        let handed = hand_over(own, of_new.on_acquire(true));
                        Box::pin(async { handed.await.map(drop) })
                    })
                    .before_acquire(move |own, _| Box::pin(hand_over(own, of_idle.on_acquire(false))))
                    .after_release(move |own, _| Box::pin(hand_over(own, lender.on_release())))
            }

            fn open(context: &Context, home: ActorId) -> Pool<$db> {
                let pool = options(context, home).connect_lazy_with(connect_options::<$db>(context, home));
                let closed = pool.clone();
                context.hub.pools.on_close(move || drop(closed.close()));
                pool
            }

            #[diagnostic::do_not_recommend]
            impl Connect for Pool<$db> {
                async fn connect(url: &str, pool_size: u32) -> Self {
                    timeless(pool_size).connect_lazy(url).expect(OTHER_ENGINE)
                }

                fn watched_pool(home: Home<'_>) -> Option<Self> {
                    let is_of_engine = home.own_pool.is::<sqlx::Pool<$engine>>();
                    is_of_engine.then(|| open(home.context, home.actor))
                }
            }

            inject! {
                [] $engine, Pool<$db>, |race, _| open(&race.context, BODY);
                [] $engine, PoolOptions<$db>, |race, _| options(&race.context, BODY);
                [] $engine, $connect_options, |race, _| connect_options::<$db>(&race.context, BODY);
                [] $engine, PoolConnection<$db>, |race, _| match open(&race.context, BODY).acquire().await {
                    Ok(connection) => connection,
                    Err(error) => race.context.hub.abort(Error::new(error.to_string()).into()),
                };
            }
        };
    };
}

#[cfg(feature = "postgres")]
parameters!(
    sqlx::Postgres,
    sqlx08::Postgres,
    sqlx08::postgres::PgConnectOptions
);
#[cfg(feature = "mysql")]
parameters!(
    sqlx::MySql,
    sqlx08::MySql,
    sqlx08::mysql::MySqlConnectOptions
);
