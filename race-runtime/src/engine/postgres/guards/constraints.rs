//! Dropping a unique or exclusion rule, and the `ON CONFLICT` clauses that need it.

use std::collections::BTreeSet;

use crate::engine::guard::rules::{Cut, Rule};
use crate::engine::postgres::{SYNTAX, literal};
use crate::engine::{Link, Row, UniqueRule};
use crate::error::Result;
use crate::sql::{self, Site, Token};

/// The indexes that enforce a rule. Index `i` is on table `t`, in schema `n`.
const INDEXES: &str = "
    pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_class t ON t.oid = indrelid
    JOIN pg_namespace n ON n.oid = t.relnamespace
    LEFT JOIN pg_constraint ON conindid = indexrelid AND contype IN ('p', 'u', 'x')
    WHERE indexrelid >= 16384 AND (indisunique OR indisexclusion)";

const TABLE: &str = "format('%I.%I', n.nspname, t.relname)";

pub(super) fn all(link: &mut Link) -> Result<Vec<UniqueRule>> {
    let query = format!(
        "SELECT i.relname, {TABLE}, format('%I.%I', t.relname, i.relname),
                format('constraint \"%s\"', i.relname), t.relname,
                (SELECT string_agg(pg_get_indexdef(indexrelid, k, true), ' ')
                   FROM generate_series(1, indnkeyatts) k),
                (SELECT string_agg(proname, ' ') FROM pg_proc
                  WHERE oid >= 16384 AND strpos(lower(prosrc), lower(t.relname)) > 0),
                EXISTS (SELECT FROM pg_attribute
                          LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
                         WHERE attrelid = t.oid AND attnum = ANY (indkey)
                           AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ 'nextval|uuid'))
           FROM {INDEXES} ORDER BY 2, 1"
    );
    UniqueRule::read(link, &query)
}

/// The rules called `name`. `owner` is a table or a schema.
pub(super) fn find(link: &mut Link, owner: Option<&str>, name: &str) -> Result<Vec<Site>> {
    let mut query = format!(
        "SELECT {TABLE}, i.relname FROM {INDEXES} AND i.relname IN ({0}, lower({0}))",
        literal(name)
    );
    if let Some(owner) = owner {
        query += &format!(
            " AND lower({}) IN (lower(t.relname), lower(n.nspname))",
            literal(owner)
        );
    }
    let rows = link.query(&query)?;
    Ok(rows
        .iter()
        .map(Row::columns)
        .map(|[table, name]| Site::Constraint {
            table: table.into(),
            name: name.into(),
        })
        .collect())
}

/// Drops the rule, and says how to take out the clauses that need it.
pub(super) fn remove(link: &mut Link, table: &str, name: &str) -> Result<Rule> {
    let row = link.row(&format!(
        "SELECT CASE WHEN conname IS NULL THEN format('DROP INDEX %s', indexrelid::regclass)
                     ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass,
                         conname) END,
                n.nspname, t.relname,
                (SELECT string_agg(pg_get_indexdef(indexrelid, k, true), ',')
                 FROM generate_series(1, indnkeyatts) k)
           FROM {INDEXES} AND {TABLE} = {} AND i.relname = {}",
        literal(table),
        literal(name)
    ))?;
    let [drop, schema, table, key] = row.columns().map(String::from);
    link.execute(&drop)
        .map_err(|error| error.fix("Guard something else that the test depends on."))?;
    let index = Index {
        name: name.into(),
        schema,
        table,
        key,
    };
    Ok(Box::new(move |tokens| index.conflict_clauses(tokens)))
}

struct Index {
    name: String,
    schema: String,
    table: String,
    /// Its columns and expressions.
    key: String,
}

impl Index {
    fn conflict_clauses(&self, tokens: &[Token]) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for at in (0..tokens.len()).filter(|&at| sql::reads(tokens, at, &["ON", "CONFLICT"])) {
            let names_it = if sql::reads(tokens, at + 2, &["ON", "CONSTRAINT"]) {
                tokens
                    .get(at + 4)
                    .is_some_and(|token| token.is_named(&self.name))
            } else {
                sql::reads(tokens, at + 2, &["("])
                    && columns(&tokens[at + 3..sql::seek(tokens, at + 3, |_| false)])
                        == columns(&SYNTAX.tokens(&self.key))
            };
            if names_it && self.is_on_inserted_table(&tokens[..at]) {
                let end = sql::seek(tokens, at, |token| token.is_any(&[";", "RETURNING"]));
                cuts.push(Cut::replacing(tokens, at..end, ""));
            }
        }
        cuts
    }

    fn is_on_inserted_table(&self, before: &[Token]) -> bool {
        let insert = (0..before.len()).rfind(|&at| sql::reads(before, at, &["INSERT", "INTO"]));
        match insert.map(|at| &before[at + 2..]) {
            Some([schema, dot, table, ..]) if dot.is(".") => {
                schema.is_named(&self.schema) && table.is_named(&self.table)
            }
            Some([table, ..]) => table.is_named(&self.table),
            _ => false,
        }
    }
}

/// The names in a key, in no order, without the casts that the server adds to an expression.
fn columns(tokens: &[Token]) -> BTreeSet<String> {
    let uncast = tokens
        .iter()
        .enumerate()
        .filter(|(at, _)| *at == 0 || !tokens[at - 1].is(":"));
    uncast
        .filter_map(|(_, token)| token.name())
        .map(str::to_lowercase)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::guard_tests::rewrites;

    #[test]
    fn only_the_conflict_clause_that_needs_the_index_goes() {
        let index = Index {
            name: "once".into(),
            schema: "s".into(),
            table: "t".into(),
            key: "a,lower(b::text)".into(),
        };
        let with = "WITH x AS (INSERT INTO t VALUES ($1) ON CONFLICT (lower(b), \
             a) WHERE a > 0 DO UPDATE SET a = (SELECT 1)) TABLE x";
        rewrites(
            SYNTAX,
            &|tokens| index.conflict_clauses(tokens),
            with,
            "WITH x AS (INSERT INTO t VALUES ($1)) TABLE x",
        );
        for other in [
            "t VALUES (1) ON CONFLICT (a)",
            "u VALUES (1) ON CONFLICT (a, lower(b))",
            "other.t VALUES (1) ON CONFLICT ON CONSTRAINT once",
            "t VALUES (1) ON CONFLICT",
        ] {
            assert!(
                index
                    .conflict_clauses(&SYNTAX.tokens(&format!("INSERT INTO {other} DO NOTHING")))
                    .is_empty()
            );
        }
    }
}
