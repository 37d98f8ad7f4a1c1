//! Rewrites SYSDATE, the one function that ignores the session's `timestamp`.

use super::OFFSET;
use crate::engine::mysql::{SYNTAX, identifier};
use crate::sql::{self, Edits, Kind, Token};

/// What may stand between SELECT and its first column.
const MODIFIERS: &[&str] = &[
    "ALL",
    "DISTINCT",
    "DISTINCTROW",
    "HIGH_PRIORITY",
    "STRAIGHT_JOIN",
    "SQL_BIG_RESULT",
    "SQL_BUFFER_RESULT",
    "SQL_CALC_FOUND_ROWS",
    "SQL_NO_CACHE",
    "SQL_SMALL_RESULT",
];

const AFTER_COLUMN: &[&str] = &[
    ",",
    ";",
    "EXCEPT",
    "FOR",
    "FROM",
    "GROUP",
    "HAVING",
    "INTERSECT",
    "INTO",
    "LIMIT",
    "LOCK",
    "ON",
    "ORDER",
    "UNION",
    "WHERE",
    "WINDOW",
    "WITH",
];

/// Words that an operand follows, and no alias.
const OPERATORS: &[&str] = &[
    "AND",
    "BETWEEN",
    "BINARY",
    "COLLATE",
    "DATE",
    "DIV",
    "ESCAPE",
    "IS",
    "LIKE",
    "MOD",
    "NOT",
    "OR",
    "OVER",
    "REGEXP",
    "RLIKE",
    "TIME",
    "TIMESTAMP",
    "XOR",
];

const UNITS: &[&str] = &[
    "MICROSECOND",
    "SECOND",
    "MINUTE",
    "HOUR",
    "DAY",
    "WEEK",
    "MONTH",
    "QUARTER",
    "YEAR",
];

/// The longest name of a column in a result, and in a view or a subquery.
const MAX_RESULT_NAME: usize = 255;
const MAX_STORED_NAME: usize = 64;

/// If a call starts at `at`: its tokens, and its digits of precision.
fn call_at<'t, 'a>(tokens: &'t [Token<'a>], at: usize) -> Option<(&'t [Token<'a>], &'a str)> {
    let is_own = tokens[..at]
        .last()
        .is_some_and(|last| last.is_any(&[".", "FUNCTION", "PROCEDURE", "CALL", "INTO"]));
    if is_own || !sql::reads(tokens, at, &["SYSDATE", "("]) {
        return None;
    }
    match &tokens[at + 2..] {
        [close, ..] if close.is(")") => Some((&tokens[at..at + 3], "0")),
        [digits, close, ..] if digits.kind == Kind::Number && close.is(")") => {
            Some((&tokens[at..at + 4], digits.text))
        }
        _ => None,
    }
}

pub(super) fn is_called(tokens: &[Token]) -> bool {
    (0..tokens.len()).any(|at| call_at(tokens, at).is_some())
}

pub(super) fn is_in_string(token: &Token) -> bool {
    token.kind == Kind::Text && is_called(&SYNTAX.tokens(&token.text[1..]))
}

/// The word that says what a CREATE or an ALTER is about.
pub(super) fn defined_object<'t, 'a>(statement: &'t [Token<'a>]) -> Option<&'t Token<'a>> {
    const OBJECTS: &[&str] = &[
        "TABLE",
        "VIEW",
        "INDEX",
        "FUNCTION",
        "PROCEDURE",
        "TRIGGER",
        "EVENT",
    ];
    let is_definition = statement[0].is_any(&["CREATE", "ALTER"]);
    let object = statement.iter().find(|token| token.is_any(OBJECTS));
    object.filter(|_| is_definition)
}

pub(super) fn rewrite(sql: &str, tokens: &[Token]) -> Option<String> {
    if !is_called(tokens) {
        return None;
    }
    let mut edits = Edits::default();
    for statement in sql::statements(tokens) {
        let object = defined_object(statement);
        let forbids_variables = object.is_some_and(|object| object.is_any(&["TABLE", "VIEW"]));
        for at in 0..statement.len() {
            if statement[at].is("SELECT") {
                keep_column_names(sql, statement, at, &mut edits);
            }
            let Some((call, digits)) = call_at(statement, at) else {
                continue;
            };
            let is_default = at >= 2 && sql::reads(statement, at - 2, &["DEFAULT", "("]);
            if forbids_variables || is_default {
                edits.replace(call, &format!("NOW({digits})"));
            } else {
                edits.replace(call, &moved(digits));
            }
        }
    }
    edits.apply(sql)
}

/// The outer IFNULL makes it NOT NULL, as the function's own result is.
fn moved(digits: &str) -> String {
    let offset = format!("CAST(IFNULL({OFFSET}, 0) AS DECIMAL(20, 6))");
    let seconds = format!("TRUNCATE(UNIX_TIMESTAMP(SYSDATE(6)) + {offset}, {digits})");
    format!("IFNULL(CAST(FROM_UNIXTIME({seconds}) AS DATETIME({digits})), NOW({digits}))")
}

/// MySQL names a result column after its text, so one that is rewritten needs an alias.
fn keep_column_names(sql: &str, statement: &[Token], select: usize, edits: &mut Edits) {
    let is_result = !statement[0].is_any(&["CREATE", "ALTER"])
        && (statement[0].is("(") || sql::open_bracket(&statement[..select]).is_none());
    let longest = if is_result {
        MAX_RESULT_NAME
    } else {
        MAX_STORED_NAME
    };
    let mut start = sql::seek(statement, select + 1, |token| !token.is_any(MODIFIERS));
    loop {
        let end = sql::seek(statement, start, |token| token.is_any(AFTER_COLUMN));
        let column = &statement[start..end];
        if is_called(column) && !has_alias(column) {
            let last = column[column.len() - 1].end();
            let name = &sql[column[0].start..last];
            if name.chars().count() <= longest {
                edits.insert(last, format!(" AS {} ", identifier(name)));
            }
        }
        if !sql::reads(statement, end, &[","]) {
            return;
        }
        start = end + 1;
    }
}

fn has_alias(column: &[Token]) -> bool {
    let [rest @ .., previous, last] = column else {
        return false;
    };
    if previous.is("AS") {
        return true;
    }
    let is_unit = |token: &Token| {
        let mut parts = token.text.split('_');
        parts.all(|part| UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(part)))
    };
    let ends_interval =
        is_unit(last) && !is_unit(previous) && rest.iter().any(|token| token.is("INTERVAL"));
    let is_name = matches!(last.kind, Kind::Word | Kind::Quoted | Kind::Text);
    let follows_operand = match previous.kind {
        Kind::Symbol => previous.is(")"),
        Kind::Word => !previous.is_any(OPERATORS) && !previous.text.starts_with('_'),
        Kind::Text => last.kind != Kind::Text,
        Kind::Quoted | Kind::Number | Kind::Param => true,
    };
    is_name && follows_operand && !ends_interval && !last.is("END")
}
