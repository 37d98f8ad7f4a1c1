//! What a test's body is given. Generics stop here.

mod actor;
mod clock;
mod counter;
mod gate;
mod held;
mod inject;
mod observer;
mod party;
mod pause;
mod pools;
mod race;
mod stub;
mod task;

use std::sync::{Arc, Mutex};
use std::thread::ThreadId;
use std::time::SystemTime;

pub use actor::Actor;
pub use clock::Clock;
pub use counter::Counter;
pub use gate::Gate;
pub use held::Held;
pub use inject::Inject;
pub use observer::{Blocked, Observer, Settled, Wait};
pub use party::{Anyone, ConnectionId, Party};
pub use pause::{Pause, Statement};
pub use race::Race;
pub use stub::{Call, Stub};
pub use task::Task;

use crate::harness::lock;
use crate::report::Fault;
use crate::stage::{Role, Stage};
use crate::tap::Tap;
use crate::timeline::{ActorId, FIRST_ACTOR};

/// The most actors that one run may have.
const MOST_ACTORS: usize = 1000;

/// All that the handles of one run share.
pub(crate) struct Context {
    pub stage: Arc<Stage>,
    pub tap: Arc<Tap>,
    pub pool_size: u32,
    pub multi_thread: bool,
    thread: ThreadId,
    now: Arc<Mutex<SystemTime>>,
    closers: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl Context {
    /// Must be called on the test's thread.
    pub fn new(tap: Arc<Tap>, pool_size: u32, multi_thread: bool) -> Arc<Self> {
        let (stage, thread, now) =
            (tap.stage.clone(), std::thread::current().id(), Arc::new(Mutex::new(SystemTime::now())));
        Arc::new(Self { stage, tap, pool_size, multi_thread, thread, now, closers: Mutex::default() })
    }

    /// Closes the run's pools, so that one kept for a later run fails at once.
    pub fn close_pools(&self) {
        let closers = std::mem::take(&mut *lock(&self.closers));
        closers.into_iter().for_each(|close| close());
        // The pools refer to the stage, so it must let go of them.
        let probes: Vec<_> = self.stage.state().actors.iter_mut().map(|actor| actor.pool_is_dry.take()).collect();
        drop(probes);
    }

    #[track_caller]
    fn add_actor(&self, name: &str, role: Role) -> ActorId {
        let mut state = self.stage.state();
        let fault = if state.actors.iter().any(|actor| actor.name == name && actor.role != Role::Test) {
            let fix = "Give each actor a name of its own. For several tasks of one actor, keep its `race.actor(..)` and spawn from that.";
            Fault::misuse(format!("there is already an actor named `{name}`"), fix)
        } else if state.actors.len() >= FIRST_ACTOR + MOST_ACTORS {
            Fault::misuse(
                format!("a test may have at most {MOST_ACTORS} actors"),
                "Spawn several tasks from one actor.",
            )
        } else {
            return state.add_actor(name, role);
        };
        drop(state);
        self.stage.abort(fault.at(std::panic::Location::caller()))
    }
}
