//! Asking the core what to do at a rest, and finding out what it needs to know.

use std::time::{Duration, Instant};

use super::outside::{self, Sockets};
use super::{Executor, Then, pool_waits};
use crate::core::{Answer, Event, Next, Outside, Question, RealTimers, Rest};
use crate::diagnosis;
use crate::error::Result;

/// A run that waits is looked at again after this long: more seldom once it has waited for a while.
const SHORTEST_LOOK: Duration = Duration::from_millis(1);
const LONGEST_LOOK: Duration = Duration::from_millis(50);
/// A run that needs no rest is checked for being stuck only once nothing has moved for this long.
const LAZY: Duration = Duration::from_millis(10);
/// The most that one step which only repeats a loop is not counted against the test's timeout.
const REPRIEVE: Duration = Duration::from_millis(250);

pub(super) struct Rests {
    /// When to ask again if nothing moves. `None` is at once.
    next_look: Option<Instant>,
    /// When the core last let something go.
    went_at: Instant,
}

impl Rests {
    pub fn new(now: Instant) -> Self {
        Self {
            next_look: None,
            went_at: now,
        }
    }

    pub fn note_movement(&mut self) {
        self.next_look = None;
    }
}

impl Executor<'_> {
    pub(super) fn rest(&mut self, now: Instant, is_restless: bool) -> Then {
        let run = self.hub.run();
        let earliest = if run.needs_rest() {
            now
        } else {
            self.time.moved_at + LAZY
        };
        let look_at = self
            .rests
            .next_look
            .map_or(earliest, |time| time.max(earliest));
        if look_at > now {
            return Then::WaitUntil(look_at);
        }
        let version = run.version();
        let is_multi_thread = run.config().is_multi_thread;
        drop(run);
        // The server tells a listener some time after it has answered the notifier.
        if self.proxy.clients().pass_notifications() {
            return Then::Go;
        }
        if is_multi_thread && self.are_workers_running() {
            return self.look_later(now);
        }
        let rest = Rest {
            now: now - self.time.start,
            runtimes: self.runtimes.states(),
            is_restless,
            exhausted_pools: Vec::new(),
            pool_waiters: Vec::new(),
            outside: None,
            real_timers: None,
        };
        for runtime in self.runtimes.iter_mut() {
            runtime.is_calling |= runtime.blocking_threads() > 0;
        }
        // A thread that had ended when it was counted has woken its task by then.
        if is_multi_thread && self.has_moved(&rest) || !is_restless && self.has_work() {
            return Then::Go;
        }
        self.decide(rest, version, now)
    }

    fn decide(&mut self, mut rest: Rest, mut version: u64, now: Instant) -> Then {
        loop {
            let mut run = self.hub.run();
            if run.version() != version || run.is_frozen() {
                return Then::Go;
            }
            let next = run.change(|run| run.decide(&rest));
            version = run.version();
            match next {
                Next::Go => {
                    if run.is_proving_loop() {
                        self.deadline += (now - self.rests.went_at).min(REPRIEVE);
                    }
                    self.rests.went_at = now;
                }
                Next::Wait => return self.look_later(now),
                Next::Finished => return Then::Finish,
                Next::Fail(problem) => {
                    let fault = diagnosis::of_problem(&run, &problem);
                    run.handle(Event::Failed(fault));
                }
                Next::Skip { runtime, limit } => {
                    drop(run);
                    let runtime = self
                        .runtimes
                        .get(runtime)
                        .expect("the core names a runtime of this rest");
                    self.hub.handle(runtime.skip(limit));
                }
                Next::Ask(question) => {
                    drop(run);
                    match self.answer(question) {
                        Ok(answer) => self.hub.handle(Event::Answered(answer)),
                        Err(error) => self.hub.fail(
                            error.context("cannot ask the server what a statement has touched"),
                        ),
                    }
                    continue;
                }
                Next::LookOutside => {
                    drop(run);
                    rest.exhausted_pools = self.hub.pools.exhausted();
                    if let Some(pool) = rest.exhausted_pools.first() {
                        rest.pool_waiters = pool_waits::waiters(self.hub, &self.runtimes, *pool);
                    }
                    rest.outside = self.look_outside(now);
                    if rest.outside.is_some() && !self.has_moved(&rest) {
                        continue;
                    }
                }
                Next::PeekAtTimers => {
                    drop(run);
                    let timers = rest.real_timers.insert(self.peek_at_timers(now));
                    if timers.is_any_in_time || !self.has_moved(&rest) {
                        continue;
                    }
                }
            }
            self.restless_rounds = 0;
            self.rests.note_movement();
            return Then::Go;
        }
    }

    fn look_later(&mut self, now: Instant) -> Then {
        let time = now + ((now - self.time.moved_at) / 4).clamp(SHORTEST_LOOK, LONGEST_LOOK);
        self.rests.next_look = Some(time);
        Then::WaitUntil(time)
    }

    /// Whether the rest is over, now that some time has gone into looking at it.
    fn has_moved(&mut self, rest: &Rest) -> bool {
        if rest.is_restless {
            return false;
        }
        let ready = self.poll(Duration::ZERO);
        let has_moved = !ready.is_empty() || self.has_work();
        if has_moved {
            self.note_stir(&ready);
            self.take_in(&ready);
        }
        has_moved
    }

    fn are_workers_running(&self) -> bool {
        // A worker that computes without end would otherwise keep every wait from ending.
        let is_endless = self.time.moved_at.elapsed() > self.hub.run().config().timeout / 10;
        !is_endless && outside::is_any_thread_running(self.lineage)
    }

    fn answer(&self, question: Question) -> Result<Answer> {
        let database = self.proxy.database();
        let may_have_changed_schema =
            self.hub.run().has_had_replies() || self.proxy.sessions.guards.is_removing();
        Ok(match question {
            Question::Schema if may_have_changed_schema => {
                Answer::Schema(database.current_schema()?)
            }
            Question::Schema => Answer::Schema(database.built_schema()?),
            Question::ShiftIds { written, is_idle } => {
                let link = &mut database.own();
                Answer::Shifted(
                    database
                        .dialect()
                        .shift_ids(link, written.as_deref(), is_idle)?,
                )
            }
            Question::HasSessionLock { server_id } => {
                let mut clients = self.proxy.clients();
                let (own, session) = (&mut database.own(), clients.idle_link(server_id));
                Answer::HasSessionLock(
                    database
                        .dialect()
                        .has_session_lock(own, server_id, session)?,
                )
            }
            Question::Touched {
                conn,
                server_id,
                sql,
                is_under_way,
            } => {
                let touch = database.dialect().touched(
                    &mut database.own(),
                    server_id,
                    &sql,
                    is_under_way,
                )?;
                Answer::Touched { conn, touch }
            }
        })
    }

    /// Gives `None` if some socket has moved meanwhile.
    fn look_outside(&mut self, now: Instant) -> Option<Outside> {
        // Threads come first: what one of them has done by the time that it is seen idle shows in
        // the sockets.
        let threads = outside::threads(self.lineage, &self.runtimes, self.deadline - now);
        let sockets = Sockets::read(&self.runtimes, self.proxy);
        // A runtime's last look for I/O may have taken an answer in, and left a helper to run.
        let mut has_turned = false;
        for runtime in self
            .runtimes
            .iter_mut()
            .filter(|runtime| sockets.has_any_on(runtime.id()) && runtime.helpers() > 0)
        {
            let _away = self.proxy.leave();
            if runtime.turn() {
                return None;
            }
            has_turned = true;
        }
        if has_turned && sockets != Sockets::read(&self.runtimes, self.proxy) {
            return None;
        }
        let outside = sockets.describe(&self.hub.run(), threads);
        for runtime in self.runtimes.iter_mut() {
            runtime.is_calling =
                runtime.blocking_threads() > 0 || outside.unanswered.contains(&runtime.id());
        }
        Some(outside)
    }

    fn peek_at_timers(&mut self, now: Instant) -> RealTimers {
        let mut timers = RealTimers::default();
        for runtime in self
            .runtimes
            .iter_mut()
            .filter(|runtime| runtime.may_have_real_timer())
        {
            match runtime.peek_at_timers(self.lineage.thread()) {
                Some(due) if due <= self.deadline - now => {
                    return RealTimers {
                        is_any_in_time: true,
                        ..timers
                    };
                }
                Some(_) => timers.late.push(runtime.id()),
                None => {}
            }
        }
        timers
    }
}
