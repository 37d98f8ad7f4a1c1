//! What each step touched.
//!
//! A plain statement's tables follow from its text and the catalog. Where triggers or functions may
//! reach others, the server's locks tell what the whole transaction has touched so far. Where they
//! cannot, the step may have done anything.
//!
//! The core cannot ask the server. Where it lacks an answer it stops with a [`Question`], and
//! starts again from the same state once it has the answer.

mod queues;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Question;
use super::connections::{Connection, Connections};
use super::locks::Blocked;
use crate::engine::{
    Execution, Level, Opaque, Queueing, Schema, Snapshot, StepKind, TableAccess, Text,
};
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId};
use crate::search::{Answers, Footprint, Lane, Tables, Target, Touched, Woken};
use crate::timeline::{Params, Reply};
use queues::Queues;

/// What a transaction has touched. `None` is more than tables.
pub(crate) type Touch = Option<Touched>;

/// Each statement that may have done anything, with the reason.
pub(crate) type Unreduced = BTreeSet<(Arc<str>, Opaque)>;

/// How much of a statement has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Whole,
    /// All but its commit, which is deferred.
    Uncommitted,
    Commit,
}

/// A scheduled statement that has been answered.
pub(super) struct Answered {
    pub conn: ConnId,
    pub sql: Arc<str>,
    pub params: Params,
    pub reply: Reply,
    pub was_in_transaction: bool,
    pub part: Part,
}

/// A statement or call that has ended during a step.
pub(super) struct Ended {
    pub lane: Lane,
    /// `None` for a call, and for a statement that was cut or only prepared.
    pub statement: Option<Answered>,
    /// The name of the stub, if it was a call of one.
    pub stub: Option<Fnv>,
    /// It had been blocked, and this step woke it.
    pub was_woken: bool,
    /// Stands for its actor, its shape and its reply.
    pub outcome: u64,
}

/// All that happened in one step.
pub(super) struct StepFacts<'a> {
    pub actor: ActorId,
    pub released: Option<ConnId>,
    /// Nothing has happened in it but what its statements did.
    pub is_plain: bool,
    pub ended: &'a [Ended],
    /// Who was blocked before it, and who is after it.
    pub blocked_before: &'a [Blocked],
    pub blocked: &'a [Blocked],
    pub connections: &'a Connections,
    pub schema: &'a Schema,
    /// The strictest level that any statement or login has named.
    pub level: Level,
    /// What the server said about this step in an earlier run.
    pub remembered: Option<&'a Answers>,
}

#[derive(Default)]
pub(super) struct Measured {
    pub footprint: Footprint,
    /// What the server said, for later runs.
    pub touched: Vec<(Fnv, Touch)>,
    pub may_have_unlocked: bool,
    /// After it, the footprints of other steps cannot be trusted either.
    pub hides_footprints: bool,
    pub unreduced: Unreduced,
    pub has_sole_lock: bool,
    /// The table on which the step's own statement is now parked.
    pub parks: Option<u64>,
    /// The statements that were parked before it, and those of them that it woke. The rest of this
    /// leaves them out.
    pub parked: Vec<ConnId>,
    pub woken: Vec<Woken>,
}

/// The locks that a query asks for.
struct Wanted {
    tables: Vec<u64>,
    sole_lock: Option<Target>,
}

/// An open transaction, or a statement in autocommit that has not ended.
#[derive(Clone)]
struct Transaction {
    /// `None` if it may have done anything.
    touched: Touch,
    has_snapshot: bool,
}

pub(super) struct Footprints {
    /// One that is missing began unseen, and may have done anything.
    open: BTreeMap<ConnId, Transaction>,
    /// The server's answers about the step that is under way.
    answers: BTreeMap<ConnId, Touch>,
    queues: Queues,
}

/// One attempt to measure a step.
struct Attempt<'a> {
    store: &'a Footprints,
    facts: &'a StepFacts<'a>,
    open: BTreeMap<ConnId, Transaction>,
    queues: Queues,
    result: Measured,
}

impl Transaction {
    fn new(touched: Touch) -> Self {
        Self {
            touched,
            has_snapshot: false,
        }
    }
}

impl Footprints {
    pub fn new(ordinary: Tables) -> Self {
        Self {
            open: BTreeMap::new(),
            answers: BTreeMap::new(),
            queues: Queues::new(ordinary),
        }
    }

    /// The tables on which no statement may be parked.
    pub fn ordinary(&mut self) -> &mut Tables {
        &mut self.queues.ordinary
    }

    pub fn answer(&mut self, conn: ConnId, touch: Touch) {
        self.answers.insert(conn, touch);
    }

    pub fn measure(&mut self, facts: &StepFacts) -> Result<Measured, Question> {
        let mut attempt = Attempt {
            store: self,
            facts,
            open: self.open.clone(),
            queues: self.queues.clone(),
            result: Measured {
                parked: self.queues.parked.keys().copied().collect(),
                ..Measured::default()
            },
        };
        let (parked, others): (Vec<_>, _) =
            facts.ended.iter().partition(|own| self.was_parked(own));
        for ended in others {
            attempt.add_ended(ended)?;
        }
        for ended in parked {
            attempt.add_unparked(ended)?;
        }
        attempt.add_waiters()?;
        let Attempt {
            open,
            queues,
            result,
            ..
        } = attempt;
        self.open = open;
        self.queues = queues;
        self.answers.clear();
        Ok(result)
    }

    fn was_parked(&self, ended: &Ended) -> bool {
        let statement = ended.statement.as_ref();
        statement.is_some_and(|own| self.queues.parked.contains_key(&own.conn))
    }
}

impl<'a> Attempt<'a> {
    fn connection(&self, id: ConnId) -> &'a Connection {
        let conn = self.facts.connections.get(id);
        conn.expect("the connection is open")
    }

    fn is_in_transaction(&self, id: ConnId) -> bool {
        let conn = self.facts.connections.get(id);
        conn.is_some_and(Connection::is_in_transaction)
    }

    fn transaction(&mut self, id: ConnId) -> &mut Transaction {
        self.open.entry(id).or_insert(Transaction::new(None))
    }

    fn may_do_anything(&mut self, id: ConnId, sql: &Arc<str>, why: Opaque) {
        self.queues.note_statement(id, None);
        // It may have begun another transaction.
        *self.transaction(id) = Transaction::new(None);
        self.result.footprint.may_do_anything();
        self.result.may_have_unlocked = true;
        self.result.unreduced.insert((sql.clone(), why));
    }

    fn add_ended(&mut self, ended: &Ended) -> Result<(), Question> {
        if let Some(stub) = ended.stub {
            self.result.footprint.calls_stub(stub);
            return Ok(());
        }
        if ended.was_woken && !self.store.was_parked(ended) {
            self.result.footprint.waits(ended.lane.actor);
        }
        let Some(statement) = &ended.statement else {
            self.result.footprint.may_do_anything();
            self.result.may_have_unlocked = true;
            return Ok(());
        };
        let Answered {
            conn: id,
            sql,
            reply,
            ..
        } = statement;
        // One that has closed since was idle, or else the step conflicts with everything.
        let conn = self.facts.connections.get(*id);
        let was_under_way = ended.was_woken || statement.part == Part::Commit;
        if !statement.was_in_transaction && !was_under_way {
            self.open
                .insert(*id, Transaction::new(Some(Touched::default())));
        }
        let text = self.facts.schema.text(sql);
        let kind = text.kind(statement.was_in_transaction);
        match kind {
            _ if reply.error.as_ref().is_some_and(|error| error.is_deadlock) => {
                self.queues.ordinary = Tables::All;
                self.may_do_anything(*id, sql, "it deadlocked");
            }
            _ if statement.part == Part::Commit => {}
            StepKind::Private if reply.error.is_none() => {}
            StepKind::Query => {
                let execution = Execution {
                    reply: Some(reply),
                    was_woken: ended.was_woken,
                    ..self.execution(*id, sql, &statement.params)
                };
                let wanted = self.add_query(*id, sql, &text, &execution)?;
                let has_row = execution.count() == Some(1);
                if reply.error.is_some() {
                    self.add_undoing(*id, sql);
                } else if let Some(lock) = wanted.and_then(|own| own.sole_lock).filter(|_| has_row)
                {
                    self.queues.note_held(*id, lock);
                    self.result.has_sole_lock |=
                        Some(*id) == self.facts.released || self.store.was_parked(ended);
                }
            }
            StepKind::Undoing => self.add_undoing(*id, sql),
            StepKind::Ending if !self.is_in_transaction(*id) => {}
            _ => self.may_do_anything(*id, sql, "it is no query, and no plain BEGIN or ending"),
        }
        self.result.hides_footprints |= kind == StepKind::HidesFootprints;
        if !conn.is_some_and(|conn| conn.is_in_transaction() || conn.defers_commit()) {
            // The rest of a pipeline will commit it, in a step that knows nothing of that.
            self.result.hides_footprints |= conn.is_some_and(|conn| !conn.is_at_rest());
            self.add_ending(*id, sql);
        }
        Ok(())
    }

    /// Some of the transaction's work is undone, and its locks may go with it.
    fn add_undoing(&mut self, id: ConnId, sql: &Arc<str>) {
        self.queues.release_rows(id);
        let Some(touched) = &mut self.transaction(id).touched else {
            return self.may_do_anything(id, sql, "its transaction has a step that is not reduced");
        };
        // MySQL turns the lock on a row that is no longer there into one on its gap.
        touched.widen_locks();
        let touched = touched.clone();
        self.result.footprint.change_locks(&touched);
        self.result.may_have_unlocked = true;
    }

    fn add_ending(&mut self, id: ConnId, sql: &Arc<str>) {
        self.queues.release_rows(id);
        match self.transaction(id).touched.take() {
            Some(touched) => {
                self.result.footprint.end(&touched);
                self.result.may_have_unlocked |= touched.locks().next().is_some();
            }
            None if self.result.footprint.is_everything() => {}
            None => self.may_do_anything(id, sql, "its transaction has a step that is not reduced"),
        }
        self.open.remove(&id);
    }

    /// A statement that is blocked.
    fn execution<'e>(&self, id: ConnId, sql: &'e str, params: &'e Params) -> Execution<'e> {
        Execution {
            sql,
            params,
            reply: None,
            was_woken: false,
            level: self.facts.level.max(self.facts.schema.level()),
            is_in_transaction: self.is_in_transaction(id),
        }
    }

    /// Gives `None` if it may have done anything.
    fn add_query(
        &mut self,
        id: ConnId,
        sql: &Arc<str>,
        text: &Text,
        execution: &Execution,
    ) -> Result<Option<Wanted>, Question> {
        if execution.level == Level::Other {
            self.may_do_anything(id, sql, "the test may use READ UNCOMMITTED");
            return Ok(None);
        }
        let access = match self.facts.schema.access(text, execution) {
            Ok(access) => access,
            Err(why) => match self.ask_for_locks(id, sql, execution)? {
                Some(touched) => Arc::new(TableAccess {
                    touched,
                    snapshot: Snapshot::Maybe,
                    queueing: Queueing::Other,
                }),
                None => {
                    self.may_do_anything(id, sql, why);
                    return Ok(None);
                }
            },
        };
        let TableAccess {
            ref touched,
            snapshot,
            queueing,
        } = *access;
        if !matches!(queueing, Queueing::Sole(_)) {
            self.queues.note_statement(id, Some(touched));
        }
        let keeps_snapshot =
            execution.level >= Level::RepeatableRead && execution.is_in_transaction;
        let transaction = self.transaction(id);
        let takes_snapshot =
            keeps_snapshot && !transaction.has_snapshot && snapshot != Snapshot::No;
        transaction.has_snapshot |= snapshot == Snapshot::Yes;
        if let Some(so_far) = &mut transaction.touched {
            so_far.add_locks(touched);
        }
        if takes_snapshot {
            self.result.footprint.takes_snapshot();
        }
        self.result.footprint.statement(touched);
        self.result.may_have_unlocked |= touched.may_unlock();
        let sole_lock = match queueing {
            Queueing::Sole(lock) => Some(lock),
            Queueing::SharedAdvisory => {
                self.queues.ordinary.insert(Target::ADVISORY_LOCKS.table);
                None
            }
            Queueing::Other => None,
        };
        Ok(Some(Wanted {
            tables: touched.locks().map(|own| own.table).collect(),
            sole_lock,
        }))
    }

    /// What the server's locks say about the whole transaction, if they can say.
    fn ask_for_locks(
        &mut self,
        id: ConnId,
        sql: &Arc<str>,
        execution: &Execution,
    ) -> Result<Touch, Question> {
        let Some(conn) = self.facts.connections.get(id) else {
            return Ok(None);
        };
        let has_failed = execution.reply.is_some_and(|reply| reply.error.is_some());
        let has_its_locks = (conn.is_in_transaction() || conn.defers_commit()) && !has_failed;
        let are_shown = has_its_locks
            && !self.facts.schema.hides_footprints
            && !execution.may_be_serializable();
        let Some(server_id) = conn.server_id().filter(|_| are_shown) else {
            return Ok(None);
        };
        let values = &execution.params.bytes;
        let key = (values.len() < Params::KEPT).then(|| {
            let reply = execution.reply.map(Reply::digest).unwrap_or_default();
            let actor = conn.owner().actor.index();
            reply.with(values).with(&**sql).with(actor.to_le_bytes())
        });
        let mut remembered = self
            .facts
            .remembered
            .iter()
            .flat_map(|answers| &answers.touched);
        let remembered = remembered
            .find(|(known, _)| Some(*known) == key)
            .map(|(_, touch)| touch);
        let Some(touch) = remembered.or(self.store.answers.get(&id)) else {
            return Err(Question::Touched {
                conn: id,
                server_id,
                sql: sql.clone(),
                is_under_way: conn.is_busy() || conn.defers_commit(),
            });
        };
        if let Some(key) = key {
            self.result.touched.push((key, touch.clone()));
        }
        Ok(touch.clone())
    }
}
