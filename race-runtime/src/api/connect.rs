//! How a task gets a connection of any driver.

use std::any::Any;

use sqlx::Pool;

use super::{Context, pools};
use crate::engine::Engine;
use crate::ids::ActorId;

/// A client or a pool that can be made from a URL. [`Race::spawn_with`](crate::Race::spawn_with) gives
/// one to a task, and its statements are the actor's.
///
/// A `String` is the URL itself. The features `sqlx08` and `tokio-postgres` add those drivers. For
/// another, wrap its type in one of your own:
///
/// ```test_harness
/// use race_runtime::{Connect, prelude::*, sqlx::{Connection, PgConnection}};
///
/// struct Store(PgConnection);
///
/// impl Connect for Store {
///     async fn connect(url: &str, _pool_size: u32) -> Self {
///         Store(PgConnection::connect(url).await.unwrap())
///     }
/// }
///
/// #[race_test]
/// async fn the_store_is_connected(race: Race) -> sqlx::Result<()> {
///     race.spawn_with("a", async |mut store: Store| store.0.ping().await).await
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "a race test cannot connect a `{Self}`",
    note = "a pool of sqlx 0.8 needs race-runtime's feature `sqlx08`, and tokio-postgres's `Client` its \
         feature `tokio-postgres`",
    note = "for another driver take a `String`, which is the URL, or implement \
         `race_runtime::Connect` for a type of your own"
)]
#[expect(
    async_fn_in_trait,
    reason = "it is only ever awaited on the test's own thread"
)]
pub trait Connect: Sized + 'static {
    /// Connects to `url`, with at most `pool_size` connections. If that fails, it should panic.
    async fn connect(url: &str, pool_size: u32) -> Self;

    /// A pool that says when a connection is back, so that its misuse is found.
    #[doc(hidden)]
    fn watched_pool(_: Home<'_>) -> Option<Self> {
        None
    }
}

/// The actor that a pool is for.
#[cfg_attr(not(feature = "sqlx08"), expect(dead_code))]
pub struct Home<'a> {
    pub(super) context: &'a Context,
    pub(super) actor: ActorId,
    pub(super) own_pool: &'a dyn Any,
}

#[diagnostic::do_not_recommend]
impl Connect for String {
    async fn connect(url: &str, _: u32) -> Self {
        url.into()
    }
}

#[diagnostic::do_not_recommend]
impl<DB: Engine> Connect for Pool<DB> {
    async fn connect(url: &str, pool_size: u32) -> Self {
        // Nothing tells this pool that a connection was cut.
        let options = pools::timeless(pool_size).test_before_acquire(true);
        options.connect_lazy(url).expect(OTHER_ENGINE)
    }

    fn watched_pool(home: Home<'_>) -> Option<Self> {
        home.own_pool.downcast_ref().cloned()
    }
}

pub(super) const OTHER_ENGINE: &str = "the pool must be for the test's engine";

#[cfg(feature = "tokio-postgres")]
mod tokio_postgres_client {
    use tokio_postgres::{Client, NoTls};

    use crate::{Connect, Inject, Race};

    #[diagnostic::do_not_recommend]
    impl Connect for Client {
        async fn connect(url: &str, _: u32) -> Self {
            let connected = tokio_postgres::connect(url, NoTls).await;
            let (client, connection) = connected.expect("tokio-postgres cannot connect");
            tokio::spawn(connection);
            client
        }
    }

    #[diagnostic::do_not_recommend]
    impl Inject<sqlx::Postgres> for Client {
        async fn inject(race: &Race<sqlx::Postgres>, _: &'static str) -> Self {
            <Self as Connect>::connect(&race.url_of_body(), 1).await
        }
    }
}
