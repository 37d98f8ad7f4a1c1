//! Serving the clients while the test's thread is blocked, perhaps on one of them.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use super::Clients;
use crate::harness::{background, lock};
use crate::hub::Hub;
use crate::sys::poll::{Interest, PollSet};

/// How long the test's thread is away before its clients are served for it. No verdict depends on
/// who serves them.
const DELAY: Duration = Duration::from_millis(2);
/// The same while backtraces are taken, which keeps the thread away for longer.
const LONG_DELAY: Duration = Duration::from_millis(50);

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
    is_patient: AtomicBool,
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
            is_patient: AtomicBool::new(false),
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
            let is_patient = self.shared.is_patient.load(Ordering::SeqCst);
            background("race-standby", move || {
                let mut seen = 0;
                loop {
                    std::thread::sleep(if is_patient { LONG_DELAY } else { DELAY });
                    match shared.upgrade() {
                        Some(shared) if !shared.is_stopped.load(Ordering::SeqCst) => {
                            seen = shared.stand_in(seen)
                        }
                        _ => return,
                    }
                }
            });
        });
    }

    /// Must be called before it starts.
    pub fn be_patient(&self) {
        self.shared.is_patient.store(true, Ordering::SeqCst);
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
