//! Running migrations and fixtures, including what pg_dump writes.

use std::ops::Range;

use super::connect::receive;
use super::message::IN_COPY;
use super::{SYNTAX, literal};
use crate::engine::script::{check_text, left_open, locate, next_line};
use crate::engine::{Link, Script};
use crate::error::{Error, SqlError};

type Located = (Option<usize>, Error);

/// SQL that goes to the server in one piece, and the rows for the COPY that ends it.
struct Chunk {
    sql: Range<usize>,
    rows: Range<usize>,
}

pub(super) fn run(link: &mut Link, script: &Script) -> Result<(), Located> {
    let anywhere = |error| (None, error);
    let chunks = chunks(script.sql)?;
    let wrapped = script.migration.is_some_and(|(migration, _)| !migration.no_tx);
    if let Some((migration, table)) = script.migration {
        // The row goes in first, because a dump empties the search path.
        link.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {table} (version BIGINT PRIMARY KEY, description TEXT NOT NULL, \
                 installed_on TIMESTAMPTZ NOT NULL DEFAULT now(), success BOOLEAN NOT NULL, checksum BYTEA NOT NULL, \
                 execution_time BIGINT NOT NULL);
             INSERT INTO {table} VALUES ({}, {}, DEFAULT, true, decode('{}', 'hex'), 0); {}",
            migration.version,
            literal(&migration.description),
            hex::encode(&migration.checksum),
            if wrapped { "BEGIN" } else { "" },
        ))
        .map_err(anywhere)?;
    }
    let mut open = false;
    for Chunk { sql, rows } in chunks {
        let text = &script.sql[sql.clone()];
        link.dialect.send(link, text);
        let data = &script.sql[rows.clone()];
        let located = |error| {
            let in_data = bad_row(data, &error).map(|at| rows.start + at);
            (in_data.or_else(|| locate(text, SYNTAX, &error).map(|at| sql.start + at)), explained(error))
        };
        open = receive(link, data.as_bytes()).map_err(located)?.1;
    }
    if open && !wrapped {
        return Err(anywhere(left_open()));
    }
    let restore = "SELECT pg_catalog.current_setting('search_path') IN ('', '\"\"')";
    let was_dump = link.row(&format!("{} {restore}", if wrapped { "COMMIT;" } else { "" })).map_err(anywhere)?.flag(0);
    if was_dump { link.execute("RESET ALL").map_err(anywhere) } else { Ok(()) }
}

/// Where the row of a COPY's `data` that `error` is about starts.
fn bad_row(data: &str, error: &Error) -> Option<usize> {
    let (_, place) = error.sql().filter(|_| !data.is_empty())?.message.split_once(IN_COPY)?;
    let line: usize = place.split_once(", line ")?.1.split([',', ':']).next()?.parse().ok()?;
    Some((1..line).fold(0, |at, _| next_line(data, at)))
}

fn explained(error: Error) -> Error {
    // Two databases that are built at once collide in the catalog's index.
    let role_exists = |sql: &SqlError| {
        sql.state == "42710" && sql.message.starts_with("role") || sql.message.contains("pg_authid_rolname_index")
    };
    match error.sql() {
        Some(sql) if role_exists(sql) => error.fix(
            "Roles belong to the whole server, so this one is still there from an earlier database. Write it as:\n\
             DO $$ BEGIN CREATE ROLE ..; EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$;",
        ),
        Some(sql) if sql.state == "42704" && sql.message.starts_with("role") => {
            error.fix("Create the role first, or give pg_dump --no-owner and --no-privileges.")
        }
        _ => error,
    }
}

fn chunks(text: &str) -> Result<Vec<Chunk>, Located> {
    check_text(text)?;
    let (mut chunks, mut start) = (Vec::new(), 0);
    let (mut lexer, mut first, mut reads_stdin) = (SYNTAX.lex(text), None, false);
    while let Some(token) = lexer.next() {
        let copying = first.get_or_insert(token).is("COPY");
        reads_stdin |= copying && token.is("STDIN");
        if token.is("\\") {
            lexer.at = next_line(text, token.start);
            let command = text[token.start..lexer.at].split_whitespace().next().unwrap_or_default();
            if !matches!(command, "\\restrict" | "\\unrestrict") {
                let error = Error::new(format!("`{command}` is a command of psql, not SQL"));
                return Err((Some(token.start), error.fix("Remove the line. Dump with pg_dump, without --create.")));
            }
            chunks.push(Chunk { sql: start..token.start, rows: 0..0 });
            start = lexer.at;
        } else if token.is(";") && reads_stdin {
            let rows = next_line(text, token.start);
            let mut end = rows;
            while end < text.len() && text[end..next_line(text, end)].trim_end() != "\\." {
                end = next_line(text, end);
            }
            chunks.push(Chunk { sql: start..token.end(), rows: rows..end });
            start = next_line(text, end);
            lexer.at = start;
        } else if !token.is(";") {
            continue;
        }
        (first, reads_stdin) = (None, false);
    }
    chunks.push(Chunk { sql: start..text.len(), rows: 0..0 });
    Ok(chunks)
}
