//! Telling that a task waits for nothing but a connection of a pool.
//!
//! Such a wait copies the waker through the same calls, whatever asked for the connection. Those
//! are found by waiting in two ways for a pool that has none left.

use super::runtimes::Runtimes;
use super::timer_origin::{common_callers, origins_of};
use crate::hub::Hub;
use crate::ids::{ActorId, TaskId};

/// `pool` must be exhausted.
pub(super) fn waiters(hub: &Hub, runtimes: &Runtimes, pool: ActorId) -> Vec<TaskId> {
    let (Some(body), Some([acquire, begin])) = (runtimes.iter().next(), hub.pools.waits(pool))
    else {
        return Vec::new();
    };
    let _entered = body.handle().enter();
    let pairs = origins_of(acquire).into_iter().zip(origins_of(begin));
    let calls: Vec<_> = pairs.map(|(a, b)| common_callers(&a, &b)).collect();
    // Where the system does not tell the callers, any wait would match.
    if calls.is_empty()
        || calls
            .iter()
            .any(|own| own.first().is_none_or(|first| *first == 0))
    {
        return Vec::new();
    }
    let tasks = runtimes.iter().flat_map(|runtime| &runtime.tasks);
    let waiting = tasks.filter(|task| {
        let origins = task.origins();
        let is_made = |own: &Vec<usize>| origins.iter().any(|copy| copy.callers.starts_with(own));
        origins.len() == calls.len() && calls.iter().all(is_made)
    });
    waiting.map(|task| task.id).collect()
}
