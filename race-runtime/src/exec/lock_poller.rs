//! Asking the server who is blocked: only when a reply is late, and less and less often.
//!
//! Asking in a tight loop starves the server of the processor that it needs to answer. The times
//! here decide when the question is put, and never its answer.

use std::time::{Duration, Instant};

use crate::core::{Blocked, Connection, Event, Run};
use crate::error::Result;
use crate::hub::Hub;
use crate::sandbox::Database;
use crate::search::Queues;

const SHORTEST: Duration = Duration::from_micros(150);
/// For a step after which nobody is expected to wait anew.
const UNEXPECTED: Duration = Duration::from_millis(4);
const LONGEST: Duration = Duration::from_millis(8);
/// While the answer would only show whether the run is stuck.
const LAZY: Duration = Duration::from_millis(100);

pub(super) struct LockPoller {
    /// The run's traffic for which the latest answer holds.
    known_traffic: Option<u64>,
    asked_at: Instant,
    /// The latest traffic, and when it was first seen.
    traffic: u64,
    traffic_at: Instant,
    /// Since when some statement has been awaited without a break.
    awaiting_since: Option<Instant>,
    /// The least that asking has taken. Asking sooner than that would cost more than it saves.
    cost: Duration,
    /// The answer is not one snapshot, so with several waiters it counts once it has been the same
    /// twice.
    is_confirmed: bool,
    /// The answer has been kept past some traffic, because an earlier run showed that it changes
    /// nothing.
    is_assumed: bool,
}

/// Asks the server now, and tells the run. Gives the run's traffic from before it asked.
pub(super) fn ask_server(hub: &Hub, database: &Database) -> Result<u64> {
    let run = hub.run();
    let peers = Vec::from_iter(run.connections().all().filter_map(Connection::peer));
    let traffic = run.connections().traffic();
    let newest_wait = run.waits().newest();
    drop(run);
    let blocking = if !peers.iter().any(|peer| peer.is_busy) {
        Vec::new()
    } else {
        database.dialect().waits(&mut database.own(), &peers)?
    };
    hub.handle(Event::LocksSeen {
        blocking,
        traffic,
        newest_wait,
    });
    Ok(traffic)
}

impl LockPoller {
    pub fn new(now: Instant) -> Self {
        Self {
            known_traffic: None,
            asked_at: now,
            traffic: 0,
            traffic_at: now,
            awaiting_since: None,
            cost: Duration::MAX,
            is_confirmed: false,
            is_assumed: false,
        }
    }

    /// When to ask next, or `None` if every statement that is awaited is known to be blocked for
    /// good.
    pub fn due(&mut self, run: &Run, now: Instant) -> Option<Instant> {
        let connections = run.connections();
        let mut awaited = connections
            .iter()
            .filter(|(_, conn)| run.awaits(conn))
            .peekable();
        if awaited.peek().is_none() {
            self.awaiting_since = None;
            return None;
        }
        let awaiting_since = *self.awaiting_since.get_or_insert(now);
        if self.traffic != connections.traffic() {
            self.traffic = connections.traffic();
            self.traffic_at = now;
        }
        let expected = run.expected_queues();
        if expected == Queues::Unchanged
            && run
                .locks()
                .all()
                .iter()
                .all(|blocked| blocked.is_current(connections))
        {
            self.known_traffic = Some(self.traffic);
            self.is_assumed = true;
        } else if std::mem::take(&mut self.is_assumed) {
            self.known_traffic = None;
        }

        let is_known = self.known_traffic == Some(self.traffic);
        if is_known
            && awaited.all(|(id, _)| {
                run.locks()
                    .of(id)
                    .is_some_and(|blocked| !blocked.is_passing)
            })
        {
            let has_new_observer =
                run.has_observers() && run.locks().newest_wait() < run.waits().newest();
            return (has_new_observer || !self.is_confirmed).then_some(now);
        }
        let (first, longest) = match expected {
            _ if !run.needs_rest() => (LAZY, LAZY),
            Queues::Changed if self.cost == Duration::MAX => (SHORTEST, LONGEST),
            Queues::Changed => (self.cost.clamp(SHORTEST, LONGEST), LONGEST),
            Queues::Empty | Queues::Unchanged => (UNEXPECTED, LONGEST),
        };
        let due = match self
            .asked_at
            .checked_duration_since(self.traffic_at)
            .filter(|_| is_known)
        {
            Some(late) => self.asked_at + (late / 2).clamp(SHORTEST, longest),
            None => self.traffic_at + first,
        };
        // A stream of quick statements must not put the question off for ever.
        Some(due.min(self.asked_at.max(awaiting_since) + longest))
    }

    pub fn ask(&mut self, hub: &Hub, database: &Database) -> Result<()> {
        let start = Instant::now();
        let before: Vec<Blocked> = hub.run().locks().all().into();
        let traffic = ask_server(hub, database)?;
        let run = hub.run();
        self.is_confirmed = run.locks().all().len() < 2
            || self.known_traffic == Some(traffic) && run.locks().all() == before;
        // The first time, the server has yet to warm up.
        self.cost = start.elapsed().min(if self.cost == Duration::MAX {
            2 * SHORTEST
        } else {
            self.cost
        });
        self.known_traffic = Some(traffic);
        self.asked_at = Instant::now();
        Ok(())
    }
}
