//! The server that a test runs on: the one that a URL names, or the private one.

mod admission_state;
mod private;
mod programs;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::engine::{Address, Dialect, Link, Profile, SCHEMES, ServerInfo, names};
use crate::error::{Error, Result};
use crate::harness::{fingerprint, lock, poll_until};
use crate::settings::configured;
use admission_state::AdmissionState;
use private::Private;

/// How long a full server may take to have room again: a closed connection counts until its backend has gone, and
/// tests that wait for their turn connect for a moment.
const FULL_RETRY_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    pub dialect: &'static dyn Dialect,
    pub address: Address,
    /// What the names of this user's databases and locks start with.
    pub prefix: String,
    /// The same in two processes only if they reach the server in the same way, password included.
    pub identity: String,
    /// Held while asking the server for a slot. It has the error that the last to ask got, and when.
    pub queue: Mutex<Option<(Instant, Error)>>,
    pub admission: AdmissionState,
    private: Option<Private>,
}

impl Server {
    /// The server at `url`, or else the one that the environment names, or else the private one.
    pub fn find(dialect: &'static dyn Dialect, url: Option<&str>) -> Result<Arc<Self>> {
        type Known = (&'static str, Option<String>, Arc<Server>);
        static SERVERS: Mutex<Vec<Known>> = Mutex::new(Vec::new());
        let (engine, url) = (dialect.about().name, choose_url(dialect, url)?);
        let mut servers = lock(&SERVERS);
        servers.retain(|(.., server)| server.private.as_ref().is_none_or(Private::is_up));
        if let Some((.., server)) = servers.iter().find(|known| known.0 == engine && known.1 == url) {
            return Ok(server.clone());
        }
        let (address, private) = match &url {
            Some(url) => (Address::check(url).and_then(|()| dialect.address(url))?, None),
            None => Private::join(dialect).map(|private| (dialect.private_address(&private.dir), Some(private)))?,
        };
        let prefix = names::prefix(&address);
        let identity = format!("{:012x}", fingerprint((engine, &address)) >> 16);
        let server = Arc::new(Self {
            dialect,
            address,
            prefix,
            identity,
            queue: Mutex::default(),
            admission: AdmissionState::default(),
            private,
        });
        servers.push((engine, url, server.clone()));
        Ok(server)
    }

    /// Opens the link that a lease lives on.
    pub fn connect_control(&self) -> Result<(Link, ServerInfo)> {
        self.dialect.connect_control(&self.address).map_err(|error| {
            let error = error.context(format!("cannot use {} at {}", self.dialect.about().name, self.address));
            match error.is_lost() {
                true => {
                    error.fix("Start the server, or correct its URL. With no URL set, tests start a private server.")
                }
                false => error,
            }
        })
    }

    /// Opens a link for the harness's own queries.
    pub fn connect(&self, database: &str) -> Result<Link> {
        when_there_is_room(|| self.dialect.connect(&self.address, database, None))
    }

    /// Opens a link for a client.
    pub fn open(&self, database: &str, profile: &Profile, server_info: &ServerInfo) -> Result<Link> {
        when_there_is_room(|| self.dialect.open(&self.address, database, profile, server_info))
    }

    /// Keeps a private server up for an hour, so that somebody can look at it.
    pub fn keep_running(&self) {
        self.private.iter().for_each(Private::keep_running);
    }
}

/// Tries again for a moment while the server is full.
fn when_there_is_room(mut connect: impl FnMut() -> Result<Link>) -> Result<Link> {
    let attempt = || connect().map(Some).or_else(|error| if error.is_full() { Ok(None) } else { Err(error) });
    poll_until(FULL_RETRY_TIMEOUT, attempt)?.map_or_else(connect, Ok)
}

fn choose_url(dialect: &dyn Dialect, given: Option<&str>) -> Result<Option<String>> {
    let about = dialect.about();
    let scheme = |url: &str| url.trim().split_once(':').unwrap_or_default().0.to_ascii_lowercase();
    let (source, url) = match given {
        Some(url) => ("the test's server", Some(url.into())),
        None => (about.url_variable, configured(about.url_variable)?),
    };
    let (source, url) = match url {
        Some(url) => (source, url),
        None => match configured("DATABASE_URL")? {
            None => return Ok(None),
            // Another engine's URL is not for this test. A misspelt one must not lead to the private server.
            Some(url) if is_other_engine(&scheme(&url), about.schemes) => return Ok(None),
            Some(url) => ("DATABASE_URL", url),
        },
    };
    if !about.schemes.contains(&scheme(&url).as_str()) {
        return Err(Error::new(format!("{source} is not a {} URL", about.name))
            .fix(format!("Write it as {}://user:password@host:port/database.", about.schemes[0])));
    }
    Ok(Some(url))
}

fn is_other_engine(scheme: &str, own: &[&str]) -> bool {
    !own.contains(&scheme) && (SCHEMES.contains(&scheme) || scheme == "sqlite")
}
