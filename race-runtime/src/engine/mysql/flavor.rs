//! Telling MariaDB from MySQL, and the harness's queries in the words of each.

use crate::engine::Link;
use crate::engine::fields::text;
use crate::error::{Error, Result};

/// MariaDB puts this before its version, for old clients.
const OLD_PREFIX: &str = "5.5.5-";

/// MariaDB has no such views, but it writes each name in a view's definition in full.
const VIEW_TABLE_USAGE: &str = "
    (SELECT v.TABLE_SCHEMA AS VIEW_SCHEMA, v.TABLE_NAME AS VIEW_NAME, t.TABLE_SCHEMA, t.TABLE_NAME
       FROM information_schema.VIEWS v
       JOIN (SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES
              WHERE TABLE_SCHEMA = DATABASE()
             UNION SELECT SCHEMA_NAME, NULL FROM information_schema.SCHEMATA
              WHERE SCHEMA_NAME <> DATABASE()) t
         ON LOCATE(CONCAT('`', t.TABLE_SCHEMA, '`.',
                          IFNULL(CONCAT('`', REPLACE(t.TABLE_NAME, '`', '``'), '`'), '')),
                   VIEW_DEFINITION)
      WHERE v.TABLE_SCHEMA = DATABASE()) used";
const VIEW_ROUTINE_USAGE: &str = "
    (SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.VIEWS
       JOIN information_schema.ROUTINES
         ON LOCATE(LOWER(REPLACE(ROUTINE_NAME, '`', '``')), LOWER(VIEW_DEFINITION))
      WHERE TABLE_SCHEMA = DATABASE() AND ROUTINE_SCHEMA = DATABASE()) used";

/// What MariaDB needs in place of MySQL's words.
const TRANSLATIONS: &[(&str, &str)] = &[
    ("information_schema.VIEW_TABLE_USAGE", VIEW_TABLE_USAGE),
    ("information_schema.VIEW_ROUTINE_USAGE", VIEW_ROUTINE_USAGE),
    // It has no index on an expression, and its errors name a key without its table.
    ("s.EXPRESSION", "NULL"),
    (
        "QUOTE(CONCAT(s.TABLE_NAME, '.', INDEX_NAME))",
        "QUOTE(INDEX_NAME)",
    ),
    ("max_execution_time", "max_statement_time"),
    // It caches no such statistics, and it cuts a long JSON_ARRAYAGG short.
    (
        "information_schema_stats_expiry = 0",
        "group_concat_max_len = 1073741824",
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flavor {
    MySql,
    /// With the first two numbers of its version.
    MariaDb(u32, u32),
}

impl Flavor {
    pub fn of(link: &Link) -> Self {
        Self::named(&text(&link.login_info))
    }

    fn named(version: &str) -> Self {
        if !version.contains("MariaDB") {
            return Self::MySql;
        }
        let numbers = version.trim_start_matches(OLD_PREFIX).split('.');
        let mut numbers = numbers.map(|number| number.parse().unwrap_or(0));
        Self::MariaDb(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    /// Refuses a server that is too old.
    pub fn check(version: &str) -> Result<()> {
        let name = match Self::named(version) {
            Self::MariaDb(major, minor) if (major, minor) < (10, 11) => "MariaDB",
            Self::MySql if version.starts_with("5.") => "MySQL",
            _ => return Ok(()),
        };
        let cause =
            format!("{name} {version} is not supported: it cannot show lock waits reliably");
        Err(Error::new(cause).fix("Use MySQL 8 or later, or MariaDB 10.11 or later."))
    }

    pub fn is_mariadb(self) -> bool {
        self != Self::MySql
    }

    /// The variable that has a session's isolation level.
    pub fn isolation(self) -> &'static str {
        match self {
            Self::MariaDb(major, minor) if (major, minor) < (11, 1) => "tx_isolation",
            _ => "transaction_isolation",
        }
    }

    /// `sql` is written for MySQL, and must have no text of the user's.
    pub fn translate(self, sql: &str) -> String {
        let translations = TRANSLATIONS.iter().filter(|_| self.is_mariadb());
        translations.fold(sql.into(), |sql, (from, to)| sql.replace(from, to))
    }
}
