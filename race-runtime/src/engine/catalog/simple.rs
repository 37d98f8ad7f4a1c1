//! Statements on one table, and the one row that they may name.

use super::Relation;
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
fn find(tokens: &[Token], words: &[&str]) -> usize {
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

/// The same for two spellings of one integer or UUID. Any other value may equal one that looks
/// different.
fn canonical(value: &str) -> Option<u64> {
    let value = value.trim_matches(['\'', '"']);
    let digits = value.replace('-', "");
    let number = if value.len() == 36 && digits.len() == 32 {
        u128::from_str_radix(&digits, 16).ok()?
    } else {
        // In MySQL, an insert of 0 may get any key.
        value.parse::<i64>().ok().filter(|number| *number != 0)? as u128
    };
    Some(Fnv::default().with(number.to_le_bytes()).0)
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

    /// The key of the only row that it can touch, if it leaves every key as it is.
    pub fn row(&self, relation: &Relation, params: &Params) -> Option<u64> {
        let key = relation.key.as_ref()?;
        let value = match self.form {
            Form::Select => self.sought(&key.column)?,
            Form::Update => {
                let is_unique = |name: &str| {
                    let name = name.to_lowercase();
                    name == key.column || relation.unique.contains(&name)
                };
                let assignments = &self.rest[..find(self.rest, &["WHERE"])];
                if assignments.iter().filter_map(Token::name).any(is_unique) {
                    return None;
                }
                self.sought(&key.column)?
            }
            Form::Insert if relation.unique.is_empty() => {
                self.inserted(&key.column, key.position)?
            }
            // A deleted row leaves a gap, and may cascade.
            Form::Insert | Form::Delete => return None,
        };
        let value = self::value(value, self.all, params)?;
        if key.is_text {
            plain_name(&value)
        } else {
            canonical(&value)
        }
    }

    fn sought(&self, column: &str) -> Option<&'t Token<'a>> {
        let condition = self.rest.get(find(self.rest, &["WHERE"]) + 1..)?;
        // A column may be named like a clause, and must not hide what comes after it.
        if find(condition, LOOSER_THAN_AND) < condition.len() {
            return None;
        }
        let condition = &condition[..find(condition, CLAUSES)];
        conjuncts(condition)
            .into_iter()
            .find_map(|conjunct| match path(conjunct)? {
                (name, [equals, value]) if equals.is("=") && name.to_lowercase() == column => {
                    Some(value)
                }
                _ => None,
            })
    }

    fn inserted(&self, column: &str, position: usize) -> Option<&'t Token<'a>> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::catalog::Key;
    use crate::sql::tests::DOLLARS;

    fn row(sql: &str) -> Option<u64> {
        let relation = Relation {
            key: Some(Key {
                column: "id".into(),
                position: 1,
                is_text: false,
            }),
            ..Relation::default()
        };
        Simple::parse(&DOLLARS.tokens(sql))?.row(&relation, &Params::default())
    }

    #[test]
    fn each_spelling_of_a_key_names_the_same_row() {
        for sql in [
            "SELECT n FROM t WHERE id = 7",
            "select * from s.t as x where (x.\"ID\" = '07') and n > 1 for update",
            "UPDATE t SET n = n + 1 WHERE n = 2 AND id = 7 RETURNING n",
            "INSERT INTO t VALUES (f(1, 2), 7);",
            "INSERT INTO t (id, n) VALUES (7, 1)",
        ] {
            assert_eq!(row(sql), canonical("7"), "{sql}");
        }
        assert_ne!(canonical("7"), canonical("8"));
    }

    #[test]
    fn a_statement_that_can_touch_another_row_names_none() {
        for sql in [
            "SELECT n FROM t WHERE id = 7 OR n = 1",
            "SELECT n FROM t WHERE (id = 7 AND n = 1) OR n = 2",
            "SELECT n FROM t WHERE NOT id = 7",
            "SELECT n FROM t WHERE id = 7 AND lock IS NULL OR n = 1",
            "SELECT n FROM t WHERE n BETWEEN 1 AND id = 7",
            "SELECT n FROM t WHERE id = 7 + 1",
            "SELECT n FROM t WHERE id = 7.0",
            "SELECT n FROM t a, t b WHERE a.id = 7",
            "SELECT n FROM t JOIN u USING (n) WHERE id = 7",
            "SELECT (SELECT max(n) FROM t) FROM t WHERE id = 7",
            "UPDATE t SET id = 8 WHERE id = 7",
            "UPDATE t SET n = u.n FROM u WHERE t.id = 7",
            "DELETE FROM t WHERE id = 7",
            "INSERT INTO t VALUES (1, 7), (1, 8)",
            "INSERT INTO t (n) VALUES (7)",
            "INSERT INTO t VALUES (1, 7) ON CONFLICT (id) DO UPDATE SET id = 8",
        ] {
            assert_eq!(row(sql), None, "{sql}");
        }
    }
}
