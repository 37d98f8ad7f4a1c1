//! A file's SQL, and the place in it that the server objected to.

use sqlx::migrate::Migration;

use super::Scope;
use crate::error::Error;
use crate::sql::{self, Kind, Syntax, Token};

pub(crate) struct Script<'a> {
    pub(super) sql: &'a str,
    /// A migration of sqlx's is recorded as sqlx records it, in the table with this name.
    pub(super) record: Option<(&'a Migration, &'a str)>,
    pub(super) framing: Framing,
    /// The other databases of the server, which the script must not reach.
    pub(super) scope: &'a Scope,
}

/// How a script's statements are grouped into transactions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    AsWritten,
    Transaction,
    TransactionWhereAllowed,
    OneByOne,
}

impl<'a> Script<'a> {
    /// A script that goes to the server as it is written.
    pub fn new(sql: &'a str, scope: &'a Scope) -> Self {
        Self { sql, record: None, framing: Framing::AsWritten, scope }
    }

    pub fn recorded(self, migration: &'a Migration, table: &'a str) -> Self {
        Self { record: Some((migration, table)), ..self }
    }

    pub fn in_transaction(self) -> Self {
        Self { framing: Framing::Transaction, ..self }
    }

    /// One by one, if it has a statement that cannot run in a transaction.
    pub fn in_transaction_where_allowed(self) -> Self {
        Self { framing: Framing::TransactionWhereAllowed, ..self }
    }

    pub fn one_by_one(self) -> Self {
        Self { framing: Framing::OneByOne, ..self }
    }

    /// Whether `sql` may leave something in its session that a later script relies on, such as a search path.
    /// A needless yes only makes a build slower.
    pub fn may_change_session(sql: &str, syntax: Syntax) -> bool {
        // What a dump sets is undone after it.
        if sql.contains("set_config('search_path', '', false)") {
            return false;
        }
        // A function's body or a DO block. What is set for a database or a role reaches only new sessions.
        let sets_in_code = |token: &Token| {
            let text = token.text.to_ascii_lowercase();
            let sets_defaults = text.contains("alter database") || text.contains("alter role");
            token.kind == Kind::Text && !sets_defaults && (text.contains("search_path") || text.contains("set_config"))
        };
        let lasts = |setting: &Token| {
            !setting.is_any(&["LOCAL", "CONSTRAINTS", "TRANSACTION", "lock_timeout", "statement_timeout"])
        };
        let changes_session = |statement: &&[Token]| match statement {
            [first, setting, ..] if first.is("SET") => lasts(setting),
            [first, ..] if first.is_any(&["PREPARE", "LOAD"]) => true,
            _ => statement
                .iter()
                .any(|token| token.is_any(&["set_config", "TEMP", "TEMPORARY", "pg_temp"]) || sets_in_code(token)),
        };
        sql::statements(&syntax.tokens(sql)).iter().any(changes_session)
    }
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
