//! What each step touched, by the server's own account. A statement's text is no evidence: triggers, views,
//! functions and foreign keys reach tables that it does not name.

use std::collections::HashMap;

use crate::engine::Touched;
use crate::error::Result;
use crate::sandbox::Database;
use crate::search::Footprint;
use crate::sql;
use crate::stage::{ConnId, Done, Seen, State, Traces};

const QUERIES: &[&str] = &["SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "VALUES", "TABLE", "MERGE"];
const ENDINGS: &[&str] = &["COMMIT", "ROLLBACK", "END", "ABORT"];
/// After these, the footprints of other steps cannot be trusted either.
const BLINDING: &[&str] = &["CREATE", "ALTER", "DO", "CALL", "LOCK", "LISTEN", "DECLARE"];

pub(super) struct Footprints<'a> {
    database: &'a Database,
    /// Whether the server shows them for this schema, once it has been asked.
    are_shown: Option<bool>,
    /// What each open transaction has touched. One that is missing may have done anything.
    open: HashMap<ConnId, Touched>,
    released: Option<ConnId>,
    step: Footprint,
    pub is_blind: bool,
}

impl<'a> Footprints<'a> {
    pub fn new(database: &'a Database) -> Self {
        Self {
            database,
            are_shown: None,
            open: HashMap::new(),
            released: None,
            step: Footprint::default(),
            is_blind: false,
        }
    }

    pub fn release(&mut self, conn: Option<ConnId>) {
        (self.released, self.step) = (conn, Footprint::default());
    }

    fn anything(&mut self, conn: Option<ConnId>) {
        conn.and_then(|conn| self.open.remove(&conn));
        self.step = Footprint::everything();
    }

    /// A statement or call has ended: the released one, or one of actor `woken` that was blocked.
    pub fn ended(&mut self, state: &State, done: Option<&Done>, woken: Option<usize>) -> Result<()> {
        woken.into_iter().for_each(|actor| self.step.waits(actor));
        let Some((done, conn)) = done.and_then(|done| Some((done, state.conns.get(&done.conn)?))) else {
            self.anything(None);
            return Ok(());
        };
        let tokens = state.syntax.tokens(&done.sql);
        let statements = sql::statements(&tokens);
        self.is_blind |= statements.iter().any(|statement| statement[0].is_any(BLINDING));
        let is_ending = matches!(statements[..], [[only]] if only.is_any(ENDINGS));
        if done.reply.error.is_some() {
            self.anything(Some(done.conn));
        } else if self.database.dialect().is_private(&done.sql, done.was_in_transaction) {
            if !done.was_in_transaction {
                self.open.insert(done.conn, Touched::default());
            }
        } else if is_ending
            && !conn.status.in_transaction
            && self.are_shown()?
            && let Some(touched) = self.open.remove(&done.conn)
        {
            self.step.release(&[touched.locked, touched.written.clone()].concat(), &touched.written);
        } else {
            self.measure(state, done.conn, &done.sql)?;
        }
        Ok(())
    }

    fn are_shown(&mut self) -> Result<bool> {
        let shown =
            self.are_shown.map_or_else(|| self.database.dialect().shows_footprints(&mut self.database.own()), Ok)?;
        Ok(*self.are_shown.insert(shown))
    }

    /// Adds the footprint of `sql`, which has ended or is blocked.
    fn measure(&mut self, state: &State, id: ConnId, sql: &str) -> Result<()> {
        let (conn, tokens) = (&state.conns[&id], state.syntax.tokens(sql));
        let is_query = matches!(sql::statements(&tokens)[..], [only] if only[0].is_any(QUERIES));
        let is_plain = is_query && conn.status.in_transaction && self.open.contains_key(&id) && self.are_shown()?;
        let touched = if is_plain {
            self.database.dialect().touched(&mut self.database.own(), conn.server_id, sql, conn.status.busy)?
        } else {
            None
        };
        match touched {
            Some(touched) => {
                self.step.statement(&touched.read, &[&touched.locked[..], &touched.written].concat());
                self.open.insert(id, touched);
            }
            None => self.anything(Some(id)),
        }
        Ok(())
    }

    /// The footprint of the whole step, which `actor` took.
    pub fn close(&mut self, state: &State, traces: &Traces, blocked: &[Seen], actor: usize) -> Result<Footprint> {
        if let Some(id) = self.released.filter(|id| blocked.iter().any(|wait| wait.conn == *id)) {
            self.step.waits(actor);
            self.measure(state, id, &state.conns[&id].sql)?;
        }
        // A waiter may have been woken and blocked again, in another queue or further on in its statement.
        let released = self.released;
        let others = blocked.iter().filter(|wait| Some(wait.conn) != released);
        if self.released.is_none_or(|id| !self.open.contains_key(&id)) {
            for wait in others {
                self.step.waits(state.conns[&wait.conn].owner.actor);
                if !self.step.is_everything() {
                    self.measure(state, wait.conn, &state.conns[&wait.conn].sql)?;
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
