//! Taking guards out of MySQL's statements and schema.

mod types;

use std::any::Any;

use sqlx::mysql::MySqlConnectOptions;

use super::flavor::Flavor;
use super::{MARK, My, SYNTAX, identifier, literal};
use crate::engine::guard::level::{DefaultLevel, Resets};
use crate::engine::guard::protection::Protection;
use crate::engine::guard::rules::{self, Cut};
use crate::engine::guard::spelling::{self, Meaning, Vocabulary};
use crate::engine::guard::{RemoveGuards, SchemaChange, UniqueRule};
use crate::engine::{Guard, Link, TAINTED};
use crate::error::Result;
use crate::sql::{self, Edits, Site, Token};

const VOCABULARY: Vocabulary = Vocabulary {
    syntax: SYNTAX,
    row_locks: &["FOR UPDATE", "FOR SHARE", "LOCK IN SHARE MODE"],
    lock_functions: &["GET_LOCK"],
};

const LOWERED: &str = "'READ-COMMITTED'";

/// For [`UniqueRule::read`].
const UNIQUE_RULES: &str = "
    SELECT INDEX_NAME, s.TABLE_NAME,
           CONCAT('`', REPLACE(s.TABLE_NAME, '`', '``'), '`.`', REPLACE(INDEX_NAME, '`', '``'), '`'),
           CONCAT(' key ', QUOTE(CONCAT(s.TABLE_NAME, '.', INDEX_NAME))), s.TABLE_NAME,
           GROUP_CONCAT(IFNULL(s.COLUMN_NAME, s.EXPRESSION) SEPARATOR ' '),
           (SELECT GROUP_CONCAT(ROUTINE_NAME SEPARATOR ' ') FROM information_schema.ROUTINES
             WHERE ROUTINE_SCHEMA = DATABASE()
               AND LOCATE(LOWER(s.TABLE_NAME), LOWER(ROUTINE_DEFINITION))),
           MAX(EXTRA LIKE '%auto_increment%' OR IFNULL(COLUMN_DEFAULT, '') LIKE '%uuid%')
      FROM information_schema.STATISTICS s
      LEFT JOIN information_schema.COLUMNS c ON c.TABLE_SCHEMA = DATABASE()
       AND c.TABLE_NAME = s.TABLE_NAME AND c.COLUMN_NAME = s.COLUMN_NAME
     WHERE s.TABLE_SCHEMA = DATABASE() AND NON_UNIQUE = 0
     GROUP BY s.TABLE_NAME, INDEX_NAME";

impl RemoveGuards for My {
    fn protections(&self) -> Vec<&'static str> {
        VOCABULARY.all()
    }

    fn stock_level(&self) -> &'static str {
        "REPEATABLE READ"
    }

    fn unique_rules(&self, link: &mut Link) -> Result<Vec<UniqueRule>> {
        let flavor = Flavor::of(link);
        let mut rules = UniqueRule::read(link, &flavor.translate(UNIQUE_RULES))?;
        rules
            .iter_mut()
            .for_each(|own| own.may_share_name = flavor.is_mariadb());
        Ok(rules)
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
            Meaning::TableLock => protection.rule = Some(rules::table_lock("DO 0")),
            Meaning::Isolation(level) => {
                protection.rule = Some(rules::isolation(SYNTAX, level, LOWERED));
                if protection.narrowing.may_mean_default() {
                    protection.default_level =
                        Some(default_level(level, Flavor::of(link).isolation()));
                }
            }
            Meaning::LockFunction(_) => {
                protection.rule = Some(Box::new(get_lock));
                protection.unlock = Some(Box::new(release_lock));
            }
            Meaning::Constraint { owner, name } => {
                protection.constraints = find_indexes(link, owner.as_deref(), &name)?;
                if protection.constraints.is_empty() {
                    return Err(guard.unknown());
                }
            }
        }
        Ok(protection)
    }

    fn remove_guard(&self, link: &mut Link, _: &Protection, site: &Site) -> Result<SchemaChange> {
        let Site::Constraint { table, name } = site else {
            return Ok(SchemaChange::default());
        };
        drop_index(link, table, name)?;
        Ok(SchemaChange {
            taints_database: true,
            ..SchemaChange::default()
        })
    }

    fn statement_types(&self, link: &mut Link, sql: &str, _: &[u32]) -> Result<Vec<u32>> {
        types::of_columns(link, sql)
    }

    fn disable_statement_cache(&self, options: &mut dyn Any) {
        let options: &mut MySqlConnectOptions = options
            .downcast_mut()
            .expect("the options are this engine's");
        *options = options.clone().statement_cache_capacity(0);
    }
}

fn default_level(level: &str, setting: &'static str) -> DefaultLevel {
    let level = literal(&level.replace(' ', "-"));
    DefaultLevel {
        query: format!("SELECT @@{setting} = {level}"),
        setting,
        lower: format!("SET {setting} = {LOWERED}"),
        restore: format!("SET {setting} = {level}"),
        resets: Resets::Rewritten(Box::new(level_resets)),
    }
}

fn level_resets(tokens: &[Token]) -> Vec<Cut> {
    let mut cuts = Vec::new();
    for at in rules::level_values(tokens) {
        for value in [
            &["DEFAULT"][..],
            &["@", "@", "GLOBAL", ".", "transaction_isolation"],
            &["@", "@", "GLOBAL", ".", "tx_isolation"],
        ] {
            if !tokens[at - 1].is(",") && sql::reads(tokens, at, value) {
                cuts.push(Cut::replacing(tokens, at..at + value.len(), LOWERED));
            }
        }
    }
    cuts
}

fn get_lock(tokens: &[Token]) -> Vec<Cut> {
    let cut = |call: sql::Call| {
        // The arguments stay, since parameters are counted by position.
        let mut cut = Cut::replacing(
            tokens,
            call.name..call.name + 1,
            "(1 + 0 * LENGTH(CONCAT_WS",
        );
        cut.edits.insert(tokens[call.close].end(), "))");
        cut
    };
    sql::calls(tokens, &["GET_LOCK"])
        .into_iter()
        .map(cut)
        .collect()
}

/// The release still runs, in case another site took the lock.
fn release_lock(tokens: &[Token]) -> Vec<Cut> {
    let cut = |call: sql::Call| {
        let mut edits = Edits::default();
        edits.insert(tokens[call.name].start, "(1 + 0 * ISNULL(");
        edits.insert(tokens[call.close].end(), "))");
        Cut {
            at: call.name,
            edits,
        }
    };
    sql::calls(tokens, &["RELEASE_LOCK"])
        .into_iter()
        .map(cut)
        .collect()
}

fn find_indexes(link: &mut Link, table: Option<&str>, name: &str) -> Result<Vec<Site>> {
    let found = link.query(&format!(
        "SELECT DISTINCT TABLE_NAME FROM information_schema.STATISTICS
          WHERE TABLE_SCHEMA = DATABASE() AND NON_UNIQUE = 0 AND INDEX_NAME = {}",
        literal(name)
    ))?;
    let tables = found.iter().map(|row| row.text(0));
    let meant = tables.filter(|found| table.is_none_or(|table| table.eq_ignore_ascii_case(found)));
    Ok(meant
        .map(|table| Site::Constraint {
            table: table.into(),
            name: name.into(),
        })
        .collect())
}

/// A plain index takes the unique one's place, because which rows MySQL locks depends on the
/// indexes.
fn drop_index(link: &mut Link, table: &str, name: &str) -> Result<()> {
    let expression = Flavor::of(link).translate("s.EXPRESSION");
    let key = link.row(&format!(
        "SELECT GROUP_CONCAT(IF(COLUMN_NAME IS NULL,
                                CONCAT('(', REPLACE({expression}, CHAR(92, 39), CHAR(39)), ')'),
                                CONCAT('`', REPLACE(COLUMN_NAME, '`', '``'), '`',
                                       IFNULL(CONCAT('(', SUB_PART, ')'), '')))
                             ORDER BY SEQ_IN_INDEX)
           FROM information_schema.STATISTICS s
          WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {} AND INDEX_NAME = {}",
        literal(table),
        literal(name)
    ))?;
    link.execute(&format!("ALTER PROCEDURE {MARK} COMMENT '{TAINTED}'"))?;
    let table = identifier(table);
    let index = identifier(name);
    link.execute(&format!(
        "ALTER TABLE {table} DROP INDEX {index}, ADD INDEX _race_test_plain ({})",
        key.text(0)
    ))
    .map_err(|error| error.fix("Guard something else that the test depends on."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::guard_tests::rewrites;

    #[test]
    fn get_lock_keeps_its_parameters() {
        let without = "SELECT (1 + 0 * LENGTH(CONCAT_WS(CONCAT(?, ')'), ?)))";
        rewrites(
            SYNTAX,
            &get_lock,
            "SELECT GET_LOCK(CONCAT(?, ')'), ?)",
            without,
        );
        rewrites(
            SYNTAX,
            &release_lock,
            "SELECT RELEASE_LOCK(?)",
            "SELECT (1 + 0 * ISNULL(RELEASE_LOCK(?)))",
        );
    }
}
