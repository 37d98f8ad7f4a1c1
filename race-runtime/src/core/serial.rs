//! Runs in which each task starts only when the one before it has ended.
//!
//! The start of each task is a step, and waits while another task is at work. What background work
//! has to do goes when a task needs it, and between two tasks it is one more thing that may go next.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;

use super::lanes::Pending;
use super::turns::Turn;
use super::{Allowance, Run, TaskKind};
use crate::ids::TaskId;
use crate::injection::{Injected, Injection, Moment};
use crate::outcome::{Fate, TaskName, Written};
use crate::search::{Lane, Manner, Move, Stage};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Serial {
    /// Which of the things that can go next does, each time. After the last, it is the first.
    pub choices: Vec<usize>,
    /// The tasks that are to have no effect, each with the fate that sees to that.
    pub skipped: BTreeMap<TaskName, Fate>,
    /// What the order is known to write, if the generators among that are to be shifted.
    pub shifted: Option<Written>,
}

/// How a serial run went.
#[derive(Clone, Default)]
pub(crate) struct Course {
    /// How many things could go next, at each choice.
    pub widths: Vec<usize>,
    /// In the order of their starts, without those that were skipped.
    pub tasks: Vec<TaskName>,
}

pub(super) struct SerialRun {
    plan: Serial,
    pub course: Course,
    started: BTreeSet<TaskId>,
    /// Background work was chosen, and goes on until it has no step left.
    is_backgrounds_turn: bool,
}

/// What a serial run does at a rest.
pub(super) enum Going {
    Move(Move),
    /// A round of a polling loop.
    Round(Lane),
    /// A task has been dropped.
    Skipped,
}

impl SerialRun {
    pub fn new(plan: Serial) -> Self {
        Self {
            plan,
            course: Course::default(),
            started: BTreeSet::new(),
            is_backgrounds_turn: false,
        }
    }

    pub fn take_shifted(&mut self) -> Option<Written> {
        self.plan.shifted.take()
    }

    fn choose(&mut self, width: usize) -> usize {
        let choice = self.plan.choices.get(self.course.widths.len());
        self.course.widths.push(width);
        choice.map_or(0, |choice| (*choice).min(width - 1))
    }
}

impl Run {
    /// The task that would start with this turn, in a serial run.
    fn start_of(&self, turn: &Turn) -> Option<TaskId> {
        let started = &self.serial.as_ref()?.started;
        let is_new = |task: &TaskId| {
            self.actors.task(*task).kind() == TaskKind::Foreground && !started.contains(task)
        };
        turn.task
            .filter(|task| turn.stage == Stage::Mark && is_new(task))
    }

    fn task_at_work(&self) -> Option<TaskId> {
        let started = &self.serial.as_ref()?.started;
        self.actors
            .live(TaskKind::Foreground)
            .find(|task| started.contains(task))
    }

    /// Whether the turn cannot come before some task has ended.
    pub(super) fn waits_for_its_predecessor(&self, turn: &Turn) -> bool {
        self.start_of(turn).is_some() && self.task_at_work().is_some()
    }

    fn is_of_background(&self, turn: &Turn) -> bool {
        let is_background = |task: &TaskId| self.actors.task(*task).kind() == TaskKind::Background;
        match &turn.task {
            Some(task) => is_background(task),
            None => self
                .actors
                .get(turn.actor)
                .tasks()
                .iter()
                .all(is_background),
        }
    }

    fn skipping_of(&self, task: TaskId) -> Option<Fate> {
        let skipped = &self.serial.as_ref()?.plan.skipped;
        skipped.get(&self.actors.name_of(task)).copied()
    }

    /// A task that is to end in an error meets its fault wherever it could have an effect.
    fn move_of(&mut self, step: &Pending, turn: &Turn) -> Move {
        let task = self
            .task_at_work()
            .filter(|task| self.actors.task(*task).actor() == turn.actor);
        let conn = step.conn.filter(|_| step.stage == Stage::Request);
        let conn = conn.and_then(|conn| self.connections.get(conn));
        let writes_alone =
            |conn: &super::Connection| !conn.is_in_transaction() && step.meaning.verb.may_write();
        let kind = match (task.and_then(|task| self.skipping_of(task)), conn) {
            (Some(Fate::Disconnected), Some(_)) => Injected::Disconnect,
            (Some(Fate::Aborted), Some(conn))
                if self.can_abort(conn, step) || writes_alone(conn) =>
            {
                Injected::Abort
            }
            _ => return Move::plain(step.lane),
        };
        self.allow(Allowance {
            kind,
            actor: turn.actor,
            task: None,
            place: Location::caller(),
        });
        Move {
            lane: step.lane,
            manner: Manner::Inject(Injection {
                kind,
                moment: Moment::Before,
                task: TaskId::BODY,
            }),
        }
    }

    /// `due` are the lanes of polling loops that have something new to see.
    pub(super) fn go_serially(&mut self, enabled: &[Lane], due: &[Lane]) -> Option<Going> {
        let mut starts = BTreeMap::new();
        let mut background = None;
        for &lane in enabled {
            let step = self.explorer.as_mut()?.lanes().of(lane);
            let turn = self.turns.get(step.turn?)?.clone();
            if let Some(task) = self.start_of(&turn) {
                starts.insert(task, lane);
            } else if self.is_of_background(&turn) {
                background = background.or(Some(Going::Move(Move::plain(lane))));
            } else {
                return Some(Going::Move(self.move_of(&step, &turn)));
            }
        }
        let background = background.or(due.first().copied().map(Going::Round));
        for &task in starts.keys() {
            if let Some(Fate::Dropped(by)) = self.skipping_of(task) {
                self.strike(task, by);
                return Some(Going::Skipped);
            }
        }
        let serial = self.serial.as_mut()?;
        serial.is_backgrounds_turn &= background.is_some();
        if starts.is_empty() || serial.is_backgrounds_turn {
            return background;
        }
        let choice = serial.choose(starts.len() + usize::from(background.is_some()));
        let Some((&task, &lane)) = starts.iter().nth(choice) else {
            serial.is_backgrounds_turn = true;
            return background;
        };
        serial.started.insert(task);
        let name = self.actors.name_of(task);
        if !serial.plan.skipped.contains_key(&name) {
            serial.course.tasks.push(name);
        }
        Some(Going::Move(Move::plain(lane)))
    }
}
