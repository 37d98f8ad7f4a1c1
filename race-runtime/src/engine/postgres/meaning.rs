//! What a PostgreSQL statement may do, as far as its text and the schema's names tell.

use super::transactions::Reads;
use super::{Pg, SYNTAX, catalog};
use crate::engine::catalog::{Access, Catalog, Execution, Opaque};
use crate::engine::meaning::{Meaning, Routines, StepKind, Understand, Verb};
use crate::engine::{Level, Link};
use crate::error::Result;
use crate::sql::{self, Kind, Token};

/// A STABLE function cannot write, but it can call one that does. The clock's own only read.
const ROUTINES: &str = "
    WITH RECURSIVE
    own AS (SELECT p.oid, proname, provolatile, prosrc, prokind FROM pg_proc p
              JOIN pg_language l ON l.oid = prolang
             WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal')
               AND pronamespace IS DISTINCT FROM to_regnamespace('race_clock')),
    writer AS (SELECT oid, proname FROM own WHERE provolatile = 'v' OR prosrc ~* 'advisory'
               UNION SELECT own.oid, own.proname FROM own
                       JOIN writer ON strpos(lower(own.prosrc), lower(writer.proname)) > 0),
    locker (oid) AS (
               SELECT ev_class FROM pg_rewrite r WHERE r.oid >= 16384
                  AND (strpos(ev_action::text, ':hasForUpdate true') > 0
                       OR EXISTS (SELECT FROM pg_depend JOIN writer ON writer.oid = refobjid
                                   WHERE objid = r.oid))
               UNION SELECT ev_class FROM locker JOIN pg_depend ON refobjid = locker.oid
                       JOIN pg_rewrite r ON r.oid = objid)
    SELECT proname, bool_and(prokind = 'p' AND prosrc !~* '\\m(commit|rollback|call)\\M')
      FROM own WHERE oid IN (SELECT oid FROM writer) GROUP BY proname
    UNION SELECT relname, false FROM pg_class JOIN locker USING (oid)";

const QUERIES: &[&str] = &["SELECT", "WITH", "VALUES", "TABLE", "("];
const ENDINGS: &[&str] = &["COMMIT", "ROLLBACK", "END", "ABORT"];
const HIDE_FOOTPRINTS: &[&str] = &["CREATE", "ALTER", "DO", "CALL", "LOCK", "LISTEN", "DECLARE"];
const WRITES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE"];
/// With these, a query locks rows or makes a table.
const CLAUSES: &[&str] = &["SHARE", "INTO"];
/// A command on one of these cannot run inside a transaction.
const OF_THE_SERVER: &[&str] = &["DATABASE", "TABLESPACE", "SUBSCRIPTION", "SYSTEM"];
const ENDS_TRANSACTION: &[&str] = &["commit", "rollback", "call"];

fn is_locking_function(token: &Token) -> bool {
    let name = token.text.to_ascii_lowercase();
    token.kind == Kind::Word && (name.contains("_advisory_xact_") || name.starts_with("lo_"))
}

fn verb(statement: &[Token], routines: &Routines) -> Verb {
    let has_any = |words: &[&str]| statement.iter().any(|token| token.is_any(words));
    let first = &statement[0];
    if first.is_any(QUERIES) {
        let locks = has_any(WRITES) || has_any(CLAUSES);
        if locks || routines.are_named_in(statement) || statement.iter().any(is_locking_function) {
            Verb::Write
        } else {
            Verb::Read
        }
    } else if first.is_any(WRITES) || first.is_any(&["TRUNCATE", "EXECUTE"]) {
        Verb::Write
    } else if first.is_any(&["CREATE", "ALTER", "DROP", "REFRESH"]) {
        if has_any(&["CONCURRENTLY"])
            || statement
                .get(1)
                .is_some_and(|kind| kind.is_any(OF_THE_SERVER))
        {
            Verb::Other
        } else {
            Verb::Write
        }
    } else if first.is("DO") {
        let may_commit = |token: &Token| {
            let mut words = token.text.split(|c: char| !c.is_alphanumeric() && c != '_');
            words.any(|word| ENDS_TRANSACTION.contains(&&*word.to_ascii_lowercase()))
        };
        if statement.iter().any(may_commit) {
            Verb::Call
        } else {
            Verb::Write
        }
    } else if first.is("CALL") {
        let name = &statement[sql::seek(statement, 1, |token| token.is("(")) - 1];
        if name
            .name()
            .is_some_and(|name| routines.is_plain_procedure(name))
        {
            Verb::Write
        } else {
            Verb::Call
        }
    } else if first.is_any(&["COMMIT", "END"]) && !has_any(&["PREPARED"]) {
        Verb::Commit
    } else {
        Verb::Other
    }
}

impl Understand for Pg {
    fn routines(&self, link: &mut Link) -> Result<Routines> {
        Routines::read(link, ROUTINES)
    }

    fn default_level(&self, link: &mut Link) -> Result<Level> {
        Ok(Level::called(
            link.row("SHOW default_transaction_isolation")?.text(0),
        ))
    }

    fn catalog(&self, link: &mut Link) -> Result<Catalog> {
        catalog::read(link)
    }

    fn access(&self, execution: &Execution, catalog: &Catalog) -> Result<Access, Opaque> {
        catalog::access(execution, catalog)
    }

    fn classify(&self, sql: &str, _in_transaction: bool) -> StepKind {
        // It conflicts with every step that gives a transaction its id, or ends one, whatever
        // tables those touch.
        if Reads::of(&sql.to_ascii_lowercase()) != Reads::Nothing {
            return StepKind::HidesFootprints;
        }
        let tokens = SYNTAX.tokens(sql);
        // No snapshot is taken until the first query. An imported one is another transaction's.
        let is_private = |statement: &&[Token]| {
            let sets = sql::reads(statement, 0, &["SET", "TRANSACTION"])
                && !sql::reads(statement, 2, &["SNAPSHOT"]);
            sets || statement[0].is_any(&["BEGIN", "START", "SAVEPOINT", "RELEASE"])
        };
        match &sql::statements(&tokens)[..] {
            [only] if only[0].is_any(QUERIES) || only[0].is_any(WRITES) => StepKind::Query,
            [[only]] if only.is_any(ENDINGS) => StepKind::Ending,
            [only] if sql::reads(only, 0, &["ROLLBACK", "TO"]) => StepKind::Undoing,
            all if all.iter().all(is_private) => StepKind::Private,
            all if all
                .iter()
                .any(|statement| statement[0].is_any(HIDE_FOOTPRINTS)) =>
            {
                StepKind::HidesFootprints
            }
            _ => StepKind::Other,
        }
    }

    fn meaning(&self, sql: &str, routines: &Routines) -> Meaning {
        let tokens = SYNTAX.tokens(sql);
        let calls_routine = routines.are_named_in(&tokens);
        let statements = sql::statements(&tokens).into_iter();
        // The statements of one query share a transaction, unless one of them says otherwise.
        let together = |a, b| match (a, b) {
            (Verb::Read, Verb::Read) => Verb::Read,
            (Verb::Read | Verb::Write, Verb::Read | Verb::Write) => Verb::Write,
            _ if a.may_write() || b.may_write() => Verb::Call,
            _ => Verb::Other,
        };
        let is_setting = |own: &&[Token]| own[0].is("SET") && !sql::reads(own, 1, &["TRANSACTION"]);
        let verbs = statements
            .filter(|own| !is_setting(own))
            .map(|statement| verb(statement, routines));
        Meaning {
            verb: verbs.reduce(together).unwrap_or_default(),
            calls_routine,
            may_lock_session: calls_routine || sql.to_ascii_lowercase().contains("_advisory_lock"),
            reads_diagnostics: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_the_same_in_a_transaction_is_a_write() {
        let cases = [
            ("SELECT 'update' FROM t", Verb::Read),
            ("select * from t for key share", Verb::Write),
            ("WITH d AS (DELETE FROM t RETURNING 1) TABLE d", Verb::Write),
            ("SELECT pg_try_advisory_xact_lock(1)", Verb::Write),
            ("SELECT 1; UPDATE t SET n = 1", Verb::Write),
            ("SET lock_timeout = 9; UPDATE t SET n = 1", Verb::Write),
            ("BEGIN; UPDATE t SET n = 1; COMMIT", Verb::Call),
            ("CREATE TABLE subscription (system int)", Verb::Write),
            ("DO $$ BEGIN PERFORM callback(); END $$", Verb::Write),
            ("CREATE TABLE IF NOT EXISTS t ()", Verb::Write),
            ("CREATE INDEX CONCURRENTLY ON t (n)", Verb::Other),
            ("VACUUM", Verb::Other),
            ("DO $$ BEGIN DELETE FROM t; END $$", Verb::Write),
            ("DO $$ BEGIN COMMIT; END $$", Verb::Call),
            ("end", Verb::Commit),
            ("", Verb::Other),
        ];
        for (sql, verb) in cases {
            assert_eq!(Pg.meaning(sql, &Routines::default()).verb, verb, "{sql}");
        }
    }
}
