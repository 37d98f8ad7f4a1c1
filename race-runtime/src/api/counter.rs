//! A count that the test can wait for.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::core::{Event, WaitKind};
use crate::hub::{Hub, Waiting};
use crate::timeline::Note;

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
    hub: Arc<Hub>,
    name: &'static str,
    count: Arc<AtomicU64>,
}

impl Counter {
    pub(super) fn new(hub: &Arc<Hub>, name: &'static str) -> Self {
        Self {
            hub: hub.clone(),
            name,
            count: Arc::default(),
        }
    }

    /// Adds one.
    pub fn increment(&self) {
        let count = self.count.fetch_add(1, Ordering::SeqCst) + 1;
        self.hub.signal(Some(Note::Counts {
            counter: self.name,
            to: count,
        }));
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.hub.handle(Event::SignalRead);
        self.count.load(Ordering::SeqCst)
    }

    /// Waits until the count is at least `n`.
    #[track_caller]
    pub fn reached(&self, n: u64) -> Waiting<()> {
        let count = self.count.clone();
        let kind = WaitKind::Event(format!("for `{}` to reach {n}", self.name));
        self.hub
            .wait_for(kind, move |_| count.load(Ordering::SeqCst) >= n)
            .then_tell(Event::SignalRead)
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Counter")
            .field(&self.name)
            .field(&self.count)
            .finish()
    }
}
