//! Serving the clients while the test's thread is blocked, perhaps on one of them.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};

use super::Clients;
use crate::harness::{background, lock};
use crate::hub::Hub;
use crate::sys::poll::{Interest, PollSet};
use crate::sys::threads::{Activity, ThreadId};

/// How long the test's thread is away before its clients are served for it. No verdict depends on
/// who serves them.
const DELAY: Duration = Duration::from_millis(2);
/// The same for a thread that is spared while it runs, since it may be spinning on a client.
/// It is waited out once in a run at most, so that it cannot add up to the test's timeout.
const LONG_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Standby {
    shared: Arc<Shared>,
    thread: Once,
    moves_seen: AtomicU64,
}

struct Shared {
    hub: Arc<Hub>,
    clients: Arc<Mutex<Clients>>,
    /// Grows when the test's thread leaves and when it comes back, so it is odd while the thread is
    /// away.
    moves: AtomicU64,
    is_stopped: AtomicBool,
    spared: OnceLock<ThreadId>,
}

struct Away<'a>(&'a Shared);

impl Drop for Away<'_> {
    fn drop(&mut self) {
        self.0.moves.fetch_add(1, Ordering::SeqCst);
    }
}

impl Standby {
    pub fn new(hub: &Arc<Hub>, clients: &Arc<Mutex<Clients>>) -> Self {
        let shared = Shared {
            hub: hub.clone(),
            clients: clients.clone(),
            moves: AtomicU64::new(0),
            is_stopped: AtomicBool::new(false),
            spared: OnceLock::new(),
        };
        Self {
            shared: Arc::new(shared),
            thread: Once::new(),
            moves_seen: AtomicU64::new(0),
        }
    }

    pub fn start(&self) {
        self.thread.call_once(|| {
            // The thread must not keep the database, or the next test could not have it.
            let shared = Arc::downgrade(&self.shared);
            background("race-standby", move || {
                let mut seen = 0;
                let mut seen_at = Instant::now();
                let mut has_spun = false;
                loop {
                    std::thread::sleep(DELAY);
                    let is_on = |own: &Arc<Shared>| !own.is_stopped.load(Ordering::SeqCst);
                    let Some(shared) = shared.upgrade().filter(is_on) else {
                        return;
                    };
                    let is_spared = !has_spun && shared.is_spared();
                    has_spun |= is_spared && seen_at.elapsed() >= LONG_DELAY;
                    let moves = if is_spared {
                        shared.moves.load(Ordering::SeqCst)
                    } else {
                        shared.stand_in(seen)
                    };
                    if moves != seen {
                        (seen, seen_at) = (moves, Instant::now());
                    }
                }
            });
        });
    }

    /// From now on, this thread is not stood in for when it is only slow.
    pub fn spare_this_thread(&self) {
        if let Some(thread) = ThreadId::current() {
            self.shared.spared.get_or_init(|| thread);
        }
    }

    /// Says that a thread which is away is back, until the result is dropped.
    pub fn look_in(&self) -> Option<impl Drop> {
        let is_away = !self.shared.moves.load(Ordering::SeqCst).is_multiple_of(2);
        is_away.then(|| self.leave())
    }

    pub fn leave(&self) -> impl Drop {
        self.shared.moves.fetch_add(1, Ordering::SeqCst);
        Away(&self.shared)
    }

    /// Starts it if the test's thread has been away since the last call.
    pub fn start_if_needed(&self) {
        let moves = self.shared.moves.load(Ordering::SeqCst);
        if self.moves_seen.swap(moves, Ordering::SeqCst) == moves && !moves.is_multiple_of(2) {
            self.start();
        }
    }

    pub fn stop(&self) {
        self.shared.is_stopped.store(true, Ordering::SeqCst);
    }
}

impl Shared {
    fn is_spared(&self) -> bool {
        let thread = self.spared.get();
        thread.is_some_and(|thread| thread.activity() == Activity::Running)
    }

    /// Serves the clients for as long as the test's thread is away and has not moved since `seen`.
    /// Gives its moves.
    fn stand_in(&self, seen: u64) -> u64 {
        loop {
            let moves = self.moves.load(Ordering::SeqCst);
            if moves != seen || moves.is_multiple_of(2) {
                return moves;
            }
            let mut clients = lock(&self.clients);
            // Once the test's thread is back, it alone may move anything.
            if self.moves.load(Ordering::SeqCst) != seen {
                continue;
            }
            clients.serve_due();
            let mut sockets = PollSet::new();
            clients.watch(&mut sockets, Some);
            sockets.add(None, self.hub.bell.as_fd(), Interest::READ);
            for ready in sockets.wait(DELAY) {
                match ready {
                    Some(ready) => clients.serve(ready),
                    None => self.hub.bell.silence(),
                }
            }
        }
    }
}
