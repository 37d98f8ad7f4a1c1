//! What the test and the application are awaiting from the run.

use std::collections::BTreeMap;

use super::{Place, WaitKind};
use crate::ids::{ActorId, TaskId, WaitId};

pub(crate) struct Wait {
    /// `None` for a task that the application spawned, and for another thread.
    pub task: Option<TaskId>,
    pub actor: ActorId,
    pub kind: WaitKind,
    pub place: Place,
}

#[derive(Default)]
pub(crate) struct Waits {
    open: BTreeMap<WaitId, Wait>,
    made: usize,
}

impl WaitKind {
    /// Whether the waiter must hear of the server's locks, and of each rest.
    pub(super) fn observes(&self) -> bool {
        matches!(self, Self::Observation(_) | Self::Pause(_))
    }

    /// Whether the waiter is application code that the test has stopped.
    pub(super) fn is_stop(&self) -> bool {
        matches!(self, Self::Gate(_) | Self::Stub(_))
    }

    pub(super) fn is_until(&self) -> bool {
        matches!(self, Self::Until(_))
    }
}

impl Waits {
    pub fn all(&self) -> impl Iterator<Item = &Wait> {
        self.open.values()
    }

    pub fn of(&self, task: TaskId) -> impl Iterator<Item = &Wait> {
        self.all().filter(move |wait| wait.task == Some(task))
    }

    /// No wait that begins from now on has this id, or a lower one.
    pub fn newest(&self) -> WaitId {
        WaitId::new(self.made)
    }

    pub(super) fn any(&self, test: impl Fn(&WaitKind) -> bool) -> bool {
        self.all().any(|wait| test(&wait.kind))
    }

    pub(super) fn ids(&self, test: impl Fn(&WaitKind) -> bool) -> impl Iterator<Item = WaitId> {
        self.open
            .iter()
            .filter(move |(_, wait)| test(&wait.kind))
            .map(|(id, _)| *id)
    }

    pub(super) fn next_id(&mut self) -> WaitId {
        self.made += 1;
        self.newest()
    }

    pub(super) fn add(&mut self, id: WaitId, wait: Wait) {
        let earlier = self.open.insert(id, wait);
        assert!(earlier.is_none(), "a wait begins once");
    }

    pub(super) fn remove(&mut self, id: WaitId) {
        self.open.remove(&id);
    }
}
