//! A tapped connection, and when its next statement may go.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::{BODY, NOBODY, Role, State, TaskId};
use crate::engine::{self, Request, Status};
use crate::harness::Fnv;
use crate::report::shorten;
use crate::sql;
use crate::timeline::{Action, ActorId, Column, EventId, Params, Reply};

pub(crate) type ConnId = u64;

/// Whom a connection's statements belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub actor: ActorId,
    /// The task that took it from the pool, where the actor has several.
    pub task: Option<TaskId>,
    /// Its statements are not steps.
    pub quiet: bool,
}

impl Owner {
    pub fn actor(actor: ActorId) -> Self {
        Self { actor, task: None, quiet: false }
    }
}

pub(crate) struct Conn {
    /// The actor whose password it logged in with.
    pub home: ActorId,
    pub owner: Owner,
    /// It came through a URL, and not from one of the run's pools.
    pub external: bool,
    pub server_id: u64,
    pub alias: Option<u64>,
    pub server_fd: Option<Arc<OwnedFd>>,
    pub status: Status,
    /// The value of `State::traffic` when it last sent anything, and the time.
    pub sent: (u64, Instant),
    pub sql: Arc<str>,
    /// A hash of the values of `sql`, while there is a scheduler and if they were kept whole.
    pub values: Option<Fnv>,
    pub last_reply: Reply,
    pub cut: bool,
    pub waker: Option<Waker>,
    /// Its place among its owner's connections that are in use at once.
    line: usize,
    step: Option<Step>,
    /// The pauses that it must wait for now.
    pub(super) stopped_by: Vec<usize>,
}

impl Conn {
    pub(super) fn column(&self) -> Column {
        (self.owner.actor, self.line)
    }

    pub fn is_in_use(&self) -> bool {
        self.status.busy || self.status.in_transaction || self.step.is_some() || !self.stopped_by.is_empty()
    }
}

struct Step {
    sql: Arc<str>,
    /// `None` until it is sent.
    event: Option<EventId>,
    /// Its pauses, which it passes before or after the server sees it.
    pauses: Vec<usize>,
    turn: Option<u64>,
    was_in_transaction: bool,
    waited: bool,
}

/// A step or stub call that waits for the scheduler.
pub(crate) struct Turn {
    pub id: u64,
    pub actor: ActorId,
    /// `None` for a stub call.
    pub conn: Option<ConnId>,
    pub text: Arc<str>,
    pub params: Fnv,
}

/// A scheduled step that has ended.
pub(crate) struct Done {
    pub conn: ConnId,
    pub sql: Arc<str>,
    pub values: Option<Fnv>,
    pub reply: Reply,
    pub was_in_transaction: bool,
}

/// What a relay may do now.
pub(crate) struct Control {
    pub cut: bool,
    pub frozen: bool,
    /// The client must not see the end of the reply, and nothing more may be sent.
    pub stopped: bool,
    /// It will be stopped when the statement ends.
    pub stopping: bool,
}

impl State {
    /// Adds a connection, which counts as busy until it has a link.
    pub fn connect(&mut self, actor: ActorId, external: bool, alias: Option<u64>) -> ConnId {
        let id = self.next_serial();
        let conn = Conn {
            home: actor,
            owner: Owner::actor(actor),
            external,
            server_id: 0,
            alias,
            server_fd: None,
            status: Status { busy: true, ..Status::default() },
            sent: (self.traffic, Instant::now()),
            sql: Arc::default(),
            values: None,
            last_reply: Reply::default(),
            cut: false,
            waker: None,
            line: 0,
            step: None,
            stopped_by: Vec::new(),
        };
        self.conns.insert(id, conn);
        self.touch();
        id
    }

    pub fn disconnect(&mut self, id: ConnId) {
        self.conns.remove(&id);
        self.turns.retain(|turn| turn.conn != Some(id));
        self.traffic += 1;
        self.notify();
    }

    pub fn conn(&mut self, id: ConnId) -> &mut Conn {
        self.conns.get_mut(&id).expect("a connection stays until its relay ends")
    }

    pub fn control(&mut self, id: ConnId, waker: &Waker) -> Control {
        let conn = self.conns.get_mut(&id).expect("a connection stays until its relay ends");
        if conn.waker.is_none() {
            conn.waker = Some(waker.clone());
        }
        let pauses = &self.pauses;
        conn.stopped_by.retain(|pause| !pauses[*pause].resumed);
        let stopped = conn.step.is_none() && !conn.stopped_by.is_empty();
        let stopping = conn.step.as_ref().is_some_and(|step| step.pauses.iter().any(|pause| !pauses[*pause].resumed));
        Control { cut: conn.cut, frozen: self.frozen, stopped, stopping }
    }

    pub fn set_status(&mut self, id: ConnId, status: Status) {
        self.traffic += 1;
        self.traces.tangled |= status.notified;
        let traffic = self.traffic;
        let conn = self.conn(id);
        if status.busy && !conn.status.busy {
            conn.sent = (traffic, Instant::now());
        }
        conn.status = status;
        let actor = conn.owner.actor;
        self.actors[actor].last_active = Instant::now();
        // Most statements of most tests are nothing to the supervisor.
        if self.needs_supervisor() { self.touch() } else { self.epoch += 1 }
    }

    /// Whether the request may be sent now. Asked again whenever the relay is woken, until it may.
    pub fn admit(&mut self, id: ConnId, request: &Request) -> bool {
        let values = if self.holding { Fnv::default().with(&request.params.bytes) } else { Fnv::default() };
        let is_whole = self.holding && request.params.bytes.len() < Params::KEPT;
        let conn = self.conn(id);
        (conn.sql, conn.values) = (request.sql.clone(), is_whole.then_some(values));
        let (owner, event) = (conn.owner, conn.step.as_ref().map(|step| step.event));
        match (request.role, event) {
            (engine::Role::Internal | engine::Role::Preparation, _) => return true,
            _ if owner.quiet => {
                self.traces.tangled |= self.holding;
                return true;
            }
            (engine::Role::Continuation, Some(Some(event))) => {
                if let Some(Action::Statement { params, .. }) = self.timeline.action(event) {
                    *params = request.params.clone();
                }
                return true;
            }
            (_, Some(None)) => {}
            _ => self.arrive(id, request),
        }
        let conn = self.conns.get_mut(&id).expect("a connection stays until its relay ends");
        if conn.stopped_by.iter().any(|pause| !self.pauses[*pause].resumed) {
            return false;
        }
        let turn = conn.step.as_ref().and_then(|step| step.turn);
        let turn = turn.or_else(|| self.ask_for_turn(owner.actor, Some(id), &request.sql, values));
        let goes = turn.is_none_or(|turn| self.has_turn(turn));
        let column = self.conn(id).column();
        let event = goes.then(|| self.timeline.statement(column, &request.sql, request.params.clone()));
        if let Some(step) = &mut self.conn(id).step {
            (step.turn, step.event) = (turn, event);
        }
        goes
    }

    fn arrive(&mut self, id: ConnId, request: &Request) {
        // A statement that was prepared and then not executed was no step after all.
        if let Some(Step { event: Some(event), sql, .. }) = self.conn(id).step.take() {
            self.timeline.remove(event);
            let actor = self.conn(id).owner.actor;
            self.uncount(actor, &sql);
        }
        let (actor, was_in_transaction) = (self.conn(id).owner.actor, self.conn(id).status.in_transaction);
        if !was_in_transaction {
            let is_taken = |line| {
                self.conns
                    .iter()
                    .any(|(other, conn)| *other != id && conn.column() == (actor, line) && conn.is_in_use())
            };
            self.conn(id).line = (0..).find(|line| !is_taken(*line)).unwrap_or_default();
        }
        let (mut after, mut before) = (Vec::new(), Vec::new());
        if !self.pauses.is_empty() {
            (after, before) = self.claim_pauses(actor, &request.sql).into_iter().partition(|at| self.pauses[*at].after);
        }
        self.stop_at(id, before, &request.sql);
        let sql = request.sql.clone();
        self.conn(id).step =
            Some(Step { sql, event: None, pauses: after, turn: None, was_in_transaction, waited: false });
    }

    /// Queues for the scheduler, if there is one and this is an actor's.
    pub fn ask_for_turn(&mut self, actor: ActorId, conn: Option<ConnId>, text: &Arc<str>, params: Fnv) -> Option<u64> {
        if !self.holding {
            return None;
        }
        if self.actors[actor].role != Role::Worker {
            // What the body does once every actor has finished cannot come between them.
            let unseen = self.actors.iter().any(|actor| actor.role == Role::Worker && actor.tasks.is_empty());
            self.traces.tangled |= unseen || self.tasks[BODY + 1..].iter().any(|task| task.end.is_none());
            self.traces.strays |= actor == NOBODY;
            return None;
        }
        let id = self.next_serial();
        self.turns.push(Turn { id, actor, conn, text: text.clone(), params });
        self.touch();
        Some(id)
    }

    pub fn has_turn(&self, turn: u64) -> bool {
        !self.turns.iter().any(|waiting| waiting.id == turn)
    }

    pub fn grant(&mut self, turn: u64) {
        match self.turns.extract_if(.., |waiting| waiting.id == turn).last().and_then(|turn| turn.conn) {
            Some(conn) => self.conn(conn).waker.take().into_iter().for_each(Waker::wake),
            None => self.notify(),
        }
        self.touch();
    }

    /// The server has answered a request with this role.
    pub fn finish(&mut self, id: ConnId, role: engine::Role, reply: Reply) {
        self.note_reply(id, role, &reply);
        let conn = self.conn(id);
        let (owner, column, sql) = (conn.owner, conn.column(), conn.sql.clone());
        if let Some(error) = &reply.error {
            self.deadlocked |= error.is_deadlock;
            if error.is_invalid_sql {
                let key = sql::shape(&sql, self.syntax).with(&error.state).0;
                self.invalid.insert(key, format!("{}: {}", shorten(&sql, 80), error.message));
            }
        }
        let is_step = matches!(role, engine::Role::Step | engine::Role::Continuation);
        let Some(step) = self.conn(id).step.take_if(|_| is_step) else {
            if role == engine::Role::Preparation && reply.error.is_some() && !owner.quiet {
                self.timeline.push(column, Action::Statement { sql, params: Default::default(), reply: Some(reply) });
            }
            return;
        };
        if step.waited {
            self.timeline.push(column, Action::Answered(reply.clone()));
        } else if let Some(Action::Statement { reply: own, .. }) =
            step.event.and_then(|event| self.timeline.action(event))
        {
            *own = Some(reply.clone());
        }
        self.stop_at(id, step.pauses, &step.sql);
        self.steps += 1;
        if self.holding && step.turn.is_some() {
            let (values, was_in_transaction) = (self.conn(id).values, step.was_in_transaction);
            self.traces.done.push(Done { conn: id, sql: step.sql, values, reply: reply.clone(), was_in_transaction });
        }
        self.conn(id).last_reply = reply;
        self.waiters.values().filter(|waiter| waiter.follows_steps()).for_each(|waiter| waiter.waker.wake_by_ref());
    }

    /// Notes in the timeline, once for each step, that the server has made it wait.
    pub(super) fn note_wait(&mut self, id: ConnId, note: impl FnOnce(&Self) -> String) {
        if self.conn(id).step.as_mut().is_some_and(|step| !std::mem::replace(&mut step.waited, true)) {
            let (column, note) = (self.conn(id).column(), note(self));
            self.timeline.push(column, Action::Note(note));
        }
    }
}
