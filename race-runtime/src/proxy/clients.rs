//! All of a run's clients, from their arrival to their leaving.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::listener::Listener;
use super::login::{Login, STRANGER};
use super::relay::{Pumped, Relay};
use super::row_stop::RowStop;
use super::sessions::Sessions;
use crate::core::{Connection, Event, Origin};
use crate::engine::{Hello, Link, Profile, Socket};
use crate::error::Error;
use crate::harness::lock;
use crate::ids::{ActorId, ConnId};
use crate::sys::poll::{Interest, PollSet};

/// A socket that is ready.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ready {
    Listener(Origin),
    Guest(usize),
    Client(ConnId),
    Server(ConnId),
}

/// A client with no session.
enum Guest {
    Arriving(Login),
    /// The server has hung up, and the client has yet to hear why.
    Leaving(Socket),
}

pub(crate) struct Clients {
    sessions: Sessions,
    listener: Arc<Listener>,
    passwords: Arc<Mutex<BTreeMap<ActorId, String>>>,
    row_stop: Option<Arc<RowStop>>,
    is_accepting: bool,
    guests: BTreeMap<usize, Guest>,
    guests_so_far: usize,
    relays: BTreeMap<ConnId, Relay>,
    /// The run's traffic when notifications were last passed on.
    notified_at: u64,
    has_moved_client: bool,
}

impl Clients {
    pub(super) fn new(
        sessions: Sessions,
        listener: &Arc<Listener>,
        passwords: &Arc<Mutex<BTreeMap<ActorId, String>>>,
        row_stop: Option<Arc<RowStop>>,
    ) -> Self {
        Self {
            sessions,
            listener: listener.clone(),
            passwords: passwords.clone(),
            row_stop,
            is_accepting: true,
            guests: BTreeMap::new(),
            guests_so_far: 0,
            relays: BTreeMap::new(),
            notified_at: 0,
            has_moved_client: false,
        }
    }

    /// Adds the sockets that could move something.
    pub fn watch<'a, Label>(
        &'a self,
        sockets: &mut PollSet<'a, Label>,
        label: impl Fn(Ready) -> Label,
    ) {
        for (id, relay) in &self.relays {
            sockets.add(
                label(Ready::Server(*id)),
                relay.server_fd(),
                relay.server_side.interest,
            );
            sockets.add(
                label(Ready::Client(*id)),
                relay.client_fd(),
                relay.client_side.interest,
            );
        }
        for (key, guest) in &self.guests {
            let interest = match guest {
                Guest::Arriving(login) => login.interest(),
                Guest::Leaving(_) => Interest {
                    read: false,
                    write: true,
                },
            };
            sockets.add(label(Ready::Guest(*key)), guest.fd(), interest);
        }
        if self.is_accepting {
            for origin in [Origin::Pool, Origin::Url] {
                sockets.add(
                    label(Ready::Listener(origin)),
                    self.listener.fd(origin),
                    Interest::READ,
                );
            }
        }
    }

    /// The socket of each client that has not hung up, with its connection if it has one.
    pub fn sockets(&self) -> impl Iterator<Item = (Option<ConnId>, BorrowedFd<'_>)> {
        let relays = self
            .relays
            .iter()
            .filter(|(_, relay)| !relay.is_client_gone());
        let guests = self.guests.values().map(|guest| (None, guest.fd()));
        relays
            .map(|(id, relay)| (Some(*id), relay.client_fd()))
            .chain(guests)
    }

    /// Those of these connections whose clients have sent something that is still to be read.
    pub fn with_unread_input(&self, which: impl Fn(&Connection) -> bool) -> Vec<ConnId> {
        let run = self.sessions.hub.run();
        let own: Vec<_> = run
            .connections()
            .iter()
            .filter(|(_, conn)| which(conn))
            .map(|(id, _)| id)
            .collect();
        drop(run);
        let mut sockets = PollSet::new();
        for (id, relay) in self.relays.iter().filter(|(id, _)| own.contains(id)) {
            sockets.add(*id, relay.client_fd(), Interest::READ);
        }
        sockets.wait(Duration::ZERO)
    }

    /// The link with this id, if nothing is under way on it.
    pub fn idle_link(&mut self, server_id: u64) -> Option<&mut Link> {
        let mut idle = self.relays.values_mut().filter_map(Relay::idle_link);
        idle.find(|link| link.id == server_id)
    }

    /// Whether what was served since the last call may have made some socket or runtime ready. Holding
    /// a request, or sending one on, does not.
    pub fn take_has_moved_client(&mut self) -> bool {
        std::mem::take(&mut self.has_moved_client)
    }

    pub fn serve(&mut self, ready: Ready) {
        self.has_moved_client |= matches!(ready, Ready::Listener(_) | Ready::Guest(_));
        match ready {
            Ready::Listener(origin) => self.accept(origin),
            Ready::Guest(key) => {
                if let Some(guest) = self.guests.remove(&key) {
                    self.serve_guest(guest);
                }
            }
            Ready::Client(id) | Ready::Server(id) => {
                let Some(relay) = self.relays.get_mut(&id) else {
                    return;
                };
                let side = if ready == Ready::Client(id) {
                    &mut relay.client_side
                } else {
                    &mut relay.server_side
                };
                side.is_readable = true;
                self.pump(id);
            }
        }
    }

    /// Pumps the relays for which the core's answer has changed. Says whether there were any.
    pub fn serve_due(&mut self) -> bool {
        let due = self.sessions.hub.run().take_due_relays();
        for id in &due {
            self.pump(*id);
        }
        !due.is_empty()
    }

    /// Passes on the notifications that the run's statements have caused so far. Says whether there
    /// were any.
    pub fn pass_notifications(&mut self) -> bool {
        let run = self.sessions.hub.run();
        let traffic = run.connections().traffic();
        if std::mem::replace(&mut self.notified_at, traffic) == traffic {
            return false;
        }
        let mut listeners: Vec<_> = run
            .connections()
            .iter()
            .filter(|(_, conn)| conn.is_listening())
            .map(|(id, _)| id)
            .collect();
        drop(run);
        listeners.retain(|id| {
            self.relays
                .get_mut(id)
                .is_some_and(Relay::collect_notifications)
        });
        for id in &listeners {
            self.pump(*id);
        }
        !listeners.is_empty()
    }

    pub(super) fn close_all(&mut self) {
        self.is_accepting = false;
        self.guests.clear();
        while let Some((_, relay)) = self.relays.pop_first() {
            relay.close(&self.sessions);
        }
    }

    fn accept(&mut self, origin: Origin) {
        match self.listener.accept(origin) {
            Ok(Some(login)) => self.serve_guest(Guest::Arriving(login)),
            Ok(None) => {}
            Err(error) => {
                self.is_accepting = false;
                self.sessions
                    .hub
                    .fail(Error::from(error).context("cannot accept a connection"));
            }
        }
    }

    fn serve_guest(&mut self, mut guest: Guest) {
        let is_staying = match guest {
            Guest::Leaving(ref mut client) => matches!(client.drain(), Ok(false)),
            Guest::Arriving(mut login) => match login.pump() {
                Ok(Some(hello)) => return self.greet(login, hello),
                Ok(None) => {
                    guest = Guest::Arriving(login);
                    true
                }
                Err(_) => return,
            },
        };
        if is_staying {
            self.guests_so_far += 1;
            self.guests.insert(self.guests_so_far, guest);
        }
    }

    fn greet(&mut self, login: Login, hello: Hello) {
        match hello {
            Hello::Cancel { id, request } => {
                let is_own = self
                    .sessions
                    .hub
                    .run()
                    .connections()
                    .all()
                    .any(|conn| conn.alias() == Some(id));
                if is_own {
                    let _ = self.sessions.database.server.address.deliver(&request);
                }
            }
            Hello::Unsupported(why) => login.refuse(why),
            Hello::Login {
                user,
                database,
                profile,
            } => match self.identify(&login, &user, &database) {
                Ok(actor) => self.admit(login, actor, &profile),
                Err(why) => login.refuse(&why),
            },
        }
    }

    fn identify(&self, login: &Login, user: &str, database: &str) -> Result<ActorId, String> {
        let passwords = lock(&self.passwords);
        let (actor, _) = passwords
            .iter()
            .rfind(|(_, password)| login.greeting.knows(password))
            .ok_or(STRANGER)?;
        let own_user = &self.sessions.database.server.address.user;
        let own_database = &self.sessions.database.name;
        if user != own_user || !database.is_empty() && database != own_database {
            return Err(format!(
                "this password is only for user {own_user} and database {own_database}"
            ));
        }
        if login.origin == Origin::Url && self.sessions.hub.is_orphaned(*actor) {
            return Err("this actor has crashed".into());
        }
        Ok(*actor)
    }

    fn admit(&mut self, mut login: Login, actor: ActorId, profile: &Profile) {
        let hub = &self.sessions.hub;
        let conn = hub
            .run()
            .change(|run| run.add_connection(actor, login.origin));
        let session = match self.sessions.open(conn, profile) {
            Ok(session) => session,
            Err(error) => {
                hub.handle(Event::Disconnected { conn });
                return login.refuse(&error.cause);
            }
        };
        let link = &session.link;
        let alias = login.greeting.alias().or(link.dialect.cancel_id(link));
        hub.handle(Event::Linked {
            conn,
            server_id: link.id,
            alias,
        });
        let wire = login.greeting.accept(&mut login.client.outbox, link);
        let relay = Relay::new(conn, login.client, session, wire, self.row_stop.clone());
        self.relays.insert(conn, relay);
        self.pump(conn);
    }

    fn pump(&mut self, id: ConnId) {
        let Some(relay) = self.relays.get_mut(&id) else {
            return;
        };
        let pumped = relay.pump(&self.sessions);
        let is_open = matches!(pumped, Ok(Pumped::Open));
        self.has_moved_client |= std::mem::take(&mut relay.has_moved_client) || !is_open;
        if is_open {
            return;
        }
        let relay = self.relays.remove(&id).expect("it has just been pumped");
        match pumped {
            Err(error) if error.is_lost() => {
                self.sessions.hub.note_lost_connection();
                let client = relay.close(&self.sessions);
                return self.serve_guest(Guest::Leaving(client));
            }
            Err(error) => self.sessions.hub.fail(error),
            Ok(_) => {}
        }
        relay.close(&self.sessions);
    }
}

impl Guest {
    fn fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Arriving(login) => login.client.as_fd(),
            Self::Leaving(client) => client.as_fd(),
        }
    }
}
