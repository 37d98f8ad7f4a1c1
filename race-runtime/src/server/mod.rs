//! The server that a test runs on: the one that a URL names, or the private one.

mod admission_state;
mod private;
mod programs;
mod url;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::engine::{Address, Dialect, Link, Profile, ServerInfo, names};
use crate::error::Result;
use crate::harness::{fingerprint, lock, poll_until};

use admission_state::AdmissionState;
pub(crate) use admission_state::Refusal;
use private::PrivateServer;

/// How long a full server may take to have room again: a closed connection counts until its backend
/// has gone, and tests that wait for their turn connect for a moment.
const FULL_RETRY_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    pub dialect: &'static dyn Dialect,
    pub address: Address,
    /// What the names of this user's databases and locks start with.
    pub prefix: String,
    /// The same in two processes only if they reach the server in the same way, password included.
    pub identity: String,

    pub admission: AdmissionState,
    /// `None` for the private server.
    url: Option<String>,
    private: Option<PrivateServer>,
}

impl Server {
    /// The server at `url`, or else the one that the environment names, or else the private one.
    pub fn find(dialect: &'static dyn Dialect, url: Option<&str>) -> Result<Arc<Self>> {
        static SERVERS: Mutex<Vec<Arc<Server>>> = Mutex::new(Vec::new());
        let engine = dialect.about().name;
        let url = url::choose(dialect, url)?;
        let mut servers = lock(&SERVERS);
        servers.retain(|server| server.private.as_ref().is_none_or(PrivateServer::is_up));
        let is_wanted =
            |server: &&Arc<Self>| server.dialect.about().name == engine && server.url == url;
        if let Some(server) = servers.iter().find(is_wanted) {
            return Ok(server.clone());
        }
        let mut private = None;
        let address = match &url {
            Some(url) => {
                Address::check(url)?;
                dialect.address(url)?
            }
            None => dialect.private_address(&private.insert(PrivateServer::join(dialect)?).dir),
        };
        let prefix = names::prefix(&address);
        let identity = format!("{:012x}", fingerprint((engine, &address)) >> 16);
        let server = Arc::new(Self {
            dialect,
            address,
            prefix,
            identity,
            admission: AdmissionState::default(),
            url,
            private,
        });
        servers.push(server.clone());
        Ok(server)
    }

    /// Opens the link that a lease lives on.
    pub fn connect_control(&self) -> Result<(Link, ServerInfo)> {
        self.dialect
            .connect_control(&self.address)
            .map_err(|error| {
                let error = error.context(format!(
                    "cannot use {} at {}",
                    self.dialect.about().name,
                    self.address
                ));
                if !error.is_lost() {
                    return error;
                }
                error.fix(
                    "Start the server, or correct its URL. With no URL set, \
                 tests start a private server.",
                )
            })
    }

    /// Opens a link for the harness's own queries.
    pub fn connect(&self, database: &str) -> Result<Link> {
        when_there_is_room(|| self.dialect.connect(&self.address, database, None))
    }

    /// Opens a link for a client.
    pub fn open(
        &self,
        database: &str,
        profile: &Profile,
        server_info: &ServerInfo,
    ) -> Result<Link> {
        when_there_is_room(|| {
            self.dialect
                .open(&self.address, database, profile, server_info)
        })
    }

    /// Keeps a private server up for an hour, so that somebody can look at it.
    pub fn keep_running(&self) {
        if let Some(private) = &self.private {
            private.keep_running();
        }
    }
}

/// Tries again for a moment while the server is full.
fn when_there_is_room(mut connect: impl FnMut() -> Result<Link>) -> Result<Link> {
    let attempt = || {
        connect().map(Some).or_else(|error| {
            if error.is_full() {
                Ok(None)
            } else {
                Err(error)
            }
        })
    };
    poll_until(FULL_RETRY_TIMEOUT, attempt)?.map_or_else(connect, Ok)
}
