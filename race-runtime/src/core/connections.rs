//! A run's connections, each with the statement that it has under way.
//!
//! A statement moves through its states in one direction, and may skip any but `Sent`:
//!
//! ```text
//! PausedBefore -> Queued -> Sent -> PausedAfter -> Withheld
//! ```
//!
//! One in autocommit whose commit is deferred goes from `Sent` to `Uncommitted`, and back.
//!
//! A connection has at most one statement. A driver's own requests, such as a type look-up, are
//! none.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::{Peer, Status, Verb};
use crate::ids::{ActorId, ConnId, PauseId, RuntimeId, TaskId, TurnId};
use crate::injection::Injection;
use crate::timeline::{Column, EventId, Params, Reply, Source};

/// How a client came to the proxy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// From one of the run's pools.
    Pool,
    Url,
}

/// Whom a connection's statements belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub actor: ActorId,
    /// The task that took it from the pool, where that is known.
    pub task: Option<TaskId>,
    pub usage: Usage,
    /// The runtime that has just opened it, if that is not the one of the pool's actor.
    pub opener: Option<RuntimeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// It is in its pool, or the pool has not said.
    Unknown,
    Taken,
    /// It was taken by the check of an `until`, whose statements are no steps.
    Checking,
}

impl Owner {
    /// The owner of a connection about which its pool has said nothing.
    pub fn actor(actor: ActorId) -> Self {
        Self {
            actor,
            task: None,
            usage: Usage::Unknown,
            opener: None,
        }
    }
}

pub(super) struct Statement {
    pub sql: Arc<str>,
    pub params: Params,
    pub source: Option<Source>,
    /// The pauses that it is the one for, on either side.
    pub pauses: Vec<PauseId>,
    pub was_in_transaction: bool,
    pub state: State,
    pub plan: Plan,
}

/// What is to be done with a statement once it is let go, and how far that has come.
#[derive(Default)]
pub(super) struct Plan {
    /// If its commit is to be deferred.
    pub deferred: Option<Verb>,
    /// The log's latest event when it had run, and had yet to commit.
    pub ran_at: Option<EventId>,
    /// The rows after which it stops, until it goes on.
    pub row_stop: Option<u32>,
    pub has_stopped: bool,
    pub after: Option<AfterEffect>,
    /// If it is to fail as if it could not be serialized.
    pub abort: Option<Verb>,
}

/// What is done between a step's effect and its answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AfterEffect {
    HoldAnswer,
    Inject(Injection),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    PausedBefore,
    Queued(TurnId),
    /// The server has it. Once it has been seen blocked, its answer gets a row of its own in the
    /// log.
    Sent {
        entry: EventId,
        was_blocked: bool,
    },
    Uncommitted {
        entry: EventId,
    },
    /// The server has answered, and the client has not seen that.
    PausedAfter,
    /// The same, and it is the scheduler that holds the answer.
    Withheld,
}

/// What a connection's relay may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Open,
    /// The request at the front must not be sent yet.
    HoldRequest,
    /// The statement will be paused when it ends, so the end of its reply must not reach the
    /// client.
    HoldReply,
    /// It has ended or waits for its commit: the client must not see that, and nothing more may be
    /// sent.
    Paused,
    /// The statement, or else the reply that is held, must give way to a serialization failure.
    Abort(Verb),
    /// The run has failed, and nothing moves until it is known who waited for whom.
    Frozen,
    Cut,
}

pub(crate) struct Connection {
    /// The actor whose password it logged in with.
    home: ActorId,
    origin: Origin,
    owner: Owner,
    /// A socket dies with the runtime that opened it.
    opener: Option<RuntimeId>,
    server_id: Option<u64>,
    alias: Option<u64>,
    status: Status,
    /// The count of traffic when it last became busy.
    sent_at: u64,
    /// The latest request, and the latest reply to a statement.
    sql: Arc<str>,
    last_reply: Reply,
    line: usize,
    statement: Option<Statement>,
    /// The task whose turn its client last wrote in, if it came by URL.
    writer: Option<TaskId>,
    /// Where its client last wrote from, until a request has taken that.
    source: Option<Source>,
    /// Its previous statement, if the commit of that was deferred.
    last_deferred: Option<Arc<str>>,
    /// The latest statement that may have left it with a session lock.
    possible_lock: Option<Arc<str>>,
    is_abandoned: bool,
    is_listening: bool,
    is_cut: bool,
}

#[derive(Default)]
pub(crate) struct Connections {
    open: BTreeMap<ConnId, Connection>,
    made: usize,
    /// Grows with everything that could take or release a lock.
    traffic: u64,
}

impl Connection {
    pub fn home(&self) -> ActorId {
        self.home
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn opener(&self) -> Option<RuntimeId> {
        self.opener
    }

    pub fn server_id(&self) -> Option<u64> {
        self.server_id
    }

    /// `None` until it has a session.
    pub fn peer(&self) -> Option<Peer> {
        let statement = self.statement.as_ref().filter(|_| self.is_busy());
        Some(Peer {
            id: self.server_id?,
            is_busy: self.is_busy(),
            sql: self.sql.clone(),
            params: statement.map(|own| own.params.clone()).unwrap_or_default(),
            may_hold_tables: self.status.in_transaction
                || self.status.defers_commit
                || self.status.has_locked_tables,
        })
    }

    pub fn alias(&self) -> Option<u64> {
        self.alias
    }

    pub fn sql(&self) -> &Arc<str> {
        &self.sql
    }

    pub fn last_reply(&self) -> &Reply {
        &self.last_reply
    }

    pub fn is_in_transaction(&self) -> bool {
        self.status.in_transaction
    }

    /// Its statement is in autocommit, and has its locks until the run lets it commit.
    pub(super) fn defers_commit(&self) -> bool {
        self.status.defers_commit
    }

    /// The commit that was deferred is at the server.
    pub(super) fn is_committing(&self) -> bool {
        let has_run = |statement: &Statement| statement.plan.ran_at.is_some();
        self.is_busy() && self.statement.as_ref().is_some_and(has_run)
    }

    /// The server has had the end of all that the client has sent.
    pub(super) fn is_at_rest(&self) -> bool {
        self.status.at_rest
    }

    /// Its statement has not ended.
    pub fn is_busy(&self) -> bool {
        self.status.busy
    }

    /// The server has something to do for it, unless a lock is in the way.
    pub fn is_with_server(&self) -> bool {
        self.status.busy && !self.status.uploading
    }

    pub fn is_in_use(&self) -> bool {
        self.status.busy || self.status.in_transaction || self.statement.is_some()
    }

    /// Its client waits for the server, for a pause or for the scheduler.
    pub fn is_awaited(&self) -> bool {
        self.is_with_server()
            || self
                .state()
                .is_some_and(|state| !matches!(state, State::Sent { .. }))
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    pub(super) fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub(super) fn sent_at(&self) -> u64 {
        self.sent_at
    }

    pub(super) fn column(&self) -> Column {
        Column {
            actor: self.owner.actor,
            line: self.line,
        }
    }

    pub(super) fn statement(&self) -> Option<&Statement> {
        self.statement.as_ref()
    }

    pub(super) fn state(&self) -> Option<State> {
        self.statement.as_ref().map(|statement| statement.state)
    }

    pub(super) fn link(&mut self, server_id: u64, alias: Option<u64>) {
        self.server_id = Some(server_id);
        self.alias = alias;
    }

    pub(super) fn assign(&mut self, owner: Owner) {
        self.opener = self.opener.or(owner.opener);
        self.owner = owner;
    }

    pub(super) fn note_request(&mut self, sql: &Arc<str>) {
        self.sql = sql.clone();
        self.is_abandoned = false;
    }

    pub(super) fn set_params(&mut self, params: Params) {
        self.statement
            .as_mut()
            .expect("only a statement has values")
            .params = params;
    }

    pub(super) fn set_state(&mut self, state: State) {
        self.statement
            .as_mut()
            .expect("only a statement has a state")
            .state = state;
    }

    pub(super) fn take_statement(&mut self) -> Option<Statement> {
        self.statement.take()
    }

    /// Its client has the statement's answer, or soon will.
    pub(super) fn end_statement(&mut self) {
        let statement = self.statement.take().expect("only a statement ends");
        self.last_deferred = statement.plan.ran_at.map(|_| statement.sql);
        self.writer = None;
    }

    pub(super) fn plan(&mut self) -> &mut Plan {
        let statement = self.statement.as_mut();
        &mut statement.expect("only a statement has a plan").plan
    }

    /// Makes a statement that is paused after its reply wait for another, which gets its own row.
    pub(super) fn take_back_reply(&mut self, entry: EventId) {
        self.set_state(State::Sent {
            entry,
            was_blocked: true,
        });
    }

    pub(super) fn last_deferred(&self) -> Option<&str> {
        self.last_deferred.as_deref()
    }

    pub(super) fn note_possible_lock(&mut self) {
        self.possible_lock = Some(self.sql.clone());
    }

    pub(super) fn possible_lock(&self) -> Option<&str> {
        self.possible_lock.as_deref()
    }

    pub(super) fn take_possible_lock(&mut self) -> Option<Arc<str>> {
        self.possible_lock.take()
    }

    pub(super) fn note_writer(&mut self, task: Option<TaskId>) {
        self.writer = task;
    }

    pub(super) fn note_source(&mut self, source: Option<Source>) {
        self.source = source;
    }

    pub(super) fn take_source(&mut self) -> Option<Source> {
        self.source.take()
    }

    pub(super) fn note_reply(&mut self, reply: Reply) {
        self.last_reply = reply;
    }

    pub(super) fn note_listening(&mut self) {
        self.is_listening = true;
    }

    pub(super) fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    pub(super) fn cut(&mut self) {
        self.is_cut = true;
    }
}

impl Connections {
    pub fn get(&self, conn: ConnId) -> Option<&Connection> {
        self.open.get(&conn)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnId, &Connection)> {
        self.open.iter().map(|(id, conn)| (*id, conn))
    }

    pub fn all(&self) -> impl Iterator<Item = &Connection> {
        self.open.values()
    }

    /// Those whose statements are the actor's.
    pub fn of(&self, actor: ActorId) -> impl Iterator<Item = &Connection> {
        self.all().filter(move |conn| conn.owner.actor == actor)
    }

    /// Those of the pool of `home`.
    pub fn of_pool(&self, home: ActorId) -> impl Iterator<Item = &Connection> {
        self.all()
            .filter(move |conn| conn.home == home && conn.origin == Origin::Pool)
    }

    pub fn with_server_id(&self, id: u64) -> Option<(ConnId, &Connection)> {
        self.iter().find(|(_, conn)| conn.server_id == Some(id))
    }

    pub fn traffic(&self) -> u64 {
        self.traffic
    }

    pub(super) fn get_mut(&mut self, conn: ConnId) -> &mut Connection {
        self.open
            .get_mut(&conn)
            .expect("a connection stays until its relay ends")
    }

    /// Adds a connection, which counts as busy until its relay says otherwise.
    pub(super) fn add(&mut self, home: ActorId, origin: Origin) -> ConnId {
        self.made += 1;
        let id = ConnId::new(self.made);
        let conn = Connection {
            home,
            origin,
            owner: Owner::actor(home),
            opener: None,
            server_id: None,
            alias: None,
            status: Status {
                busy: true,
                ..Status::default()
            },
            sent_at: self.traffic,
            sql: Arc::default(),
            last_reply: Reply::default(),
            line: 0,
            statement: None,
            writer: None,
            source: None,
            last_deferred: None,
            possible_lock: None,
            is_abandoned: false,
            is_listening: false,
            is_cut: false,
        };
        self.open.insert(id, conn);
        id
    }

    pub(super) fn remove(&mut self, conn: ConnId) {
        self.open.remove(&conn);
        self.traffic += 1;
    }

    pub(super) fn note_traffic(&mut self) {
        self.traffic += 1;
    }

    pub(super) fn set_status(&mut self, id: ConnId, status: Status) {
        self.traffic += 1;
        let traffic = self.traffic;
        let conn = self.get_mut(id);
        if status.busy && !conn.status.busy {
            conn.sent_at = traffic;
        }
        conn.status = status;
        conn.is_listening |= status.notified;
    }

    /// Gives the connection a new statement. Outside a transaction it takes the first column that
    /// is free.
    pub(super) fn begin_statement(&mut self, id: ConnId, statement: Statement) {
        if !statement.was_in_transaction {
            let actor = self.open[&id].owner.actor;
            let is_taken = |line: &usize| {
                let column = Column { actor, line: *line };
                self.iter()
                    .any(|(other, conn)| other != id && conn.column() == column && conn.is_in_use())
            };
            let line = (0..)
                .find(|line| !is_taken(line))
                .expect("lines have no end");
            self.get_mut(id).line = line;
        }
        let conn = self.get_mut(id);
        if conn.origin == Origin::Url {
            conn.owner.task = conn.writer;
        }
        let earlier = conn.statement.replace(statement);
        assert!(
            earlier.is_none(),
            "a connection has one statement at a time"
        );
    }

    /// From an actor's second task on, its tasks are told apart. The connections that it has so
    /// far are the first one's.
    pub(super) fn attribute_to_first_task(&mut self, actor: ActorId, first: TaskId) {
        for conn in self.open.values_mut().filter(|conn| conn.home == actor) {
            conn.owner.task = Some(first);
        }
    }
}
