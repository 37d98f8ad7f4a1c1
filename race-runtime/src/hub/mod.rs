//! Where the proxy, the test's handles and the executor reach the core, from any thread.
//!
//! The hub has the run's one lock. Nothing blocks while holding it: no I/O is done there, and no
//! waker is called.

mod current;
mod pools;
mod waiting;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

pub(crate) use current::{Current, RuntimeTag, ThreadKey, checking, defer_drop, drop_deferred};
pub use waiting::Waiting;

use crate::core::{Command, Event, Run};
use crate::error::Result;
use crate::harness::lock;
use crate::ids::{ActorId, ConnId, WaitId};
use crate::report::Fault;
use crate::sys::poll::Bell;
use crate::timeline::Note;
use pools::Pools;

pub(crate) struct Hub {
    state: Mutex<State>,
    /// Rung when another thread has left something for the test's thread.
    pub bell: Arc<Bell>,
    thread: ThreadKey,
    pub pools: Pools,
    /// For each crash, its actor and how many threads of `spawn_blocking` have outlived it.
    orphans: Mutex<Vec<(ActorId, Arc<AtomicUsize>)>>,
    /// A connection was cut or lost, so pools must test theirs before use.
    has_lost_connection: AtomicBool,
}

struct State {
    run: Run,
    wakers: BTreeMap<WaitId, Waker>,
    /// The commands that the proxy and the executor have yet to take.
    due_relays: Vec<ConnId>,
    due_commands: Vec<Command>,
}

/// The run, locked. Waiters are woken once it is dropped.
pub(crate) struct Locked<'a> {
    // Fields are dropped in this order.
    state: MutexGuard<'a, State>,
    wakes: Wakes<'a>,
}

struct Wakes<'a> {
    hub: &'a Hub,
    wakers: Vec<Waker>,
    has_changed: bool,
}

impl Hub {
    /// Must be called on the test's thread.
    pub fn new(run: Run) -> Result<Arc<Self>> {
        let state = State {
            run,
            wakers: BTreeMap::new(),
            due_relays: Vec::new(),
            due_commands: Vec::new(),
        };
        Ok(Arc::new(Self {
            state: Mutex::new(state),
            bell: Arc::new(Bell::new()?),
            thread: ThreadKey::current(),
            pools: Pools::default(),
            orphans: Mutex::default(),
            has_lost_connection: AtomicBool::new(false),
        }))
    }

    pub fn run(&self) -> Locked<'_> {
        Locked {
            state: lock(&self.state),
            wakes: Wakes {
                hub: self,
                wakers: Vec::new(),
                has_changed: false,
            },
        }
    }

    pub fn handle(&self, event: Event) {
        self.run().handle(event);
    }

    pub fn fail(&self, fault: impl Into<Fault>) {
        self.handle(Event::Failed(fault.into()));
    }

    /// Fails the run, and unwinds the caller. Catching the panic does not undo the failure.
    pub fn abort(&self, fault: Fault) -> ! {
        let message = fault.what.clone();
        self.fail(fault);
        std::panic::resume_unwind(Box::new(message))
    }

    /// Notes that the current task has used a gate, a stub, a counter or the clock.
    pub fn signal(&self, note: Option<Note>) {
        let mut run = self.run();
        let actor = self.calling_actor(&run);
        run.handle(Event::Signal { actor, note });
    }

    pub fn is_on_test_thread(&self) -> bool {
        self.thread.is_current()
    }

    pub fn note_orphans(&self, actor: ActorId, threads: &Arc<AtomicUsize>) {
        lock(&self.orphans).push((actor, threads.clone()));
    }

    /// Whether a client of this actor can only be a thread that has outlived its crash.
    pub fn is_orphaned(&self, actor: ActorId) -> bool {
        let is_alive = |(own, threads): &(ActorId, Arc<AtomicUsize>)| {
            *own == actor && threads.load(Ordering::SeqCst) > 0
        };
        if !lock(&self.orphans).iter().any(is_alive) {
            return false;
        }
        let run = self.run();
        let mut tasks = run.actors().get(actor).tasks().iter();
        tasks.all(|task| run.actors().task(*task).end().is_some())
    }

    pub fn note_lost_connection(&self) {
        self.has_lost_connection.store(true, Ordering::Relaxed);
    }

    pub fn has_lost_connection(&self) -> bool {
        self.has_lost_connection.load(Ordering::Relaxed)
    }
}

impl Locked<'_> {
    pub fn handle(&mut self, event: Event) {
        let commands = self.state.run.handle(event);
        self.dispatch(commands);
    }

    /// For the calls of the core that give a result.
    pub fn change<T>(&mut self, call: impl FnOnce(&mut Run) -> T) -> T {
        let result = call(&mut self.state.run);
        let commands = self.state.run.take_commands();
        self.dispatch(commands);
        result
    }

    fn dispatch(&mut self, commands: Vec<Command>) {
        self.wakes.has_changed = true;
        for command in commands {
            match command {
                Command::Wake(wait) => self.wakes.wakers.extend(self.state.wakers.remove(&wait)),
                Command::Relay(conn) => self.state.due_relays.push(conn),
                Command::TestConnections => self.wakes.hub.note_lost_connection(),
                command => self.state.due_commands.push(command),
            }
        }
    }

    pub fn take_due_relays(&mut self) -> Vec<ConnId> {
        std::mem::take(&mut self.state.due_relays)
    }

    pub fn take_due_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.state.due_commands)
    }

    pub fn has_anything_due(&self) -> bool {
        !self.state.due_relays.is_empty() || !self.state.due_commands.is_empty()
    }
}

impl Deref for Locked<'_> {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.state.run
    }
}

impl Drop for Wakes<'_> {
    fn drop(&mut self) {
        for waker in std::mem::take(&mut self.wakers) {
            waker.wake();
        }
        if self.has_changed && !self.hub.is_on_test_thread() {
            self.hub.bell.ring();
        }
    }
}
