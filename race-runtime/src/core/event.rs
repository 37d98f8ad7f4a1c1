//! What the core is told, and what it asks for in return.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::{Allowance, Leak, Owner, Touch};
use crate::engine::{Blocking, Level, Request, Role, Schema, Status};
use crate::ids::{ActorId, ConnId, PauseId, RuntimeId, TaskId, TurnId, WaitId};
use crate::injection::Injected;
use crate::outcome::{IdRange, Written};
use crate::report::Fault;
use crate::timeline::{End, Note, Notification, Reply, Source};

pub(crate) type Place = &'static Location<'static>;

/// Something that has happened.
pub(crate) enum Event {
    // From the proxy.
    /// The connection has a session on the server. `alias` is the id that its client was told.
    Linked {
        conn: ConnId,
        server_id: u64,
        alias: Option<u64>,
    },
    /// A pool says who has taken the connection, or that it is back.
    Assigned {
        conn: ConnId,
        owner: Owner,
    },
    /// A client that connected by URL has written something, in a turn of this task.
    Written {
        conn: ConnId,
        task: Option<TaskId>,
    },
    /// A connection is on its way back to the pool of `home`.
    Returning {
        home: ActorId,
    },
    /// The client wants to send this. It may once [`super::Run::flow`] says so.
    Requested {
        conn: ConnId,
        request: Request,
    },
    StatusChanged {
        conn: ConnId,
        status: Status,
    },
    Replied {
        conn: ConnId,
        role: Role,
        reply: Reply,
    },
    /// The client has stopped waiting for its statement: it has hung up, or sent more.
    Abandoned {
        conn: ConnId,
    },
    Disconnected {
        conn: ConnId,
    },
    Notified {
        conn: ConnId,
        notification: Notification,
    },
    /// Some statement has a limit on waiting, so one that is blocked may end by itself.
    LockTimeoutSet,
    /// A new session has this isolation level by default.
    LevelNamed(Level),
    /// A statement that waits for this connection of the harness is stopped between its rows. With
    /// `None`, it has been let go.
    RowStop {
        holder: Option<u64>,
    },

    // From the test's handles.
    /// Code that the run cannot see may now act for the actor.
    Lent {
        actor: ActorId,
        what: Loan,
    },
    PanicsAllowed {
        actor: ActorId,
    },
    Allowed(Allowance),
    /// The test cancels a task by hand.
    Cancelled {
        task: TaskId,
    },
    /// The test ends a pause with a fault.
    InjectedAt {
        pause: PauseId,
        kind: Injected,
        place: Place,
    },
    /// A tokio task that is on no actor's runtime has used this actor's pool.
    PoolBorrowed {
        task: tokio::task::Id,
        actor: ActorId,
    },
    /// A gate, a stub, a counter or the clock was used.
    Signal {
        actor: ActorId,
        note: Option<Note>,
    },
    /// A gate, a stub or a counter was looked at.
    SignalRead,
    PauseCounted {
        pause: PauseId,
        nth: usize,
    },
    PauseResumed {
        pause: PauseId,
    },
    /// The pause resumes when the poll that dropped it is over, by when a failure of that poll is
    /// known.
    PauseDropped {
        pause: PauseId,
    },
    WaitBegan {
        wait: WaitId,
        task: Option<TaskId>,
        actor: ActorId,
        kind: WaitKind,
        place: Place,
    },
    WaitEnded {
        wait: WaitId,
    },
    TurnWithdrawn {
        turn: TurnId,
    },
    ResultTaken {
        task: TaskId,
    },
    Sometimes {
        label: String,
        happened: bool,
        place: Place,
    },
    Crashed {
        actor: ActorId,
    },
    /// A holder's transaction has ended.
    Released {
        actor: ActorId,
    },

    // From the executor.
    TaskEnded {
        task: TaskId,
        end: End,
    },
    /// A task that the actor's code spawned has panicked.
    HelperPanicked {
        actor: ActorId,
        fault: Fault,
    },
    /// The client has written something, and this is from where, if that is known.
    Sourced {
        conn: ConnId,
        source: Option<Source>,
    },
    /// The actor's driver has logged the end of a statement, called from there.
    Logged {
        actor: ActorId,
        sql: String,
        source: Source,
    },
    /// The polls that may have dropped a pause are over.
    PollsEnded,
    /// The executor has gone round once. With `is_quiet`, nothing on the test's thread has anything
    /// to do.
    Round {
        is_quiet: bool,
    },
    /// Some real time has passed, after which a condition that the run cannot see may have changed.
    Tick,
    /// Something outside the run has woken these actors. That holds until the next rest, reply or
    /// such event.
    Stirred {
        actors: Vec<ActorId>,
    },
    /// Such a thing has woken this task, which had been polled `polls` times.
    WokenFromOutside {
        task: TaskId,
        polls: u64,
    },
    /// The server's account of who waits, asked for at this count of traffic and when this was the
    /// newest wait.
    LocksSeen {
        blocking: Vec<Blocking>,
        traffic: u64,
        newest_wait: WaitId,
    },
    Answered(Answer),
    /// The result of [`Next::Skip`]. `by` is `None` if the runtime has no timer.
    Skipped {
        runtime: RuntimeId,
        by: Option<Duration>,
        woken: Vec<TaskState>,
    },
    /// The result of [`Command::MoveSqlTime`], if the test has a `Clock`.
    SqlTimeMoved {
        actor: ActorId,
        by: Duration,
    },
    /// A crashed actor's runtime has been dropped, and the sockets that it opened no longer work.
    RuntimeGone {
        runtime: RuntimeId,
    },
    Failed(Fault),
    TimedOut(Fault),
    /// It has been recorded who waited for whom when the run failed, so all may move again.
    LetGo {
        exhausted: Vec<ActorId>,
    },
    /// Tasks have had their time to end after a failure.
    GaveUp,
    /// The test's thread is blocked, perhaps on one of its connections.
    Rescued,
    /// The run is over: no connection may stay, and no new one gets in.
    Closed,
}

#[derive(Clone, Copy)]
pub(crate) enum Loan {
    Url,
    Pool,
}

/// What a wait is for. It decides when the waiter is woken, and what a report says about it.
#[derive(Clone)]
pub(crate) enum WaitKind {
    /// The application is stopped at this gate.
    Gate(Arc<str>),
    /// The application waits for this stub's answer.
    Stub(Arc<str>),
    /// The test waits for this, which some event will show.
    Event(String),
    /// The test waits for this, which the server's locks or a rest will show.
    Observation(String),
    Pause(PauseId),
    /// The test waits for a condition that only it can check.
    Until(String),
    /// For everything on the test's thread to have run.
    Quiet,
    Turn,
}

/// Something that must be done because of an event.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Command {
    /// The wait's condition may have changed.
    Wake(WaitId),
    /// What the connection may do has changed.
    Relay(ConnId),
    Cancel(TaskId),
    /// Everything on the actor's runtimes must stop.
    Kill(ActorId),
    /// Every runtime's clock moves on.
    Advance(Duration),
    /// The actor's sleep has been skipped. With a `Clock`, SQL's time moves on.
    MoveSqlTime(ActorId, Duration),
    /// A connection is about to be lost, so pools must test theirs before use.
    TestConnections,
}

/// The state of a run in which no task can go on, and every statement at the server is blocked.
#[derive(Default)]
pub(crate) struct Rest {
    /// Real time since the run began.
    pub now: Duration,
    /// Those that have any task.
    pub runtimes: Vec<RuntimeState>,
    /// Some task keeps on yielding, and has been left to it.
    pub is_restless: bool,
    /// The actors, the body included, all of whose pool's connections are out.
    pub exhausted_pools: Vec<ActorId>,
    /// If there are any: the tasks that wait for nothing but a connection of some pool.
    pub pool_waiters: Vec<TaskId>,
    /// Given once [`Next::LookOutside`] has asked for it.
    pub outside: Option<Outside>,
    /// Given once [`Next::PeekAtTimers`] has asked for it.
    pub real_timers: Option<RealTimers>,
}

/// The timers that run in real time.
#[derive(Default)]
pub(crate) struct RealTimers {
    /// One may be due before the test's timeout.
    pub is_any_in_time: bool,
    /// The runtimes whose next one is due after it.
    pub late: Vec<RuntimeId>,
}

impl Rest {
    pub(super) fn has_real_timer(&self) -> Option<bool> {
        self.real_timers
            .as_ref()
            .map(|timers| timers.is_any_in_time)
    }
}

#[derive(Clone)]
pub(crate) struct RuntimeState {
    pub id: RuntimeId,
    pub actor: ActorId,
    /// It was made for background work.
    pub is_background: bool,
    /// How many tasks the application has spawned on it.
    pub helpers: usize,
    /// How many threads it has for `spawn_blocking`.
    pub blocking: usize,
    pub tasks: Vec<TaskState>,
}

#[derive(Clone)]
pub(crate) struct TaskState {
    pub id: TaskId,
    pub polls: u64,
    /// How many things other than the run's own waits could wake it.
    pub wakers: usize,
    /// The origins of those that are known to be timers, the innermost first.
    pub timers: Vec<u64>,
    /// The same whenever the same code waits at the same `.await`.
    pub site: u64,
}

/// What could still move a run from outside it.
#[derive(Clone, Default)]
pub(crate) struct Outside {
    /// The runtimes with a socket or pipe that leads out of the run.
    pub open: Vec<RuntimeId>,
    /// The runtime of each such socket that has had no answer to what it last sent.
    pub unanswered: Vec<RuntimeId>,
    /// Bytes are on their way between two sockets of the run.
    pub is_in_flight: bool,
    /// The connections whose client is on none of the run's runtimes.
    pub remote: Vec<ConnId>,
    /// Threads that the test started: those that will act by themselves, and those that wait for
    /// data.
    pub active_threads: usize,
    pub reading_threads: usize,
    /// One of those is computing or asleep, and so is waiting for nobody.
    pub has_busy_threads: bool,
    pub has_child_processes: bool,
    /// A thread that the test did not start is active. It may be serving the test, or another.
    pub has_active_strangers: bool,
    /// Such a thread is active or waits for data, or something in the process listens for a signal.
    pub may_hear_from_strangers: bool,
    pub has_other_tests: bool,
}

/// What the executor is to do at a rest.
#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    /// Something can move now.
    Go,
    Ask(Question),
    /// Come back with [`Rest::outside`].
    LookOutside,
    /// Come back with [`Rest::real_timers`].
    PeekAtTimers,
    /// Move the runtime's clock towards its next timer, by no more than `limit`.
    Skip {
        runtime: RuntimeId,
        limit: Option<Duration>,
    },
    /// Let real time pass.
    Wait,
    Fail(Problem),
    Finished,
}

/// A failure that the core has found.
#[derive(Debug, PartialEq)]
pub(crate) enum Problem {
    /// Nothing can move any more, and the test has not ended.
    Stuck,
    PauseNotReached(PauseId),
    /// The task died of an SQL error, and nobody took its result.
    UnawaitedError(TaskId),
    Leak(Leak),
    /// These tasks have all of a pool's connections, and each waits for another.
    PoolDeadlock(Vec<TaskId>),
    TooManySteps,
}

/// A question for the server.
#[derive(Debug, PartialEq)]
pub(crate) enum Question {
    /// As it is now, since the body may have changed it.
    Schema,
    HasSessionLock {
        server_id: u64,
    },
    /// Where the generators of ids among `written` have been moved to.
    ShiftIds {
        written: Written,
        is_idle: bool,
    },
    /// What the transaction of this connection has touched.
    Touched {
        conn: ConnId,
        server_id: u64,
        sql: Arc<str>,
        is_under_way: bool,
    },
}

pub(crate) enum Answer {
    Schema(Arc<Schema>),
    HasSessionLock(bool),
    Shifted(Vec<IdRange>),
    Touched { conn: ConnId, touch: Touch },
}
