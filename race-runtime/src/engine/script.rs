//! Finding the place in a script that the server objected to.

use crate::error::Error;
use crate::sql::{self, Syntax};

/// The byte of `chunk` that `error` is about: its position if it has one, or else the start of its statement.
pub(super) fn locate(chunk: &str, syntax: Syntax, error: &Error) -> Option<usize> {
    let error = error.sql()?;
    match error.position {
        Some(position) => {
            Some(chunk.char_indices().nth(position.saturating_sub(1)).map_or(chunk.trim_end().len(), |(at, _)| at))
        }
        None => sql::statements(&syntax.tokens(chunk)).get(error.completed).map(|statement| statement[0].start),
    }
}

/// Where the line after byte `at` starts.
pub(super) fn next_line(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |end| at + end + 1)
}

pub(super) fn left_open() -> Error {
    Error::new("it ends inside a transaction, so its changes would be lost").fix("End it with COMMIT.")
}

/// UTF-16 with no byte-order mark is valid UTF-8, with a zero in every other byte.
pub(super) fn check_text(text: &str) -> Result<(), (Option<usize>, Error)> {
    let Some(at) = text.find('\0') else { return Ok(()) };
    Err((
        Some(at),
        Error::new("it holds a zero byte, as UTF-16 and archives do").fix("Save it as plain SQL, in UTF-8."),
    ))
}
