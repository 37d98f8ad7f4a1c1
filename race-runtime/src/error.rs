//! What goes wrong in the harness itself, as opposed to in the test.

use std::{fmt, io};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A cause, and what to do about it.
#[derive(Debug, Clone)]
pub(crate) struct Error {
    pub kind: Kind,
    pub cause: String,
    pub fix: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Other,
    /// The connection broke, or could not be made.
    Lost,
    /// The server has no connection to spare.
    Full,
    /// Other tests may have disturbed the work, which is to be done again with the server to
    /// itself.
    Disturbed,
    Sql(Box<SqlError>),
}

/// An error that the server sent.
#[derive(Debug, Clone, Default)]
pub(crate) struct SqlError {
    pub state: String,
    /// MySQL's error number.
    #[cfg(feature = "mysql")]
    pub number: u16,
    pub message: String,
    /// The offending character of the query, counted from 1.
    pub position: Option<usize>,
    /// How many statements of the query had succeeded.
    pub completed: usize,
    /// The server chose this statement to end a deadlock.
    pub is_deadlock: bool,
    /// Its row has changed since the snapshot, and the server has no SQLSTATE of its own for that.
    pub is_stale_write: bool,
    /// The statement itself is at fault, whatever the data and whatever others have done.
    pub is_invalid_sql: bool,
}

impl SqlError {
    /// The transaction was aborted for what another one had done, and may be tried again.
    pub fn is_serialization_failure(&self) -> bool {
        self.state == "40001" || self.is_stale_write
    }
}

impl Error {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            kind: Kind::Other,
            cause: cause.into(),
            fix: None,
        }
    }

    pub fn protocol(what: &str) -> Self {
        Self::new(format!("the peer broke the wire protocol: {what}"))
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    pub fn kind(mut self, kind: Kind) -> Self {
        self.kind = kind;
        self
    }

    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.cause = format!("{doing}: {}", self.cause);
        self
    }

    pub fn sql(&self) -> Option<&SqlError> {
        match &self.kind {
            Kind::Sql(error) => Some(error),
            _ => None,
        }
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.kind, Kind::Lost)
    }

    /// Whether the work may succeed once no other test is running.
    pub fn needs_server_alone(&self) -> bool {
        matches!(self.kind, Kind::Full | Kind::Disturbed)
    }

    pub fn is_full(&self) -> bool {
        matches!(self.kind, Kind::Full)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string()).kind(Kind::Lost)
    }
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        Self::new(format!("{} ({})", error.message, error.state)).kind(Kind::Sql(Box::new(error)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        match &self.fix {
            Some(fix) => write!(f, "\n\n{fix}"),
            None => Ok(()),
        }
    }
}
