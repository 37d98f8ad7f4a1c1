//! PostgreSQL: its own tests, and what the shared ones need to know about it.

#[path = "../both/mod.rs"]
#[expect(clippy::duplicate_mod, reason = "one body of tests for both engines")]
pub mod both;
mod clients;
mod clock;
mod commits;
mod files;
mod guards;
mod pipelines;
mod preparing;
mod races;
mod reduction;
mod reports;
mod reset;
mod stuck;
mod tokens;
mod waits;

type Db = sqlx::Postgres;
type Db08 = sqlx08::Postgres;
type ConnectOptions08 = sqlx08::postgres::PgConnectOptions;

const ENGINE: &str = "postgres";
/// Takes the session-level advisory lock that all tests use, and takes it only if it is free.
const LOCK: &str = "SELECT pg_advisory_lock(7)";
const TRY_LOCK: &str = "SELECT pg_try_advisory_lock(7)::int::int8";
const UNLOCK: &str = "SELECT pg_advisory_unlock(7)";
const LOCK_FUNCTION: &str = "pg_advisory_lock";
const LOCK_TABLE: &str = "LOCK TABLE accounts";
const UNLOCK_TABLE: &str = "COMMIT";
pub const CONNECTION_ID: &str = "SELECT pg_backend_pid()::int8";
pub const DATABASE: &str = "SELECT current_database()::text";
const SLEEP: &str = "SELECT pg_sleep(60)";
const SERIALIZABLE: &str = "BEGIN ISOLATION LEVEL SERIALIZABLE";
/// The parameter of a statement that has one.
const PARAM: &str = "$1";
/// Counts the connections of the database `{}` that are in a statement or a transaction.
const AT_WORK: &str = "SELECT count(*) FROM pg_stat_activity WHERE datname = '{}' AND state <> \
     'idle' AND backend_type = 'client backend'";

/// A client of tokio-postgres, whose connection is driven by a task of its own.
async fn other_driver(url: &str) -> crate::support::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    let client = std::sync::Arc::new(client);
    std::sync::Arc::new(move |sql| {
        let client = client.clone();
        Box::pin(async move {
            client
                .query_opt(&sql, &[])
                .await
                .unwrap()
                .map(|row| row.get(0))
        })
    })
}
