//! Asking the server who is blocked: only when a reply is late, and less and less often.
//!
//! Asking in a tight loop starves the server of the processor that it needs to answer.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::search::Queues;
use crate::stage::{Seen, State};
use crate::tap::Tap;

const FIRST: Duration = Duration::from_micros(150);
/// For a step after which nobody is expected to wait anew.
const UNEXPECTED: Duration = Duration::from_millis(4);
const LONGEST: Duration = Duration::from_millis(8);

pub(super) struct Lookout {
    pub waits: Vec<Seen>,
    /// The run's traffic when the server was last asked, and the time.
    traffic: u64,
    asked: Instant,
    /// The least that asking has taken. Asking sooner than that would cost more than it saves.
    cost: Option<Duration>,
    /// The answer is not one snapshot, so with several waiters it counts once it has been the same twice.
    is_confirmed: bool,
    /// The answer has been kept past some traffic, because an earlier run showed that it changes nothing.
    is_assumed: bool,
}

/// Asks the server now. Also gives the run's traffic from before it asked.
pub(super) fn look(tap: &Tap) -> Result<(Vec<Seen>, u64)> {
    let state = tap.stage.state();
    let (ids, traffic): (Vec<_>, _) =
        (state.busy().map(|(_, conn)| conn.server_id).filter(|id| *id != 0).collect(), state.traffic);
    drop(state);
    let all = if ids.is_empty() { Vec::new() } else { tap.database.dialect().waits(&mut tap.database.own(), &ids)? };
    Ok((tap.stage.state().interpret(&all, traffic), traffic))
}

impl Lookout {
    pub fn new() -> Self {
        Self {
            waits: Vec::new(),
            traffic: 0,
            asked: Instant::now(),
            cost: None,
            is_confirmed: false,
            is_assumed: false,
        }
    }

    /// When to ask next, or `None` if every statement at the server is known to be blocked for good.
    pub fn due(&mut self, state: &State, expected: Queues) -> Option<Instant> {
        let oldest = state.busy().map(|(_, conn)| conn.sent.1).min()?;
        if expected == Queues::Unchanged && self.waits.iter().all(|wait| state.still(wait)) {
            (self.traffic, self.is_assumed) = (state.traffic, true);
        } else if std::mem::take(&mut self.is_assumed) {
            self.traffic = state.traffic.wrapping_sub(1);
        }
        let is_blocked = |id| self.waits.iter().any(|wait| wait.conn == id && !wait.passing);
        if self.traffic == state.traffic && state.busy().all(|(id, _)| is_blocked(*id)) {
            return (!self.is_confirmed).then_some(self.asked);
        }
        let first = match expected {
            Queues::Changed => self.cost.map_or(FIRST, |cost| cost.clamp(FIRST, LONGEST)),
            Queues::Empty | Queues::Unchanged => UNEXPECTED,
        };
        let newest = state.conns.values().map(|conn| conn.sent.1).max()?;
        let due = match self.asked.checked_duration_since(newest).filter(|_| self.traffic == state.traffic) {
            Some(late) => self.asked + (late / 2).clamp(FIRST, LONGEST),
            None => newest + first,
        };
        // A stream of quick statements must not put the question off for ever.
        Some(due.min(self.asked.max(oldest) + LONGEST))
    }

    pub fn ask(&mut self, tap: &Tap) -> Result<()> {
        let start = Instant::now();
        let (waits, traffic) = look(tap)?;
        self.is_confirmed = waits.len() < 2 || traffic == self.traffic && waits == self.waits;
        self.cost = Some(start.elapsed().min(self.cost.unwrap_or(2 * FIRST)));
        (self.waits, self.traffic, self.asked) = (waits, traffic, Instant::now());
        Ok(())
    }

    /// The waits, if nothing has been sent or answered since they were seen.
    pub fn current(&self, state: &State) -> Vec<Seen> {
        if self.traffic == state.traffic { self.waits.clone() } else { Vec::new() }
    }
}
