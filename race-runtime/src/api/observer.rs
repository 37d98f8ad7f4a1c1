//! Seeing, in the real database, who waits for whom.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::Party;
use crate::report::{Fault, a_lock};
use crate::stage::{Doing, Seen, Sight, Stage, State, Waiting, Watch, Who};
use crate::timeline::Lock;

/// Another thread or process does not say when it has nothing to do, so it counts as idle after this long.
const SILENCE: Duration = Duration::from_millis(100);

/// Asks the server who waits for whom. Nothing outside the test can satisfy it.
#[derive(Clone)]
pub struct Observer {
    stage: Arc<Stage>,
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
    fn new(state: &State, seen: &Seen) -> Self {
        let blockers = state.blocker_names(seen).into_iter().map(String::from).collect();
        Self { lock: seen.lock, blockers, statement: state.conns[&seen.conn].sql.clone() }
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

/// The party's waits that the sight shows, and that have had no answer since.
fn waits_of<'a>(state: &'a State, sight: Option<&'a Sight>, who: &'a Who) -> impl Iterator<Item = &'a Seen> {
    let all = sight.into_iter().flat_map(|sight| &sight.waits);
    all.filter(move |seen| state.still(seen) && state.owns(who, &state.conns[&seen.conn]))
}

impl Observer {
    pub(super) fn new(stage: &Arc<Stage>) -> Self {
        Self { stage: stage.clone() }
    }

    /// Waits until the server says that `waiter` waits for a lock. Fails the test as soon as that can no longer be.
    #[track_caller]
    pub fn blocked(&self, waiter: impl Party) -> Blocked {
        let wanted = Wanted { waiter: waiter.who(), holder: Who::Anyone, lock: None };
        Blocked { stage: self.stage.clone(), wanted, place: Location::caller(), waiting: None }
    }

    /// Waits until `party` has come to rest, and says where.
    #[track_caller]
    pub fn settled(&self, party: impl Party) -> Waiting<Settled> {
        let (mut who, mut asked) = (party.who(), None);
        let doing = Doing::Expecting(format!("for {} to settle", self.stage.state().name_of(&who)));
        self.stage.wait(doing, Watch::Sight, move |state, sight| {
            state.resolve(&mut who)?;
            Ok(settled(state, sight, &who, *asked.get_or_insert_with(Instant::now)))
        })
    }
}

fn settled(state: &State, sight: Option<&Sight>, who: &Who, asked: Instant) -> Option<Settled> {
    if let Some(seen) = waits_of(state, sight, who).find(|seen| !seen.passing) {
        return Some(Settled::Blocked(Wait::new(state, seen)));
    }
    let is_quiet = sight.is_some_and(|sight| sight.is_quiet(state));
    let own = || state.conns.iter().filter(|(_, conn)| state.owns(who, conn));
    // A finished task's dropped transaction still has its ROLLBACK to send.
    if state.ended(who).is_some()
        && (is_quiet || matches!(who, Who::Task(_)) && !own().any(|(_, conn)| conn.is_in_use()))
    {
        return Some(Settled::Finished);
    }
    if own().any(|(_, conn)| conn.status.busy)
        || state.turns.iter().any(|turn| state.actor_of(who).is_none_or(|own| own == turn.actor))
    {
        return None;
    }
    if state.stopped(who).is_some() {
        return Some(Settled::Paused);
    }
    let mut actors = state.actors.iter().enumerate().filter(|(id, _)| state.actor_of(who).is_none_or(|own| own == *id));
    let is_silent = actors.all(|(_, actor)| !actor.is_unseen() || actor.last_active.max(asked).elapsed() > SILENCE);
    let all_ended =
        *who == Who::Anyone && state.tasks.len() > 1 && state.tasks[1..].iter().all(|task| task.end.is_some());
    (is_quiet && is_silent).then_some(if all_ended { Settled::Finished } else { Settled::Idle })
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
    fn object(&self, state: &State) -> String {
        match (&self.holder, self.lock) {
            (Who::Anyone, lock) => a_lock(lock).into(),
            (holder, None) => state.name_of(holder),
            (holder, lock) => format!("{} of {}", a_lock(lock), state.name_of(holder)),
        }
    }

    fn check(&mut self, state: &State, sight: Option<&Sight>) -> Result<Option<Wait>, Fault> {
        state.resolve(&mut self.waiter)?;
        state.resolve(&mut self.holder)?;
        let is_holder = |id| state.conns.get(id).is_some_and(|conn| state.owns(&self.holder, conn));
        let mut waits = waits_of(state, sight, &self.waiter);
        if let Some(seen) =
            waits.find(|seen| self.lock.is_none_or(|lock| lock == seen.lock) && seen.blockers.iter().any(is_holder))
        {
            return Ok(Some(Wait::new(state, seen)));
        }
        let Some(why) = state.hopeless(&self.waiter, sight) else { return Ok(None) };
        let (waiter, holder) = (state.name_of(&self.waiter), state.name_of(&self.holder));
        if waits_of(state, sight, &self.waiter).next().is_some() {
            return Err(Fault::expectation(format!("{why}, and not on {}", self.object(state))).advise(
                "It does wait, but for another lock than the test expects. Check which lock the code takes first.",
            ));
        }
        let (object, advice) = match self.holder {
            Who::Anyone => (a_lock(self.lock), format!("{waiter} never had to wait")),
            _ => (holder.as_str(), format!("{waiter} never asked for {} that {holder} held", a_lock(self.lock))),
        };
        let advice =
            format!("{advice}.\nCheck that its code takes the lock, with the same key or row, before it acts.");
        let fault =
            Fault::expectation(format!("{why} without waiting for {object}")).caused_by(state.error_of(&self.waiter));
        // A long result, such as an error, is cut short in the timeline.
        let is_long = state.ended(&self.waiter).is_some_and(|end| end.to_string().len() > 40);
        Err(if is_long { fault.advise(state.last_words(&self.waiter)) } else { fault }.advise(advice))
    }
}

/// An expectation that somebody waits for a lock. Narrow it with [`by`](Self::by) and [`on`](Self::on), then await it.
#[must_use = "nothing is observed until this is awaited"]
pub struct Blocked {
    stage: Arc<Stage>,
    wanted: Wanted,
    place: &'static Location<'static>,
    waiting: Option<Waiting<Wait>>,
}

impl Blocked {
    /// The lock must be `holder`'s. Others in the queue for that lock are looked through.
    pub fn by(self, holder: impl Party) -> Self {
        Self { wanted: Wanted { holder: holder.who(), ..self.wanted }, waiting: None, ..self }
    }

    /// The lock must be of this kind.
    pub fn on(self, lock: Lock) -> Self {
        Self { wanted: Wanted { lock: Some(lock), ..self.wanted }, waiting: None, ..self }
    }
}

impl Future for Blocked {
    type Output = Wait;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Wait> {
        let Self { stage, wanted, place, waiting } = self.get_mut();
        let start = || {
            let (state, mut wanted) = (stage.state(), wanted.clone());
            let doing = Doing::Expecting(format!(
                "to see {} wait for {}",
                state.name_of(&wanted.waiter),
                wanted.object(&state)
            ));
            stage.wait(doing, Watch::Sight, move |state, sight| wanted.check(state, sight)).at(place)
        };
        waiting.get_or_insert_with(start).poll_unpin(cx)
    }
}

impl fmt::Debug for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocked").finish_non_exhaustive()
    }
}
