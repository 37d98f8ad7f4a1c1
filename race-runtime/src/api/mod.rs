//! What a test's body is given. Generics stop here.

mod actor;
mod clock;
mod connect;
mod counter;
mod gate;
mod held;
mod inject;
mod observer;
mod pairs;
mod party;
mod pause;
mod pools;
mod race;
#[cfg(feature = "sqlx08")]
mod sqlx08;
mod stub;
mod task;

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub use actor::Actor;
pub use clock::Clock;
pub use connect::Connect;
pub use counter::Counter;
pub use gate::Gate;
pub use held::Held;
pub use inject::Inject;
pub use observer::{Blocked, Observer, Settled, Wait};
pub use pairs::Pairs;
pub use party::{Anyone, ConnectionId, Party};
pub use pause::{Pause, Statement};
pub use race::Race;
pub use stub::{Call, OpaqueStub, Stub};
pub use task::Task;

use crate::core::ActorKind;
use crate::hub::Hub;
use crate::ids::{ActorId, Pair};
use crate::proxy::Proxy;
use crate::report::Fault;

/// The most actors that one run may have.
const MAX_ACTORS: usize = 1000;

/// All that the handles of one run share.
pub(crate) struct Context {
    hub: Arc<Hub>,
    proxy: Arc<Proxy>,
    pool_size: u32,
    /// The operations that `pairs` is to run.
    pair: Pair,
    /// The time that a `Clock` shows.
    now: Arc<Mutex<SystemTime>>,
}

impl Context {
    pub fn new(hub: &Arc<Hub>, proxy: &Arc<Proxy>, pool_size: u32, pair: Pair) -> Arc<Self> {
        let now = Arc::new(Mutex::new(SystemTime::now()));
        Arc::new(Self {
            hub: hub.clone(),
            proxy: proxy.clone(),
            pool_size,
            pair,
            now,
        })
    }

    #[track_caller]
    fn add_actor(&self, name: &str, kind: ActorKind) -> ActorId {
        let mut run = self.hub.run();
        let fault = if run.actors().named(name).is_some() {
            let fix = "Give each actor a name of its own. For several tasks of one actor, keep \
                 its `race.actor(..)` and spawn from that.";
            Fault::misuse(format!("there is already an actor named `{name}`"), fix)
        } else if run.actors().iter().count() >= MAX_ACTORS {
            Fault::misuse(
                format!("a test may have at most {MAX_ACTORS} actors"),
                "Spawn several tasks from one actor.",
            )
        } else {
            return run.change(|run| run.add_actor(name, kind));
        };
        drop(run);
        self.hub.abort(fault.at(std::panic::Location::caller()))
    }

    fn name_of(&self, actor: ActorId) -> String {
        self.hub.run().actors().get(actor).name().into()
    }
}
