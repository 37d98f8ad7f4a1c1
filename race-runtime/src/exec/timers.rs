//! Moving a runtime's clock, and finding out about its timers. tokio lists none, so they are known
//! by what they do.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::parking::Turned;
use super::runtime::{Flavor, Runtime};
use crate::core::Event;
use crate::sys::threads::{self, Activity, ThreadId};

const SHORTEST_STRIDE: Duration = Duration::from_millis(1);
const LONGEST_STRIDE: Duration = Duration::from_secs(3600);
/// How long a look at the test's thread waits for it to park. If it does not, the look is made
/// again later.
const PEEK: Duration = Duration::from_millis(50);

impl Runtime<'_> {
    /// The timers that fall due fire in the runtime's next turn.
    pub fn advance(&mut self, by: Duration) {
        let _entered = self.handle().enter();
        if self.flavor == Flavor::RealTime {
            tokio::time::pause();
        }
        tokio::time::advance(by).now_or_never();
        if self.flavor == Flavor::RealTime {
            tokio::time::resume();
        }
        self.is_due = true;
    }

    /// Moves the clock towards its next timer, and says how far that was. Gives `None` if there is
    /// no timer.
    fn jump(&mut self, limit: Option<Duration>) -> Option<Duration> {
        self.is_due = true;
        if self.flavor == Flavor::RealTime {
            // What has fallen due by now must run before the clock moves any further.
            let entered = self.handle().enter();
            tokio::time::pause();
            drop(entered);
            self.flavor = Flavor::Paused;
            return Some(Duration::ZERO);
        }
        // While a thread of `spawn_blocking` is at work, tokio makes no jump.
        if self.blocking_threads() > 0 {
            self.stride = (self.stride + self.stride / 4).clamp(SHORTEST_STRIDE, LONGEST_STRIDE);
            let by = limit.map_or(self.stride, |limit| limit.min(self.stride));
            self.fire_timers(by);
            return Some(by);
        }
        self.block_on(async {
            let start = tokio::time::Instant::now();
            let mut bound = pin!(limit.map(tokio::time::sleep));
            if let Some(bound) = bound.as_mut().as_pin_mut() {
                let _ = bound.poll(&mut Context::from_waker(Waker::noop()));
            }
            let turned = self.parking.jump().await;
            Some(start.elapsed()).filter(|by| !by.is_zero() || turned == Turned::Busy)
        })
    }

    /// Moves the clock, and runs no task that this wakes.
    fn fire_timers(&mut self, by: Duration) {
        self.advance(by);
        self.block_on(self.parking.turn());
    }

    pub fn skip(&mut self, limit: Option<Duration>) -> Event {
        let by = self.jump(limit);
        let woken: Vec<_> = self
            .tasks
            .iter()
            .filter(|task| task.is_woken())
            .map(|task| task.state())
            .collect();
        if !woken.is_empty() {
            self.stride = Duration::ZERO;
        }
        Event::Skipped {
            runtime: self.id(),
            by,
            woken,
        }
    }

    /// The soonest that a timer can be due, if there is one. It lets the runtime park, and sees for
    /// how long it means to.
    pub fn peek_at_timers(&mut self, test_thread: Option<ThreadId>) -> Option<Duration> {
        let Some(test_thread) = test_thread else {
            return Some(Duration::ZERO);
        };
        let is_over = AtomicBool::new(false);
        let marker = self.parking.marker();
        let look = || {
            let start = Instant::now();
            let mut seen = None;
            while seen.is_none() && !is_over.load(Ordering::SeqCst) && start.elapsed() < PEEK {
                match test_thread.activity() {
                    Activity::Polling(timeout) => seen = Some(timeout),
                    _ => std::thread::yield_now(),
                }
            }
            marker.ring();
            seen
        };
        let seen = std::thread::scope(|scope| {
            let looker = threads::as_chore(|| scope.spawn(look));
            self.block_on(self.parking.wait());
            is_over.store(true, Ordering::SeqCst);
            looker.join().expect("a look does not panic")
        });
        marker.silence();
        // The park may have ended by itself, and woken a helper.
        self.is_due = seen.is_none();
        seen.unwrap_or(Some(Duration::ZERO))
    }
}
