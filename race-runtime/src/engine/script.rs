//! A file's SQL, and the place in it that the server objected to.

use sqlx::migrate::Migration;

use super::Scope;
use crate::error::Error;
use crate::sql::{self, Kind, Syntax, Token};

pub(crate) struct Script<'a> {
    pub(super) sql: &'a str,
    /// A migration of sqlx's is recorded as sqlx records it.
    pub(super) record: Option<Record<'a>>,
    pub(super) framing: Framing,
    /// The other databases of the server, which the script must not reach.
    pub(super) scope: &'a Scope,
}

/// A row for sqlx's table of applied migrations.
pub(super) struct Record<'a> {
    pub migration: &'a Migration,
    pub table: &'a str,
}

/// How a script's statements are grouped into transactions.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Framing {
    /// As one query, with no BEGIN.
    AsWritten,
    Transaction,
    /// One by one if it has a statement that the server refuses in a transaction.
    TransactionWhereAllowed,
    /// Each statement by itself.
    OneByOne,
}

/// An error, and the byte of the script that it is about, if that is known.
pub(crate) struct ScriptError {
    pub at: Option<usize>,
    pub error: Error,
}

impl ScriptError {
    pub(super) fn at(byte: usize, error: Error) -> Self {
        Self {
            at: Some(byte),
            error,
        }
    }

    /// For an error in a part of the script that starts at byte `start`.
    pub(super) fn offset(self, start: usize) -> Self {
        Self {
            at: self.at.map(|at| start + at),
            ..self
        }
    }
}

impl From<Error> for ScriptError {
    fn from(error: Error) -> Self {
        Self { at: None, error }
    }
}

impl<'a> Script<'a> {
    /// A script that goes to the server as it is written.
    pub fn new(sql: &'a str, scope: &'a Scope) -> Self {
        Self {
            sql,
            record: None,
            framing: Framing::AsWritten,
            scope,
        }
    }

    pub fn recorded(self, migration: &'a Migration, table: &'a str) -> Self {
        Self {
            record: Some(Record { migration, table }),
            ..self
        }
    }

    pub fn framed(self, framing: Framing) -> Self {
        Self { framing, ..self }
    }

    /// Whether `sql` may leave something in its session that a later script relies on, such as a
    /// search path. A needless yes only makes a build slower.
    pub fn may_change_session(sql: &str, syntax: Syntax) -> bool {
        // What a dump sets is undone after it.
        if sql.contains("set_config('search_path', '', false)") {
            return false;
        }
        // A function's body or a DO block. What is set for a database or a role reaches only new
        // sessions.
        let sets_in_code = |token: &Token| {
            let text = token.text.to_ascii_lowercase();
            let sets_defaults = text.contains("alter database") || text.contains("alter role");
            token.kind == Kind::Text
                && !sets_defaults
                && (text.contains("search_path") || text.contains("set_config"))
        };
        let lasts = |setting: &Token| {
            !setting.is_any(&[
                "LOCAL",
                "CONSTRAINTS",
                "TRANSACTION",
                "lock_timeout",
                "statement_timeout",
            ])
        };
        let changes_session = |statement: &&[Token]| match statement {
            [first, setting, ..] if first.is("SET") => lasts(setting),
            [first, ..] if first.is_any(&["PREPARE", "LOAD"]) => true,
            _ => statement.iter().any(|token| {
                token.is_any(&["set_config", "TEMP", "TEMPORARY", "pg_temp"]) || sets_in_code(token)
            }),
        };
        sql::statements(&syntax.tokens(sql))
            .iter()
            .any(changes_session)
    }
}

/// The byte of `chunk` that `error` is about: its position if it has one, or else the start of its
/// statement.
pub(super) fn locate(chunk: &str, syntax: Syntax, error: &Error) -> Option<usize> {
    let error = error.sql()?;
    match error.position {
        Some(position) => Some(
            chunk
                .char_indices()
                .nth(position.saturating_sub(1))
                .map_or(chunk.trim_end().len(), |(at, _)| at),
        ),
        None => sql::statements(&syntax.tokens(chunk))
            .get(error.completed)
            .map(|statement| statement[0].start),
    }
}

/// Where the line after byte `at` starts.
pub(super) fn next_line(text: &str, at: usize) -> usize {
    text[at..].find('\n').map_or(text.len(), |end| at + end + 1)
}

pub(super) fn left_open() -> Error {
    Error::new("it ends inside a transaction, so its changes would be lost")
        .fix("End it with COMMIT.")
}

/// Refuses a text that would be misread.
pub(super) fn check_text(text: &str) -> Result<(), ScriptError> {
    // UTF-16 with no byte-order mark is valid UTF-8, with a zero in every other byte.
    if let Some(at) = text.find('\0') {
        let error = Error::new("it holds a zero byte, as UTF-16 and archives do");
        return Err(ScriptError::at(
            at,
            error.fix("Save it as plain SQL, in UTF-8."),
        ));
    }
    // A comment, a DELIMITER or a COPY would silently take the rest of the file.
    if text.contains('\r') && !text.contains('\n') {
        return Err(Error::new("its lines end in CR alone")
            .fix("Save it with LF or CRLF line endings.")
            .into());
    }
    Ok(())
}
