//! The one way that anything in a test waits: for a condition on the run's state.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{Hub, Locked};
use crate::core::{CallAnswer, Event, Observed, Place, Run, WaitKind};
use crate::ids::{TurnId, WaitId};
use crate::report::Fault;
use crate::search::Stage;
use crate::sys::waker::uncounted_copy;

/// Gives the result, or the failure, once there is one.
type Check<T> = Box<dyn FnMut(&Run, &Observed) -> Result<Option<T>, Fault> + Send + Sync>;

/// Something that a test waits for. It is cancel-safe, and borrows nothing. If it can no longer
/// happen, the test fails.
#[must_use = "nothing is waited for until this is awaited"]
pub struct Waiting<T> {
    hub: Arc<Hub>,
    check: Check<T>,
    kind: WaitKind,
    place: Place,
    /// While the run knows of the wait.
    id: Option<WaitId>,
    on_success: Option<Box<Event>>,
}

/// Leaves the scheduler's queue if its task is cancelled.
struct Queued<'a> {
    hub: &'a Hub,
    turn: TurnId,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut run = self.hub.run();
        if run.turns().get(self.turn).is_some() {
            run.handle(Event::TurnWithdrawn { turn: self.turn });
        }
    }
}

impl Hub {
    #[track_caller]
    pub fn wait<T>(
        self: &Arc<Self>,
        kind: WaitKind,
        check: impl FnMut(&Run, &Observed) -> Result<Option<T>, Fault> + Send + Sync + 'static,
    ) -> Waiting<T> {
        Waiting {
            hub: self.clone(),
            check: Box::new(check),
            kind,
            place: Location::caller(),
            id: None,
            on_success: None,
        }
    }

    /// Waits for a condition that cannot fail.
    #[track_caller]
    pub fn wait_for(
        self: &Arc<Self>,
        kind: WaitKind,
        mut is_met: impl FnMut(&Run) -> bool + Send + Sync + 'static,
    ) -> Waiting<()> {
        self.wait(kind, move |run, _| Ok(is_met(run).then_some(())))
    }

    /// Waits until nothing on the test's thread has anything to do.
    pub fn quiet(self: &Arc<Self>) -> Waiting<()> {
        self.wait(WaitKind::Quiet, |run, observed| {
            Ok((observed.is_quiet() || run.is_over()).then_some(()))
        })
    }

    /// Makes what the current task does next a step, if there is a scheduler.
    pub async fn take_turn(self: &Arc<Self>, name: Arc<str>, stage: Stage) -> Option<TurnId> {
        let turn = self
            .run()
            .change(|run| run.ask_for_turn(&self.caller(run), name, stage))?;
        self.wait_for_turn(turn).await;
        Some(turn)
    }

    /// A stub has the answer for the call that had `turn`. Returns when its caller may have it.
    pub async fn pass_answer(self: &Arc<Self>, turn: TurnId) {
        let held = self.run().change(|run| run.pass_call_answer(turn));
        match held {
            Some(CallAnswer::Held(turn)) => self.wait_for_turn(turn).await,
            // By then a task that is to be dropped has been.
            Some(CallAnswer::Struck) => self.quiet().await,
            None => {}
        }
    }

    async fn wait_for_turn(self: &Arc<Self>, turn: TurnId) {
        let _queued = Queued { hub: self, turn };
        self.wait_for(WaitKind::Turn, move |run| run.turns().get(turn).is_none())
            .await;
    }
}

impl<T> Waiting<T> {
    pub(crate) fn at(mut self, place: Place) -> Self {
        self.place = place;
        self
    }

    /// Has the run told of `event` when the wait ends well.
    pub(crate) fn then_tell(mut self, event: Event) -> Self {
        self.on_success = Some(Box::new(event));
        self
    }
}

impl Locked<'_> {
    fn begin_wait(&mut self, hub: &Hub, kind: &WaitKind, place: Place) -> WaitId {
        let wait = self.change(Run::next_wait);
        let task = hub.current().and_then(|current| current.task);
        let actor = hub.calling_actor(self);
        self.handle(Event::WaitBegan {
            wait,
            task,
            actor,
            kind: kind.clone(),
            place,
        });
        wait
    }

    fn end_wait(&mut self, wait: WaitId) {
        self.state.wakers.remove(&wait);
        self.handle(Event::WaitEnded { wait });
    }
}

impl<T> Future for Waiting<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let this = self.get_mut();
        let mut run = this.hub.run();
        let Some(result) = (this.check)(&run, &run.observed(this.id)).transpose() else {
            let id = *this
                .id
                .get_or_insert_with(|| run.begin_wait(&this.hub, &this.kind, this.place));
            // The run knows of this wait, so it is not among the task's ways of being woken from
            // outside.
            run.state.wakers.insert(id, uncounted_copy(cx.waker()));
            return Poll::Pending;
        };
        if let Some(id) = this.id.take() {
            run.end_wait(id);
        }
        match result {
            Ok(value) => {
                if let Some(event) = this.on_success.take() {
                    run.handle(*event);
                }
                Poll::Ready(value)
            }
            Err(fault) => {
                drop(run);
                this.hub.abort(fault.at(this.place))
            }
        }
    }
}

impl<T> fmt::Debug for Waiting<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Waiting").field(self.place).finish()
    }
}

impl<T> Drop for Waiting<T> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.hub.run().end_wait(id);
        }
    }
}
