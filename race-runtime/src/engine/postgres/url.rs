//! Reading a PostgreSQL URL as sqlx does.

mod dotenv;

use std::path::{Path, PathBuf};

use sqlx::ConnectOptions;
use sqlx::postgres::PgSslMode;

use crate::engine::address::{Address, Tls, TlsMode};
use crate::error::Result;

pub(super) const APPLICATION_NAME: &str = "application_name";

pub(super) fn parse(url: &str) -> Result<Address> {
    let options = dotenv::options(url)?;
    let host = options.get_host();
    let port = options.get_port();
    let dir = match options.get_socket() {
        Some(dir) => Some(dir.as_path()),
        None if host.starts_with('/') => Some(Path::new(host)),
        None => None,
    };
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
        socket: dir.map(|dir| socket_in(dir, port)),
        user: options.get_username().into(),
        database: options
            .get_database()
            .unwrap_or(options.get_username())
            .into(),
        options: options.get_options().unwrap_or_default().into(),
        parameters: Vec::from_iter(
            options
                .get_application_name()
                .map(|name| (APPLICATION_NAME, name.into())),
        ),
        tls: Tls {
            mode,
            ..Tls::default()
        },
        ..Address::default()
    };
    // sqlx panics on a user or host that does not fit in a URL as it is.
    Ok(address.with_secrets(&options.clone().username("user").host("host").to_url_lossy()))
}

/// A URL names only the folder of a socket.
pub(super) fn socket_in(dir: &Path, port: u16) -> PathBuf {
    dir.join(format!(".s.PGSQL.{port}"))
}
