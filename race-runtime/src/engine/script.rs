//! A file's SQL, and the place in it that the server objected to.

use super::Fence;
use crate::error::Error;
use crate::sql::{self, Syntax};

pub(crate) struct Script<'a> {
    pub sql: &'a str,
    /// A migration is recorded as sqlx records it, in the table with this name.
    pub migration: Option<(&'a sqlx::migrate::Migration, &'a str)>,
    /// The other databases of the server, which the script must not reach.
    pub fence: &'a Fence,
}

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

/// Refuses a text that would be misread.
pub(super) fn check_text(text: &str) -> Result<(), (Option<usize>, Error)> {
    // UTF-16 with no byte-order mark is valid UTF-8, with a zero in every other byte.
    if let Some(at) = text.find('\0') {
        let error = Error::new("it holds a zero byte, as UTF-16 and archives do");
        return Err((Some(at), error.fix("Save it as plain SQL, in UTF-8.")));
    }
    // A comment, a DELIMITER or a COPY would silently take the rest of the file.
    if text.contains('\r') && !text.contains('\n') {
        return Err((None, Error::new("its lines end in CR alone").fix("Save it with LF or CRLF line endings.")));
    }
    Ok(())
}
