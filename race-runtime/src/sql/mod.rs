//! SQL as tokens: finding, splitting and editing it, never inside strings or comments.

mod lexer;
mod site;
#[cfg(test)]
pub(crate) mod tests;

use std::ops::Range;

pub(crate) use lexer::{Kind, Syntax, Token};
pub(crate) use site::{Fit, Sender, Site, Statement, Usage};

use crate::harness::Fnv;

/// Where `pattern` occurs in `tokens`, without overlaps.
pub(crate) fn find(tokens: &[Token], pattern: &[Token]) -> Vec<Range<usize>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while !pattern.is_empty() && at + pattern.len() <= tokens.len() {
        if pattern.iter().zip(&tokens[at..]).all(|(a, b)| a.matches(b)) {
            found.push(at..at + pattern.len());
            at += pattern.len();
        } else {
            at += 1;
        }
    }
    found
}

/// Whether the keywords or symbols `words` stand at `at`.
pub(crate) fn reads(tokens: &[Token], at: usize, words: &[&str]) -> bool {
    at + words.len() <= tokens.len() && words.iter().zip(&tokens[at..]).all(|(word, token)| token.is(word))
}

/// The first token from `from` on, outside any brackets opened since, that passes `test` or closes an earlier bracket.
pub(crate) fn seek(tokens: &[Token], from: usize, test: impl Fn(&Token) -> bool) -> usize {
    let mut depth = 0;
    for (at, token) in tokens.iter().enumerate().skip(from) {
        match token.text {
            ")" | "]" if depth == 0 => return at,
            _ if depth == 0 && test(token) => return at,
            ")" | "]" => depth -= 1,
            "(" | "[" => depth += 1,
            _ => {}
        }
    }
    tokens.len()
}

/// The statements of a script. A routine's `BEGIN .. END` body stays whole.
pub(crate) fn statements<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let (mut all, mut start, mut brackets, mut blocks, mut is_routine) = (Vec::new(), 0, 0, 0, false);
    for (at, token) in tokens.iter().enumerate() {
        if token.text == ";" && brackets <= 0 && blocks <= 0 {
            all.push(&tokens[start..at]);
            (start, brackets, blocks, is_routine) = (at + 1, 0, 0, false);
        } else if at > start && tokens[start].is("CREATE") {
            brackets += i32::from(token.is("(")) - i32::from(token.is(")"));
            // BEGIN and END are also good names for columns.
            if brackets == 0 && (token.is("CASE") || !tokens[at - 1].is_any(&[".", ",", "SELECT"])) {
                let ends_other =
                    || tokens.get(at + 1).is_some_and(|next| next.is_any(&["IF", "LOOP", "WHILE", "REPEAT"]));
                is_routine |= token.is_any(&["FUNCTION", "PROCEDURE", "TRIGGER", "EVENT"]);
                blocks += i32::from(is_routine && (token.is("BEGIN") || token.is("CASE") && !tokens[at - 1].is("END")));
                blocks -= i32::from(is_routine && token.is("END") && !ends_other());
            }
        }
    }
    all.push(&tokens[start..]);
    all.retain(|statement| !statement.is_empty());
    all
}

/// A hash of the statement without its values, spacing and case. Replay tokens hold it.
pub(crate) fn shape(sql: &str, syntax: Syntax) -> Fnv {
    syntax.lex(sql).fold(Fnv::default(), |hash, token| match token.kind {
        Kind::Text | Kind::Number => hash.with("?"),
        // The sign of a random number, and the digits in a generated name, are values too.
        _ if token.text == "-" => hash,
        _ => hash.with(token.text.to_ascii_lowercase().trim_end_matches(|c: char| c.is_ascii_digit())),
    })
}

/// A call of a function, as indices into the tokens.
pub(crate) struct Call {
    /// The start of the function's name, with its schema if it has one.
    pub start: usize,
    pub name: usize,
    /// The commas between the arguments.
    pub commas: Vec<usize>,
    pub close: usize,
    /// The call is a whole result column, which is named after it.
    pub names_column: bool,
}

/// The calls of any of `functions`.
pub(crate) fn calls(tokens: &[Token], functions: &[&str]) -> Vec<Call> {
    let call = |name: usize| {
        if !tokens[name].is_any(functions) || !reads(tokens, name + 1, &["("]) {
            return None;
        }
        let (mut commas, mut close) = (Vec::new(), name + 1);
        loop {
            close = seek(tokens, close + 1, |token| token.is(","));
            if !tokens.get(close)?.is(",") {
                break;
            }
            commas.push(close);
        }
        let start = if name >= 2 && tokens[name - 1].is(".") { name - 2 } else { name };
        let names_column = start > 0
            && tokens[start - 1].is_any(&["SELECT", ","])
            && tokens.get(close + 1).is_none_or(|next| next.is_any(&[",", ";", ")", "FROM"]))
            && clause(&tokens[..start]).is_some_and(|keyword| keyword.is("SELECT"));
        (close > name + 2).then_some(Call { start, name, commas, close, names_column })
    };
    (0..tokens.len()).filter_map(call).collect()
}

/// The keyword, or the open bracket, that the end of `tokens` belongs to.
pub(crate) fn clause<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t Token<'a>> {
    const STARTS: &[&str] = &[
        "(",
        "[",
        ";",
        "SELECT",
        "FROM",
        "WHERE",
        "BY",
        "SET",
        "INTO",
        "RETURNING",
        "UPDATE",
        "TABLE",
        "TABLES",
        "VALUES",
    ];
    let mut depth = 0;
    tokens.iter().rev().find(|token| {
        match token.text {
            ")" | "]" => depth += 1,
            "(" | "[" if depth > 0 => depth -= 1,
            _ => return depth == 0 && token.is_any(STARTS),
        }
        false
    })
}

/// Changes to one text, in any order.
#[derive(Default)]
pub(crate) struct Edits(Vec<(Range<usize>, String)>);

impl Edits {
    /// Replaces `tokens`, and whatever stands between them.
    pub fn replace(&mut self, tokens: &[Token], with: &str) {
        if let (Some(first), Some(last)) = (tokens.first(), tokens.last()) {
            // The spaces keep the new text from joining its neighbours.
            self.0.push((first.start..last.end(), format!(" {with} ")));
        }
    }

    pub fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.0.push((at..at, text.into()));
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The edited text, or `None` if there was no edit. An edit inside a replaced range is dropped with it.
    pub fn apply(mut self, sql: &str) -> Option<String> {
        self.0.first()?;
        self.0.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut edited, mut done) = (String::new(), 0);
        for (range, text) in &self.0 {
            if range.start >= done {
                edited += &sql[done..range.start];
                edited += text;
                done = range.end;
            }
        }
        Some(edited + &sql[done..])
    }
}
