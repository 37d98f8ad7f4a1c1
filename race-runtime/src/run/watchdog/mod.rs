//! Ends a run that cannot end itself: its thread is blocked and cannot notice the timeout, or Ctrl-C was pressed.

mod interrupt;

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use super::ending;
use crate::harness::{background, lock, regularly};
use crate::report::{self, Blame, Fault};
use crate::stage::Phase;
use crate::tap::Tap;

/// How long the test's thread is given to notice the timeout itself, and to come back once all is released.
const NOTICE: Duration = Duration::from_millis(300);
const LAST_CHANCE: Duration = Duration::from_secs(5);
/// How long the harness itself may then wait for the server, which may have frozen.
const SERVER: Duration = Duration::from_secs(90);

static WATCHED: Mutex<Vec<Weak<Watched>>> = Mutex::new(Vec::new());

pub(super) struct Watched {
    tap: Arc<Tap>,
    test: String,
    timeout: Duration,
    pool_size: u32,
    start: Instant,
    /// When the test's thread was last heard from, in ms from the start.
    heard: AtomicU64,
    rescue: Once,
}

impl Watched {
    /// The run is watched until the result is dropped.
    pub fn new(tap: &Arc<Tap>, test: &str, timeout: Duration, pool_size: u32) -> Arc<Self> {
        static PATROL: Once = Once::new();
        let (tap, test, start) = (tap.clone(), test.into(), Instant::now());
        let watched =
            Arc::new(Self { tap, test, timeout, pool_size, start, heard: AtomicU64::new(0), rescue: Once::new() });
        let mut all = lock(&WATCHED);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&watched));
        drop(all);
        regularly(&PATROL, patrol);
        interrupt::listen();
        watched
    }

    pub fn beat(&self) {
        self.heard.store(self.start.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    pub fn is_overdue(&self) -> bool {
        self.start.elapsed() > self.timeout
    }

    fn check(self: Arc<Self>) {
        // The task that dropped a pause may go on to block until the paused client is done.
        self.tap.stage.state().resume_dropped();
        let heard = Duration::from_millis(self.heard.load(Ordering::Relaxed));
        let silent = self.start.elapsed().saturating_sub(heard.max(self.timeout));
        if silent > NOTICE {
            let own = self.clone();
            self.rescue.call_once(|| background("race-rescue", move || own.release()));
        }
        let is_waiting = self.tap.database.is_in_use();
        if silent > NOTICE + if is_waiting { SERVER } else { LAST_CHANCE } {
            self.give_up(if is_waiting { "is waiting for a server that does not answer" } else { "is stuck" });
        }
    }

    fn release(&self) {
        let mut state = self.tap.stage.state();
        if state.phase == Phase::Over {
            return;
        }
        let fault = ending::timed_out(&state, self.timeout);
        state.fail(fault.advise("The test's own thread was blocked. Put blocking calls in `spawn_blocking`, and hold no std mutex across an await."));
        let ids: Vec<_> = state.conns.values().map(|conn| conn.server_id).collect();
        drop(state);
        ending::let_go(&self.tap, self.pool_size);
        let _ = self.tap.database.evict(|id| ids.contains(&id));
        ending::cut_connections(&self.tap);
        self.tap.database.note_stuck();
    }

    fn give_up(&self, why: &str) -> ! {
        let state = self.tap.stage.state();
        let fault = state.fault.clone().unwrap_or_else(|| ending::timed_out(&state, self.timeout));
        let closing = [format!("The thread of {} {why}, so the whole test process exits.", self.test)];
        last_words(&report::render(&fault, &state.story(), &closing));
        std::process::exit(101)
    }
}

fn patrol() {
    let all: Vec<_> = lock(&WATCHED).iter().filter_map(Weak::upgrade).collect();
    if interrupt::is_pending() {
        for run in &all {
            let fault = Fault::new(Blame::Harness, format!("{} was interrupted", run.test));
            last_words(&report::render(&fault, &run.tap.stage.state().story(), &[]));
        }
        interrupt::obey();
    }
    all.into_iter().for_each(Watched::check);
}

/// Not `eprintln!`: what libtest captures is lost with the process.
fn last_words(report: &str) {
    let _ = writeln!(std::io::stderr(), "\n{report}");
}
