//! The one way that anything in a test waits: for a condition on the run's state.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::{Sight, Stage, State, TaskId, current};
use crate::harness::Fnv;
use crate::report::Fault;

/// What a wait needs from the supervisor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Watch {
    Nothing,
    /// To hear of each step that ends.
    Steps,
    /// To be told what the server and the runtime are doing.
    Sight,
}

/// What a wait is, for reports.
#[derive(Clone)]
pub(crate) enum Doing {
    /// The application is stopped at this gate.
    Gate(Arc<str>),
    /// The application waits for this stub's answer.
    Stub(Arc<str>),
    /// The test waits for this.
    Expecting(String),
    Pause(usize),
    Other,
}

pub(crate) struct Waiter {
    pub waker: Waker,
    pub task: Option<TaskId>,
    pub doing: Doing,
    pub watch: Watch,
    pub place: &'static Location<'static>,
}

impl Waiter {
    pub(super) fn follows_steps(&self) -> bool {
        self.watch == Watch::Steps
    }
}

/// Gives the result, or the failure, once there is one. The sight, if any, was taken since the wait began.
type Check<T> = Box<dyn FnMut(&mut State, Option<&Sight>) -> Result<Option<T>, Fault> + Send + Sync>;

/// Something that a test waits for. It is cancel-safe, and borrows nothing. If it can no longer happen, the test fails.
#[must_use = "nothing is waited for until this is awaited"]
pub struct Waiting<T> {
    stage: Arc<Stage>,
    check: Check<T>,
    doing: Doing,
    watch: Watch,
    place: &'static Location<'static>,
    id: Option<u64>,
}

impl Stage {
    #[track_caller]
    pub fn wait<T>(
        self: &Arc<Self>,
        doing: Doing,
        watch: Watch,
        check: impl FnMut(&mut State, Option<&Sight>) -> Result<Option<T>, Fault> + Send + Sync + 'static,
    ) -> Waiting<T> {
        Waiting { stage: self.clone(), check: Box::new(check), doing, watch, place: Location::caller(), id: None }
    }

    /// Waits for a condition that cannot fail.
    #[track_caller]
    pub fn wait_for(
        self: &Arc<Self>,
        doing: Doing,
        mut met: impl FnMut(&mut State) -> bool + Send + Sync + 'static,
    ) -> Waiting<()> {
        self.wait(doing, Watch::Nothing, move |state, _| Ok(met(state).then_some(())))
    }
}

/// Leaves the scheduler's queue if its task is cancelled.
struct Queued<'a>(&'a Stage, u64);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.state().turns.retain(|turn| turn.id != self.1);
    }
}

impl Stage {
    /// Makes what the current task does next a step, if there is a scheduler.
    pub async fn take_turn(self: &Arc<Self>, name: Arc<str>) {
        let actor = self.calling_actor();
        let turn = self.state().ask_for_turn(actor, None, &name, Fnv::default());
        if let Some(turn) = turn {
            let _queued = Queued(self, turn);
            self.wait_for(Doing::Other, move |state| state.has_turn(turn)).await;
        }
    }
}

impl<T> Waiting<T> {
    pub(crate) fn at(mut self, place: &'static Location<'static>) -> Self {
        self.place = place;
        self
    }
}

impl<T> Future for Waiting<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let this = self.get_mut();
        let mut state = this.stage.state();
        let sight = Some(state.sight.clone()).filter(|sight| this.id.is_some_and(|id| sight.asked >= id));
        let checked = (this.check)(&mut state, sight.as_deref());
        if matches!(checked, Ok(None)) {
            if this.id.is_none() {
                this.id = Some(state.next_serial());
                // Somebody may be waiting for this task to stop here.
                if matches!(this.doing, Doing::Gate(_) | Doing::Stub(_)) { state.notify() } else { state.touch() }
            }
            let (task, waker) = (current(&this.stage).map(|current| current.task), cx.waker().clone());
            let waiter = Waiter { waker, task, doing: this.doing.clone(), watch: this.watch, place: this.place };
            state.waiters.extend(this.id.map(|id| (id, waiter)));
            return Poll::Pending;
        }
        if this.id.take().and_then(|id| state.waiters.remove(&id)).is_some() {
            state.touch();
        }
        drop(state);
        match checked {
            Ok(value) => value.map_or(Poll::Pending, Poll::Ready),
            Err(fault) => this.stage.abort(fault.at(this.place)),
        }
    }
}

impl<T> std::fmt::Debug for Waiting<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Waiting").field(self.place).finish()
    }
}

impl<T> Drop for Waiting<T> {
    fn drop(&mut self) {
        self.id.and_then(|id| self.stage.state().waiters.remove(&id));
    }
}
