//! What each step touched, by the server's own account. A statement's text is no evidence:
//! triggers, views, functions and foreign keys reach tables that it does not name.
//!
//! The core cannot ask the server. Where it lacks an answer it stops with a [`Question`], and
//! starts again from the same state once it has the answer.

use std::collections::HashMap;
use std::sync::Arc;

use super::Question;
use super::connections::Connections;
use super::locks::Blocked;
use crate::engine::StepKind;
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId};
use crate::search::{Answers, Footprint, Touched};
use crate::timeline::Reply;

/// What a transaction has touched. `None` is more than tables.
pub(crate) type Touch = Option<Touched>;

/// What a statement's text says about its footprint, given whether it was sent in a transaction.
pub(crate) type Classifier = Arc<dyn Fn(&str, bool) -> StepKind + Send + Sync>;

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
    pub values: Option<Fnv>,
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
    pub blocked: &'a [Blocked],
    pub connections: &'a Connections,
    /// What the server said about this step in an earlier run.
    pub remembered: Option<&'a Answers>,
}

pub(super) struct Measured {
    pub footprint: Footprint,
    /// What the server said, for later runs.
    pub touched: Vec<(Fnv, Touch)>,
    pub has_changed_schema: bool,
}

pub(super) struct Footprints {
    classify: Classifier,
    are_hidden: Option<bool>,
    /// What each open transaction has touched. One that is missing may have done anything.
    open: HashMap<ConnId, Touched>,
    /// The server's answers about the step that is under way.
    answers: HashMap<ConnId, Touch>,
}

/// One attempt to measure a step.
struct Attempt<'a> {
    store: &'a Footprints,
    facts: &'a StepFacts<'a>,
    open: HashMap<ConnId, Touched>,
    result: Measured,
}

impl Footprints {
    pub fn new(classify: Classifier, are_hidden: Option<bool>) -> Self {
        Self {
            classify,
            are_hidden,
            open: HashMap::new(),
            answers: HashMap::new(),
        }
    }

    /// Whether the schema reaches tables that locks do not show, once that is known.
    pub fn are_hidden(&self) -> Option<bool> {
        self.are_hidden
    }

    pub fn set_hidden(&mut self, are_hidden: bool) {
        self.are_hidden = Some(are_hidden);
    }

    pub fn answer(&mut self, conn: ConnId, touch: Touch) {
        self.answers.insert(conn, touch);
    }

    pub fn measure(&mut self, facts: &StepFacts) -> Result<Measured, Question> {
        let result = Measured {
            footprint: Footprint::default(),
            touched: Vec::new(),
            has_changed_schema: false,
        };
        let mut attempt = Attempt {
            store: self,
            facts,
            open: self.open.clone(),
            result,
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

impl Attempt<'_> {
    fn are_shown(&self) -> bool {
        self.store.are_hidden == Some(false)
    }

    fn may_do_anything(&mut self, conn: ConnId) {
        self.open.remove(&conn);
        self.result.footprint = Footprint::everything();
    }

    fn add_ended(&mut self, ended: &Ended) -> Result<(), Question> {
        if let Some(actor) = ended.woken {
            self.result.footprint.waits(actor);
        }
        let conn = ended
            .statement
            .as_ref()
            .and_then(|statement| self.facts.connections.get(statement.conn));
        let (Some(statement), Some(conn)) = (&ended.statement, conn) else {
            self.result.footprint = Footprint::everything();
            return Ok(());
        };
        let sort = (self.store.classify)(&statement.sql, statement.was_in_transaction);
        self.result.has_changed_schema |= sort == StepKind::HidesFootprints;
        match sort {
            _ if statement.reply.error.is_some() => self.may_do_anything(statement.conn),
            _ if statement.part == Part::Commit => self.add_ending(statement.conn),
            StepKind::Private if statement.was_in_transaction => {}
            StepKind::Private => {
                self.open.insert(statement.conn, Touched::default());
            }
            StepKind::Query => {
                let reply = statement.reply.digest().0.to_le_bytes();
                self.add_query(
                    statement.conn,
                    &statement.sql,
                    statement.values.map(|values| values.with(reply)),
                )?;
            }
            StepKind::Ending if self.are_shown() && !conn.is_in_transaction() => {
                self.add_ending(statement.conn)
            }
            _ => self.may_do_anything(statement.conn),
        }
        Ok(())
    }

    fn add_ending(&mut self, conn: ConnId) {
        match self.open.remove(&conn) {
            Some(touched) => self
                .result
                .footprint
                .release(&touched.locked_or_written(), &touched.written),
            None => self.may_do_anything(conn),
        }
    }

    fn add_waiters(&mut self) -> Result<(), Question> {
        let StepFacts {
            actor,
            released,
            blocked,
            connections,
            ..
        } = *self.facts;
        if let Some(conn) = released.filter(|conn| blocked.iter().any(|wait| wait.conn == *conn)) {
            self.result.footprint.waits(actor);
            self.add_blocked(conn)?;
        } else if let Some(conn) =
            released.filter(|id| connections.get(*id).is_some_and(|conn| conn.is_busy()))
        {
            // It waits for its client's data.
            self.may_do_anything(conn);
        }
        if released.is_some_and(|conn| self.open.contains_key(&conn)) {
            return Ok(());
        }
        // Locks may have been released. A waiter may then be blocked again, in another queue or
        // further on.
        for wait in blocked.iter().filter(|wait| Some(wait.conn) != released) {
            let waiter = connections
                .get(wait.conn)
                .expect("a blocked connection is open");
            self.result.footprint.waits(waiter.owner().actor);
            if !self.result.footprint.is_everything() {
                self.add_blocked(wait.conn)?;
            }
        }
        Ok(())
    }

    fn add_blocked(&mut self, id: ConnId) -> Result<(), Question> {
        let conn = self
            .facts
            .connections
            .get(id)
            .expect("a blocked connection is open");
        if (self.store.classify)(conn.sql(), conn.is_in_transaction()) == StepKind::Query {
            return self.add_query(id, conn.sql(), conn.values());
        }
        self.may_do_anything(id);
        Ok(())
    }

    /// Adds a query that has ended or is blocked. `values` stands for what went in and out.
    fn add_query(
        &mut self,
        id: ConnId,
        sql: &Arc<str>,
        values: Option<Fnv>,
    ) -> Result<(), Question> {
        let conn = self
            .facts
            .connections
            .get(id)
            .expect("the connection is open");
        let is_known = conn.is_in_transaction() && self.open.contains_key(&id);
        let is_plain = self.are_shown() && (is_known || conn.defers_commit());
        let Some(server_id) = conn.server_id().filter(|_| is_plain) else {
            self.may_do_anything(id);
            return Ok(());
        };
        let key = values.map(|values| {
            values
                .with(&**sql)
                .with(conn.owner().actor.index().to_le_bytes())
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
        match touch {
            Some(touched) => {
                self.result
                    .footprint
                    .statement(&touched.read, &touched.locked_or_written());
                self.open.insert(id, touched.clone());
            }
            None => self.may_do_anything(id),
        }
        Ok(())
    }
}
