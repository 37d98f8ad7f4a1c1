//! The places that have a guard, and what runs have found out about them.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::lexer::{Kind, Token};
use super::scan::seek;

/// One place that has a guard. A guard is removed at one site at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Site {
    Statement(Statement),
    /// The isolation level that a session has until it names another.
    DefaultLevel,
    Constraint {
        table: String,
        name: String,
    },
    /// With its schema and the types of its arguments.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    Function(String),
}

/// Whose statement it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    Application,
    /// The body, or a holder.
    Test,
}

/// How surely a guard means a site, the surest first. Only the sites with the best fit are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    /// The site has the guard's tokens in a row.
    Exact,
    /// The site has other tokens between the protection and those that narrow it.
    Apart,
    /// The site has the guard, but nothing shows that the application uses it.
    Unused,
}

/// What runs have shown about one guard.
#[derive(Debug, Default)]
pub(crate) struct Usage {
    pub sites: BTreeMap<Site, Fit>,
    /// Without the guard, a statement's columns or parameters have other types.
    pub changes_types: bool,
}

impl Usage {
    pub fn add(&mut self, site: Site, fit: Fit) {
        let best = self.sites.entry(site).or_insert(fit);
        *best = fit.min(*best);
    }

    pub fn merge(&mut self, other: Self) {
        self.changes_types |= other.changes_types;
        for (site, fit) in other.sites {
            self.add(site, fit);
        }
    }
}

/// A statement, which equals any other that differs only in its values, spacing and case.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    /// As it was first sent.
    pub text: String,
    outline: Vec<String>,
}

impl Statement {
    /// `tokens` are those of one statement in `sql`.
    pub fn new(sql: &str, tokens: &[Token]) -> Self {
        let start = tokens.first().map_or(0, |token| token.start);
        let end = tokens.last().map_or(0, Token::end);
        Self {
            text: sql[start..end].into(),
            outline: outline(tokens),
        }
    }

    /// The same for two statements that are equal.
    pub fn outline(&self) -> String {
        self.outline.join(" ")
    }
}

impl Ord for Statement {
    fn cmp(&self, other: &Self) -> Ordering {
        self.outline.cmp(&other.outline)
    }
}

impl PartialOrd for Statement {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Statement {
    fn eq(&self, other: &Self) -> bool {
        self.outline == other.outline
    }
}

impl Eq for Statement {}

/// Unlike [`super::shape()`], this keeps the digits of names: `shard1` and `shard2` are two tables.
fn outline(tokens: &[Token]) -> Vec<String> {
    let mut outline = Vec::new();
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        let length = value_length(&tokens[at..]);
        if length > 0 {
            outline.push(if token.kind == Kind::Param { "$" } else { "?" }.into());
            at += length;
            continue;
        }
        outline.push(token.name().unwrap_or(token.text).to_lowercase());
        at += 1;
        // How long a list is depends on the data too.
        if token.is_any(&["IN", "ARRAY", "VALUES"]) {
            at = after_lists(tokens, at);
        }
    }
    outline
}

/// How many tokens the value at the front has, or 0.
fn value_length(tokens: &[Token]) -> usize {
    let is_number = |token: &Token| {
        token.kind == Kind::Number || token.kind == Kind::Word && token.text.starts_with("0x")
    };
    match tokens {
        [sign, digits, ..] if sign.is("-") && is_number(digits) => 1 + value_length(&tokens[1..]),
        [whole, point, fraction, ..]
            if is_number(whole) && point.is(".") && is_number(fraction) =>
        {
            3
        }
        [first, ..] if is_number(first) || matches!(first.kind, Kind::Text | Kind::Param) => 1,
        [first, ..] if first.is_any(&["TRUE", "FALSE", "NULL"]) => 1,
        _ => 0,
    }
}

/// The end of the bracketed lists of plain values that start at `from`.
fn after_lists(tokens: &[Token], from: usize) -> usize {
    let mut end = from;
    let mut open = from;
    while tokens
        .get(open)
        .is_some_and(|token| token.is_any(&["(", "["]))
    {
        let close = seek(tokens, open + 1, |_| false);
        let is_plain =
            |at: usize| value_length(&tokens[at..]) > 0 || tokens[at].is_any(&[",", ".", "(", ")"]);
        if close == tokens.len() || !(open + 1..close).all(is_plain) {
            break;
        }
        end = close + 1;
        if !tokens.get(end).is_some_and(|token| token.is(",")) {
            break;
        }
        open = end + 1;
    }
    end
}

#[cfg(test)]
mod tests {
    use super::Statement;
    use crate::sql::tests::DOLLARS;

    fn statement(sql: &str) -> Statement {
        Statement::new(sql, &DOLLARS.tokens(sql))
    }

    #[test]
    fn values_do_not_make_another_site() {
        for (a, b) in [
            (
                "SELECT FROM t WHERE a = 1 AND b = 'x'",
                "select from \"t\" where a=-2.5 and b = NULL -- note",
            ),
            (
                "SELECT FROM t WHERE a IN ($1) LIMIT $2",
                "SELECT FROM t WHERE a IN ($1, $2, $3) LIMIT $4",
            ),
            (
                "INSERT INTO t VALUES (1, 2)",
                "INSERT INTO t VALUES (3, 4), (5, -6)",
            ),
        ] {
            assert_eq!(statement(a), statement(b));
        }
    }

    #[test]
    fn anything_else_does() {
        for (a, b) in [
            ("SELECT FROM shard1", "SELECT FROM shard2"),
            ("SELECT f($1)", "SELECT f($1, $2)"),
            (
                "SELECT FROM t WHERE a IN (SELECT b)",
                "SELECT FROM t WHERE a IN (SELECT c)",
            ),
            ("SELECT a - b", "SELECT a b"),
        ] {
            assert_ne!(statement(a), statement(b));
        }
    }
}
