//! MySQL: its own tests, and what the shared ones need to know about it.

#[path = "../both/mod.rs"]
pub mod both;
mod clients;
mod clock;
mod commits;
mod files;
mod named_locks;
mod races;
mod reduction;
mod reset;
mod safety;
mod waits;

type Db = sqlx::MySql;
type Db08 = sqlx08::MySql;
type ConnectOptions08 = sqlx08::mysql::MySqlConnectOptions;

const ENGINE: &str = "mysql";
const LOCK: &str = "SELECT GET_LOCK('seven', 600)";
const TRY_LOCK: &str = "SELECT GET_LOCK('seven', 0)";
const UNLOCK: &str = "SELECT RELEASE_LOCK('seven')";
const LOCK_FUNCTION: &str = "GET_LOCK";
const LOCK_TABLE: &str = "LOCK TABLES accounts WRITE";
const UNLOCK_TABLE: &str = "UNLOCK TABLES";
pub const CONNECTION_ID: &str = "SELECT CAST(CONNECTION_ID() AS SIGNED)";
pub const DATABASE: &str = "SELECT DATABASE()";
const SLEEP: &str = "SELECT SLEEP(60)";
const SERIALIZABLE: &str = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN";
const PARAM: &str = "?";
const AT_WORK: &str = "
    SELECT /*!80000 (SELECT COUNT(*) FROM performance_schema.data_locks WHERE OBJECT_SCHEMA = '{}') + */
           COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = '{}' AND COMMAND <> 'Sleep'";

/// A pool of sqlx 0.8.
async fn other_driver(url: &str) -> crate::support::Client {
    let pool = sqlx08::MySqlPool::connect(url).await.unwrap();
    std::sync::Arc::new(move |sql| {
        let pool = pool.clone();
        Box::pin(async move {
            sqlx08::query_scalar(&sql)
                .fetch_optional(&pool)
                .await
                .unwrap()
        })
    })
}
