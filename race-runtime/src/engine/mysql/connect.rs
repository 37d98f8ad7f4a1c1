//! Links to MySQL: opening them, querying on them and making them new again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use url::Url;

use super::greeting::MyGreeting;
use super::login::{LoginOptions, login};
use super::packet::{self, ERR, IN_TRANSACTION, MORE_RESULTS, MULTIPLE, NO_EOF, OK, QUERY, RESET_CONNECTION};
use super::{My, SYNTAX, literal};
use crate::engine::address::{Tls, TlsMode, bad_url};
use crate::engine::dialect::{Connect, EngineInfo, ServerInfo};
use crate::engine::fields::{Fields, text};
use crate::engine::{Address, Greeting, Link, Profile, Row, UrlParameters, pooler};
use crate::error::{Error, Result, SqlError};

pub(super) const HARNESS: LoginOptions = LoginOptions { flags: MULTIPLE | NO_EOF | IGNORE_SPACE, collation: 45 };
/// A login flag that sqlx sets, and that adds to `sql_mode`.
const IGNORE_SPACE: u32 = 1 << 8;

/// Every table that waits are read from, so that a missing grant shows now and not as "nobody is blocked".
const INSTRUMENTS: &str = "
    SELECT 1 FROM performance_schema.data_locks, performance_schema.data_lock_waits, performance_schema.metadata_locks,
                  performance_schema.table_io_waits_summary_by_table WHERE FALSE;
    SELECT (SELECT COUNT(*) FROM performance_schema.setup_instruments WHERE NAME = 'wait/lock/metadata/sql/mdl' AND ENABLED = 'YES')
         + (SELECT COUNT(*) FROM performance_schema.setup_consumers
             WHERE NAME IN ('global_instrumentation', 'thread_instrumentation') AND ENABLED = 'YES')
         + (SELECT COUNT(*) FROM performance_schema.threads WHERE PROCESSLIST_ID = CONNECTION_ID() AND INSTRUMENTED = 'YES')";

/// InnoDB's own default, which nobody chose.
const ROW_WAIT: u64 = 50;

/// Undoes whatever the server sets that would get in the harness's way.
const HARNESS_SESSION: &str = "
    SET autocommit = 1, lock_wait_timeout = 30, wait_timeout = 86400, max_execution_time = 0,
        sql_select_limit = DEFAULT, information_schema_stats_expiry = 0, time_zone = '+00:00',
        NAMES utf8mb4 COLLATE utf8mb4_general_ci";

const SESSION_ID: &str = "SELECT CONNECTION_ID()";

const TIMEZONE: &str = "timezone";
const CHARSET: &str = "charset";
const COLLATION: &str = "collation";

impl Connect for My {
    fn about(&self) -> &'static EngineInfo {
        &EngineInfo {
            name: "MySQL",
            schemes: &["mysql", "mariadb"],
            url_variable: "RACE_MYSQL_URL",
            bin_variable: "RACE_MYSQL_BIN",
            syntax: SYNTAX,
            plain: "",
        }
    }

    fn address(&self, url: &str) -> Result<Address> {
        let options: MySqlConnectOptions = url.parse().map_err(bad_url)?;
        let mode = match options.get_ssl_mode() {
            MySqlSslMode::Disabled => TlsMode::Off,
            MySqlSslMode::Preferred => TlsMode::Prefer,
            MySqlSslMode::Required => TlsMode::Require,
            MySqlSslMode::VerifyCa => TlsMode::VerifyCa,
            MySqlSslMode::VerifyIdentity => TlsMode::VerifyHost,
        };
        let address = Address {
            host: options.get_host().into(),
            port: options.get_port(),
            socket: options.get_socket().cloned(),
            user: options.get_username().into(),
            database: options.get_database().unwrap_or_default().into(),
            parameters: parameters(url),
            tls: Tls { mode, ..Tls::default() },
            ..Address::default()
        };
        // sqlx panics on a user or host that does not fit in a URL as it is.
        Ok(address.with_secrets(&options.clone().username("user").host("host").to_url_lossy()))
    }

    fn connect(&self, address: &Address, database: &str, profile: Option<&Profile>) -> Result<Link> {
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
        let row = link.row("SELECT @@performance_schema, @@max_connections, @@max_user_connections, CURRENT_USER()")?;
        if !row.flag(0) {
            return Err(Error::new("performance_schema is switched off, so the server cannot show who waits for whom")
                .fix("Set performance_schema=ON in the server's configuration, and restart it."));
        }
        let instruments = link.row(INSTRUMENTS).map_err(|error| match error.sql().map(|sql| sql.number) {
            Some(1142 | 1044) => {
                Error::new("this user may not read performance_schema, which shows who waits for whom")
                    .fix(format!("As root, run: GRANT SELECT ON performance_schema.* TO {};", account(row.text(3))))
            }
            _ => error,
        })?;
        if instruments.number::<u8>(0) != 4 {
            return Err(Error::new(
                "performance_schema does not record locks, so the server cannot show who waits for whom",
            )
            .fix(
                "Enable the instrument wait/lock/metadata/sql/mdl, the consumers global_instrumentation and \
                 thread_instrumentation, and this user in setup_actors. All are on by default.",
            ));
        }
        let connections = [row.number(1), row.number(2)].into_iter().filter(|limit| *limit > 0).min().unwrap_or(1);
        check_parameters(&mut link)?;
        let version = text(&link.login_info);
        let server_info = ServerInfo { version, connections, is_proxied, control_id: link.id, ..ServerInfo::default() };
        Ok((link, server_info))
    }

    fn open(&self, address: &Address, database: &str, profile: &Profile, _: &ServerInfo) -> Result<Link> {
        let mut link = self.connect(address, database, Some(profile))?;
        let row =
            link.row(&format!("{SESSION_ID}, NULLIF(@@innodb_lock_wait_timeout, {ROW_WAIT}), @@lock_wait_timeout"))?;
        let [id, row_wait, table_wait] = row.columns();
        link.correct_id(id)?;
        link.own_limits =
            [row_wait, table_wait].map(|seconds| seconds.parse().map_or(0, |seconds: u64| seconds * 1000));
        Ok(link)
    }

    fn send(&self, link: &mut Link, sql: &str) {
        packet::put(&mut link.socket.outbox, 0, &[&[QUERY], sql.as_bytes()].concat());
    }

    fn receive(&self, link: &mut Link) -> Result<Vec<Row>> {
        receive(link).map(|(rows, _)| rows)
    }

    fn refresh(&self, link: &mut Link, _in_transaction: bool) {
        packet::put(&mut link.socket.outbox, 0, &[RESET_CONNECTION]);
        link.unread += 1;
    }

    fn set_timeouts(&self, link: &mut Link, limit: Duration) {
        let [rows, tables] = link.own_limits.map(|own| {
            let limit = limit.as_secs().clamp(1, 31_536_000);
            if own == 0 { limit } else { limit.min(own / 1000) }
        });
        // A reset also forgets what the client chose when it logged in.
        let LoginOptions { flags, collation } = LoginOptions::of(&link.profile);
        let mode = if flags & IGNORE_SPACE == 0 { "" } else { ", sql_mode = CONCAT(@@sql_mode, ',IGNORE_SPACE')" };
        link.send(&format!(
            "SET innodb_lock_wait_timeout = {rows}, lock_wait_timeout = {tables}, \
             character_set_client = {collation}, character_set_results = {collation}, \
             collation_connection = {collation}{mode}"
        ));
    }

    fn greeting(&self, server_info: &ServerInfo, to_client: &mut Vec<u8>) -> Box<dyn Greeting> {
        Box::new(MyGreeting::new(&server_info.version, to_client))
    }

    fn socket_in(&self, dir: &Path, _port: u16) -> PathBuf {
        dir.join("mysql.sock")
    }

    fn shell(&self, address: &Address, database: &str) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let place = match &address.socket {
            Some(path) => format!("-S {}", quoted(&path.to_string_lossy())),
            None => format!("--protocol=tcp -h {} -P {}", quoted(&address.host), address.port),
        };
        let ask = if address.password.is_empty() { "" } else { " -p" };
        format!("mysql {place} -u {}{ask} {database}", quoted(&address.user))
    }
}

impl UrlParameters for sqlx::MySql {
    fn with_parameter(options: MySqlConnectOptions, name: &str, value: &str) -> MySqlConnectOptions {
        match name {
            TIMEZONE => options.timezone(value.to_owned()),
            CHARSET => options.charset(value),
            COLLATION => options.collation(value),
            _ => options,
        }
    }
}

/// Says whether the id that `link` was told at login was made up.
fn set_up_harness(link: &mut Link) -> Result<bool> {
    let row = link.row(&format!("{HARNESS_SESSION}; {SESSION_ID}"))?;
    link.correct_id(row.text(0))
}

/// The session parameters in `url`. sqlx's options do not tell them all.
fn parameters(url: &str) -> Vec<(&'static str, String)> {
    let Ok(url) = Url::parse(url) else { return Vec::new() };
    let last_given = |name: &'static str| {
        let given = url.query_pairs().filter(|(key, _)| key == name || name == TIMEZONE && key == "time-zone").last();
        given.map(|(_, value)| (name, value.into_owned()))
    };
    [TIMEZONE, CHARSET, COLLATION].into_iter().filter_map(last_given).collect()
}

/// The statement that sqlx starts a session with, given the URL of `address`.
pub(super) fn sqlx_session(address: &Address) -> String {
    let timezone = literal(address.parameter(TIMEZONE).unwrap_or("+00:00"));
    let charset = literal(address.parameter(CHARSET).unwrap_or("utf8mb4"));
    let collate = address.parameter(COLLATION).map(|name| format!("COLLATE {}", literal(name))).unwrap_or_default();
    let sql_mode = "CONCAT(@@sql_mode, ',PIPES_AS_CONCAT,NO_ENGINE_SUBSTITUTION')";
    format!("SET sql_mode = {sql_mode}, time_zone = {timezone}, NAMES {charset} {collate}")
}

/// Tries the URL's session parameters, so that a bad one is not blamed on the test's first query.
fn check_parameters(link: &mut Link) -> Result<()> {
    if link.address.parameters.is_empty() {
        return Ok(());
    }
    let session = sqlx_session(&link.address);
    link.execute(&session).map_err(|error| {
        error.fix("Correct `timezone`, `charset` or `collation` in the URL. Write a plus sign as %2B.")
    })?;
    link.execute(&format!("{HARNESS_SESSION}, sql_mode = DEFAULT"))
}

/// `CURRENT_USER()` as GRANT takes it.
pub(super) fn account(user: &str) -> String {
    let (name, host) = user.rsplit_once('@').unwrap_or((user, "%"));
    format!("{}@{}", literal(name), literal(host))
}

/// Reads the answer to one query. Also says whether a transaction is left open.
pub(super) fn receive(link: &mut Link) -> Result<(Vec<Row>, bool)> {
    let no_eof = LoginOptions::of(&link.profile).flags & NO_EOF != 0;
    let (mut rows, mut completed) = (Vec::new(), 0);
    loop {
        let mut next = || match packet::read(&mut link.socket)?.0 {
            payload if payload.first() == Some(&ERR) => {
                Err(Error::from(SqlError { completed, ..packet::error(&payload) }))
            }
            payload => Ok(payload),
        };
        let mut payload = next()?;
        if payload.first() != Some(&OK) {
            let columns = packet::number(&mut Fields(&payload)).unwrap_or_default();
            (0..columns + u64::from(!no_eof)).try_for_each(|_| next().map(drop))?;
            payload = next()?;
            while !packet::ends_rows(&payload, payload.len()) {
                let mut fields = Fields(&payload);
                let value = |_| match fields.0.first() {
                    Some(0xfb) => fields.bytes(1).and(None),
                    _ => packet::string(&mut fields).map(text),
                };
                rows.push(Row((0..columns).map(value).collect()));
                payload = next()?;
            }
        }
        let (_, status) = packet::ending(&payload, no_eof).ok_or_else(|| Error::protocol("a result has no end"))?;
        if status & MORE_RESULTS == 0 {
            return Ok((rows, status & IN_TRANSACTION != 0));
        }
        completed += 1;
    }
}
