//! Who waits for whom, as the supervisor last saw it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{ConnId, State};
use crate::engine::Blocking;
use crate::report::{a_lock, names};
use crate::timeline::Lock;

#[derive(Default)]
pub(crate) struct Sight {
    /// The run's serial number when the supervisor began to look. Later waits need a later sight.
    pub asked: u64,
    /// `quiet` and `stuck` hold only for as long as the run is at this epoch.
    pub epoch: u64,
    pub waits: Vec<Seen>,
    /// No task can run, and every statement at the server is blocked.
    pub quiet: bool,
    /// It is quiet, and nothing is left that could change that.
    pub stuck: bool,
    /// The runtime has no task but the run's own.
    pub alone: bool,
    /// How long nothing has changed.
    pub lasted: std::time::Duration,
}

impl Sight {
    pub fn is_quiet(&self, state: &State) -> bool {
        self.quiet && self.epoch == state.epoch
    }

    pub fn is_stuck(&self, state: &State) -> bool {
        self.stuck && self.epoch == state.epoch
    }
}

/// A connection of the test that waits for a lock.
#[derive(Clone, PartialEq)]
pub(crate) struct Seen {
    pub conn: ConnId,
    /// Tells this statement from the connection's next.
    sent: u64,
    pub lock: Lock,
    /// The test's own connections that hold the lock.
    pub blockers: Vec<ConnId>,
    /// The server is about to end this wait: it is part of a deadlock, or for something outside the test.
    pub passing: bool,
}

/// Those who hold the lock that `wait` is for, looking through the queue in front of it.
fn holders(wait: &Blocking, all: &[Blocking]) -> BTreeSet<u64> {
    let mut found = BTreeSet::from_iter(wait.holders.iter().copied());
    let (mut queue, mut seen) = (wait.ahead.clone(), BTreeSet::from([wait.waiter]));
    while let Some(ahead) = queue.pop() {
        if let Some(its) = all.iter().find(|other| other.waiter == ahead).filter(|_| seen.insert(ahead)) {
            found.extend(&its.holders);
            queue.extend(&its.ahead);
        }
    }
    // A reader behind a waiting ALTER would get along with the holder: it is that request which stops it.
    if wait.holders.is_empty() && wait.lock != Lock::Row && !found.is_empty() {
        found.extend(&wait.ahead);
    }
    found.remove(&wait.waiter);
    found
}

fn in_cycle(wait: &Blocking, all: &[Blocking]) -> bool {
    let (mut todo, mut seen) = (vec![wait], BTreeSet::new());
    while let Some(next) = todo.pop() {
        let blockers = next.holders.iter().chain(&next.ahead).filter(|id| seen.insert(**id));
        todo.extend(blockers.filter_map(|id| all.iter().find(|other| other.waiter == *id)));
    }
    seen.contains(&wait.waiter)
}

impl State {
    /// The connections that the server owes an answer.
    pub fn busy(&self) -> impl Iterator<Item = (&ConnId, &super::Conn)> {
        self.conns.iter().filter(|(_, conn)| conn.status.busy)
    }

    /// Turns what the server said into the test's own connections. `traffic` is from when it was asked.
    pub fn interpret(&self, all: &[Blocking], traffic: u64) -> Vec<Seen> {
        let own = |id: u64| self.conns.iter().find(|(_, conn)| conn.server_id == id);
        let seen = |wait: &Blocking| {
            let (&conn, waiter) = own(wait.waiter).filter(|(_, conn)| conn.status.busy && conn.sent.0 <= traffic)?;
            let blockers: Vec<_> = holders(wait, all).into_iter().filter_map(own).map(|(id, _)| *id).collect();
            let passing = blockers.is_empty() || in_cycle(wait, all);
            Some(Seen { conn, sent: waiter.sent.0, lock: wait.lock, blockers, passing })
        };
        let mut waits: Vec<_> = all.iter().filter_map(seen).collect();
        waits.sort_by_key(|wait| wait.conn);
        waits
    }

    pub fn publish(&mut self, sight: Sight) {
        for wait in &sight.waits {
            if self.still(wait) && !wait.blockers.is_empty() {
                self.note_wait(wait.conn, |state| format!("waits for {}", state.what_for(wait)));
            }
        }
        self.sight = Arc::new(sight);
        self.waiters
            .values()
            .filter(|waiter| waiter.watch == super::Watch::Sight)
            .for_each(|waiter| waiter.waker.wake_by_ref());
    }

    /// Whether the statement that was seen waiting has had no answer since.
    pub fn still(&self, wait: &Seen) -> bool {
        self.conns.get(&wait.conn).is_some_and(|conn| conn.status.busy && conn.sent.0 == wait.sent)
    }

    pub fn blocker_names(&self, wait: &Seen) -> Vec<&str> {
        let actors: BTreeSet<_> =
            wait.blockers.iter().filter_map(|id| self.conns.get(id)).map(|conn| conn.owner.actor).collect();
        actors.into_iter().map(|actor| self.actors[actor].name.as_str()).collect()
    }

    /// "a row lock of `holder`".
    pub fn what_for(&self, wait: &Seen) -> String {
        let whose = if wait.blockers.is_empty() {
            "something outside the test".into()
        } else {
            names(self.blocker_names(wait))
        };
        format!("{} of {whose}", a_lock(Some(wait.lock)))
    }

    /// Whether nothing can happen any more, given that it is quiet and only the run's own tasks exist.
    pub fn is_stuck(&self) -> bool {
        // A task that waits for a reply has its waker on that connection's socket.
        let awaited =
            |actor| self.conns.values().filter(move |conn| conn.owner.actor == actor && self.is_held_up(conn)).count();
        let loose = |tasks: &[usize]| {
            let live = tasks.iter().filter(|task| self.tasks[**task].end.is_none());
            live.fold(0, |sum: usize, task| sum.saturating_add(self.loose_ends(*task)))
        };
        let accounted =
            self.actors.iter().enumerate().all(|(id, actor)| !actor.is_unseen() && loose(&actor.tasks) <= awaited(id));
        accounted && self.turns.is_empty() && !(self.impatient && self.busy().next().is_some())
    }

    fn is_held_up(&self, conn: &super::Conn) -> bool {
        conn.status.busy || !conn.stopped_by.is_empty()
    }
}
