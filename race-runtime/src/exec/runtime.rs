//! One tokio runtime of a run, with the tasks that the executor polls on it.
//!
//! Whatever else is on the runtime was spawned by those tasks, and is a *helper* of their actor.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, LocalOptions, LocalRuntime, RuntimeMetrics};
use tokio::task::{LocalSet, yield_now};

use super::panics;
use super::parking::{Hooks, Parking, Turned};
use super::task::{Flag, Setting, Task};
use super::{sources, timer_origin};
use crate::core::{Event, RuntimeState};
use crate::harness::lock;
use crate::hub::{Current, Hub, RuntimeTag};
use crate::ids::{ActorId, RuntimeId, TaskId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flavor {
    RealTime,
    Paused,
    MultiThread,
}

enum Tokio {
    Local(LocalRuntime),
    MultiThread(MultiThread),
}

struct MultiThread {
    /// For `spawn_local`. The tasks are polled outside it, where `block_in_place` is allowed.
    locals: LocalSet,
    locals_flag: Arc<Flag>,
    has_locals: bool,
    runtime: tokio::runtime::Runtime,
}

pub(super) struct Runtime<'a> {
    pub actor: ActorId,
    pub flavor: Flavor,
    pub is_background: bool,
    pub tag: Arc<RuntimeTag>,
    pub tasks: Vec<Task<'a>>,
    pub parking: Parking,
    /// It may have something to run that no flag shows.
    pub is_due: bool,
    /// Something outside the run has made it due.
    pub is_stirred: bool,
    /// It was last seen with a call out of the run under way, so an answer is no surprise.
    pub is_calling: bool,
    /// The real time that has passed for it, and that its paused clock has not been given.
    pub time_owed: Duration,
    /// How far its clock is moved next where tokio cannot say when its next timer is due.
    pub stride: Duration,
    hub: Arc<Hub>,
    blocking_threads: Arc<AtomicUsize>,
    metrics: RuntimeMetrics,
    tokio: Tokio,
}

/// Has each thread of `spawn_blocking` counted from before it starts until its work is done.
fn count_blocking_threads(
    builder: &mut Builder,
    count: &Arc<AtomicUsize>,
    tag: &Arc<RuntimeTag>,
    hub: &Hub,
) {
    let starting = count.clone();
    let stopping = count.clone();
    let tag = tag.clone();
    let bell = hub.bell.clone();
    builder
        .thread_keep_alive(Duration::ZERO)
        .thread_name_fn(move || {
            starting.fetch_add(1, Ordering::SeqCst);
            "tokio-rt-worker".into()
        })
        .on_thread_start(move || Current::new(&tag, None).adopt_thread())
        .on_thread_stop(move || {
            stopping.fetch_sub(1, Ordering::SeqCst);
            bell.ring();
        });
}

impl Tokio {
    fn handle(&self) -> &Handle {
        match self {
            Self::Local(runtime) => runtime.handle(),
            Self::MultiThread(multi) => multi.runtime.handle(),
        }
    }
}

impl Runtime<'_> {
    pub fn new(
        hub: &Arc<Hub>,
        id: RuntimeId,
        actor: ActorId,
        flavor: Flavor,
    ) -> std::io::Result<Self> {
        let tag = RuntimeTag::new(
            hub,
            id,
            if actor == ActorId::BODY {
                ActorId::NOBODY
            } else {
                actor
            },
        );
        let blocking_threads = Arc::default();
        let hooks = Hooks::new()?;
        let tokio = if flavor == Flavor::MultiThread {
            let runtime = Builder::new_multi_thread()
                .enable_all()
                .thread_keep_alive(Duration::ZERO)
                .build()?;
            Tokio::MultiThread(MultiThread {
                locals: LocalSet::new(),
                locals_flag: Flag::raised(hub),
                has_locals: false,
                runtime,
            })
        } else {
            let mut builder = Builder::new_current_thread();
            builder.enable_all().start_paused(flavor == Flavor::Paused);
            hooks.install(&mut builder);
            count_blocking_threads(&mut builder, &blocking_threads, &tag, hub);
            Tokio::Local(builder.build_local(LocalOptions::default())?)
        };
        let entered = tokio.handle().enter();
        let parking = Parking::new(hooks)?;
        if flavor == Flavor::Paused {
            timer_origin::calibrate();
        }
        drop(entered);
        Ok(Self {
            actor,
            flavor,
            is_background: false,
            tag,
            tasks: Vec::new(),
            parking,
            is_due: false,
            is_stirred: false,
            is_calling: false,
            time_owed: Duration::ZERO,
            stride: Duration::ZERO,
            hub: hub.clone(),
            blocking_threads,
            metrics: tokio.handle().metrics(),
            tokio,
        })
    }

    pub fn id(&self) -> RuntimeId {
        self.tag.runtime
    }

    pub fn handle(&self) -> &Handle {
        self.tokio.handle()
    }

    pub fn helpers(&self) -> usize {
        let has_locals = matches!(&self.tokio, Tokio::MultiThread(multi) if multi.has_locals);
        self.metrics.num_alive_tasks() + usize::from(has_locals)
    }

    pub fn blocking_threads(&self) -> usize {
        self.blocking_threads.load(Ordering::SeqCst)
    }

    /// Whether something on it may be waiting for a timer that runs in real time, and that only a
    /// turn fires.
    pub fn may_have_real_timer(&self) -> bool {
        self.flavor == Flavor::RealTime
            && (self.helpers() > 0 || self.tasks.iter().any(|task| task.wakers() > 0))
    }

    /// Whether another runtime or thread has woken one of its helpers.
    pub fn has_work_from_elsewhere(&self) -> bool {
        self.metrics.global_queue_depth() > 0
    }

    pub fn has_work(&self) -> bool {
        let has_own_work = match &self.tokio {
            Tokio::Local(_) => {
                self.has_work_from_elsewhere() || lock(&self.tag.helper_panic).is_some()
            }
            Tokio::MultiThread(multi) => multi.locals_flag.is_raised(),
        };
        self.is_due || has_own_work || self.tasks.iter().any(Task::is_woken)
    }

    /// `None` if it has nothing on it.
    pub fn state(&self) -> Option<RuntimeState> {
        let state = RuntimeState {
            id: self.id(),
            actor: self.actor,
            is_background: self.is_background,
            blocking: self.blocking_threads(),
            helpers: self.helpers(),
            tasks: self.tasks.iter().map(Task::state).collect(),
        };
        (state.blocking + state.helpers + state.tasks.len() > 0).then_some(state)
    }

    /// Runs a future of the executor's on a current-thread runtime. Helpers may run meanwhile.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let Tokio::Local(runtime) = &self.tokio else {
            unreachable!("a multi-thread runtime keeps its own time")
        };
        let _current = Current::new(&self.tag, None).enter();
        runtime.block_on(future)
    }

    /// Gives the runtime one turn. Says whether any task was polled.
    pub fn turn(&mut self) -> bool {
        let _current = Current::new(&self.tag, None).enter();
        let is_stirred = std::mem::take(&mut self.is_stirred);
        sources::begin_turn();
        let setting = Setting {
            hub: &self.hub,
            tag: &self.tag,
            tracks_sites: self.flavor == Flavor::Paused,
            is_stirred,
        };
        let mut has_polled = false;
        match &mut self.tokio {
            Tokio::Local(runtime) => {
                let turned = runtime.block_on(async {
                    has_polled = poll_tasks(&mut self.tasks, setting);
                    if !has_polled {
                        // Takes in I/O and fires timers.
                        yield_now().await;
                        has_polled = poll_tasks(&mut self.tasks, setting);
                    }
                    if self.metrics.num_alive_tasks() > 0 {
                        return self.parking.turn().await;
                    }
                    // A task that has yielded is woken only by a park.
                    if has_polled {
                        yield_now().await;
                    }
                    Turned::Idle
                });
                // Without helpers, the tasks' flags tell the whole story.
                self.is_due = turned == Turned::Busy && self.metrics.num_alive_tasks() > 0;
            }
            Tokio::MultiThread(multi) => {
                let _locals = multi.locals.enter();
                multi.runtime.block_on(async {
                    has_polled = poll_tasks(&mut self.tasks, setting);
                    multi.locals_flag.lower();
                    let waker = Waker::from(multi.locals_flag.clone());
                    multi.has_locals = Pin::new(&mut multi.locals)
                        .poll(&mut Context::from_waker(&waker))
                        .is_pending();
                });
                self.is_due = false;
            }
        }
        sources::catch_up();
        self.tasks.retain(|task| !task.has_ended());
        has_polled
    }

    /// Drops these tasks, and runs no helper.
    pub fn cancel(&mut self, which: impl Fn(TaskId) -> bool) {
        let _runtime = self.tokio.handle().enter();
        let _current = Current::new(&self.tag, None).enter();
        let setting = Setting {
            hub: &self.hub,
            tag: &self.tag,
            tracks_sites: false,
            is_stirred: false,
        };
        for mut task in self.tasks.extract_if(.., |task| which(task.id)) {
            task.cancel(setting);
            // What it owned may have spawned or woken helpers.
            self.is_due = true;
        }
    }

    /// Its helpers go when it is shut down. A thread cannot be stopped, but it can be shut out.
    pub fn crash(&mut self) {
        self.tag.shut_out();
        self.hub.note_orphans(self.actor, &self.blocking_threads);
        self.cancel(|_| true);
    }

    /// Drops its helpers. A thread that is blocked is left to end by itself.
    pub fn shut_down(mut self) {
        self.cancel(|_| true);
        drop(self.parking);
        match self.tokio {
            Tokio::Local(runtime) => runtime.shutdown_background(),
            Tokio::MultiThread(multi) => {
                let entered = multi.runtime.enter();
                drop(multi.locals);
                drop(entered);
                multi.runtime.shutdown_timeout(Duration::from_secs(1));
            }
        }
    }
}

/// Says whether any had been woken.
fn poll_tasks(tasks: &mut [Task], setting: Setting) -> bool {
    // A task that awaits the helper must not be the first to fail.
    report_helper_panic(setting);
    let mut has_polled = false;
    for task in tasks {
        has_polled |= task.poll(setting);
    }
    has_polled
}

fn report_helper_panic(setting: Setting) {
    let Some(noted) = lock(&setting.tag.helper_panic).take() else {
        return;
    };
    let actor = setting.tag.actor;
    let mut run = setting.hub.run();
    let fault = panics::of_helper(run.actors().get(actor).name(), noted);
    if run.actors().get(actor).allows_panics() {
        drop(run);
        return eprintln!("race-test: {}", fault.what);
    }
    run.handle(Event::HelperPanicked { actor, fault });
}
