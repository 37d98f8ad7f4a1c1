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
//! - A statement has at most one turn waiting.
//! - Under exploration, a step is released only at a rest, so that one step's effects never mix
//!   with another's.

mod absences;
mod actors;
mod cancellations;
mod connections;
mod coverage;
mod dispatch;
mod ending;
mod event;
mod explorer;
mod findings;
mod follow_ups;
mod footprints;
mod injections;
mod lanes;
mod lessons;
mod locks;
#[cfg(test)]
mod model;
mod order;
mod outcomes;
mod outside;
mod party;
mod pauses;
mod policy;
mod polling;
mod pool_checks;
mod recorder;
mod rest;
mod rounds;
mod serial;
mod sites;
mod sleeps;
mod sql_errors;
mod statements;
#[cfg(test)]
mod tests;
mod timed_loops;
mod timeouts;
mod turns;
mod waits;

use std::time::Duration;

pub(crate) use actors::{ActorKind, Actors, TaskKind};
pub(crate) use connections::{Connection, Connections, Flow, Origin, Owner, Usage};
pub(crate) use coverage::Doubt;
pub(crate) use event::{
    Answer, Command, Event, Loan, Next, Outside, Place, Problem, Question, RealTimers, Rest,
    RuntimeState, TaskState, WaitKind,
};
pub(crate) use explorer::MAX_STEPS;
pub(crate) use findings::{Collisions, Findings, Invalid, Operations, Sometimes};
pub(crate) use follow_ups::CallAnswer;
pub(crate) use footprints::Touch;
pub(crate) use injections::{Allowance, Allowed, Reached};
pub(crate) use lessons::{Lessons, Void};
pub(crate) use locks::Blocked;
pub(crate) use order::{Order, Trace};
pub use party::Who;
pub(crate) use party::{Halted, Stopped};
pub(crate) use pool_checks::{Leak, Left};
pub(crate) use rest::Observed;
pub(crate) use serial::{Course, Serial};

use crate::engine::Understand;
use crate::ids::{ActorId, ConnId, PauseId, TaskId, WaitId};
use crate::outcome;
use crate::report::{Fault, Story};
use crate::sql::Syntax;
use crate::timeline::{Standing, Stop, Timeline};
use coverage::Conflict;
use explorer::Explorer;
use locks::WaitSnapshot;
use pauses::Pauses;
use policy::{Free, Jitter, Policy};
use rounds::Rounds;
use serial::SerialRun;
use turns::Turns;
use waits::Waits;

#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub syntax: Syntax,
    pub reader: &'static dyn Understand,
    pub pool_size: u32,
    pub timeout: Duration,
    /// All tasks share the body's runtime, which has threads of its own.
    pub is_multi_thread: bool,
    /// Its outcome is to be compared with others.
    pub has_outcome: bool,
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

/// All that is left of a run.
pub(crate) struct Outcome {
    pub halt: Option<Halt>,
    pub story: Story,
    pub trace: Trace,
    pub findings: Findings,
    pub lessons: Lessons,
    /// Without its rows.
    pub compared: Option<outcome::Outcome>,
    pub course: Course,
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
    /// The server's id of the harness's connection that stops a statement between its rows.
    row_stop_holder: Option<u64>,

    policy: Box<dyn Policy>,
    explorer: Option<Explorer>,
    serial: Option<SerialRun>,
    outcome: Option<outcome::Outcome>,
    lessons: Lessons,
    skips: sleeps::Skips,
    rounds: Rounds,
    progress: rest::Progress,
    injections: injections::Injections,
    cancellations: cancellations::Cancellations,
    pool_checks: pool_checks::PoolChecks,

    timeline: Timeline,
    standing: Vec<Standing>,
    sql_errors: sql_errors::SqlErrors,
    findings: Findings,
    commands: Vec<Command>,
}

impl Run {
    pub fn new(config: Config, scheduling: Scheduling, lessons: Lessons) -> Self {
        let serial = match &scheduling {
            Scheduling::Follow(Order::Serial(plan)) => Some(SerialRun::new(plan.clone())),
            _ => None,
        };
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
            row_stop_holder: None,
            policy,
            explorer,
            serial,
            outcome: config.has_outcome.then(Default::default),
            lessons,
            skips: sleeps::Skips::default(),
            rounds: Rounds::default(),
            progress: rest::Progress::default(),
            injections: injections::Injections::default(),
            cancellations: cancellations::Cancellations::default(),
            pool_checks: pool_checks::PoolChecks::default(),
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
            self.rounds.note_background(actor);
        }
        self.explore_start(actor, kind);
        self.cancellations.note_start(actor);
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

    /// Says whether they are the run's first.
    pub fn note_operations(&mut self, operations: Operations) -> bool {
        self.findings.operations.replace(operations).is_none()
    }

    /// The id for a wait that is about to begin.
    pub fn next_wait(&mut self) -> WaitId {
        self.waits.next_id()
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
        if self.halt.is_none() && !self.blame_skip() && self.judge_loops().is_none() {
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
            compared: self.outcome.take(),
            course: self.serial.take().map(|own| own.course).unwrap_or_default(),
        }
    }
}
