//! Which tables a PostgreSQL statement reaches, by its text and the catalog.

use super::transactions::Reads;
use super::{Pg, SYNTAX};
use crate::engine::catalog::advisory::LoneCall;
use crate::engine::catalog::{Access, Catalog, Execution, Opaque, Queueing, Reading, Snapshot};
use crate::engine::row_stop::StopRows;
use crate::engine::{Level, Link, Routines, Understand};
use crate::error::Result;
use crate::search::Target;
use crate::sql::{self, Kind, Token};

/// These show who has locked or written a row, and where it lies.
const SYSTEM_COLUMNS: &[&str] = &["xmin", "xmax", "cmin", "cmax", "ctid"];

const WAITING_CALLS: &[&str] = &["pg_advisory_lock", "pg_advisory_xact_lock"];

pub(super) fn read(link: &mut Link) -> Result<Catalog> {
    let mut catalog = Catalog::read(link, include_str!("catalog.sql"))?;
    if Reads::of_schema(link)? != Reads::Nothing {
        catalog.make_opaque();
    }
    Ok(catalog)
}

fn is_advisory_lock(token: &Token) -> bool {
    let name = token.text.to_ascii_lowercase();
    name.starts_with("pg_") && name.contains("_advisory_")
}

pub(super) fn is_of_the_server(token: &Token) -> bool {
    let name = token.name().unwrap_or_default().to_ascii_lowercase();
    name.starts_with("pg_") && !matches!(&*name, "pg_catalog" | "pg_sleep")
        || name == "information_schema"
        || SYSTEM_COLUMNS.contains(&&*name)
}

pub(super) fn access(execution: &Execution, catalog: &Catalog) -> Result<Access, Opaque> {
    let mut tokens = SYNTAX.tokens(execution.sql);
    let call = LoneCall::parse(&tokens, is_advisory_lock);
    let key = call
        .as_ref()
        .and_then(|own| own.lock_by_numbers(execution.params));
    let only_waits = call.is_some_and(|own| WAITING_CALLS.contains(&&*own.function));
    let mut uses_advisory_lock = false;
    let mut shares_advisory_lock = false;
    for token in tokens.iter_mut().filter(|token| is_advisory_lock(token)) {
        uses_advisory_lock = true;
        shares_advisory_lock |= token.text.to_ascii_lowercase().ends_with("_shared");
        // What it does is known, so it is no name to look up.
        token.kind = Kind::Symbol;
    }
    if tokens.iter().any(is_of_the_server) {
        return Err("it reads the server's own state");
    }
    let written = Pg.written_tables(execution.sql);
    let is_locking_clause = |at: usize| {
        sql::reads(&tokens, at, &["FOR"])
            && tokens
                .get(at + 1)
                .is_some_and(|next| next.is_any(&["UPDATE", "SHARE", "NO", "KEY"]))
    };
    let locks_reads = (0..tokens.len()).any(is_locking_clause);
    let verb = Pg.meaning(execution.sql, &Routines::default()).verb;
    let makes_table = tokens.iter().any(|token| token.is("INTO")) && written.is_empty();
    if makes_table || verb.may_write() && written.is_empty() && !locks_reads && !uses_advisory_lock
    {
        return Err("it may write a table that it does not name");
    }
    let mut touched = catalog.touched(&Reading {
        tokens: &tokens,
        params: execution.params,
        verb,
        written,
        locks_reads,
        shares_reads: false,
        advisory_lock: uses_advisory_lock.then(|| key.unwrap_or(Target::ADVISORY_LOCKS)),
        keeps_to_row: true,
        trusts_any_key: true,
    })?;
    if execution.may_be_serializable() {
        touched.locked.insert(Target::SERIALIZATION);
    }
    // At a stricter level, a statement takes its snapshot before it waits.
    let queueing = if shares_advisory_lock {
        Queueing::SharedAdvisory
    } else if execution.level > Level::ReadCommitted {
        Queueing::Other
    } else if only_waits {
        Queueing::Sole(Target::ADVISORY_LOCKS)
    } else {
        Queueing::on_row(&tokens, &touched)
    };
    Ok(Access {
        touched,
        snapshot: Snapshot::Yes,
        queueing,
    })
}
