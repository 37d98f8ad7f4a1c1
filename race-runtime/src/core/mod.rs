//! The state of one run, and every decision about it. There is no I/O, no clock and no lock here.
//!
//! The proxy, the test's handles and the executor tell a [`Run`] what has happened with
//! [`Run::handle`], and carry out the commands that it returns. When nothing can move, which is a
//! *rest*, the executor asks [`Run::decide`] what comes next. Time reaches the core only as a
//! number in that question.
//!
//! A run goes through its phases in one direction:
//!
//! ```text
//! Body -> Ending -> Over
//! ```
//!
//! In any phase but the last it can *halt*, by a failure or because it is void. It is then frozen
//! until it has been recorded who waited for whom, and goes on to its ending with nothing held.
//!
//! Invariants:
//!
//! - A run halts once. What goes wrong after that is a consequence, and is dropped.
//! - A statement is `Queued` if and only if its turn is waiting.
//! - Under exploration, a step is released only at a rest, so that one step's effects never mix
//!   with another's.

mod absences;
mod actors;
mod connections;
mod coverage;
mod ending;
mod event;
mod explorer;
mod footprints;
mod lanes;
mod lessons;
mod locks;
#[cfg(test)]
mod model;
mod outside;
mod party;
mod pauses;
mod policy;
mod polling;
mod recorder;
mod rest;
mod rounds;
mod sleeps;
mod sql_errors;
mod statements;
#[cfg(test)]
mod tests;
mod timeouts;
mod turns;
mod waits;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use actors::{ActorKind, Actors, TaskKind};
pub(crate) use connections::{Connection, Connections, Flow, Origin, Owner, Usage};
pub(crate) use coverage::Doubt;
pub(crate) use event::{
    Answer, Command, Event, Loan, Next, Outside, Place, ProbedTask, Problem, Question, RealTimers,
    Rest, RuntimeState, TaskState, WaitKind,
};
pub(crate) use explorer::{MAX_STEPS, Order, Reduction, Trace};
pub(crate) use footprints::Touch;
pub(crate) use lessons::{Lessons, Void};
pub(crate) use locks::Blocked;
pub use party::Who;
pub(crate) use party::{Halted, Stopped};
pub(crate) use rest::Observed;

use crate::ids::{ActorId, ConnId, PauseId, TaskId, WaitId};
use crate::report::{Fault, Story};
use crate::sql::Syntax;
use crate::timeline::{End, Note, Standing, Stop, Timeline};
use coverage::Conflict;
use explorer::Explorer;
use locks::WaitSnapshot;
use pauses::Pauses;
use policy::{Free, Jitter, Policy};
use rounds::Rounds;
use turns::Turns;
use waits::{Wait, Waits};

/// For each label, whether it has happened and where it is asked for.
pub(crate) type Sometimes = BTreeMap<String, (bool, Place)>;

/// The errors that say that a statement is not valid SQL, by a hash of the statement and the
/// SQLSTATE.
pub(crate) type Invalid = BTreeMap<u64, String>;

#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub syntax: Syntax,
    pub timeout: Duration,
    /// All tasks share the body's runtime, which has threads of its own.
    pub is_multi_thread: bool,
}

/// Who decides when an actor's step goes.
#[derive(Clone)]
pub(crate) enum Scheduling {
    Free,
    /// All start together, and then run free with jitter from this seed.
    Jitter(u64),
    Follow(Order),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Body,
    /// Gates are open and pauses resumed, and the work that is left is finishing.
    Ending,
    Over,
}

/// Why a run has stopped before its end.
#[derive(Clone)]
pub(crate) enum Halt {
    Failed(Fault),
    Void(Void),
}

/// What a run has shown, whatever its verdict.
#[derive(Default)]
pub(crate) struct Findings {
    pub sometimes: Sometimes,
    pub invalid: Invalid,
    pub doubts: BTreeSet<Doubt>,
    pub has_deadlocked: bool,
    /// The actors with a task that was cancelled while it waited for a stub.
    pub unanswered: BTreeSet<ActorId>,
}

/// All that is left of a run.
pub(crate) struct Outcome {
    pub halt: Option<Halt>,
    pub story: Story,
    pub trace: Trace,
    pub findings: Findings,
    pub lessons: Lessons,
}

pub(crate) struct Run {
    config: Config,
    phase: Phase,
    halt: Option<Halt>,
    is_frozen: bool,

    actors: Actors,
    connections: Connections,
    pauses: Pauses,
    waits: Waits,
    turns: Turns,
    locks: WaitSnapshot,
    has_lock_timeouts: bool,

    policy: Box<dyn Policy>,
    explorer: Option<Explorer>,
    lessons: Lessons,
    skips: sleeps::Skips,
    rounds: Rounds,
    progress: rest::Progress,

    timeline: Timeline,
    standing: Vec<Standing>,
    sql_errors: sql_errors::SqlErrors,
    findings: Findings,
    commands: Vec<Command>,
}

impl Run {
    pub fn new(config: Config, scheduling: Scheduling, lessons: Lessons) -> Self {
        let (policy, explorer): (Box<dyn Policy>, _) = match scheduling {
            Scheduling::Free => (Box::new(Free), None),
            Scheduling::Jitter(seed) => (Box::new(Jitter::new(seed)), None),
            Scheduling::Follow(order) => (Box::new(order.policy()), Some(Explorer::new(order))),
        };
        Self {
            config,
            phase: Phase::Body,
            halt: None,
            is_frozen: false,
            actors: Actors::new(),
            connections: Connections::default(),
            pauses: Pauses::default(),
            waits: Waits::default(),
            turns: Turns::default(),
            locks: WaitSnapshot::empty(),
            has_lock_timeouts: false,
            policy,
            explorer,
            lessons,
            skips: sleeps::Skips::default(),
            rounds: Rounds::default(),
            progress: rest::Progress::default(),
            timeline: Timeline::default(),
            standing: Vec::new(),
            sql_errors: sql_errors::SqlErrors::default(),
            findings: Findings::default(),
            commands: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: Event) -> Vec<Command> {
        if let Some(conflict) = Conflict::of(&event) {
            self.note_conflict(conflict);
        }
        self.progress.note(&event);
        self.apply(event);
        self.take_commands()
    }

    /// The commands that a call with another result has left.
    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Linked {
                conn,
                server_id,
                alias,
            } => self.connections.get_mut(conn).link(server_id, alias),
            Event::Assigned { conn, owner } => self.connections.get_mut(conn).assign(owner),
            Event::Requested { conn, request } => self.on_request(conn, request),
            Event::StatusChanged { conn, status } => self.connections.set_status(conn, status),
            Event::Replied { conn, role, reply } => self.on_reply(conn, role, reply),
            Event::Abandoned { conn } => self.on_abandoned(conn),
            Event::Disconnected { conn } => self.on_disconnect(conn),
            Event::LockTimeoutSet => self.has_lock_timeouts = true,

            Event::Lent { actor, what } => self.on_loan(actor, what),
            Event::PanicsAllowed { actor } => self.actors.allow_panics(actor),
            Event::PoolBorrowed { task, actor } => self.actors.note_borrower(task, actor),
            Event::Signal { actor, note } => self.on_signal(actor, note),
            Event::SignalRead => {}
            Event::PauseCounted { pause, nth } => self.pauses.set_nth(pause, nth),
            Event::PauseResumed { pause } => self.resume(pause),
            Event::PauseDropped { pause } => self.pauses.note_dropped(pause),
            Event::WaitBegan {
                wait,
                task,
                actor,
                kind,
                place,
            } => self.on_wait(
                wait,
                Wait {
                    task,
                    actor,
                    kind,
                    place,
                },
            ),
            Event::WaitEnded { wait } => self.waits.remove(wait),
            Event::TurnWithdrawn { turn } => drop(self.turns.remove(turn)),
            Event::ResultTaken { task } => self.sql_errors.excuse(task),
            Event::Sometimes {
                label,
                happened,
                place,
            } => {
                self.findings
                    .sometimes
                    .entry(label)
                    .or_insert((false, place))
                    .0 |= happened;
            }
            Event::Crashed { actor } => self.on_crash(actor),
            Event::Released { actor } => self.cut_connections(|conn| conn.owner().actor == actor),

            Event::TaskEnded { task, end } => self.on_task_end(task, end),
            Event::HelperPanicked { actor, fault } => self.on_helper_panic(actor, fault),
            Event::PollsEnded => {
                while let Some(pause) = self.pauses.first_dropped() {
                    self.resume(pause);
                }
            }
            Event::Round { is_quiet } => self.on_round(is_quiet),
            Event::Tick => self.on_tick(),
            Event::Stirred { .. } => {}
            Event::WokenFromOutside { task, polls } => self.on_wake_from_outside(task, polls),
            Event::LocksSeen {
                blocking,
                traffic,
                newest_wait,
            } => {
                self.on_locks(WaitSnapshot::new(
                    &blocking,
                    &self.connections,
                    traffic,
                    newest_wait,
                ));
            }
            Event::Answered(answer) => self.on_answer(answer),
            Event::Probed {
                wakers,
                is_harmless,
            } => self.on_probe(&wakers, is_harmless),
            Event::Skipped { runtime, by, woken } => self.on_skip(runtime, by, &woken),
            Event::RuntimeGone { runtime } => {
                self.cut_connections(|conn| conn.opener() == Some(runtime))
            }
            Event::Failed(fault) => self.fail(fault),
            Event::TimedOut(fault) => self.halt(Halt::Failed(fault)),
            Event::Rescued => self.cut_connections(|_| true),
            Event::LetGo {
                exhausted,
                pool_size,
            } => self.let_go_after_halt(&exhausted, pool_size),
            Event::GaveUp => self.cancel_tasks(|_| true),
            Event::Closed => self.close(),
        }
    }

    pub fn add_actor(&mut self, name: &str, kind: ActorKind) -> ActorId {
        self.actors.add_actor(name, kind)
    }

    pub fn add_task(&mut self, actor: ActorId, kind: TaskKind) -> TaskId {
        if let [first] = self.actors.get(actor).tasks() {
            self.connections.attribute_to_first_task(actor, *first);
        }
        let task = self.actors.add_task(actor, kind);
        self.progress.note_activity();
        if kind == TaskKind::Background {
            self.rounds.note_start(actor, 0);
        }
        self.explore_start(actor, kind);
        if self.halt.is_some() && kind == TaskKind::Background {
            self.cancel(task);
        }
        task
    }

    pub fn add_connection(&mut self, home: ActorId, origin: Origin) -> ConnId {
        let conn = self.connections.add(home, origin);
        self.progress.note_change();
        if origin == Origin::Url {
            self.actors.count_url_connection(home);
        }
        if self.phase == Phase::Over {
            self.connections.get_mut(conn).cut();
        }
        conn
    }

    pub fn add_pause(&mut self, actor: ActorId, stop: Stop, place: Place) -> PauseId {
        let pause = self.pauses.add(actor, stop, place);
        if self.phase != Phase::Body {
            self.pauses.resume(pause);
        }
        pause
    }

    /// The id for a wait that is about to begin.
    pub fn next_wait(&mut self) -> WaitId {
        self.waits.next_id()
    }

    fn on_signal(&mut self, actor: ActorId, note: Option<Note>) {
        let is_call = matches!(note, None | Some(Note::CallsStub(_)));
        if let Some(Note::AdvancesClock(by)) = note {
            self.commands.push(Command::Advance(by));
        }
        if let Some(note) = note {
            self.timeline.note(actor, note);
        }
        // A stub call is a step, which a polling loop may well include.
        if let Some(explorer) = self.exploring().filter(|_| !is_call) {
            explorer.note_news();
        }
        self.announce();
    }

    fn on_wait(&mut self, id: WaitId, wait: Wait) {
        if wait.kind.is_stop() {
            self.explore_stop(wait.actor);
        }
        if let (WaitKind::Gate(gate), Some(task)) = (&wait.kind, wait.task)
            && task != TaskId::BODY
        {
            self.timeline
                .note(wait.actor, Note::WaitsAtGate(gate.clone()));
        }
        self.waits.add(id, wait);
    }

    fn on_task_end(&mut self, task: TaskId, end: End) {
        let actor = self.actors.task(task).actor();
        let kind = self.actors.task(task).kind();
        let is_expected =
            kind == TaskKind::Body || kind == TaskKind::Background && matches!(end, End::Cancelled);
        if !is_expected {
            self.timeline.note(actor, Note::Ended(end.clone()));
        }
        if kind == TaskKind::Foreground {
            self.sql_errors.note_end(task, actor, &end);
        }
        let has_failed = matches!(end, End::Failed);
        self.actors.end_task(task, end);
        self.rounds.forget(actor);
        if let Some(explorer) = &mut self.explorer {
            explorer.note_task_end();
        }
        // A failure follows at once, and must find everybody where they are.
        if kind == TaskKind::Body && !has_failed && self.halt.is_none() {
            self.let_go();
        }
        self.announce();
    }

    fn on_helper_panic(&mut self, actor: ActorId, fault: Fault) {
        if !self.actors.get(actor).allows_panics() && !self.is_excused(actor) {
            self.fail(fault);
        }
    }

    fn on_crash(&mut self, actor: ActorId) {
        self.timeline.note(actor, Note::Crashes);
        self.cancel_tasks(|task| task.actor() == actor);
        self.cut_connections(|conn| conn.owner().actor == actor);
        self.commands.push(Command::Kill(actor));
        self.explore_crash(actor);
    }

    /// Tells every waiter that something has happened.
    fn announce(&mut self) {
        self.wake(|kind| !kind.is_until());
        self.note_news();
    }

    fn wake(&mut self, which: impl Fn(&WaitKind) -> bool) {
        self.commands
            .extend(self.waits.ids(which).map(Command::Wake));
    }

    fn cancel(&mut self, task: TaskId) {
        if self.actors.cancel(task) {
            self.commands.push(Command::Cancel(task));
        }
    }

    fn cancel_tasks(&mut self, which: impl Fn(&actors::Task) -> bool) {
        let tasks: Vec<_> = self
            .actors
            .tasks()
            .filter(|(_, task)| which(task))
            .map(|(id, _)| id)
            .collect();
        for task in tasks {
            self.cancel(task);
        }
    }

    fn fail(&mut self, fault: Fault) {
        if !self.blame_skip() {
            self.halt(Halt::Failed(fault));
        }
    }

    fn halt(&mut self, halt: Halt) {
        if self.halt.is_none() && self.phase != Phase::Over {
            self.halt = Some(halt);
            self.is_frozen = true;
            self.timeline.close();
            self.standing = self.who_is_stopped();
        }
    }

    pub fn config(&self) -> Config {
        self.config
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    pub fn halted_by(&self) -> Option<&Halt> {
        self.halt.as_ref()
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    pub fn actors(&self) -> &Actors {
        &self.actors
    }

    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    pub fn pauses(&self) -> &Pauses {
        &self.pauses
    }

    pub fn waits(&self) -> &Waits {
        &self.waits
    }

    pub fn turns(&self) -> &Turns {
        &self.turns
    }

    pub fn locks(&self) -> &WaitSnapshot {
        &self.locks
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub fn story(&self) -> Story {
        Story {
            cast: self.actors.cast(),
            timeline: self.timeline.clone(),
            standing: self.standing.clone(),
        }
    }

    /// Takes out what the run has shown. The test's handles may outlive the run, so the rest stays.
    pub fn conclude(&mut self) -> Outcome {
        assert!(
            self.phase == Phase::Over,
            "a run is concluded once it is over"
        );
        let holds_starts = self.holds_starts();
        Outcome {
            halt: self.halt.take(),
            story: self.story(),
            trace: self
                .explorer
                .take()
                .map(|explorer| explorer.into_trace(holds_starts))
                .unwrap_or_default(),
            findings: std::mem::take(&mut self.findings),
            lessons: std::mem::take(&mut self.lessons),
        }
    }
}
