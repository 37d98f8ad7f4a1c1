//! Noticing PostgreSQL statements that leave something behind which no reset sees.

mod transactions;

pub(super) use transactions::Reads;

use super::{Pg, SYNTAX};
use crate::engine::dialect::{Screen, Screened};
use crate::engine::{Address, Fence, Habits, Link};
use crate::error::Result;
use crate::sql;

impl Screen for Pg {
    fn screen(&self, sql: &str, _: &Fence, _: Habits) -> Result<Screened> {
        let lower = sql.to_ascii_lowercase();
        let prepares = || SYNTAX.tokens(sql).windows(2).any(|pair| sql::reads(pair, 0, &["PREPARE", "TRANSACTION"]));
        let soils_database = lower.contains("track_counts") || lower.contains("prepare") && prepares();
        let impatient = lower.contains("_timeout");
        let reads_horizon = Reads::of(&lower) == Reads::Horizon;
        let mut screened = Screened { soils_database, impatient, reads_horizon, ..Screened::default() };
        // `SET` in an UPDATE is by far the most common, so look at tokens only if a statement can start with it.
        let first = SYNTAX.lex(sql).next();
        if sql.contains(';') || first.is_some_and(|first| first.is_any(&["SET", "RESET", "DO", "LOAD"])) {
            screened.soils_session = sql::statements(&SYNTAX.tokens(sql)).iter().any(|statement| {
                let dotted = || statement.iter().take(4).any(|token| token.text.contains('.') || token.is("seed"));
                statement[0].is_any(&["DO", "LOAD"]) || statement[0].is_any(&["SET", "RESET"]) && dotted()
            });
        }
        // A text that starts with SET may be for a function to execute.
        screened.soils_session |= ["set_config", "setseed", "dblink", "'set "].iter().any(|sign| lower.contains(sign));
        Ok(screened)
    }

    fn fence(&self, _: &mut Link, _: &Address, _: &str) -> Result<Fence> {
        Ok(Fence::default())
    }
}
