//! A run's actors, and their tasks.

use std::collections::HashMap;

use super::Loan;
use crate::ids::{ActorId, TaskId};
use crate::outcome::TaskName;
use crate::report::Cast;
use crate::timeline::End;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ActorKind {
    /// The body, or nobody.
    Test,
    /// A transaction that the test plays by hand.
    Holder,
    /// The application's code. Only its statements are scheduled.
    Application,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskKind {
    Body,
    /// It is waited for when the body ends.
    Foreground,
    /// It runs until it is cancelled.
    Background,
}

pub(crate) struct Actor {
    name: String,
    kind: ActorKind,
    tasks: Vec<TaskId>,
    is_url_lent: bool,
    is_pool_lent: bool,
    allows_panics: bool,
    /// How many connections it has made through its URL, and how many requests it has sent in any
    /// way.
    url_connections: usize,
    requests: u64,
}

pub(crate) struct Task {
    actor: ActorId,
    kind: TaskKind,
    end: Option<End>,
    is_cancelled: bool,
}

/// Invariant: the body's actor, nobody and the body's task come first, and each task is listed by
/// its actor.
pub(crate) struct Actors {
    actors: Vec<Actor>,
    tasks: Vec<Task>,
    /// Tokio tasks that are on no actor's runtime, by the actor whose pool each last used.
    borrowers: HashMap<tokio::task::Id, ActorId>,
}

impl Actor {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kind(&self) -> ActorKind {
        self.kind
    }

    /// Every task that it has had.
    pub fn tasks(&self) -> &[TaskId] {
        &self.tasks
    }

    pub fn is_url_lent(&self) -> bool {
        self.is_url_lent
    }

    /// Whether it takes some looking to say which task has used its URL.
    pub fn has_tasks_on_url(&self) -> bool {
        self.is_url_lent && self.tasks.len() > 1
    }

    pub fn is_lent(&self) -> bool {
        self.is_url_lent || self.is_pool_lent
    }

    pub fn allows_panics(&self) -> bool {
        self.allows_panics
    }

    pub(super) fn url_connections(&self) -> usize {
        self.url_connections
    }

    pub(super) fn requests(&self) -> u64 {
        self.requests
    }
}

impl Task {
    pub fn actor(&self) -> ActorId {
        self.actor
    }

    pub fn kind(&self) -> TaskKind {
        self.kind
    }

    pub fn end(&self) -> Option<&End> {
        self.end.as_ref()
    }
}

impl Actors {
    pub(super) fn new() -> Self {
        let mut all = Self {
            actors: Vec::new(),
            tasks: Vec::new(),
            borrowers: HashMap::new(),
        };
        let body = all.add_actor("test", ActorKind::Test);
        let nobody = all.add_actor("(no actor)", ActorKind::Test);
        let task = all.add_task(body, TaskKind::Body);
        assert_eq!(
            (body, nobody, task),
            (ActorId::BODY, ActorId::NOBODY, TaskId::BODY)
        );
        all
    }

    pub fn get(&self, actor: ActorId) -> &Actor {
        &self.actors[actor.index()]
    }

    pub fn task(&self, task: TaskId) -> &Task {
        &self.tasks[task.index()]
    }

    pub fn has(&self, actor: ActorId, task: Option<TaskId>) -> bool {
        actor.index() < self.actors.len() && task.is_none_or(|task| task.index() < self.tasks.len())
    }

    /// The actors that the test has made.
    pub fn iter(&self) -> impl Iterator<Item = (ActorId, &Actor)> {
        let all = self.actors.iter().enumerate().skip(ActorId::FIRST.index());
        all.map(|(at, actor)| (ActorId::new(at), actor))
    }

    /// Every task but the body.
    pub fn tasks(&self) -> impl Iterator<Item = (TaskId, &Task)> {
        self.tasks
            .iter()
            .enumerate()
            .skip(1)
            .map(|(at, task)| (TaskId::new(at), task))
    }

    /// The tasks of this kind that have not ended.
    pub fn live(&self, kind: TaskKind) -> impl Iterator<Item = TaskId> {
        self.tasks()
            .filter(move |(_, task)| task.kind == kind && task.end.is_none())
            .map(|(id, _)| id)
    }

    pub fn name_of(&self, task: TaskId) -> TaskName {
        let actor = self.get(self.task(task).actor);
        TaskName {
            actor: actor.name.as_str().into(),
            nth: actor.tasks.partition_point(|own| *own < task),
        }
    }

    pub fn named(&self, name: &str) -> Option<ActorId> {
        self.iter()
            .find(|(_, actor)| actor.name == name)
            .map(|(id, _)| id)
    }

    pub fn cast(&self) -> Cast {
        Cast(self.actors.iter().map(|actor| actor.name.clone()).collect())
    }

    pub fn borrower(&self, task: tokio::task::Id) -> Option<ActorId> {
        self.borrowers.get(&task).copied()
    }

    pub(super) fn add_actor(&mut self, name: &str, kind: ActorKind) -> ActorId {
        self.actors.push(Actor {
            name: name.into(),
            kind,
            tasks: Vec::new(),
            is_url_lent: false,
            is_pool_lent: false,
            allows_panics: false,
            url_connections: 0,
            requests: 0,
        });
        ActorId::new(self.actors.len() - 1)
    }

    pub(super) fn add_task(&mut self, actor: ActorId, kind: TaskKind) -> TaskId {
        let id = TaskId::new(self.tasks.len());
        self.tasks.push(Task {
            actor,
            kind,
            end: None,
            is_cancelled: false,
        });
        self.actors[actor.index()].tasks.push(id);
        id
    }

    pub(super) fn end_task(&mut self, task: TaskId, end: End) {
        let earlier = self.tasks[task.index()].end.replace(end);
        assert!(earlier.is_none(), "a task ends once");
    }

    /// Says whether the task has yet to be told.
    pub(super) fn cancel(&mut self, task: TaskId) -> bool {
        let task = &mut self.tasks[task.index()];
        task.end.is_none() && !std::mem::replace(&mut task.is_cancelled, true)
    }

    pub(super) fn lend(&mut self, actor: ActorId, what: Loan) {
        let actor = &mut self.actors[actor.index()];
        match what {
            Loan::Url => actor.is_url_lent = true,
            Loan::Pool => actor.is_pool_lent = true,
        }
    }

    pub(super) fn allow_panics(&mut self, actor: ActorId) {
        self.actors[actor.index()].allows_panics = true;
    }

    pub(super) fn note_borrower(&mut self, task: tokio::task::Id, actor: ActorId) {
        self.borrowers.insert(task, actor);
    }

    pub(super) fn count_url_connection(&mut self, actor: ActorId) {
        self.actors[actor.index()].url_connections += 1;
    }

    pub(super) fn count_request(&mut self, actor: ActorId) {
        self.actors[actor.index()].requests += 1;
    }
}
