//! Recognising a statement from one run to the next.

use super::lexer::{Kind, Syntax};
use crate::harness::Fnv;

/// A hash of the statement without its values, spacing and case. Replay tokens hold it.
pub(crate) fn shape(sql: &str, syntax: Syntax) -> Fnv {
    syntax
        .lex(sql)
        .fold(Fnv::default(), |hash, token| match token.kind {
            Kind::Text | Kind::Number => hash.with("?"),
            // The sign of a random number, and the digits in a generated name, are values too.
            _ if token.text == "-" => hash,
            _ => hash.with(
                token
                    .text
                    .to_ascii_lowercase()
                    .trim_end_matches(|c: char| c.is_ascii_digit()),
            ),
        })
}
