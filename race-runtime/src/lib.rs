//! Prove that database code survives concurrent requests, on a real PostgreSQL, MySQL or MariaDB.
//!
//! A race test establishes an order, sees in the database that the competitor waits for this
//! holder's lock, and checks the result after the release. It can also stop unmodified code between
//! statements, try every order, and fail a test that would pass without its lock. With [`Pairs`], it
//! finds the operations that race with no assertion at all.
//!
//! ```test_harness
//! use race_runtime::prelude::*;
//!
//! async fn increment(db: &sqlx::PgPool) -> sqlx::Result<()> {
//!     let mut tx = db.begin().await?;
//!     let read = sqlx::query_scalar("SELECT n FROM counter FOR UPDATE");
//!     let n: i32 = read.fetch_one(&mut *tx).await?;
//!     sqlx::query("UPDATE counter SET n = $1").bind(n + 1).execute(&mut *tx).await?;
//!     tx.commit().await
//! }
//!
//! #[race_test(schema = "CREATE TABLE counter AS SELECT 0 AS n", explore, guards("FOR UPDATE"))]
//! async fn no_increment_is_lost(race: Race) -> sqlx::Result<()> {
//!     let alice = race.spawn("alice", async |db| increment(&db).await);
//!     let bob = race.spawn("bob", async |db| increment(&db).await);
//!     alice.await?;
//!     bob.await?;
//!     let n: i32 = sqlx::query_scalar("SELECT n FROM counter").fetch_one(race.pool()).await?;
//!     assert_eq!(n, 2);
//!     Ok(())
//! }
//! ```
//!
//! Start at [`race_test`] and [`Race`]. The features are `postgres` (the default), `mysql`, `tls`,
//! `sqlx08` and `tokio-postgres`.

#![cfg(any(feature = "postgres", feature = "mysql"))]

mod api;
mod audit;
mod core;
mod diagnosis;
mod driver;
#[cfg_attr(
    not(all(feature = "postgres", feature = "mysql")),
    allow(dead_code, reason = "the other engine uses it")
)]
mod engine;
mod error;
mod exec;
mod harness;
mod hub;
mod ids;
mod infer;
mod injection;
mod outcome;
mod proxy;
mod report;
mod reports_folder;
mod run;
mod sandbox;
mod search;
mod server;
mod settings;
mod sql;
mod sys;
mod test;
mod timeline;

pub use api::{
    Actor, Anyone, Blocked, Call, Clock, Connect, ConnectionId, Counter, Gate, Held, Inject,
    Observer, OpaqueStub, Pairs, Party, Pause, Race, Settled, Statement, Stub, Task, Wait,
};
pub use driver::{Explore, Failure, Summary};
pub use engine::{DefaultEngine, Engine};
pub use hub::Waiting;
pub use race_macros::race_test;
/// [`race_test`] under the name that rstest looks for.
pub use race_macros::race_test as test;
pub use sqlx;
pub use test::{Outcome, SqlxMigrator, Test};
pub use timeline::Lock;

/// What most tests need: `use race_runtime::prelude::*;`.
pub mod prelude {
    #[cfg(feature = "mysql")]
    pub use sqlx::MySql;
    #[cfg(feature = "postgres")]
    pub use sqlx::Postgres;

    pub use crate::{Anyone, Clock, Counter, Gate, Lock, Observer, Race, Settled, Stub, race_test};
}

#[doc(hidden)]
pub mod __private {
    pub use crate::infer::{OtherEngine, Parameters};
}
