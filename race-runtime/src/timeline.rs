//! The log of one run: what each actor did, in order.

use std::backtrace::Backtrace;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::error::SqlError;
use crate::harness::Fnv;
use crate::ids::ActorId;
use crate::injection::{Injected, Moment};

/// A place in the log. A later event has a higher id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EventId(usize);

/// A report has a column for each connection that an actor has in use at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Column {
    pub actor: ActorId,
    /// Which of those connections, from 0.
    pub line: usize,
}

impl Column {
    pub fn of(actor: ActorId) -> Self {
        Self { actor, line: 0 }
    }
}

/// A long run keeps this many events from its start, and `TAIL` from its end.
const HEAD: usize = 100;
const TAIL: usize = 1000;
/// The most bytes of one text that an event keeps.
const TEXT: usize = 64 << 10;

/// The kind of lock that a statement waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lock {
    /// A PostgreSQL advisory lock, or MySQL's `GET_LOCK`.
    Advisory,
    /// A row, including a unique, exclusion or foreign key that an uncommitted row decides.
    Row,
    /// A gap between rows of a MySQL index.
    Gap,
    /// A whole table, including MySQL's metadata locks.
    Table,
    /// Anything else, such as a safe snapshot.
    Other,
}

/// What the server answered to one statement.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reply {
    /// Rows returned, if the statement returns any.
    pub rows: Option<u64>,
    /// Rows written, if the statement writes any.
    pub changed: Option<u64>,
    pub error: Option<SqlError>,
    /// The client reset its session, and the harness's settings with it.
    pub resets_session: bool,
    /// The statement has run, and its commit has been deferred.
    pub is_uncommitted: bool,
    /// The error is a fault that the test asked for.
    pub is_injected: bool,
    /// A hash of the first rows, to tell a repeated answer from a new one.
    pub content: Fnv,
    pub first_row: Option<Arc<FirstRow>>,
}

/// The first row of a reply, turned into text only if a report needs it.
#[derive(Debug)]
pub(crate) struct FirstRow {
    /// Its start.
    pub bytes: Vec<u8>,
    /// Its columns, and how their values are written, in the engine's own terms.
    pub columns: Arc<[u8]>,
    pub formats: Vec<u8>,
    pub decode: fn(&FirstRow) -> Vec<Cell>,
}

/// A column's name, and its value.
pub(crate) type Cell = (String, String);

/// The calls through which a statement was sent.
#[derive(Debug, Clone)]
pub(crate) enum Source {
    Sender(Arc<Backtrace>),
    /// A task that the driver spawned has sent it, while the application waited in these places.
    Waits(Vec<Arc<Backtrace>>),
}

/// How a statement has ended, its deferred commit included.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ending {
    /// The log's latest event then.
    pub at: EventId,
    pub is_in_transaction: bool,
}

impl Reply {
    /// Counts a row that starts with these bytes.
    pub fn add_row(&mut self, row: &[u8]) {
        let rows = self.rows.get_or_insert(0);
        *rows += 1;
        if *rows <= 8 {
            self.content = self.content.with(&row[..row.len().min(128)]);
        }
    }

    /// The same for two replies that look alike.
    pub fn digest(&self) -> Fnv {
        let rows = self.rows.unwrap_or(0).to_le_bytes();
        let changed = self.changed.unwrap_or(0).to_le_bytes();
        self.content
            .with(self.error.as_ref().map_or("", |error| &error.state))
            .with(rows)
            .with(changed)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Action {
    Statement {
        sql: Arc<str>,
        params: Params,
        reply: Option<Reply>,
        ending: Option<Ending>,
        source: Option<Source>,
    },
    /// The answer to a statement that had to wait.
    Answered(Reply),
    Note(Note),
}

/// Something that happened to an actor, other than a statement.
#[derive(Debug, Clone)]
pub(crate) enum Note {
    Ended(End),
    Paused(Stop),
    Blocked(LockWait),
    WaitsAtGate(Arc<str>),
    OpensGate(Arc<str>),
    CallsStub(Arc<str>),
    AnswersStub(Arc<str>),
    Counts {
        counter: &'static str,
        to: u64,
    },
    Crashes,
    Notified(Notification),
    /// A fault, with the statement or call that it comes before.
    Injected(Injected, Moment, Arc<str>),
    /// Its statement in autocommit commits, after others have run.
    Commits,
    StopsAfterRow(u32),
    /// It gets an answer that was held back.
    GetsAnswer,
    /// Its skipped sleep has moved SQL's time.
    Sleeps(Duration),
    SetsClock,
    AdvancesClock(Duration),
    /// Nothing else could move, so the actor's time was moved on until a timer fired.
    TimerFires,
}

#[derive(Debug, Clone)]
pub(crate) struct Notification {
    pub channel: String,
    pub payload: String,
}

/// How a task ended.
#[derive(Debug, Clone)]
pub(crate) enum End {
    /// With the text of its result, if it has one.
    Finished(String),
    Cancelled,
    Failed,
}

impl End {
    /// The text of its result, if that is an `Err`.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Finished(result) if result.starts_with("Err(") => Some(result),
            _ => None,
        }
    }
}

/// Which side of its statement a pause is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Before,
    After,
}

/// Where a pause stops its actor.
#[derive(Debug, Clone)]
pub(crate) struct Stop {
    pub side: Side,
    pub pattern: Arc<str>,
    /// Which of the statements that match, from 1.
    pub nth: usize,
}

/// A wait for a lock. With no holders, the lock is held outside the test.
#[derive(Debug, Clone)]
pub(crate) struct LockWait {
    pub lock: Lock,
    pub holders: Vec<ActorId>,
}

/// What somebody was waiting for when the run failed.
#[derive(Debug, Clone)]
pub(crate) enum Standing {
    Blocked {
        actor: ActorId,
        wait: LockWait,
        sql: Arc<str>,
    },
    Unanswered {
        actor: ActorId,
        sql: Arc<str>,
    },
    /// The scheduler had not let this statement or call go yet.
    Held {
        actor: ActorId,
        text: Arc<str>,
    },
    Paused {
        actor: ActorId,
        stop: Stop,
    },
    AtGate {
        actor: ActorId,
        gate: Arc<str>,
    },
    AtStub {
        actor: ActorId,
        stub: Arc<str>,
    },
    Listening {
        actor: ActorId,
    },
    PoolExhausted {
        pool: ActorId,
        size: u32,
        takers: Vec<ActorId>,
    },
}

/// A statement's parameters, turned into text only if a report needs them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Params {
    /// The start of the bytes that carried them.
    pub bytes: Vec<u8>,
    pub types: Arc<[u32]>,
    pub decode: Option<Decoder>,
}

type Decoder = fn(&[u8], &[u32]) -> Vec<String>;

impl Params {
    /// How many bytes of parameters, and of a first row, are kept.
    pub const KEPT: usize = 3072;

    pub fn show(&self) -> Vec<String> {
        self.decode
            .map(|decode| decode(&self.bytes, &self.types))
            .unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Event {
    pub id: EventId,
    pub column: Column,
    pub action: Action,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Timeline {
    events: VecDeque<Event>,
    next: EventId,
    dropped: usize,
    closed: bool,
}

impl Timeline {
    pub fn push(&mut self, column: Column, action: Action) -> EventId {
        self.next.0 += 1;
        if !self.closed {
            if self.events.len() == HEAD + TAIL {
                self.events.remove(HEAD);
                self.dropped += 1;
            }
            self.events.push_back(Event {
                id: self.next,
                column,
                action,
            });
        }
        self.next
    }

    pub fn statement(
        &mut self,
        column: Column,
        sql: &Arc<str>,
        params: Params,
        source: Option<Source>,
    ) -> EventId {
        let sql = if sql.len() > TEXT {
            format!("{}…", &sql[..sql.floor_char_boundary(TEXT)]).into()
        } else {
            sql.clone()
        };
        self.push(
            column,
            Action::Statement {
                sql,
                params,
                reply: None,
                ending: None,
                source,
            },
        )
    }

    /// Gives the actor's latest statement with this text a source, unless its sender is known.
    pub fn add_source(&mut self, actor: ActorId, text: &str, new: Source) {
        for event in self.events.iter_mut().rev() {
            if let Action::Statement { sql, source, .. } = &mut event.action
                && event.column.actor == actor
                && sql.split_whitespace().eq(text.split_whitespace())
            {
                if !matches!(source, Some(Source::Sender(_))) {
                    *source = Some(new);
                }
                return;
            }
        }
    }

    /// Takes the sources of another run's statements, for as long as each actor has sent the same.
    /// Says whether all statements were the same, and in the same order.
    pub fn adopt_sources(&mut self, other: &Self, is_same: impl Fn(&str, &str) -> bool) -> bool {
        let mut theirs = BTreeMap::<_, VecDeque<_>>::new();
        let sent = other.events.iter().filter_map(|event| match &event.action {
            Action::Statement { sql, source, .. } => Some((event.column.actor, sql, source)),
            _ => None,
        });
        for (nth, (actor, sql, source)) in sent.enumerate() {
            theirs
                .entry(actor)
                .or_default()
                .push_back((nth, sql, source));
        }
        let mut is_same_order = self.dropped == other.dropped;
        let sent = self
            .events
            .iter_mut()
            .filter_map(|event| match &mut event.action {
                Action::Statement { sql, source, .. } => Some((event.column.actor, sql, source)),
                _ => None,
            });
        for (nth, (actor, sql, source)) in sent.enumerate() {
            let left = theirs.entry(actor).or_default();
            match left
                .pop_front()
                .filter(|(_, their_sql, _)| is_same(sql, their_sql))
            {
                Some((their_nth, _, their_source)) => {
                    source.clone_from(their_source);
                    is_same_order &= nth == their_nth;
                }
                None => {
                    left.clear();
                    is_same_order = false;
                }
            }
        }
        is_same_order && theirs.values().all(VecDeque::is_empty)
    }

    pub fn note(&mut self, actor: ActorId, note: Note) {
        self.push(Column::of(actor), Action::Note(note));
    }

    /// One sleep may be skipped in several jumps.
    pub fn sleep(&mut self, actor: ActorId, by: Duration) {
        match self.events.back_mut().filter(|_| !self.closed) {
            Some(Event {
                column,
                action: Action::Note(Note::Sleeps(so_far)),
                ..
            }) if column.actor == actor => *so_far += by,
            _ => self.note(actor, Note::Sleeps(by)),
        }
    }

    pub fn action(&mut self, id: EventId) -> Option<&mut Action> {
        let index = self.index(id)?;
        Some(&mut self.events[index].action)
    }

    /// The id of the latest event.
    pub fn latest(&self) -> EventId {
        self.next
    }

    pub fn remove(&mut self, id: EventId) {
        self.index(id).map(|index| self.events.remove(index));
    }

    fn index(&self, id: EventId) -> Option<usize> {
        let latest = self
            .events
            .back()
            .filter(|event| event.id == id)
            .map(|_| self.events.len() - 1);
        latest
            .or_else(|| self.events.binary_search_by_key(&id, |event| event.id).ok())
            .filter(|_| !self.closed)
    }

    /// Stops recording: what follows a failure is clean-up, and would hide it.
    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> + ExactSizeIterator {
        self.events.iter()
    }

    /// Its place among all events, from 1.
    pub fn number(&self, id: EventId) -> usize {
        let place = self.events.partition_point(|event| event.id <= id);
        if place > HEAD {
            place + self.dropped
        } else {
            place
        }
    }

    /// How many events are missing from the middle.
    pub fn dropped(&self) -> usize {
        self.dropped
    }
}
