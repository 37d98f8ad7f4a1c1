//! Reading a guard as the user spelt it: one protection, and any tokens around it that narrow it to
//! a site.

use std::ops::Range;

use super::narrowing::Narrowing;
use super::{Guard, rules};
use crate::error::{Error, Result};
use crate::sql::{self, Syntax, Token};

const LEVELS: &[&str] = &["SERIALIZABLE", "REPEATABLE READ"];

/// What SQL allows after a locking clause.
const AFTER_ROW_LOCK: &[&str] = &[
    ")", ";", "LIMIT", "OFFSET", "FETCH", "FOR", "INTO", "UNION", "LOOP", "ON",
];

/// The protections that an engine has words for.
pub struct Vocabulary {
    pub syntax: Syntax,
    pub row_locks: &'static [&'static str],
    pub lock_functions: &'static [&'static str],
}

impl Vocabulary {
    pub fn all(&self) -> Vec<&'static str> {
        [self.row_locks, self.lock_functions, LEVELS, &["LOCK TABLE"]].concat()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Meaning {
    Replacement(String),
    RowLock(&'static str),
    TableLock,
    Isolation(&'static str),
    LockFunction(&'static str),
    /// An index or a constraint, if the schema has one of that name. Its table or schema may be
    /// given too.
    Constraint {
        owner: Option<String>,
        name: String,
    },
}

pub fn read(guard: &Guard, vocabulary: &Vocabulary) -> Result<(Meaning, Narrowing)> {
    let mut tokens = vocabulary.syntax.tokens(&guard.text);
    if let (Some(to), [_, ..]) = (&guard.replacement, &tokens[..]) {
        return Ok((Meaning::Replacement(to.clone()), Narrowing::default()));
    }
    tokens.pop_if(|last| last.is(";"));
    let found = protections(&tokens, vocabulary);
    let Some((meaning, words)) = found.first().cloned() else {
        let meaning = constraint(&tokens).ok_or_else(|| guard.unknown())?;
        return Ok((meaning, Narrowing::default()));
    };
    if found.iter().any(|(other, _)| *other != meaning) {
        return Err(
            Error::new("it names more than one protection").fix("Give each a guard of its own.")
        );
    }
    let next = tokens.get(rules::after_lock_options(&tokens, words.end));
    if matches!(meaning, Meaning::RowLock(_))
        && next.is_some_and(|next| !next.is_any(AFTER_ROW_LOCK))
    {
        return Err(guard.unknown());
    }
    let text = |tokens: &[Token]| {
        tokens
            .iter()
            .map(|token| token.text)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let narrowing = Narrowing {
        syntax: vocabulary.syntax,
        whole: text(&tokens),
        before: text(&tokens[..words.start]),
        after: text(&tokens[words.end..]),
    };
    Ok((meaning, narrowing))
}

/// Each protection that the tokens name, with the words that name it.
fn protections(tokens: &[Token], vocabulary: &Vocabulary) -> Vec<(Meaning, Range<usize>)> {
    let mut found = Vec::new();
    let find = |words| sql::find(tokens, &vocabulary.syntax.tokens(words));
    for clause in vocabulary.row_locks {
        found.extend(
            find(clause)
                .into_iter()
                .map(|words| (Meaning::RowLock(clause), words)),
        );
    }
    for words in ["LOCK TABLE", "LOCK TABLES"] {
        found.extend(
            find(words)
                .into_iter()
                .map(|words| (Meaning::TableLock, words)),
        );
    }
    for function in vocabulary.lock_functions {
        for mut words in find(function) {
            // People write `f()` for any call of `f`.
            if sql::reads(tokens, words.end, &["(", ")"]) {
                words.end += 2;
            }
            found.push((Meaning::LockFunction(function), words));
        }
    }
    for level in LEVELS {
        let mut all = find(level);
        all.extend(sql::find(
            tokens,
            &vocabulary.syntax.tokens(&level.replace(' ', "-")),
        ));
        all.extend(
            (0..tokens.len())
                .filter(|at| rules::spells_level(&tokens[*at], level))
                .map(|at| at..at + 1),
        );
        found.extend(
            all.into_iter()
                .map(|words| (Meaning::Isolation(level), words)),
        );
    }
    // PostgreSQL's LOCK may leave the word TABLE out.
    let is_lock = matches!(tokens, [first, second, ..] if first.is("LOCK") && !second.is("IN"));
    if found.is_empty() && is_lock && vocabulary.syntax.dollars {
        found.push((Meaning::TableLock, 0..1));
    }
    found
}

/// `name`, `owner.name` or `name ON table`, after any keywords that declare it.
fn constraint(mut tokens: &[Token]) -> Option<Meaning> {
    const DECLARES: &[&str] = &["CREATE", "ADD", "CONSTRAINT", "UNIQUE", "INDEX", "KEY"];
    while let [first, second, ..] = tokens
        && first.is_any(DECLARES)
        && !second.is_any(&[".", "ON"])
    {
        tokens = &tokens[1..];
    }
    let (owner, name) = match tokens {
        [name] => (None, name),
        [name, next, ..] if next.is_any(&["UNIQUE", "EXCLUDE", "PRIMARY"]) => (None, name),
        [owner, dot, name] if dot.is(".") => (Some(owner.name()?), name),
        [name, on, _, dot, table, ..] if on.is("ON") && dot.is(".") => (Some(table.name()?), name),
        [name, on, table, ..] if on.is("ON") => (Some(table.name()?), name),
        _ => return None,
    };
    Some(Meaning::Constraint {
        owner: owner.map(String::from),
        name: name.name()?.into(),
    })
}
