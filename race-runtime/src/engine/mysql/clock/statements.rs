//! The statements for which setting `timestamp` beforehand is wrong, or is not enough.

use super::sysdate;
use crate::engine::clock::Unmovable;
use crate::sql::{self, Kind, Token};

/// What tells about the statement before.
const DIAGNOSTICS: &[&str] = &["ROW_COUNT", "FOUND_ROWS", "warning_count", "error_count"];

/// The spellings of the time that need no bracket.
const KEYWORDS: &[&str] = &[
    "CURRENT_DATE",
    "CURRENT_TIME",
    "CURRENT_TIMESTAMP",
    "LOCALTIME",
    "LOCALTIMESTAMP",
    "UTC_DATE",
    "UTC_TIME",
    "UTC_TIMESTAMP",
];

/// Whether the first statement reads what the one before it has left in the session.
pub(super) fn asks_about_previous(tokens: &[Token]) -> bool {
    let Some(first) = sql::statements(tokens).first().copied() else {
        return false;
    };
    let asks = |at: usize| {
        let is_variable = || first[..at].iter().rev().take(3).any(|token| token.is("@"));
        first[at].is_any(DIAGNOSTICS) && (sql::reads(first, at + 1, &["("]) || is_variable())
    };
    let shows = |what: &&str| sql::reads(first, 0, &["SHOW", what]);
    first[0].is("GET")
        || ["WARNINGS", "ERRORS", "COUNT"].iter().any(shows)
        || !first[0].is("CREATE") && (0..first.len()).any(asks)
}

/// For a text that [`asks_about_previous`], whose session has not heard of the latest move.
pub(super) fn behind_the_clock(tokens: &[Token]) -> Option<Unmovable> {
    const TIMELESS: &[&str] = &["CAST", "COUNT", "IF", "IFNULL", "LAST_INSERT_ID", "SELECT"];
    let may_read_time = |statement: &&[Token]| {
        let calls_other = |pair: &[Token]| {
            let is_known = pair[0].is_any(DIAGNOSTICS) || pair[0].is_any(TIMELESS);
            pair[1].is("(") && pair[0].kind != Kind::Symbol && !is_known
        };
        !statement[0].is_any(&["SELECT", "SET", "SHOW", "GET", "DO"])
            || statement.windows(2).any(calls_other)
            || statement
                .iter()
                .any(|token| token.is_any(&["FROM", "timestamp"]) || token.is_any(KEYWORDS))
    };
    sql::statements(tokens).iter().any(may_read_time).then(|| {
        Unmovable::new(
            "it moved between a statement and one that asks for its row count or warnings, and \
             that may read the time too",
            "Move the `Clock` before or after the two.",
        )
    })
}

/// What setting the time once, before all the statements of a query or a procedure, gets wrong.
pub(super) fn within(tokens: &[Token]) -> Option<Unmovable> {
    returns_to_real_time(tokens).or_else(|| reads_after_sleep(tokens))
}

fn reads_after_sleep(tokens: &[Token]) -> Option<Unmovable> {
    const FUNCTIONS: &[&str] = &["NOW", "CURDATE", "CURTIME", "UNIX_TIMESTAMP"];
    let sleep = (0..tokens.len()).find(|at| sql::reads(tokens, *at, &["SLEEP", "("]))?;
    let has_loop = tokens
        .iter()
        .any(|token| token.is_any(&["WHILE", "UNTIL", "LOOP"]));
    let next = sleep + tokens[sleep..].iter().position(|token| token.is(";"))?;
    let later = if has_loop { tokens } else { &tokens[next..] };
    let reads = |token: &Token| token.is_any(FUNCTIONS) || token.is_any(KEYWORDS);
    later.iter().any(reads).then(|| {
        Unmovable::new(
            "the time is read after a SLEEP(), but stands still within one query or CALL",
            "Write SYSDATE() there, or send the statements one by one.",
        )
    })
}

/// Finds a `SET timestamp = DEFAULT` that other statements follow, with no chance to set it again.
fn returns_to_real_time(tokens: &[Token]) -> Option<Unmovable> {
    let resets = |at: usize| {
        let value = at + 2 + usize::from(sql::reads(tokens, at + 1, &[":"]));
        let is_variable = tokens[..at]
            .last()
            .is_some_and(|last| last.is_any(&["SET", "SESSION", "LOCAL", "@", "."]));
        let is_followed = || sql::seek(tokens, at, |token| token.is(";")) + 1 < tokens.len();
        let is_update = || {
            let mut statement = tokens[..at].iter().rev().take_while(|token| !token.is(";"));
            statement.any(|token| token.is_any(&["UPDATE", "INSERT", "REPLACE"]))
        };
        tokens[at].is("timestamp")
            && is_variable
            && sql::reads(tokens, value - 1, &["="])
            && tokens
                .get(value)
                .is_some_and(|value| value.is_any(&["DEFAULT", "0"]))
            && is_followed()
            && !is_update()
    };
    (0..tokens.len()).any(resets).then(|| {
        Unmovable::new(
            "`SET timestamp = DEFAULT` gives the statements after it the server's own time",
            "Send it as a query of its own.",
        )
    })
}

/// What a text leaves on the server that will read the server's own time.
pub(super) fn left_behind(tokens: &[Token]) -> Option<Unmovable> {
    for statement in sql::statements(tokens) {
        let in_code = match sysdate::defined_object(statement) {
            Some(object) if object.is("EVENT") => Some(event()),
            Some(object) if object.is("PROCEDURE") => within(statement),
            // The time stands still in a function or a trigger anyway.
            Some(_) => returns_to_real_time(statement),
            None => None,
        };
        if in_code.is_some() {
            return in_code;
        }
        let may_prepare = statement.iter().any(|token| token.is("PREPARE"))
            || sql::reads(statement, 0, &["SET", "@"]);
        if may_prepare && statement.iter().any(sysdate::is_in_string) {
            return Some(Unmovable::new(
                "SYSDATE() is in a string that may be for PREPARE",
                "Write NOW() there.",
            ));
        }
    }
    None
}

pub(super) fn event() -> Unmovable {
    Unmovable::new(
        "the event scheduler keeps the server's own time",
        "Drop or disable the event in the test's `schema`, and run its statements from the test.",
    )
}

/// `readers` name the tables, views and routines whose code calls SYSDATE.
pub(super) fn missed_while_running(tokens: &[Token], readers: &[String]) -> Option<Unmovable> {
    let statements = sql::statements(tokens);
    let is_reader = |token: &Token| readers.iter().any(|name| token.is_named(name));
    let what = if statements.len() > 1 {
        "a query of several statements"
    } else if statements.first()?[0].is("CALL") {
        "a CALL"
    } else if sysdate::is_called(tokens) || tokens.iter().any(is_reader) {
        "a statement that may call SYSDATE()"
    } else {
        return None;
    };
    Some(Unmovable::new(
        format!("it moved while the server was running {what}, which would not see that"),
        "Move the `Clock` before that is sent, or after it has ended.",
    ))
}
