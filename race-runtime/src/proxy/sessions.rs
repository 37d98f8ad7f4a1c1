//! The server's side of the proxy: a session for each client, and what may be sent on it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Guards;
use super::clock::SqlTime;
use crate::core::{Connection, Event};
use crate::engine::{Descriptions, Level, Link, Profile, Request, Status};
use crate::error::Result;
use crate::hub::Hub;
use crate::ids::ConnId;
use crate::sandbox::{Database, Disposal, Rules};

#[derive(Clone)]
pub(crate) struct Sessions {
    pub(super) hub: Arc<Hub>,
    pub(super) database: Arc<Database>,
    rules: Rules,
    /// When the server gives up on a statement.
    pub(super) server_timeout: Duration,
    pub guards: Arc<Guards>,
    pub(super) time: Arc<Mutex<SqlTime>>,
}

/// A link, for as long as one client has it.
pub(super) struct Session {
    pub link: Link,
    pub status: Status,
    /// It can be made as good as new for another client.
    pub is_reusable: bool,
    /// `None` in a run that is not explored, or whose schema is not the one that was built.
    pub descriptions: Option<Arc<Descriptions>>,
}

impl Sessions {
    pub(super) fn new(
        hub: &Arc<Hub>,
        database: &Arc<Database>,
        server_timeout: Duration,
        guards: Guards,
    ) -> Self {
        let rules = database.rules();
        if rules.effects.sets_timeouts {
            hub.handle(Event::LockTimeoutSet);
        }
        Self {
            hub: hub.clone(),
            database: database.clone(),
            rules,
            server_timeout,
            guards: Arc::new(guards),
            time: Arc::new(Mutex::new(SqlTime::new(database))),
        }
    }

    pub(super) fn open(&self, conn: ConnId, profile: &Profile) -> Result<Session> {
        let mut link = self
            .database
            .take_link(profile, self.server_timeout)
            .inspect_err(|error| {
                // The server refusing a client's own settings is the client's to handle.
                if error.sql().is_none() {
                    self.hub.fail(
                        error
                            .clone()
                            .context("cannot open a connection for the test"),
                    );
                }
            })?;
        self.unguard_session(conn, &mut link)?;
        self.tell_level(profile, &mut link)?;
        if link
            .user_timeouts
            .shortest()
            .is_some_and(|own| own < self.server_timeout)
        {
            self.hub.handle(Event::LockTimeoutSet);
        }
        let status = Status {
            at_rest: true,
            ..Status::default()
        };
        let is_usual = self.hub.run().has_explorer() && !self.guards.is_removing();
        Ok(Session {
            descriptions: is_usual.then(|| self.database.descriptions(&link.profile)),
            link,
            status,
            is_reusable: !self.rules.effects.taints_sessions,
        })
    }

    /// The first sessions are asked. A later one differs from them only by its login.
    fn tell_level(&self, profile: &Profile, link: &mut Link) -> Result<()> {
        let is_among_first = self.hub.run().lacks_schema();
        let level = if is_among_first {
            self.database.dialect().default_level(link)?
        } else {
            let named =
                |(name, value): &(String, String)| Level::named_in(&format!("{name} {value}"));
            profile.iter().map(named).max().unwrap_or_default()
        };
        self.hub.handle(Event::LevelNamed(level));
        Ok(())
    }

    /// Gives a session that its client has reset what [`Self::open`] gave it.
    pub(super) fn restore(&self, conn: ConnId, link: &mut Link) -> Result<()> {
        self.database
            .dialect()
            .set_timeouts(link, self.server_timeout);
        link.receive()?;
        self.unguard_session(conn, link)
    }

    /// Its locks are gone on return, unless the run is over.
    pub(super) fn close(&self, session: Session) {
        let disposal = if !session.is_reusable {
            Disposal::Close
        } else if self.hub.run().is_over() {
            Disposal::ReuseLater
        } else {
            Disposal::Reuse
        };
        self.database
            .give_back(session.link, session.status, self.server_timeout, disposal);
    }

    /// Has the server end those of these connections that have a statement running.
    pub fn end_statements(&self, which: impl Fn(&Connection) -> bool) -> Result<()> {
        let run = self.hub.run();
        let busy = run
            .connections()
            .all()
            .filter(|conn| conn.is_busy() && which(conn));
        let ids: Vec<_> = busy.filter_map(Connection::server_id).collect();
        drop(run);
        if ids.is_empty() {
            Ok(())
        } else {
            self.database.evict(|id| ids.contains(&id))
        }
    }

    /// The text to send in place of the request's own, if any. An error refuses the statement.
    pub(super) fn vet(
        &self,
        request: &Request,
        conn: ConnId,
        is_reusable: &mut bool,
    ) -> Result<Option<String>> {
        if !request.has_text {
            return Ok(None);
        }
        let dialect = self.database.dialect();
        let real_id = |alias| {
            self.hub
                .run()
                .connections()
                .all()
                .find(|conn| conn.alias() == Some(alias))?
                .server_id()
        };
        let text = match dialect.unalias(&request.sql, &real_id) {
            Some(text) => Some(text),
            None => self.unguarded(request, conn)?,
        };
        let inspection = dialect.inspect(
            text.as_deref().unwrap_or(&request.sql),
            &self.rules.scope,
            self.rules.effects,
        )?;
        if inspection.taints_session || self.guards.taints_sessions() {
            *is_reusable = false;
        }
        if inspection.sets_timeout {
            self.hub.handle(Event::LockTimeoutSet);
        }
        if inspection.reads_horizon
            && let Err(void) = self.database.require_server_alone()
        {
            self.hub.fail(void);
        }
        if inspection.taints_database {
            self.database.taint()?;
        }
        let text = inspection.text.or(text);
        let moved = self.with_moved_time(request, text.as_deref().unwrap_or(&request.sql))?;
        Ok(moved.or(text))
    }
}
