//! Watches a run from the test's thread: tells waits what the server says, and the scheduler when nothing can run.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::idle::Idle;
use super::lookout::Lookout;
use super::scheduler::Scheduler;
use super::watchdog::Watched;

use crate::error::Result;
use crate::stage::{BODY, Phase, Sight, State};
use crate::sys::readiness::{self, Until};
use crate::tap::Tap;

/// Parks with no activity that show that nothing can run: one for a reply to reach its task, and one for what that
/// task then sends to reach the tap.
const PARKS: u32 = 2;
/// More are needed while an actor may be talking to another through a socket.
const PARKS_WITH_AN_ACTOR_AWAY: u32 = 12;
/// A runtime that never parks, or has several threads, counts as quiet after this long, and this many tries,
/// without a change. Time alone would not do: it also passes while the thread is kept off the processor.
const GRACE: Duration = Duration::from_millis(30);
const RESTLESS: u32 = 15;
/// tokio's timers tick this often. Shorter waits block the thread.
const TICK: Duration = Duration::from_millis(1);
const RECHECK: Duration = Duration::from_millis(10);

pub(super) struct Supervisor<'a> {
    pub tap: &'a Tap,
    pub scheduler: Option<Scheduler<'a>>,
    /// For a stress run, until its actors have been released.
    pub jitter: Option<fastrand::Rng>,
    watched: &'a Watched,
    idle: Idle,
    lookout: Lookout,
    calm_parks: u32,
    restless_parks: u32,
    attended: Instant,
    activity: u64,
    /// The run's epoch, and when it was first seen.
    changed: (u64, Instant),
    /// When a quiet sight of this epoch was last published.
    published: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub fn new(tap: &'a Tap, idle: Idle, watched: &'a Watched) -> Self {
        let (lookout, changed) = (Lookout::new(), (0, Instant::now()));
        Self {
            tap,
            scheduler: None,
            jitter: None,
            watched,
            idle,
            lookout,
            calm_parks: 0,
            restless_parks: 0,
            attended: changed.1,
            activity: 0,
            changed,
            published: None,
        }
    }

    /// Supervises until `done`, which is asked at least every 50 ms.
    pub async fn until(&mut self, mut done: impl FnMut(&mut State) -> bool) {
        loop {
            self.watched.beat();
            let (epoch, is_wanted) = {
                let mut state = self.tap.stage.state();
                if done(&mut state) {
                    return;
                }
                (state.epoch, state.needs_supervisor())
            };
            if !is_wanted {
                self.idle.rest(&self.tap.stage, epoch, 5 * RECHECK).await;
                continue;
            }
            let is_calm = self.idle.park().await;
            match self.attend(is_calm) {
                Ok(Some((epoch, limit))) => self.idle.rest(&self.tap.stage, epoch, limit).await,
                Ok(None) => {}
                Err(error) => {
                    self.tap.stage.state().fail(error.context("cannot ask the server who is waiting").into());
                    return;
                }
            }
        }
    }

    /// Does what is due. Says how long to rest, unless the run moves on from that epoch.
    fn attend(&mut self, is_calm: bool) -> Result<Option<(u64, Duration)>> {
        let (stage, now) = (&self.tap.stage, Instant::now());
        let mut state = stage.state();
        let (epoch, activity, asked) = (state.epoch, stage.activity(), state.serial());
        let is_same = epoch == self.changed.0 && activity == self.activity;
        self.calm_parks = if is_calm && is_same { self.calm_parks + 1 } else { 0 };
        self.restless_parks =
            if epoch == self.changed.0 { self.restless_parks + u32::from(self.calm_parks == 0) } else { 0 };
        self.activity = activity;
        // Whatever was due by the last call has had a turn of the runtime since, however long this thread was kept off.
        let checked = std::mem::replace(&mut self.attended, now);
        if epoch != self.changed.0 {
            (self.changed, self.published) = ((epoch, now), None);
        }
        if state.frozen {
            return Ok(None);
        }
        if self.jitter.is_some() && state.holding && everybody_is_ready(&state) {
            self.start_together(&mut state);
        }

        // What a test waits to see must come from the server itself.
        let expected =
            self.scheduler.as_ref().filter(|_| state.holding && !state.has_watchers()).map(Scheduler::queues);
        if let Some(due) = self.lookout.due(&state, expected.unwrap_or_default()) {
            if due > now + TICK {
                return Ok(Some((epoch, due - now - TICK / 2)));
            }
            let sockets: Vec<_> = state.busy().filter_map(|(_, conn)| conn.server_fd.clone()).collect();
            drop(state);
            if !readiness::wait(
                sockets.iter().map(AsFd::as_fd),
                Until::Readable,
                Some(due.saturating_duration_since(now)),
            ) || due + RECHECK < now
            {
                self.lookout.ask(self.tap)?;
                stage.state().publish(Sight { asked, epoch, waits: self.lookout.waits.clone(), ..Sight::default() });
            }
            return Ok(None);
        }

        let alone = tokio::runtime::Handle::current().metrics().num_alive_tasks() <= self.tap.tasks();
        let sight = |quiet, stuck| Sight {
            asked,
            epoch,
            waits: self.lookout.current(&state),
            quiet,
            stuck,
            alone,
            lasted: now - self.changed.1,
        };
        let is_fenced = self.calm_parks >= PARKS;
        let is_settled = is_fenced && (self.calm_parks >= PARKS_WITH_AN_ACTOR_AWAY || everybody_is_ready(&state));
        if !is_settled && (now - self.changed.1 < GRACE || self.restless_parks < RESTLESS) {
            if state.sight.asked < asked && state.busy().next().is_some() && state.has_watchers() {
                let sight = sight(false, false);
                state.publish(sight);
            }
            return Ok((!is_calm).then_some((epoch, TICK)));
        }
        if (state.has_watchers() || state.phase != Phase::Body)
            && self.published.is_none_or(|then| now - then >= RECHECK)
        {
            // The run is stuck only once every wait has had the chance to end on what a quiet sight shows.
            let is_repeat = state.sight.is_quiet(&state);
            let sight = sight(true, is_repeat && alone && state.is_stuck());
            state.publish(sight);
            self.published = is_repeat.then_some(now);
            return Ok(None);
        }
        if self.jitter.is_some() && state.holding {
            self.start_together(&mut state);
        }
        let waits = self.lookout.current(&state);
        let limit = match self.scheduler.as_mut().filter(|_| state.holding) {
            Some(scheduler) => scheduler.proceed(&mut state, &waits, is_fenced, checked)?,
            None => Some(RECHECK),
        };
        Ok(limit.map(|limit| (epoch, limit.min(RECHECK))))
    }

    fn start_together(&mut self, state: &mut State) {
        state.stop_holding();
        state.jitter = self.jitter.take();
    }
}

/// Whether each task that has not ended has a step at the tap.
fn everybody_is_ready(state: &State) -> bool {
    let at_tap = |actor| {
        state.turns.iter().any(|turn| turn.actor == actor) || state.busy().any(|(_, conn)| conn.owner.actor == actor)
    };
    let is_seen = !state.actors.iter().any(|actor| actor.is_unseen());
    is_seen && state.tasks[BODY + 1..].iter().all(|task| task.end.is_some() || !task.background && at_tap(task.actor))
}
