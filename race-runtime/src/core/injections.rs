//! The faults that a test has asked for: where each can be injected, and what it does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::connections::State;
use super::lanes::Pending;
use super::turns::{Release, Turn};
use super::{Command, Next, Place, Run, Void};
use crate::engine::{Routines, Verb};
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId, PauseId, TaskId};
use crate::injection::{Injected, Injection, Moment};
use crate::report::Fault;
use crate::search::{Lane, Manner, Move, Stage};
use crate::timeline::Note;

/// A fault that the test has asked for. A task's is injected only while that task lives.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub kind: Injected,
    pub actor: ActorId,
    pub task: Option<TaskId>,
    pub place: Place,
}

/// What has come of one actor's allowance for one kind of fault, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reached {
    Nothing,
    /// There was a point for it.
    Point,
    Injection,
}

/// By the actor's name.
pub(crate) type Allowed = BTreeMap<(String, Injected), (Reached, Place)>;

/// An actor's latest step, until its next one arrives.
struct Latest {
    shape: Fnv,
    /// A cancellation at the actor's next wait.
    armed: Option<Injection>,
}

#[derive(Default)]
pub(super) struct Injections {
    allowed: Vec<Allowance>,
    latest: BTreeMap<ActorId, Latest>,
    /// The tasks that a fault has ended.
    struck: BTreeMap<TaskId, Injected>,
    /// The actors with a task that was cancelled, and so may have left work behind.
    cancelled: BTreeSet<ActorId>,
}

/// Which waits a cancellation may come in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Waiting {
    /// Sleeps are about to be skipped, and a call out of the run may be about to return.
    Asleep,
    ForAnything,
}

impl Injections {
    pub fn has_cancelled(&self, actor: ActorId) -> bool {
        self.cancelled.contains(&actor)
    }

    pub fn has_any_cancelled(&self) -> bool {
        !self.cancelled.is_empty()
    }

    pub fn note_arrival(&mut self, actor: ActorId) {
        self.latest.remove(&actor);
    }
}

impl Run {
    pub(super) fn allow(&mut self, allowance: Allowance) {
        let Allowance { kind, place, .. } = allowance;
        if !self.has_explorer() {
            let fault = Fault::misuse(
                format!("`{}` needs `explore`", kind.method()),
                "Add `explore` to the test, or cause the fault by hand, at a pause.",
            );
            return self.fail(fault.at(place));
        }
        self.injections.allowed.push(allowance);
        self.note_reached(allowance.actor, kind, Reached::Nothing);
    }

    fn note_reached(&mut self, actor: ActorId, kind: Injected, reached: Reached) {
        let mut allowed = self.injections.allowed.iter();
        let Some(allowance) = allowed.find(|own| own.actor == actor && own.kind == kind) else {
            return;
        };
        let key = (self.actors.get(actor).name().into(), kind);
        let entry = self.findings.allowed.entry(key);
        let (most, _) = entry.or_insert((reached, allowance.place));
        *most = reached.max(*most);
    }

    /// Whether the test expects that the task may have no result.
    pub fn may_be_struck(&self, task: TaskId) -> bool {
        let mut allowed = self.injections.allowed.iter();
        allowed.any(|allowance| allowance.task == Some(task))
    }

    pub fn struck_by(&self, task: TaskId) -> Option<Injected> {
        self.injections.struck.get(&task).copied()
    }

    fn allowed_for(&self, actor: ActorId) -> impl Iterator<Item = &Allowance> {
        self.injections.allowed.iter().filter(move |allowance| {
            let is_alive = |task| self.actors.task(task).end().is_none();
            allowance.actor == actor && allowance.task.is_none_or(is_alive)
        })
    }

    fn moments(&self, allowance: &Allowance, step: &Pending, turn: &Turn) -> Vec<Moment> {
        let conn = step.conn.and_then(|conn| self.connections.get(conn));
        let around = match step.stage {
            Stage::Request => vec![Moment::Before, Moment::After],
            Stage::Mark => vec![Moment::Before],
            Stage::Rows | Stage::Commit | Stage::Answer => return Vec::new(),
        };
        match allowance.kind {
            // A helper's step may be what any of the tasks is awaiting.
            Injected::Cancel if turn.task.is_some() && turn.task != allowance.task => Vec::new(),
            Injected::Cancel if self.lessons.waits_after(turn.actor, step.shape) => {
                [around, vec![Moment::NextWait]].concat()
            }
            Injected::Cancel | Injected::Crash => around,
            Injected::Disconnect if conn.is_some() => around,
            Injected::Abort
                if step.meaning.verb != Verb::Other
                    && conn.is_some_and(|conn| {
                        conn.is_in_transaction() && !conn.last_reply().is_injected
                    }) =>
            {
                vec![Moment::Before]
            }
            Injected::Disconnect | Injected::Abort => Vec::new(),
        }
    }

    /// The faults that can be injected at the steps of these lanes, in order.
    pub(super) fn offer_injections(&mut self, enabled: &[Lane]) -> Vec<Move> {
        let Some(explorer) = &self.explorer else {
            return Vec::new();
        };
        let mut offered = BTreeSet::new();
        for (step, turn) in explorer.waiting() {
            let Some(turn) = self
                .turns
                .get(turn)
                .filter(|_| enabled.contains(&step.lane))
            else {
                continue;
            };
            let tasks = self.actors.get(turn.actor).tasks();
            for allowance in self.allowed_for(turn.actor) {
                let kind = allowance.kind;
                let is_victim =
                    |task: &TaskId| kind == Injected::Cancel && Some(*task) == allowance.task;
                let task = tasks.iter().position(is_victim).unwrap_or(0);
                for moment in self.moments(allowance, step, turn) {
                    offered.insert((step.lane, Injection { kind, moment, task }));
                }
            }
        }
        for (lane, injection) in &offered {
            self.note_reached(lane.actor, injection.kind, Reached::Point);
        }
        let to_move = |(lane, injection)| Move {
            lane,
            manner: Manner::Inject(injection),
        };
        offered.into_iter().map(to_move).collect()
    }

    /// The step's actor has its answer, or has made its call.
    pub(super) fn note_latest(&mut self, actor: ActorId, shape: Fnv) {
        if !self.injections.allowed.is_empty() {
            let latest = Latest { shape, armed: None };
            self.injections.latest.entry(actor).or_insert(latest);
        }
    }

    pub(super) fn inject_after(&mut self, actor: ActorId, conn: Option<ConnId>, what: Injection) {
        if what.moment != Moment::NextWait {
            self.inject(actor, conn, what, Arc::default());
        } else if let Some(latest) = self.injections.latest.get_mut(&actor) {
            latest.armed = Some(what);
        }
    }

    /// `text` is the statement or call that the fault comes before.
    pub(super) fn inject(
        &mut self,
        actor: ActorId,
        conn: Option<ConnId>,
        Injection { kind, moment, task }: Injection,
        text: Arc<str>,
    ) {
        let mut victims: Vec<_> = self
            .allowed_for(actor)
            .filter(|allowance| allowance.kind == kind)
            .map(|allowance| allowance.task)
            .collect();
        if kind == Injected::Cancel {
            let victim = self.actors.get(actor).tasks().get(task).copied();
            victims.retain(|own| *own == victim);
        }
        // The task may have ended while its statement was blocked.
        if victims.is_empty() || self.halt.is_some() {
            return;
        }
        if let Some(explorer) = &mut self.explorer {
            explorer.note_injection();
        }
        self.note_reached(actor, kind, Reached::Injection);
        self.timeline
            .note(actor, Note::Injected(kind, moment, text));
        for task in victims.iter().flatten() {
            self.injections.struck.insert(*task, kind);
        }
        match (kind, conn, victims[0]) {
            (Injected::Cancel, _, Some(task)) => self.drop_task(task),
            (Injected::Crash, ..) => self.crash(actor),
            (Injected::Disconnect, Some(conn), _) => self.disconnect(conn),
            (Injected::Abort, Some(conn), _) => self.abort(conn),
            _ => unreachable!("a fault is offered only where it has a victim"),
        }
    }

    pub(super) fn drop_task(&mut self, task: TaskId) {
        self.injections
            .cancelled
            .insert(self.actors.task(task).actor());
        self.cancel(task);
    }

    pub(super) fn crash(&mut self, actor: ActorId) {
        self.commands.push(Command::TestConnections);
        self.cancel_tasks(|task| task.actor() == actor);
        // These go first, or the release of the actor's own locks could let one of them through.
        self.cut_connections(|conn| conn.owner().actor == actor && conn.is_busy());
        self.cut_connections(|conn| conn.owner().actor == actor);
        self.commands.push(Command::Kill(actor));
        self.explore_crash(actor);
    }

    fn disconnect(&mut self, conn: ConnId) {
        self.commands.push(Command::TestConnections);
        self.connections.get_mut(conn).cut();
        self.commands.push(Command::Relay(conn));
    }

    fn abort(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        let meaning = self.config.reader.meaning(conn.sql(), &Routines::default());
        conn.plan().abort = Some(meaning.verb);
        self.commands.push(Command::Relay(id));
    }

    /// Injects a fault by hand, in place of resuming a pause.
    pub(super) fn inject_at(&mut self, pause: PauseId, kind: Injected, place: Place) {
        let misuse = |why: &str, fix: &str| {
            let what = format!(
                "the statement at this pause cannot be {}: {why}",
                kind.participle()
            );
            Fault::misuse(what, fix).at(place)
        };
        let Some(id) = self.paused_at(pause) else {
            let fix = "Await `reached` first, and do not resume the pause.";
            return self.fail(misuse("nobody is stopped there", fix));
        };
        let conn = self.connections.get_mut(id);
        let is_after = conn.state() == Some(State::PausedAfter);
        if kind == Injected::Abort && is_after && !conn.is_in_transaction() {
            let fix = "Use `pause_before`, or `disconnect` to lose the answer.";
            return self.fail(misuse("its transaction has ended", fix));
        }
        let moment = if is_after {
            Moment::After
        } else {
            Moment::Before
        };
        let note = Note::Injected(kind, moment, conn.sql().clone());
        self.timeline.note(conn.owner().actor, note);
        if kind == Injected::Disconnect {
            self.disconnect(id);
        } else {
            if is_after {
                conn.take_back_reply(self.timeline.latest());
            }
            self.abort(id);
        }
        self.resume(pause);
    }

    /// Cancels a task at the wait that its actor has gone on to, or learns that there is one.
    pub(super) fn cancel_at_wait(&mut self, which: Waiting) -> Option<Next> {
        self.exploring()?;
        let is_waiting = |actor: &ActorId| {
            !self.has_statement_under_way(*actor)
                && (which == Waiting::ForAnything || self.has_sleeper(*actor))
        };
        let actor = self.injections.latest.keys().copied().find(is_waiting)?;
        let latest = self.injections.latest.remove(&actor)?;
        let may_be_cancelled = |own: &Allowance| own.kind == Injected::Cancel;
        if let Some(injection) = latest.armed {
            self.inject(actor, None, injection, Arc::default());
        } else if self.allowed_for(actor).any(may_be_cancelled)
            && self.lessons.learn_wait_after(actor, latest.shape)
        {
            self.void(Void::Restart);
        }
        Some(Next::Go)
    }

    /// Lets a statement of the body's go, once what a cancelled task left has gone as far as it can.
    ///
    /// The body cannot await that work, and would otherwise check the database in the middle of it.
    pub(super) fn release_body(&mut self, enabled: &[Lane]) -> Option<Next> {
        let mut turns = self.turns.all().iter();
        let turn = turns
            .find(|turn| turn.release == Release::AfterLeftovers)?
            .id;
        let is_at_work = |actor: &ActorId| self.has_statement_under_way(*actor);
        if !enabled.is_empty() && self.injections.cancelled.iter().any(is_at_work) {
            return None;
        }
        self.grant(turn);
        self.note_unscheduled(ActorId::BODY);
        Some(Next::Go)
    }
}
