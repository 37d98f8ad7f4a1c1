//! Where a server is, and how to log in to it.

use std::fmt;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::Socket;
use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(8);

const URL_FORM: &str = "Write it as scheme://user:password@host:port/database, \
     with special characters percent-encoded.";
const ADD_FEATURE: &str = "race-runtime = { version = \"0.1\", features = [\"tls\"] }";

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: String,
    /// The IP address to use in place of looking `host` up.
    pub ip: Option<String>,
    pub port: u16,
    pub socket: Option<PathBuf>,
    pub user: String,
    pub password: String,
    pub database: String,
    pub tls: Tls,
    /// Session settings that the URL asks for.
    pub options: String,
    /// The URL's parameters that a driver sets by itself, so that each client must be told them.
    pub parameters: Vec<(&'static str, String)>,
}

/// sqlx takes PEM text in place of any of these paths.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tls {
    pub mode: TlsMode,
    pub root: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TlsMode {
    #[default]
    Off,
    Prefer,
    Require,
    VerifyCa,
    VerifyHost,
}

impl Address {
    /// Refuses a URL whose password has a bare `/`, `?` or `#`. Part of it would be dialled, and
    /// shown, as the server.
    pub fn check(url: &str) -> Result<()> {
        let Ok(url) = Url::parse(url) else {
            return Ok(());
        };
        let may_have_at = |key: &str| {
            [
                "user", "password", "host", "socket", "ssl", "options", "app",
            ]
            .iter()
            .any(|own| key.starts_with(own))
        };
        let mut pairs = url
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        if url.path().contains('@')
            || url
                .fragment()
                .is_some_and(|fragment| fragment.contains('@'))
            || pairs
                .any(|(key, value)| key.contains('@') || value.contains('@') && !may_have_at(key))
        {
            return Err(Error::new(
                "the server's URL cannot be read: it has an `@` after the host",
            )
            .fix(URL_FORM));
        }
        Ok(())
    }

    /// Fills in what sqlx's options tell only through `to_url_lossy`.
    pub(super) fn with_secrets(mut self, url: &Url) -> Self {
        self.password = percent_decode_str(url.password().unwrap_or_default())
            .decode_utf8_lossy()
            .into();
        self.host = self.host.trim_matches(['[', ']']).into();
        for (key, value) in url.query_pairs() {
            let file = || Some(PathBuf::from(value.trim_start_matches("file: ")));
            match &*key {
                "hostaddr" => self.ip = Some(value.to_string()),
                "sslrootcert" | "ssl-ca" => self.tls.root = file(),
                "sslcert" | "ssl-cert" => self.tls.certificate = file(),
                "sslkey" | "ssl-key" => self.tls.key = file(),
                _ => {}
            }
        }
        self
    }

    #[cfg(feature = "mysql")]
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters
            .iter()
            .find(|(own, _)| *own == name)
            .map(|(_, value)| value.as_str())
    }

    /// The query of a URL for the test's own clients: `start`, which may be empty, and then the
    /// parameters.
    pub fn client_query(&self, start: &str) -> String {
        let mut query = start.to_owned();
        for (name, value) in &self.parameters {
            let separator = if query.is_empty() { '?' } else { '&' };
            query += &format!("{separator}{name}={}", url_encoded(value));
        }
        query
    }

    pub(super) fn dial(&self) -> Result<Socket> {
        let mut socket = match &self.socket {
            Some(path) => Socket::unix(UnixStream::connect(path)?)?,
            None => {
                let mut stream = Err(std::io::ErrorKind::NotFound.into());
                for address in
                    (self.ip.as_deref().unwrap_or(&self.host), self.port).to_socket_addrs()?
                {
                    stream =
                        stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
                }
                Socket::tcp(stream?)?
            }
        };
        socket.timeout = Some(LOGIN_TIMEOUT);
        Ok(socket)
    }

    /// Sends a request that needs no login, and returns once the server has hung up.
    pub fn deliver(&self, request: &[u8]) -> Result<()> {
        let mut socket = self.dial()?;
        socket.outbox.extend_from_slice(request);
        let _ = socket.need(1);
        Ok(())
    }

    /// Whether to ask the server for TLS.
    pub(super) fn wants_tls(&self) -> Result<bool> {
        match self.tls.mode {
            _ if self.socket.is_some() => Ok(false),
            TlsMode::Off => Ok(false),
            TlsMode::Prefer => Ok(cfg!(feature = "tls")),
            _ if cfg!(feature = "tls") => Ok(true),
            _ => Err(Error::new(
                "the URL requires TLS, and race-runtime was built without its `tls` feature",
            )
            .fix(format!("Add it: {ADD_FEATURE}"))),
        }
    }

    /// What to try when a server turns a login down, perhaps because it was not encrypted.
    pub(super) fn tls_advice(&self) -> String {
        match self.tls.mode {
            _ if self.socket.is_some() => String::new(),
            _ if !cfg!(feature = "tls") => {
                format!(" If the server requires TLS, add the `tls` feature: {ADD_FEATURE}")
            }
            TlsMode::Off => " If the server requires TLS, do not disable it in the URL.".into(),
            _ => String::new(),
        }
    }

    /// Fails if the URL insists on the TLS that the server has just declined.
    pub(super) fn accept_plain(&self) -> Result<()> {
        if self.tls.mode > TlsMode::Prefer {
            return Err(
                Error::new("the URL requires TLS, and the server does not offer it")
                    .fix("Turn TLS on in the server, or take the SSL mode out of the URL."),
            );
        }
        Ok(())
    }

    #[cfg(not(feature = "tls"))]
    pub(super) fn encrypt(&self, socket: Socket) -> Result<Socket> {
        self.wants_tls().map(|_| socket)
    }
}

/// Never shows the password.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(path) => write!(f, "{}", path.display()),
            None if self.host.contains(':') => write!(f, "[{}]:{}", self.host, self.port),
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

pub(super) fn bad_url(error: sqlx::Error) -> Error {
    Error::new(format!("the server's URL cannot be read: {error}")).fix(URL_FORM)
}

pub(crate) fn url_encoded(text: &str) -> String {
    const SPECIAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
    utf8_percent_encode(text, SPECIAL).collect()
}

#[cfg(all(test, not(feature = "tls")))]
mod tests {
    use super::*;

    #[test]
    fn tls_without_the_feature_names_it() {
        let address = |mode| Address {
            tls: Tls {
                mode,
                ..Tls::default()
            },
            ..Address::default()
        };
        for mode in [TlsMode::Require, TlsMode::VerifyCa, TlsMode::VerifyHost] {
            assert!(
                address(mode)
                    .wants_tls()
                    .unwrap_err()
                    .to_string()
                    .contains(ADD_FEATURE)
            );
        }
        assert!(!address(TlsMode::Prefer).wants_tls().unwrap());
        assert!(address(TlsMode::Prefer).tls_advice().contains(ADD_FEATURE));
    }
}
