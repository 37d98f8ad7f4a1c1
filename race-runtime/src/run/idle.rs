//! Knowing when the test's runtime has nothing to run.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, Sleep, sleep};

use crate::harness::lock;
use crate::stage::Stage;

/// How long a runtime that never runs out of work can keep the supervisor waiting.
const PATIENCE: Duration = Duration::from_millis(3);

/// The waker of whoever waits for the runtime to park. The runtime takes it when it does.
#[derive(Clone, Default)]
pub(super) struct Parking(Arc<Mutex<Option<Waker>>>);

impl Parking {
    pub fn runtime(&self, multi_thread: bool) -> std::io::Result<Runtime> {
        if multi_thread {
            return Builder::new_multi_thread().enable_all().build();
        }
        let own = self.clone();
        Builder::new_current_thread()
            .enable_all()
            .on_thread_park(move || lock(&own.0).take().into_iter().for_each(Waker::wake))
            .build()
    }
}

pub(super) struct Idle {
    /// `None` on a multi-thread runtime, where one worker parking says nothing.
    parking: Option<Parking>,
    /// One timer for all waits: setting one costs more than a turn of the runtime.
    timer: Pin<Box<Sleep>>,
}

impl Idle {
    pub fn new(parking: Option<Parking>) -> Self {
        Self { parking, timer: Box::pin(sleep(Duration::ZERO)) }
    }

    /// Makes the timer fire in `limit` at the latest.
    fn wind(&mut self, limit: Duration) {
        let latest = Instant::now() + limit;
        if self.timer.is_elapsed() || self.timer.deadline() > latest {
            self.timer.as_mut().reset(latest);
        }
    }

    /// Lets everything run that can, then the runtime poll for I/O once. Returns false if it kept on having work.
    pub async fn park(&mut self) -> bool {
        self.wind(PATIENCE);
        let Some(parking) = &self.parking else { return false };
        let mut is_armed = false;
        poll_fn(|cx| {
            let mut waker = lock(&parking.0);
            if std::mem::replace(&mut is_armed, true) && waker.is_none() {
                return Poll::Ready(true);
            }
            *waker = Some(cx.waker().clone());
            drop(waker);
            self.timer.as_mut().poll(cx).map(|()| false)
        })
        .await
    }

    /// Waits until the run is no longer at `epoch`, for `limit` at most.
    pub async fn rest(&mut self, stage: &Stage, epoch: u64, limit: Duration) {
        self.wind(limit);
        poll_fn(|cx| {
            let mut state = stage.state();
            if state.epoch != epoch {
                return Poll::Ready(());
            }
            state.supervisor = Some(cx.waker().clone());
            drop(state);
            self.timer.as_mut().poll(cx)
        })
        .await;
    }
}
