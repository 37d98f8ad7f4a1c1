//! Taking a guard out changes the guard and nothing else.

use super::guard::rules::{self, Cut};
use crate::sql::tests::{BACKTICKS, DOLLARS, decoys, jumble};
use crate::sql::{Syntax, Token};

/// In any surroundings, `with` becomes `without`; and the surroundings alone are left as they are.
pub(super) fn rewrites(
    syntax: Syntax,
    rule: &dyn Fn(&[Token]) -> Vec<Cut>,
    with: &str,
    without: &str,
) {
    let mut random = fastrand::Rng::with_seed(3);
    let pieces = decoys(syntax, &with.replace(['\'', '"', '`'], ""));
    let texts = |sql: &str| {
        syntax
            .lex(sql)
            .map(|token| token.text.to_owned())
            .collect::<Vec<_>>()
    };
    let rewrite = |sql: &str| rules::apply(sql, rule(&syntax.tokens(sql)));
    for _ in 0..200 {
        let before = jumble(&mut random, &pieces);
        let after = jumble(&mut random, &pieces);
        assert_eq!(rewrite(&format!("{before}{after}")), None);
        let rewritten = rewrite(&format!("{before};{with};{after}")).expect(with);
        assert!(
            rewritten.starts_with(&before) && rewritten.ends_with(&after),
            "{rewritten}"
        );
        assert_eq!(
            texts(&rewritten),
            texts(&format!("{before};{without};{after}")),
            "{rewritten}"
        );
    }
}

#[test]
fn the_guards_that_both_engines_have() {
    for syntax in [DOLLARS, BACKTICKS] {
        let rows = rules::row_lock(syntax, "FOR UPDATE");
        rewrites(
            syntax,
            &rows,
            "SELECT (SELECT 1 FROM t for update OF a, s.b SKIP LOCKED)FOR UPDATE NOWAIT",
            "SELECT (SELECT 1 FROM t)",
        );
        rewrites(
            syntax,
            &rules::row_lock(syntax, "LOCK IN SHARE MODE"),
            "SELECT 1 LOCK IN SHARE MODE",
            "SELECT 1",
        );
        rewrites(
            syntax,
            &rules::table_lock("DO 0"),
            "LOCK TABLE a, b IN SHARE MODE",
            "DO 0",
        );
        let level = rules::isolation(syntax, "REPEATABLE READ", "'low'");
        rewrites(
            syntax,
            &level,
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY",
        );
        rewrites(
            syntax,
            &level,
            "SET transaction_isolation = 'REPEATABLE-READ'",
            "SET transaction_isolation = 'low'",
        );
        rewrites(
            syntax,
            &rules::replacement(syntax, "AND v = 2", "AND 2 = 2"),
            "DELETE FROM t WHERE(a)and V=2",
            "DELETE FROM t WHERE(a) AND 2 = 2",
        );
        assert_eq!(rows(&syntax.tokens("SELECT 1 FOR NO KEY UPDATE")).len(), 0);
    }
}
