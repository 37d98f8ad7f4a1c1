//! How a test's parameters are made.

use sqlx::Pool;
use sqlx::pool::{PoolConnection, PoolOptions};

use super::{Clock, Counter, Gate, Observer, Race, Stub, pools};
use crate::engine::Engine;
use crate::error::Error;
use crate::ids::ActorId;

/// A type that can be a parameter of a race test. Implement it for your own fixtures, which are
/// made anew for each run.
///
/// ```test_harness
/// use race_runtime::prelude::*;
/// use race_runtime::{Inject, sqlx::PgPool};
///
/// struct App(PgPool);
///
/// impl Inject<Postgres> for App {
///     async fn inject(race: &Race, _name: &'static str) -> Self {
///         App(race.pool().clone())
///     }
/// }
///
/// #[race_test]
/// async fn the_app_is_connected(app: App) {
///     assert!(app.0.acquire().await.is_ok());
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parameter of this race test",
    label = "not made by the test runner",
    note = "a parameter is a `Race`, `Pool`, `Observer`, `Gate`, `Stub`, `Counter` or `Clock`, \
         all for one engine",
    note = "a pool of sqlx 0.8 needs race-runtime's feature `sqlx08`",
    note = "for a type of your own, implement `race_runtime::Inject`"
)]
#[expect(
    async_fn_in_trait,
    reason = "it is only ever awaited on the test's own thread"
)]
pub trait Inject<DB: Engine>: Sized {
    /// Makes the value for the parameter called `name`.
    async fn inject(race: &Race<DB>, name: &'static str) -> Self;
}

/// Implements [`Inject`] for a type, from an expression with the test's `Race` and the name.
macro_rules! inject {
    ($(
        [$($generics:tt)*] $engine:ty, $type:ty, |$race:pat_param, $name:pat_param| $make:expr;
    )*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Inject<$engine> for $type {
            async fn inject($race: &Race<$engine>, $name: &'static str) -> Self {
                $make
            }
        }
    )*};
}
#[cfg(feature = "sqlx08")]
pub(super) use inject;

inject! {
    [DB: Engine] DB, Race<DB>, |race, _| race.clone();
    [DB: Engine] DB, Pool<DB>, |race, _| race.pool().clone();
    [DB: Engine] DB, PoolOptions<DB>, |race, _| pools::options(&race.context, ActorId::BODY);
    [DB: Engine] DB, PoolConnection<DB>, |race, _| match race.pool().acquire().await {
        Ok(connection) => connection,
        Err(error) => race.context.hub.abort(Error::new(error.to_string()).into()),
    };
    [DB: Engine] DB, Observer, |race, _| race.observer();
    [DB: Engine] DB, Gate, |race, name| race.gate(name);
    [DB: Engine] DB, Counter, |race, name| Counter::new(&race.context.hub, name);
    [DB: Engine] DB, Clock, |race, _| Clock::new(&race.context);
    [DB: Engine, Req, Resp] DB, Stub<Req, Resp>, |race, name| Stub::new(&race.context.hub, name);
    [DB: Engine] DB, (), |_, _| ();
    [DB: Engine, A: Inject<DB>, B: Inject<DB>] DB, (A, B), |race, name| {
        (A::inject(race, name).await, B::inject(race, name).await)
    };
}

#[cfg(feature = "postgres")]
inject! {
    [] sqlx::Postgres, sqlx::postgres::PgConnectOptions, |race, _| {
        (*race.pool().connect_options()).clone()
    };
}

#[cfg(feature = "mysql")]
inject! {
    [] sqlx::MySql, sqlx::mysql::MySqlConnectOptions, |race, _| {
        (*race.pool().connect_options()).clone()
    };
}
