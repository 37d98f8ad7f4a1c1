//! Links to MySQL: opening them, querying on them and making them new again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::codes::{capability, command};
use super::flavor::Flavor;
use super::greeting::MyGreeting;
use super::login::{LoginOptions, login};
use super::{My, SYNTAX, packet, query, requirements, url};
use crate::engine::dialect::{Connect, EngineInfo};
use crate::engine::fields::text;
use crate::engine::{Address, Greeting, Link, Profile, Row, ServerInfo, pooler, row};
use crate::error::Result;

/// sqlx sets `IGNORE_SPACE` too, which adds to `sql_mode`.
pub(super) const HARNESS: LoginOptions = LoginOptions {
    flags: capability::ALL_MULTI | capability::DEPRECATE_EOF | capability::IGNORE_SPACE,
    collation: UTF8MB4_GENERAL_CI,
};
const UTF8MB4_GENERAL_CI: u8 = 45;

/// InnoDB's own default, which nobody chose.
const DEFAULT_ROW_WAIT_SECONDS: u64 = 50;
/// A year: the most that `lock_wait_timeout` takes.
const MAX_WAIT_SECONDS: u64 = 31_536_000;

/// Undoes whatever the server sets that would get in the harness's way.
const HARNESS_SESSION: &str = "
    SET autocommit = 1, lock_wait_timeout = 30, wait_timeout = 86400, max_execution_time = 0,
        sql_select_limit = DEFAULT, information_schema_stats_expiry = 0, time_zone = '+00:00',
        NAMES utf8mb4 COLLATE utf8mb4_general_ci";

const SESSION_ID: &str = "SELECT CONNECTION_ID()";

impl Connect for My {
    fn about(&self) -> &'static EngineInfo {
        &EngineInfo {
            name: "MySQL",
            schemes: &["mysql", "mariadb"],
            url_variable: "RACE_MYSQL_URL",
            bin_variable: "RACE_MYSQL_BIN",
            syntax: SYNTAX,
            no_tls_query: "",
        }
    }

    fn address(&self, url: &str) -> Result<Address> {
        url::parse(url)
    }

    fn connect(
        &self,
        address: &Address,
        database: &str,
        profile: Option<&Profile>,
    ) -> Result<Link> {
        let mut link = login(address, database, profile.map_or(HARNESS, LoginOptions::of))?;
        if profile.is_none() {
            set_up_harness(&mut link)?;
        }
        Ok(link)
    }

    fn connect_control(&self, address: &Address) -> Result<(Link, ServerInfo)> {
        let mut link = login(address, "", HARNESS)?;
        let is_proxied = set_up_harness(&mut link)?;
        if is_proxied {
            pooler::check(&mut link, "", SESSION_ID)?;
        }
        let max_connections = requirements::check(&mut link)?;
        check_parameters(&mut link)?;
        let version = text(&link.login_info);
        let server_info = ServerInfo {
            version,
            max_connections,
            is_proxied,
            control_id: link.id,
            ..ServerInfo::default()
        };
        Ok((link, server_info))
    }

    fn open(
        &self,
        address: &Address,
        database: &str,
        profile: &Profile,
        _: &ServerInfo,
    ) -> Result<Link> {
        let mut link = self.connect(address, database, Some(profile))?;
        let row = link.row(&format!(
            "{SESSION_ID}, NULLIF(@@innodb_lock_wait_timeout, {DEFAULT_ROW_WAIT_SECONDS}), \
             @@lock_wait_timeout"
        ))?;
        let [id, row_wait, table_wait] = row.columns();
        link.correct_id(id)?;
        let timeout =
            |seconds| row::optional_number(seconds).map(|seconds| seconds.map(Duration::from_secs));
        link.user_timeouts.row_lock = timeout(row_wait)?;
        link.user_timeouts.lock = timeout(table_wait)?;
        Ok(link)
    }

    fn send(&self, link: &mut Link, sql: &str) {
        packet::put(
            &mut link.socket.outbox,
            0,
            &[&[command::QUERY], sql.as_bytes()].concat(),
        );
    }

    fn receive(&self, link: &mut Link) -> Result<Vec<Row>> {
        Ok(query::receive(link)?.rows)
    }

    fn refresh(&self, link: &mut Link, _in_transaction: bool) {
        packet::put(&mut link.socket.outbox, 0, &[command::RESET_CONNECTION]);
        link.unread += 1;
    }

    fn set_timeouts(&self, link: &mut Link, limit: Duration) {
        let limit = limit.as_secs().clamp(1, MAX_WAIT_SECONDS);
        let shorter = |own: Option<Duration>| own.map_or(limit, |own| limit.min(own.as_secs()));
        let rows = shorter(link.user_timeouts.row_lock);
        let tables = shorter(link.user_timeouts.lock);
        // A reset also forgets what the client chose when it logged in.
        let LoginOptions { flags, collation } = LoginOptions::of(&link.profile);
        let mode = if flags & capability::IGNORE_SPACE == 0 {
            ""
        } else {
            ", sql_mode = CONCAT(@@sql_mode, ',IGNORE_SPACE')"
        };
        // MariaDB keeps these.
        let names = match Flavor::of(link) {
            Flavor::MariaDb(..) => String::new(),
            Flavor::MySql => format!(
                ", character_set_client = {collation}, character_set_results = {collation}, \
                 collation_connection = {collation}"
            ),
        };
        link.send(&format!(
            "SET innodb_lock_wait_timeout = {rows}, lock_wait_timeout = {tables}{names}{mode}"
        ));
    }

    fn greeting(&self, server_info: &ServerInfo, to_client: &mut Vec<u8>) -> Box<dyn Greeting> {
        Box::new(MyGreeting::new(&server_info.version, to_client))
    }

    fn socket_in(&self, dir: &Path, _port: u16) -> PathBuf {
        dir.join("mysql.sock")
    }

    #[cfg(feature = "sqlx08")]
    fn socket_parameter(&self, dir: &Path, port: u16) -> (&'static str, PathBuf) {
        ("socket", self.socket_in(dir, port))
    }

    fn shell(&self, address: &Address, database: &str) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let place = match &address.socket {
            Some(path) => format!("-S {}", quoted(&path.to_string_lossy())),
            None => format!(
                "--protocol=tcp -h {} -P {}",
                quoted(&address.host),
                address.port
            ),
        };
        let ask = if address.password.is_empty() {
            ""
        } else {
            " -p"
        };
        format!("mysql {place} -u {}{ask} {database}", quoted(&address.user))
    }
}

fn harness_session(link: &Link) -> String {
    Flavor::of(link).translate(HARNESS_SESSION)
}

/// Says whether the id that `link` was told at login was made up.
fn set_up_harness(link: &mut Link) -> Result<bool> {
    let row = link.row(&format!("{}; {SESSION_ID}", harness_session(link)))?;
    link.correct_id(row.text(0))
}

/// Tries the URL's session parameters, so that a bad one is not blamed on the test's first query.
fn check_parameters(link: &mut Link) -> Result<()> {
    if link.address.parameters.is_empty() {
        return Ok(());
    }
    let session = url::sqlx_session(&link.address);
    link.execute(&session).map_err(|error| {
        error.fix(
            "Correct `timezone`, `charset` or `collation` in the URL. Write a plus sign as %2B.",
        )
    })?;
    link.execute(&format!("{}, sql_mode = DEFAULT", harness_session(link)))
}
