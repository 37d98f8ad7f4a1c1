//! The faults that a test has asked for: where each can be injected, and what it does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::connections::{Connection, State};
use super::lanes::Pending;
use super::turns::Turn;
use super::{Command, Place, Run};
use crate::engine::{Level, Routines, Verb};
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

#[derive(Default)]
pub(super) struct Injections {
    allowed: Vec<Allowance>,
    /// The tasks that a fault has ended.
    struck: BTreeMap<TaskId, Injected>,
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

    /// Drops a task that has not started, as if by this fault.
    pub(super) fn strike(&mut self, task: TaskId, by: Option<Injected>) {
        self.injections.struck.extend(by.map(|kind| (task, kind)));
        self.drop_task(task, None);
    }

    pub(super) fn has_met(&self, actor: ActorId, kind: Injected) -> bool {
        let key = (self.actors.get(actor).name().into(), kind);
        matches!(
            self.findings.allowed.get(&key),
            Some((Reached::Injection, _))
        )
    }

    pub(super) fn allowed_for(&self, actor: ActorId) -> impl Iterator<Item = &Allowance> {
        self.injections.allowed.iter().filter(move |allowance| {
            let is_alive = |task| self.actors.task(task).end().is_none();
            allowance.actor == actor && allowance.task.is_none_or(is_alive)
        })
    }

    /// The moments of the step at which the fault can come.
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
            Injected::Cancel => [around, self.other_moments_to_cancel(step)].concat(),
            Injected::Crash => around,
            Injected::Disconnect if conn.is_some() => around,
            Injected::Abort if conn.is_some_and(|conn| self.can_abort(conn, step)) => {
                vec![Moment::Before]
            }
            Injected::Disconnect | Injected::Abort => Vec::new(),
        }
    }

    pub(super) fn can_abort(&self, conn: &Connection, step: &Pending) -> bool {
        let verb = step.meaning.verb;
        if conn.is_in_transaction() {
            return verb != Verb::Other && !conn.last_reply().is_injected;
        }
        // Only there must an application be ready to repeat a single statement.
        verb.may_write() && self.lessons.default_level() >= Level::Serializable
    }

    /// The faults that can be injected at the steps of these lanes, in order.
    pub(super) fn offer_injections(&mut self, enabled: &[Lane]) -> Vec<Move> {
        let (Some(explorer), Some(&first)) = (&self.explorer, enabled.first()) else {
            return Vec::new();
        };
        let mut offered = BTreeSet::new();
        let mut offer = |lane, allowance: &Allowance, moment| {
            let Allowance { kind, actor, .. } = *allowance;
            let task = allowance.task.filter(|_| kind == Injected::Cancel);
            let task = task.unwrap_or(TaskId::BODY);
            offered.insert((lane, Injection { kind, moment, task }, actor));
        };
        for (step, turn) in explorer.waiting() {
            let Some(turn) = self
                .turns
                .get(turn)
                .filter(|_| enabled.contains(&step.lane))
            else {
                continue;
            };
            for allowance in self.allowed_for(turn.actor) {
                for moment in self.moments(allowance, step, turn) {
                    offer(step.lane, allowance, moment);
                }
            }
        }
        for allowance in self
            .injections
            .allowed
            .iter()
            .filter(|own| self.waits_elsewhere(own))
        {
            offer(first, allowance, Moment::Meanwhile);
        }
        let mut moves = Vec::new();
        for (lane, injection, actor) in offered {
            self.note_reached(actor, injection.kind, Reached::Point);
            let manner = Manner::Inject(injection);
            moves.push(Move { lane, manner });
        }
        moves
    }

    /// Whether it is for the cancellation of a task that waits for another actor, as a client does.
    fn waits_elsewhere(&self, allowance: &Allowance) -> bool {
        let is_alive = |task| self.actors.task(task).end().is_none();
        allowance.kind == Injected::Cancel
            && allowance.task.is_some_and(is_alive)
            && !self.has_statement_under_way(allowance.actor)
    }

    /// `text` is the statement or call that the fault comes before.
    pub(super) fn inject(
        &mut self,
        actor: ActorId,
        conn: Option<ConnId>,
        Injection { kind, moment, task }: Injection,
        text: Arc<str>,
    ) {
        let actor = if kind == Injected::Cancel {
            self.actors.task(task).actor()
        } else {
            actor
        };
        let mut victims: Vec<_> = self
            .allowed_for(actor)
            .filter(|allowance| allowance.kind == kind)
            .map(|allowance| allowance.task)
            .collect();
        if kind == Injected::Cancel {
            victims.retain(|own| *own == Some(task));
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
            (Injected::Cancel, _, Some(task)) => {
                self.drop_task(task, conn.filter(|_| moment == Moment::Unsent))
            }
            (Injected::Crash, ..) => self.crash(actor),
            (Injected::Disconnect, Some(conn), _) => self.disconnect(conn),
            (Injected::Abort, Some(conn), _) => self.abort(conn),
            _ => unreachable!("a fault is offered only where it has a victim"),
        }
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

    pub(super) fn disconnect(&mut self, conn: ConnId) {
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
}
