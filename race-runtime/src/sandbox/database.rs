//! A database that this process holds, with its warm links.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::engine::{Access, Dialect, Fence, Habits, Link, Profile, SPOILED, Status, Survey, pack, unpack};
use crate::error::{Error, Kind, Result};
use crate::harness::{lock, poll_until};
use crate::server::Server;

/// How long a connection may take to go once the server has been told to end it.
const LEAVING: Duration = Duration::from_secs(60);

pub(crate) struct Database {
    pub server: Arc<Server>,
    pub survey: Survey,
    pub name: String,
    /// The harness's own link, for resets and lock queries.
    own: Mutex<Link>,
    warm: Mutex<Vec<Warm>>,
    rules: Mutex<(Arc<Fence>, Habits)>,
    spoiled: AtomicBool,
    /// Why the current run gives no verdict, if it does not.
    void: Mutex<Option<Error>>,
}

struct Warm {
    link: Link,
    /// The backstop that it has been given.
    backstop: Duration,
    /// The current test has used it.
    is_recent: bool,
}

impl Database {
    pub(super) fn open(server: &Arc<Server>, survey: &Survey, name: &str) -> Result<Arc<Self>> {
        Ok(Self::new(server, survey, name, server.connect(name)?, Vec::new()))
    }

    fn new(server: &Arc<Server>, survey: &Survey, name: &str, own: Link, warm: Vec<Warm>) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            survey: survey.clone(),
            name: name.into(),
            own: Mutex::new(own),
            warm: Mutex::new(warm),
            rules: Mutex::default(),
            spoiled: AtomicBool::new(false),
            void: Mutex::default(),
        })
    }

    /// Its links, for another process, unless it must be rebuilt.
    pub(super) fn pack(&self) -> Option<Vec<Option<(OwnedFd, String)>>> {
        let with_backstop = |warm: &Warm| {
            warm.link.pack().map(|(socket, link)| (socket, pack([warm.backstop.as_millis().to_string(), link])))
        };
        let own = self.own().pack();
        let all = || [own].into_iter().chain(lock(&self.warm).iter().map(with_backstop)).collect();
        (!self.is_spoiled()).then(all)
    }

    pub(super) fn unpack<'a>(
        server: &Arc<Server>,
        survey: &Survey,
        name: &str,
        mut links: impl Iterator<Item = (OwnedFd, &'a str)>,
    ) -> Option<Arc<Self>> {
        let own =
            links.next().and_then(|(socket, packed)| Link::unpack(server.dialect, &server.address, socket, packed))?;
        let warm = links.filter_map(|(socket, packed)| {
            let mut fields = unpack(packed);
            let backstop = Duration::from_millis(fields.next()?.parse().ok()?);
            Some(Warm {
                link: Link::unpack(server.dialect, &server.address, socket, fields.next()?)?,
                backstop,
                is_recent: false,
            })
        });
        Some(Self::new(server, survey, name, own, warm.collect()))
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
    pub(super) fn set_rules(&self, habits: Habits) -> Result<()> {
        let fence = self.dialect().fence(&mut self.own(), &self.server.address, &self.name)?;
        *lock(&self.rules) = (Arc::new(Fence { shared_names: habits.shares_names, ..fence }), habits);
        Ok(())
    }

    pub fn rules(&self) -> (Arc<Fence>, Habits) {
        lock(&self.rules).clone()
    }

    /// A link that cannot be told from a new one, on which the server gives up after `backstop`.
    pub fn take_link(&self, profile: &Profile, backstop: Duration) -> Result<Link> {
        loop {
            // The last one used, so that a test keeps to as few as it needs.
            let mut warm = lock(&self.warm);
            let found = warm.iter().rposition(|warm| warm.link.profile == *profile).map(|at| warm.remove(at));
            drop(warm);
            let Some(Warm { mut link, backstop: has, .. }) = found else { break };
            if has != backstop {
                self.refresh(&mut link, false, backstop);
            }
            // A link that the server ended while it was idle has that news waiting.
            if link.receive().is_ok() && matches!(link.socket.fill(), Ok(false)) {
                return Ok(link);
            }
        }
        // A link of another kind gives its place up, so that the lease stays within its share of connections.
        lock(&self.warm).pop();
        let mut link = self.open_link(profile)?;
        self.dialect().backstop(&mut link, backstop);
        link.receive().map(|_| link)
    }

    /// If the server is full, the run is void.
    fn open_link(&self, profile: &Profile) -> Result<Link> {
        if let Some(why) = lock(&self.void).clone() {
            return Err(why);
        }
        let mut opened = self.dialect().open(&self.server.address, &self.name, profile, &self.survey);
        if self.survey.access == Access::Alone && opened.as_ref().is_err_and(Error::is_full) {
            lock(&self.warm).clear();
            opened = self.server.open(&self.name, profile, &self.survey);
        }
        opened.map_err(|error| if error.is_full() { self.make_void(error) } else { error })
    }

    /// Called before a statement that reads which transactions are open on the server. An error makes the run void.
    pub fn require_server_alone(&self) -> Result<()> {
        match self.survey.access {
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
        self.server.turns.note_stuck(self.survey.control_id);
    }

    /// Closes the links that no run is using, even if the user's code still keeps the database from being dropped.
    pub(super) fn close_warm_links(&self) {
        lock(&self.warm).clear();
    }

    fn refresh(&self, link: &mut Link, in_transaction: bool, backstop: Duration) {
        self.dialect().refresh(link, in_transaction);
        self.dialect().backstop(link, backstop);
        let _ = link.socket.drain();
    }

    /// Takes a link back. Its locks are gone on return if `now`, and otherwise after [`Self::settle`].
    pub fn give_back(&self, mut link: Link, status: Status, reusable: bool, backstop: Duration, now: bool) {
        if status.at_rest && link.socket.outbox.is_empty() {
            self.refresh(&mut link, status.in_transaction, backstop);
            if reusable && !now || link.receive().is_ok() {
                return lock(&self.warm).extend(reusable.then_some(Warm { link, backstop, is_recent: true }));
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
        if self.is_spoiled() {
            let mut own = self.own();
            let _ = self
                .dialect()
                .unprepare(&mut own, &self.name)
                .map(|all| all.iter().all(|sql| own.execute(sql).is_ok()));
        }
    }

    /// After a test, closes the links beyond `most` that it did not need. The next test may well need as many.
    pub(super) fn trim(&self, most: usize) {
        let mut warm = lock(&self.warm);
        warm.sort_by_key(|warm| !warm.is_recent);
        let recent = warm.iter_mut().map(|warm| std::mem::take(&mut warm.is_recent)).filter(|was| *was).count();
        warm.truncate(most.max(recent));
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
    pub fn spoil(&self) -> Result<()> {
        if self.spoiled.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        self.dialect().label(&mut self.own(), &self.name, SPOILED)
    }

    pub(super) fn is_spoiled(&self) -> bool {
        self.spoiled.load(Ordering::Relaxed)
    }
}

pub(super) fn evict(link: &mut Link, database: &str, which: impl Fn(u64) -> bool) -> Result<()> {
    let dialect = link.dialect;
    let gone = poll_until(LEAVING, || {
        let mut left = dialect.occupants(link, database)?;
        left.retain(|id| which(*id));
        if left.is_empty() { Ok(Some(())) } else { dialect.kill(link, &left).map(|()| None) }
    })?;
    gone.ok_or_else(|| {
        Error::new(format!("a connection to database {database} cannot be ended"))
            .fix("Close it: it is probably another user's.")
    })
}
