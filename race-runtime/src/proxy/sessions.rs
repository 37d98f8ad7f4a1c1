//! The server's side of the proxy: a session for each client, and what may be sent on it.

use std::sync::Arc;
use std::time::Duration;

use super::Guards;
use crate::core::{Connection, Event};
use crate::engine::{Fence, Habits, Link, Profile, Request, Status};
use crate::error::Result;
use crate::hub::Hub;
use crate::ids::ConnId;
use crate::sandbox::Database;

#[derive(Clone)]
pub(crate) struct Sessions {
    pub(super) hub: Arc<Hub>,
    pub(super) database: Arc<Database>,
    fence: Arc<Fence>,
    habits: Habits,
    /// When the server gives up on a statement.
    pub(super) backstop: Duration,
    pub guards: Arc<Guards>,
}

/// A link, for as long as one client has it.
pub(super) struct Session {
    pub link: Link,
    pub status: Status,
    /// It can be made as good as new for another client.
    pub is_reusable: bool,
}

impl Sessions {
    pub(super) fn new(hub: &Arc<Hub>, database: &Arc<Database>, backstop: Duration, guards: Guards) -> Self {
        let (fence, habits) = database.rules();
        if habits.times_out {
            hub.handle(Event::LockTimeoutSet);
        }
        Self { hub: hub.clone(), database: database.clone(), fence, habits, backstop, guards: Arc::new(guards) }
    }

    pub(super) fn open(&self, conn: ConnId, profile: &Profile) -> Result<Session> {
        let mut link = self.database.take_link(profile, self.backstop).inspect_err(|error| {
            // The server refusing a client's own settings is the client's to handle.
            if error.sql().is_none() {
                self.hub.fail(error.clone().context("cannot open a connection for the test"));
            }
        })?;
        self.unguard_session(conn, &mut link)?;
        let is_shorter = |limit: &u64| (1..self.backstop.as_millis()).contains(&u128::from(*limit));
        if link.own_limits.iter().any(is_shorter) {
            self.hub.handle(Event::LockTimeoutSet);
        }
        let status = Status { at_rest: true, ..Status::default() };
        Ok(Session { link, status, is_reusable: !self.habits.soils_sessions })
    }

    /// Gives a session that its client has reset what [`Self::open`] gave it.
    pub(super) fn restore(&self, conn: ConnId, link: &mut Link) -> Result<()> {
        self.database.dialect().backstop(link, self.backstop);
        link.receive()?;
        self.unguard_session(conn, link)
    }

    /// Its locks are gone on return, unless the run is over.
    pub(super) fn close(&self, session: Session) {
        let is_needed_now = !self.hub.run().is_over();
        self.database.give_back(session.link, session.status, session.is_reusable, self.backstop, is_needed_now);
    }

    /// Has the server end those of these connections that have a statement running.
    pub fn end_statements(&self, which: impl Fn(&Connection) -> bool) -> Result<()> {
        let run = self.hub.run();
        let busy = run.connections().all().filter(|conn| conn.is_busy() && which(conn));
        let ids: Vec<_> = busy.filter_map(Connection::server_id).collect();
        drop(run);
        if ids.is_empty() { Ok(()) } else { self.database.evict(|id| ids.contains(&id)) }
    }

    /// The text to send in place of the request's own, if any. An error refuses the statement.
    pub(super) fn vet(&self, request: &Request, conn: ConnId, is_reusable: &mut bool) -> Result<Option<String>> {
        if !request.has_text {
            return Ok(None);
        }
        let dialect = self.database.dialect();
        let real_id = |alias| self.hub.run().connections().all().find(|conn| conn.alias() == Some(alias))?.server_id();
        let text = match dialect.unalias(&request.sql, &real_id) {
            Some(text) => Some(text),
            None => self.unguarded(request, conn)?,
        };
        let screened = dialect.screen(text.as_deref().unwrap_or(&request.sql), &self.fence, self.habits)?;
        if screened.soils_session || self.guards.soils_sessions() {
            *is_reusable = false;
        }
        if screened.impatient {
            self.hub.handle(Event::LockTimeoutSet);
        }
        if screened.reads_horizon
            && let Err(void) = self.database.require_server_alone()
        {
            self.hub.fail(void);
        }
        if screened.soils_database {
            self.database.spoil()?;
        }
        Ok(screened.text.or(text))
    }
}
