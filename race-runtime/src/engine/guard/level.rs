//! The isolation level that a session has without asking for it.

use super::rules::{self, Rule};
use crate::sql::{self, Token};

/// An engine's SQL for finding and lowering a default level.
pub(crate) struct DefaultLevel {
    /// Gives true in a session whose default is the guard.
    pub query: String,
    /// The setting that names a level for the whole session.
    pub setting: &'static str,
    pub lower: String,
    pub restore: String,
    pub resets: Resets,
}

/// How a client that resets its settings is kept from getting the level back.
pub(crate) enum Resets {
    /// They go back to what the session logged in with, so it logs in with this.
    ToLogin(&'static str, &'static str),
    /// This rewrites them.
    Rewritten(Rule),
}

/// Whether the client has chosen a level of its own, in place of the default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Choice {
    None,
    ForTransaction,
    ForSession,
}

impl Choice {
    /// Takes a statement into account. Says whether it runs at the default level.
    pub fn follow(&mut self, statement: &[Token], level: &DefaultLevel) -> bool {
        let has = |word| statement.iter().any(|token| token.is(word));
        let has_setting = statement.iter().any(rules::is_level_setting);
        let first = statement[0];
        if first.is_any(&["RESET", "DISCARD"]) || first.is("SET") && has("DEFAULT") {
            if has_setting || has("ALL") {
                *self = Self::None;
            }
            return false;
        }
        if first.is_any(&["SET", "BEGIN", "START"]) {
            let has_clause =
                (0..statement.len()).any(|at| sql::reads(statement, at, &["ISOLATION", "LEVEL"]));
            if has(level.setting) || has_clause && has("SESSION") {
                *self = Self::ForSession;
            } else if (has_clause || has_setting) && *self == Self::None {
                *self = Self::ForTransaction;
            }
            return false;
        }
        let is_default = *self == Self::None;
        if *self == Self::ForTransaction
            && first.is_any(&["COMMIT", "ROLLBACK", "END", "ABORT"])
            && !has("TO")
        {
            *self = Self::None;
        }
        is_default
    }
}
