//! Finding words, calls and clauses among tokens.

use std::ops::Range;

use super::lexer::Token;

/// Where `pattern` occurs in `tokens`, without overlaps.
pub(crate) fn find(tokens: &[Token], pattern: &[Token]) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut at = 0;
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
    at + words.len() <= tokens.len()
        && words
            .iter()
            .zip(&tokens[at..])
            .all(|(word, token)| token.is(word))
}

/// The first token from `from` on, outside any brackets opened since, that passes `test` or closes
/// an earlier bracket.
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

/// The round bracket that is still open at the end of `tokens`.
pub(crate) fn open_bracket(tokens: &[Token]) -> Option<usize> {
    let mut depth = 0;
    tokens.iter().rposition(|token| {
        match token.text {
            "(" if depth == 0 => return true,
            "(" => depth -= 1,
            ")" => depth += 1,
            _ => {}
        }
        false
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
        let mut commas = Vec::new();
        let mut close = name + 1;
        loop {
            close = seek(tokens, close + 1, |token| token.is(","));
            if !tokens.get(close)?.is(",") {
                break;
            }
            commas.push(close);
        }
        let start = if name >= 2 && tokens[name - 1].is(".") {
            name - 2
        } else {
            name
        };
        let names_column = start > 0
            && tokens[start - 1].is_any(&["SELECT", ","])
            && tokens
                .get(close + 1)
                .is_none_or(|next| next.is_any(&[",", ";", ")", "FROM"]))
            && clause(&tokens[..start]).is_some_and(|keyword| keyword.is("SELECT"));
        (close > name + 2).then_some(Call {
            start,
            name,
            commas,
            close,
            names_column,
        })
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
