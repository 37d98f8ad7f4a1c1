//! Takes a guard out of the statements that pass through the proxy.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Tap;
use crate::engine::{Link, Removal, Request};
use crate::error::{Error, Result};
use crate::sql::Kind;
use crate::stage::{ConnId, Role};

/// What one run does about the test's guards.
#[derive(Default)]
pub(crate) struct Guards {
    removal: Option<Removal>,
    used: AtomicBool,
}

impl Guards {
    pub fn without(removal: Removal) -> Self {
        Self { used: AtomicBool::new(removal.in_schema), removal: Some(removal) }
    }

    pub fn was_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    /// Whether the run's sessions cannot be made as good as new afterwards.
    pub(super) fn soils_sessions(&self) -> bool {
        self.removal.as_ref().is_some_and(|removal| removal.holder_session.is_some())
    }
}

impl Tap {
    fn is_holder(&self, conn: ConnId) -> bool {
        let state = self.stage.state();
        state.actors[state.conns[&conn].home].role == Role::Holder
    }

    pub(super) fn unguard_session(&self, conn: ConnId, link: &mut Link) -> Result<()> {
        match &self.guards.removal {
            Some(Removal { holder_session: Some(sql), .. }) if self.is_holder(conn) => link.execute(sql)?,
            Some(Removal { session: Some(sql), .. }) if !self.is_holder(conn) => {
                self.guards.used.fetch_or(!link.query(sql)?.is_empty(), Ordering::Relaxed);
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn unguarded(&self, request: &Request, conn: ConnId) -> Result<Option<String>> {
        let sql = &*request.sql;
        let removal = self.guards.removal.as_ref().filter(|_| !self.is_holder(conn));
        let Some((removal, text)) = removal.and_then(|removal| Some((removal, removal.rewrite(sql)?))) else {
            return Ok(None);
        };
        self.guards.used.fetch_or(removal.is_in(sql), Ordering::Relaxed);
        // A driver that is told the number of parameters would fail by itself, and the server never say why.
        let syntax = self.database.dialect().about().syntax;
        let expected = |sql| {
            let params = syntax.lex(sql).filter(|token| token.kind == Kind::Param);
            let highest = params.fold(0, |highest, param| param.text[1..].parse().unwrap_or(highest + 1).max(highest));
            highest.max(request.params.types.len())
        };
        if expected(sql) != expected(&text) {
            return Err(Error::new("the statement is not valid without it, because its number of parameters changes")
                .fix("Keep each parameter in the replacement, as in \"AND version = ?\" => \"AND ? IS NOT NULL\"."));
        }
        Ok(Some(text))
    }
}
