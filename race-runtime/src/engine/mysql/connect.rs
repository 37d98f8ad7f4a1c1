//! Links to MySQL: opening them, querying on them and making them new again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::greeting::MyGreeting;
use super::login::{Choices, login};
use super::packet::{self, ERR, IN_TRANSACTION, MORE_RESULTS, MULTIPLE, NO_EOF, OK, QUERY, RESET_CONNECTION};
use super::{My, SYNTAX};
use crate::engine::address::{Tls, TlsMode, bad_url};
use crate::engine::dialect::{About, Connect, Survey};
use crate::engine::fields::{Fields, text};
use crate::engine::{Address, Greeting, Link, Profile, Row};
use crate::error::{Error, Result, SqlError};

pub(super) const HARNESS: Choices = Choices { flags: MULTIPLE | NO_EOF | IGNORE_SPACE, collation: 45 };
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

impl Connect for My {
    fn about(&self) -> &'static About {
        &About {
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
            tls: Tls { mode, ..Tls::default() },
            ..Address::default()
        };
        // sqlx panics on a user or host that does not fit in a URL as it is.
        Ok(address.with_secrets(&options.clone().username("user").host("host").to_url_lossy()))
    }

    fn connect(&self, address: &Address, database: &str, profile: Option<&Profile>) -> Result<Link> {
        let mut link = login(address, database, profile.map_or(HARNESS, Choices::of))?;
        if profile.is_none() {
            link.send(
                "SET autocommit = 1, lock_wait_timeout = 30, wait_timeout = 86400, max_execution_time = 0, \
                 sql_select_limit = DEFAULT, information_schema_stats_expiry = 0, time_zone = '+00:00'",
            );
        }
        Ok(link)
    }

    fn survey(&self, address: &Address) -> Result<(Link, Survey)> {
        let mut link = self.connect(address, "", None)?;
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
        let version = text(&link.welcome);
        Ok((link, Survey { version, connections, ..Survey::default() }))
    }

    fn open(&self, address: &Address, database: &str, profile: &Profile, _: &Survey) -> Result<Link> {
        let mut link = self.connect(address, database, Some(profile))?;
        let limits =
            link.row(&format!("SELECT NULLIF(@@innodb_lock_wait_timeout, {ROW_WAIT}), @@lock_wait_timeout"))?;
        link.own_limits = [0, 1].map(|column| limits.number::<u64>(column) * 1000);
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

    fn backstop(&self, link: &mut Link, limit: Duration) {
        let [rows, tables] = link.own_limits.map(|own| {
            let limit = limit.as_secs().clamp(1, 31_536_000);
            if own == 0 { limit } else { limit.min(own / 1000) }
        });
        // A reset also forgets what the client chose when it logged in.
        let Choices { flags, collation } = Choices::of(&link.profile);
        let mode = if flags & IGNORE_SPACE == 0 { "" } else { ", sql_mode = CONCAT(@@sql_mode, ',IGNORE_SPACE')" };
        link.send(&format!(
            "SET innodb_lock_wait_timeout = {rows}, lock_wait_timeout = {tables}, \
             character_set_client = {collation}, character_set_results = {collation}, \
             collation_connection = {collation}{mode}"
        ));
    }

    fn greeting(&self, survey: &Survey, to_client: &mut Vec<u8>) -> Box<dyn Greeting> {
        Box::new(MyGreeting::new(&survey.version, to_client))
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

/// `CURRENT_USER()` as GRANT takes it.
pub(super) fn account(user: &str) -> String {
    let (name, host) = user.rsplit_once('@').unwrap_or((user, "%"));
    format!("{}@{}", super::literal(name), super::literal(host))
}

/// Reads the answer to one query. Also says whether a transaction is left open.
pub(super) fn receive(link: &mut Link) -> Result<(Vec<Row>, bool)> {
    let no_eof = Choices::of(&link.profile).flags & NO_EOF != 0;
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
