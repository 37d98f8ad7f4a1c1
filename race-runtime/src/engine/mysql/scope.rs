//! Keeping statements inside their test: one MySQL connection can reach every database, and every
//! lock name.

use super::SYNTAX;
use crate::engine::{Scope, ScriptError, names};
use crate::error::Error;
use crate::sql::{self, Edits, Kind, Token};

pub(super) const LOCK_FUNCTIONS: &[&str] =
    &["GET_LOCK", "RELEASE_LOCK", "IS_FREE_LOCK", "IS_USED_LOCK"];

/// What follows one of these words is a table or another object, never a column.
const BEFORE_OBJECT: &[&str] = &[
    "FROM",
    "JOIN",
    "INTO",
    "UPDATE",
    "TABLE",
    "TABLES",
    "TRUNCATE",
    "EXISTS",
    "REFERENCES",
    "CALL",
    "TO",
    "VIEW",
    "TRIGGER",
    "PROCEDURE",
    "FUNCTION",
    "EVENT",
    "INSERT",
    "REPLACE",
    "IGNORE",
    "RENAME",
    "USING",
    "HANDLER",
    "LOW_PRIORITY",
    "DELAYED",
];

/// A text that starts with one of these may be a statement for PREPARE.
const VERBS: &[&str] = &[
    "SELECT", "WITH", "INSERT", "REPLACE", "UPDATE", "DELETE", "CALL", "CREATE", "ALTER", "DROP",
    "RENAME", "TRUNCATE",
];

/// Refuses what reaches into another database, with the byte that does.
pub(super) fn check(tokens: &[Token], scope: &Scope) -> Result<(), ScriptError> {
    // Every semicolon ends a piece, also in a routine's body: a name in one says nothing about the
    // next.
    for statement in tokens.split(|token| token.text == ";") {
        check_statement(statement, scope)?;
        let sets_variable = statement
            .windows(2)
            .any(|pair| pair[0].is("SET") && pair[1].is("@"));
        if !sets_variable && !statement.iter().any(|token| token.is("PREPARE")) {
            continue;
        }
        // Dynamic SQL, as far as it can be read.
        let texts = statement.iter().filter(|token| token.kind == Kind::Text);
        let texts: Vec<_> = texts
            .map(|token| {
                (
                    token.start,
                    SYNTAX.tokens(token.text[1..].trim_end_matches(['\'', '"'])),
                )
            })
            .collect();
        if texts
            .iter()
            .any(|(_, inner)| inner.first().is_some_and(|first| first.is_any(VERBS)))
        {
            for (start, inner) in &texts {
                check_statement(inner, scope)
                    .map_err(|inner| ScriptError::at(*start, inner.error))?;
            }
        }
    }
    Ok(())
}

fn check_statement(statement: &[Token], scope: &Scope) -> Result<(), ScriptError> {
    let refuse = |token: &Token, what: String| {
        let fix = "A test has a database of its own. Remove USE, CREATE DATABASE, \
                   DROP DATABASE and database names from the SQL; give mysqldump the database \
                   without --databases, and --set-gtid-purged=OFF.";
        let cause = format!("{what} reaches outside the test's database, so it was refused");
        Err(ScriptError::at(token.start, Error::new(cause).fix(fix)))
    };
    for (at, token) in statement.iter().enumerate() {
        let next = statement.get(at + 1);
        if at == 0 && token.is("USE") && next.and_then(Token::name) != Some(&scope.own) {
            return refuse(
                token,
                format!("`USE {}`", next.and_then(Token::name).unwrap_or_default()),
            );
        }
        if token.is_any(&["CREATE", "DROP", "ALTER"])
            && next.is_some_and(|next| next.is_any(&["DATABASE", "SCHEMA"]))
        {
            let alters_own = token.is("ALTER")
                && !statement
                    .get(at + 2)
                    .is_some_and(|name| is_other(name, scope));
            if !alters_own {
                return refuse(
                    token,
                    format!("`{} DATABASE`", token.text.to_ascii_uppercase()),
                );
            }
        }
        if token.is("GTID_PURGED") && statement[0].is("SET") {
            return refuse(token, "`SET GTID_PURGED`".into());
        }
        if next.is_some_and(|next| next.text == ".")
            && is_other(token, scope)
            && names_database(statement, at)
        {
            let object = statement
                .get(at + 2)
                .and_then(Token::name)
                .unwrap_or_default();
            return refuse(
                token,
                format!("`{}.{object}`", token.name().unwrap_or_default()),
            );
        }
    }
    Ok(())
}

fn is_other(token: &Token, scope: &Scope) -> bool {
    let Some(name) = token.name().filter(|name| *name != scope.own) else {
        return false;
    };
    names::is_sandbox(name) || scope.others.iter().any(|other| token.is_named(other))
}

/// Whether the qualifier at `at` is a database, and not a table or an alias with the same name as
/// one.
fn names_database(statement: &[Token], at: usize) -> bool {
    let name = &statement[at];
    let before = &statement[..at];
    let only_reads = statement[0].is_any(&["SELECT", "SHOW"]) && name.is_named("mysql");
    if only_reads || before.last().is_some_and(|token| token.is_any(&["@", "."])) {
        return false;
    }
    let in_list = || {
        sql::clause(before)
            .is_some_and(|keyword| keyword.is_any(&["FROM", "UPDATE", "TABLE", "TABLES"]))
    };
    let stands_for_object = match before.last() {
        // `ON DUPLICATE KEY UPDATE t.n = ..` and `EXTRACT(YEAR FROM t.at)` name columns.
        _ if before.iter().any(|token| token.is("DUPLICATE")) => false,
        Some(last) if last.is("FROM") => {
            sql::clause(&before[..at - 1]).is_none_or(|start| !start.is("("))
        }
        Some(last) if last.is_any(&[",", "STRAIGHT_JOIN"]) => in_list(),
        Some(last) if last.is("(") => before
            .iter()
            .rfind(|token| !token.is("("))
            .is_some_and(|token| token.is_any(&["FROM", "JOIN", "UPDATE"])),
        Some(last) if last.is("ON") => {
            statement[0].is_any(&["CREATE", "DROP"])
                && !before
                    .iter()
                    .any(|token| token.is_any(&["JOIN", "STRAIGHT_JOIN"]))
        }
        Some(last) => last.is_any(BEFORE_OBJECT),
        None => false,
    };
    let stands_alone =
        |other: usize| statement[other].matches(name) && !sql::reads(statement, other + 1, &["."]);
    let has_more_parts = statement
        .get(at + 3)
        .is_some_and(|next| next.is_any(&[".", "("]));
    let is_row = name.is_named("NEW") || name.is_named("OLD");
    stands_for_object || has_more_parts || !is_row && !(0..statement.len()).any(stands_alone)
}

/// Gives each lock name a hash of the database and the name. A name that the server would refuse
/// stays as it is.
pub(super) fn map_lock_names(sql: &str, tokens: &[Token], scope: &Scope) -> Option<String> {
    let mut edits = Edits::default();
    let (open, close) = around_name(&scope.own, scope.is_mariadb);
    for call in sql::calls(tokens, LOCK_FUNCTIONS) {
        edits.insert(tokens[call.name + 1].end(), &open);
        edits.insert(
            tokens[*call.commas.first().unwrap_or(&call.close)].start,
            close,
        );
        keep_column_name(sql, tokens, &call, &mut edits);
    }
    edits.apply(sql)
}

/// What goes before and after a name's expression, which must be evaluated once.
fn around_name(database: &str, is_mariadb: bool) -> (String, &'static str) {
    // MariaDB tells names apart by case, and its derived tables cannot see the query's columns.
    if is_mariadb {
        let open = format!("SHA2(CONCAT('{database}:', NULLIF(CONVERT(");
        return (open, " USING utf8mb4), '')), 256)");
    }
    let hash = format!("SHA2(CONCAT('{database}:', LOWER(_name)), 256)");
    let open = format!(
        "(SELECT IF(CHAR_LENGTH(_name) BETWEEN 1 AND 64, {hash}, _name) FROM (SELECT CONVERT("
    );
    (open, " USING utf8mb4) _name) _lock)")
}

/// The expression for the name that MariaDB is given in place of this one.
pub(super) fn on_mariadb(name: &str, database: &str) -> String {
    let (open, close) = around_name(database, true);
    format!("{open}{name}{close}")
}

/// MySQL names a result column after its text.
fn keep_column_name(sql: &str, tokens: &[Token], call: &sql::Call, edits: &mut Edits) {
    let text = &sql[tokens[call.start].start..tokens[call.close].end()];
    // In a subquery or a view the name would have to be a valid one.
    if call.names_column && text.chars().count() <= 64 && text.is_ascii() {
        edits.insert(
            tokens[call.close].end(),
            format!(" AS {}", super::identifier(text)),
        );
    }
}
