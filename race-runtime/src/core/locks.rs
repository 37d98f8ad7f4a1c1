//! Which of the run's connections wait for a lock, as the server last told it.

use std::collections::BTreeSet;

use super::connections::Connections;
use crate::engine::Blocking;
use crate::ids::{ConnId, WaitId};
use crate::timeline::{Lock, LockWait};

/// A statement that waits for a lock.
#[derive(Clone, PartialEq)]
pub(crate) struct Blocked {
    pub conn: ConnId,
    /// Tells this statement from the connection's next.
    sent_at: u64,
    pub lock: Lock,
    /// The run's own connections that hold the lock.
    pub holders: Vec<ConnId>,
    /// The server is about to end this wait: it is part of a deadlock, or for something outside the
    /// test.
    pub is_passing: bool,
    /// It is the harness that has stopped it, between two rows.
    pub is_at_row_stop: bool,
}

/// One answer of the server.
pub(crate) struct WaitSnapshot {
    blocked: Vec<Blocked>,
    /// Waits that began after this one need a later snapshot.
    newest_wait: WaitId,
}

impl Blocked {
    /// Whether the statement has had no answer since it was seen waiting.
    pub fn is_current(&self, connections: &Connections) -> bool {
        connections
            .get(self.conn)
            .is_some_and(|conn| conn.is_busy() && conn.sent_at() == self.sent_at)
    }

    pub fn to_lock_wait(&self, connections: &Connections) -> LockWait {
        let holders = self.holders.iter().filter_map(|id| connections.get(*id));
        let actors: BTreeSet<_> = holders.map(|conn| conn.owner().actor).collect();
        LockWait {
            lock: self.lock,
            holders: actors.into_iter().collect(),
        }
    }
}

impl WaitSnapshot {
    pub(super) fn empty() -> Self {
        Self {
            blocked: Vec::new(),
            newest_wait: WaitId::new(0),
        }
    }

    /// Turns the server's answer into the run's own connections. `traffic` is from when it was
    /// asked.
    pub(super) fn new(
        all: &[Blocking],
        connections: &Connections,
        traffic: u64,
        newest_wait: WaitId,
        row_stop_holder: Option<u64>,
    ) -> Self {
        let blocked = |wait: &Blocking| {
            let (conn, waiter) = connections.with_server_id(wait.waiter)?;
            if !waiter.is_busy() || waiter.sent_at() > traffic {
                return None;
            }
            let own = holders(wait, all)
                .into_iter()
                .filter_map(|id| connections.with_server_id(id));
            let holders: Vec<_> = own.map(|(id, _)| id).collect();
            let is_at_row_stop = row_stop_holder.is_some_and(|id| wait.holders.contains(&id));
            let is_passing = !is_at_row_stop && (holders.is_empty() || is_in_cycle(wait, all));
            Some(Blocked {
                conn,
                sent_at: waiter.sent_at(),
                lock: wait.lock,
                holders,
                is_passing,
                is_at_row_stop,
            })
        };
        let mut blocked: Vec<_> = all.iter().filter_map(blocked).collect();
        blocked.sort_by_key(|wait| wait.conn);
        Self {
            blocked,
            newest_wait,
        }
    }

    pub fn all(&self) -> &[Blocked] {
        &self.blocked
    }

    pub fn of(&self, conn: ConnId) -> Option<&Blocked> {
        self.blocked.iter().find(|wait| wait.conn == conn)
    }

    pub fn newest_wait(&self) -> WaitId {
        self.newest_wait
    }
}

/// Those who hold the lock that `wait` is for, looking through the queue in front of it.
fn holders(wait: &Blocking, all: &[Blocking]) -> BTreeSet<u64> {
    let mut found = BTreeSet::from_iter(wait.holders.iter().copied());
    let mut queue = wait.ahead.clone();
    let mut seen = BTreeSet::from([wait.waiter]);
    while let Some(ahead) = queue.pop() {
        if seen.insert(ahead)
            && let Some(its) = all.iter().find(|other| other.waiter == ahead)
        {
            found.extend(&its.holders);
            queue.extend(&its.ahead);
        }
    }
    // A reader behind a waiting ALTER would get along with the holder: it is that request which
    // stops it.
    if wait.holders.is_empty() && wait.lock != Lock::Row && !found.is_empty() {
        found.extend(&wait.ahead);
    }
    found.remove(&wait.waiter);
    found
}

fn is_in_cycle(wait: &Blocking, all: &[Blocking]) -> bool {
    let mut todo = vec![wait];
    let mut seen = BTreeSet::new();
    while let Some(next) = todo.pop() {
        let blockers = next
            .holders
            .iter()
            .chain(&next.ahead)
            .filter(|id| seen.insert(**id));
        todo.extend(blockers.filter_map(|id| all.iter().find(|other| other.waiter == *id)));
    }
    seen.contains(&wait.waiter)
}
