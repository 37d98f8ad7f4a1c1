//! What a statement may do, as far as its text and the schema's names tell.

use std::collections::BTreeSet;

use super::catalog::{Access, Catalog, Execution, Opaque};
use super::{Level, Link, Row, row};
use crate::error::Result;
use crate::sql::Token;
use crate::timeline::Params;

/// What a statement does to the rows and to its transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Verb {
    Read,
    /// It may write or lock, and does the same inside a transaction as outside one.
    Write,
    /// It may write or lock, and may commit on its way, as a procedure does.
    Call,
    Commit,
    #[default]
    Other,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Meaning {
    pub verb: Verb,
    /// It names a function or a view that may write or lock.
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
pub(crate) struct Routines {
    names: BTreeSet<String>,
    /// Those of them that are procedures which cannot commit.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    plain_procedures: BTreeSet<String>,
}

/// Only what takes a link does I/O.
pub(crate) trait Understand: Send + Sync {
    fn routines(&self, link: &mut Link) -> Result<Routines>;
    /// That of a new session's transactions.
    fn default_level(&self, link: &mut Link) -> Result<Level>;
    fn catalog(&self, link: &mut Link) -> Result<Catalog>;
    fn meaning(&self, sql: &str, routines: &Routines) -> Meaning;
    fn classify(&self, sql: &str, in_transaction: bool) -> StepKind;
    /// For a [`StepKind::Query`].
    fn access(&self, execution: &Execution, catalog: &Catalog) -> Result<Access, Opaque>;

    /// The tables in which a statement may lock rows. `None` is any.
    fn locked_tables(&self, sql: &str, catalog: &Catalog) -> Option<BTreeSet<u64>> {
        let execution = Execution {
            sql,
            params: &Params::default(),
            reply: None,
            was_woken: false,
            level: Level::default(),
            is_in_transaction: false,
        };
        if self.classify(sql, false) != StepKind::Query {
            return None;
        }
        let access = self.access(&execution, catalog).ok()?;
        Some(access.touched.locks().map(|own| own.table).collect())
    }
}

impl Verb {
    pub fn may_write(self) -> bool {
        matches!(self, Self::Write | Self::Call)
    }
}

impl Routines {
    /// Each row of `query` has a name, and whether it is that of a procedure which cannot commit.
    pub(super) fn read(link: &mut Link, query: &str) -> Result<Self> {
        let rows = link.query(query)?;
        let name = |row: &Row| row.text(0).to_lowercase();
        let plain = rows.iter().filter(|row| row::flag(row.text(1)));
        Ok(Self {
            names: rows.iter().map(name).collect(),
            plain_procedures: plain.map(name).collect(),
        })
    }

    pub(super) fn are_named_in(&self, tokens: &[Token]) -> bool {
        let mut names = tokens.iter().filter_map(Token::name);
        !self.names.is_empty() && names.any(|name| self.names.contains(&name.to_lowercase()))
    }

    #[cfg(feature = "postgres")]
    pub(super) fn is_plain_procedure(&self, name: &str) -> bool {
        self.plain_procedures.contains(&name.to_lowercase())
    }
}
