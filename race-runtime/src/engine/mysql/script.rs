//! Running migrations and fixtures, including what mysqldump writes.

use std::ops::Range;

use super::connect::{receive, sqlx_session};
use super::{SYNTAX, literal, scope};
use crate::engine::script::{Framing, check_text, left_open, locate, next_line};
use crate::engine::{Link, Script};
use crate::error::Error;
use crate::sql::Kind;

pub(super) fn run(link: &mut Link, script: &Script) -> Result<(), (Option<usize>, Error)> {
    let anywhere = |error| (None, error);
    check_text(script.sql)?;
    let chunks = chunks(script.sql);
    for chunk in &chunks {
        scope::check(&SYNTAX.tokens(&script.sql[chunk.clone()]), script.scope)
            .map_err(|(at, error)| (Some(chunk.start + at), error))?;
    }
    // A script must mean the same as under `sqlx migrate`.
    link.execute(&sqlx_session(&link.address)).map_err(anywhere)?;
    if let Some((_, table)) = script.record {
        link.execute(&format!(
            "CREATE TABLE IF NOT EXISTS {table} (version BIGINT PRIMARY KEY, description TEXT NOT NULL, \
                 installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, success BOOLEAN NOT NULL, \
                 checksum BLOB NOT NULL, execution_time BIGINT NOT NULL)"
        ))
        .map_err(anywhere)?;
    }
    let mut open = false;
    for chunk in chunks {
        let text = &script.sql[chunk.clone()];
        link.dialect.send(link, text);
        open = receive(link).map_err(|error| (place(text, &error).map(|at| chunk.start + at), explained(error)))?.1;
    }
    if let Some((migration, table)) = script.record {
        // Afterwards, because a migration may empty the table.
        link.execute(&format!(
            "INSERT INTO {table} (version, description, success, checksum, execution_time)
             VALUES ({}, {}, TRUE, X'{}', 0); COMMIT",
            migration.version,
            literal(&migration.description),
            hex::encode(&migration.checksum),
        ))
        .map_err(anywhere)
    } else if script.framing != Framing::AsWritten {
        // A change to the schema commits by itself here, so no migration is given a BEGIN.
        link.execute("COMMIT").map_err(anywhere)
    } else if open {
        Err(anywhere(left_open()))
    } else {
        Ok(())
    }
}

fn explained(error: Error) -> Error {
    match error.sql() {
        Some(sql) if sql.number == 1396 && sql.message.contains("CREATE") => error.fix(
            "Users and roles belong to the whole server, so this one is still there from an earlier database. \
             Write CREATE USER IF NOT EXISTS, or CREATE ROLE IF NOT EXISTS.",
        ),
        _ => error,
    }
}

/// A syntax error gives its line, counted from the start of its statement or of the comments before it.
fn place(text: &str, error: &Error) -> Option<usize> {
    let start = locate(text, SYNTAX, error)?;
    let line = error.sql()?.message.rsplit_once("' at line ").and_then(|(_, line)| line.parse::<u32>().ok());
    let Some(line) = line else { return Some(start) };
    let previous = SYNTAX.lex(&text[..start]).last().map_or(0, |token| token.end());
    let origin = text.len() - text[previous..].trim_ascii_start().len();
    Some((1..line).fold(origin, |at, _| next_line(text, at)))
}

/// The pieces of a script that go to the server one at a time. `DELIMITER` is the mysql program's, not the server's.
fn chunks(text: &str) -> Vec<Range<usize>> {
    let (mut chunks, mut start, mut delimiter) = (Vec::new(), None, ";");
    let (mut lexer, mut fresh, mut after) = (SYNTAX.lex(text), true, 0);
    while let Some(token) = lexer.next() {
        let unquoted =
            token.start..if matches!(token.kind, Kind::Text | Kind::Quoted) { token.start } else { token.end() };
        let ends = unquoted.into_iter().find(|&at| text.as_bytes()[at..].starts_with(delimiter.as_bytes()));
        if fresh && token.is("DELIMITER") {
            chunks.extend(start.take().map(|start| start..after));
            lexer.at = next_line(text, token.start);
            delimiter = text[token.end()..lexer.at].split_whitespace().next().unwrap_or(";");
            after = lexer.at;
        } else if let Some(end) = ends {
            lexer.at = end + delimiter.len();
            if end > token.start {
                start.get_or_insert(after);
            }
            // Plain statements go together, because a routine's body may hold semicolons; but not a whole dump at once.
            if delimiter != ";"
                || start.is_some_and(|start| end - start > 1 << 20) && text[lexer.at..].starts_with(['\n', '\r'])
            {
                chunks.extend(start.take().map(|start| start..end));
            }
            (fresh, after) = (true, lexer.at);
        } else {
            start.get_or_insert(after);
            fresh = false;
        }
    }
    chunks.extend(start.map(|start| start..if fresh { after } else { text.len() }));
    chunks
}
