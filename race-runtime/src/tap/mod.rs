//! The proxy that every connection of a run goes through.
//!
//! The run's own pools are relayed on the test's runtime, which spares two thread switches for each statement and
//! lets the supervisor tell when nothing can run. Clients of a URL are relayed on threads of their own.

mod door;
mod guard;
pub(crate) mod marker;
mod porch;
mod port;
mod relay;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

pub(crate) use guard::Guards;
pub(crate) use porch::Porch;
use tokio::net::UnixListener;

use crate::engine::{Endpoint, Link, Profile, Request, SchemaEffects, Scope, Socket, url_encoded};
use crate::error::{Error, Result};
use crate::harness::lock;
use crate::sandbox::{Database, Rules};
use crate::stage::{ConnId, Stage};
use crate::timeline::ActorId;
use door::Door;

pub(crate) struct Tap {
    pub stage: Arc<Stage>,
    pub database: Arc<Database>,
    door: Arc<Door>,
    dir: PathBuf,
    fence: Arc<Scope>,
    habits: SchemaEffects,
    /// When the server gives up on a statement.
    backstop: Duration,
    pub guards: Guards,
    /// How many tasks the tap has on the test's runtime.
    tasks: AtomicUsize,
}

impl Tap {
    /// Starts to accept connections. Must be called on the test's runtime.
    pub fn open(
        stage: &Arc<Stage>,
        database: &Arc<Database>,
        porch: &Porch,
        backstop: Duration,
        guards: Guards,
    ) -> Result<Arc<Self>> {
        let Rules { scope: fence, effects: habits } = database.rules();
        stage.state().impatient = habits.sets_timeouts;
        let tap = Arc::new(Self {
            stage: stage.clone(),
            database: database.clone(),
            door: porch.door.clone(),
            dir: porch.dir.clone(),
            fence,
            habits,
            backstop,
            guards,
            tasks: AtomicUsize::new(1),
        });
        let mut taps = lock(&porch.door.taps);
        taps.retain(|tap| tap.strong_count() > 0);
        taps.push(Arc::downgrade(&tap));
        tokio::spawn(tap.clone().accept(UnixListener::from_std(porch.listener.try_clone()?)?));
        Ok(tap)
    }

    async fn accept(self: Arc<Self>, listener: UnixListener) {
        loop {
            let client = match listener.accept().await.and_then(|(stream, _)| Socket::unix(stream.into_std()?)) {
                Ok(client) => client,
                Err(error) => {
                    return self.stage.state().fail(Error::from(error).context("cannot accept a connection").into());
                }
            };
            let tap = self.clone();
            tap.stage.stir();
            tokio::spawn(async move {
                tap.tasks.fetch_add(1, Ordering::SeqCst);
                tap.door.serve(client, Some(&tap)).await;
                tap.tasks.fetch_sub(1, Ordering::SeqCst);
            });
        }
    }

    pub fn tasks(&self) -> usize {
        self.tasks.load(Ordering::SeqCst)
    }

    /// How one of the run's own pools connects as `actor`.
    pub fn entrance<T>(&self, actor: ActorId, with: impl FnOnce(&Endpoint) -> T) -> T {
        let password = &self.stage.state().actors[actor].password.clone();
        let (user, database) = (&self.database.server.address.user, &self.database.name);
        with(&Endpoint { dir: &self.dir, port: self.door.port, user, password, database })
    }

    /// How any other client connects as `actor`.
    pub fn url(&self, actor: ActorId) -> String {
        self.stage.state().actors[actor].url_lent = true;
        let about = self.database.dialect().about();
        self.entrance(actor, |Endpoint { port, user, password, database, .. }| {
            format!(
                "{}://{}:{password}@127.0.0.1:{port}/{database}{}",
                about.schemes[0],
                url_encoded(user),
                self.database.server.address.client_query(about.no_tls_query)
            )
        })
    }

    fn link_for(&self, conn: ConnId, profile: &Profile) -> Result<Link> {
        let mut link = self.database.take_link(profile, self.backstop).inspect_err(|error| {
            // The server refusing a client's own settings is the client's to handle.
            if error.sql().is_none() {
                self.stage.state().fail(error.clone().context("cannot open a connection for the test").into());
            }
        })?;
        self.unguard_session(conn, &mut link).map(|()| link)
    }

    /// Gives a session that its client has reset what [`Self::link_for`] gave it.
    fn restore(&self, conn: ConnId, link: &mut Link) -> Result<()> {
        self.database.dialect().set_timeouts(link, self.backstop);
        link.receive()?;
        self.unguard_session(conn, link)
    }

    /// The text to send in place of the request's own, if any. An error refuses the statement.
    fn screen(&self, request: &Request, conn: ConnId, reusable: &mut bool) -> Result<Option<String>> {
        if !request.has_text {
            return Ok(None);
        }
        let dialect = self.database.dialect();
        let real =
            |alias| self.stage.state().conns.values().find(|conn| conn.alias == Some(alias)).map(|conn| conn.server_id);
        let text = dialect
            .unalias(&request.sql, &real)
            .map_or_else(|| self.unguarded(request, conn), |text| Ok(Some(text)))?;
        let screened = dialect.inspect(text.as_deref().unwrap_or(&request.sql), &self.fence, self.habits)?;
        *reusable &= !screened.taints_session && !self.guards.soils_sessions();
        if screened.sets_timeout {
            self.stage.state().impatient = true;
        }
        if screened.reads_horizon
            && let Err(void) = self.database.require_server_alone()
        {
            self.stage.state().fail(void.into());
        }
        if screened.taints_database {
            self.database.taint()?;
        }
        Ok(screened.text.or(text))
    }
}
