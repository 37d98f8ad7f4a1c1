//! Taking guards out of PostgreSQL's statements, functions and schema.

mod constraints;
mod functions;
mod types;

use std::any::Any;

use sqlx::postgres::PgConnectOptions;

use super::{Pg, SYNTAX, literal};
use crate::engine::guard::level::{DefaultLevel, Resets};
use crate::engine::guard::protection::Protection;
use crate::engine::guard::rules::{self, Cut, Rule};
use crate::engine::guard::spelling::{self, Meaning, Vocabulary};
use crate::engine::guard::{RemoveGuards, SchemaChange, UniqueRule};
use crate::engine::{Guard, Link};
use crate::error::Result;
use crate::sql::{self, Edits, Site, Token};

const VOCABULARY: Vocabulary = Vocabulary {
    syntax: SYNTAX,
    row_locks: &[
        "FOR UPDATE",
        "FOR NO KEY UPDATE",
        "FOR SHARE",
        "FOR KEY SHARE",
    ],
    lock_functions: &[
        "pg_advisory_lock",
        "pg_advisory_lock_shared",
        "pg_advisory_xact_lock",
        "pg_advisory_xact_lock_shared",
        "pg_try_advisory_lock",
        "pg_try_advisory_lock_shared",
        "pg_try_advisory_xact_lock",
        "pg_try_advisory_xact_lock_shared",
    ],
};

impl RemoveGuards for Pg {
    fn protections(&self) -> Vec<&'static str> {
        VOCABULARY.all()
    }

    fn stock_level(&self) -> &'static str {
        "READ COMMITTED"
    }

    fn unique_rules(&self, link: &mut Link) -> Result<Vec<UniqueRule>> {
        constraints::all(link)
    }

    fn find_guard(&self, link: &mut Link, guard: &Guard) -> Result<Protection> {
        let (meaning, narrowing) = spelling::read(guard, &VOCABULARY)?;
        let mut protection = Protection {
            narrowing,
            ..Protection::default()
        };
        match meaning {
            Meaning::Replacement(to) => {
                protection.rule = Some(rules::replacement(SYNTAX, &guard.text, &to))
            }
            Meaning::RowLock(clause) => protection.rule = Some(rules::row_lock(SYNTAX, clause)),
            Meaning::TableLock => {
                if let Some(table) = protection.narrowing.bare_table()
                    && !link
                        .row(&format!(
                            "SELECT to_regclass({}) IS NOT NULL",
                            literal(&table)
                        ))?
                        .flag(0)
                {
                    return Err(guard.unknown());
                }
                protection.rule =
                    Some(rules::table_lock("SET LOCAL application_name FROM CURRENT"));
            }
            Meaning::Isolation(level) => {
                protection.rule = Some(rules::isolation(SYNTAX, level, "'read committed'"));
                if protection.narrowing.may_mean_default() {
                    protection.default_level = Some(default_level(level));
                }
            }
            Meaning::LockFunction(function) => {
                protection.rule = Some(lock_calls(function));
                protection.unlock = unlock_calls(function);
            }
            Meaning::Constraint { owner, name } => {
                protection.constraints = constraints::find(link, owner.as_deref(), &name)?;
                if protection.constraints.is_empty() {
                    return Err(guard.unknown());
                }
            }
        }
        protection.functions = functions::find(link, &protection)?;
        Ok(protection)
    }

    fn remove_guard(
        &self,
        link: &mut Link,
        protection: &Protection,
        site: &Site,
    ) -> Result<SchemaChange> {
        if let Site::Constraint { table, name } = site {
            let repair = constraints::remove(link, table, name)?;
            functions::repair(link, &repair)?;
            return Ok(SchemaChange {
                repair: Some(repair),
                ..SchemaChange::default()
            });
        }
        functions::remove_guard(link, protection, site)
    }

    fn called_functions(&self, link: &mut Link) -> Result<Vec<Site>> {
        functions::called(link)
    }

    fn statement_types(&self, link: &mut Link, sql: &str, given: &[u32]) -> Result<Vec<u32>> {
        types::of_statement(link, sql, given)
    }

    fn disable_statement_cache(&self, options: &mut dyn Any) {
        let options: &mut PgConnectOptions = options
            .downcast_mut()
            .expect("the options are this engine's");
        *options = options.clone().statement_cache_capacity(0);
    }
}

fn default_level(level: &str) -> DefaultLevel {
    const SETTING: &str = "default_transaction_isolation";
    let level = literal(&level.to_lowercase());
    DefaultLevel {
        query: format!("SELECT current_setting('{SETTING}') = {level}"),
        setting: SETTING,
        lower: format!("SET {SETTING} = 'read committed'"),
        restore: format!("SET {SETTING} = {level}"),
        resets: Resets::ToLogin(SETTING, "read committed"),
    }
}

/// Each call becomes one of a built-in function with the same result, so it can stand in FROM too.
fn lock_calls(function: &'static str) -> Rule {
    let stand_in = if function.contains("try") {
        "pg_catalog.int8eq(0, 0 & (("
    } else {
        "pg_catalog.pg_sleep(0 & (("
    };
    Box::new(move |tokens| {
        let cut = |call: sql::Call| {
            let mut edits = Edits::default();
            edits.replace(&tokens[call.start..call.name + 2], stand_in);
            for &comma in &call.commas {
                edits.replace(&tokens[comma..=comma], ")::int4 # (");
            }
            let key = if call.commas.is_empty() {
                "int8"
            } else {
                "int4"
            };
            edits.replace(&tokens[call.close..=call.close], &format!(")::{key}))"));
            keep_column_name(tokens, &call, edits)
        };
        sql::calls(tokens, &[function])
            .into_iter()
            .map(cut)
            .collect()
    })
}

/// The unlock still runs, in case another site took the lock.
fn unlock_calls(function: &str) -> Option<Rule> {
    if function.contains("xact") {
        return None;
    }
    let unlock = function.replace("_try", "").replace("lock", "unlock");
    Some(Box::new(move |tokens| {
        let cut = |call: sql::Call| {
            let mut edits = Edits::default();
            edits.insert(tokens[call.start].start, "pg_catalog.boolge(true, ");
            edits.insert(tokens[call.close].end(), ")");
            keep_column_name(tokens, &call, edits)
        };
        sql::calls(tokens, &[&unlock])
            .into_iter()
            .map(cut)
            .collect()
    }))
}

fn keep_column_name(tokens: &[Token], call: &sql::Call, mut edits: Edits) -> Cut {
    if call.names_column {
        edits.insert(
            tokens[call.close].end(),
            format!(" AS {}", tokens[call.name].text),
        );
    }
    Cut {
        at: call.name,
        edits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::guard_tests::rewrites;

    #[test]
    fn a_lock_function_keeps_its_arguments_and_its_column_name() {
        let with = "SELECT pg_advisory_lock(f($1, ')'), $2)";
        let without =
            "SELECT pg_catalog.pg_sleep(0 & ((f($1, ')'))::int4 # ($2)::int4)) AS pg_advisory_lock";
        rewrites(SYNTAX, &lock_calls("pg_advisory_lock"), with, without);
        let without = "SELECT pg_catalog.boolge(true, pg_advisory_unlock(1)) AS done";
        rewrites(
            SYNTAX,
            &unlock_calls("pg_advisory_lock").unwrap(),
            "SELECT pg_advisory_unlock(1) AS done",
            without,
        );
    }
}
