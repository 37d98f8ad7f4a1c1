//! Links to PostgreSQL: opening them, querying on them and making them new again.

mod dotenv;

use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::greeting::PgGreeting;
use super::login::{announced_id, login};
use super::{Pg, SYNTAX, identifier, message};
use crate::engine::address::{Tls, TlsMode, url_encoded};
use crate::engine::dialect::{Connect, EngineInfo, ServerInfo};
use crate::engine::fields::{Fields, text};
use crate::engine::{Access, Address, Greeting, Link, Profile, Row, UrlParameters, discard, pooler};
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

/// A login role may become another at once. Limits and start-up parameters go by the first, and rights by the second.
const SERVER_INFO: &str = "
    SELECT current_setting('server_version_num'), current_setting('server_version'), current_user,
           (SELECT rolsuper OR rolcreatedb FROM pg_roles WHERE rolname = current_user),
           CASE WHEN NOT rolsuper THEN rolconnlimit END,
           current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int,
           current_setting('deadlock_timeout'), rolsuper,
           to_hex(hashtext(concat(extract(epoch FROM pg_postmaster_start_time()),
                                  extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))))
      FROM pg_roles WHERE rolname = session_user";

const MAY_SHORTEN_DEADLOCKS: &str = "SELECT has_parameter_privilege(session_user, 'deadlock_timeout', 'SET')";
const SESSION_ID: &str = "SELECT pg_catalog.pg_backend_pid()";
const APPLICATION_NAME: &str = "application_name";

const LIMITS: [&str; 2] = ["statement_timeout", "lock_timeout"];

impl Connect for Pg {
    fn about(&self) -> &'static EngineInfo {
        &EngineInfo {
            name: "PostgreSQL",
            schemes: &["postgres", "postgresql"],
            url_variable: "RACE_POSTGRES_URL",
            bin_variable: "RACE_POSTGRES_BIN",
            syntax: SYNTAX,
            plain: "?sslmode=disable",
        }
    }

    fn address(&self, url: &str) -> Result<Address> {
        let options = dotenv::options(url)?;
        let (host, port) = (options.get_host(), options.get_port());
        let dir = options.get_socket().cloned().or_else(|| host.starts_with('/').then(|| host.into()));
        let mode = match options.get_ssl_mode() {
            PgSslMode::Disable | PgSslMode::Allow => TlsMode::Off,
            PgSslMode::Prefer => TlsMode::Prefer,
            PgSslMode::Require => TlsMode::Require,
            PgSslMode::VerifyCa => TlsMode::VerifyCa,
            PgSslMode::VerifyFull => TlsMode::VerifyHost,
        };
        let address = Address {
            host: host.into(),
            port,
            socket: dir.map(|dir| self.socket_in(&dir, port)),
            user: options.get_username().into(),
            database: options.get_database().unwrap_or(options.get_username()).into(),
            options: options.get_options().unwrap_or_default().into(),
            parameters: Vec::from_iter(options.get_application_name().map(|name| (APPLICATION_NAME, name.into()))),
            tls: Tls { mode, ..Tls::default() },
            ..Address::default()
        };
        // sqlx panics on a user or host that does not fit in a URL as it is.
        Ok(address.with_secrets(&options.clone().username("user").host("host").to_url_lossy()))
    }

    fn connect(&self, address: &Address, database: &str, profile: Option<&Profile>) -> Result<Link> {
        let mut startup = match profile {
            Some(profile) => profile.clone(),
            None => HARNESS.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        };
        if !address.options.is_empty() {
            let own = startup.iter().position(|(name, _)| name == "options").map(|at| startup.remove(at).1);
            startup.push(("options".into(), format!("{} {}", address.options, own.unwrap_or_default())));
        }
        let mut link = login(address, database, startup)?;
        if profile.is_none() && ask_id(&mut link)? {
            // A proxy need not pass start-up parameters on.
            link.execute(&HARNESS.iter().map(|(name, value)| format!("SET {name} = '{value}';")).collect::<String>())?;
        }
        Ok(link)
    }

    fn connect_control(&self, address: &Address) -> Result<(Link, ServerInfo)> {
        let mut link = self.connect(address, &address.database, None)?;
        let is_proxied = self.cancel_id(&link) != Some(link.id);
        if is_proxied {
            pooler::check(&mut link, &address.database, SESSION_ID)?;
        }
        let row = link.row(SERVER_INFO)?;
        let [
            version_number,
            version,
            role,
            may_create,
            own_limit,
            server_limit,
            deadlock_timeout,
            is_superuser,
            boot_id,
        ] = row.columns();
        if !version_number.parse::<u32>().is_ok_and(|number| number >= 150_000) {
            return Err(Error::new(format!("PostgreSQL {version} is not supported")).fix("Use version 15 or later."));
        }
        if may_create != "t" {
            let role = identifier(role);
            return Err(Error::new(format!("role {role} may not create databases, and each test needs its own"))
                .fix(format!("As a superuser, run: ALTER ROLE {role} CREATEDB;")));
        }
        let may_shorten = is_superuser == "t" || link.row(MAY_SHORTEN_DEADLOCKS)?.flag(0);
        let slow_deadlocks = (!may_shorten).then(|| {
            let role = identifier(&address.user);
            format!(
                "Each deadlock took the server's deadlock_timeout ({deadlock_timeout}), which role {role} may not \
                 shorten. As a superuser, run: GRANT SET ON PARAMETER deadlock_timeout TO {role};"
            )
        });
        // A role with no limit has -1.
        let limits = [own_limit, server_limit].into_iter().filter_map(|limit| limit.parse().ok());
        let server_info = ServerInfo {
            version: version.into(),
            connections: limits.min().ok_or_else(|| Error::protocol("max_connections is not a number"))?,
            boot_id: boot_id.into(),
            slow_deadlocks,
            is_proxied,
            control_id: link.id,
            access: Access::Shared,
        };
        Ok((link, server_info))
    }

    fn open(&self, address: &Address, database: &str, profile: &Profile, server_info: &ServerInfo) -> Result<Link> {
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
        let limits = link.query("SHOW statement_timeout; SHOW lock_timeout")?;
        for (own, row) in link.own_limits.iter_mut().zip(limits) {
            *own = humantime::parse_duration(row.text(0)).map_or(0, |limit| limit.as_millis() as u64);
        }
        Ok(link)
    }

    fn send(&self, link: &mut Link, sql: &str) {
        message::put(&mut link.socket.outbox, b'Q', &[sql.as_bytes(), b"\0"]);
    }

    fn receive(&self, link: &mut Link) -> Result<Vec<Row>> {
        receive(link, b"").map(|(rows, _)| rows)
    }

    fn refresh(&self, link: &mut Link, in_transaction: bool) {
        if in_transaction {
            link.send("ROLLBACK");
        }
        // DISCARD ALL, but for the plans of foreign keys and functions. The flush publishes what the session wrote.
        link.send(
            "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP; \
             DISCARD SEQUENCES; SELECT pg_catalog.pg_advisory_unlock_all(), pg_catalog.pg_stat_force_next_flush()",
        );
    }

    fn set_timeouts(&self, link: &mut Link, limit: Duration) {
        let limit = limit.as_millis().min(i32::MAX as u128) as u64;
        let longer = LIMITS.iter().zip(link.own_limits).filter(|(_, own)| *own == 0 || *own > limit);
        link.send(&longer.map(|(name, _)| format!("SET {name} = {limit};")).collect::<String>());
    }

    fn greeting(&self, _: &ServerInfo, _: &mut Vec<u8>) -> Box<dyn Greeting> {
        Box::<PgGreeting>::default()
    }

    fn cancel_id(&self, link: &Link) -> Option<u64> {
        announced_id(&link.login_info)
    }

    fn socket_in(&self, dir: &Path, port: u16) -> PathBuf {
        dir.join(format!(".s.PGSQL.{port}"))
    }

    fn shell(&self, address: &Address, database: &str) -> String {
        let dir = address.socket.as_deref().and_then(Path::parent);
        let host = url_encoded(&dir.map_or(address.host.as_str().into(), Path::to_string_lossy));
        format!("psql 'postgres://{}@{host}:{}/{database}'", url_encoded(&address.user), address.port)
    }
}

impl UrlParameters for sqlx::Postgres {
    fn with_parameter(options: PgConnectOptions, name: &str, value: &str) -> PgConnectOptions {
        match name {
            APPLICATION_NAME => options.application_name(value),
            _ => options,
        }
    }
}

/// Says whether the id that `link` was told at login was made up.
fn ask_id(link: &mut Link) -> Result<bool> {
    let row = link.row(SESSION_ID)?;
    link.correct_id(row.text(0))
}

/// Runs a query that is prepared on first use, since planning it costs more than running it.
pub(super) fn prepared(link: &mut Link, name: &str, sql: &str, arguments: &str) -> Result<Vec<Row>> {
    let execute = format!("EXECUTE {name}{arguments}");
    match link.query(&execute) {
        Err(error) if error.sql().is_some_and(|error| error.state == "26000") => {
            link.query(&format!("SET plan_cache_mode = force_generic_plan; PREPARE {name} AS {sql}; {execute}"))
        }
        result => result,
    }
}

/// Reads the answer to one query, feeding it `copy` if it asks. Also says whether a transaction is left open.
pub(super) fn receive(link: &mut Link, copy: &[u8]) -> Result<(Vec<Row>, bool)> {
    let (mut rows, mut completed, mut failure, socket, mut at) = (Vec::new(), 0, None, &mut link.socket, 0);
    loop {
        let (tag, size) = message::peek(&socket.inbox[at..])?.unwrap_or((0, message::HEADER));
        let Some(body) = socket.inbox.get(at + message::HEADER..at + size) else {
            discard(&mut socket.inbox, std::mem::take(&mut at));
            socket.need(size)?;
            continue;
        };
        at += size;
        match tag {
            b'D' => {
                rows.push(Row(message::values(&mut Fields(body)).into_iter().map(|value| value.map(text)).collect()))
            }
            b'C' => completed += 1,
            b'E' => failure = Some(crate::error::SqlError { completed, ..message::error(body) }),
            b'G' => {
                message::put(&mut socket.outbox, b'd', &[copy]);
                message::put(&mut socket.outbox, b'c', &[]);
            }
            b'Z' => {
                let in_transaction = body != b"I";
                discard(&mut socket.inbox, at);
                return failure.map_or(Ok((rows, in_transaction)), |error| Err(error.into()));
            }
            _ => {}
        }
    }
}
