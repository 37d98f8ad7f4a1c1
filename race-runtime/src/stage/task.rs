//! The body and the actors' tasks, polled so that the run knows whose code is running and what can wake it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;

use super::{BODY, Stage, State};
use crate::report::{Blame, Fault};
use crate::timeline::ActorId;

pub(crate) type TaskId = usize;

#[derive(Default)]
pub(crate) struct Task {
    pub actor: ActorId,
    pub background: bool,
    pub end: Option<End>,
    /// Its result has been taken.
    pub was_awaited: bool,
    /// The server's message, if it ended because a statement failed.
    pub sql_error: Option<String>,
    cancelled: bool,
    /// The waker of its latest poll. Each copy that exists elsewhere is something that it waits for.
    waker: Option<Arc<TaskWaker>>,
}

pub(crate) enum End {
    /// With the text of its result, if it has one.
    Finished(String),
    Cancelled,
    Failed,
}

impl End {
    /// The text of its result, if that is an `Err`.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Finished(result) if result.starts_with("Err(") => Some(result),
            _ => None,
        }
    }
}

/// As the timeline says it.
impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished(result) if result.is_empty() => f.write_str("finished"),
            Self::Finished(result) => write!(f, "finished: {result}"),
            Self::Cancelled => f.write_str("is cancelled"),
            Self::Failed => f.write_str("fails"),
        }
    }
}

struct TaskWaker {
    inner: Waker,
    woken: Arc<AtomicBool>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Release);
        self.inner.wake_by_ref();
    }
}

impl Task {
    pub fn forget_waker(&mut self) {
        self.waker = None;
    }

    /// Whether it has been polled since it was last woken, so that it does wait for what it seems to.
    pub fn is_asleep(&self) -> bool {
        self.waker.as_ref().is_some_and(|waker| !waker.woken.load(Ordering::Acquire))
    }

    pub fn cancel(&mut self) {
        self.cancelled = true;
        if let Some(waker) = &self.waker {
            waker.wake_by_ref();
        }
    }
}

impl State {
    pub fn add_task(&mut self, actor: ActorId, background: bool) -> TaskId {
        let id = self.tasks.len();
        self.tasks.push(Task { actor, background, ..Task::default() });
        self.actors[actor].tasks.push(id);
        self.holding |= self.will_hold && id != BODY;
        self.touch();
        id
    }

    /// Gives up on a task that has not ended.
    pub fn cut_short(&mut self, task: TaskId) {
        let task = &mut self.tasks[task];
        if task.end.is_none() {
            self.unfinished.extend((!task.background).then_some(task.actor));
            task.cancel();
        }
    }

    /// How many things besides the run's own waits could wake the task: timers, channels, sockets.
    pub(super) fn loose_ends(&self, task: TaskId) -> usize {
        match &self.tasks[task].waker {
            Some(waker) if self.tasks[task].is_asleep() => {
                let own = self.waiters.values().filter(|waiter| waiter.waker.data() == Arc::as_ptr(waker).cast());
                (Arc::strong_count(waker) - 1).saturating_sub(own.count())
            }
            _ => usize::MAX,
        }
    }
}

/// The task that this thread is polling.
#[derive(Clone, Copy)]
pub(crate) struct Current {
    stage: *const Stage,
    pub task: TaskId,
    /// Inside `until`'s check.
    pub quiet: bool,
}

thread_local! {
    static CURRENT: Cell<Option<Current>> = const { Cell::new(None) };
    static DEFERRED: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
    static PANICKED_AT: Cell<Option<String>> = const { Cell::new(None) };
}

pub(crate) fn current(stage: &Stage) -> Option<Current> {
    CURRENT.get().filter(|current| std::ptr::eq(current.stage, stage))
}

/// Drops `value` when the current poll is over. If the task is failing, the run has recorded that by then.
pub(crate) fn defer_drop(value: impl Any) {
    if CURRENT.get().is_some() {
        DEFERRED.with_borrow_mut(|deferred| deferred.push(Box::new(value)));
    }
}

/// Runs `work` with its statements left out of the run's steps.
pub(crate) async fn quietly<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|cx| {
        let outer = CURRENT.replace(CURRENT.get().map(|current| Current { quiet: true, ..current }));
        let poll = work.as_mut().poll(cx);
        CURRENT.set(outer);
        poll
    })
    .await
}

/// The report tells of a task's panic, so the hook only notes where it was.
fn listen_for_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CURRENT.get().is_none() || crate::settings::is_tracing() {
                usual(info);
            }
            if CURRENT.get().is_some() {
                PANICKED_AT.set(info.location().map(|place| format!("{}:{}", place.file(), place.line())));
            }
        }));
    });
}

/// A task's future. Its work gives the text of its result, or the failure that it is.
pub(crate) struct Tracked<'a> {
    stage: Arc<Stage>,
    task: TaskId,
    work: Option<LocalBoxFuture<'a, Result<String, Fault>>>,
    woken: Arc<AtomicBool>,
}

impl<'a> Tracked<'a> {
    pub fn new(stage: &Arc<Stage>, task: TaskId, work: LocalBoxFuture<'a, Result<String, Fault>>) -> Self {
        listen_for_panics();
        Self { stage: stage.clone(), task, work: Some(work), woken: Arc::new(AtomicBool::new(true)) }
    }

    fn panicked(&self, payload: &dyn Any) -> Fault {
        let state = self.stage.state();
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        let who = if self.task == BODY {
            "the test".into()
        } else {
            format!("`{}`", state.actors[state.tasks[self.task].actor].name)
        };
        let what = format!("{who} panicked: {}", message.unwrap_or("(no message)"));
        Fault { place: PANICKED_AT.take(), ..Fault::new(Blame::User, what) }
    }
}

impl Future for Tracked<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.work.is_none() {
            return Poll::Ready(());
        }
        if !self.woken.swap(false, Ordering::AcqRel) {
            return Poll::Pending;
        }
        self.stage.stir();
        let waker = Arc::new(TaskWaker { inner: cx.waker().clone(), woken: self.woken.clone() });
        let cancelled = {
            let task = &mut self.stage.state().tasks[self.task];
            task.waker = Some(waker.clone());
            task.cancelled
        };
        let outer = CURRENT.replace(Some(Current { stage: Arc::as_ptr(&self.stage), task: self.task, quiet: false }));
        // A cancelled future is dropped in here too, since what it owns may panic then.
        let polled = panic::catch_unwind(AssertUnwindSafe(|| {
            let Some(mut work) = self.work.take().filter(|_| !cancelled) else {
                return Poll::Ready(Ok(End::Cancelled));
            };
            let polled = work.as_mut().poll(&mut Context::from_waker(&waker.into()));
            self.work = polled.is_pending().then_some(work);
            polled.map_ok(End::Finished)
        }));
        CURRENT.set(outer);
        let polled = polled.unwrap_or_else(|payload| Poll::Ready(Err(self.panicked(&*payload))));

        let mut state = self.stage.state();
        if let Poll::Ready(result) = polled {
            let (actor, background) = (state.tasks[self.task].actor, state.tasks[self.task].background);
            let (end, fault) = result.map_or_else(|fault| (End::Failed, Some(fault)), |end| (end, None));
            if self.task != BODY && !(background && matches!(end, End::Cancelled)) {
                state.timeline.note(actor, end.to_string());
            }
            state.tasks[self.task].sql_error = state.fatal_sql_error(self.task, &end);
            state.tasks[self.task].end = Some(end);
            state.traces.task_ended = true;
            if let Some(fault) = fault {
                state.fail(fault);
            }
            state.notify();
        }
        state.resume_dropped();
        drop(state);
        drop(DEFERRED.take());
        if self.work.is_none() { Poll::Ready(()) } else { Poll::Pending }
    }
}
