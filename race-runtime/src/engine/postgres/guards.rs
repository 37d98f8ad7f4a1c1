//! Taking guards out of PostgreSQL's statements, functions and schema.

use super::{Pg, SYNTAX, identifier, literal};
use crate::engine::guard::{Sort, Unguard};
use crate::engine::{Guard, Link, Removal};
use crate::error::{Error, Result};
use crate::sql::{self, Edits, Token};

/// Set in a holder's session, whose calls keep the guard.
const HOLDER: &str = "race_test.holder";

impl Unguard for Pg {
    fn remove_guard(&self, link: &mut Link, guard: &Guard) -> Result<Removal> {
        let mut removal = match guard.sort(SYNTAX)? {
            Sort::Replace(to) => Removal::replacing(SYNTAX, &guard.text, to),
            Sort::RowLock => Removal::of_row_lock(SYNTAX, &guard.text),
            Sort::TableLock => Removal::of_table_lock(SYNTAX, "SET LOCAL application_name FROM CURRENT"),
            Sort::Isolation => {
                let mut removal = Removal::of_isolation(SYNTAX, &guard.text, "'read committed'");
                let level = guard.text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
                removal.session = Some(format!(
                    "SELECT set_config('default_transaction_isolation', 'read committed', false)
                      WHERE current_setting('default_transaction_isolation') = {}",
                    literal(&level)
                ));
                removal
            }
            Sort::Name(name) if is_lock_function(name) => of_lock_function(name),
            Sort::Name(name) => drop_index(link, name)?.ok_or_else(|| guard.unknown())?,
        };
        rewrite_functions(link, &mut removal)?;
        Ok(removal)
    }
}

fn is_lock_function(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let rest = name.strip_prefix("pg_try_advisory_").or(name.strip_prefix("pg_advisory_"));
    rest.is_some_and(|rest| matches!(rest.trim_end_matches("_shared"), "lock" | "xact_lock"))
}

/// Each call becomes one of a built-in function with the same result, so it can stand in FROM too.
fn of_lock_function(name: &str) -> Removal {
    let lock = name.to_ascii_lowercase();
    let unlock = (!lock.contains("xact")).then(|| lock.replace("_try", "").replace("lock", "unlock"));
    Removal::new(SYNTAX, move |tokens, edits| {
        let named = |call: &sql::Call, edits: &mut Edits| {
            if call.names_column {
                edits.insert(tokens[call.close].end(), format!(" AS {}", tokens[call.name].text));
            }
        };
        for call in sql::calls(tokens, &[&lock]) {
            let (open, close) =
                if lock.contains("try") { ("int8eq(0, 0 & ((", "))") } else { ("pg_sleep(0 & ((", "))") };
            edits.replace(&tokens[call.start..call.name + 2], &format!("pg_catalog.{open}"));
            call.commas.iter().for_each(|&comma| edits.replace(&tokens[comma..=comma], ")::int4 # ("));
            let key = if call.commas.is_empty() { "int8" } else { "int4" };
            edits.replace(&tokens[call.close..=call.close], &format!(")::{key}{close}"));
            named(&call, edits);
        }
        // The unlock still runs, in case another function took the lock.
        for call in sql::calls(tokens, unlock.as_deref().as_slice()) {
            edits.insert(tokens[call.start].start, "pg_catalog.boolge(true, ");
            edits.insert(tokens[call.close].end(), ")");
            named(&call, edits);
        }
    })
    .of_function(name)
}

fn drop_index(link: &mut Link, name: &str) -> Result<Option<Removal>> {
    let found = link.query(&format!(
        "SELECT CASE WHEN conname IS NULL THEN format('DROP INDEX %s', indexrelid::regclass)
                     ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, conname) END, t.relname,
                (SELECT string_agg(pg_get_indexdef(indexrelid, n, true), ',') FROM generate_series(1, indnkeyatts) n)
           FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_class t ON t.oid = indrelid
           LEFT JOIN pg_constraint ON conindid = indexrelid AND contype IN ('p', 'u', 'x')
          WHERE indexrelid >= 16384 AND (indisunique OR indisexclusion) AND i.relname IN ({0}, lower({0}))",
        literal(name)
    ))?;
    for row in &found {
        link.execute(row.text(0)).map_err(|error| error.fix("Guard something else that the test depends on."))?;
    }
    let targets = found.iter().map(|row| (row.text(1).to_owned(), row.text(2).to_owned())).collect();
    Ok((!found.is_empty()).then(|| of_conflict_clauses(name, targets)))
}

/// Removes each `ON CONFLICT` clause that needs the index `name`, which is on these tables and columns.
fn of_conflict_clauses(name: &str, targets: Vec<(String, String)>) -> Removal {
    let name = name.to_owned();
    let mut removal = Removal::new(SYNTAX, move |tokens, edits| {
        for at in (0..tokens.len()).filter(|&at| sql::reads(tokens, at, &["ON", "CONFLICT"])) {
            let needs_it = if sql::reads(tokens, at + 2, &["ON", "CONSTRAINT"]) {
                tokens.get(at + 4).is_some_and(|token| token.is_named(&name))
            } else if sql::reads(tokens, at + 2, &["("]) {
                let target = columns(&tokens[at + 3..sql::seek(tokens, at + 3, |_| false)]);
                let table = inserted_table(&tokens[..at]);
                let is_target = |(on, key): &(String, String)| {
                    table.is_some_and(|table| table.is_named(on)) && columns(&SYNTAX.tokens(key)) == target
                };
                targets.iter().any(is_target)
            } else {
                false
            };
            if needs_it {
                let end = sql::seek(tokens, at, |token| token.is_any(&[";", "RETURNING"]));
                edits.replace(&tokens[at..end], "");
            }
        }
    });
    removal.in_schema = true;
    removal
}

/// The names in a key, in no order, without the casts that the server adds to an expression.
fn columns(tokens: &[Token]) -> std::collections::BTreeSet<String> {
    let uncast = tokens.iter().enumerate().filter(|(at, _)| *at == 0 || !tokens[at - 1].is(":"));
    uncast.filter_map(|(_, token)| token.name()).map(str::to_lowercase).collect()
}

fn inserted_table<'t, 'a>(before: &'t [Token<'a>]) -> Option<&'t Token<'a>> {
    let into = (0..before.len()).rfind(|&at| sql::reads(before, at, &["INSERT", "INTO"]))?;
    before.get(into + if sql::reads(before, into + 3, &["."]) { 4 } else { 2 })
}

/// A PL/pgSQL function gets both bodies and picks one. An SQL function is copied to where only holders look.
fn rewrite_functions(link: &mut Link, removal: &mut Removal) -> Result<()> {
    let functions = link.query(
        "SELECT pg_get_functiondef(p.oid), prosrc, lanname = 'plpgsql', proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
          WHERE p.oid >= 16384 AND prokind IN ('f', 'p') AND lanname IN ('sql', 'plpgsql')",
    )?;
    for function in functions {
        let (definition, body) = (function.text(0), function.text(1));
        // A body in standard SQL is not a string, but part of the definition.
        let source = if body.is_empty() { definition } else { body };
        let (Some(mut without), Some(start)) = (removal.rewrite(source), definition.rfind(source)) else { continue };
        let mut sql = "CREATE SCHEMA IF NOT EXISTS race_test_holder;".to_owned();
        if function.flag(2) {
            without = both_bodies(body, &without);
        } else if let Some(arguments) = SYNTAX.lex(definition).find(|token| token.is("(")) {
            let kind = if definition.starts_with("CREATE OR REPLACE PROCEDURE") { "PROCEDURE" } else { "FUNCTION" };
            let name = identifier(function.text(3));
            sql += &format!("CREATE OR REPLACE {kind} race_test_holder.{name}{};", &definition[arguments.start..]);
        }
        sql += &[&definition[..start], &without, &definition[start + source.len()..]].concat();
        link.execute(&sql).map_err(|error| {
            Error::new(format!("function `{}` is not valid without it: {}", function.text(3), error.cause))
        })?;
        removal.in_schema |= removal.is_in(source);
        removal.holder_session = Some(format!(
            "SET {HOLDER} = on; SELECT set_config('search_path', 'race_test_holder, ' || current_setting('search_path'), false)"
        ));
    }
    Ok(())
}

fn both_bodies(with: &str, without: &str) -> String {
    // Compiler options, such as `#variable_conflict use_column`, must stay in front.
    let block = |body: &str| {
        let tokens = SYNTAX.tokens(body);
        let options = tokens.chunks(3).take_while(|option| option[0].is("#")).count();
        let start = tokens.get(options * 3).map_or(0, |token| token.start);
        let end = tokens.iter().rfind(|token| !token.is(";")).map_or(start, Token::end);
        (body[..start].to_owned(), body[start..end.max(start)].to_owned())
    };
    let ((options, with), (_, without)) = (block(with), block(without));
    format!("{options}BEGIN IF current_setting('{HOLDER}', true) = 'on' THEN {with}; ELSE {without}; END IF; END ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::guard_tests::rewrites;

    #[test]
    fn a_lock_function_keeps_its_arguments_and_its_column_name() {
        let with = "SELECT pg_advisory_lock(f($1, ')'), $2), pg_advisory_unlock(1) AS done";
        let without = "SELECT pg_catalog.pg_sleep(0 & ((f($1, ')'))::int4 # ($2)::int4)) AS pg_advisory_lock, \
                       pg_catalog.boolge(true, pg_advisory_unlock(1)) AS done";
        rewrites(SYNTAX, &of_lock_function("pg_advisory_lock"), with, without);
    }

    #[test]
    fn only_the_conflict_clause_that_needs_the_index_goes() {
        let removal = of_conflict_clauses("once", vec![("t".into(), "a,lower(b::text)".into())]);
        let with = "WITH x AS (INSERT INTO t VALUES ($1) ON CONFLICT (lower(b), a) WHERE a > 0 DO UPDATE SET a = (SELECT 1)) TABLE x";
        rewrites(SYNTAX, &removal, with, "WITH x AS (INSERT INTO t VALUES ($1)) TABLE x");
        for other in
            ["t VALUES (1) ON CONFLICT (a)", "u VALUES (1) ON CONFLICT (a, lower(b))", "t VALUES (1) ON CONFLICT"]
        {
            assert_eq!(removal.rewrite(&format!("INSERT INTO {other} DO NOTHING")), None);
        }
    }
}
