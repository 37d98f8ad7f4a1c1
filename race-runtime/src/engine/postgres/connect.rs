//! Links to PostgreSQL: opening them, querying on them and making them new again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::codes::{backend, frontend};
use super::greeting::PgGreeting;
use super::login::{announced_id, login};
use super::{Pg, SYNTAX, message, query, requirements, url};
use crate::engine::dialect::{Connect, EngineInfo};
use crate::engine::{Address, Greeting, Link, Profile, Row, ServerInfo, pooler, url_encoded};
use crate::error::{Error, Result};

/// Undoes whatever the database or role sets that would get in the harness's way.
const HARNESS: &[(&str, &str)] = &[
    ("application_name", "race-test"),
    ("client_encoding", "UTF8"),
    ("client_min_messages", "error"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("idle_session_timeout", "0"),
    ("jit", "off"),
    ("lock_timeout", "30s"),
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("stats_fetch_consistency", "none"),
    ("synchronous_commit", "off"),
];

const SESSION_ID: &str = "SELECT pg_catalog.pg_backend_pid()";
const MAX_TIMEOUT_MILLIS: u128 = i32::MAX as u128;

impl Connect for Pg {
    fn about(&self) -> &'static EngineInfo {
        &EngineInfo {
            name: "PostgreSQL",
            schemes: &["postgres", "postgresql"],
            url_variable: "RACE_POSTGRES_URL",
            bin_variable: "RACE_POSTGRES_BIN",
            syntax: SYNTAX,
            no_tls_query: "?sslmode=disable",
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
        let mut startup = match profile {
            Some(profile) => profile.clone(),
            None => HARNESS
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
        };
        if !address.options.is_empty() {
            let own = startup
                .iter()
                .position(|(name, _)| name == "options")
                .map(|at| startup.remove(at).1);
            startup.push((
                "options".into(),
                format!("{} {}", address.options, own.unwrap_or_default()),
            ));
        }
        let mut link = login(address, database, startup)?;
        if profile.is_none() && ask_id(&mut link)? {
            // A proxy need not pass start-up parameters on.
            link.execute(
                &HARNESS
                    .iter()
                    .map(|(name, value)| format!("SET {name} = '{value}';"))
                    .collect::<String>(),
            )?;
        }
        Ok(link)
    }

    fn connect_control(&self, address: &Address) -> Result<(Link, ServerInfo)> {
        let mut link = self.connect(address, &address.database, None)?;
        let is_proxied = self.cancel_id(&link) != Some(link.id);
        if is_proxied {
            pooler::check(&mut link, &address.database, SESSION_ID)?;
        }
        let server_info = ServerInfo {
            is_proxied,
            ..requirements::check(&mut link)?
        };
        Ok((link, server_info))
    }

    fn open(
        &self,
        address: &Address,
        database: &str,
        profile: &Profile,
        server_info: &ServerInfo,
    ) -> Result<Link> {
        let mut startup = Profile::new();
        if server_info.slow_deadlocks.is_none() {
            startup.push(("deadlock_timeout".into(), "10ms".into()));
        }
        startup.extend(profile.iter().cloned());
        let mut link = self.connect(address, database, Some(&startup))?;
        link.profile = profile.clone();
        if server_info.is_proxied {
            ask_id(&mut link)?;
        }
        // SHOW needs no catalog, which a new session would have to load.
        let rows = link.query("SHOW statement_timeout; SHOW lock_timeout")?;
        let [statement, lock] = &rows[..] else {
            return Err(Error::protocol("SHOW gave no row"));
        };
        link.user_timeouts.statement = parse_timeout(statement.text(0))?;
        link.user_timeouts.lock = parse_timeout(lock.text(0))?;
        Ok(link)
    }

    fn send(&self, link: &mut Link, sql: &str) {
        message::put(
            &mut link.socket.outbox,
            frontend::QUERY,
            &[sql.as_bytes(), b"\0"],
        );
    }

    fn receive(&self, link: &mut Link) -> Result<Vec<Row>> {
        Ok(query::receive(link, b"")?.rows)
    }

    fn refresh(&self, link: &mut Link, in_transaction: bool) {
        if in_transaction {
            link.send("ROLLBACK");
        }
        // DISCARD ALL, but for the plans of foreign keys and functions. The flush publishes what
        // the session wrote.
        link.send(
            "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; DEALLOCATE ALL; \
             UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; SELECT \
             pg_catalog.pg_advisory_unlock_all(), pg_catalog.pg_stat_force_next_flush()",
        );
    }

    fn set_timeouts(&self, link: &mut Link, limit: Duration) {
        let limit = limit.as_millis().min(MAX_TIMEOUT_MILLIS);
        let user = link.user_timeouts;
        let mut sql = String::new();
        for (name, own) in [
            ("statement_timeout", user.statement),
            ("lock_timeout", user.lock),
        ] {
            if own.is_none_or(|own| own.as_millis() > limit) {
                sql += &format!("SET {name} = {limit};");
            }
        }
        link.send(&sql);
    }

    fn greeting(&self, _: &ServerInfo, _: &mut Vec<u8>) -> Box<dyn Greeting> {
        Box::<PgGreeting>::default()
    }

    fn cancel_id(&self, link: &Link) -> Option<u64> {
        announced_id(&link.login_info)
    }

    fn collect_notifications(&self, link: &mut Link) -> Result<()> {
        // The server sends them before it says that it is ready.
        message::put(&mut link.socket.outbox, frontend::SYNC, &[]);
        let mut kept = Vec::new();
        let ended = loop {
            match message::read(&mut link.socket) {
                Ok((backend::READY_FOR_QUERY, _)) => break Ok(()),
                Ok((tag, body)) => message::put(&mut kept, tag, &[&body]),
                Err(error) => break Err(error),
            }
        };
        link.socket.inbox.splice(0..0, kept);
        ended
    }

    fn socket_in(&self, dir: &Path, port: u16) -> PathBuf {
        url::socket_in(dir, port)
    }

    #[cfg(feature = "sqlx08")]
    fn socket_parameter(&self, dir: &Path, _port: u16) -> (&'static str, PathBuf) {
        ("host", dir.into())
    }

    fn shell(&self, address: &Address, database: &str) -> String {
        let dir = address.socket.as_deref().and_then(Path::parent);
        let host = url_encoded(&dir.map_or(address.host.as_str().into(), Path::to_string_lossy));
        format!(
            "psql 'postgres://{}@{host}:{}/{database}'",
            url_encoded(&address.user),
            address.port
        )
    }
}

/// Says whether the id that `link` was told at login was made up.
fn ask_id(link: &mut Link) -> Result<bool> {
    let row = link.row(SESSION_ID)?;
    link.correct_id(row.text(0))
}

/// Reads a setting as SHOW gives it, such as `500ms` or `1min`.
fn parse_timeout(shown: &str) -> Result<Option<Duration>> {
    if shown == "0" {
        return Ok(None);
    }
    match humantime::parse_duration(shown) {
        Ok(timeout) => Ok(Some(timeout)),
        Err(_) => Err(Error::protocol(&format!(
            "`{shown}` came in place of a timeout"
        ))),
    }
}
