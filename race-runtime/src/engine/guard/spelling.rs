//! Reading a guard as the user spelt it: one protection, and any tokens around it that narrow it to a site.

use std::ops::Range;

use super::{Guard, rules};
use crate::error::{Error, Result};
use crate::sql::{self, Fit, Syntax, Token};

const LEVELS: &[&str] = &["SERIALIZABLE", "REPEATABLE READ"];

/// What SQL allows after a locking clause.
const AFTER_ROW_LOCK: &[&str] = &[")", ";", "LIMIT", "OFFSET", "FETCH", "FOR", "INTO", "UNION", "LOOP", "ON"];

/// The protections that an engine has words for.
pub struct Vocabulary {
    pub syntax: Syntax,
    pub row_locks: &'static [&'static str],
    pub lock_functions: &'static [&'static str],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Meaning {
    Replacement(String),
    RowLock(&'static str),
    TableLock,
    Isolation(&'static str),
    LockFunction(&'static str),
    /// An index or a constraint, if the schema has one of that name. Its table or schema may be given too.
    Constraint {
        owner: Option<String>,
        name: String,
    },
}

/// The tokens that a site must have besides the protection.
#[derive(Default)]
pub(crate) struct Narrowing {
    syntax: Syntax,
    whole: String,
    before: String,
    after: String,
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
        return Err(Error::new("it names more than one protection").fix("Give each a guard of its own."));
    }
    let next = tokens.get(rules::after_lock_options(&tokens, words.end));
    if matches!(meaning, Meaning::RowLock(_)) && next.is_some_and(|next| !next.is_any(AFTER_ROW_LOCK)) {
        return Err(guard.unknown());
    }
    let text = |tokens: &[Token]| tokens.iter().map(|token| token.text).collect::<Vec<_>>().join(" ");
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
        found.extend(find(clause).into_iter().map(|words| (Meaning::RowLock(clause), words)));
    }
    for words in ["LOCK TABLE", "LOCK TABLES"] {
        found.extend(find(words).into_iter().map(|words| (Meaning::TableLock, words)));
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
        all.extend(sql::find(tokens, &vocabulary.syntax.tokens(&level.replace(' ', "-"))));
        all.extend((0..tokens.len()).filter(|at| rules::spells_level(&tokens[*at], level)).map(|at| at..at + 1));
        found.extend(all.into_iter().map(|words| (Meaning::Isolation(level), words)));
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
    while matches!(tokens, [first, second, ..] if first.is_any(DECLARES) && !second.is_any(&[".", "ON"])) {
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
    Some(Meaning::Constraint { owner: owner.map(String::from), name: name.name()?.into() })
}

impl Narrowing {
    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }

    /// Whether an isolation guard is bare, or spelt as the setting that makes a default.
    pub fn may_mean_default(&self) -> bool {
        self.is_empty() || self.syntax.lex(&self.before).any(|token| rules::is_level_setting(&token))
    }

    /// The table in a guard such as `LOCK accounts`, which has no other sign of being a table lock.
    pub fn bare_table(&self) -> Option<String> {
        let tokens = self.syntax.tokens(&self.whole);
        let name = if sql::reads(&tokens, 2, &["."]) { tokens.get(1..4) } else { tokens.get(1..2) }?;
        let is_bare = tokens[0].is("LOCK") && !name[0].is_any(&["TABLE", "TABLES", "ONLY"]);
        is_bare.then(|| name.iter().map(|token| token.text).collect())
    }

    /// Whether the guard means the protection at `tokens[at]`. The name of the `function` that it is in narrows too.
    pub fn fit(&self, tokens: &[Token], at: usize, function: Option<&str>) -> Option<Fit> {
        if self.is_empty()
            || sql::find(tokens, &self.syntax.tokens(&self.whole)).iter().any(|found| found.contains(&at))
        {
            return Some(Fit::Exact);
        }
        let start = tokens[..at].iter().rposition(|token| token.is(";")).map_or(0, |semicolon| semicolon + 1);
        let end = tokens[at..].iter().position(|token| token.is(";")).map_or(tokens.len(), |length| at + length);
        let has = |tokens: &[Token], part: &str| match &self.syntax.tokens(part)[..] {
            [] => true,
            [name] if function.is_some_and(|function| name.is_named(function)) => true,
            part => !sql::find(tokens, part).is_empty(),
        };
        (has(&tokens[start..at], &self.before) && has(&tokens[at..end], &self.after)).then_some(Fit::Apart)
    }
}
