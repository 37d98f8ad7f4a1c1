//! An actor's work, running on the test's thread.

use std::fmt::{self, Debug};
use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::Context;
use crate::harness::lock;
use crate::report::{Fault, bounded_debug};
use crate::stage::{Doing, End, Phase, TaskId, Tracked, Waiting, Watch};
use crate::timeline::ActorId;

/// A running piece of an actor's work. Await it for its result; it runs, and is awaited at the end, even if dropped.
pub struct Task<T> {
    pub(super) id: TaskId,
    result: Arc<Mutex<Option<T>>>,
    ended: Waiting<()>,
}

pub(super) fn describe(result: &dyn Debug) -> String {
    bounded_debug(result, 400)
}

impl<T: Debug + 'static> Task<T> {
    #[track_caller]
    pub(super) fn spawn(context: &Context, actor: ActorId, work: LocalBoxFuture<'static, T>) -> Self {
        let result = Arc::new(Mutex::new(None));
        let slot = result.clone();
        let work = work.map(move |value| Ok(describe(lock(&slot).insert(value))));
        let id = start(context, actor, false, Box::pin(work));
        Self { id, result, ended: ended(context, actor, id) }
    }
}

#[track_caller]
pub(super) fn background(context: &Context, actor: ActorId, work: LocalBoxFuture<'static, String>) {
    let (stage, place) = (context.stage.clone(), Location::caller());
    let work = work.map(move |result| {
        let state = stage.state();
        if state.phase != Phase::Body {
            return Ok(result);
        }
        let what = format!("the background work of `{}` ended before the test did: {result}", state.actors[actor].name);
        Err(Fault::expectation(what)
            .advise("Background work must run until it is cancelled. For work that ends, use `spawn`.")
            .at(place))
    });
    start(context, actor, true, Box::pin(work));
}

#[track_caller]
fn start(
    context: &Context,
    actor: ActorId,
    background: bool,
    work: LocalBoxFuture<'static, Result<String, Fault>>,
) -> TaskId {
    let stage = &context.stage;
    if std::thread::current().id() != context.thread {
        let fix =
            "Call it from the test's body or from an actor's task. Other threads can use the actor's pool or URL.";
        stage.abort(
            Fault::misuse("`spawn` and `background` work only on the test's own thread", fix).at(Location::caller()),
        );
    }
    let mut state = stage.state();
    // From its second task on, an actor's connections are told apart. Those in use by now are its first task's.
    if let [first] = state.actors[actor].tasks[..] {
        let in_use = state.conns.values_mut().filter(|conn| conn.home == actor && !conn.external && conn.is_in_use());
        in_use.for_each(|conn| conn.owner.task = Some(first));
    }
    let (id, waits) = (state.add_task(actor, background), (state.holds_starts && !background).then(|| stage.clone()));
    drop(state);
    let work = match waits {
        Some(stage) => Box::pin(async move { stage.take_turn("start".into()).then(|()| work).await }),
        None => work,
    };
    tokio::task::spawn_local(Tracked::new(stage, id, work));
    id
}

#[track_caller]
fn ended(context: &Context, actor: ActorId, id: TaskId) -> Waiting<()> {
    let name = context.stage.state().actors[actor].name.clone();
    context.stage.wait(
        Doing::Expecting(format!("for `{name}` to finish")),
        Watch::Nothing,
        move |state, _| match &state.tasks[id].end {
            Some(End::Cancelled | End::Failed) => Err(Fault::misuse(
                format!("`{name}` was cancelled, so it has no result"),
                "Do not await a task after its actor's crash.",
            )),
            Some(End::Finished(_)) => {
                state.tasks[id].was_awaited = true;
                Ok(Some(()))
            }
            None => Ok(None),
        },
    )
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<T> {
        self.ended.poll_unpin(cx).map(|()| lock(&self.result).take().expect("a task gives its result only once"))
    }
}

impl<T> Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
