//! A database that this process holds, with its links.
//!
//! A client's link is *warm* while no run is using it: it stays open, and is refreshed so that it
//! cannot be told from a new one. The refresh is sent when the link is given back, and its answer
//! may be read only when the link is next taken.
//!
//! Two things can go wrong, and neither is ever undone:
//!
//! - The database is *tainted*: a statement may have changed what a reset would not notice. It is
//!   rebuilt before the next run.
//! - The run is *void*: other tests may have disturbed it. It gives no verdict, and is repeated
//!   with the server to itself.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use super::removal::evict;
use crate::engine::{
    Access, Descriptions, Dialect, Link, PackedLink, Profile, Schema, SchemaEffects, Scope,
    ServerInfo, Status, TAINTED, pack, unpack,
};
use crate::error::{Error, Kind, Result};
use crate::harness::lock;
use crate::server::Server;

pub(crate) struct Database {
    pub server: Arc<Server>,
    pub server_info: ServerInfo,
    pub name: String,
    /// The harness's own link, for resets and lock queries.
    own: Mutex<Link>,
    warm: Mutex<Vec<Warm>>,
    rules: Mutex<Rules>,
    built_schema: OnceLock<Arc<Schema>>,
    descriptions: Mutex<BTreeMap<Profile, Arc<Descriptions>>>,
    tainted: AtomicBool,
    /// Why the current run gives no verdict, if it does not.
    void: Mutex<Option<Error>>,
    /// Set if it was built to follow a `Clock`.
    clock_notes: OnceLock<String>,
    late_clock: Mutex<LateClock>,
}

/// What a run does about a `Clock` that its database was not built for, and then what came of it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum LateClock {
    /// The database is still being built.
    #[default]
    NotInTest,
    MayChangeSchema,
    /// Later runs must find the same tables under the same ids, so this database must serve for all
    /// or for none.
    MustKeepSchema,
    /// The run has followed it.
    Installed,
    /// The run gives no verdict, and is made again.
    Missed,
}

/// What the proxy holds statements to.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub scope: Arc<Scope>,
    pub effects: SchemaEffects,
}

/// What becomes of a link that is given back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposal {
    /// It is kept, and its locks are gone on return.
    Reuse,
    /// It is kept, and its locks are gone after [`Database::settle`].
    ReuseLater,
    /// Its session is tainted, so it is closed. Its locks are gone on return.
    Close,
}

struct Warm {
    link: Link,
    /// The timeout that it has been given.
    timeout: Duration,
    /// The current test has used it.
    is_recent: bool,
}

impl Warm {
    fn pack(&self) -> Option<PackedLink> {
        let PackedLink { socket, state } = self.link.pack()?;
        Some(PackedLink {
            socket,
            state: pack([self.timeout.as_millis().to_string(), state]),
        })
    }

    fn unpack(server: &Server, packed: PackedLink) -> Option<Self> {
        let mut fields = unpack(&packed.state);
        let timeout = Duration::from_millis(fields.next()?.parse().ok()?);
        let packed = PackedLink {
            socket: packed.socket,
            state: fields.next()?.into(),
        };
        let link = Link::unpack(server.dialect, &server.address, packed)?;
        Some(Self {
            link,
            timeout,
            is_recent: false,
        })
    }
}

impl Database {
    pub(super) fn open(
        server: &Arc<Server>,
        server_info: &ServerInfo,
        name: &str,
    ) -> Result<Arc<Self>> {
        Ok(Self::new(
            server,
            server_info,
            name,
            server.connect(name)?,
            Vec::new(),
        ))
    }

    fn new(
        server: &Arc<Server>,
        server_info: &ServerInfo,
        name: &str,
        own: Link,
        warm: Vec<Warm>,
    ) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            server_info: server_info.clone(),
            name: name.into(),
            own: Mutex::new(own),
            warm: Mutex::new(warm),
            rules: Mutex::default(),
            built_schema: OnceLock::new(),
            descriptions: Mutex::default(),
            tainted: AtomicBool::new(false),
            void: Mutex::default(),
            clock_notes: OnceLock::new(),
            late_clock: Mutex::default(),
        })
    }

    /// Its own link and up to `max_warm` others, for another process. `None` if it must be rebuilt,
    /// or a link cannot be passed on.
    pub(super) fn pack(&self, max_warm: usize) -> Option<Vec<PackedLink>> {
        if self.is_tainted() {
            return None;
        }
        let mut links = vec![self.own().pack()?];
        for warm in lock(&self.warm).iter().take(max_warm) {
            links.push(warm.pack()?);
        }
        Some(links)
    }

    pub(super) fn unpack(
        server: &Arc<Server>,
        server_info: &ServerInfo,
        name: &str,
        mut links: impl Iterator<Item = PackedLink>,
    ) -> Option<Arc<Self>> {
        let own = Link::unpack(server.dialect, &server.address, links.next()?)?;
        let warm = links
            .filter_map(|packed| Warm::unpack(server, packed))
            .collect();
        Some(Self::new(server, server_info, name, own, warm))
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.server.dialect
    }

    pub fn own(&self) -> MutexGuard<'_, Link> {
        lock(&self.own)
    }

    /// Whether the harness is at work on its own link right now.
    pub fn is_in_use(&self) -> bool {
        self.own.try_lock().is_err()
    }

    /// Looks again at which other databases there are.
    pub(super) fn set_rules(&self, effects: SchemaEffects) -> Result<()> {
        let scope = self
            .dialect()
            .scope(&mut self.own(), &self.server.address, &self.name)?;
        let scope = Scope {
            keeps_lock_names: effects.uses_global_lock_names,
            ..scope
        };
        *lock(&self.rules) = Rules {
            scope: Arc::new(scope),
            effects,
        };
        Ok(())
    }

    pub fn rules(&self) -> Rules {
        lock(&self.rules).clone()
    }

    /// Must be asked for only while nothing has changed the schema since the last reset.
    pub fn built_schema(&self) -> Result<Arc<Schema>> {
        if let Some(known) = self.built_schema.get() {
            return Ok(known.clone());
        }
        let hides_footprints = self.rules().effects.hides_footprints;
        let schema = Schema::read(self.dialect(), &mut self.own(), hides_footprints)?;
        Ok(self.built_schema.get_or_init(|| Arc::new(schema)).clone())
    }

    /// They hold for the schema as it was built, in a session that is as good as new.
    pub fn descriptions(&self, profile: &Profile) -> Arc<Descriptions> {
        lock(&self.descriptions)
            .entry(profile.clone())
            .or_default()
            .clone()
    }

    pub fn current_schema(&self) -> Result<Arc<Schema>> {
        let link = &mut self.own();
        let hides_footprints = self.dialect().hides_footprints(link)?;
        Schema::read(self.dialect(), link, hides_footprints).map(Arc::new)
    }

    pub(super) fn set_clock_notes(&self, notes: &str) {
        self.clock_notes.get_or_init(|| notes.into());
    }

    /// What its engine noted when it was built to follow a `Clock`, if it was.
    pub fn clock_notes(&self) -> Option<&str> {
        self.clock_notes.get().map(String::as_str)
    }

    pub fn late_clock(&self) -> LateClock {
        *lock(&self.late_clock)
    }

    pub fn set_late_clock(&self, late_clock: LateClock) {
        *lock(&self.late_clock) = late_clock;
    }

    /// A link that cannot be told from a new one, on which the server gives up after `timeout`.
    pub fn take_link(&self, profile: &Profile, timeout: Duration) -> Result<Link> {
        while let Some(Warm {
            mut link,
            timeout: old_timeout,
            ..
        }) = self.take_warm(profile)
        {
            if old_timeout != timeout {
                self.refresh(&mut link, false, timeout);
            }
            // A link that the server ended while it was idle has that news waiting.
            if link.receive().is_ok() && matches!(link.socket.fill(), Ok(false)) {
                return Ok(link);
            }
        }
        // A link of another kind gives its place up, so that the lease stays within its share of
        // connections.
        lock(&self.warm).pop();
        let mut link = self.open_link(profile)?;
        self.dialect().set_timeouts(&mut link, timeout);
        link.receive().map(|_| link)
    }

    /// The last one used, so that a test keeps to as few as it needs.
    fn take_warm(&self, profile: &Profile) -> Option<Warm> {
        let mut warm = lock(&self.warm);
        let at = warm
            .iter()
            .rposition(|warm| warm.link.profile == *profile)?;
        Some(warm.remove(at))
    }

    /// If the server is full, the run is void.
    fn open_link(&self, profile: &Profile) -> Result<Link> {
        if let Some(why) = lock(&self.void).clone() {
            return Err(why);
        }
        let mut opened =
            self.dialect()
                .open(&self.server.address, &self.name, profile, &self.server_info);
        if self.server_info.access == Access::Alone && opened.as_ref().is_err_and(Error::is_full) {
            lock(&self.warm).clear();
            opened = self.server.open(&self.name, profile, &self.server_info);
        }
        opened.map_err(|error| {
            if error.is_full() {
                self.make_void(error)
            } else {
                error
            }
        })
    }

    /// Called before a statement that reads which transactions are open on the server. An error
    /// makes the run void.
    pub fn require_server_alone(&self) -> Result<()> {
        match self.server_info.access {
            Access::Alone => Ok(()),
            Access::Shared => {
                let why = Error::new("a statement reads which transactions are open on the server");
                Err(self.make_void(why.kind(Kind::Disturbed)))
            }
        }
    }

    fn make_void(&self, why: Error) -> Error {
        lock(&self.void).get_or_insert(why).clone()
    }

    /// After a run: fails if it was void, whatever else became of it.
    pub fn check_not_void(&self) -> Result<()> {
        lock(&self.void).clone().map_or(Ok(()), Err)
    }

    /// Lets the other tests of this process go on as if this one had ended. Its thread may be
    /// waiting for one of them.
    pub fn note_stuck(&self) {
        self.server
            .admission
            .note_stuck(self.server_info.control_id);
    }

    /// Closes the links that no run is using, even if the user's code still keeps the database from
    /// being dropped.
    pub(super) fn close_warm_links(&self) {
        lock(&self.warm).clear();
    }

    fn refresh(&self, link: &mut Link, in_transaction: bool, timeout: Duration) {
        self.dialect().refresh(link, in_transaction);
        self.dialect().set_timeouts(link, timeout);
        let _ = link.socket.drain();
    }

    /// Takes back a link from [`Self::take_link`]. Its next user will probably want `timeout`.
    pub fn give_back(&self, mut link: Link, status: Status, timeout: Duration, disposal: Disposal) {
        if status.at_rest && link.socket.outbox.is_empty() {
            self.refresh(&mut link, status.in_transaction, timeout);
            if disposal == Disposal::ReuseLater || link.receive().is_ok() {
                if disposal != Disposal::Close {
                    lock(&self.warm).push(Warm {
                        link,
                        timeout,
                        is_recent: true,
                    });
                }
                return;
            }
        }
        // Closing the socket would not stop a statement. If this fails, the next reset meets the
        // connection.
        let id = link.id;
        let _ = self.dialect().kill(&mut self.own(), &[id]);
        drop(link);
        let _ = self.evict(|other| other == id);
    }

    /// Waits until every link that was given back is as good as new, and no transaction of the run
    /// is left.
    pub fn settle(&self) {
        lock(&self.warm).retain_mut(|warm| warm.link.receive().is_ok());
        if self.is_tainted() {
            // If this fails, so does the rebuild, which says why.
            let _ = self.roll_back_prepared();
        }
    }

    fn roll_back_prepared(&self) -> Result<()> {
        let mut own = self.own();
        for rollback in self.dialect().prepared_rollbacks(&mut own, &self.name)? {
            own.execute(&rollback)?;
        }
        Ok(())
    }

    /// After a test, closes the links beyond `max_links` that it did not need. The next test may
    /// well need as many.
    pub(super) fn trim(&self, max_links: usize) {
        let mut warm = lock(&self.warm);
        warm.sort_by_key(|warm| !warm.is_recent);
        let recent = warm.iter().filter(|warm| warm.is_recent).count();
        warm.truncate(max_links.max(recent));
        for warm in warm.iter_mut() {
            warm.is_recent = false;
        }
    }

    /// The ids of the connections that this process keeps open between runs.
    pub(super) fn links(&self) -> Vec<u64> {
        let mut warm = lock(&self.warm);
        warm.retain_mut(|warm| matches!(warm.link.socket.fill(), Ok(false)));
        warm.iter()
            .map(|warm| warm.link.id)
            .chain([self.own().id])
            .collect()
    }

    /// Ends these connections, and returns once they have gone.
    pub fn evict(&self, which: impl Fn(u64) -> bool) -> Result<()> {
        evict(&mut self.own(), &self.name, which)
    }

    /// Says, on the server too, that only a rebuild can undo what is about to happen.
    pub fn taint(&self) -> Result<()> {
        if self.tainted.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        self.dialect().label(&mut self.own(), &self.name, TAINTED)
    }

    pub(super) fn is_tainted(&self) -> bool {
        self.tainted.load(Ordering::Relaxed)
    }
}
