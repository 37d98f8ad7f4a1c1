//! Reading a MySQL URL as sqlx does, with the session that it asks for.

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use url::Url;

use super::literal;
use crate::engine::address::{Address, Tls, TlsMode, bad_url};
use crate::error::Result;

pub(super) const TIMEZONE: &str = "timezone";
pub(super) const CHARSET: &str = "charset";
pub(super) const COLLATION: &str = "collation";

pub(super) fn parse(url: &str) -> Result<Address> {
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
        tls: Tls {
            mode,
            ..Tls::default()
        },
        ..Address::default()
    };
    // sqlx panics on a user or host that does not fit in a URL as it is.
    Ok(address.with_secrets(&options.clone().username("user").host("host").to_url_lossy()))
}

/// The session parameters in `url`. sqlx's options do not tell them all.
fn parameters(url: &str) -> Vec<(&'static str, String)> {
    let Ok(url) = Url::parse(url) else {
        return Vec::new();
    };
    let last_given = |name: &'static str| {
        let given = url
            .query_pairs()
            .filter(|(key, _)| key == name || name == TIMEZONE && key == "time-zone")
            .last();
        given.map(|(_, value)| (name, value.into_owned()))
    };
    [TIMEZONE, CHARSET, COLLATION]
        .into_iter()
        .filter_map(last_given)
        .collect()
}

/// The statement that sqlx starts a session with, given the URL of `address`.
pub(super) fn sqlx_session(address: &Address) -> String {
    let timezone = literal(address.parameter(TIMEZONE).unwrap_or("+00:00"));
    let charset = literal(address.parameter(CHARSET).unwrap_or("utf8mb4"));
    let collate = address
        .parameter(COLLATION)
        .map(|name| format!("COLLATE {}", literal(name)))
        .unwrap_or_default();
    let sql_mode = "CONCAT(@@sql_mode, ',PIPES_AS_CONCAT,NO_ENGINE_SUBSTITUTION')";
    format!("SET sql_mode = {sql_mode}, time_zone = {timezone}, NAMES {charset} {collate}")
}
