//! Reading from a statement's text which tables and views it writes, and how.

use crate::engine::mysql::SYNTAX;
use crate::engine::row_stop::words;
use crate::sql::{self, Token};

/// What may stand between a verb and its first table. QUICK is not here, since it is not reserved.
const MODIFIERS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO"];

/// What ends a list of tables or of assignments.
const CLAUSES: &[&str] = &["SET", "WHERE", "LIMIT"];

/// What may follow a table, and is not its alias.
const AFTER_TABLE: &[&str] = &[
    "ON",
    "USING",
    "JOIN",
    "STRAIGHT_JOIN",
    "INNER",
    "CROSS",
    "LEFT",
    "RIGHT",
    "NATURAL",
    "USE",
    "FORCE",
    "IGNORE",
    "ORDER",
];

/// What a trigger fires on.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Event {
    Insert,
    Update,
    Delete,
}

impl Event {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// A table or view, and one way in which it is written.
#[derive(PartialEq)]
pub(super) struct Target {
    pub name: String,
    pub event: Event,
}

/// A table in a join.
struct Joined {
    name: String,
    /// What the rest of the statement calls it.
    alias: String,
}

pub(super) fn of(sql: &str) -> Vec<Target> {
    let mut targets = Vec::new();
    for statement in sql::statements(&SYNTAX.tokens(sql)) {
        let (with, main) = statement.split_at(words::verb(statement));
        let Some((verb, rest)) = main.split_first() else {
            continue;
        };
        let rest = words::skip(rest, MODIFIERS);
        let (names, events): (_, &[Event]) = match verb.text.to_ascii_uppercase().as_str() {
            "INSERT" if is_upsert(rest) => (inserted(rest), &[Event::Insert, Event::Update]),
            // With a DELETE trigger, REPLACE would lock and count its rows in another way.
            "INSERT" | "REPLACE" => (inserted(rest), &[Event::Insert]),
            "UPDATE" => (updated(rest), &[Event::Update]),
            "DELETE" => (deleted(rest), &[Event::Delete]),
            _ => continue,
        };
        for name in names.iter().filter(|name| !is_named_query(with, name)) {
            targets.extend(events.iter().map(|&event| Target {
                name: name.clone(),
                event,
            }));
        }
    }
    targets
}

fn is_named_query(with: &[Token], name: &str) -> bool {
    split(words::skip(with, &["WITH", "RECURSIVE"]), &[","])
        .iter()
        .any(|query| query.first().is_some_and(|first| first.is_named(name)))
}

fn is_upsert(tokens: &[Token]) -> bool {
    (0..tokens.len()).any(|at| sql::reads(tokens, at, &["DUPLICATE", "KEY", "UPDATE"]))
}

fn inserted(tokens: &[Token]) -> Vec<String> {
    Vec::from_iter(last_name(tokens))
}

/// A column without its table may be any table's.
fn updated(tokens: &[Token]) -> Vec<String> {
    let (join, rest) = cut(tokens, CLAUSES);
    let tables = joined(join);
    let (assignments, _) = cut(rest, &["WHERE", "ORDER"]);
    let mut aliases = Vec::new();
    for assignment in split(assignments, &[","]) {
        match &words::path(assignment)[..] {
            [.., table, _column] => aliases.push(words::unquoted(table)),
            _ => return tables.into_iter().map(|table| table.name).collect(),
        }
    }
    called(tables, &aliases)
}

fn deleted(tokens: &[Token]) -> Vec<String> {
    let mut tokens = tokens;
    if sql::reads(tokens, 0, &["QUICK"]) {
        tokens = words::skip(&tokens[1..], MODIFIERS);
    }
    let (tokens, _) = cut(tokens, CLAUSES);
    // Either `a, b FROM join`, or `FROM a, b USING join`, or `FROM a`.
    let (listed, join) = match cut(tokens, &["FROM"]) {
        ([], from) => cut(from, &["USING"]),
        both => both,
    };
    if join.is_empty() {
        return Vec::from_iter(last_name(listed));
    }
    let aliases = split(listed, &[","]).into_iter().filter_map(last_name);
    called(joined(join), &Vec::from_iter(aliases))
}

/// Whether case matters depends on the server, and a table too many does no harm.
fn called(tables: Vec<Joined>, aliases: &[String]) -> Vec<String> {
    let is_called = |table: &Joined| {
        aliases
            .iter()
            .any(|alias| alias.eq_ignore_ascii_case(&table.alias))
    };
    let called = tables.into_iter().filter(is_called);
    called.map(|table| table.name).collect()
}

/// The tables of a join, without those inside its subqueries.
fn joined(join: &[Token]) -> Vec<Joined> {
    let mut tables = Vec::new();
    // A stack, so that no depth of brackets is too much.
    let mut todo = vec![join];
    while let Some(tokens) = todo.pop() {
        let parts = split(tokens, &[",", "JOIN", "STRAIGHT_JOIN"]);
        if parts.len() > 1 {
            todo.extend(parts.into_iter().rev());
        } else if !sql::reads(tokens, 0, &["("]) {
            tables.extend(table(tokens));
        } else if !words::skip(tokens, &["("])
            .first()
            .is_some_and(|first| first.is_any(&["SELECT", "WITH", "VALUES", "TABLE"]))
        {
            todo.push(&tokens[1..sql::seek(tokens, 1, |_| false)]);
        }
    }
    tables
}

fn table(tokens: &[Token]) -> Option<Joined> {
    let path = words::path(tokens);
    let last = path.last()?;
    let mut rest = &tokens[2 * path.len() - 1..];
    if last.is("LATERAL") || last.is("JSON_TABLE") {
        return None;
    }
    if sql::reads(rest, 0, &["PARTITION", "("]) {
        rest = rest.get(sql::seek(rest, 2, |_| false) + 1..)?;
    }
    let alias = words::skip(rest, &["AS"])
        .first()
        .filter(|next| next.name().is_some() && !next.is_any(AFTER_TABLE));
    Some(Joined {
        name: words::unquoted(last),
        alias: words::unquoted(alias.unwrap_or(last)),
    })
}

/// The name that `tokens` starts with, without its database.
fn last_name(tokens: &[Token]) -> Option<String> {
    words::path(tokens).last().map(words::unquoted)
}

/// What comes before and after the first of `words` outside brackets.
fn cut<'t, 'a>(tokens: &'t [Token<'a>], words: &[&str]) -> (&'t [Token<'a>], &'t [Token<'a>]) {
    let at = sql::seek(tokens, 0, |token| token.is_any(words));
    (&tokens[..at], tokens.get(at + 1..).unwrap_or_default())
}

fn split<'t, 'a>(mut tokens: &'t [Token<'a>], separators: &[&str]) -> Vec<&'t [Token<'a>]> {
    let mut parts = Vec::new();
    while !tokens.is_empty() {
        let (part, rest) = cut(tokens, separators);
        parts.push(part);
        tokens = rest;
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::mysql::My;
    use crate::engine::row_stop::StopRows;

    #[track_caller]
    fn check(sql: &str, tables: &[&str]) {
        assert_eq!(My.written_tables(sql), tables, "{sql}");
    }

    #[test]
    fn each_verb_has_its_table() {
        check(
            "INSERT LOW_PRIORITY IGNORE INTO a (k) SELECT k FROM b",
            &["a"],
        );
        check("replace db.`A``b` values (1)", &["A`b"]);
        check("UPDATE IGNORE a SET n = 1 ORDER BY k, n LIMIT 2", &["a"]);
        check("DELETE QUICK IGNORE FROM a x ORDER BY k, n", &["a"]);
        check("DELETE FROM a WHERE k IN (SELECT k FROM b)", &["a"]);
        check(
            "DELETE FROM a; UPDATE b SET n = 1; DELETE FROM a",
            &["a", "b"],
        );
    }

    #[test]
    fn only_an_upsert_has_two_events() {
        let events = |sql| Vec::from_iter(of(sql).iter().map(|target| target.event));
        assert_eq!(events("REPLACE INTO a VALUES (1)"), [Event::Insert]);
        assert_eq!(
            events("INSERT INTO a VALUES (1) ON DUPLICATE KEY UPDATE n = 1"),
            [Event::Insert, Event::Update]
        );
    }

    #[test]
    fn a_joined_update_writes_the_tables_that_it_assigns_to() {
        check(
            "UPDATE a JOIN b AS y ON a.k = y.k SET y.n = IF(a.n, 1, 2)",
            &["b"],
        );
        check("UPDATE a x, (b, db.c) SET x.n = 1, db.c.n = 2", &["a", "c"]);
        check(
            "UPDATE a PARTITION (p, q) x LEFT JOIN b USING (k) SET x.n = 1",
            &["a"],
        );
        check("UPDATE a JOIN b USING (k) SET n = 1", &["a", "b"]);
        check(
            "UPDATE a JOIN (SELECT k, m FROM b) d USING (k) SET n = m",
            &["a"],
        );
        check(
            "WITH q AS (SELECT 1 k) UPDATE a JOIN q USING (k) SET n = 1",
            &["a"],
        );
    }

    #[test]
    fn a_joined_delete_writes_the_tables_that_it_lists() {
        check(
            "DELETE x, c.* FROM a x JOIN b USING (k) JOIN c ON b.k = c.k",
            &["a", "c"],
        );
        check(
            "DELETE FROM y USING a JOIN b y USING (k) WHERE a.n = 1",
            &["b"],
        );
        check("WITH q AS (SELECT 1 k) DELETE a FROM a, q", &["a"]);
    }

    #[test]
    fn other_statements_write_no_table() {
        check("SELECT REPLACE(s, 'a', 'b') FROM a FOR UPDATE", &[]);
        check("WITH q AS (SELECT 1) SELECT * FROM a FOR UPDATE", &[]);
        check("CREATE PROCEDURE p() BEGIN DO 0; DELETE FROM a; END", &[]);
        for broken in [
            "",
            "UPDATE",
            "UPDATE (",
            "UPDATE )",
            "DELETE FROM",
            "WITH )",
        ] {
            check(broken, &[]);
        }
    }
}
