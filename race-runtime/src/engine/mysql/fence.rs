//! Keeping statements inside their test: one MySQL connection can reach every database, and every lock name.

use super::SYNTAX;
use crate::engine::Fence;
use crate::error::Error;
use crate::sql::{self, Edits, Kind, Token};

pub(super) const LOCK_FUNCTIONS: &[&str] = &["GET_LOCK", "RELEASE_LOCK", "IS_FREE_LOCK", "IS_USED_LOCK"];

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
];

/// Refuses what reaches into another database, with the byte that does.
pub(super) fn check(tokens: &[Token], fence: &Fence) -> Result<(), (usize, Error)> {
    let refuse = |token: &Token, what: String| {
        let fix = "A test has a database of its own. Remove USE, CREATE DATABASE, DROP DATABASE and database names \
                   from the SQL; give mysqldump the database without --databases, and --set-gtid-purged=OFF.";
        Err((
            token.start,
            Error::new(format!("{what} reaches outside the test's database, so it was refused")).fix(fix),
        ))
    };
    for statement in sql::statements(tokens) {
        for (at, token) in statement.iter().enumerate() {
            let next = statement.get(at + 1);
            if at == 0 && token.is("USE") && !next.is_some_and(|name| name.name() == Some(&fence.own)) {
                return refuse(token, format!("`USE {}`", next.and_then(Token::name).unwrap_or_default()));
            }
            if token.is_any(&["CREATE", "DROP", "ALTER"])
                && next.is_some_and(|next| next.is_any(&["DATABASE", "SCHEMA"]))
            {
                let alters_own = token.is("ALTER") && !statement.get(at + 2).is_some_and(|name| is_other(name, fence));
                if !alters_own {
                    return refuse(token, format!("`{} DATABASE`", token.text.to_ascii_uppercase()));
                }
            }
            if token.is("GTID_PURGED") && statement[0].is("SET") {
                return refuse(token, "`SET GTID_PURGED`".into());
            }
            if next.is_some_and(|next| next.text == ".") && is_other(token, fence) && names_database(statement, at) {
                let object = statement.get(at + 2).and_then(Token::name).unwrap_or_default();
                return refuse(token, format!("`{}.{object}`", token.name().unwrap_or_default()));
            }
            // Dynamic SQL, as far as it can be read.
            let runs_text =
                || statement.iter().any(|token| token.is("PREPARE")) || sql::reads(statement, 0, &["SET", "@"]);
            if token.kind == Kind::Text && token.text.len() > 6 && runs_text() {
                let inner = token.text[1..].trim_end_matches(['\'', '"']);
                check(&SYNTAX.tokens(inner), fence).map_err(|(_, error)| (token.start, error))?;
            }
        }
    }
    Ok(())
}

fn is_other(token: &Token, fence: &Fence) -> bool {
    let Some(name) = token.name().filter(|name| *name != fence.own) else { return false };
    let is_sandbox = name.starts_with("race_") && name.len() > 24 && name.as_bytes()[11] == b'_';
    is_sandbox || fence.others.iter().any(|other| token.is_named(other))
}

/// Whether the qualifier at `at` is a database, and not a table or an alias with the same name as one.
fn names_database(statement: &[Token], at: usize) -> bool {
    let (name, before) = (&statement[at], &statement[..at]);
    let only_reads = statement[0].is_any(&["SELECT", "SHOW"]) && name.is_named("mysql");
    if only_reads || before.last().is_some_and(|token| token.is_any(&["@", "."])) {
        return false;
    }
    let in_list = || sql::clause(before).is_some_and(|keyword| keyword.is_any(&["FROM", "UPDATE", "TABLE", "TABLES"]));
    let stands_for_object = match before.last() {
        // `ON DUPLICATE KEY UPDATE t.n = ..` and `EXTRACT(YEAR FROM t.at)` name columns.
        _ if before.iter().any(|token| token.is("DUPLICATE")) => false,
        Some(last) if last.is("FROM") => sql::clause(&before[..at - 1]).is_none_or(|start| !start.is("(")),
        Some(last) if last.is(",") => in_list(),
        Some(last) if last.is("ON") => {
            statement[0].is_any(&["CREATE", "DROP"]) && !before.iter().any(|token| token.is("JOIN"))
        }
        Some(last) => last.is_any(BEFORE_OBJECT),
        None => false,
    };
    let stands_alone = |other: usize| statement[other].matches(name) && !sql::reads(statement, other + 1, &["."]);
    stands_for_object || sql::reads(statement, at + 3, &["."]) || !(0..statement.len()).any(stands_alone)
}

/// Gives each lock name a hash of the database and the name. A name that the server would refuse stays as it is.
pub(super) fn map_lock_names(sql: &str, tokens: &[Token], database: &str) -> Option<String> {
    let mut edits = Edits::default();
    for call in sql::calls(tokens, LOCK_FUNCTIONS) {
        let hash = format!("SHA2(CONCAT('{database}:', LOWER(_name)), 256)");
        let open = format!("(SELECT IF(CHAR_LENGTH(_name) BETWEEN 1 AND 64, {hash}, _name) FROM (SELECT CONVERT(");
        edits.insert(tokens[call.name + 1].end(), open);
        edits.insert(tokens[*call.commas.first().unwrap_or(&call.close)].start, " USING utf8mb4) _name) _lock)");
        keep_column_name(sql, tokens, &call, &mut edits);
    }
    edits.apply(sql)
}

/// MySQL names a result column after its text.
fn keep_column_name(sql: &str, tokens: &[Token], call: &sql::Call, edits: &mut Edits) {
    let text = &sql[tokens[call.start].start..tokens[call.close].end()];
    // In a subquery or a view the name would have to be a valid one.
    if call.names_column && text.chars().count() <= 64 && text.is_ascii() {
        edits.insert(tokens[call.close].end(), format!(" AS {}", super::identifier(text)));
    }
}
