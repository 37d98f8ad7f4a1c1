//! Keeping MySQL statements inside their test, and noticing those that leave something behind which
//! no reset sees.

use super::flavor::Flavor;
use super::scope::{self, LOCK_FUNCTIONS};
use super::{My, SYNTAX};
use crate::engine::dialect::{Inspect, Inspection};
use crate::engine::{Address, Link, SchemaEffects, Scope};
use crate::error::{Error, Result};
use crate::sql::{self, Edits, Token};

/// Statements that change only rows and the session. Functions and triggers cannot change the
/// schema.
const HARMLESS: &[&str] = &[
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "REPLACE",
    "WITH",
    "(",
    "TABLE",
    "VALUES",
    "DO",
    "SET",
    "BEGIN",
    "START",
    "COMMIT",
    "ROLLBACK",
    "SAVEPOINT",
    "RELEASE",
    "LOCK",
    "UNLOCK",
    "SHOW",
    "EXPLAIN",
    "DESCRIBE",
    "DESC",
    "USE",
    "KILL",
    "LOAD",
];

const TIME_LIMITS: &[&str] = &[
    "innodb_lock_wait_timeout",
    "lock_wait_timeout",
    "max_execution_time",
    "max_statement_time",
    "WAIT",
];

/// The table of the transactions that are open on the whole server.
pub(super) const HORIZON: &str = "INNODB_TRX";

impl Inspect for My {
    fn inspect(&self, sql: &str, scope: &Scope, effects: SchemaEffects) -> Result<Inspection> {
        let tokens = SYNTAX.tokens(sql);
        scope::check(&tokens, scope).map_err(|refusal| refusal.error)?;
        let statements = sql::statements(&tokens);
        if statements
            .iter()
            .any(|statement| sql::reads(statement, 0, &["XA", "PREPARE"]))
        {
            return Err(Error::new(
                "`XA PREPARE` was refused: the transaction and its locks could outlive the test",
            )
            .fix("End it with `XA COMMIT .. ONE PHASE` in race tests."));
        }
        let harmless =
            |first: &Token| first.is_any(HARMLESS) || first.is("CALL") && !effects.alters_schema;
        // MariaDB's ways to put any statement behind a harmless word.
        let hides_another = |statement: &[Token]| {
            sql::reads(statement, 0, &["SET", "STATEMENT"])
                || sql::reads(statement, 0, &["BEGIN", "NOT"])
        };
        let sets_role = |statement: &&[Token]| sql::reads(statement, 0, &["SET", "ROLE"]);
        let locks = !scope.keeps_lock_names
            && tokens
                .iter()
                .any(|token| token.text.len() > 7 && token.is_any(LOCK_FUNCTIONS));
        Ok(Inspection {
            text: if locks {
                scope::map_lock_names(sql, &tokens, scope)
            } else {
                None
            },
            sets_timeout: locks
                || scope.keeps_lock_names
                || tokens.iter().any(|token| token.is_any(TIME_LIMITS)),
            // It may be in a string, for PREPARE.
            reads_horizon: sql.to_ascii_uppercase().contains(HORIZON),
            taints_session: statements.iter().any(sets_role),
            taints_database: !statements
                .iter()
                .all(|own| harmless(&own[0]) && !hides_another(own)),
        })
    }

    fn scope(&self, link: &mut Link, address: &Address, own: &str) -> Result<Scope> {
        let listed = link.query("SHOW DATABASES")?;
        let names = listed
            .iter()
            .map(|row| row.text(0))
            .chain([address.database.as_str()]);
        let others = names.filter(|name| {
            !matches!(
                *name,
                "" | "information_schema" | "performance_schema" | "sys"
            )
        });
        Ok(Scope {
            own: own.into(),
            others: others.map(String::from).collect(),
            keeps_lock_names: false,
            is_mariadb: Flavor::of(link).is_mariadb(),
        })
    }

    fn unalias(&self, sql: &str, real: &dyn Fn(u64) -> Option<u64>) -> Option<String> {
        SYNTAX.lex(sql).next().filter(|first| first.is("KILL"))?;
        let mut edits = Edits::default();
        for token in SYNTAX.lex(sql) {
            if let Some(id) = token.text.parse().ok().and_then(real) {
                edits.replace(&[token], &id.to_string());
            }
        }
        edits.apply(sql)
    }
}
