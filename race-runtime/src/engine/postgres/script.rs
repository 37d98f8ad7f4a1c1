//! Running migrations and fixtures, including what pg_dump writes.

use std::ops::Range;

use sqlx::migrate::Migration;

use super::codes::sqlstate;
use super::message::IN_COPY;
use super::query::receive;
use super::{SYNTAX, literal};
use crate::engine::script::{
    Framing, Record, ScriptError, check_text, left_open, locate, next_line,
};
use crate::engine::{Link, Script};
use crate::error::{Error, Result, SqlError};
use crate::sql::{self, Token};

/// SQL that goes to the server in one piece, and the rows for the COPY that ends it.
struct Chunk {
    sql: Range<usize>,
    rows: Range<usize>,
}

pub(super) fn run(link: &mut Link, script: &Script) -> Result<(), ScriptError> {
    let mut chunks = chunks(script.sql)?;
    let framing = match script.framing {
        Framing::TransactionWhereAllowed if allows_transaction(script.sql, &chunks) => {
            Framing::Transaction
        }
        Framing::TransactionWhereAllowed => Framing::OneByOne,
        other => other,
    };
    if framing == Framing::OneByOne {
        chunks = chunks
            .into_iter()
            .flat_map(|chunk| split(script.sql, chunk))
            .collect();
    }
    // The migration itself may read or empty the table.
    if let Some(Record { table, .. }) = script.record {
        find_or_create_history(link, table)?;
    }
    if framing == Framing::Transaction {
        link.execute("BEGIN")?;
    }
    let mut in_transaction = false;
    for Chunk { sql, rows } in chunks {
        let text = &script.sql[sql.clone()];
        link.dialect.send(link, text);
        let data = &script.sql[rows.clone()];
        let located = |error| {
            let in_data = bad_row(data, &error).map(|at| rows.start + at);
            let at = in_data.or_else(|| locate(text, SYNTAX, &error).map(|at| sql.start + at));
            ScriptError {
                at,
                error: explained(error),
            }
        };
        in_transaction = receive(link, data.as_bytes())
            .map_err(located)?
            .in_transaction;
    }
    if framing == Framing::Transaction {
        link.execute("COMMIT")?;
    } else if in_transaction {
        return Err(left_open().into());
    }
    let was_dump = link.row("SELECT pg_catalog.current_setting('search_path') IN ('', '\"\"')")?;
    if was_dump.flag(0) {
        link.execute("RESET ALL")?;
    }
    if let Some(Record { migration, table }) = script.record {
        record(link, migration, table)?;
    }
    Ok(())
}

/// The full name of sqlx's table. A migration may have taken it off the search path, or put another
/// schema first.
fn find_or_create_history(link: &mut Link, table: &str) -> Result<String> {
    let find = format!(
        "SELECT pg_catalog.format('%s.%I', relnamespace::pg_catalog.regnamespace, relname)
           FROM pg_catalog.pg_class WHERE oid = pg_catalog.to_regclass({})",
        literal(table)
    );
    if let Some(found) = link
        .query(&format!("{find}; SET LOCAL search_path TO DEFAULT; {find}"))?
        .first()
    {
        return Ok(found.text(0).into());
    }
    link.execute(&format!(
        "CREATE TABLE {table} (version BIGINT PRIMARY KEY, description TEXT NOT NULL, \
         installed_on TIMESTAMPTZ NOT NULL DEFAULT now(), success BOOLEAN NOT NULL, \
         checksum BYTEA NOT NULL, execution_time BIGINT NOT NULL)"
    ))?;
    Ok(table.into())
}

fn record(link: &mut Link, migration: &Migration, table: &str) -> Result<()> {
    let table = find_or_create_history(link, table)?;
    link.execute(&format!(
        "INSERT INTO {table} (version, description, success, checksum, execution_time)
         VALUES ({}, {}, true, decode('{}', 'hex'), 0)",
        migration.version,
        literal(&migration.description),
        hex::encode(&migration.checksum),
    ))
}

/// A lone statement needs none, and may be a block or a procedure that commits.
fn allows_transaction(text: &str, chunks: &[Chunk]) -> bool {
    let is_refused = |statement: &&[Token]| {
        let is_concurrent =
            statement.iter().any(|token| token.is("CONCURRENTLY")) && !statement[0].is("REFRESH");
        is_concurrent || statement[0].is_any(&["VACUUM", "REINDEX", "CLUSTER"])
    };
    let mut count = 0;
    for chunk in chunks {
        let tokens = SYNTAX.tokens(&text[chunk.sql.clone()]);
        let statements = sql::statements(&tokens);
        if statements.iter().any(is_refused) {
            return false;
        }
        count += statements.len();
    }
    count > 1
}

/// A chunk for each statement. The server would run those of one query in one transaction.
fn split(text: &str, chunk: Chunk) -> Vec<Chunk> {
    let tokens = SYNTAX.tokens(&text[chunk.sql.clone()]);
    let mut pieces = Vec::new();
    let mut start = chunk.sql.start;
    for statement in sql::statements(&tokens).iter().skip(1) {
        let end = chunk.sql.start + statement[0].start;
        pieces.push(Chunk {
            sql: start..end,
            rows: 0..0,
        });
        start = end;
    }
    pieces.push(Chunk {
        sql: start..chunk.sql.end,
        rows: chunk.rows,
    });
    pieces
}

/// Where the row of a COPY's `data` that `error` is about starts.
fn bad_row(data: &str, error: &Error) -> Option<usize> {
    let (_, place) = error
        .sql()
        .filter(|_| !data.is_empty())?
        .message
        .split_once(IN_COPY)?;
    let line: usize = place
        .split_once(", line ")?
        .1
        .split([',', ':'])
        .next()?
        .parse()
        .ok()?;
    Some((1..line).fold(0, |at, _| next_line(data, at)))
}

fn explained(error: Error) -> Error {
    // Two databases that are built at once collide in the catalog's index.
    let role_exists = |sql: &SqlError| {
        sql.state == sqlstate::DUPLICATE_OBJECT && sql.message.starts_with("role")
            || sql.message.contains("pg_authid_rolname_index")
    };
    match error.sql() {
        Some(sql) if role_exists(sql) => error.fix(
            "Roles belong to the whole server, so this one is still there from an earlier \
             database. Write it as:\nDO $$ BEGIN CREATE ROLE ..; EXCEPTION WHEN duplicate_object \
             OR unique_violation THEN NULL; END $$;",
        ),
        Some(sql) if sql.state == sqlstate::UNDEFINED_OBJECT && sql.message.starts_with("role") => {
            error.fix("Create the role first, or give pg_dump --no-owner and --no-privileges.")
        }
        _ => error,
    }
}

fn chunks(text: &str) -> Result<Vec<Chunk>, ScriptError> {
    check_text(text)?;
    let mut chunks = Vec::new();
    let mut start = 0;
    let mut lexer = SYNTAX.lex(text);
    let mut first = None;
    let mut reads_stdin = false;
    while let Some(token) = lexer.next() {
        let copying = first.get_or_insert(token).is("COPY");
        reads_stdin |= copying && token.is("STDIN");
        if token.is("\\") {
            lexer.at = next_line(text, token.start);
            let command = text[token.start..lexer.at]
                .split_whitespace()
                .next()
                .unwrap_or_default();
            if !matches!(command, "\\restrict" | "\\unrestrict") {
                let error = Error::new(format!("`{command}` is a command of psql, not SQL"));
                return Err(ScriptError::at(
                    token.start,
                    error.fix("Remove the line. Dump with pg_dump, without --create."),
                ));
            }
            chunks.push(Chunk {
                sql: start..token.start,
                rows: 0..0,
            });
            start = lexer.at;
        } else if token.is(";") && reads_stdin {
            let rows = next_line(text, token.start);
            let mut end = rows;
            while end < text.len() && text[end..next_line(text, end)].trim_end() != "\\." {
                end = next_line(text, end);
            }
            chunks.push(Chunk {
                sql: start..token.end(),
                rows: rows..end,
            });
            start = next_line(text, end);
            lexer.at = start;
        } else if !token.is(";") {
            continue;
        }
        first = None;
        reads_stdin = false;
    }
    chunks.push(Chunk {
        sql: start..text.len(),
        rows: 0..0,
    });
    Ok(chunks)
}
