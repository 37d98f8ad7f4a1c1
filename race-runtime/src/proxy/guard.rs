//! Shows the test's guards the sessions and statements that pass through the proxy.

use std::sync::Mutex;
use std::time::Duration;

use super::Sessions;
use crate::core::ActorKind;
use crate::engine::{Guard, Link, Removal, Request, Status};
use crate::error::Result;
use crate::harness::lock;
use crate::ids::{ActorId, ConnId};
use crate::sandbox::{Database, Disposal};
use crate::sql::{Sender, Usage};

/// What one run does about the test's guards: it looks for all of them, or it removes one.
#[derive(Default)]
pub(crate) struct Guards(Vec<Mutex<Removal>>);

impl Guards {
    /// Whether each statement must come with its text.
    pub fn need_texts(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn looking_for(guards: &[Guard], database: &Database) -> Result<Self> {
        let removals = guards
            .iter()
            .map(|guard| Removal::new(&mut database.own(), guard).map(Mutex::new));
        removals.collect::<Result<_>>().map(Self)
    }

    /// Takes `guard` out of the database, at its site. The server gives up on that after
    /// `server_timeout`.
    pub fn without(guard: &Guard, database: &Database, server_timeout: Duration) -> Result<Self> {
        let mut link = database.take_link(&database.dialect().script_profile(), server_timeout)?;
        let removal = Removal::new(&mut link, guard);
        database.give_back(link, at_rest(), server_timeout, Disposal::Reuse);
        if removal.as_ref().map_or(true, Removal::taints_database) {
            database.taint()?;
        }
        Ok(Self(vec![Mutex::new(removal?)]))
    }

    /// For a database that was built without `guard`.
    pub fn already_without(guard: &Guard, database: &Database) -> Result<Self> {
        let removal = Removal::already_made(&mut database.own(), guard)?;
        Ok(Self(vec![Mutex::new(removal)]))
    }

    /// What the run has shown about each guard, once its connections have gone.
    pub fn finish(&self, database: &Database) -> Result<Vec<Usage>> {
        self.0
            .iter()
            .map(|removal| lock(removal).finish(&mut database.own()))
            .collect()
    }

    pub fn is_removing(&self) -> bool {
        self.0.iter().any(|removal| lock(removal).has_site())
    }

    /// Whether the run's sessions cannot be made as good as new afterwards.
    pub(super) fn taints_sessions(&self) -> bool {
        self.0
            .iter()
            .any(|removal| lock(removal).changes_functions())
    }
}

fn at_rest() -> Status {
    Status {
        at_rest: true,
        ..Status::default()
    }
}

impl Sessions {
    fn sender(&self, conn: ConnId) -> Sender {
        let run = self.hub.run();
        let actor = run
            .connections()
            .get(conn)
            .expect("a connection stays until its relay ends")
            .owner()
            .actor;
        if actor == ActorId::BODY || run.actors().get(actor).kind() == ActorKind::Holder {
            Sender::Test
        } else {
            Sender::Application
        }
    }

    /// Called when a session is new, and when its client has reset it.
    pub(super) fn unguard_session(&self, conn: ConnId, link: &mut Link) -> Result<()> {
        for removal in &self.guards.0 {
            let profile = lock(removal).start_session(conn.index() as u64, link)?;
            if let Some(profile) = profile {
                let first = std::mem::replace(
                    link,
                    self.database.take_link(&profile, self.server_timeout)?,
                );
                self.database
                    .give_back(first, at_rest(), self.server_timeout, Disposal::Reuse);
            }
        }
        self.hand_session_over(conn, link)
    }

    /// Sets an idle session up for whoever now has its connection.
    pub(super) fn hand_session_over(&self, conn: ConnId, link: &mut Link) -> Result<()> {
        for removal in &self.guards.0 {
            let sender = self.sender(conn);
            lock(removal).hand_session_to(sender, conn.index() as u64, link)?;
        }
        Ok(())
    }

    pub(super) fn unguarded(&self, request: &Request, conn: ConnId) -> Result<Option<String>> {
        let mut text = None;
        for removal in &self.guards.0 {
            let sender = self.sender(conn);
            text = text.or(lock(removal).rewrite(request, conn.index() as u64, sender)?);
        }
        Ok(text)
    }

    /// Adjusts the connect options of a pool that the body shares with the application.
    ///
    /// A cached statement is sent without its text. It would be neither seen nor rewritten for its
    /// next sender.
    pub fn for_shared_pool<Options: 'static>(&self, mut options: Options) -> Options {
        if self.guards.need_texts() {
            self.database
                .dialect()
                .disable_statement_cache(&mut options);
        }
        options
    }
}
