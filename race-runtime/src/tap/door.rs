//! Logging clients in, and the TCP port for those that are not the run's own pools.

use std::future::poll_fn;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;

use super::Tap;
use super::port::Port;
use super::relay::Relay;
use crate::engine::{Greeting, Hello, ServerInfo, Socket};
use crate::error::{Error, Result};
use crate::harness::{background, lock, poll_until};
use crate::sandbox::Database;
use crate::server::Server;
use crate::stage::Phase;

const LOGIN: Duration = Duration::from_secs(60);

const STRANGER: &str = "this password belongs to no running race test: each run has its own URLs, \
                        so a pool or URL cannot be kept in a static or from an earlier test";

/// One server's TCP port, for the life of the process.
pub(super) struct Door {
    server: Arc<Server>,
    survey: ServerInfo,
    pub port: u16,
    pub taps: Mutex<Vec<Weak<Tap>>>,
}

pub(super) fn unable(error: std::io::Error) -> Error {
    Error::new(format!("cannot listen for the test's connections: {error}"))
}

/// Each connection takes five descriptors, and macOS starts a process with 256 in all.
fn allow_many_descriptors() {
    const WANTED: u64 = 10_240;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        let current = Some(limit.maximum.map_or(WANTED, |most| most.min(WANTED)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

impl Door {
    /// The socket file in `dir` that a client told this door's port will look for.
    pub fn socket_in(&self, dir: &Path) -> PathBuf {
        self.server.dialect.socket_in(dir, self.port)
    }

    pub fn of(database: &Database) -> Result<Arc<Self>> {
        static DOORS: Mutex<Vec<Arc<Door>>> = Mutex::new(Vec::new());
        let mut doors = lock(&DOORS);
        if let Some(door) = doors.iter().find(|door| Arc::ptr_eq(&door.server, &database.server)) {
            return Ok(door.clone());
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(unable)?;
        let (server, survey, port) =
            (database.server.clone(), database.server_info.clone(), listener.local_addr()?.port());
        let door = Arc::new(Self { server, survey, port, taps: Mutex::default() });
        doors.push(door.clone());
        allow_many_descriptors();
        let own = door.clone();
        background("race-door", move || own.keep(&listener));
        Ok(door)
    }

    /// Gives each client a thread: the test's thread may be blocked on this very client.
    fn keep(self: &Arc<Self>, listener: &TcpListener) {
        loop {
            // With no descriptor to spare, the client waits until another has gone.
            let ready = || {
                let client = Socket::tcp(listener.accept()?.0)?;
                Ok::<_, std::io::Error>((client, Builder::new_current_thread().enable_all().build()?))
            };
            if let Ok(Some((client, runtime))) = poll_until(LOGIN, || Ok(ready().ok())) {
                let door = self.clone();
                background("race-relay", move || runtime.block_on(door.serve(client, None)));
            }
        }
    }

    /// Logs a client in and relays it. One that came by a test's socket file can only be that test's.
    pub(super) async fn serve(&self, mut client: Socket, local: Option<&Arc<Tap>>) {
        let Ok(mut port) = Port::new(&client) else { return };
        let mut greeting = self.server.dialect.greeting(&self.survey, &mut client.outbox);
        let greet = poll_fn(|cx| {
            loop {
                local.inspect(|tap| tap.stage.stir());
                if let Some(hello) = greeting.advance(&mut client.inbox, &mut client.outbox)? {
                    return std::task::Poll::Ready(Ok::<_, Error>(hello));
                }
                let _ = port.poll_drain(&mut client, cx)?;
                std::task::ready!(port.poll_fill(&mut client, cx))?;
            }
        });
        // The test's clock can jump, so its own pools get no time limit.
        let hello = if local.is_some() {
            greet.await.ok()
        } else {
            tokio::time::timeout(LOGIN, greet).await.ok().and_then(Result::ok)
        };
        let taps: Vec<_> = match local {
            Some(tap) => vec![tap.clone()],
            None => lock(&self.taps).iter().filter_map(Weak::upgrade).collect(),
        };
        let refusal = match hello {
            None => return,
            Some(Hello::Cancel { id, request }) => {
                if taps.iter().any(|tap| tap.stage.state().conns.values().any(|conn| conn.alias == Some(id))) {
                    let _ = self.server.address.deliver(&request);
                }
                return;
            }
            Some(Hello::Unsupported(why)) => why.into(),
            Some(Hello::Login { user, database, profile }) => match self.identify(taps, &*greeting, &user, &database) {
                Ok((tap, actor)) => {
                    match Relay::new(tap, actor, local.is_none(), &profile, &*greeting, &mut client.outbox) {
                        Ok(relay) => return relay.run(client, port).await,
                        Err(error) => error.cause,
                    }
                }
                Err(why) => why,
            },
        };
        greeting.refuse(&mut client.outbox, &refusal);
        let _ = client.drain();
    }

    fn identify(
        &self,
        taps: Vec<Arc<Tap>>,
        greeting: &dyn Greeting,
        user: &str,
        database: &str,
    ) -> Result<(Arc<Tap>, usize), String> {
        let known = |tap: Arc<Tap>| {
            let state = tap.stage.state();
            let actor = state
                .actors
                .iter()
                .rposition(|actor| greeting.knows(&actor.password))
                .filter(|_| state.phase != Phase::Over)?;
            drop(state);
            Some((tap, actor))
        };
        let (tap, actor) = taps.into_iter().find_map(known).ok_or(STRANGER)?;
        let (own_user, own_database) = (&self.server.address.user, &tap.database.name);
        if user != own_user || !database.is_empty() && database != own_database {
            return Err(format!("this password is only for user {own_user} and database {own_database}"));
        }
        Ok((tap, actor))
    }
}
