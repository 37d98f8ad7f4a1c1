//! The constants that read the time: `'now'`, `'today'`, `'tomorrow'` and `'yesterday'`.
//!
//! Such a string is a time only where its type makes it one. Anywhere else it is the user's text,
//! and stays as it is.

use std::ops::Range;

use super::calls::spells;
use super::{SCHEMA, strings};
use crate::engine::Request;
use crate::engine::clock::Unmovable;
use crate::engine::postgres::SYNTAX;
use crate::engine::postgres::codes::type_oid;
use crate::sql::{self, Edits, Kind, Token};

pub(super) const WORDS: &[&str] = &["now", "today", "tomorrow", "yesterday"];

pub(super) const TYPES: &[&str] = &[
    "timestamptz",
    "timestamp",
    "timetz",
    "time",
    "date",
    "tstzrange",
    "tsrange",
    "daterange",
];
pub(super) const TEXT_TYPES: &[&str] = &["text", "varchar", "character", "cstring"];
const TIMETZ: u32 = 1266;

/// What may stand beside one of [`WORDS`] in a time, apart from numbers and a zone with a slash.
const COMPANIONS: &[&str] = &["allballs", "am", "gmt", "infinity", "pm", "t", "utc", "z"];

/// What the text around a constant says about its type.
pub(super) enum Typing {
    /// It is cast to a time.
    Cast,
    /// It is cast to text first, so even a view or a default reads it each time.
    CastThroughText,
    /// These tokens before it are its type, as in `date 'today'`.
    Prefixed(Range<usize>),
    /// It has no type of its own.
    Unknown,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic() && c != '_' && c != '/')
        .filter(|word| !word.is_empty())
}

fn is_among(word: &str, all: &[&str]) -> bool {
    all.iter().any(|one| one.eq_ignore_ascii_case(word))
}

fn has_time_word(text: &str) -> bool {
    words(text).any(|word| is_among(word, WORDS))
}

fn could_be_time(text: &str) -> bool {
    let fits = |word| is_among(word, WORDS) || is_among(word, COMPANIONS) || word.contains('/');
    has_time_word(text) && words(text).all(fits) && !text.contains(['%', '!', '?', '"'])
}

/// `None` unless the token at `at` is a constant that reads the time, or may.
pub(super) fn typing(tokens: &[Token], at: usize) -> Option<Typing> {
    let text = strings::contents(&tokens[at]).filter(|text| has_time_word(text))?;
    let before = &tokens[..at];
    if at >= 4 && sql::reads(tokens, at - 4, &[SCHEMA, ".", "spell", "("]) {
        return None;
    }
    if let Some(start) = type_before(before) {
        return Some(Typing::Prefixed(start..at));
    }
    if let [.., function, open] = before
        && open.is("(")
        && sql::reads(tokens, at + 1, &[")"])
        && is_time_type(function)
    {
        return Some(Typing::Cast);
    }
    match cast_after(tokens, at) {
        Some(name) if is_time_type(&tokens[name]) => Some(Typing::Cast),
        Some(name) if tokens[name].is_any(TEXT_TYPES) => {
            is_cast_to_time(tokens, at).then_some(Typing::CastThroughText)
        }
        // The type may be a domain.
        _ => could_be_time(&text).then_some(Typing::Unknown),
    }
}

pub(super) fn is_time_type(token: &Token) -> bool {
    TYPES.iter().any(|name| spells(token, name))
}

/// Where the name of the type is, if a cast follows the token at `at`.
pub(super) fn cast_after(tokens: &[Token], at: usize) -> Option<usize> {
    let mut next = at + 1;
    while sql::reads(tokens, next, &[")"]) && closes_group(tokens, next) {
        next += 1;
    }
    let is_in_cast = || bracket_owner(&tokens[..next]).is_some_and(|owner| owner.is("CAST"));
    if sql::reads(tokens, next, &[":", ":"]) {
        next += 2;
    } else if sql::reads(tokens, next, &["AS"]) && is_in_cast() {
        next += 1;
    } else {
        return None;
    }
    if sql::reads(tokens, next, &["pg_catalog", "."]) {
        next += 2;
    }
    (next < tokens.len()).then_some(next)
}

/// Whether the bracket at `close` ends no function's arguments, so that its value is what it holds.
fn closes_group(tokens: &[Token], close: usize) -> bool {
    const BEFORE_GROUP: &[&str] = &[
        "CAST", "SELECT", "DEFAULT", "RETURN", "AND", "OR", "WHERE", "WHEN", "THEN", "ELSE",
        "BETWEEN", "IF",
    ];
    bracket_owner(&tokens[..close])
        .is_none_or(|owner| owner.kind == Kind::Symbol || owner.is_any(BEFORE_GROUP))
}

/// The token before the bracket that is open at the end of `tokens`.
pub(super) fn bracket_owner<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t Token<'a>> {
    tokens[..sql::open_bracket(tokens)?].last()
}

/// Whether the casts that follow the token at `at` lead to a time, with only text on the way.
fn is_cast_to_time(tokens: &[Token], mut at: usize) -> bool {
    while let Some(name) = cast_after(tokens, at) {
        if !tokens[name].is_any(TEXT_TYPES) {
            return is_time_type(&tokens[name]);
        }
        at = name + usize::from(sql::reads(tokens, name + 1, &["varying"]));
    }
    false
}

/// Where the type starts that `before` ends with.
pub(super) fn type_before(before: &[Token]) -> Option<usize> {
    let mut rest = before;
    if let [start @ .., with, _, zone] = rest
        && zone.is("ZONE")
        && with.is_any(&["WITH", "WITHOUT"])
    {
        rest = start;
    }
    if let [start @ .., open, _, close] = rest
        && open.is("(")
        && close.is(")")
    {
        rest = start;
    }
    let (name, rest) = rest.split_last()?;
    let schema = match rest {
        [.., _, dot] if dot.is(".") => 2,
        _ => 0,
    };
    is_time_type(name).then(|| rest.len() - schema)
}

/// Puts the constant that ends `tokens` in their place, with a cast if a type is given.
pub(super) fn rewrite(tokens: &[Token], type_name: Option<&str>, edits: &mut Edits) {
    let constant = tokens.last().expect("a constant is a token");
    // The operator hides the function's name, which a result column would take.
    let spelled = format!("({SCHEMA}.spell({}) || '')", constant.text);
    match type_name {
        Some(name) => edits.replace(tokens, &format!("CAST({spelled} AS {name})")),
        None => edits.replace(tokens, &spelled),
    }
}

/// A parameter's value is no part of the text, so it cannot be rewritten.
pub(super) fn in_parameters(request: &Request) -> Option<Unmovable> {
    const TIMES: [u32; 5] = [
        type_oid::DATE,
        type_oid::TIME,
        type_oid::TIMESTAMP,
        type_oid::TIMESTAMPTZ,
        TIMETZ,
    ];
    let values = request.params.show();
    let is_time = |index: usize| {
        let tokens = SYNTAX.tokens(&request.sql);
        let name = format!("${}", index + 1);
        let is_cast = |at: usize| tokens[at].is(&name) && is_cast_to_time(&tokens, at);
        let declared = request.params.types.get(index);
        declared.is_some_and(|oid| TIMES.contains(oid)) || (0..tokens.len()).any(is_cast)
    };
    let index = (0..values.len()).find(|at| has_time_word(&values[*at]) && is_time(*at))?;
    Some(Unmovable::new(
        format!(
            "parameter ${} is {}, which the server reads as its own time",
            index + 1,
            values[index]
        ),
        "Write now() or CURRENT_DATE in the statement, or bind a time from the `Clock`.",
    ))
}
