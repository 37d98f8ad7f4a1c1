//! Where the tasks that the test spawned are waiting, as the copies of their wakers show it.

use super::absences::Status;
use super::lessons::Point;
use super::waits::Waits;
use super::{RuntimeState, TaskState};
use crate::harness::Fnv;
use crate::ids::{ActorId, RuntimeId, TaskId};

/// What a task waits for, apart from the run's own waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Timers alone.
    Timers,
    /// A timer beside something else: a timeout, a `select!` or a `join!`.
    Mixed,
    /// No timer shows. One may be hidden in a combinator with wakers of its own.
    Opaque,
}

pub(super) struct Site {
    pub task: TaskId,
    pub actor: ActorId,
    pub runtime: RuntimeId,
    pub is_background: bool,
    pub point: Point,
    pub kind: Kind,
    pub status: Status,
    /// The origins of its timers, the innermost first.
    pub timers: Vec<u64>,
    pub wakers: usize,
    pub polls: u64,
}

impl Site {
    pub fn new(runtime: &RuntimeState, task: &TaskState, waits: &Waits, latest_step: Fnv) -> Self {
        let kind = match task.timers.len() {
            0 => Kind::Opaque,
            timers if timers == task.wakers && waits.of(task.id).next().is_none() => Kind::Timers,
            _ => Kind::Mixed,
        };
        let mut hash = Fnv(task.site);
        // One combinator hides many different waits.
        if kind == Kind::Opaque {
            hash = hash.with(latest_step.0.to_le_bytes());
        }
        Self {
            task: task.id,
            actor: runtime.actor,
            runtime: runtime.id,
            is_background: runtime.is_background,
            point: Point(hash),
            kind,
            status: Status::Fresh,
            timers: task.timers.clone(),
            wakers: task.wakers,
            polls: task.polls,
        }
    }
}
