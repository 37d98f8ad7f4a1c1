//! Running a run: turning its runtimes and pumping its proxy, all on the test's thread.
//!
//! The executor goes round and round. In each *round* it turns every runtime that has work, and
//! serves every socket that is ready. A round that finds nothing to do is *quiet*. If the server
//! then owes no answer, or says that each statement is blocked, the run is at a *rest*, and the
//! core decides what comes next.
//!
//! So a rest is a fact about this thread and the server, and no timer stands in for it. The times
//! in this module say when to look again. Only the test's own timeout says when to stop.

mod lock_poller;
mod outside;
mod panics;
mod parking;
mod pool_waits;
mod real_time;
mod rest;
mod runtime;
mod runtimes;
mod senders;
mod sources;
mod task;
mod timer_origin;
mod timers;
mod watchdog;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use sources::{Finding, Sourcing};
pub(crate) use task::{NewTask, Work, spawn};
pub(crate) use watchdog::Watchdog;

use crate::core::Event;
use crate::diagnosis;
use crate::error::Result;
use crate::hub::Hub;
use crate::ids::{ActorId, RuntimeId, TaskId};
use crate::proxy::{Proxy, Ready};
use crate::sys::poll::{Interest, PollSet};
use crate::sys::threads::Lineage;
use lock_poller::LockPoller;
use real_time::RealTime;
use rest::Rests;
use runtime::Flavor;
use runtimes::Runtimes;

/// Tasks that keep the runtimes busy for this many rounds, and send nothing, are taken to yield
/// without end. That is a doubt, so it is found out once with the larger number.
const RESTLESS_AT_FIRST: u32 = 20_000;
const RESTLESS: u32 = 200;
/// After a failure, tasks are cancelled when none has got anywhere for this long, or when they have
/// had the second.
const CLEAN_UP_SILENCE: Duration = Duration::from_secs(1);
const CLEAN_UP: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
enum Source {
    Proxy(Ready),
    Runtime(RuntimeId),
    Bell,
}

/// What a round leads to.
enum Then {
    Go,
    WaitUntil(Instant),
    Finish,
}

struct Executor<'a> {
    hub: &'a Arc<Hub>,
    proxy: &'a Proxy,
    watchdog: &'a Watchdog,
    lineage: &'a Lineage,
    runtimes: Runtimes<'a>,
    poller: LockPoller,
    time: RealTime,
    rests: Rests,
    deadline: Instant,
    halted_at: Option<Instant>,
    /// The rounds since the last quiet one, and those of them since the proxy last had anything to
    /// do.
    busy_rounds: u32,
    restless_rounds: u32,
    /// The core has been told that something outside the run has stirred some actor.
    has_stirred: bool,
}

fn deadline_from(start: Instant, timeout: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    start + timeout.min(CENTURY)
}

/// Runs `body`, and all that it starts, until the run is over.
pub(crate) fn execute<'a>(
    hub: &'a Arc<Hub>,
    proxy: &'a Proxy,
    watchdog: &'a Watchdog,
    lineage: &'a Lineage,
    body: Work<'a>,
) -> Result<()> {
    panics::listen();
    let now = Instant::now();
    let deadline = deadline_from(now, hub.run().config().timeout);
    let runtimes = Runtimes::new(
        hub,
        NewTask {
            id: TaskId::BODY,
            code: 0,
            work: body,
        },
    )?;
    let mut executor = Executor {
        hub,
        proxy,
        watchdog,
        lineage,
        runtimes,
        poller: LockPoller::new(now),
        time: RealTime::new(now),
        rests: Rests::new(now),
        deadline,
        halted_at: None,
        busy_rounds: 0,
        restless_rounds: 0,
        has_stirred: false,
    };
    loop {
        match executor.round() {
            Then::Go => {}
            Then::WaitUntil(time) => executor.wait_until(time),
            Then::Finish => break,
        }
    }
    for runtime in executor
        .runtimes
        .iter()
        .filter(|runtime| runtime.actor != ActorId::BODY)
    {
        runtime.tag.shut_out();
    }
    proxy.close();
    hub.pools.close();
    executor.runtimes.shut_down(proxy);
    Ok(())
}

impl Executor<'_> {
    fn round(&mut self) -> Then {
        let away = self.proxy.leave();
        let has_polled = self.runtimes.turn(self.proxy);
        drop(away);
        let mut clients = self.proxy.clients();
        // The poll below sees whatever earlier rounds have done.
        clients.take_has_moved_client();
        let mut has_served = clients.serve_due();
        drop(clients);
        let ready = self.poll(Duration::ZERO);
        has_served |= self.take_in(&ready);
        // A step's request and its sending leave nothing for another round to find.
        let is_unsettled = has_served
            && (self.proxy.clients().take_has_moved_client() || !self.hub.run().is_exploring());

        let now = Instant::now();
        self.watchdog.expect_at(self.deadline.max(now));
        if has_served || has_polled {
            self.note_movement(now);
        }
        if let Some(then) = self.attend_to_halt(now) {
            return then;
        }
        let is_busy = is_unsettled || self.has_work();
        self.busy_rounds = if is_busy { self.busy_rounds + 1 } else { 0 };
        self.restless_rounds = if is_busy && !has_served {
            self.restless_rounds + 1
        } else {
            0
        };

        let mut run = self.hub.run();
        self.time.note_activity(&run, &mut self.runtimes, now);
        if run.counts_rounds() {
            run.handle(Event::Round {
                is_quiet: !is_busy || self.busy_rounds >= RESTLESS,
            });
            if !is_busy || run.counts_rounds() {
                return Then::Go;
            }
        }
        let is_restless = self.restless_rounds
            >= if run.has_restless_task() {
                RESTLESS
            } else {
                RESTLESS_AT_FIRST
            };
        let ask_at = self.poller.due(&run, now);
        drop(run);
        if self.busy_rounds >= RESTLESS && now >= self.time.next_tick() {
            self.tick(now);
        }
        let then = match ask_at {
            // What a test waits to see must not wait for a quiet round, which other actors may
            // never leave it.
            Some(time) if time <= now && (!is_busy || self.busy_rounds >= RESTLESS) => {
                self.ask_for_locks()
            }
            Some(time) => Then::WaitUntil(time),
            None if is_busy && !is_restless => Then::Go,
            None => self.rest(now, is_restless),
        };
        match then {
            Then::WaitUntil(_) if is_busy => Then::Go,
            then => then,
        }
    }

    fn has_work(&self) -> bool {
        self.runtimes.have_work() || self.hub.run().has_anything_due()
    }

    fn note_movement(&mut self, now: Instant) {
        self.time.moved_at = now;
        self.rests.note_movement();
    }

    fn ask_for_locks(&mut self) -> Then {
        if let Err(error) = self.poller.ask(self.hub, self.proxy.database()) {
            self.hub
                .fail(error.context("cannot ask the server who is waiting"));
            // The run has halted by now, and its tasks must not wait for this server.
            self.hub.handle(Event::GaveUp);
        }
        self.rests.note_movement();
        Then::Go
    }

    /// Fails a run that is overdue, and sees a halted one to its end.
    fn attend_to_halt(&mut self, now: Instant) -> Option<Then> {
        let mut run = self.hub.run();
        if run.halted_by().is_none() {
            if now < self.deadline {
                return None;
            }
            let fault = diagnosis::timed_out(&run, self.time.silence(now));
            run.handle(Event::TimedOut(fault));
        }
        if run.is_frozen() {
            drop(run);
            self.watchdog.let_go();
            return Some(Then::Go);
        }
        if run.is_cleaned_up() {
            return Some(Then::Finish);
        }
        let spent = now - *self.halted_at.get_or_insert(now);
        if spent > CLEAN_UP || spent.min(self.time.silence(now)) > CLEAN_UP_SILENCE {
            run.handle(Event::GaveUp);
            return Some(Then::Go);
        }
        None
    }

    /// The sockets and runtimes that are ready, once some are or `limit` has passed.
    fn poll(&self, limit: Duration) -> Vec<Source> {
        let clients = self.proxy.clients();
        let mut sources = PollSet::new();
        clients.watch(&mut sources, Source::Proxy);
        for runtime in self
            .runtimes
            .iter()
            .filter(|runtime| runtime.flavor != Flavor::MultiThread)
        {
            if let Some(epoll) = runtime.parking.epoll() {
                sources.add(Source::Runtime(runtime.id()), epoll.as_fd(), Interest::READ);
            }
        }
        sources.add(Source::Bell, self.hub.bell.as_fd(), Interest::READ);
        sources.wait(limit)
    }

    /// Says whether the proxy had anything to do.
    fn take_in(&mut self, ready: &[Source]) -> bool {
        let mut has_served = false;
        for source in ready {
            match *source {
                Source::Proxy(ready) => {
                    self.proxy.clients().serve(ready);
                    has_served = true;
                }
                Source::Runtime(id) => {
                    if let Some(runtime) = self.runtimes.get(id) {
                        runtime.is_due = true;
                    }
                }
                Source::Bell => self.hub.bell.silence(),
            }
            self.rests.note_movement();
        }
        // Where the system cannot say which runtime has I/O, any may.
        for runtime in self
            .runtimes
            .iter_mut()
            .filter(|runtime| runtime.parking.epoll().is_none())
        {
            runtime.is_due |= has_served;
        }
        has_served
    }

    /// Blocks after a quiet round. Whatever ends the wait, other than the server, comes from
    /// outside the run.
    fn wait_until(&mut self, time: Instant) {
        let limit = time
            .min(self.time.next_tick())
            .saturating_duration_since(Instant::now());
        let ready = self.poll(limit);
        let now = Instant::now();
        self.note_stir(&ready);
        if self.take_in(&ready) {
            self.note_movement(now);
        } else if now >= self.time.next_tick() && !self.runtimes.have_work() {
            self.tick(now);
            if self
                .runtimes
                .iter()
                .any(|runtime| runtime.actor == ActorId::BODY && runtime.has_work())
            {
                self.tell_stirred(vec![ActorId::BODY]);
            }
        }
    }

    fn tick(&mut self, now: Instant) {
        let mut run = self.hub.run();
        self.time.tick(&run, &mut self.runtimes, now);
        if run.has_untils() && self.time.is_check_due(now) {
            run.handle(Event::Tick);
        }
    }

    /// Tells the core whom something from outside the run has woken.
    fn note_stir(&mut self, ready: &[Source]) {
        let run = self.hub.run();
        if !run.is_exploring() {
            return;
        }
        let mut actors = Vec::new();
        for source in ready {
            if let Source::Proxy(Ready::Client(conn)) = source {
                actors.extend(run.connections().get(*conn).map(|conn| conn.owner().actor));
            }
        }
        drop(run);
        for runtime in self
            .runtimes
            .iter_mut()
            .filter(|runtime| !runtime.is_calling)
        {
            let has_io = ready
                .iter()
                .any(|source| matches!(source, Source::Runtime(id) if *id == runtime.id()));
            runtime.is_stirred = has_io;
            if has_io || runtime.has_work() {
                actors.push(runtime.actor);
            }
        }
        self.tell_stirred(actors);
    }

    fn tell_stirred(&mut self, actors: Vec<ActorId>) {
        let is_news = self.has_stirred || !actors.is_empty();
        self.has_stirred = !actors.is_empty();
        if is_news {
            self.hub.handle(Event::Stirred { actors });
        }
    }
}
