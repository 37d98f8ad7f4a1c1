//! The tokens around a protection that narrow a guard to some of its sites.

use super::rules;
use crate::sql::{self, Fit, Syntax, Token};

/// The tokens that a site must have besides the protection.
#[derive(Default)]
pub(crate) struct Narrowing {
    pub(super) syntax: Syntax,
    pub(super) whole: String,
    pub(super) before: String,
    pub(super) after: String,
}

impl Narrowing {
    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }

    /// Whether an isolation guard is bare, or spelt as the setting that makes a default.
    pub fn may_mean_default(&self) -> bool {
        self.is_empty()
            || self
                .syntax
                .lex(&self.before)
                .any(|token| rules::is_level_setting(&token))
    }

    /// The table in a guard such as `LOCK accounts`, which has no other sign of being a table lock.
    pub fn bare_table(&self) -> Option<String> {
        let tokens = self.syntax.tokens(&self.whole);
        let name = if sql::reads(&tokens, 2, &["."]) {
            tokens.get(1..4)
        } else {
            tokens.get(1..2)
        }?;
        let is_bare = tokens[0].is("LOCK") && !name[0].is_any(&["TABLE", "TABLES", "ONLY"]);
        is_bare.then(|| name.iter().map(|token| token.text).collect())
    }

    /// Whether the guard means the protection at `tokens[at]`. The name of the `function` that it
    /// is in narrows too.
    pub fn fit(&self, tokens: &[Token], at: usize, function: Option<&str>) -> Option<Fit> {
        if self.is_empty()
            || sql::find(tokens, &self.syntax.tokens(&self.whole))
                .iter()
                .any(|found| found.contains(&at))
        {
            return Some(Fit::Exact);
        }
        let start = tokens[..at]
            .iter()
            .rposition(|token| token.is(";"))
            .map_or(0, |semicolon| semicolon + 1);
        let end = tokens[at..]
            .iter()
            .position(|token| token.is(";"))
            .map_or(tokens.len(), |length| at + length);
        let has = |tokens: &[Token], part: &str| match &self.syntax.tokens(part)[..] {
            [] => true,
            [name] if function.is_some_and(|function| name.is_named(function)) => true,
            part => !sql::find(tokens, part).is_empty(),
        };
        (has(&tokens[start..at], &self.before) && has(&tokens[at..end], &self.after))
            .then_some(Fit::Apart)
    }
}
