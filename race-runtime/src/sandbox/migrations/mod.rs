//! A set of migrations, from a folder in any usual layout or from sqlx's `Migrator`.

mod flyway;
mod folder;
mod marked;
mod nested;
mod numbered;
mod step;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use sqlx::migrate::{Migration, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::file::{File, shown};
use super::sqlx_toml::SqlxToml;
use crate::engine::Framing;
use crate::error::{Error, Result};
use crate::harness::{fingerprint, lock};
use crate::settings::crate_root;
use folder::{Folder, Stamp};
pub(super) use step::Step;

pub(crate) struct Migrations {
    pub table: String,
    pub schemas: Vec<String>,
    pub key: u64,
    ignored_chars: Vec<char>,
    /// In the order that they are applied.
    pub(super) steps: Vec<Step>,
}

/// A folder as this process last read it.
struct Cached {
    config: SqlxToml,
    stamps: Vec<Stamp>,
    migrations: Arc<Migrations>,
}

impl Migrations {
    pub fn of(migrator: &Migrator) -> Self {
        let step = |migration: &Migration| Step {
            file: File {
                name: format!(
                    "migration {} ({})",
                    migration.version, migration.description
                ),
                sql: migration.sql.as_str().into(),
            },
            framing: if migration.no_tx {
                Framing::AsWritten
            } else {
                Framing::Transaction
            },
            record: Some(migration.clone()),
        };
        let steps = migrator
            .iter()
            .filter(|migration| !migration.migration_type.is_down_migration())
            .map(step);
        let schemas = migrator
            .create_schemas
            .iter()
            .map(ToString::to_string)
            .collect();
        Self::new(
            steps.collect(),
            migrator.table_name.to_string(),
            schemas,
            Vec::new(),
        )
    }

    /// The migrations where sqlx looks for them. Only a folder that nobody named may be missing.
    pub fn usual() -> Result<Option<Arc<Self>>> {
        let config = SqlxToml::read()?;
        let default =
            || Some(PathBuf::from("migrations")).filter(|dir| crate_root().join(dir).exists());
        config
            .dir
            .clone()
            .or_else(default)
            .map(|dir| Self::resolve(&dir, config))
            .transpose()
    }

    pub fn read(dir: &Path) -> Result<Arc<Self>> {
        Self::resolve(dir, SqlxToml::read()?)
    }

    /// What goes into sqlx's table for `step`, with its checksum.
    pub(super) fn record(&self, step: &Step) -> Option<Migration> {
        let mut record = step.record.clone()?;
        if record.checksum.is_empty() {
            let counted =
                AssertSqlSafe(step.file.sql.replace(&self.ignored_chars[..], "")).into_sql_str();
            record.checksum =
                Migration::new(0, "".into(), record.migration_type, counted, false).checksum;
        }
        Some(record)
    }

    /// Reads a folder of migrations, unless none of its files has changed since this process last
    /// did.
    fn resolve(dir: &Path, config: SqlxToml) -> Result<Arc<Self>> {
        static CACHE: LazyLock<Mutex<HashMap<PathBuf, Cached>>> = LazyLock::new(Mutex::default);
        let folder = Folder::list(crate_root().join(dir))?;
        let stamps = folder.stamps();
        if let Some(cached) = lock(&CACHE).get(&folder.path)
            && cached.config == config
            && cached.stamps == stamps
        {
            return Ok(cached.migrations.clone());
        }
        let steps = read_steps(&folder, &config)?;
        let migrations = Self::new(
            steps,
            config.table.clone(),
            config.schemas.clone(),
            config.ignored_chars.clone(),
        );
        let migrations = Arc::new(migrations);
        lock(&CACHE).insert(
            folder.path,
            Cached {
                config,
                stamps,
                migrations: migrations.clone(),
            },
        );
        Ok(migrations)
    }

    fn new(
        steps: Vec<Step>,
        table: String,
        schemas: Vec<String>,
        ignored_chars: Vec<char>,
    ) -> Self {
        // The text too: under `ignored-chars`, files that build different things can have one
        // checksum.
        let each = steps.iter().map(|step| {
            let record = step
                .record
                .as_ref()
                .map(|record| (record.version, &record.description, &record.checksum));
            (&step.file.sql, step.framing, record)
        });
        let key = fingerprint((Vec::from_iter(each), &table, &schemas, &ignored_chars));
        Self {
            table,
            schemas,
            key,
            ignored_chars,
            steps,
        }
    }
}

/// Tells the folder's layout from its names, and reads it.
fn read_steps(folder: &Folder, config: &SqlxToml) -> Result<Vec<Step>> {
    let steps = if nested::is_layout_of(folder) {
        nested::read(folder)?
    } else if flyway::is_layout_of(folder) {
        flyway::read(folder)?
    } else {
        numbered::read(folder, config)?
    };
    if steps.is_empty()
        && let Some(unread) = folder.any_sql_file()?
    {
        let cause = format!(
            "{} has SQL files, such as {}, but no migration",
            shown(&folder.path),
            shown(&unread)
        );
        return Err(Error::new(cause).fix(
            "Give the folder that holds the migrations, or set `migrations = false`. \
             They are named as 1_name.sql, 1_name.up.sql, V1__name.sql, \
             1_name/up.sql or 1_name/migration.sql.",
        ));
    }
    Ok(steps)
}
