//! A database that this process holds, with its warm links.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::engine::{Access, Dialect, Link, Profile, SchemaEffects, Scope, ServerInfo, Status, TAINTED, pack, unpack};
use crate::error::{Error, Kind, Result};
use crate::harness::{lock, poll_until};
use crate::server::Server;

/// How long a connection may take to go once the server has been told to end it.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Database {
    pub server: Arc<Server>,
    pub server_info: ServerInfo,
    pub name: String,
    /// The harness's own link, for resets and lock queries.
    own: Mutex<Link>,
    warm: Mutex<Vec<Warm>>,
    rules: Mutex<(Arc<Scope>, SchemaEffects)>,
    tainted: AtomicBool,
    /// Why the current run gives no verdict, if it does not.
    void: Mutex<Option<Error>>,
}

struct Warm {
    link: Link,
    /// The timeout that it has been given.
    timeout: Duration,
    /// The current test has used it.
    is_recent: bool,
}

impl Database {
    pub(super) fn open(server: &Arc<Server>, server_info: &ServerInfo, name: &str) -> Result<Arc<Self>> {
        Ok(Self::new(server, server_info, name, server.connect(name)?, Vec::new()))
    }

    fn new(server: &Arc<Server>, server_info: &ServerInfo, name: &str, own: Link, warm: Vec<Warm>) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            server_info: server_info.clone(),
            name: name.into(),
            own: Mutex::new(own),
            warm: Mutex::new(warm),
            rules: Mutex::default(),
            tainted: AtomicBool::new(false),
            void: Mutex::default(),
        })
    }

    /// Its links, for another process, unless it must be rebuilt.
    pub(super) fn pack(&self) -> Option<Vec<Option<(OwnedFd, String)>>> {
        let with_timeout = |warm: &Warm| {
            warm.link.pack().map(|(socket, link)| (socket, pack([warm.timeout.as_millis().to_string(), link])))
        };
        let own = self.own().pack();
        let all = || [own].into_iter().chain(lock(&self.warm).iter().map(with_timeout)).collect();
        (!self.is_tainted()).then(all)
    }

    pub(super) fn unpack<'a>(
        server: &Arc<Server>,
        server_info: &ServerInfo,
        name: &str,
        mut links: impl Iterator<Item = (OwnedFd, &'a str)>,
    ) -> Option<Arc<Self>> {
        let own =
            links.next().and_then(|(socket, packed)| Link::unpack(server.dialect, &server.address, socket, packed))?;
        let warm = links.filter_map(|(socket, packed)| {
            let mut fields = unpack(packed);
            let timeout = Duration::from_millis(fields.next()?.parse().ok()?);
            Some(Warm {
                link: Link::unpack(server.dialect, &server.address, socket, fields.next()?)?,
                timeout,
                is_recent: false,
            })
        });
        Some(Self::new(server, server_info, name, own, warm.collect()))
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
        let scope = self.dialect().scope(&mut self.own(), &self.server.address, &self.name)?;
        *lock(&self.rules) = (Arc::new(Scope { keeps_lock_names: effects.uses_global_lock_names, ..scope }), effects);
        Ok(())
    }

    pub fn rules(&self) -> (Arc<Scope>, SchemaEffects) {
        lock(&self.rules).clone()
    }

    /// A link that cannot be told from a new one, on which the server gives up after `timeout`.
    pub fn take_link(&self, profile: &Profile, timeout: Duration) -> Result<Link> {
        loop {
            // The last one used, so that a test keeps to as few as it needs.
            let mut warm = lock(&self.warm);
            let found = warm.iter().rposition(|warm| warm.link.profile == *profile).map(|at| warm.remove(at));
            drop(warm);
            let Some(Warm { mut link, timeout: has, .. }) = found else { break };
            if has != timeout {
                self.refresh(&mut link, false, timeout);
            }
            // A link that the server ended while it was idle has that news waiting.
            if link.receive().is_ok() && matches!(link.socket.fill(), Ok(false)) {
                return Ok(link);
            }
        }
        // A link of another kind gives its place up, so that the lease stays within its share of connections.
        lock(&self.warm).pop();
        let mut link = self.open_link(profile)?;
        self.dialect().set_timeouts(&mut link, timeout);
        link.receive().map(|_| link)
    }

    /// If the server is full, the run is void.
    fn open_link(&self, profile: &Profile) -> Result<Link> {
        if let Some(why) = lock(&self.void).clone() {
            return Err(why);
        }
        let mut opened = self.dialect().open(&self.server.address, &self.name, profile, &self.server_info);
        if self.server_info.access == Access::Alone && opened.as_ref().is_err_and(Error::is_full) {
            lock(&self.warm).clear();
            opened = self.server.open(&self.name, profile, &self.server_info);
        }
        opened.map_err(|error| if error.is_full() { self.make_void(error) } else { error })
    }

    /// Called before a statement that reads which transactions are open on the server. An error makes the run void.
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

    /// Lets the other tests of this process go on as if this one had ended. Its thread may be waiting for one of them.
    pub fn note_stuck(&self) {
        self.server.admission.note_stuck(self.server_info.control_id);
    }

    /// Closes the links that no run is using, even if the user's code still keeps the database from being dropped.
    pub(super) fn close_warm_links(&self) {
        lock(&self.warm).clear();
    }

    fn refresh(&self, link: &mut Link, in_transaction: bool, timeout: Duration) {
        self.dialect().refresh(link, in_transaction);
        self.dialect().set_timeouts(link, timeout);
        let _ = link.socket.drain();
    }

    /// Takes a link back. Its locks are gone on return if `now`, and otherwise after [`Self::settle`].
    pub fn give_back(&self, mut link: Link, status: Status, reusable: bool, timeout: Duration, now: bool) {
        if status.at_rest && link.socket.outbox.is_empty() {
            self.refresh(&mut link, status.in_transaction, timeout);
            if reusable && !now || link.receive().is_ok() {
                return lock(&self.warm).extend(reusable.then_some(Warm { link, timeout, is_recent: true }));
            }
        }
        // Closing the socket would not stop a statement. If this fails, the next reset meets the connection.
        let id = link.id;
        let _ = self.dialect().kill(&mut self.own(), &[id]);
        drop(link);
        let _ = self.evict(|other| other == id);
    }

    /// Waits until every link that was given back is as good as new, and no transaction of the run is left.
    pub fn settle(&self) {
        lock(&self.warm).retain_mut(|warm| warm.link.receive().is_ok());
        // If this fails, so does the next reset, which says why.
        if self.is_tainted() {
            let mut own = self.own();
            let _ = self
                .dialect()
                .prepared_rollbacks(&mut own, &self.name)
                .map(|all| all.iter().all(|sql| own.execute(sql).is_ok()));
        }
    }

    /// After a test, closes the links beyond `max_links` that it did not need. The next test may well need as many.
    pub(super) fn trim(&self, max_links: usize) {
        let mut warm = lock(&self.warm);
        warm.sort_by_key(|warm| !warm.is_recent);
        let recent = warm.iter_mut().map(|warm| std::mem::take(&mut warm.is_recent)).filter(|was| *was).count();
        warm.truncate(max_links.max(recent));
    }

    /// The ids of the connections that this process keeps open between runs.
    pub(super) fn links(&self) -> Vec<u64> {
        let mut warm = lock(&self.warm);
        warm.retain_mut(|warm| matches!(warm.link.socket.fill(), Ok(false)));
        warm.iter().map(|warm| warm.link.id).chain([self.own().id]).collect()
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

pub(super) fn evict(link: &mut Link, database: &str, which: impl Fn(u64) -> bool) -> Result<()> {
    let dialect = link.dialect;
    let gone = poll_until(DISCONNECT_TIMEOUT, || {
        let mut left = dialect.connections_to(link, database)?;
        left.retain(|id| which(*id));
        if left.is_empty() { Ok(Some(())) } else { dialect.kill(link, &left).map(|()| None) }
    })?;
    gone.ok_or_else(|| {
        Error::new(format!("a connection to database {database} cannot be ended"))
            .fix("Close it: it is probably another user's.")
    })
}
