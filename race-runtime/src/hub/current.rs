//! Whose code this thread is running.

use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::Hub;
use crate::core::{Run, Who};
use crate::ids::{ActorId, RuntimeId, TaskId};
use crate::report::Fault;

/// One of a run's runtimes, as the code on it knows it.
pub(crate) struct RuntimeTag {
    /// The address of its hub, which tells one run from another.
    hub: usize,
    pub runtime: RuntimeId,
    /// Whose helpers the tasks are that are spawned on it. On the body's runtime they are nobody's.
    pub actor: ActorId,
    is_shut_out: AtomicBool,
    /// The first panic of a helper that the executor has not taken, without the name of its actor.
    pub helper_panic: Mutex<Option<Fault>>,
}

#[derive(Clone)]
pub(crate) struct Current {
    pub tag: Arc<RuntimeTag>,
    /// `None` in a helper.
    pub task: Option<TaskId>,
    /// Inside the check of an `until`.
    pub is_checking: bool,
}

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
    static DEFERRED: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// Tells one living thread from another. It is asked for at every event, and std's id is slow in a
/// debug build.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ThreadKey(usize);

impl ThreadKey {
    pub fn current() -> Self {
        thread_local! {
            static PLACE: u8 = const { 0 };
        }
        Self(PLACE.with(|place| std::ptr::from_ref(place).addr()))
    }

    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

impl RuntimeTag {
    pub fn new(hub: &Hub, runtime: RuntimeId, actor: ActorId) -> Arc<Self> {
        let hub = std::ptr::from_ref(hub).addr();
        Arc::new(Self {
            hub,
            runtime,
            actor,
            is_shut_out: AtomicBool::new(false),
            helper_panic: Mutex::default(),
        })
    }

    /// Its actor has crashed or the run is over, so what is still on it must send nothing.
    pub fn shut_out(&self) {
        self.is_shut_out.store(true, Ordering::Relaxed);
    }

    pub fn is_shut_out(&self) -> bool {
        self.is_shut_out.load(Ordering::Relaxed)
    }
}

/// Puts back what the thread was running before.
struct Restore(Option<Current>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Current {
    pub fn new(tag: &Arc<RuntimeTag>, task: Option<TaskId>) -> Self {
        Self {
            tag: tag.clone(),
            task,
            is_checking: false,
        }
    }

    /// Of whichever run.
    pub fn get() -> Option<Self> {
        CURRENT
            .try_with(|current| current.borrow().clone())
            .ok()
            .flatten()
    }

    /// Makes this what the thread is running, until the result is dropped.
    pub fn enter(self) -> impl Drop {
        Restore(CURRENT.replace(Some(self)))
    }

    /// Makes this what the thread is running, for the rest of its life.
    pub fn adopt_thread(self) {
        CURRENT.set(Some(self));
    }
}

impl Hub {
    /// What this thread is running, if that is part of this run.
    pub fn current(&self) -> Option<Current> {
        Current::get().filter(|current| current.tag.hub == std::ptr::from_ref(self).addr())
    }

    /// Whose code is running on this thread, as far as that is known.
    pub fn caller(&self, run: &Run) -> Who {
        match self.current() {
            Some(Current {
                task: Some(task), ..
            }) => Who::Task(task),
            Some(Current { tag, .. }) if tag.actor != ActorId::NOBODY => Who::Actor(tag.actor),
            _ => tokio::task::try_id()
                .and_then(|task| run.actors().borrower(task))
                .map_or(Who::Anyone, Who::Actor),
        }
    }

    pub fn calling_actor(&self, run: &Run) -> ActorId {
        run.actor_of(&self.caller(run)).unwrap_or(ActorId::NOBODY)
    }
}

/// Drops `value` when the current task's poll is over. If the task is failing, the run has recorded
/// that by then.
pub(crate) fn defer_drop(value: impl Any) {
    if Current::get().is_some_and(|current| current.task.is_some()) {
        DEFERRED.with_borrow_mut(|deferred| deferred.push(Box::new(value)));
    }
}

pub(crate) fn drop_deferred() {
    drop(DEFERRED.take());
}

/// Runs `check` with its statements left out of the run's steps.
pub(crate) async fn checking<T>(check: impl Future<Output = T>) -> T {
    let mut check = std::pin::pin!(check);
    std::future::poll_fn(|cx| {
        let _entered = Current::get().map(|current| {
            Current {
                is_checking: true,
                ..current
            }
            .enter()
        });
        check.as_mut().poll(cx)
    })
    .await
}
