//! Finds out whether a `'now'` or a `'today'` with no type of its own is a time or is text.
//!
//! For a statement the server can tell. In a function's body, only the words around it do.

use std::collections::BTreeMap;

use super::literals::{TEXT_TYPES, bracket_owner, cast_after, is_time_type, type_before};
use crate::engine::postgres::SYNTAX;
use crate::engine::{Link, Row};
use crate::error::Result;
use crate::sql::{self, Kind, Token};

/// The names that have one type in all of the user's tables, and the user's own types after `::`.
const COLUMNS: &str = "
    SELECT attname, min(format_type(atttypid, NULL)), min(typcategory::text) IN ('S', 'E')
      FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
     WHERE attrelid >= 16384 AND attnum > 0 GROUP BY attname
    HAVING count(DISTINCT atttypid) = 1 OR every(typcategory IN ('S', 'E'))
    UNION ALL
    SELECT '::' || typname, format_type(typbasetype, NULL), typcategory IN ('S', 'E')
      FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'e')";

#[derive(Clone)]
pub(super) enum Meaning {
    /// With the name of its type.
    Time(String),
    Text,
    Unknown,
}

/// What a constant means beside the column of each name, or cast to the type.
pub(super) type Columns = BTreeMap<String, Meaning>;

pub(super) fn columns(link: &mut Link) -> Result<Columns> {
    let meaning = |row: &Row| {
        let [name, type_name, is_text] = row.columns();
        if crate::engine::row::flag(is_text) {
            return (name.into(), Meaning::Text);
        }
        (name.into(), of_type(&SYNTAX.tokens(type_name)))
    };
    Ok(link.query(COLUMNS)?.iter().map(meaning).collect())
}

/// Asks for the type of the constant at `at`, by putting a parameter in its place.
pub(super) fn ask_server(
    link: &mut Link,
    sql: &str,
    statement: &[Token],
    at: usize,
    given: &[u32],
) -> Result<Meaning> {
    let parameters = statement.iter().filter(|token| token.kind == Kind::Param);
    let used = parameters.filter_map(|token| token.text[1..].parse().ok());
    let count: usize = used.fold(given.len(), usize::max);
    let before = &sql[statement[0].start..statement[at].start];
    let after = &sql[statement[at].end()..statement[statement.len() - 1].end()];
    let probe = format!("{before} ${} {after}", count + 1);

    // The test may hold a lock on one of the tables, and cannot let go while this waits.
    link.execute("BEGIN; SET LOCAL lock_timeout = '20ms'")?;
    let types = link.dialect.statement_types(link, &probe, given);
    link.execute("ROLLBACK")?;
    let oid = match types {
        Ok(types) => types.get(count).copied().unwrap_or_default(),
        Err(error) if error.sql().is_some() => return Ok(Meaning::Unknown),
        Err(error) => return Err(error),
    };
    let names = link.query(&format!(
        "SELECT format_type(t.oid, NULL) FROM pg_type t, pg_type part
          WHERE t.oid = {oid} AND part.typcategory = 'D' AND part.oid IN (
                t.oid, t.typelem, (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid))"
    ))?;
    Ok(match names.first() {
        Some(name) => Meaning::Time(name.text(0).into()),
        None => Meaning::Text,
    })
}

/// Goes by the words around the constant at `at`. For a body, `outer` is the statement that has it.
pub(super) fn infer(tokens: &[Token], at: usize, outer: &[Token], columns: &Columns) -> Meaning {
    if stands_as_text(tokens, at) {
        return Meaning::Text;
    }
    if let Some(mut name) = cast_after(tokens, at) {
        if sql::reads(tokens, name + 1, &["."]) {
            name += 2;
        }
        let name = tokens.get(name).and_then(Token::name).unwrap_or_default();
        let meaning = columns.get(&format!("::{}", name.to_lowercase()));
        return meaning.cloned().unwrap_or(Meaning::Unknown);
    }
    let is_whole = tokens
        .get(at + 1)
        .is_none_or(|next| next.kind == Kind::Word || next.is_any(&[";", ",", ")"]));
    let meaning = as_result(tokens, at, outer)
        .or_else(|| beside_operator(tokens, at, outer, columns))
        .or_else(|| of_column(inserted_into(tokens, at)?, columns));
    match meaning.filter(|_| is_whole) {
        Some(meaning) => meaning,
        // The server would take `'now()'` for a time too, but it is far more often a label.
        None if tokens[at].text.contains("()") => Meaning::Text,
        None => Meaning::Unknown,
    }
}

/// For `RETURN 'now'`, and a body that only selects it.
fn as_result(tokens: &[Token], at: usize, outer: &[Token]) -> Option<Meaning> {
    let last = tokens[..at].last()?;
    let is_result = last.is("RETURN") || last.is("SELECT") && tokens.len() <= 3;
    let returns = outer.iter().position(|token| token.is("RETURNS"))?;
    known(of_type(&outer[returns + 1..])).filter(|_| is_result)
}

/// For a constant that is compared with, or given to, what stands before it.
fn beside_operator(
    tokens: &[Token],
    at: usize,
    outer: &[Token],
    columns: &Columns,
) -> Option<Meaning> {
    let is_operator = |token: &Token| token.is_any(&["=", "<", ">", "!", ":", "DEFAULT"]);
    let other = tokens[..at].iter().rposition(|token| !is_operator(token))?;
    let operator = tokens[other + 1..at].first()?;
    let name = &tokens[other];
    if tokens[..other].last().is_some_and(|token| token.is(".")) {
        return of_column(name, columns);
    }
    // A cast ends with its type, and so does a declaration. Elsewhere `date` may be a column.
    let type_start = type_before(&tokens[..=other]).unwrap_or(other);
    let is_cast = tokens[..type_start].last().is_some_and(|it| it.is(":"));
    let own_type = known(of_type(&tokens[type_start..]));
    let declared = |code: &[Token]| {
        let mut places = (0..code.len()).filter(|at| code[*at].matches(name));
        places.find_map(|at| known(of_type(&code[at + 1..])))
    };
    own_type
        .filter(|_| is_cast || operator.is_any(&[":", "DEFAULT"]))
        .or_else(|| {
            name.name()
                .and_then(|_| declared(tokens).or(declared(outer)))
        })
        .or_else(|| of_column(name, columns))
}

/// The column that it is for, in `INSERT INTO t (a, b) VALUES (1, 'now')`.
fn inserted_into<'t, 'a>(tokens: &'t [Token<'a>], at: usize) -> Option<&'t Token<'a>> {
    let row = sql::open_bracket(&tokens[..at])?;
    let names_end = row.checked_sub(2)?;
    if !sql::reads(tokens, names_end, &[")", "VALUES"]) || !tokens[at - 1].is_any(&["(", ","]) {
        return None;
    }
    let mut name = sql::open_bracket(&tokens[..names_end])? + 1;
    let mut value = row + 1;
    while value < at {
        value = sql::seek(tokens, value, |token| token.is(",")) + 1;
        name = sql::seek(tokens, name, |token| token.is(",")) + 1;
    }
    tokens[..names_end].get(name)
}

fn of_column(name: &Token, columns: &Columns) -> Option<Meaning> {
    known(columns.get(&name.name()?.to_lowercase())?.clone())
}

fn known(meaning: Meaning) -> Option<Meaning> {
    Some(meaning).filter(|meaning| !matches!(meaning, Meaning::Unknown))
}

/// What a constant means as the type that `tokens` start with.
fn of_type(tokens: &[Token]) -> Meaning {
    let Some(name) = tokens.first() else {
        return Meaning::Unknown;
    };
    if name.is_any(TEXT_TYPES) {
        return Meaning::Text;
    }
    let digits = if sql::reads(tokens, 1, &["("]) { 3 } else { 0 };
    if !is_time_type(name) || sql::reads(tokens, 1 + digits, &["["]) {
        return Meaning::Unknown;
    }
    let has_zone = sql::reads(tokens, 1 + digits, &["WITH", "TIME"]);
    Meaning::Time([name.text, if has_zone { "tz" } else { "" }].concat())
}

/// Whether the constant is a key, a label, a message or a setting.
fn stands_as_text(tokens: &[Token], at: usize) -> bool {
    const BEFORE: &[&str] = &[
        "|",
        "WHEN",
        "LIKE",
        "ILIKE",
        "IS",
        "VALUE",
        "RAISE",
        "DEBUG",
        "LOG",
        "INFO",
        "NOTICE",
        "WARNING",
        "EXCEPTION",
    ];
    const TAKE_TEXT: &[&str] = &[
        "IN",
        "ENUM",
        "concat",
        "concat_ws",
        "format",
        "json_build_object",
        "jsonb_build_object",
        "pg_notify",
    ];
    const OTHER_TYPES: &[&str] = &["name", "bpchar", "char", "json", "jsonb", "regproc"];
    let before = &tokens[..at];
    let follows_text_operator = match before {
        [.., first, second] if second.is(">") => first.is_any(&["-", ">", "#"]),
        [.., last] => last.is_any(BEFORE),
        [] => false,
    };
    let is_trigger_argument = || {
        let mut statement = before.iter().rev().take_while(|token| !token.is(";"));
        statement.any(|token| token.is("EXECUTE")) && statement.any(|token| token.is("TRIGGER"))
    };
    follows_text_operator
        || tokens[0].is_any(&["NOTIFY", "SET"])
        || sql::reads(tokens, at + 1, &["|"])
        || cast_after(tokens, at).is_some_and(|name| tokens[name].is_any(OTHER_TYPES))
        || bracket_owner(before).is_some_and(|owner| owner.is_any(TAKE_TEXT))
        || is_trigger_argument()
}
