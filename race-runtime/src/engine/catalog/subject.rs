//! What a statement is about, for the report's account of a failure. No verdict rests on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Execution;
use super::simple::{bracket, equalities, find, path, split, value};
use crate::engine::{Dialect, Level, Routines, Schema, StepKind, Verb};
use crate::report::{Assignment, Kind, Reach, Rows, Subject};
use crate::sql::{self, Token};
use crate::timeline::Params;

const AGGREGATES: &[&str] = &[
    "count", "sum", "max", "min", "avg", "bool_or", "bool_and", "EXISTS",
];
const VERBS: &[&str] = &["SELECT", "INSERT", "REPLACE", "UPDATE", "DELETE"];
/// A longer statement is about nothing that a sentence could say.
const MAX_TOKENS: usize = 2000;

struct Reader<'t, 'a> {
    all: &'t [Token<'a>],
    /// What follows a WITH clause, or else all of it.
    main: &'t [Token<'a>],
    params: &'t Params,
}

pub(crate) fn subject(
    dialect: &dyn Dialect,
    schema: Option<&Schema>,
    sql: &Arc<str>,
    params: &Params,
) -> Subject {
    let meaning = match schema {
        Some(schema) => schema.text(sql).meaning,
        None => dialect.meaning(sql, &Routines::default()),
    };
    let tokens = dialect.about().syntax.tokens(sql);
    let is_call = tokens.first().is_some_and(|first| first.is("CALL"));
    let mut subject = Subject {
        calls_routine: meaning.calls_routine || is_call,
        ..Subject::default()
    };
    match dialect.classify(sql, false) {
        StepKind::Private => subject.kind = Kind::Private,
        _ if meaning.verb == Verb::Commit => subject.kind = Kind::Commit,
        StepKind::Ending | StepKind::Undoing => subject.kind = Kind::Rollback,
        StepKind::Query if tokens.len() <= MAX_TOKENS => {
            let reader = Reader {
                all: &tokens,
                main: &tokens[find(&tokens, VERBS)..],
                params,
            };
            subject.read = reader.reads();
            subject.written = reader.write();
            subject.kind = match &subject.written {
                None if meaning.verb.may_write() => Kind::Lock,
                None => Kind::Read,
                Some(_) if reader.inserts() && !reader.updates() => Kind::Insert,
                Some(_) => Kind::Change,
            };
            subject.is_upsert = reader.inserts() && reader.updates();
            subject.assigned = reader.assigned();
            subject.advisory_lock = reader.advisory_lock();
            subject.reach = schema.and_then(|schema| reach(schema, sql, params));
        }
        _ => {}
    }
    subject
}

fn reach(schema: &Schema, sql: &Arc<str>, params: &Params) -> Option<Reach> {
    let execution = Execution {
        sql,
        params,
        reply: None,
        was_woken: false,
        level: Level::default(),
        is_in_transaction: false,
    };
    let access = schema.access(&schema.text(sql), &execution).ok()?;
    let touched = &access.touched;
    let read = touched.read.iter().chain(&touched.shared);
    Some(Reach {
        read: read.map(|own| own.table).collect(),
        locked: touched.exclusive_locks().map(|own| own.table).collect(),
    })
}

impl<'t, 'a> Reader<'t, 'a> {
    fn values(&self, pairs: Vec<(&str, &Token)>) -> BTreeMap<String, String> {
        let known = |(column, token): (&str, &Token)| {
            Some((column.to_lowercase(), value(token, self.all, self.params)?))
        };
        pairs.into_iter().filter_map(known).collect()
    }

    /// The rows of `table` that the WHERE among `clauses` selects.
    fn selected(&self, table: &str, clauses: &[Token]) -> Rows {
        let conditions = &clauses[find(clauses, &["WHERE"])..];
        Rows {
            table: table.to_lowercase(),
            equal: self.values(equalities(clauses)),
            is_narrowed: conditions.iter().any(|token| token.is("SELECT")),
            is_all: find(clauses, &["WHERE", "JOIN"]) == clauses.len(),
            is_summed_up: false,
        }
    }

    /// The first table of each SELECT, subqueries too.
    fn reads(&self) -> Vec<Rows> {
        let read = |at: usize| {
            let select = &self.all[at..sql::seek(self.all, at, |_| false)];
            let (columns, from) = select.split_at(find(select, &["FROM"]));
            let (table, clauses) = path(from.get(1..)?)?;
            let mut rows = self.selected(table, clauses);
            // A condition may be about the other table.
            if find(clauses, &["JOIN", ","]) < find(clauses, &["WHERE"]) {
                rows.equal.clear();
                rows.is_all = false;
            }
            let before = &self.all[at.saturating_sub(2)..at];
            rows.is_summed_up = before
                .iter()
                .chain(columns)
                .any(|own| own.is_any(AGGREGATES));
            Some(rows)
        };
        let selects = (0..self.all.len()).filter(|at| self.all[*at].is("SELECT"));
        selects.filter_map(read).collect()
    }

    fn inserts(&self) -> bool {
        sql::reads(self.main, 0, &["INSERT"])
    }

    fn updates(&self) -> bool {
        find(self.main, &["UPDATE"]) < self.main.len()
    }

    fn write(&self) -> Option<Rows> {
        let (verb, rest) = self.main.split_first()?;
        if verb.is("UPDATE") {
            let (table, clauses) = path(rest)?;
            return Some(self.selected(table, clauses));
        }
        if sql::reads(self.main, 0, &["DELETE", "FROM"]) {
            let (table, clauses) = path(&rest[1..])?;
            return Some(self.selected(table, clauses));
        }
        verb.is_any(&["INSERT", "REPLACE"]).then_some(())?;
        let (table, rest) = path(rest.get(find(rest, &["INTO"]) + 1..)?)?;
        Some(Rows {
            table: table.to_lowercase(),
            equal: self.values(inserted(rest).unwrap_or_default()),
            ..Rows::default()
        })
    }

    fn assigned(&self) -> BTreeMap<String, Assignment> {
        let list = self
            .all
            .get(find(self.all, &["SET"]) + 1..)
            .unwrap_or_default();
        let list = &list[..find(list, &["FROM", "WHERE", "RETURNING"])];
        let assignment = |tokens| {
            let (column, value) = path(tokens)?;
            let is_own = |at: usize| {
                value[at].is_named(column)
                    && !sql::reads(value, at.saturating_sub(2), &["EXCLUDED"])
            };
            let how = if (0..value.len()).any(is_own) {
                Assignment::Adjusts
            } else {
                Assignment::Overwrites
            };
            Some((column.to_lowercase(), how))
        };
        split(list, ",")
            .into_iter()
            .filter_map(assignment)
            .collect()
    }

    fn advisory_lock(&self) -> Option<Rows> {
        let is_lock = |token: &Token| {
            let name = token.text.to_ascii_lowercase();
            name == "get_lock" || name.starts_with("pg_advisory_") && !name.contains("unlock")
        };
        let at = self.all.iter().position(is_lock)?;
        let (arguments, _) = bracket(&self.all[at + 1..])?;
        let count = if self.all[at].is("GET_LOCK") { 1 } else { 2 };
        let key = |argument: &[Token]| match argument {
            [token] => value(token, self.all, self.params),
            _ => None,
        };
        let keys = split(arguments, ",").into_iter().take(count).map(key);
        let keys: Option<Vec<_>> = keys.collect();
        Some(Rows {
            table: "the advisory lock".into(),
            equal: BTreeMap::from([("key".into(), keys?.join(", "))]),
            ..Rows::default()
        })
    }
}

/// The columns of an INSERT of one row that are given as one token. `rest` follows the table.
fn inserted<'t, 'a>(rest: &'t [Token<'a>]) -> Option<Vec<(&'a str, &'t Token<'a>)>> {
    let (columns, rest) = bracket(rest)?;
    let (values, after) = bracket(rest.get(1..).filter(|_| rest[0].is("VALUES"))?)?;
    let pair = |both: (&'t [Token<'a>], &'t [Token<'a>])| match both {
        ([column], [value]) => Some((column.name()?, value)),
        _ => None,
    };
    let pairs = split(columns, ",").into_iter().zip(split(values, ","));
    (!sql::reads(after, 0, &[","])).then(|| pairs.filter_map(pair).collect())
}
