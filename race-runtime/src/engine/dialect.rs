//! All that differs between engines, as object-safe traits with one implementation in each engine's
//! folder.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::clock::MoveClock;
use super::guard::RemoveGuards;
use super::meaning::Understand;
use super::row_stop::StopRows;
use super::rows::ReadRows;
use super::wire::Greeting;
use super::{
    Address, Claim, HeldClaim, Link, Profile, Resetter, Row, SchemaEffects, Scope, Script,
    ScriptError, ServerInfo,
};
use crate::error::Result;
use crate::search::Touched;
use crate::sql::Syntax;
use crate::timeline::{Lock, Params, Reply};

pub(crate) trait Dialect:
    Connect
    + Launch
    + Store
    + Observe
    + Inspect
    + RemoveGuards
    + MoveClock
    + StopRows
    + ReadRows
    + Understand
    + Send
    + Sync
    + 'static
{
}
impl<
    D: Connect
        + Launch
        + Store
        + Observe
        + Inspect
        + RemoveGuards
        + MoveClock
        + StopRows
        + ReadRows
        + Understand
        + Send
        + Sync
        + 'static,
> Dialect for D
{
}

pub(crate) struct EngineInfo {
    pub name: &'static str,
    /// The first is the one that the library's own URLs use.
    pub schemes: &'static [&'static str],
    pub url_variable: &'static str,
    pub bin_variable: &'static str,
    pub syntax: Syntax,
    /// What turns TLS off in a URL.
    pub no_tls_query: &'static str,
}

/// Connections to the server, and from clients.
pub(crate) trait Connect {
    fn about(&self) -> &'static EngineInfo;
    fn address(&self, url: &str) -> Result<Address>;
    /// Logs in to `database`: for a client with its profile, or with none for the harness.
    fn connect(&self, address: &Address, database: &str, profile: Option<&Profile>)
    -> Result<Link>;
    /// Opens the link that a lease lives on, and checks that race tests can run on this server.
    fn connect_control(&self, address: &Address) -> Result<(Link, ServerInfo)>;
    /// Opens a link for a client.
    fn open(
        &self,
        address: &Address,
        database: &str,
        profile: &Profile,
        server_info: &ServerInfo,
    ) -> Result<Link>;
    fn send(&self, link: &mut Link, sql: &str);
    fn receive(&self, link: &mut Link) -> Result<Vec<Row>>;
    /// Sends what makes a used link as good as new, locks released.
    fn refresh(&self, link: &mut Link, in_transaction: bool);
    /// Sends what makes the server give up on a statement after `limit`, unless the user's own
    /// limit is shorter.
    fn set_timeouts(&self, link: &mut Link, limit: Duration);
    fn greeting(&self, server_info: &ServerInfo, to_client: &mut Vec<u8>) -> Box<dyn Greeting>;
    /// The id by which a client of `link` cancels a statement, if the link's login gave it one.
    fn cancel_id(&self, _link: &Link) -> Option<u64> {
        None
    }
    /// Blocks until an idle link has in its inbox every notification that has been committed for
    /// it.
    fn collect_notifications(&self, _link: &mut Link) -> Result<()> {
        Ok(())
    }
    /// The socket file in `dir` that a client told `port` will look for.
    fn socket_in(&self, dir: &Path, port: u16) -> PathBuf;
    /// What sends sqlx to that socket in a URL.
    #[cfg(feature = "sqlx08")]
    fn socket_parameter(&self, dir: &Path, port: u16) -> (&'static str, PathBuf);
    /// The command that opens `database` in the engine's own client.
    fn shell(&self, address: &Address, database: &str) -> String;
}

/// Starting a private server.
pub(crate) trait Launch {
    /// The names of the server's program, which tells its folder from any other. The first is preferred.
    fn programs(&self) -> &'static [&'static str];
    /// Where installers put the programs, the best first.
    fn usual_places(&self) -> Vec<PathBuf>;
    fn how_to_install(&self) -> &'static str;
    /// The account that installers make for a server that must not run as root.
    fn account(&self) -> Option<&'static CStr>;
    /// A shell script that sets a server up in `$DIR` from the programs in `$BIN`, and becomes that
    /// server.
    fn launch_script(&self) -> &'static str;
    /// The signal that stops the server at once.
    fn stop_signal(&self) -> &'static str;
    fn private_address(&self, dir: &Path) -> Address;
}

/// The label of a database that must not be used again. It is not empty, because MySQL ignores an
/// empty one.
pub(crate) const TAINTED: &str = "tainted";

/// What a name on the server stands for.
pub(crate) enum Found {
    Nothing,
    /// A database without this library's mark.
    Foreign,
    /// One of ours, with the label that it was last given.
    Ours(String),
}

/// One of our databases.
pub(crate) struct Listed {
    pub name: String,
    /// Only its start.
    pub label: String,
}

/// Making, marking and dropping databases, on a link that is in none of them unless said otherwise.
pub(crate) trait Store {
    /// Takes a server-side lock that lasts as long as the link.
    fn try_lock(&self, link: &mut Link, name: &str) -> Result<bool>;
    fn unlock(&self, link: &mut Link, name: &str) -> Result<()>;
    fn claim(&self, link: &mut Link, claim: Claim) -> Result<()>;
    fn withdraw(&self, link: &mut Link, claim: Claim) -> Result<()>;
    /// The claims of all links on the server, whatever their user and database.
    fn claims(&self, link: &mut Link) -> Result<Vec<HeldClaim>>;
    fn find(&self, link: &mut Link, database: &str) -> Result<Found>;
    /// Our databases whose names start with `prefix`.
    fn list(&self, link: &mut Link, prefix: &str) -> Result<Vec<Listed>>;
    fn can_clone(&self) -> bool;
    /// Creates a marked database with no label, empty or as a copy.
    fn create(&self, link: &mut Link, database: &str, template: Option<&str>) -> Result<()>;
    fn label(&self, link: &mut Link, database: &str, label: &str) -> Result<()>;
    fn remove(&self, link: &mut Link, database: &str) -> Result<()>;
    /// The connections to `database`.
    fn connections_to(&self, link: &mut Link, database: &str) -> Result<Vec<u64>>;
    /// Tells the server to end these connections.
    fn kill(&self, link: &mut Link, ids: &[u64]) -> Result<()>;
    /// The statements that roll back what was prepared in `database` for a two-phase commit. They
    /// must be run in it.
    fn prepared_rollbacks(&self, _link: &mut Link, _database: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    /// The session that sqlx would run migrations in.
    fn script_profile(&self) -> Profile;
    /// Runs a file's SQL on a link in the database.
    fn run_script(&self, link: &mut Link, script: &Script) -> Result<(), ScriptError>;
    /// Reads what it takes to reset the freshly built database that `link` is in.
    fn snapshot(&self, link: &mut Link) -> Result<String>;
    /// Stores the snapshot of `database` on the server, for other processes.
    fn store_snapshot(
        &self,
        link: &mut Link,
        database: &str,
        label: &str,
        snapshot: &str,
    ) -> Result<()>;
    fn load_snapshot(&self, link: &mut Link, database: &str) -> Result<String>;
    /// Takes charge of resetting the database that `link` is in. `baseline` is `None` if it is
    /// untouched.
    fn resetter(
        &self,
        link: &mut Link,
        snapshot: &str,
        baseline: Option<&str>,
    ) -> Result<Box<dyn Resetter>>;
}

/// One of a run's connections.
#[cfg_attr(not(feature = "mysql"), expect(dead_code))]
pub(crate) struct Peer {
    pub id: u64,
    /// The server owes it an answer, to this statement.
    pub is_busy: bool,
    pub sql: Arc<str>,
    pub params: Params,
    /// It is in a transaction, or has locked tables.
    pub may_hold_tables: bool,
}

impl Peer {
    pub(super) fn busy_ids(all: &[Self]) -> Vec<u64> {
        all.iter()
            .filter(|own| own.is_busy)
            .map(|own| own.id)
            .collect()
    }
}

/// One connection that waits, as the server tells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Blocking {
    pub waiter: u64,
    pub lock: Lock,
    pub holders: Vec<u64>,
    /// Those that do not hold this lock, but wait for it ahead of the waiter.
    pub ahead: Vec<u64>,
}

/// Asking about locks, on the harness's link in the test's database.
pub(crate) trait Observe {
    /// Which of the busy connections wait, and for whom.
    fn waits(&self, link: &mut Link, peers: &[Peer]) -> Result<Vec<Blocking>>;
    /// Whether connection `id` got the lock that it asked for with `sql`.
    fn took_lock(&self, link: &mut Link, id: u64, sql: &str, reply: &Reply) -> Result<bool>;
    /// Whether connection `id`, which is in no transaction, has an advisory lock. `session` is its
    /// link, if that is idle.
    fn has_session_lock(
        &self,
        link: &mut Link,
        id: u64,
        session: Option<&mut Link>,
    ) -> Result<bool>;
    /// [`SchemaEffects::hides_footprints`], of the schema as it is now.
    fn hides_footprints(&self, link: &mut Link) -> Result<bool>;
    /// What the transaction of connection `id` has touched, or `None` if that is more than tables.
    /// `is_under_way` says that `sql` is blocked or has yet to commit.
    fn touched(
        &self,
        link: &mut Link,
        id: u64,
        sql: &str,
        is_under_way: bool,
    ) -> Result<Option<Touched>>;
}

/// What the proxy must do about a statement.
#[derive(Default)]
pub(crate) struct Inspection {
    pub text: Option<String>,
    /// The session cannot be made as good as new afterwards.
    pub taints_session: bool,
    /// A reset would not notice what this does.
    pub taints_database: bool,
    /// It sets a limit on waiting, so a blocked statement may end by itself.
    pub sets_timeout: bool,
    /// Its result depends on which transactions are open on the whole server.
    pub reads_horizon: bool,
}

/// Reading and changing statements on their way to the server.
pub(crate) trait Inspect {
    /// Keeps a statement inside its test. An error refuses it.
    fn inspect(&self, sql: &str, scope: &Scope, effects: SchemaEffects) -> Result<Inspection>;
    fn scope(&self, link: &mut Link, address: &Address, own: &str) -> Result<Scope>;
    /// `sql` with the connection ids that clients were told replaced by the server's.
    fn unalias(&self, _sql: &str, _real: &dyn Fn(u64) -> Option<u64>) -> Option<String> {
        None
    }
}
