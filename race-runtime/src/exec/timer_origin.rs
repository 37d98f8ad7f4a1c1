//! Telling whether a copy of a waker was made by one of tokio's timers.
//!
//! Every timer copies it through the same calls. Those are found once, by polling two timers from
//! different places and seeing which of their innermost callers agree.

use std::pin::pin;
use std::sync::OnceLock;
use std::task::{Context, Waker};
use std::time::Duration;

use crate::sys::waker::{Copies, Origin};

/// `None` if they cannot be told from a channel's. Timers are then found by firing them.
static TIMER_CALLERS: OnceLock<Option<Vec<usize>>> = OnceLock::new();

/// Where a future leaves copies of its waker when it is first polled.
pub(super) fn origins_of(wait: impl Future) -> Vec<Origin> {
    let (copies, waker) = Copies::start(Waker::noop().clone(), Waker::noop().clone(), true);
    let mut wait = pin!(wait);
    let _ = wait.as_mut().poll(&mut Context::from_waker(&waker));
    copies.origins()
}

fn origin_of(wait: impl Future) -> Option<Origin> {
    origins_of(wait).pop()
}

pub(super) fn common_callers(a: &Origin, b: &Origin) -> Vec<usize> {
    let pairs = a.callers.into_iter().zip(b.callers);
    let common = pairs.take_while(|(a, b)| a == b);
    common.map(|(caller, _)| caller).collect()
}

fn find_callers() -> Option<Vec<usize>> {
    const LONG: Duration = Duration::from_secs(3600);
    let of_sleep = origin_of(tokio::time::sleep(LONG))?;
    let of_timeout = origin_of(tokio::time::timeout(LONG, std::future::pending::<()>()))?;
    let (_sender, mut receiver) = tokio::sync::mpsc::unbounded_channel::<()>();
    let of_channel = origin_of(receiver.recv())?;
    let common = common_callers(&of_sleep, &of_timeout);
    (!of_channel.callers.starts_with(&common)).then_some(common)
}

/// Must be called in the context of a runtime, and in none of its tasks.
pub(super) fn calibrate() {
    TIMER_CALLERS.get_or_init(find_callers);
}

pub(super) fn is_timer(origin: &Origin) -> bool {
    let callers = TIMER_CALLERS.get().and_then(Option::as_ref);
    callers.is_some_and(|callers| origin.callers.starts_with(callers))
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn tokios_timers_are_told_from_its_other_waits() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let _entered = runtime.enter();
        calibrate();
        let minute = Duration::from_secs(60);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + minute, minute);
        assert!(is_timer(&origin_of(ticks.tick()).unwrap()));
        assert!(is_timer(
            &origin_of(async { tokio::time::sleep(minute).await }).unwrap()
        ));
        assert!(!is_timer(
            &origin_of(tokio::sync::Notify::new().notified()).unwrap()
        ));
        assert!(!is_timer(
            &origin_of(tokio::sync::Semaphore::new(0).acquire()).unwrap()
        ));
    }
}
