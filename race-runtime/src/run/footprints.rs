//! What each step touched, by the server's own account. A statement's text is no evidence: triggers, views,
//! functions and foreign keys reach tables that it does not name.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::engine::StepKind;
use crate::error::Result;
use crate::harness::Fnv;
use crate::sandbox::Database;
use crate::search::{Answers, Footprint, Touched};
use crate::stage::{Conn, ConnId, Done, Seen, State, Traces};

pub(super) struct Footprints<'a> {
    database: &'a Database,
    /// Whether the server shows them for this schema, once some run has found out.
    are_shown: &'a Cell<Option<bool>>,
    /// What each open transaction has touched. One that is missing may have done anything.
    open: HashMap<ConnId, Touched>,
    released: Option<ConnId>,
    step: Footprint,
    /// What the server said about this step in an earlier run, and in this one.
    known: Option<Rc<Answers>>,
    pub answers: Vec<(Fnv, Option<Touched>)>,
    pub is_blind: bool,
}

impl<'a> Footprints<'a> {
    pub fn new(database: &'a Database, are_shown: &'a Cell<Option<bool>>) -> Self {
        let (open, released, step, known, answers, is_blind) = Default::default();
        Self { database, are_shown, open, released, step, known, answers, is_blind }
    }

    pub fn release(&mut self, state: &State, conn: Option<ConnId>, known: Option<Rc<Answers>>) -> Result<()> {
        (self.released, self.step, self.known) = (conn, Footprint::default(), known);
        if self.are_shown.get().is_none() {
            // What the body has sent so far may have changed the schema.
            let are_hidden = match state.steps {
                0 => self.database.rules().effects.hides_footprints,
                _ => self.database.dialect().hides_footprints(&mut self.database.own())?,
            };
            self.are_shown.set(Some(!are_hidden));
        }
        Ok(())
    }

    fn are_shown(&self) -> bool {
        self.are_shown.get() == Some(true)
    }

    fn anything(&mut self, conn: Option<ConnId>) {
        conn.and_then(|conn| self.open.remove(&conn));
        self.step = Footprint::everything();
    }

    /// A statement or call has ended: the released one, or one of actor `woken` that was blocked.
    pub fn ended(&mut self, state: &State, done: Option<&Done>, woken: Option<usize>) -> Result<()> {
        if let Some(actor) = woken {
            self.step.waits(actor);
        }
        let Some((done, conn)) = done.and_then(|done| Some((done, state.conns.get(&done.conn)?))) else {
            self.anything(None);
            return Ok(());
        };
        let sort = self.database.dialect().classify(&done.sql, done.was_in_transaction);
        self.is_blind |= sort == StepKind::HidesFootprints;
        match sort {
            _ if done.reply.error.is_some() => self.anything(Some(done.conn)),
            StepKind::Private => self.open.extend((!done.was_in_transaction).then(|| (done.conn, Touched::default()))),
            StepKind::Query => {
                let values = done.values.map(|values| values.with(done.reply.digest().0.to_le_bytes()));
                self.measure(done.conn, conn, &done.sql, values)?;
            }
            StepKind::Ending if self.are_shown() && !conn.status.in_transaction => match self.open.remove(&done.conn) {
                Some(Touched { locked, written, .. }) => self.step.release(&[&locked[..], &written].concat(), &written),
                None => self.anything(None),
            },
            _ => self.anything(Some(done.conn)),
        }
        Ok(())
    }

    /// Adds the footprint of the statement that is blocked on connection `id`.
    fn blocked(&mut self, state: &State, id: ConnId) -> Result<()> {
        let conn = &state.conns[&id];
        if self.database.dialect().classify(&conn.sql, conn.status.in_transaction) == StepKind::Query {
            return self.measure(id, conn, &conn.sql, conn.values);
        }
        self.anything(Some(id));
        Ok(())
    }

    /// Adds the footprint of the query `sql`, which has ended or is blocked. `values` stands for what went in and out.
    fn measure(&mut self, id: ConnId, conn: &Conn, sql: &str, values: Option<Fnv>) -> Result<()> {
        let is_plain = self.are_shown() && conn.status.in_transaction && self.open.contains_key(&id);
        match if is_plain { self.touched(conn, sql, values)? } else { None } {
            Some(touched) => {
                self.step.statement(&touched.read, &[&touched.locked[..], &touched.written].concat());
                self.open.insert(id, touched);
            }
            None => self.anything(Some(id)),
        }
        Ok(())
    }

    fn touched(&mut self, conn: &Conn, sql: &str, values: Option<Fnv>) -> Result<Option<Touched>> {
        let key = values.map(|values| values.with(sql).with(conn.owner.actor.to_le_bytes()));
        let touched = match self.known.iter().flat_map(|known| &known.touched).find(|known| Some(known.0) == key) {
            Some((_, touched)) => touched.clone(),
            None => self.database.dialect().touched(&mut self.database.own(), conn.server_id, sql, conn.status.busy)?,
        };
        self.answers.extend(key.map(|key| (key, touched.clone())));
        Ok(touched)
    }

    /// The footprint of the whole step, which `actor` took.
    pub fn close(&mut self, state: &State, traces: &Traces, blocked: &[Seen], actor: usize) -> Result<Footprint> {
        if let Some(id) = self.released.filter(|id| blocked.iter().any(|wait| wait.conn == *id)) {
            self.step.waits(actor);
            self.blocked(state, id)?;
        }
        // A waiter may have been woken and blocked again, in another queue or further on in its statement.
        let released = self.released;
        let others = blocked.iter().filter(|wait| Some(wait.conn) != released);
        if self.released.is_none_or(|id| !self.open.contains_key(&id)) {
            for wait in others {
                self.step.waits(state.conns[&wait.conn].owner.actor);
                if !self.step.is_everything() {
                    self.blocked(state, wait.conn)?;
                }
            }
        }
        if traces.signalled {
            self.step = Footprint::everything();
        }
        let mut step = std::mem::take(&mut self.step);
        if traces.task_ended {
            step.ends_task();
        }
        Ok(step)
    }
}
