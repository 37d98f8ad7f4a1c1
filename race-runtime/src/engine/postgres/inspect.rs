//! Noticing PostgreSQL statements that leave something behind which no reset sees.

use super::transactions::Reads;
use super::{Pg, SYNTAX};
use crate::engine::dialect::{Inspect, Inspection};
use crate::engine::{Address, Link, SchemaEffects, Scope};
use crate::error::Result;
use crate::sql;

impl Inspect for Pg {
    fn inspect(&self, sql: &str, _: &Scope, _: SchemaEffects) -> Result<Inspection> {
        let lower = sql.to_ascii_lowercase();
        let prepares = || {
            SYNTAX
                .tokens(sql)
                .windows(2)
                .any(|pair| sql::reads(pair, 0, &["PREPARE", "TRANSACTION"]))
        };
        let taints_database =
            lower.contains("track_counts") || lower.contains("prepare") && prepares();
        let sets_timeout = lower.contains("_timeout");
        let reads_horizon = Reads::of(&lower) == Reads::Horizon;
        let mut inspection = Inspection {
            taints_database,
            sets_timeout,
            reads_horizon,
            ..Inspection::default()
        };
        // `SET` in an UPDATE is by far the most common, so look at tokens only if a statement can
        // start with it.
        let first = SYNTAX.lex(sql).next();
        if sql.contains(';')
            || first.is_some_and(|first| first.is_any(&["SET", "RESET", "DO", "LOAD"]))
        {
            inspection.taints_session =
                sql::statements(&SYNTAX.tokens(sql))
                    .iter()
                    .any(|statement| {
                        let dotted = || {
                            statement
                                .iter()
                                .take(4)
                                .any(|token| token.text.contains('.') || token.is("seed"))
                        };
                        statement[0].is_any(&["DO", "LOAD"])
                            || statement[0].is_any(&["SET", "RESET"]) && dotted()
                    });
        }
        // A text that starts with SET may be for a function to execute.
        inspection.taints_session |= ["set_config", "setseed", "dblink", "'set "]
            .iter()
            .any(|sign| lower.contains(sign));
        Ok(inspection)
    }

    fn scope(&self, _: &mut Link, _: &Address, _: &str) -> Result<Scope> {
        Ok(Scope::default())
    }
}
