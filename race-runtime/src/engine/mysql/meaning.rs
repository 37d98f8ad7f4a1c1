//! What a MySQL statement may do, as far as its text and the schema's names tell.

use super::flavor::Flavor;
use super::{My, SYNTAX, catalog};
use crate::engine::catalog::{Access, Catalog, Execution, Opaque};
use crate::engine::meaning::{Meaning, Routines, StepKind, Understand, Verb};
use crate::engine::{Level, Link};
use crate::error::Result;
use crate::sql::{self, Token};

/// A body that is hidden from this user may do anything.
const ROUTINES: &str = "
    WITH RECURSIVE
    own AS (SELECT LOWER(ROUTINE_NAME) AS name, LOWER(ROUTINE_DEFINITION) AS body
              FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()),
    writer AS (SELECT name FROM own WHERE body IS NULL
                   OR body REGEXP 'insert|update|delete|replace[[:space:]]|share|get_lock'
               UNION SELECT own.name FROM own JOIN writer ON LOCATE(writer.name, own.body))
    SELECT name, 0 FROM writer;
    SELECT TABLE_NAME, 0 FROM information_schema.VIEW_ROUTINE_USAGE
     WHERE TABLE_SCHEMA = DATABASE() AND EXISTS (
           SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()
              AND ROUTINE_TYPE = 'FUNCTION'
              AND IFNULL(LOWER(ROUTINE_DEFINITION), 'update') REGEXP 'insert|update|delete|share')";

const QUERIES: &[&str] = &["SELECT", "WITH", "VALUES", "TABLE", "(", "DO"];
/// After these, BEGIN may conflict too: it gives up the locks of LOCK TABLES, for one.
const HIDE_FOOTPRINTS: &[&str] = &["CREATE", "ALTER", "DO", "CALL", "LOCK"];
const WRITES: &[&str] = &["INSERT", "UPDATE", "DELETE", "REPLACE"];
const DIAGNOSTICS: &[&str] = &[
    "row_count(",
    "found_rows(",
    "@@warning_count",
    "@@error_count",
    "@@session.warning_count",
    "@@session.error_count",
];

/// A plain query must not count as a write: in a SERIALIZABLE transaction it would take locks.
fn verb(statement: &[Token], calls_routine: bool) -> Verb {
    let first = &statement[0];
    if first.is_any(QUERIES) {
        // UPDATE and DELETE are reserved words.
        let locks = |at: usize| {
            statement[at].is_any(&["UPDATE", "DELETE"])
                || sql::reads(statement, at, &["FOR", "SHARE"])
                || sql::reads(statement, at, &["SHARE", "MODE"])
        };
        if calls_routine || (0..statement.len()).any(locks) {
            Verb::Write
        } else {
            Verb::Read
        }
    } else if first.is_any(WRITES) {
        Verb::Write
    } else if first.is("CALL") {
        Verb::Call
    } else if first.is("COMMIT") {
        Verb::Commit
    } else {
        Verb::Other
    }
}

fn shows_diagnostics(statement: &[Token]) -> bool {
    let is_topic = |token: &Token| token.is_any(&["WARNINGS", "ERRORS", "DIAGNOSTICS"]);
    statement[0].is_any(&["SHOW", "GET"]) && statement.iter().any(is_topic)
}

impl Understand for My {
    fn routines(&self, link: &mut Link) -> Result<Routines> {
        Routines::read(link, &Flavor::of(link).translate(ROUTINES))
    }

    fn default_level(&self, link: &mut Link) -> Result<Level> {
        let query = format!("SELECT @@{}", Flavor::of(link).isolation());
        Ok(Level::called(link.row(&query)?.text(0)))
    }

    fn catalog(&self, link: &mut Link) -> Result<Catalog> {
        catalog::read(link)
    }

    fn access(&self, execution: &Execution, catalog: &Catalog) -> Result<Access, Opaque> {
        catalog::access(execution, catalog)
    }

    fn classify(&self, sql: &str, in_transaction: bool) -> StepKind {
        let tokens = SYNTAX.tokens(sql);
        let statements = sql::statements(&tokens);
        let hides = |statement: &&[Token]| statement[0].is_any(HIDE_FOOTPRINTS);
        let begins = |statement: &&[Token]| {
            let is =
                |words: &[&str]| statement.len() == words.len() && sql::reads(statement, 0, words);
            is(&["BEGIN"])
                || is(&["START", "TRANSACTION"])
                || sql::reads(statement, 0, &["SET", "TRANSACTION"])
        };
        match statements[..] {
            _ if statements.iter().any(hides) => StepKind::HidesFootprints,
            // Inside a transaction, BEGIN commits it.
            _ if !in_transaction && statements.iter().all(begins) => StepKind::Private,
            [only] if only[0].is_any(&["SAVEPOINT", "RELEASE"]) => StepKind::Private,
            [only] if only[0].is_any(QUERIES) || only[0].is_any(WRITES) => StepKind::Query,
            [[only]] if only.is_any(&["COMMIT", "ROLLBACK"]) => StepKind::Ending,
            [only] if sql::reads(only, 0, &["ROLLBACK", "TO"]) => StepKind::Undoing,
            _ => StepKind::Other,
        }
    }

    fn meaning(&self, sql: &str, routines: &Routines) -> Meaning {
        let tokens = SYNTAX.tokens(sql);
        let calls_routine = routines.are_named_in(&tokens);
        let statements = sql::statements(&tokens);
        let lower = sql.to_ascii_lowercase();
        Meaning {
            verb: match statements[..] {
                [only] => verb(only, calls_routine),
                // Each commits by itself.
                _ if statements
                    .iter()
                    .any(|own| verb(own, calls_routine).may_write()) =>
                {
                    Verb::Call
                }
                _ => Verb::Other,
            },
            calls_routine,
            may_lock_session: calls_routine || lower.contains("get_lock"),
            reads_diagnostics: DIAGNOSTICS.iter().any(|name| lower.contains(name))
                || statements.into_iter().any(shows_diagnostics),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_the_same_in_a_transaction_is_a_write() {
        let cases = [
            ("SELECT share, INSERT(a, 1, 1, 'x') FROM t", Verb::Read),
            ("select * from t lock in share mode", Verb::Write),
            ("WITH c AS (SELECT 1) DELETE FROM t", Verb::Write),
            ("REPLACE INTO t VALUES (1);", Verb::Write),
            ("DELETE FROM t; DELETE FROM u", Verb::Call),
            ("CREATE TABLE t (n int)", Verb::Other),
            ("CALL p()", Verb::Call),
            ("commit", Verb::Commit),
            ("", Verb::Other),
        ];
        for (sql, verb) in cases {
            assert_eq!(My.meaning(sql, &Routines::default()).verb, verb, "{sql}");
        }
    }
}
