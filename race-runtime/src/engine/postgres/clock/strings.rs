//! String constants that hold code.

use crate::engine::postgres::literal;
use crate::sql::{self, Kind, Token};

/// What a string constant stands for. `None` if it is cut short, or has an escape by number.
pub(super) fn contents(token: &Token) -> Option<String> {
    if token.kind != Kind::Text {
        return None;
    }
    if let Some(tag) = dollar_tag(token) {
        return Some(token.text.strip_prefix(tag)?.strip_suffix(tag)?.into());
    }
    if let Some(rest) = token.text.strip_prefix('\'') {
        return Some(rest.strip_suffix('\'')?.replace("''", "'"));
    }
    let mut chars = token.text[2..].strip_suffix('\'')?.chars();
    let mut text = String::new();
    while let Some(next) = chars.next() {
        text.push(match next {
            '\'' => chars.next()?,
            '\\' => match chars.next()? {
                'b' => '\u{8}',
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                '0'..='7' | 'x' | 'u' | 'U' => return None,
                other => other,
            },
            other => other,
        });
    }
    Some(text)
}

/// `text` as a constant in the style of `token`.
pub(super) fn quoted_like(token: &Token, text: &str) -> String {
    match dollar_tag(token) {
        Some(tag) => [tag, text, tag].concat(),
        None if token.text.starts_with('\'') => format!("'{}'", text.replace('\'', "''")),
        None => literal(text),
    }
}

fn dollar_tag<'a>(token: &Token<'a>) -> Option<&'a str> {
    let end = token.text.strip_prefix('$')?.find('$')?;
    Some(&token.text[..end + 2])
}

/// If the token at `at` is the body of a function or a DO block, its language in lower case.
pub(super) fn language_of_body(tokens: &[Token], at: usize) -> Option<String> {
    let is_block = match &tokens[..at] {
        _ if tokens[at].kind != Kind::Text => return None,
        [.., last] if last.is("DO") => true,
        [.., first, second, _] if first.is("DO") && second.is("LANGUAGE") => true,
        [.., last] if last.is("AS") => false,
        _ => return None,
    };
    let start = tokens[..at].iter().rposition(|token| token.is(";"));
    let end = sql::seek(tokens, at, |token| token.is(";"));
    let statement = &tokens[start.map_or(0, |at| at + 1)..end];
    let is_routine = |token: &Token| token.is_any(&["FUNCTION", "PROCEDURE"]);
    if !is_block && !statement.iter().any(is_routine) {
        return None;
    }
    // An argument or a result column may be called `language` too, but those are in brackets.
    let keyword = sql::seek(statement, 0, |token| token.is("LANGUAGE"));
    let Some(language) = statement.get(keyword + 1) else {
        return Some("plpgsql".into());
    };
    let name = contents(language).or(language.name().map(String::from))?;
    Some(name.to_lowercase())
}
