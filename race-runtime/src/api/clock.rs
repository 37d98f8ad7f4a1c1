//! Time that moves only when the test says so.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;

use super::Context;
use crate::harness::lock;
use crate::report::Fault;
use crate::stage::Stage;

/// A clock for the application that stands still, at the time that the test started. SQL's `now()` does not follow it.
///
/// ```test_harness
/// use race_runtime::prelude::*;
/// use std::time::Duration;
///
/// #[race_test]
/// async fn an_hour_passes_at_once(clock: Clock) {
///     let start = clock.now();
///     clock.advance(Duration::from_secs(3600)).await;
///     assert_eq!(clock.now(), start + Duration::from_secs(3600));
/// }
/// ```
#[derive(Clone)]
pub struct Clock {
    stage: Arc<Stage>,
    now: Arc<Mutex<SystemTime>>,
}

impl Clock {
    pub(super) fn new(context: &Context) -> Self {
        if context.multi_thread {
            let fix = "Remove `flavor = \"multi_thread\"`: only a current-thread runtime's timers can be advanced.";
            context.stage.abort(Fault::misuse("a `Clock` cannot be used on a multi-thread runtime", fix));
        }
        Self { stage: context.stage.clone(), now: context.now.clone() }
    }

    /// The time that the clock shows.
    pub fn now(&self) -> SystemTime {
        *lock(&self.now)
    }

    /// Sets the clock, forwards or backwards. No timer fires.
    pub fn set(&self, to: SystemTime) {
        *lock(&self.now) = to;
        self.moved("sets the clock".into());
    }

    /// Moves the clock on, and fires the tokio timers that fall due.
    pub async fn advance(&self, by: Duration) {
        // A task that was only just spawned has not set its timer yet.
        let_tasks_run().await;
        *lock(&self.now) += by;
        self.moved(format!("advances the clock by {}", humantime::format_duration(by)));
        // tokio's time stays paused for no longer than this one poll: while paused, it jumps whenever a task waits.
        tokio::time::pause();
        tokio::time::advance(by).now_or_never();
        tokio::time::resume();
        let_tasks_run().await;
    }

    fn moved(&self, note: String) {
        // Reading the clock leaves no trace, so no order of steps is known to be the same as another.
        let mut state = self.stage.signal(Some(note));
        state.traces.tangled |= state.holding;
    }
}

/// One turn of the runtime fires the timers, the next runs their tasks, and the third runs those that they wake.
async fn let_tasks_run() {
    for _ in 0..3 {
        tokio::task::yield_now().await;
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.now()).finish()
    }
}
