//! Running migrations and fixtures, including what mysqldump writes.

use std::ops::Range;

use super::codes::errno;
use super::query::receive;
use super::url::sqlx_session;
use super::{SYNTAX, literal, scope};
use crate::engine::script::{
    Framing, Record, ScriptError, check_text, left_open, locate, next_line,
};
use crate::engine::{Link, Script};
use crate::error::Error;
use crate::sql::{Kind, Token};

/// A chunk beyond this ends with the next statement that ends a line.
const MAX_CHUNK_BYTES: usize = 1 << 20;

pub(super) fn run(link: &mut Link, script: &Script) -> Result<(), ScriptError> {
    check_text(script.sql)?;
    let chunks = chunks(script.sql);
    for chunk in &chunks {
        scope::check(&SYNTAX.tokens(&script.sql[chunk.clone()]), script.scope)
            .map_err(|refusal| refusal.offset(chunk.start))?;
    }
    // A script must mean the same as under `sqlx migrate`.
    link.execute(&sqlx_session(&link.address))?;
    if let Some(Record { table, .. }) = script.record {
        link.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {table} (version BIGINT PRIMARY KEY, \
             description TEXT NOT NULL, installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, \
             success BOOLEAN NOT NULL, checksum BLOB NOT NULL, execution_time BIGINT NOT NULL)"
        ))?;
    }
    let mut in_transaction = false;
    for chunk in chunks {
        let text = &script.sql[chunk.clone()];
        link.dialect.send(link, text);
        let located = |error| ScriptError {
            at: place(text, &error).map(|at| chunk.start + at),
            error: explained(error),
        };
        in_transaction = receive(link).map_err(located)?.in_transaction;
    }
    if let Some(Record { migration, table }) = script.record {
        // Afterwards, because a migration may empty the table.
        link.execute(&format!(
            "INSERT INTO {table} (version, description, success, checksum, execution_time)
             VALUES ({}, {}, TRUE, X'{}', 0); COMMIT",
            migration.version,
            literal(&migration.description),
            hex::encode(&migration.checksum),
        ))?;
    } else if script.framing != Framing::AsWritten {
        // A change to the schema commits by itself here, so no migration is given a BEGIN.
        link.execute("COMMIT")?;
    } else if in_transaction {
        return Err(left_open().into());
    }
    Ok(())
}

fn explained(error: Error) -> Error {
    match error.sql() {
        Some(sql) if sql.number == errno::CANNOT_USER && sql.message.contains("CREATE") => error
            .fix(
                "Users and roles belong to the whole server, so this one is still there from an \
             earlier database. Write CREATE USER IF NOT EXISTS, or CREATE ROLE IF NOT EXISTS.",
            ),
        _ => error,
    }
}

/// A syntax error gives its line, counted from the start of its statement or of the comments before
/// it.
fn place(text: &str, error: &Error) -> Option<usize> {
    let start = locate(text, SYNTAX, error)?;
    let Some((words, Ok(line))) = error
        .sql()?
        .message
        .rsplit_once("' at line ")
        .map(|(words, line)| (words, line.parse::<u32>()))
    else {
        return Some(start);
    };
    let previous = SYNTAX
        .lex(&text[..start])
        .last()
        .map_or(0, |token| token.end());
    let origin = text.len() - text[previous..].trim_ascii_start().len();
    let earliest = (1..line).fold(origin, |at, _| next_line(text, at));
    // MariaDB does not count the lines inside a string, so the text that it quotes may be further on.
    let quoted = words.split_once(" near '").map_or("", |(_, quoted)| quoted);
    Some(earliest + text[earliest..].find(quoted).unwrap_or(0))
}

/// The pieces of a script that go to the server one at a time. `DELIMITER` is the mysql program's,
/// not the server's.
fn chunks(text: &str) -> Vec<Range<usize>> {
    let mut chunks = Vec::new();
    let mut lexer = SYNTAX.lex(text);
    let mut delimiter = ";";
    // `None` until the chunk has a token.
    let mut chunk_start = None;
    let mut after_delimiter = 0;
    let mut is_between_statements = true;
    while let Some(token) = lexer.next() {
        if is_between_statements && token.is("DELIMITER") {
            if let Some(start) = chunk_start.take() {
                chunks.push(start..after_delimiter);
            }
            lexer.at = next_line(text, token.start);
            delimiter = text[token.end()..lexer.at]
                .split_whitespace()
                .next()
                .unwrap_or(";");
            after_delimiter = lexer.at;
        } else if let Some(end) = find_delimiter(text, &token, delimiter) {
            lexer.at = end + delimiter.len();
            if end > token.start {
                chunk_start.get_or_insert(after_delimiter);
            }
            // Plain statements go together, because a routine's body may hold semicolons; but not a
            // whole dump at once.
            let ends_line = text[lexer.at..].starts_with(['\n', '\r']);
            if let Some(start) = chunk_start
                && (delimiter != ";" || ends_line && end - start > MAX_CHUNK_BYTES)
            {
                chunks.push(start..end);
                chunk_start = None;
            }
            is_between_statements = true;
            after_delimiter = lexer.at;
        } else {
            chunk_start.get_or_insert(after_delimiter);
            is_between_statements = false;
        }
    }
    if let Some(start) = chunk_start {
        let end = if is_between_statements {
            after_delimiter
        } else {
            text.len()
        };
        chunks.push(start..end);
    }
    chunks
}

/// Where `delimiter` starts in `token`. One such as `$$` may be glued to a word.
fn find_delimiter(text: &str, token: &Token, delimiter: &str) -> Option<usize> {
    if matches!(token.kind, Kind::Text | Kind::Quoted) {
        return None;
    }
    (token.start..token.end()).find(|&at| text.as_bytes()[at..].starts_with(delimiter.as_bytes()))
}
