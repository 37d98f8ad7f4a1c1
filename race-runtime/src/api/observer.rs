//! Seeing, in the real database, who waits for whom.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::Party;
use crate::core::{self, Observed, Place, Run, Stopped, WaitKind, Who};
use crate::diagnosis::{error_of, hopeless, last_words, name_of, resolve, way_past_locks};
use crate::hub::{Hub, Waiting};
use crate::report::{Fault, a_lock};
use crate::timeline::Lock;

/// Asks the server who waits for whom. Nothing outside the test can satisfy it.
#[derive(Clone)]
pub struct Observer {
    hub: Arc<Hub>,
}

/// A wait for a lock that the server has shown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wait {
    lock: Lock,
    blockers: Vec<String>,
    statement: Arc<str>,
}

/// Where a party has come to rest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Settled {
    /// It waits for a lock.
    Blocked(Wait),
    /// It is stopped at a pause, a gate or a stub.
    Paused,
    /// It has not finished, and waits for something else: a timer, a channel, a request.
    Idle,
    /// Its tasks have ended.
    Finished,
}

impl Wait {
    fn new(run: &Run, blocked: &core::Blocked) -> Self {
        let holders = blocked.to_lock_wait(run.connections()).holders;
        let waiter = run
            .connections()
            .get(blocked.conn)
            .expect("a blocked connection is open");
        let blockers = holders
            .into_iter()
            .map(|actor| run.actors().get(actor).name().into())
            .collect();
        Self {
            lock: blocked.lock,
            blockers,
            statement: waiter.sql().clone(),
        }
    }

    /// The kind of lock.
    pub fn lock(&self) -> Lock {
        self.lock
    }

    /// The names of the actors that hold it.
    pub fn blockers(&self) -> Vec<&str> {
        self.blockers.iter().map(String::as_str).collect()
    }

    /// The statement that waits.
    pub fn statement(&self) -> &str {
        &self.statement
    }
}

impl Observer {
    pub(super) fn new(hub: &Arc<Hub>) -> Self {
        Self { hub: hub.clone() }
    }

    /// Waits until the server says that `waiter` waits for a lock. Fails the test as soon as that
    /// can no longer be.
    #[track_caller]
    pub fn blocked(&self, waiter: impl Party) -> Blocked {
        let wanted = Wanted {
            waiter: waiter.who(),
            holder: Who::Anyone,
            lock: None,
        };
        Blocked {
            hub: self.hub.clone(),
            wanted,
            place: Location::caller(),
            waiting: None,
        }
    }

    /// Waits until `party` has come to rest, and says where.
    #[track_caller]
    pub fn settled(&self, party: impl Party) -> Waiting<Settled> {
        let mut who = party.who();
        let kind =
            WaitKind::Observation(format!("for {} to settle", name_of(&self.hub.run(), &who)));
        self.hub.wait(kind, move |run, observed| {
            resolve(run, &mut who)?;
            Ok(settled(run, observed, &who))
        })
    }
}

fn settled(run: &Run, observed: &Observed, who: &Who) -> Option<Settled> {
    if let Some(blocked) = run
        .blocked(who, observed)
        .find(|blocked| !blocked.is_passing)
    {
        return Some(Settled::Blocked(Wait::new(run, blocked)));
    }
    let actor = run.actor_of(who);
    let has_turn = run
        .turns()
        .all()
        .iter()
        .any(|turn| actor.is_none_or(|actor| actor == turn.actor));
    // A finished task's dropped transaction still has its ROLLBACK to send.
    let is_tidy =
        matches!(who, Who::Task(_)) && !run.connections_of(who).any(|conn| conn.is_in_use());
    if run.ended(who).is_some() && (is_tidy || observed.is_at_rest() && !has_turn) {
        return Some(Settled::Finished);
    }
    if has_turn || run.connections_of(who).any(|conn| conn.is_busy()) {
        return None;
    }
    match run.stopped(who) {
        Some(Stopped::Pause(_)) => return Some(Settled::Paused),
        // A task that has been woken may be about to leave its gate.
        Some(_) => return observed.is_quiet().then_some(Settled::Paused),
        None => {}
    }
    let mut tasks = run.actors().tasks().peekable();
    let have_all_ended = *who == Who::Anyone
        && tasks.peek().is_some()
        && tasks.all(|(_, task)| task.end().is_some());
    observed.is_silent(actor).then_some(if have_all_ended {
        Settled::Finished
    } else {
        Settled::Idle
    })
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}

#[derive(Clone, Debug)]
struct Wanted {
    waiter: Who,
    holder: Who,
    lock: Option<Lock>,
}

impl Wanted {
    /// "`holder`", "a row lock of `holder`" or "a lock".
    fn object(&self, run: &Run) -> String {
        match (&self.holder, self.lock) {
            (Who::Anyone, lock) => a_lock(lock).into(),
            (holder, None) => name_of(run, holder),
            (holder, lock) => format!("{} of {}", a_lock(lock), name_of(run, holder)),
        }
    }

    fn check(&mut self, run: &Run, observed: &Observed) -> Result<Option<Wait>, Fault> {
        resolve(run, &mut self.waiter)?;
        resolve(run, &mut self.holder)?;
        let is_holder = |id: &_| {
            run.connections()
                .get(*id)
                .is_some_and(|conn| run.owns(&self.holder, conn))
        };
        let mut waits = run.blocked(&self.waiter, observed);
        if let Some(seen) = waits.find(|seen| {
            self.lock.is_none_or(|lock| lock == seen.lock) && seen.holders.iter().any(is_holder)
        }) {
            return Ok(Some(Wait::new(run, seen)));
        }
        let Some(why) = hopeless(run, &self.waiter, observed) else {
            return Ok(None);
        };
        let waiter = name_of(run, &self.waiter);
        let holder = name_of(run, &self.holder);
        if run.blocked(&self.waiter, observed).next().is_some() {
            return Err(Fault::expectation(format!("{why}, and not on {}", self.object(run))).advise(
                "It does wait, but for another lock than the test expects. Check which lock the \
                 code takes first.",
            ));
        }
        let (object, advice) = match self.holder {
            Who::Anyone => (a_lock(self.lock), format!("{waiter} never had to wait")),
            _ => (
                holder.as_str(),
                format!(
                    "{waiter} never asked for {} that {holder} held",
                    a_lock(self.lock)
                ),
            ),
        };
        let advice = match way_past_locks(run, &self.waiter) {
            Some(way) => format!(
                "{waiter} uses {way}, which does not wait for a lock.\nUse `observer.settled(..)` \
                 in place of `blocked`, and assert that it has passed the holder by."
            ),
            None => format!(
                "{advice}.\nCheck that its code takes the lock, with the same key or row, before \
                 it acts."
            ),
        };
        let fault = Fault::expectation(format!("{why} without waiting for {object}"))
            .caused_by(error_of(run, &self.waiter));
        // A long result, such as an error, is cut short in the timeline.
        let is_long = run
            .ended(&self.waiter)
            .is_some_and(|end| end.to_string().len() > 40);
        Err(if is_long {
            fault.advise(last_words(run, &self.waiter))
        } else {
            fault
        }
        .advise(advice))
    }
}

/// An expectation that somebody waits for a lock. Narrow it with [`by`](Self::by) and
/// [`on`](Self::on), then await it.
#[must_use = "nothing is observed until this is awaited"]
pub struct Blocked {
    hub: Arc<Hub>,
    wanted: Wanted,
    place: Place,
    waiting: Option<Waiting<Wait>>,
}

impl Blocked {
    /// The lock must be `holder`'s. Others in the queue for that lock are looked through.
    pub fn by(self, holder: impl Party) -> Self {
        Self {
            wanted: Wanted {
                holder: holder.who(),
                ..self.wanted
            },
            waiting: None,
            ..self
        }
    }

    /// The lock must be of this kind.
    pub fn on(self, lock: Lock) -> Self {
        Self {
            wanted: Wanted {
                lock: Some(lock),
                ..self.wanted
            },
            waiting: None,
            ..self
        }
    }
}

impl Future for Blocked {
    type Output = Wait;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Wait> {
        let Self {
            hub,
            wanted,
            place,
            waiting,
        } = self.get_mut();
        let start = || {
            let run = hub.run();
            let mut wanted = wanted.clone();
            let what = format!(
                "to see {} wait for {}",
                name_of(&run, &wanted.waiter),
                wanted.object(&run)
            );
            hub.wait(WaitKind::Observation(what), move |run, observed| {
                wanted.check(run, observed)
            })
            .at(place)
        };
        waiting.get_or_insert_with(start).poll_unpin(cx)
    }
}

impl fmt::Debug for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocked").finish_non_exhaustive()
    }
}
