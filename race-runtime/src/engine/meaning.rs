//! What a statement may do, as far as its text and the schema's names tell.

use std::collections::BTreeSet;

use super::Link;
use super::catalog::{Access, Catalog, Execution, Opaque};
use crate::error::Result;
use crate::sql::Token;

/// What a statement does to the rows and to its transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Verb {
    Read,
    /// It may write or lock, and does the same inside a transaction as outside one.
    Write,
    /// It may write or lock, and may commit by itself, as a procedure does.
    Call,
    Commit,
    #[default]
    Other,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Meaning {
    pub verb: Verb,
    /// It names a routine, so it may reach any table.
    pub calls_routine: bool,
    /// It may take a lock that outlasts its transaction.
    pub may_lock_session: bool,
    /// It asks about the statement before it, and a COMMIT in between would change the answer.
    pub reads_diagnostics: bool,
}

/// What a statement's text says about its footprint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepKind {
    /// It does nothing that another connection could notice.
    Private,
    /// One query or write.
    Query,
    /// It ends its transaction, and does no more.
    Ending,
    /// It rolls back to a savepoint.
    Undoing,
    /// It may do anything.
    Other,
    /// After it, the footprints of other steps cannot be trusted either.
    HidesFootprints,
}

/// The names, in lower case, of the functions and views through which a query may write or lock.
#[derive(Clone, Default)]
pub(crate) struct Routines(BTreeSet<String>);

/// Only what takes a link does I/O.
pub(crate) trait Understand: Send + Sync {
    fn routines(&self, link: &mut Link) -> Result<Routines>;
    fn catalog(&self, link: &mut Link) -> Result<Catalog>;
    fn meaning(&self, sql: &str, routines: &Routines) -> Meaning;
    fn classify(&self, sql: &str, in_transaction: bool) -> StepKind;
    /// For a [`StepKind::Query`].
    fn access(&self, execution: &Execution, catalog: &Catalog) -> Result<Access, Opaque>;
}

impl Verb {
    pub fn may_write(self) -> bool {
        matches!(self, Self::Write | Self::Call)
    }
}

impl Routines {
    /// `query` gives one name in each row.
    pub(super) fn read(link: &mut Link, query: &str) -> Result<Self> {
        let rows = link.query(query)?;
        let names = rows.iter().map(|row| row.text(0).to_lowercase());
        Ok(Self(names.collect()))
    }

    pub(super) fn are_named_in(&self, tokens: &[Token]) -> bool {
        let mut names = tokens.iter().filter_map(Token::name);
        !self.0.is_empty() && names.any(|name| self.0.contains(&name.to_lowercase()))
    }
}
