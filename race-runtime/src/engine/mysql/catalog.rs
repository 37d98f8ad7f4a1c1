//! Which tables a MySQL statement reaches, by its text and the catalog.

use super::scope::LOCK_FUNCTIONS;
use super::{My, SYNTAX};
use crate::engine::catalog::{Access, Catalog, Execution, Opaque, Reading, Snapshot};
use crate::engine::row_stop::StopRows;
use crate::engine::{Link, Routines, Understand, Verb};
use crate::error::Result;

const OF_THE_SERVER: &[&str] = &[
    "information_schema",
    "performance_schema",
    "sys",
    "mysql",
    "UUID_SHORT",
    "OUTFILE",
    "DUMPFILE",
    "LOAD_FILE",
];

pub(super) fn read(link: &mut Link) -> Result<Catalog> {
    Catalog::read(link, include_str!("catalog.sql"))
}

pub(super) fn access(execution: &Execution, catalog: &Catalog) -> Result<Access, Opaque> {
    let tokens = SYNTAX.tokens(execution.sql);
    let has_any = |words: &[&str]| tokens.iter().any(|token| token.is_any(words));
    let mut names = tokens.iter().filter_map(|token| token.name());
    if names.any(|name| {
        OF_THE_SERVER
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    }) {
        return Err("it reads the server's own state");
    }
    let verb = My.meaning(execution.sql, &Routines::default()).verb;
    let written = My.written_tables(execution.sql);
    if written.is_empty() && !has_any(&["SELECT", "TABLE", "VALUES"]) {
        return Err("it may write a table that it does not name");
    }
    let reply = execution.reply.filter(|reply| reply.error.is_none());
    let count = reply.and_then(|reply| reply.changed.or(reply.rows));
    // An aggregate gives a row even if the table has none.
    let has_found_row = count > Some(0) && !(written.is_empty() && has_any(&["(", "UNION"]));
    // A lock on a row that is not there is on a gap. So is that of an insert which had to wait.
    let keeps_to_row = if verb == Verb::Read {
        true
    } else if tokens[0].is("INSERT") {
        has_found_row && !execution.was_woken
    } else {
        has_found_row || execution.reply.is_none()
    };
    let touched = catalog.touched(&Reading {
        tokens: &tokens,
        params: execution.params,
        verb,
        written,
        // A write locks what it reads, above READ COMMITTED.
        locks_reads: verb != Verb::Read,
        uses_advisory_lock: has_any(LOCK_FUNCTIONS) || has_any(&["RELEASE_ALL_LOCKS"]),
        keeps_to_row,
    })?;
    // The server may answer a query without reading, and then takes no snapshot.
    let snapshot = if verb == Verb::Read && has_found_row && !touched.read.is_empty() {
        Snapshot::Yes
    } else if verb == Verb::Read || has_any(&["SELECT", "TABLE"]) || touched.read.len() > 1 {
        Snapshot::Maybe
    } else {
        Snapshot::No
    };
    Ok(Access { touched, snapshot })
}
