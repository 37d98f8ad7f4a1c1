//! MySQL: its own tests, and what the shared ones need to know about it.

#[path = "../both/mod.rs"]
mod both;
mod clients;
mod files;
mod named_locks;
mod races;
mod reset;
mod safety;
mod waits;

type Db = sqlx::MySql;

const ENGINE: &str = "mysql";
const LOCK: &str = "SELECT GET_LOCK('seven', -1)";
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
    SELECT (SELECT COUNT(*) FROM performance_schema.data_locks WHERE OBJECT_SCHEMA = '{}') + COUNT(*)
      FROM performance_schema.threads WHERE PROCESSLIST_DB = '{}' AND PROCESSLIST_COMMAND <> 'Sleep'";
