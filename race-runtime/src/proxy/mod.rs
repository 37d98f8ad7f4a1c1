//! The proxy that every connection of a run goes through.
//!
//! It has no task and no thread of its own. The executor waits for its sockets along with the
//! runtimes, and pumps those that are ready. So when the executor has nothing to do, no statement
//! is on its way through the proxy. Only while the test's thread is blocked does the standby thread
//! pump in its place.

mod clients;
mod clock;
mod guard;
mod listener;
mod login;
pub(crate) mod marker;
mod relay;
mod row_stop;
mod sessions;
mod standby;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

pub(crate) use clients::{Clients, Ready};
pub(crate) use guard::Guards;
pub(crate) use listener::{Listener, ListenerLease};
pub(crate) use row_stop::RowStop;
pub(crate) use sessions::Sessions;

use crate::core::{Event, Loan};
use crate::engine::{Endpoint, url_encoded};
use crate::harness::{lock, secret};
use crate::hub::Hub;
use crate::ids::ActorId;
use crate::sandbox::Database;
use standby::Standby;

pub(crate) struct Proxy {
    pub sessions: Sessions,
    listener: Arc<Listener>,
    /// A client says whose it is by its password.
    passwords: Arc<Mutex<BTreeMap<ActorId, String>>>,
    clients: Arc<Mutex<Clients>>,
    standby: Standby,
}

impl Proxy {
    /// The server gives up on a statement after `server_timeout`.
    pub fn open(
        hub: &Arc<Hub>,
        database: &Arc<Database>,
        listener: &Arc<Listener>,
        server_timeout: Duration,
        guards: Guards,
        row_stop: Option<Arc<RowStop>>,
    ) -> Arc<Self> {
        let sessions = Sessions::new(hub, database, server_timeout, guards);
        let passwords = Arc::default();
        let clients = Arc::new(Mutex::new(Clients::new(
            sessions.clone(),
            listener,
            &passwords,
            row_stop,
        )));
        let standby = Standby::new(hub, &clients);
        Arc::new(Self {
            sessions,
            listener: listener.clone(),
            passwords,
            clients,
            standby,
        })
    }

    pub fn database(&self) -> &Arc<Database> {
        &self.sessions.database
    }

    /// The folder of its socket file.
    pub fn folder(&self) -> &Path {
        self.listener.folder()
    }

    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// How one of the run's own pools connects as `actor`.
    pub fn endpoint<T>(&self, actor: ActorId, with: impl FnOnce(&Endpoint) -> T) -> T {
        let password = lock(&self.passwords)
            .entry(actor)
            .or_insert_with(|| secret(12))
            .clone();
        with(&Endpoint {
            dir: self.folder(),
            port: self.port(),
            user: &self.database().server.address.user,
            password: &password,
            database: &self.database().name,
        })
    }

    /// How any other client connects as `actor`.
    pub fn url(&self, actor: ActorId) -> String {
        self.sessions.hub.handle(Event::Lent {
            actor,
            what: Loan::Url,
        });
        self.expect_blocking_clients();
        self.login_url(actor)
    }

    /// How a pool of another version of sqlx connects as the own pool of `home` does.
    #[cfg(feature = "sqlx08")]
    pub fn url_for_pool(&self, home: ActorId) -> String {
        let mut url = self.login_url(home);
        let (name, path) = self
            .database()
            .dialect()
            .socket_parameter(self.folder(), self.port());
        url.push(if url.contains('?') { '&' } else { '?' });
        url += &format!("{name}={}", url_encoded(&path.to_string_lossy()));
        if home == ActorId::BODY && self.sessions.guards.need_texts() {
            url += "&statement-cache-capacity=0";
        }
        url
    }

    fn login_url(&self, actor: ActorId) -> String {
        let about = self.database().dialect().about();
        let scheme = about.schemes[0];
        let query = self
            .database()
            .server
            .address
            .client_query(about.no_tls_query);
        self.endpoint(
            actor,
            |Endpoint {
                 port,
                 user,
                 password,
                 database,
                 ..
             }| {
                format!(
                    "{scheme}://{}:{password}@127.0.0.1:{port}/{database}{query}",
                    url_encoded(user)
                )
            },
        )
    }

    /// From now on, clients are served even while the test's thread is blocked.
    pub fn expect_blocking_clients(&self) {
        self.standby.start();
    }

    /// Leaves what clients send unread for as long as this thread is running.
    pub fn stand_by_only_if_asleep(&self) {
        self.standby.spare_this_thread();
    }

    /// Says that the test's thread has left the user's code, until the result is dropped.
    pub fn look_in(&self) -> Option<impl Drop> {
        self.standby.look_in()
    }

    /// The test's thread may be blocked on a client that nobody expected, such as one with an
    /// earlier test's URL.
    pub fn stand_by_if_blocked(&self) {
        self.standby.start_if_needed();
    }

    /// Says that the test's thread is in the user's code, until the result is dropped.
    pub fn leave(&self) -> impl Drop {
        self.standby.leave()
    }

    /// For the test's thread, which takes the clients back from the standby thread if need be.
    pub fn clients(&self) -> MutexGuard<'_, Clients> {
        match self.clients.try_lock() {
            Ok(clients) => clients,
            Err(TryLockError::Poisoned(clients)) => clients.into_inner(),
            Err(TryLockError::WouldBlock) => {
                self.sessions.hub.bell.ring();
                lock(&self.clients)
            }
        }
    }

    /// Ends the run's connections. A statement that is still running goes first, so that no release
    /// lets it through.
    pub fn close(&self) {
        self.standby.stop();
        let mut clients = self.clients();
        let _ = self.sessions.end_statements(|_| true);
        self.sessions.hub.handle(Event::Closed);
        clients.close_all();
    }
}
