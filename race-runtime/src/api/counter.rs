//! A count that the test can wait for.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::stage::{Doing, Stage, Waiting};

/// Counts how often the application has reached a point, for a wait that the database cannot show.
///
/// ```test_harness
/// use race_runtime::prelude::*;
///
/// #[race_test]
/// async fn the_job_gets_there(race: Race, arrivals: Counter) {
///     let own = arrivals.clone();
///     race.spawn("job", async move |_| own.increment());
///     arrivals.reached(1).await;
/// }
/// ```
#[derive(Clone)]
pub struct Counter {
    stage: Arc<Stage>,
    name: &'static str,
    count: Arc<AtomicU64>,
}

impl Counter {
    pub(super) fn new(stage: &Arc<Stage>, name: &'static str) -> Self {
        Self { stage: stage.clone(), name, count: Arc::default() }
    }

    /// Adds one.
    pub fn increment(&self) {
        let count = self.count.fetch_add(1, Ordering::SeqCst) + 1;
        drop(self.stage.signal(Some(format!("counts `{}` to {count}", self.name))));
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.stage.state().traces.signalled = true;
        self.count.load(Ordering::SeqCst)
    }

    /// Waits until the count is at least `n`.
    #[track_caller]
    pub fn reached(&self, n: u64) -> Waiting<()> {
        let count = self.count.clone();
        self.stage.wait_for(Doing::Expecting(format!("for `{}` to reach {n}", self.name)), move |state| {
            let reached = count.load(Ordering::SeqCst) >= n;
            state.traces.signalled |= reached;
            reached
        })
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counter").field(&self.name).field(&self.count).finish()
    }
}
