//! Finds the functions and keywords that read the time, and makes them call their twins.
//!
//! A twin has the same name, so a result column keeps its own.

use super::SCHEMA;
use crate::sql::{self, Edits, Kind, Token};

/// Those that take no argument.
const PLAIN: &[&str] = &[
    "now",
    "transaction_timestamp",
    "statement_timestamp",
    "clock_timestamp",
    "timeofday",
];
const UUIDV7: &str = "uuidv7";

/// Each with its type, for giving it a precision.
pub(super) const KEYWORDS: &[(&str, &str)] = &[
    ("current_timestamp", "timestamptz"),
    ("localtimestamp", "timestamp"),
    ("current_date", "date"),
    ("current_time", "timetz"),
    ("localtime", "time"),
];

/// After one of these, a name and a bracket are no call.
pub(super) const BEFORE_NAMES: &[&str] = &[
    "AGGREGATE",
    "ANALYZE",
    "AS",
    "CALL",
    "COPY",
    "EXISTS",
    "FUNCTION",
    "INTO",
    "ONLY",
    "PREPARE",
    "PROCEDURE",
    "RECURSIVE",
    "REFERENCES",
    "ROUTINE",
    "TABLE",
    "VIEW",
    "WITH",
];

/// Before PostgreSQL 18, a `uuidv7` is the user's own.
pub(super) fn functions(has_uuidv7: bool) -> Vec<&'static str> {
    let mut all = [PLAIN, &["age", "pg_sleep_until"]].concat();
    if has_uuidv7 {
        all.push(UUIDV7);
    }
    all
}

/// Whether the server reads `token` as the lower-case `name`.
pub(super) fn spells(token: &Token, name: &str) -> bool {
    token.is(name) || token.kind == Kind::Quoted && token.name() == Some(name)
}

pub(super) fn rewrite(tokens: &[Token], functions: &[&str], edits: &mut Edits) {
    for (at, token) in tokens.iter().enumerate() {
        if let Some((name, type_name)) = KEYWORDS.iter().find(|(name, _)| token.is(name)) {
            keyword(tokens, at, name, type_name, edits);
        } else if let Some(name) = functions.iter().find(|name| spells(token, name))
            && reads_time(tokens, at, name)
            && let Some(start) = start_of_call(tokens, at)
        {
            edits.replace(&tokens[start..=at], &format!("{SCHEMA}.{}", token.text));
        }
    }
}

fn keyword(tokens: &[Token], at: usize, name: &str, type_name: &str, edits: &mut Edits) {
    let before = &tokens[..at];
    let is_label = before.last().is_some_and(|last| last.is_any(&["AS", "."]));
    if is_label || ends_expression(before) {
        return;
    }
    let twin = format!("{SCHEMA}.{name}()");
    match &tokens[at + 1..] {
        [open, digits, close, ..] if open.is("(") && close.is(")") => {
            let cast = format!("CAST({twin} AS {type_name}({}))", digits.text);
            edits.replace(&tokens[at..at + 4], &cast);
        }
        _ => edits.replace(&tokens[at..=at], &twin),
    }
}

/// Whether the name at `at` has the arguments with which the function reads the time.
fn reads_time(tokens: &[Token], at: usize, name: &str) -> bool {
    if !sql::reads(tokens, at + 1, &["("]) {
        return false;
    }
    let end = sql::seek(tokens, at + 2, |token| token.is(","));
    let is_empty = end == at + 2;
    let names_query = [["AS", "("], ["AS", "MATERIALIZED"], ["AS", "NOT"]]
        .iter()
        .any(|words| sql::reads(tokens, end + 1, words));
    sql::reads(tokens, end, &[")"])
        && !names_query
        && (name == UUIDV7 || is_empty == PLAIN.contains(&name))
}

/// Where the call with its name at `at` starts, if it may be of the server's own function.
fn start_of_call(tokens: &[Token], at: usize) -> Option<usize> {
    let start = match &tokens[..at] {
        [.., schema, dot] if dot.is(".") && spells(schema, "pg_catalog") => at - 2,
        [.., dot] if dot.is(".") => return None,
        _ => at,
    };
    let before = &tokens[..start];
    let is_name = before.last().is_some_and(|last| last.is_any(BEFORE_NAMES));
    (!is_name && !ends_expression(before) && !is_indexed_table(before)).then_some(start)
}

pub(super) fn calls_age(tokens: &[Token]) -> bool {
    (0..tokens.len()).any(|at| {
        spells(&tokens[at], "age")
            && reads_time(tokens, at, "age")
            && start_of_call(tokens, at).is_some()
    })
}

pub(super) fn defines_age(tokens: &[Token]) -> bool {
    (1..tokens.len()).any(|at| {
        let is_definition =
            tokens[at].is("FUNCTION") && tokens[at - 1].is_any(&["CREATE", "REPLACE"]);
        let mut name = tokens[at..].iter().take_while(|token| !token.is("("));
        is_definition && name.any(|part| spells(part, "age"))
    })
}

/// Whether a word after `before` can only be an alias.
fn ends_expression(before: &[Token]) -> bool {
    let Some((last, rest)) = before.split_last() else {
        return false;
    };
    if !last.is(")") {
        return matches!(last.kind, Kind::Number | Kind::Text | Kind::Param);
    }
    let opener = sql::open_bracket(rest).and_then(|open| rest[..open].last());
    !opener.is_some_and(|word| word.is_any(&["ON", "OPERATOR", "WITH"]))
}

/// As in `CREATE INDEX by_years ON age (years)`.
fn is_indexed_table(before: &[Token]) -> bool {
    let mut words = before.iter().rev().take(7);
    words.next().is_some_and(|last| last.is("ON")) && words.any(|word| word.is("INDEX"))
}
