//! Time that moves only when the test says so.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use super::Context;
use crate::engine::clock::Move;
use crate::harness::lock;
use crate::hub::Hub;
use crate::ids::ActorId;
use crate::proxy::Sessions;
use crate::report::Fault;
use crate::search::Stage;
use crate::timeline::Note;

/// A clock for the application that stands still, at the time that the test started. SQL's time
/// keeps ticking, and moves with it.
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
    hub: Arc<Hub>,
    sessions: Sessions,
    now: Arc<Mutex<SystemTime>>,
}

impl Clock {
    pub(super) fn new(context: &Context) -> Self {
        if context.hub.run().config().is_multi_thread {
            let fix = "Remove `flavor = \"multi_thread\"`: only a current-thread runtime's timers \
                 can be advanced.";
            context.hub.abort(Fault::misuse(
                "a `Clock` cannot be used on a multi-thread runtime",
                fix,
            ));
        }
        let sessions = context.proxy.sessions.clone();
        if let Err(error) = sessions.follow_clock() {
            context.hub.abort(error.into());
        }
        Self {
            hub: context.hub.clone(),
            sessions,
            now: context.now.clone(),
        }
    }

    /// The time that the clock shows.
    pub fn now(&self) -> SystemTime {
        *lock(&self.now)
    }

    /// Sets the clock and SQL's time, forwards or backwards. No timer fires.
    pub fn set(&self, to: SystemTime) {
        self.move_sql_time(Move::To(to));
        *lock(&self.now) = to;
        self.hub.signal(Some(Note::SetsClock));
    }

    /// Moves the clock and SQL's time on, and fires the tokio timers that fall due.
    ///
    /// In an actor's task this is a step, so `explore` tries it at every point of the others.
    pub async fn advance(&self, by: Duration) {
        let is_step = {
            let run = self.hub.run();
            run.has_current_rules() && self.hub.calling_actor(&run) >= ActorId::FIRST
        };
        if is_step {
            self.hub
                .take_turn("advance the clock".into(), Stage::Mark)
                .await;
        }
        // A task that was only just spawned has not set its timer yet.
        self.hub.quiet().await;
        // SQL's time is first, so that a task that a timer wakes finds it moved.
        if !by.is_zero() {
            self.move_sql_time(Move::By(by));
        }
        *lock(&self.now) += by;
        self.hub.signal(Some(Note::AdvancesClock(by)));
        self.hub.quiet().await;
    }

    fn move_sql_time(&self, how: Move) {
        let follows = self.hub.run().has_current_rules();
        if follows && let Err(error) = self.sessions.move_clock(how) {
            self.hub.abort(error.into());
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.now()).finish()
    }
}
