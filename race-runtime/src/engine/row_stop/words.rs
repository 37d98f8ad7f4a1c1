//! What the engines' writing statements have in common, as tokens.

use crate::sql::{self, Kind, Token};

const VERBS: &[&str] = &[
    "INSERT", "REPLACE", "UPDATE", "DELETE", "MERGE", "SELECT", "VALUES", "TABLE",
];

/// Where the statement proper starts, after its WITH clause if it has one.
pub(crate) fn verb(statement: &[Token]) -> usize {
    if !sql::reads(statement, 0, &["WITH"]) {
        return 0;
    }
    let mut at = 0;
    loop {
        at = sql::seek(statement, at + 1, |token| token.is_any(VERBS));
        // Some verbs are also good names for a query.
        if at >= statement.len() || !statement[at - 1].is_any(&["WITH", "RECURSIVE", ","]) {
            return at.min(statement.len());
        }
    }
}

/// `tokens` without those of `words` that it starts with.
pub(crate) fn skip<'t, 'a>(tokens: &'t [Token<'a>], words: &[&str]) -> &'t [Token<'a>] {
    let count = tokens.iter().take_while(|token| token.is_any(words));
    &tokens[count.count()..]
}

/// The parts of the name that `tokens` starts with, such as `a` and `b` of `a.b`.
pub(crate) fn path<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut parts = Vec::new();
    for pair in tokens.chunks(2) {
        if pair[0].name().is_none() {
            break;
        }
        parts.push(pair[0]);
        if !sql::reads(pair, 1, &["."]) {
            break;
        }
    }
    parts
}

/// The name that a part of a [`path`] spells. A quote inside quotes is written twice.
pub(crate) fn unquoted(part: &Token) -> String {
    let name = part.name().expect("a path is made of names");
    if part.kind == Kind::Word {
        return name.into();
    }
    let quote = &part.text[..1];
    name.replace(&quote.repeat(2), quote)
}
