//! Reading from a statement's text which tables and views it writes.

use crate::engine::postgres::SYNTAX;
use crate::engine::row_stop::words;
use crate::sql::{self, Kind, Token};

/// A table or view, spelled as in the catalog.
pub(super) struct Target {
    pub schema: Option<String>,
    pub name: String,
    pub may_delete: bool,
}

pub(super) fn of(sql: &str) -> Vec<Target> {
    let mut targets = Vec::new();
    for statement in sql::statements(&SYNTAX.tokens(sql)) {
        let (with, main) = statement.split_at(words::verb(statement));
        // The server allows a query that writes only in the outermost WITH.
        for query in named_queries(with) {
            targets.extend(target(&query[words::verb(query)..]));
        }
        targets.extend(target(main));
    }
    targets
}

/// What stands in the brackets after each AS of a WITH clause.
fn named_queries<'t, 'a>(with: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut queries = Vec::new();
    let mut close = 0;
    loop {
        let open = sql::seek(with, close + 1, |token| token.is("("));
        if open >= with.len() {
            return queries;
        }
        close = sql::seek(with, open + 1, |_| false);
        if with[open - 1].is_any(&["AS", "MATERIALIZED"]) {
            queries.push(&with[open + 1..close]);
        }
    }
}

fn target(statement: &[Token]) -> Option<Target> {
    let (verb, rest) = statement.split_first()?;
    if !verb.is_any(&["INSERT", "UPDATE", "DELETE", "MERGE"]) {
        return None;
    }
    let mut path = words::path(words::skip(rest, &["INTO", "FROM", "ONLY", "("]));
    let name = folded(&path.pop()?);
    Some(Target {
        schema: path.last().map(folded),
        name,
        may_delete: verb.is_any(&["DELETE", "MERGE"]),
    })
}

fn folded(part: &Token) -> String {
    match part.kind {
        Kind::Word => part.text.to_ascii_lowercase(),
        _ => words::unquoted(part),
    }
}

#[cfg(test)]
mod tests {
    use crate::engine::postgres::Pg;
    use crate::engine::row_stop::StopRows;

    #[track_caller]
    fn check(sql: &str, tables: &[&str]) {
        assert_eq!(Pg.written_tables(sql), tables, "{sql}");
    }

    #[test]
    fn each_verb_has_its_table() {
        check("INSERT INTO a (k) SELECT k FROM b", &["a"]);
        check(
            "insert into a values (1) on conflict (k) do update set n = 1",
            &["a"],
        );
        check("UPDATE ONLY (a) SET n = b.n FROM b", &["a"]);
        check("/* b */ DELETE FROM ONLY a x USING b", &["a"]);
        check(
            "MERGE INTO a USING b ON true WHEN MATCHED THEN DELETE",
            &["a"],
        );
        check(
            "DELETE FROM a; UPDATE b SET n = 1; DELETE FROM a",
            &["a", "b"],
        );
    }

    #[test]
    fn names_are_spelled_as_in_the_catalog() {
        check("UPDATE Shop.Orders SET n = 1", &["orders"]);
        check(r#"UPDATE db."a.b"."Or""ders" SET n = 1"#, &[r#"Or"ders"#]);
        check(r#"DELETE FROM "only""#, &["only"]);
    }

    #[test]
    fn named_queries_may_write() {
        check(
            "WITH q AS (SELECT 1 FROM b FOR UPDATE) DELETE FROM a",
            &["a"],
        );
        check(
            "WITH update AS (DELETE FROM a RETURNING k) TABLE update",
            &["a"],
        );
        check(
            "WITH RECURSIVE p (k) AS NOT MATERIALIZED (DELETE FROM a RETURNING k),
                  q AS (WITH r AS (SELECT 1) UPDATE b SET n = 1)
             INSERT INTO c SELECT k FROM p",
            &["a", "b", "c"],
        );
    }

    #[test]
    fn other_statements_write_no_table() {
        check("SELECT 'DELETE FROM a' FROM b FOR UPDATE OF b", &[]);
        check(
            "CREATE RULE r AS ON UPDATE TO a DO (SELECT 1; DELETE FROM b)",
            &[],
        );
        check("EXPLAIN DELETE FROM a", &[]);
        for broken in [
            "",
            "UPDATE",
            "WITH",
            "WITH )",
            "WITH q AS (",
            "WITH q AS ()",
        ] {
            check(broken, &[]);
        }
    }
}
