//! Ends a run that cannot end itself: its thread is blocked and cannot notice the timeout, or
//! Ctrl-C was pressed.
//!
//! The patrol takes only the hub's lock, which nobody holds while blocked. What needs the server is
//! left to a thread of its own, so a server that has frozen cannot stop the patrol.

use std::io::Write;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use super::lock_poller::ask_server;
use crate::core::{Event, Halt};
use crate::diagnosis;
use crate::harness::{background, lock, regularly};
use crate::hub::Hub;
use crate::proxy::Proxy;
use crate::report::{self, Blame, Fault};
use crate::settings;
use crate::sys::interrupt;

/// How long the test's thread is given to notice the timeout itself, and to come back once all is
/// released.
const NOTICE: Duration = Duration::from_millis(300);
const LAST_CHANCE: Duration = Duration::from_secs(5);
/// How long the harness itself may then wait for the server, which may have frozen.
const SERVER: Duration = Duration::from_secs(90);

const BLOCKED: &str = "The test's own thread was blocked. Put blocking calls in `spawn_blocking`, \
                       and hold no std mutex across an await.";

static WATCHED: Mutex<Vec<Weak<Watchdog>>> = Mutex::new(Vec::new());

pub(crate) struct Watchdog {
    hub: Arc<Hub>,
    proxy: Arc<Proxy>,
    test: String,
    /// The run's deadline, or when the test's thread was last heard from if that is later.
    expected_at: Mutex<Instant>,
    rescue: Once,
}

impl Watchdog {
    /// The run is watched until the result is dropped.
    pub fn new(hub: &Arc<Hub>, proxy: &Arc<Proxy>, test: &str) -> Arc<Self> {
        static PATROL: Once = Once::new();
        let watchdog = Arc::new(Self {
            hub: hub.clone(),
            proxy: proxy.clone(),
            test: test.into(),
            expected_at: Mutex::new(super::deadline_from(
                Instant::now(),
                hub.run().config().timeout,
            )),
            rescue: Once::new(),
        });
        let mut all = lock(&WATCHED);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&watchdog));
        drop(all);
        regularly(&PATROL, patrol);
        interrupt::listen();
        watchdog
    }

    pub(super) fn expect_at(&self, time: Instant) {
        *lock(&self.expected_at) = time;
    }

    /// Records who waits for whom if the run has just halted, and then lets everything go.
    pub(super) fn let_go(&self) {
        if matches!(self.hub.run().halted_by(), Some(Halt::Failed(_))) {
            // Without the server's account, the report says only who has had no answer.
            let _ = ask_server(&self.hub, self.proxy.database());
        }
        self.hub.handle(Event::LetGo {
            exhausted: self.hub.pools.exhausted(),
        });
    }

    fn check(self: Arc<Self>) {
        // The task that dropped a pause may go on to block until the paused client is done.
        if self.hub.run().pauses().first_dropped().is_some() {
            self.hub.handle(Event::PollsEnded);
        }
        self.proxy.stand_by_if_blocked();
        let silence = lock(&self.expected_at).elapsed();
        if silence > NOTICE {
            let own = self.clone();
            self.rescue.call_once(|| own.start_rescue());
        }
        if self.proxy.database().is_in_use() {
            if silence > NOTICE + SERVER {
                self.give_up("is waiting for a server that does not answer");
            }
        } else if silence > NOTICE + LAST_CHANCE {
            self.give_up("is stuck");
        }
    }

    fn start_rescue(self: Arc<Self>) {
        let mut run = self.hub.run();
        if run.is_over() {
            return;
        }
        let fault = diagnosis::timed_out(&run, Duration::ZERO);
        let advice = if self.proxy.database().is_in_use() {
            "The server has stopped answering."
        } else {
            BLOCKED
        };
        run.handle(Event::Failed(fault.advise(advice)));
        drop(run);
        background("race-rescue", move || self.release());
    }

    /// Ends all that the test's thread may be blocked on.
    fn release(&self) {
        let ids: Vec<_> = self
            .hub
            .run()
            .connections()
            .all()
            .filter_map(|conn| conn.server_id())
            .collect();
        self.let_go();
        let _ = self.proxy.database().evict(|id| ids.contains(&id));
        self.hub.handle(Event::Rescued);
        self.proxy.database().note_stuck();
    }

    fn give_up(&self, why: &str) -> ! {
        let run = self.hub.run();
        let fault = match run.halted_by() {
            Some(Halt::Failed(fault)) => fault.clone(),
            _ => diagnosis::timed_out(&run, Duration::ZERO),
        };
        let story = run.story();
        drop(run);
        let closing = [format!(
            "The thread of {} {why}, so the whole test process exits.",
            self.test
        )];
        last_words(&report::render(
            &fault,
            &story,
            &closing,
            settings::columns(),
        ));
        std::process::exit(101)
    }
}

fn patrol() {
    let all: Vec<_> = lock(&WATCHED).iter().filter_map(Weak::upgrade).collect();
    if interrupt::is_pending() {
        for watchdog in &all {
            let fault = Fault::new(Blame::Harness, format!("{} was interrupted", watchdog.test));
            let story = watchdog.hub.run().story();
            last_words(&report::render(&fault, &story, &[], settings::columns()));
        }
        interrupt::obey();
    }
    all.into_iter().for_each(Watchdog::check);
}

/// Not `eprintln!`: what libtest captures is lost with the process.
fn last_words(report: &str) {
    let _ = writeln!(std::io::stderr(), "\n{report}");
}
