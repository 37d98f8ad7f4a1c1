//! A table's unique keys, and the one row that a statement names by one of them.

use std::collections::{BTreeMap, BTreeSet};

use super::simple::{self, Form, Simple};
use crate::engine::row;
use crate::error::Result;
use crate::harness::Fnv;
use crate::search::RowKey;
use crate::sql::Token;
use crate::timeline::Params;

const MAX_KEYS: usize = 8;
/// The id of a primary key, which sorts before all others.
const PRIMARY: &str = "0";

/// Names are in lower case.
#[derive(Default)]
pub(super) struct Keys {
    /// The columns of each unique index, by an id that is the same in each copy of the database.
    indexes: BTreeMap<String, BTreeSet<String>>,
    /// The columns whose values can be told apart by their text.
    columns: BTreeMap<String, Column>,
    /// Those that something else depends on: a foreign key, an exclusion rule, or a default that shows
    /// the order of inserts.
    entangled: BTreeSet<String>,
    /// A change of any column may change what is unique.
    are_derived: bool,
}

struct Column {
    /// Among the table's columns, from 0.
    position: usize,
    /// It is a text, and not an integer or a UUID.
    is_text: bool,
}

/// The same for two spellings of one integer or UUID. Any other value may equal one that looks
/// different.
fn canonical(value: &str) -> Option<u64> {
    let value = value.trim_matches(['\'', '"']);
    let digits = value.replace('-', "");
    let number = if value.len() == 36 && digits.len() == 32 {
        u128::from_str_radix(&digits, 16).ok()?
    } else {
        // In MySQL, an insert of 0 may get any key.
        value.parse::<i64>().ok().filter(|number| *number != 0)? as u128
    };
    Some(Fnv::default().with(number.to_le_bytes()).0)
}

impl Keys {
    /// Takes in a fact of the catalog. Says whether it is one about keys.
    pub fn add(&mut self, kind: &str, value: &str) -> Result<bool> {
        let value = value.to_lowercase();
        let (first, column) = value.split_once(' ').unwrap_or_default();
        match kind {
            "number column" | "text column" => {
                let own = Column {
                    position: row::number(first)?,
                    is_text: kind == "text column",
                };
                self.columns.insert(column.into(), own);
            }
            "key part" => {
                let index = self.indexes.entry(first.into()).or_default();
                index.insert(column.into());
            }
            "entangled" => drop(self.entangled.insert(value)),
            "derived keys" => self.are_derived = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn is_fixed(&self, column: &str) -> bool {
        let column = column.to_lowercase();
        self.entangled.contains(&column) || self.indexes.values().any(|own| own.contains(&column))
    }

    /// The only row that the statement can touch, if it leaves every key as it is.
    pub fn row(&self, statement: &Simple, params: &Params, by_any_key: bool) -> Option<RowKey> {
        let keeps_keys = match statement.form {
            Form::Select => true,
            Form::Update => {
                let mut names = statement.assignments().iter().filter_map(Token::name);
                !names.any(|name| self.is_fixed(name))
            }
            Form::Insert => self.indexes.len() == 1 && self.entangled.is_empty(),
            // A deleted row leaves a gap, and may cascade.
            Form::Delete => false,
        };
        if !keeps_keys || self.are_derived {
            return None;
        }
        let keys = self.indexes.len().min(MAX_KEYS) as u8;
        let all = self.indexes.iter().zip(0..keys);
        all.filter(|((id, _), _)| by_any_key || *id == PRIMARY)
            .find_map(|((_, columns), key)| {
                let value = self.value(columns, statement, params)?;
                Some(RowKey { value, key, keys })
            })
    }

    /// A hash of what the statement gives for these columns.
    fn value(&self, names: &BTreeSet<String>, statement: &Simple, params: &Params) -> Option<u64> {
        let mut all = Fnv::default();
        for name in names {
            let column = self.columns.get(name)?;
            let token = match statement.form {
                Form::Insert => statement.inserted(name, column.position)?,
                _ => statement.sought(name)?,
            };
            let text = statement.value(token, params)?;
            let own = if column.is_text {
                simple::plain_name(&text)?
            } else {
                canonical(&text)?
            };
            all = all.with(own.to_le_bytes());
        }
        Some(all.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::tests::DOLLARS;

    fn row_by(parts: &[&str], sql: &str) -> Option<RowKey> {
        let mut keys = Keys::default();
        keys.add("number column", "1 id").unwrap();
        keys.add("text column", "2 name").unwrap();
        for part in parts {
            keys.add("key part", part).unwrap();
        }
        let tokens = DOLLARS.tokens(sql);
        keys.row(&Simple::parse(&tokens)?, &Params::default(), true)
    }

    fn row(sql: &str) -> Option<RowKey> {
        row_by(&["0 id"], sql)
    }

    #[test]
    fn each_spelling_of_a_key_names_the_same_row() {
        let seven = row("SELECT n FROM t WHERE id = 7").unwrap();
        for sql in [
            "select * from s.t as x where (x.\"ID\" = '07') and n > 1 for update",
            "UPDATE t SET n = n + 1 WHERE n = 2 AND id = 7 RETURNING n",
            "INSERT INTO t VALUES (f(1, 2), 7);",
            "INSERT INTO t (id, n) VALUES (7, 1)",
        ] {
            assert_eq!(row(sql), Some(seven), "{sql}");
        }
        assert_ne!(row("SELECT n FROM t WHERE id = 8"), Some(seven));
    }

    #[test]
    fn a_key_of_two_columns_needs_both() {
        let row = |sql| row_by(&["0 id", "0 name"], sql);
        let inserted = row("INSERT INTO t VALUES (0, 7, 'ann')").unwrap();
        assert_eq!(row("TABLE t"), None);
        assert_eq!(row("SELECT FROM t WHERE id = 7"), None);
        assert_eq!(
            row("SELECT FROM t WHERE name = 'ann' AND id = 7"),
            Some(inserted)
        );
    }

    #[test]
    fn with_two_keys_a_statement_says_which_it_uses_and_must_change_neither() {
        let row = |sql| row_by(&["0 id", "1a name"], sql).map(|own| (own.key, own.keys));
        assert_eq!(row("UPDATE t SET n = 1 WHERE id = 7"), Some((0, 2)));
        assert_eq!(row("UPDATE t SET n = 1 WHERE name = 'ann'"), Some((1, 2)));
        assert_eq!(row("UPDATE t SET id = 1 WHERE name = 'ann'"), None);
        assert_eq!(row("INSERT INTO t VALUES (0, 7, 'ann')"), None);
    }

    #[test]
    fn a_statement_that_can_touch_another_row_names_none() {
        for sql in [
            "SELECT n FROM t WHERE id = 7 OR n = 1",
            "SELECT n FROM t WHERE (id = 7 AND n = 1) OR n = 2",
            "SELECT n FROM t WHERE NOT id = 7",
            "SELECT n FROM t WHERE id = 7 AND lock IS NULL OR n = 1",
            "SELECT n FROM t WHERE n BETWEEN 1 AND id = 7",
            "SELECT n FROM t WHERE id = 7 + 1",
            "SELECT n FROM t WHERE id = 7.0",
            "SELECT n FROM t a, t b WHERE a.id = 7",
            "SELECT n FROM t JOIN u USING (n) WHERE id = 7",
            "SELECT (SELECT max(n) FROM t) FROM t WHERE id = 7",
            "UPDATE t SET id = 8 WHERE id = 7",
            "UPDATE t SET n = u.n FROM u WHERE t.id = 7",
            "DELETE FROM t WHERE id = 7",
            "INSERT INTO t VALUES (1, 7), (1, 8)",
            "INSERT INTO t (n) VALUES (7)",
            "INSERT INTO t VALUES (1, 7) ON CONFLICT (id) DO UPDATE SET id = 8",
        ] {
            assert_eq!(row(sql), None, "{sql}");
        }
    }
}
