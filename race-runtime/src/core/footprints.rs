//! What each step touched.
//!
//! A plain statement's tables follow from its text and the catalog. Where triggers or functions may
//! reach others, the server's locks tell what the whole transaction has touched so far. Where they
//! cannot, the step may have done anything.
//!
//! The core cannot ask the server. Where it lacks an answer it stops with a [`Question`], and
//! starts again from the same state once it has the answer.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::Question;
use super::connections::{Connection, Connections};
use super::locks::Blocked;
use crate::engine::{Execution, Level, Opaque, Schema, Snapshot, StepKind, Understand};
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId};
use crate::search::{Answers, Footprint, Touched};
use crate::timeline::{Params, Reply};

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
    /// `None` for a call, and for a statement that was cut or only prepared.
    pub statement: Option<Answered>,
    /// Its actor, if it had been blocked and this step woke it.
    pub woken: Option<ActorId>,
}

/// All that happened in one step.
pub(super) struct StepFacts<'a> {
    pub actor: ActorId,
    pub released: Option<ConnId>,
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
}

/// An open transaction, or a statement in autocommit that has not ended.
#[derive(Clone)]
struct Transaction {
    /// `None` if it may have done anything.
    touched: Touch,
    has_snapshot: bool,
}

pub(super) struct Footprints {
    reader: &'static dyn Understand,
    /// One that is missing began unseen, and may have done anything.
    open: HashMap<ConnId, Transaction>,
    /// The server's answers about the step that is under way.
    answers: HashMap<ConnId, Touch>,
}

/// One attempt to measure a step.
struct Attempt<'a> {
    store: &'a Footprints,
    facts: &'a StepFacts<'a>,
    open: HashMap<ConnId, Transaction>,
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
    pub fn new(reader: &'static dyn Understand) -> Self {
        Self {
            reader,
            open: HashMap::new(),
            answers: HashMap::new(),
        }
    }

    pub fn answer(&mut self, conn: ConnId, touch: Touch) {
        self.answers.insert(conn, touch);
    }

    pub fn measure(&mut self, facts: &StepFacts) -> Result<Measured, Question> {
        let mut attempt = Attempt {
            store: self,
            facts,
            open: self.open.clone(),
            result: Measured::default(),
        };
        for ended in facts.ended {
            attempt.add_ended(ended)?;
        }
        attempt.add_waiters()?;
        let Attempt { open, result, .. } = attempt;
        self.open = open;
        self.answers.clear();
        Ok(result)
    }
}

impl<'a> Attempt<'a> {
    fn connection(&self, id: ConnId) -> &'a Connection {
        let conn = self.facts.connections.get(id);
        conn.expect("the connection is open")
    }

    fn transaction(&mut self, id: ConnId) -> &mut Transaction {
        self.open.entry(id).or_insert(Transaction::new(None))
    }

    fn may_do_anything(&mut self, id: ConnId, sql: &Arc<str>, why: Opaque) {
        // It may have begun another transaction.
        *self.transaction(id) = Transaction::new(None);
        self.result.footprint.may_do_anything();
        self.result.may_have_unlocked = true;
        self.result.unreduced.insert((sql.clone(), why));
    }

    fn add_ended(&mut self, ended: &Ended) -> Result<(), Question> {
        if let Some(actor) = ended.woken {
            self.result.footprint.waits(actor);
        }
        let statement = ended.statement.as_ref();
        let is_open = |statement: &&Answered| self.facts.connections.get(statement.conn).is_some();
        let Some(statement) = statement.filter(is_open) else {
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
        let conn = self.connection(*id);
        let was_under_way = ended.woken.is_some() || statement.part == Part::Commit;
        if !statement.was_in_transaction && !was_under_way {
            self.open
                .insert(*id, Transaction::new(Some(Touched::default())));
        }
        let kind = self
            .store
            .reader
            .classify(sql, statement.was_in_transaction);
        match kind {
            _ if reply.error.as_ref().is_some_and(|error| error.is_deadlock) => {
                self.may_do_anything(*id, sql, "it deadlocked");
            }
            _ if statement.part == Part::Commit => {}
            StepKind::Private if reply.error.is_none() => {}
            StepKind::Query => {
                let execution = Execution {
                    sql,
                    params: &statement.params,
                    reply: Some(reply),
                    was_woken: ended.woken.is_some(),
                };
                self.add_query(*id, sql, &execution)?;
                if reply.error.is_some() {
                    self.add_undoing(*id, sql);
                }
            }
            StepKind::Undoing => self.add_undoing(*id, sql),
            StepKind::Ending if !conn.is_in_transaction() => {}
            _ => self.may_do_anything(*id, sql, "it is no query, and no plain BEGIN or ending"),
        }
        self.result.hides_footprints |= kind == StepKind::HidesFootprints;
        if !conn.is_in_transaction() && !conn.defers_commit() {
            // The rest of a pipeline will commit it, in a step that knows nothing of that.
            self.result.hides_footprints |= !conn.is_at_rest();
            self.add_ending(*id, sql);
        }
        Ok(())
    }

    /// Some of the transaction's work is undone, and its locks may go with it.
    fn add_undoing(&mut self, id: ConnId, sql: &Arc<str>) {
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

    fn add_waiters(&mut self) -> Result<(), Question> {
        let StepFacts {
            actor,
            released,
            blocked_before,
            blocked,
            connections,
            ..
        } = *self.facts;
        let busy = released.filter(|id| connections.get(*id).is_some_and(|conn| conn.is_busy()));
        if let Some(id) = busy {
            let conn = self.connection(id);
            if !conn.is_in_transaction() && !conn.is_committing() {
                self.open
                    .insert(id, Transaction::new(Some(Touched::default())));
            }
            if blocked.iter().any(|wait| wait.conn == id) {
                self.result.footprint.waits(actor);
                self.add_blocked(id)?;
            } else {
                self.may_do_anything(id, conn.sql(), "it waits for its client's data");
            }
        }
        // A waiter may be blocked again, in another queue or further on.
        let ended = self
            .facts
            .ended
            .iter()
            .filter_map(|own| own.statement.as_ref());
        let movers: Vec<_> = ended
            .map(|statement| statement.conn)
            .chain(released)
            .collect();
        let may_have_unlocked = self.result.may_have_unlocked;
        let may_have_moved = |wait: &&Blocked| {
            let is_behind_mover = wait.holders.iter().any(|holder| movers.contains(holder));
            Some(wait.conn) != released
                && (!blocked_before.contains(wait) || may_have_unlocked && is_behind_mover)
        };
        for wait in blocked.iter().filter(may_have_moved) {
            let waiter = self.connection(wait.conn).owner().actor;
            self.result.footprint.waits(waiter);
            self.add_blocked(wait.conn)?;
        }
        Ok(())
    }

    fn add_blocked(&mut self, id: ConnId) -> Result<(), Question> {
        let conn = self.connection(id);
        let sql = conn.sql();
        let kind = self.store.reader.classify(sql, conn.is_in_transaction());
        let Some(statement) = conn.statement().filter(|_| kind == StepKind::Query) else {
            self.may_do_anything(id, sql, "it is blocked, and is no query");
            return Ok(());
        };
        let execution = Execution {
            sql,
            params: &statement.params,
            reply: None,
            was_woken: false,
        };
        self.add_query(id, sql, &execution)
    }

    fn add_query(
        &mut self,
        id: ConnId,
        sql: &Arc<str>,
        execution: &Execution,
    ) -> Result<(), Question> {
        let catalog = &self.facts.schema.catalog;
        let level = self.facts.level.max(catalog.level);
        if level == Level::Other {
            self.may_do_anything(id, sql, "the test may use SERIALIZABLE or READ UNCOMMITTED");
            return Ok(());
        }
        let (touched, snapshot) = match self.store.reader.access(execution, catalog) {
            Ok(access) => (access.touched, access.snapshot),
            Err(why) => match self.ask_for_locks(id, sql, execution)? {
                Some(touched) => (touched, Snapshot::Maybe),
                None => {
                    self.may_do_anything(id, sql, why);
                    return Ok(());
                }
            },
        };
        let keeps_snapshot =
            level == Level::RepeatableRead && self.connection(id).is_in_transaction();
        let transaction = self.transaction(id);
        let takes_snapshot =
            keeps_snapshot && !transaction.has_snapshot && snapshot != Snapshot::No;
        transaction.has_snapshot |= snapshot == Snapshot::Yes;
        if let Some(so_far) = &mut transaction.touched {
            so_far.add_locks(&touched);
        }
        if takes_snapshot {
            self.result.footprint.takes_snapshot();
        }
        self.result.footprint.statement(&touched);
        self.result.may_have_unlocked |= touched.may_unlock();
        Ok(())
    }

    /// What the server's locks say about the whole transaction, if they can say.
    fn ask_for_locks(
        &mut self,
        id: ConnId,
        sql: &Arc<str>,
        execution: &Execution,
    ) -> Result<Touch, Question> {
        let conn = self.connection(id);
        let has_failed = execution.reply.is_some_and(|reply| reply.error.is_some());
        let has_its_locks = (conn.is_in_transaction() || conn.defers_commit()) && !has_failed;
        let are_shown = has_its_locks && !self.facts.schema.hides_footprints;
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
