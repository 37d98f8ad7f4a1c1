//! Taking guards out of MySQL's statements and schema.

use super::store::MARK;
use super::{My, SYNTAX, identifier, literal};
use crate::engine::guard::{Sort, Unguard};
use crate::engine::{Guard, Link, Removal, SPOILED};
use crate::error::Result;
use crate::sql;

impl Unguard for My {
    fn remove_guard(&self, link: &mut Link, guard: &Guard) -> Result<Removal> {
        Ok(match guard.sort(SYNTAX)? {
            Sort::Replace(to) => Removal::replacing(SYNTAX, &guard.text, to),
            Sort::RowLock => Removal::of_row_lock(SYNTAX, &guard.text),
            Sort::TableLock => Removal::of_table_lock(SYNTAX, "DO 0"),
            Sort::Isolation => {
                let mut removal = Removal::of_isolation(SYNTAX, &guard.text, "'READ-COMMITTED'");
                let level = literal(&guard.text.split_whitespace().collect::<Vec<_>>().join("-").to_uppercase());
                if link.row(&format!("SELECT @@global.transaction_isolation = {level}"))?.flag(0) {
                    removal.session = Some("SET transaction_isolation = 'READ-COMMITTED'".into());
                    removal.in_schema = true;
                }
                removal
            }
            Sort::Name(name) if name.eq_ignore_ascii_case("GET_LOCK") => of_get_lock(),
            Sort::Name(name) => drop_index(link, name)?.ok_or_else(|| guard.unknown())?,
        })
    }
}

fn of_get_lock() -> Removal {
    Removal::new(SYNTAX, |tokens, edits| {
        for call in sql::calls(tokens, &["GET_LOCK"]) {
            // The arguments stay, since parameters are counted by position.
            edits.replace(&tokens[call.name..=call.name], "(1 + 0 * LENGTH(CONCAT_WS");
            edits.insert(tokens[call.close].end(), "))");
        }
        for call in sql::calls(tokens, &["RELEASE_LOCK"]) {
            edits.insert(tokens[call.name].start, "(1 + 0 * ISNULL(");
            edits.insert(tokens[call.close].end(), "))");
        }
    })
    .of_function("GET_LOCK")
}

/// A plain index takes the unique one's place, because which rows MySQL locks depends on the indexes.
fn drop_index(link: &mut Link, name: &str) -> Result<Option<Removal>> {
    let found = link.query(&format!(
        "SELECT TABLE_NAME, GROUP_CONCAT(IF(COLUMN_NAME IS NULL, CONCAT('(', REPLACE(EXPRESSION, CHAR(92, 39), CHAR(39)), ')'),
                CONCAT('`', REPLACE(COLUMN_NAME, '`', '``'), '`', IFNULL(CONCAT('(', SUB_PART, ')'), ''))) ORDER BY SEQ_IN_INDEX)
           FROM information_schema.STATISTICS
          WHERE TABLE_SCHEMA = DATABASE() AND NON_UNIQUE = 0 AND INDEX_NAME = {} GROUP BY TABLE_NAME",
        literal(name)
    ))?;
    for row in &found {
        link.execute(&format!("ALTER PROCEDURE {MARK} COMMENT '{SPOILED}'"))?;
        let (table, index) = (identifier(row.text(0)), identifier(name));
        link.execute(&format!("ALTER TABLE {table} DROP INDEX {index}, ADD INDEX _race_test_plain ({})", row.text(1)))
            .map_err(|error| error.fix("Guard something else that the test depends on."))?;
    }
    let mut removal = Removal::new(SYNTAX, |_, _| {});
    (removal.in_schema, removal.soils_database) = (true, true);
    Ok((!found.is_empty()).then_some(removal))
}

#[cfg(test)]
mod tests {
    #[test]
    fn get_lock_keeps_its_parameters() {
        let without = "SELECT (1 + 0 * LENGTH(CONCAT_WS(CONCAT(?, ')'), ?))), (1 + 0 * ISNULL(RELEASE_LOCK(?)))";
        let with = "SELECT GET_LOCK(CONCAT(?, ')'), ?), RELEASE_LOCK(?)";
        crate::engine::guard_tests::rewrites(super::SYNTAX, &super::of_get_lock(), with, without);
    }
}
