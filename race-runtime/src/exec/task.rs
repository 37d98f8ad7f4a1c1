//! The body and the actors' tasks, polled so that the run knows whose code is running and what can
//! wake it.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;

use super::timer_origin::is_timer;
use super::{panics, sources};
use crate::core::{Event, TaskState};
use crate::harness::fingerprint;
use crate::hub::{Current, Hub, RuntimeTag, ThreadKey, drop_deferred};
use crate::ids::TaskId;
use crate::report::Fault;
use crate::sys::poll::Bell;
use crate::sys::waker::{Copies, Origin};
use crate::timeline::End;

/// A task's future. It gives the text of its result, or the failure that it is.
pub(crate) type Work<'a> = LocalBoxFuture<'a, Result<String, Fault>>;

/// A task that has yet to be given a runtime.
pub(crate) struct NewTask<'a> {
    pub id: TaskId,
    /// The same for tasks with the same code.
    pub code: u64,
    pub work: Work<'a>,
}

thread_local! {
    static NEW_TASKS: RefCell<Vec<NewTask<'static>>> = const { RefCell::new(Vec::new()) };
}

/// Hands a task to the executor of this thread.
pub(crate) fn spawn(task: NewTask<'static>) {
    NEW_TASKS.with_borrow_mut(|tasks| tasks.push(task));
}

pub(super) fn take_new() -> Vec<NewTask<'static>> {
    NEW_TASKS.take()
}

/// Tells the executor that something must be polled.
pub(super) struct Flag {
    is_raised: AtomicBool,
    /// It was raised by a thread that is none of the run's.
    is_from_outside: AtomicBool,
    test_thread: ThreadKey,
    bell: Arc<Bell>,
}

/// The waker for all that a task waits for, other than the run's own waits.
struct Unseen(Arc<Flag>);

impl Flag {
    pub fn raised(hub: &Hub) -> Arc<Self> {
        Arc::new(Self {
            is_raised: AtomicBool::new(true),
            is_from_outside: AtomicBool::new(false),
            test_thread: ThreadKey::current(),
            bell: hub.bell.clone(),
        })
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::SeqCst)
    }

    /// Says whether it was raised.
    pub fn lower(&self) -> bool {
        self.is_raised.swap(false, Ordering::SeqCst)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_raised.swap(true, Ordering::SeqCst) && !self.test_thread.is_current() {
            self.bell.ring();
        }
    }
}

impl Wake for Unseen {
    fn wake(self: Arc<Self>) {
        // The run sees the threads of `spawn_blocking` at work, so they cannot surprise it.
        if !self.0.test_thread.is_current() && Current::get().is_none() {
            self.0.is_from_outside.store(true, Ordering::SeqCst);
        }
        self.0.wake_by_ref();
    }
}

pub(super) struct Task<'a> {
    pub id: TaskId,
    code: u64,
    /// `None` once it has ended.
    work: Option<Work<'a>>,
    flag: Arc<Flag>,
    unseen: Waker,
    /// The copies of the waker of its latest poll.
    copies: Option<Arc<Copies>>,
    polls: u64,
}

/// What a poll needs to know about its runtime.
#[derive(Clone, Copy)]
pub(super) struct Setting<'s> {
    pub hub: &'s Hub,
    pub tag: &'s Arc<RuntimeTag>,
    /// The runtime's clock is paused, so it matters where the task waits.
    pub tracks_sites: bool,
    /// What has woken the task came from outside the run.
    pub is_stirred: bool,
}

impl<'a> Task<'a> {
    pub fn new(new: NewTask<'a>, hub: &Hub) -> Self {
        let flag = Flag::raised(hub);
        let unseen = Arc::new(Unseen(flag.clone())).into();
        Self {
            id: new.id,
            code: new.code,
            work: Some(new.work),
            flag,
            unseen,
            copies: None,
            polls: 0,
        }
    }

    pub fn is_woken(&self) -> bool {
        self.flag.is_raised()
    }

    pub fn has_ended(&self) -> bool {
        self.work.is_none()
    }

    /// How many things other than the run's own waits could wake it.
    pub fn wakers(&self) -> usize {
        self.copies.as_ref().map_or(0, |copies| copies.count())
    }

    /// Where each of those was left.
    pub fn origins(&self) -> Vec<Origin> {
        let copies = self.copies.as_ref();
        copies.map_or(Vec::new(), |copies| copies.origins())
    }

    pub fn state(&self) -> TaskState {
        let mut origins = self.origins();
        origins.sort_unstable_by_key(|origin| Reverse(origin.depth));
        let hash = |origin: &Origin| fingerprint((self.code, origin));
        TaskState {
            id: self.id,
            polls: self.polls,
            wakers: origins.len(),
            timers: origins
                .iter()
                .filter(|origin| is_timer(origin))
                .map(hash)
                .collect(),
            site: origins.iter().map(hash).fold(0, u64::wrapping_add),
        }
    }

    /// Polls it if it has been woken. Says whether it had been.
    pub fn poll(&mut self, setting: Setting) -> bool {
        if self.has_ended() || !self.flag.lower() {
            return false;
        }
        let is_from_outside =
            self.flag.is_from_outside.swap(false, Ordering::SeqCst) || setting.is_stirred;
        if is_from_outside && setting.tracks_sites {
            setting.hub.handle(Event::WokenFromOutside {
                task: self.id,
                polls: self.polls,
            });
        }
        self.polls += 1;
        sources::catch_up();
        self.run(setting, |task| {
            let (copies, waker) = Copies::start(
                task.flag.clone().into(),
                task.unseen.clone(),
                setting.tracks_sites,
            );
            task.copies = Some(copies);
            let mut work = task.work.take().expect("the task has not ended");
            let polled = work.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_pending() {
                task.work = Some(work);
            }
            polled.map_ok(End::Finished)
        });
        true
    }

    pub fn cancel(&mut self, setting: Setting) {
        self.run(setting, |task| {
            task.work = None;
            Poll::Ready(Ok(End::Cancelled))
        });
    }

    /// Runs the user's code. Dropping a future is such code too, and may panic.
    fn run(&mut self, setting: Setting, code: impl FnOnce(&mut Self) -> Poll<Result<End, Fault>>) {
        let entered = Current::new(setting.tag, Some(self.id)).enter();
        let caught = panic::catch_unwind(AssertUnwindSafe(|| code(self)));
        drop(entered);
        match caught {
            Ok(Poll::Pending) => {}
            Ok(Poll::Ready(Ok(end))) => setting.hub.handle(Event::TaskEnded { task: self.id, end }),
            Ok(Poll::Ready(Err(fault))) => self.fail(setting.hub, fault),
            Err(payload) => self.fail(
                setting.hub,
                panics::of_task(&self.subject(setting.hub), &*payload),
            ),
        }
        drop_deferred();
    }

    fn fail(&self, hub: &Hub, fault: Fault) {
        let mut run = hub.run();
        run.handle(Event::TaskEnded {
            task: self.id,
            end: End::Failed,
        });
        run.handle(Event::Failed(fault));
    }

    fn subject(&self, hub: &Hub) -> String {
        if self.id == TaskId::BODY {
            return "the test".into();
        }
        let run = hub.run();
        format!(
            "`{}`",
            run.actors().get(run.actors().task(self.id).actor()).name()
        )
    }
}
