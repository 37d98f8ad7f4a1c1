//! Tasks that may not get to their end.

use std::cell::RefCell;
use std::panic::Location;
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex};

use super::Task;
use crate::core::{Allowance, Event, WaitKind, Who};
use crate::diagnosis::name_of;
use crate::harness::lock;
use crate::ids::TaskId;
use crate::injection::Injected;
use crate::report::Fault;

/// What moves a task's result into each `Option` that has been put around it, the innermost first.
/// They run when the task's future is dropped, whether or not it has finished.
///
/// They stay on the test's thread, so that a `Task<T>` is `Send` whenever `T` is.
#[derive(Default)]
struct Moves(RefCell<Vec<Box<dyn FnOnce()>>>);

#[derive(Clone, Default)]
pub(super) struct Forwards(Rc<Moves>);

thread_local! {
    static LIVE: RefCell<Vec<(TaskId, Weak<Moves>)>> = const { RefCell::new(Vec::new()) };
}

impl Drop for Moves {
    fn drop(&mut self) {
        for forward in self.0.take() {
            forward();
        }
    }
}

impl Forwards {
    pub fn register(self, task: TaskId) {
        LIVE.with_borrow_mut(|live| {
            live.retain(|(_, moves)| moves.strong_count() > 0);
            live.push((task, Rc::downgrade(&self.0)));
        });
    }

    fn add(task: TaskId, forward: impl FnOnce() + 'static) {
        let moves = LIVE.with_borrow(|live| live.iter().rfind(|(id, _)| *id == task)?.1.upgrade());
        match moves {
            Some(moves) => moves.0.borrow_mut().push(Box::new(forward)),
            None => forward(),
        }
    }
}

impl<T: 'static> Task<T> {
    /// Has `explore` drop the task's future, as a server drops the handler of a client that hangs
    /// up. Its pool and the tasks that it has spawned live on. The result is then `None`.
    ///
    /// ```test_harness
    /// use race_runtime::prelude::*;
    ///
    /// #[race_test(explore, schema = "CREATE TABLE visits (n int)")]
    /// async fn a_request_may_be_dropped(race: Race) {
    ///     let visit = sqlx::query("INSERT INTO visits VALUES (1)");
    ///     let request = race.spawn("request", async |db| visit.execute(&db).await.is_ok());
    ///     race.sometimes("cancelled", request.may_be_cancelled().await.is_none());
    /// }
    /// ```
    #[track_caller]
    pub fn may_be_cancelled(self) -> Task<Option<T>> {
        self.may(Injected::Cancel)
    }

    /// Has `explore` crash the task's actor while the task runs, as [`crash`](crate::Actor::crash)
    /// does: nothing more is sent, not even by a destructor. The result is then `None`.
    #[track_caller]
    pub fn may_crash(self) -> Task<Option<T>> {
        self.may(Injected::Crash)
    }

    #[track_caller]
    fn may(self, kind: Injected) -> Task<Option<T>> {
        let Self {
            id,
            hub,
            result: inner,
            ended,
        } = self;
        let place = Location::caller();
        if !hub.is_on_test_thread() {
            let what = format!("`{}` works only on the test's own thread", kind.method());
            hub.abort(Fault::misuse(what, "Call it where the task is spawned.").at(place));
        }
        let actor = hub.run().actors().task(id).actor();
        hub.handle(Event::Allowed(Allowance {
            kind,
            actor,
            task: Some(id),
            place,
        }));
        let result = Arc::new(Mutex::new(Some(None)));
        let outer = result.clone();
        let own_hub = hub.clone();
        Forwards::add(id, move || {
            if own_hub.run().struck_by(id) != Some(kind) {
                *lock(&outer) = Some(lock(&inner).take());
            }
        });
        Task {
            id,
            hub,
            result,
            ended,
        }
    }
}

impl<T> Task<T> {
    /// Drops the task's future where it is, as at a pause. Its pool and the tasks that it has
    /// spawned live on, and a statement that it has sent still runs. Fails the test if the task has
    /// already ended.
    #[track_caller]
    pub fn cancel(self) -> impl Future<Output = ()> + use<T> {
        let Self { id, hub, .. } = self;
        let place = Location::caller();
        async move {
            let name = name_of(&hub.run(), &Who::Task(id));
            let end = hub.run().actors().task(id).end().cloned();
            if let Some(end) = end {
                let fault = Fault::expectation(format!("{name} cannot be cancelled: it {end}"));
                let advice = "Stop it first, with a pause, a gate or a stub.";
                hub.abort(fault.advise(advice).at(place));
            }
            hub.handle(Event::Cancelled { task: id });
            let kind = WaitKind::Event(format!("for {name} to be dropped"));
            hub.wait_for(kind, move |run| run.actors().task(id).end().is_some())
                .await;
            // By then what its destructors have spawned has started.
            hub.quiet().await;
        }
    }
}
