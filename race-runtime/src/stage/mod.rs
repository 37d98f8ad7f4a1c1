//! The shared state of one run: its actors, their tasks and connections, and who is waiting for what.
//!
//! The tap, the API and the supervisor all meet here, from any thread. Nothing here does I/O.

mod connection;
mod party;
mod pause;
mod sight;
mod sql_errors;
mod standing;
mod task;
mod wait;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

pub(crate) use connection::{Conn, ConnId, Done, Owner, Turn};
pub use party::Who;
pub(crate) use pause::Pause;
pub(crate) use sight::{Seen, Sight};
pub(crate) use task::{End, Task, TaskId, Tracked, current, defer_drop, quietly};
pub use wait::Waiting;
pub(crate) use wait::{Doing, Waiter, Watch};

use crate::harness::{lock, secret};
use crate::report::{Fault, Story};
use crate::sql::Syntax;
use crate::timeline::{ActorId, Timeline};

/// For each label, whether it has happened and where it is asked for.
pub(crate) type Sometimes = BTreeMap<String, (bool, &'static std::panic::Location<'static>)>;

/// The errors that say that a statement is not valid SQL, by a hash of the statement and the SQLSTATE.
pub(crate) type Invalid = BTreeMap<u64, String>;

/// The test's body, as an actor and as a task.
pub(crate) const BODY: usize = 0;
/// Whoever uses the test's own pool or URL from outside the body and the actors' tasks.
pub(crate) const NOBODY: ActorId = 1;

pub(crate) struct Stage {
    state: Mutex<State>,
    /// Grows whenever a task is polled or the tap moves a byte.
    activity: AtomicU64,
    /// A connection was cut, so pools must test theirs before use.
    pub cut_any: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The body, or nobody.
    Test,
    /// A transaction that the test plays by hand.
    Holder,
    /// The application's code.
    Worker,
}

pub(crate) struct Actor {
    pub name: String,
    pub role: Role,
    pub password: String,
    pub tasks: Vec<TaskId>,
    /// Its URL was handed out, or its pool: code that the run cannot see may act for it.
    pub url_lent: bool,
    pub pool_lent: bool,
    pub last_active: std::time::Instant,
    /// Whether every connection of its pool is in use.
    pub pool_is_dry: Option<Box<dyn Fn() -> bool + Send>>,
}

impl Actor {
    /// Whether another thread or process may be at work for it.
    pub fn is_unseen(&self) -> bool {
        self.url_lent || self.pool_lent && self.tasks.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Phase {
    #[default]
    Body,
    /// Gates are open and pauses resumed, and the tasks are finishing.
    Ending,
    /// No connection gets in any more.
    Over,
}

/// What the scheduler needs to know about the step that is under way.
#[derive(Default)]
pub(crate) struct Traces {
    pub done: Vec<Done>,
    /// A gate, stub or counter was used.
    pub signalled: bool,
    pub task_ended: bool,
    /// The body or a notification got between the actors, so that footprints do not tell the whole story.
    pub tangled: bool,
    /// A statement or call of no actor went by unscheduled.
    pub strays: bool,
}

#[derive(Default)]
pub(crate) struct State {
    pub syntax: Syntax,
    pub actors: Vec<Actor>,
    pub tasks: Vec<Task>,
    /// The application's own tokio tasks, by the actor whose pool each last used.
    pub borrowers: std::collections::HashMap<tokio::task::Id, ActorId>,
    pub conns: BTreeMap<ConnId, Conn>,
    pub pauses: Vec<Pause>,
    pub waiters: BTreeMap<u64, Waiter>,
    pub timeline: Timeline,
    pub fault: Option<Fault>,
    pub phase: Phase,
    /// Nothing moves between a failure and the record of who was waiting.
    pub frozen: bool,
    pub standing: Vec<String>,
    pub sight: Arc<Sight>,
    /// Actors wait for a turn before each step, from the first spawn on if `will_hold`.
    pub holding: bool,
    pub will_hold: bool,
    /// The start of each task is a step too.
    pub holds_starts: bool,
    pub turns: Vec<Turn>,
    pub traces: Traces,
    pub jitter: Option<fastrand::Rng>,
    pub sometimes: Sometimes,
    pub invalid: Invalid,
    last_statements: sql_errors::LastStatements,
    /// A statement may give up its wait by itself.
    pub impatient: bool,
    pub deadlocked: bool,
    /// The actors with a task that the ending gave up on.
    pub unfinished: std::collections::BTreeSet<ActorId>,
    /// Grows with every change, with every message that could take or release a lock, and with every step that ends.
    pub epoch: u64,
    pub traffic: u64,
    pub steps: u64,
    /// The last number given to a connection, a waiter or a turn.
    serial: u64,
    pub supervisor: Option<Waker>,
}

impl Stage {
    pub fn new(syntax: Syntax) -> Arc<Self> {
        let mut state = State { syntax, ..State::default() };
        state.add_actor("test", Role::Test);
        state.add_actor("(no actor)", Role::Test);
        Arc::new(Self { state: Mutex::new(state), activity: AtomicU64::new(0), cut_any: AtomicBool::new(false) })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn stir(&self) {
        self.activity.fetch_add(1, Ordering::Relaxed);
    }

    pub fn activity(&self) -> u64 {
        self.activity.load(Ordering::Relaxed)
    }

    /// Fails the run, and unwinds the caller. Catching the panic does not undo the failure.
    pub fn abort(&self, fault: Fault) -> ! {
        let message = fault.what.clone();
        self.state().fail(fault);
        std::panic::resume_unwind(Box::new(message))
    }

    /// Notes that the current task used a gate, stub or counter.
    pub fn signal(&self, note: Option<String>) -> MutexGuard<'_, State> {
        let (actor, mut state) = (self.calling_actor(), self.state());
        if let Some(note) = note {
            state.timeline.note(actor, note);
        }
        state.traces.signalled = true;
        state.notify();
        state
    }
}

impl State {
    pub fn add_actor(&mut self, name: &str, role: Role) -> ActorId {
        let (name, password, last_active) = (name.into(), secret(12), std::time::Instant::now());
        self.actors.push(Actor {
            name,
            role,
            password,
            tasks: Vec::new(),
            url_lent: false,
            pool_lent: false,
            last_active,
            pool_is_dry: None,
        });
        self.actors.len() - 1
    }

    /// The last number given out.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Whether some wait needs to be told what the server and the runtime are doing.
    pub fn has_watchers(&self) -> bool {
        !self.waiters.is_empty() && self.waiters.values().any(|waiter| waiter.watch == Watch::Sight)
    }

    pub fn needs_supervisor(&self) -> bool {
        self.holding || self.phase != Phase::Body || self.has_watchers()
    }

    /// Tells the supervisor that something changed.
    pub fn touch(&mut self) {
        self.epoch += 1;
        if let Some(supervisor) = self.supervisor.take() {
            supervisor.wake();
        }
    }

    /// Tells everybody that something changed.
    pub fn notify(&mut self) {
        self.waiters.values().for_each(|waiter| waiter.waker.wake_by_ref());
        self.touch();
    }

    pub fn wake_relays(&mut self) {
        self.conns.values_mut().filter_map(|conn| conn.waker.take()).for_each(Waker::wake);
    }

    /// Records the failure, unless there is an earlier one.
    pub fn fail(&mut self, fault: Fault) {
        if self.fault.is_none() && self.phase != Phase::Over {
            self.fault = Some(fault);
            self.frozen = true;
            self.timeline.close();
            self.standing = self.describe_standing();
            self.touch();
        }
    }

    /// Opens every gate, resumes every pause, ends every held transaction and cancels the background work.
    pub fn let_go(&mut self) {
        if self.phase == Phase::Body {
            self.phase = Phase::Ending;
        }
        self.frozen = false;
        self.traces.signalled = true;
        if self.fault.is_some() {
            self.stop_holding();
        }
        self.pauses.iter_mut().for_each(|pause| pause.resumed = true);
        self.tasks.iter_mut().filter(|task| task.background).for_each(Task::cancel);
        let actors = &self.actors;
        self.conns.values_mut().filter(|conn| actors[conn.home].role == Role::Holder).for_each(|conn| conn.cut = true);
        self.wake_relays();
        self.notify();
    }

    pub fn stop_holding(&mut self) {
        (self.holding, self.will_hold) = (false, false);
        self.turns.clear();
        self.wake_relays();
        self.notify();
    }

    pub fn story(&self) -> Story {
        let actors = self.actors.iter().map(|actor| actor.name.clone()).collect();
        Story { actors, timeline: self.timeline.clone(), standing: self.standing.clone() }
    }
}
