//! Statements on one table, and the values that they give for its columns.

use crate::harness::Fnv;
use crate::sql::{self, Kind, Token};
use crate::timeline::Params;

/// What may follow a table and its alias.
const CLAUSES: &[&str] = &[
    "WHERE",
    "SET",
    "GROUP",
    "ORDER",
    "LIMIT",
    "FOR",
    "LOCK",
    "RETURNING",
    ";",
];
/// With one of these, not every AND joins two conditions that must both hold.
const LOOSER_THAN_AND: &[&str] = &["OR", "XOR", "|", "||", "BETWEEN", "CASE", ":="];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Select,
    Update,
    Delete,
    /// With VALUES, and no way to change a row that is there.
    Insert,
}

/// A statement with no join and no subquery.
pub(super) struct Simple<'t, 'a> {
    pub form: Form,
    pub table: &'a str,
    all: &'t [Token<'a>],
    /// What follows the table and its alias.
    rest: &'t [Token<'a>],
}

/// The last name of the dotted path at the front, and what follows it.
pub(super) fn path<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(&'a str, &'t [Token<'a>])> {
    match tokens {
        [_, dot, rest @ ..] if dot.is(".") => path(rest),
        [name, rest @ ..] => Some((name.name()?, rest)),
        [] => None,
    }
}

/// Where the first of `words` stands outside brackets, or the end.
pub(super) fn find(tokens: &[Token], words: &[&str]) -> usize {
    sql::seek(tokens, 0, |token| token.is_any(words))
}

/// What is inside the brackets at the front, and what follows them.
pub(super) fn bracket<'t, 'a>(
    tokens: &'t [Token<'a>],
) -> Option<(&'t [Token<'a>], &'t [Token<'a>])> {
    tokens.first().filter(|first| first.is("("))?;
    let close = sql::seek(tokens, 1, |_| false);
    Some((&tokens[1..close], tokens.get(close + 1..)?))
}

pub(super) fn split<'t, 'a>(mut tokens: &'t [Token<'a>], separator: &str) -> Vec<&'t [Token<'a>]> {
    let mut parts = Vec::new();
    loop {
        let end = find(tokens, &[separator]);
        parts.push(&tokens[..end]);
        match tokens.get(end + 1..) {
            Some(rest) => tokens = rest,
            None => return parts,
        }
    }
}

/// The conditions that must all hold.
fn conjuncts<'t, 'a>(condition: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    const MAX_DEPTH: usize = 32;
    let mut todo = vec![(condition, 0)];
    let mut all = Vec::new();
    while let Some((condition, depth)) = todo.pop() {
        if depth > MAX_DEPTH || find(condition, LOOSER_THAN_AND) < condition.len() {
            continue;
        }
        for part in split(condition, "AND") {
            match bracket(part) {
                Some((inner, [])) => todo.push((inner, depth + 1)),
                _ => all.push(part),
            }
        }
    }
    all
}

/// Each column that the WHERE among `clauses` requires to equal one token, with that token.
pub(super) fn equalities<'t, 'a>(clauses: &'t [Token<'a>]) -> Vec<(&'a str, &'t Token<'a>)> {
    let condition = clauses.get(find(clauses, &["WHERE"]) + 1..);
    let condition = condition.unwrap_or_default();
    // A column may be named like a clause, and must not hide what comes after it.
    if find(condition, LOOSER_THAN_AND) < condition.len() {
        return Vec::new();
    }
    let equality = |conjunct| match path(conjunct)? {
        (name, [equals, value]) if equals.is("=") => Some((name, value)),
        _ => None,
    };
    let all = conjuncts(&condition[..find(condition, CLAUSES)]);
    all.into_iter().filter_map(equality).collect()
}

/// The same for two quoted texts that differ only by case. Any other character may equal one that
/// looks different.
pub(super) fn plain_name(value: &str) -> Option<u64> {
    let name = value.strip_prefix(['\'', '"'])?.strip_suffix(['\'', '"'])?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-:./@".contains(&byte);
    let key = Fnv::default().with(name.to_ascii_lowercase());
    name.bytes().all(is_plain).then_some(key.0)
}

impl<'t, 'a> Simple<'t, 'a> {
    pub fn parse(all: &'t [Token<'a>]) -> Option<Self> {
        let (verb, after_verb) = all.split_first()?;
        if after_verb
            .iter()
            .any(|token| token.is_any(&["SELECT", "TABLE"]))
        {
            return None;
        }
        let (form, at_table) = if verb.is("SELECT") {
            (Form::Select, all.get(find(all, &["FROM"]) + 1..)?)
        } else if verb.is("UPDATE") {
            (Form::Update, after_verb)
        } else if sql::reads(all, 0, &["DELETE", "FROM"]) {
            (Form::Delete, &all[2..])
        } else if sql::reads(all, 0, &["INSERT", "INTO"]) {
            (Form::Insert, &all[2..])
        } else {
            return None;
        };
        let (table, mut rest) = path(at_table)?;
        if form == Form::Insert {
            let may_update = rest.iter().any(|token| token.is("UPDATE"));
            let is_values = rest
                .first()
                .is_some_and(|next| next.is_any(&["(", "VALUES"]));
            return (is_values && !may_update).then_some(Self {
                form,
                table,
                all,
                rest,
            });
        }
        if rest.first().is_some_and(|next| next.is("AS")) {
            rest = rest.get(2..)?;
        }
        // A bare alias is left out: MySQL's modifiers, as in UPDATE IGNORE t, look the same.
        let is_alone = rest.first().is_none_or(|next| next.is_any(CLAUSES));
        (is_alone && find(rest, &["FROM"]) == rest.len()).then_some(Self {
            form,
            table,
            all,
            rest,
        })
    }

    /// Whether it reads or updates each row of its table, and counts each once.
    pub fn takes_every_row(&self) -> bool {
        let narrows = |token: &Token| {
            token.is_any(&["WHERE", "LIMIT", "OFFSET", "FETCH", "GROUP", "DISTINCT"])
        };
        let may_aggregate = self.all.iter().any(|token| token.is("("));
        match self.form {
            _ if self.all.iter().any(narrows) => false,
            Form::Select => !may_aggregate,
            Form::Update => true,
            Form::Delete | Form::Insert => false,
        }
    }

    /// What an UPDATE has before its WHERE.
    pub fn assignments(&self) -> &'t [Token<'a>] {
        &self.rest[..find(self.rest, &["WHERE"])]
    }

    pub fn value(&self, token: &Token, params: &Params) -> Option<String> {
        value(token, self.all, params)
    }

    pub fn sought(&self, column: &str) -> Option<&'t Token<'a>> {
        let mut all = equalities(self.rest).into_iter();
        all.find_map(|(name, value)| (name.to_lowercase() == column).then_some(value))
    }

    /// What an INSERT of one row gives for the column, which is at `position` in its table.
    pub fn inserted(&self, column: &str, position: usize) -> Option<&'t Token<'a>> {
        let (position, rest) = match bracket(self.rest) {
            Some((columns, rest)) => {
                let is_key = |own: &&[Token]| matches!(own, [name] if name.is_named(column));
                (split(columns, ",").iter().position(is_key)?, rest)
            }
            None => (position, self.rest),
        };
        rest.first().filter(|first| first.is("VALUES"))?;
        let (values, after) = bracket(&rest[1..])?;
        if after
            .first()
            .is_some_and(|next| !next.is_any(&["RETURNING", ";"]))
        {
            return None;
        }
        match split(values, ",").get(position)? {
            [value] => Some(value),
            _ => None,
        }
    }
}

/// The text of a constant or a parameter, which is one of `all` the statement's tokens.
pub(super) fn value(token: &Token, all: &[Token], params: &Params) -> Option<String> {
    match token.kind {
        Kind::Number | Kind::Text => Some(token.text.into()),
        Kind::Param if params.bytes.len() < Params::KEPT => {
            let is_earlier = |own: &&Token| own.kind == Kind::Param && own.start < token.start;
            let at = match token.text.strip_prefix('$') {
                Some(number) => number.parse::<usize>().ok()?.checked_sub(1)?,
                None => all.iter().filter(is_earlier).count(),
            };
            params.show().into_iter().nth(at)
        }
        _ => None,
    }
}
