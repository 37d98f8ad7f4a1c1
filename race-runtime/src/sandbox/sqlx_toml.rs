//! The `[migrate]` table of the package's `sqlx.toml`.

use std::io::ErrorKind;
use std::path::PathBuf;

use toml::de::{DeTable, DeValue};

use crate::error::{Error, Result};
use crate::settings::crate_root;

#[derive(Default, PartialEq)]
pub(super) struct SqlxToml {
    pub dir: Option<PathBuf>,
    pub table: String,
    pub schemas: Vec<String>,
    pub ignored_chars: Vec<char>,
    /// Whether an SQL file that is not named as a migration is passed over.
    pub skips_strays: bool,
}

impl SqlxToml {
    /// Gives sqlx's defaults if there is no such file.
    pub fn read() -> Result<Self> {
        let path = crate_root().join("sqlx.toml");
        let parsed = match std::fs::read_to_string(&path) {
            Ok(text) => Self::parse(text.trim_start_matches('\u{feff}')),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::usual()),
            Err(error) => Err(error.to_string()),
        };
        parsed.map_err(|why| {
            Error::new(format!("cannot read {}: {why}", path.display()))
                .fix("Correct it: its [migrate] table says how the test's database is migrated.")
        })
    }

    fn usual() -> Self {
        Self {
            table: "_sqlx_migrations".into(),
            ..Self::default()
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let at = |byte, why: &str| {
            format!(
                "line {}: {why}",
                text.bytes().take(byte).filter(|c| *c == b'\n').count() + 1
            )
        };
        let file = DeTable::parse(text)
            .map_err(|error| at(error.span().unwrap_or_default().start, error.message()))?;
        let mut config = Self::usual();
        let Some(migrate) = file.get_ref().get("migrate") else {
            return Ok(config);
        };
        let table = migrate
            .get_ref()
            .as_table()
            .ok_or_else(|| at(migrate.span().start, "`migrate` must be a table"))?;
        for (key, value) in table {
            let wrong = |kind| {
                at(
                    key.span().start,
                    &format!("`{}` must be {kind}", key.get_ref()),
                )
            };
            let string = || value.get_ref().as_str().ok_or_else(|| wrong("a string"));
            match &**key.get_ref() {
                "migrations-dir" => config.dir = Some(string()?.into()),
                "table-name" => config.table = string()?.into(),
                "unrecognized-sql-files" => config.skips_strays = string()? != "error",
                "create-schemas" => {
                    let names = list(value.get_ref(), |name| Some(name.into()));
                    config.schemas = names.ok_or_else(|| wrong("a list of strings"))?;
                }
                "ignored-chars" => {
                    let chars = list(value.get_ref(), |one| one.parse().ok());
                    config.ignored_chars =
                        chars.ok_or_else(|| wrong("a list of single characters"))?;
                }
                // sqlx itself checks the rest, and a later version may know more keys.
                _ => {}
            }
        }
        Ok(config)
    }
}

fn list<T>(value: &DeValue, read: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    value
        .as_array()?
        .iter()
        .map(|item| read(item.get_ref().as_str()?))
        .collect()
}
