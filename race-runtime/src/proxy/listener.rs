//! The socket file for a test's own pools, and the TCP port for its URLs. They pass from test to
//! test.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};

use super::login::Login;
use crate::core::Origin;
use crate::engine::{ServerInfo, Socket};
use crate::error::{Error, Result};
use crate::harness::{at_exit, background, lock, private_dir, regularly, secret};
use crate::sandbox::Database;
use crate::server::Server;
use crate::sys::{descriptors, process};

/// A connection takes three descriptors and a runtime six, and macOS starts a process with 256 in
/// all.
const DESCRIPTORS: u64 = 65_536;

/// Those that no test has.
static IDLE: Mutex<Vec<Arc<Listener>>> = Mutex::new(Vec::new());

pub(crate) struct Listener {
    server: Arc<Server>,
    server_info: ServerInfo,
    folder: PathBuf,
    port: u16,
    unix: UnixListener,
    tcp: TcpListener,
}

/// One test's use of a listener.
pub(crate) struct ListenerLease(pub Arc<Listener>);

fn cannot_listen(error: io::Error) -> Error {
    Error::new(format!("cannot listen for the test's connections: {error}"))
}

impl ListenerLease {
    pub fn new(database: &Database) -> Result<Self> {
        let idle = lock(&IDLE)
            .extract_if(.., |idle| Arc::ptr_eq(&idle.server, &database.server))
            .next();
        match idle {
            Some(listener) => Ok(Self(listener)),
            None => Ok(Self(Arc::new(Listener::new(database)?))),
        }
    }
}

impl Drop for ListenerLease {
    fn drop(&mut self) {
        static PATROL: Once = Once::new();
        static AT_EXIT: Once = Once::new();
        extern "C" fn remove_files() {
            for listener in lock(&IDLE).iter() {
                let _ = fs::remove_dir_all(&listener.folder);
            }
        }
        lock(&IDLE).push(self.0.clone());
        regularly(&PATROL, turn_strangers_away);
        at_exit(&AT_EXIT, remove_files);
    }
}

/// A client with a URL from an earlier test would otherwise wait for ever.
fn turn_strangers_away() {
    for listener in lock(&IDLE).iter() {
        for origin in [Origin::Pool, Origin::Url] {
            while let Ok(Some(login)) = listener.accept(origin) {
                background("race-refusal", move || login.turn_away());
            }
        }
    }
}

/// Removes the folders of processes that were killed.
fn remove_leftovers(home: &Path) {
    let owner = |name: &str| name.strip_prefix('p')?.split('-').next()?.parse().ok();
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_str()
            .and_then(owner)
            .is_some_and(process::is_gone)
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Listener {
    fn new(database: &Database) -> Result<Self> {
        static FIRST: Once = Once::new();
        let home = private_dir()?;
        FIRST.call_once(|| {
            remove_leftovers(&home);
            descriptors::allow_at_least(DESCRIPTORS);
        });
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(cannot_listen)?;
        let port = tcp.local_addr()?.port();
        let folder = home.join(format!("p{}-{}", std::process::id(), secret(3)));
        fs::create_dir(&folder).map_err(cannot_listen)?;
        let unix = UnixListener::bind(database.dialect().socket_in(&folder, port))
            .map_err(cannot_listen)?;
        descriptors::allow_long_queue(tcp.as_fd());
        tcp.set_nonblocking(true)?;
        unix.set_nonblocking(true)?;
        Ok(Self {
            server: database.server.clone(),
            server_info: database.server_info.clone(),
            folder,
            port,
            unix,
            tcp,
        })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn fd(&self, origin: Origin) -> BorrowedFd<'_> {
        match origin {
            Origin::Pool => self.unix.as_fd(),
            Origin::Url => self.tcp.as_fd(),
        }
    }

    /// The next client that has come this way, if there is one.
    pub(super) fn accept(&self, origin: Origin) -> io::Result<Option<Login>> {
        let client = match origin {
            Origin::Pool => self
                .unix
                .accept()
                .and_then(|(stream, _)| Socket::unix(stream)),
            Origin::Url => self
                .tcp
                .accept()
                .and_then(|(stream, _)| Socket::tcp(stream)),
        };
        match client {
            Ok(client) => Ok(Some(Login::new(
                client,
                origin,
                self.server.dialect,
                &self.server_info,
            ))),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
