//! Taking a guard out changes the guard and nothing else.

use super::Removal;
use crate::sql::Syntax;
use crate::sql::tests::{BACKTICKS, DOLLARS, decoys, jumble};

/// In any surroundings, `with` becomes `without`; and the surroundings alone are left as they are.
pub(super) fn rewrites(syntax: Syntax, removal: &Removal, with: &str, without: &str) {
    let (mut random, pieces) = (fastrand::Rng::with_seed(3), decoys(syntax, &with.replace(['\'', '"', '`'], "")));
    let texts = |sql: &str| syntax.lex(sql).map(|token| token.text.to_owned()).collect::<Vec<_>>();
    for _ in 0..200 {
        let (before, after) = (jumble(&mut random, &pieces), jumble(&mut random, &pieces));
        assert_eq!(removal.rewrite(&format!("{before}{after}")), None);
        let rewritten = removal.rewrite(&format!("{before};{with};{after}")).expect(with);
        assert!(rewritten.starts_with(&before) && rewritten.ends_with(&after), "{rewritten}");
        assert_eq!(texts(&rewritten), texts(&format!("{before};{without};{after}")), "{rewritten}");
    }
}

#[test]
fn the_guards_that_both_engines_have() {
    for syntax in [DOLLARS, BACKTICKS] {
        let rows = Removal::of_row_lock(syntax, "FOR UPDATE");
        rewrites(
            syntax,
            &rows,
            "SELECT (SELECT 1 FROM t for update OF a, s.b SKIP LOCKED)FOR UPDATE NOWAIT",
            "SELECT (SELECT 1 FROM t)",
        );
        rewrites(
            syntax,
            &Removal::of_row_lock(syntax, "LOCK IN SHARE MODE"),
            "SELECT 1 LOCK IN SHARE MODE",
            "SELECT 1",
        );
        rewrites(syntax, &Removal::of_table_lock(syntax, "DO 0"), "LOCK TABLE a, b IN SHARE MODE", "DO 0");
        let level = Removal::of_isolation(syntax, "REPEATABLE READ", "'low'");
        rewrites(
            syntax,
            &level,
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY",
        );
        rewrites(syntax, &level, "SET transaction_isolation = 'REPEATABLE-READ'", "SET transaction_isolation = 'low'");
        rewrites(
            syntax,
            &Removal::replacing(syntax, "AND v = 2", "AND 2 = 2"),
            "DELETE FROM t WHERE(a)and V=2",
            "DELETE FROM t WHERE(a) AND 2 = 2",
        );
        assert_eq!(rows.rewrite("SELECT 1 FOR NO KEY UPDATE"), None);
    }
}
