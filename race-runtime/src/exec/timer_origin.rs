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

fn origin_of(wait: impl Future) -> Option<Origin> {
    let (copies, waker) = Copies::start(Waker::noop().clone(), Waker::noop().clone(), true);
    let mut wait = pin!(wait);
    let _ = wait.as_mut().poll(&mut Context::from_waker(&waker));
    copies.origins().pop()
}

fn find_callers() -> Option<Vec<usize>> {
    const LONG: Duration = Duration::from_secs(3600);
    let of_sleep = origin_of(tokio::time::sleep(LONG))?;
    let of_timeout = origin_of(tokio::time::timeout(LONG, std::future::pending::<()>()))?;
    let (_sender, mut receiver) = tokio::sync::mpsc::unbounded_channel::<()>();
    let of_channel = origin_of(receiver.recv())?;
    let pairs = of_sleep.callers.into_iter().zip(of_timeout.callers);
    let common: Vec<_> = pairs
        .take_while(|(a, b)| a == b)
        .map(|(caller, _)| caller)
        .collect();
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
