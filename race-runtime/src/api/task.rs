//! An actor's work, running on the test's thread.

mod faults;

use std::fmt::{self, Debug};
use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::Context;
use crate::core::{Event, Phase, TaskKind, WaitKind};
use crate::exec::{self, NewTask, Work};
use crate::harness::{fingerprint, lock};
use crate::hub::{Hub, Waiting};
use crate::ids::{ActorId, TaskId};
use crate::report::{Fault, bounded_debug, without_backtrace};
use crate::search::Stage;
use crate::timeline::End;

/// A running piece of an actor's work. Await it for its result; it runs, and is awaited at the end,
/// even if dropped.
pub struct Task<T> {
    pub(super) id: TaskId,
    hub: Arc<Hub>,
    result: Arc<Mutex<Option<T>>>,
    ended: Waiting<()>,
}

pub(super) fn describe(result: &dyn Debug) -> String {
    bounded_debug(result, 2000)
}

/// The value as it is compared with that of another run, if it is going to be.
pub(super) fn compared_text(hub: &Hub, value: &dyn Debug) -> Option<String> {
    const MAX_BYTES: usize = 16 << 20;
    let is_compared = hub.run().has_outcome();
    is_compared.then(|| without_backtrace(&bounded_debug(value, MAX_BYTES)).into())
}

/// The same for tasks that run the same closure.
pub(super) fn code_of<Work: 'static>(_: &Work) -> u64 {
    fingerprint(std::any::TypeId::of::<Work>())
}

impl<T: Debug + 'static> Task<T> {
    #[track_caller]
    pub(super) fn spawn(
        context: &Context,
        actor: ActorId,
        code: u64,
        work: LocalBoxFuture<'static, T>,
    ) -> Self {
        let result = Arc::new(Mutex::new(None));
        let slot = result.clone();
        let forwards = faults::Forwards::default();
        let own = forwards.clone();
        let hub = context.hub.clone();
        let work = async move {
            let _forwards = own;
            let value = work.await;
            if let Some(text) = compared_text(&hub, &value) {
                let task = hub.current().and_then(|current| current.task);
                let task = task.expect("a task is being polled");
                hub.run().change(|run| run.note_result(task, text));
            }
            Ok(describe(lock(&slot).insert(value)))
        };
        let id = start(context, actor, TaskKind::Foreground, code, Box::pin(work));
        forwards.register(id);
        Self {
            id,
            hub: context.hub.clone(),
            result,
            ended: ended(context, actor, id),
        }
    }
}

#[track_caller]
pub(super) fn background(
    context: &Context,
    actor: ActorId,
    code: u64,
    work: LocalBoxFuture<'static, String>,
) {
    let hub = context.hub.clone();
    let place = Location::caller();
    let work = work.map(move |result| {
        let run = hub.run();
        if run.phase() != Phase::Body {
            return Ok(result);
        }
        let what = format!(
            "the background work of `{}` ended before the test did: {result}",
            run.actors().get(actor).name()
        );
        Err(Fault::expectation(what)
            .advise(
                "Background work must run until it is cancelled. For work that ends, use `spawn`.",
            )
            .at(place))
    });
    start(context, actor, TaskKind::Background, code, Box::pin(work));
}

#[track_caller]
fn start(
    context: &Context,
    actor: ActorId,
    kind: TaskKind,
    code: u64,
    mut work: Work<'static>,
) -> TaskId {
    let hub = &context.hub;
    if !hub.is_on_test_thread() || hub.current().is_none() {
        let fix = "Call it from the test's body or from an actor's task. Other threads can use \
             the actor's pool or URL.";
        hub.abort(
            Fault::misuse(
                "`spawn` and `background` work only on the test's own thread",
                fix,
            )
            .at(Location::caller()),
        );
    }
    let mut run = hub.run();
    let id = run.change(|run| run.add_task(actor, kind));
    if kind == TaskKind::Foreground && run.holds_starts() {
        let hub = hub.clone();
        work = Box::pin(async move {
            hub.take_turn("start".into(), Stage::Mark)
                .then(|_| work)
                .await
        });
    }
    exec::spawn(NewTask { id, code, work });
    id
}

#[track_caller]
fn ended(context: &Context, actor: ActorId, task: TaskId) -> Waiting<()> {
    let name = context.name_of(actor);
    let kind = WaitKind::Event(format!("for `{name}` to finish"));
    let ended = context
        .hub
        .wait(kind, move |run, _| match run.actors().task(task).end() {
            Some(End::Cancelled) if run.may_be_struck(task) => Ok(Some(())),
            Some(End::Cancelled | End::Failed) => Err(Fault::misuse(
                format!("`{name}` was cancelled, so it has no result"),
                "Do not await a task after its actor's crash.",
            )),
            Some(End::Finished(_)) => Ok(Some(())),
            None => Ok(None),
        });
    ended.then_tell(Event::ResultTaken { task })
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<T> {
        self.ended.poll_unpin(cx).map(|()| {
            lock(&self.result)
                .take()
                .expect("a task gives its result only once")
        })
    }
}

impl<T> Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
