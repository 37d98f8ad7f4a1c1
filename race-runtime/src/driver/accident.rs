//! Failures that say nothing about a race, told by the words that drivers and servers have for
//! them.

use std::collections::BTreeSet;

use crate::report::Story;
use crate::timeline::{Action, End, Note};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Accident {
    Decoding,
    Timeout,
}

/// Both the `Debug` and the `Display` form of each error, since anyhow prints the second.
const DECODING: &[&str] = &[
    // sqlx
    "ColumnDecode {",
    "ColumnNotFound(",
    "ColumnIndexOutOfBounds {",
    "Decode(",
    "error occurred while decoding",
    "no column found for name",
    "column index out of bounds",
    // tokio-postgres
    "kind: FromSql(",
    "kind: ToSql(",
    "kind: Column(",
    "kind: ColumnCount",
    "error deserializing column",
    "error serializing parameter",
    "error retrieving column",
    "invalid column `",
    "unexpected number of columns",
    // mysql and mysql_async
    "FromRowError",
    "FromValueError",
    "Couldn't convert",
    "Could not retrieve `",
    // diesel
    "DeserializationError(",
    "Error deserializing field",
];

const TIMEOUT: &[&str] = &[
    // tokio
    "Elapsed(())",
    "deadline has elapsed",
    // sqlx
    "PoolTimedOut",
    "pool timed out",
    // PostgreSQL
    "due to statement timeout",
    "due to lock timeout",
    "due to idle-in-transaction timeout",
    // MySQL
    "Lock wait timeout exceeded",
    "maximum statement execution time exceeded",
    // MariaDB
    "max_statement_time exceeded",
];

fn in_text(text: &str) -> Option<Accident> {
    let has_any = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    if has_any(DECODING) {
        Some(Accident::Decoding)
    } else if has_any(TIMEOUT) {
        Some(Accident::Timeout)
    } else {
        None
    }
}

pub(super) fn in_message(message: &str) -> Option<Accident> {
    // A bare `assert!` quotes its source, which may name an error that did not happen.
    in_text(
        message
            .split_once("panicked: assertion failed: ")
            .map_or(message, |(before, _)| before),
    )
}

/// Those in the server's errors and the tasks' results, which an assertion may fail on without
/// quoting them.
pub(super) fn in_story(story: &Story) -> BTreeSet<Accident> {
    let of_action = |action: &Action| match action {
        Action::Note(Note::Ended(End::Finished(result))) => in_text(result),
        Action::Statement {
            reply: Some(reply), ..
        }
        | Action::Answered(reply) => in_text(&reply.error.as_ref()?.message),
        Action::Statement { reply: None, .. } | Action::Note(_) => None,
    };
    story
        .timeline
        .events()
        .filter_map(|event| of_action(&event.action))
        .collect()
}
