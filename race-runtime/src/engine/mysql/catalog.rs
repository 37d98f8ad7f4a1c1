//! Which tables a MySQL statement reaches, by its text and the catalog.

use super::flavor::Flavor;
use super::scope::LOCK_FUNCTIONS;
use super::{My, SYNTAX};
use crate::engine::catalog::advisory::LoneCall;
use crate::engine::catalog::{Access, Catalog, Execution, Opaque, Queueing, Reading, Snapshot};
use crate::engine::row_stop::StopRows;
use crate::engine::{Link, Routines, Understand, Verb};
use crate::error::Result;
use crate::search::Target;
use crate::sql::Token;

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

/// Older releases of MariaDB lack the variable.
const CHECKS_SNAPSHOTS: &str = "
    SHOW GLOBAL VARIABLES WHERE Variable_name = 'innodb_snapshot_isolation' AND Value = 'ON'";

pub(super) fn read(link: &mut Link) -> Result<Catalog> {
    let flavor = Flavor::of(link);
    let mut catalog = Catalog::read(link, &flavor.translate(include_str!("catalog.sql")))?;
    catalog.checks_snapshots = flavor.is_mariadb() && !link.query(CHECKS_SNAPSHOTS)?.is_empty();
    Ok(catalog)
}

pub(super) fn is_of_the_server(token: &Token) -> bool {
    let is_it = |name: &str| {
        OF_THE_SERVER
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    };
    token.name().is_some_and(is_it)
}

pub(super) fn is_lock_function(token: &Token) -> bool {
    token.is_any(LOCK_FUNCTIONS) || token.is("RELEASE_ALL_LOCKS")
}

pub(super) fn access(execution: &Execution, catalog: &Catalog) -> Result<Access, Opaque> {
    let tokens = SYNTAX.tokens(execution.sql);
    let has_any = |words: &[&str]| tokens.iter().any(|token| token.is_any(words));
    if tokens.iter().any(is_of_the_server) {
        return Err("it reads the server's own state");
    }
    let verb = My.meaning(execution.sql, &Routines::default()).verb;
    let written = My.written_tables(execution.sql);
    if written.is_empty() && !has_any(&["SELECT", "TABLE", "VALUES"]) {
        return Err("it may write a table that it does not name");
    }
    // An aggregate gives a row even if the table has none.
    let has_found_row =
        execution.count() > Some(0) && !(written.is_empty() && has_any(&["(", "UNION"]));
    // A lock on a row that is not there is on a gap. So is that of an insert which had to wait.
    let shares_reads = execution.may_be_serializable() && execution.is_in_transaction;
    let keeps_to_row = if verb == Verb::Read && !shares_reads {
        true
    } else if tokens[0].is("INSERT") {
        has_found_row && !execution.was_woken
    } else {
        has_found_row || execution.reply.is_none()
    };
    let call = LoneCall::parse(&tokens, is_lock_function);
    let key = call
        .as_ref()
        .and_then(|own| own.lock_by_name(execution.params));
    let uses_advisory_lock = tokens.iter().any(is_lock_function);
    let touched = catalog.touched(&Reading {
        tokens: &tokens,
        params: execution.params,
        verb,
        written,
        // A write locks what it reads, above READ COMMITTED.
        locks_reads: verb != Verb::Read,
        shares_reads,
        advisory_lock: uses_advisory_lock.then(|| key.unwrap_or(Target::ADVISORY_LOCKS)),
        keeps_to_row,
        // A lock through a secondary index may take the gap before its entry too.
        trusts_any_key: verb == Verb::Read && !shares_reads,
    })?;
    // The server may answer a query without reading, and then takes no snapshot.
    let snapshot = if verb == Verb::Read && has_found_row && !touched.read.is_empty() {
        Snapshot::Yes
    } else if verb == Verb::Read
        || catalog.checks_snapshots
        || has_any(&["SELECT", "TABLE"])
        || touched.read.len() > 1
    {
        Snapshot::Maybe
    } else {
        Snapshot::No
    };
    // A read that locks sees the latest commits at any level.
    let queueing = if execution.may_be_serializable() {
        Queueing::Other
    } else if call.is_some_and(|own| own.function == "get_lock") {
        Queueing::Sole(Target::ADVISORY_LOCKS)
    } else if catalog.checks_snapshots {
        Queueing::Other
    } else {
        Queueing::on_row(&tokens, &touched)
    };
    Ok(Access {
        touched,
        snapshot,
        queueing,
    })
}
