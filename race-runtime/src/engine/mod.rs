//! The database engines. No other module knows a dialect.
//!
//! A [`Link`] is a logged-in connection to the server. A [`Dialect`] is all that differs between
//! engines, and works on links. The *harness* is this library, as opposed to the test's own
//! clients.

mod address;
mod catalog;
mod claim;
pub(crate) mod clock;
mod descriptions;
mod dialect;
mod effects;
mod fields;
#[cfg(test)]
mod fuzz;
mod guard;
#[cfg(test)]
mod guard_tests;
mod level;
mod link;
mod meaning;
pub(crate) mod names;
mod pack;
mod pooler;
mod reset;
mod row;
pub(crate) mod row_stop;
pub(crate) mod rows;
mod schema;
mod scope;
mod script;
mod server_info;
mod socket;
mod timeouts;
#[cfg(feature = "tls")]
mod tls;
mod wire;

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

use std::path::Path;

use futures_util::future::BoxFuture;
use sqlx::{Connection, Database, Execute};

pub(crate) use address::{Address, url_encoded};
#[cfg(test)]
pub(crate) use catalog::Catalog;
pub(crate) use catalog::subject::subject;
pub(crate) use catalog::{Access as TableAccess, Execution, Opaque, Queueing, Snapshot};
pub(crate) use claim::{Access, Claim, HeldClaim};
pub(crate) use descriptions::Descriptions;
pub(crate) use dialect::{Blocking, Dialect, Found, Listed, Peer, TAINTED};
pub(crate) use effects::SchemaEffects;
pub(crate) use guard::{Guard, Removal, UniqueRule};
pub(crate) use level::Level;
pub(crate) use link::{Link, PackedLink, Profile};
pub(crate) use meaning::{Meaning, Routines, StepKind, Understand, Verb};
pub(crate) use pack::{pack, unpack};
pub(crate) use reset::{Reset, Resetter};
pub(crate) use row::Row;
pub(crate) use schema::{Schema, Text};
pub(crate) use scope::Scope;
pub(crate) use script::{Framing, Script, ScriptError};
pub(crate) use server_info::ServerInfo;
pub(crate) use socket::{Socket, discard};
pub(crate) use timeouts::UserTimeouts;
pub(crate) use wire::{Greeting, Hello, Next, Pipes, Request, Role, Status, Wire};

/// The engine of a test whose types name none.
#[cfg(feature = "postgres")]
pub type DefaultEngine = sqlx::Postgres;
/// The engine of a test whose types name none.
#[cfg(not(feature = "postgres"))]
pub type DefaultEngine = sqlx::MySql;

/// The URL schemes of every engine, built or not.
pub(crate) const SCHEMES: &[&str] = &["postgres", "postgresql", "mysql", "mariadb"];

/// A database that race tests can run on: `sqlx::Postgres` or `sqlx::MySql`.
#[diagnostic::on_unimplemented(
    message = "race tests cannot run on `{Self}`",
    note = "use `Postgres`, or `MySql` with race-runtime's `mysql` feature"
)]
pub trait Engine: Driver {}

/// How the proxy is reached, for a pool's connect options.
pub struct Endpoint<'a> {
    pub dir: &'a Path,
    pub port: u16,
    pub user: &'a str,
    pub password: &'a str,
    pub database: &'a str,
}

/// Keeps a dialect out of the reach of code that is generic over [`Engine`].
pub struct Sealed(pub(crate) &'static dyn Dialect);

pub(crate) type Options<DB> = <<DB as Database>::Connection as Connection>::Options;

/// The typed side of an engine. It cannot be named outside the crate, which seals [`Engine`].
pub trait Driver: Database {
    #[doc(hidden)]
    const DIALECT: Sealed;

    #[doc(hidden)]
    fn options(endpoint: &Endpoint) -> Options<Self>;

    /// Gives a pool a session parameter of the server's URL, which a driver sets by itself once it
    /// is connected.
    #[doc(hidden)]
    fn with_parameter(options: Options<Self>, name: &str, value: &str) -> Options<Self>;

    #[doc(hidden)]
    fn execute<'c, 'q: 'c>(
        connection: &'c mut Self::Connection,
        query: impl Execute<'q, Self> + 'q,
    ) -> BoxFuture<'c, sqlx::Result<Self::QueryResult>>;
}
