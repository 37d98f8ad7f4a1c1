//! A rewritten function as its author wrote it, so that a guard's text can be found in it.

use super::rewrite::Rewriter;
use super::{SCHEMA, calls, install};
use crate::engine::Link;
use crate::engine::postgres::SYNTAX;
use crate::error::Result;
use crate::sql::{self, Edits, Token};

/// `source` with the server's own functions in place of their twins.
pub(in crate::engine::postgres) fn original_source(source: &str) -> Option<String> {
    if !source.contains(SCHEMA) {
        return None;
    }
    let tokens = SYNTAX.tokens(source);
    let mut edits = Edits::default();
    for at in 0..tokens.len().saturating_sub(2) {
        if sql::reads(&tokens, at, &[SCHEMA, "."]) {
            restore(&tokens, at, &mut edits);
        }
    }
    edits.apply(source)
}

fn restore(tokens: &[Token], at: usize, edits: &mut Edits) {
    let name = &tokens[at + 2];
    let is_inside = |before: &[&str], after: usize, words: &[&str]| {
        at >= before.len()
            && sql::reads(tokens, at - before.len(), before)
            && sql::reads(tokens, at + after, words)
    };
    let keyword = calls::KEYWORDS
        .iter()
        .find(|(keyword, _)| calls::spells(name, keyword));
    match keyword {
        // CAST(race_clock.localtime() AS time(3))
        Some((keyword, type_name))
            if is_inside(&["CAST", "("], 5, &["AS", type_name, "("])
                && sql::reads(tokens, at + 9, &[")", ")"]) =>
        {
            let original = format!("{keyword}({})", tokens[at + 8].text);
            edits.replace(&tokens[at - 2..=at + 10], &original);
        }
        Some((keyword, _)) if sql::reads(tokens, at + 3, &["(", ")"]) => {
            edits.replace(&tokens[at..=at + 4], keyword);
        }
        // (race_clock.spell('now') || '')
        _ if name.is("spell") && is_inside(&["("], 5, &[")", "|", "|", "''", ")"]) => {
            edits.replace(&tokens[at - 1..=at + 9], tokens[at + 4].text);
        }
        _ if calls::functions(true)
            .iter()
            .any(|one| calls::spells(name, one)) =>
        {
            edits.replace(&tokens[at..=at + 2], name.text);
        }
        _ => {}
    }
}

/// `sql` rewritten, if the database that `link` is in follows a clock.
pub(in crate::engine::postgres) fn moved_again(link: &mut Link, sql: &str) -> Result<String> {
    let is_installed = format!("SELECT to_regnamespace('{SCHEMA}') IS NOT NULL");
    if !link.row(&is_installed)?.flag(0) {
        return Ok(sql.into());
    }
    let rewriter = Rewriter {
        has_uuidv7: install::has_uuidv7(link)?,
        ..Rewriter::default()
    };
    Ok(rewriter.offline(sql).text.unwrap_or_else(|| sql.into()))
}
