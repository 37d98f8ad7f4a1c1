//! A set of sqlx migrations, from a folder or a `Migrator`.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::file::{File, shown};
use super::sqlx_toml::SqlxToml;
use crate::error::{Error, Result};
use crate::harness::{fingerprint, lock};
use crate::settings::crate_root;

pub(crate) struct Migrations {
    pub table: String,
    pub schemas: Vec<String>,
    pub key: u64,
    ignored_chars: Vec<char>,
    /// Those from a folder have no checksum yet. It takes a debug build long, and only a rebuild needs it.
    all: Vec<(String, Migration)>,
}

impl Migrations {
    pub fn of(migrator: &Migrator) -> Self {
        let named =
            migrator.iter().map(|one| (format!("migration {} ({})", one.version, one.description), one.clone()));
        let schemas = migrator.create_schemas.iter().map(ToString::to_string).collect();
        Self::new(named.collect(), migrator.table_name.to_string(), schemas, Vec::new())
    }

    /// The migrations where sqlx looks for them. Only a folder that nobody named may be missing.
    pub fn usual() -> Result<Option<Arc<Self>>> {
        let config = SqlxToml::read()?;
        let default = || Some(PathBuf::from("migrations")).filter(|dir| crate_root().join(dir).exists());
        config.dir.clone().or_else(default).map(|dir| Self::resolve(&dir, config)).transpose()
    }

    pub fn read(dir: &Path) -> Result<Arc<Self>> {
        Self::resolve(dir, SqlxToml::read()?)
    }

    /// Each with what errors call it, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Migration)> {
        self.all.iter().map(|(name, one)| {
            let mut one = one.clone();
            if one.checksum.is_empty() {
                let counted = AssertSqlSafe(one.sql.as_str().replace(&self.ignored_chars[..], "")).into_sql_str();
                one.checksum = Migration::new(0, "".into(), one.migration_type, counted, false).checksum;
            }
            (name.as_str(), one)
        })
    }

    /// Reads a folder of migrations, unless none of its files has changed since this process last did.
    fn resolve(dir: &Path, config: SqlxToml) -> Result<Arc<Self>> {
        type Known = ((SqlxToml, Stamps), Arc<Migrations>);
        type Stamps = Vec<(u64, u64, i64, i64)>;
        static READ: LazyLock<Mutex<HashMap<PathBuf, Known>>> = LazyLock::new(Mutex::default);
        let dir = crate_root().join(dir);
        let missing = |error| {
            Error::new(format!("cannot read the migrations in {}: {error}", dir.display()))
                .fix("Give their folder, relative to the package's Cargo.toml, or set `migrations = false`.")
        };
        let mut paths: Vec<_> = fs::read_dir(&dir).map_err(missing)?.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "sql"));
        let stamp = |meta: fs::Metadata| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec());
        let stamps: Stamps = paths.iter().chain([&dir]).filter_map(|path| fs::metadata(path).ok()).map(stamp).collect();
        if let Some((_, known)) = lock(&READ).get(&dir).filter(|(then, _)| then.0 == config && then.1 == stamps) {
            return Ok(known.clone());
        }
        let files = paths.iter().filter(|path| !path.is_dir()).filter_map(|path| read(path, &config).transpose());
        let mut all = files.collect::<Result<Vec<_>>>()?;
        all.sort_by_key(|(_, migration)| migration.version);
        let migrations = Self::new(all, config.table.clone(), config.schemas.clone(), config.ignored_chars.clone());
        if let Some(pair) = migrations.all.windows(2).find(|pair| pair[0].1.version == pair[1].1.version) {
            return Err(Error::new(format!("{} and {} have the same version", pair[0].0, pair[1].0))
                .fix("Renumber one of them."));
        }
        let migrations = Arc::new(migrations);
        lock(&READ).insert(dir, ((config, stamps), migrations.clone()));
        Ok(migrations)
    }

    fn new(mut all: Vec<(String, Migration)>, table: String, schemas: Vec<String>, ignored_chars: Vec<char>) -> Self {
        all.retain(|(_, migration)| !migration.migration_type.is_down_migration());
        // The text too: under `ignored-chars`, files that build different things can have one checksum.
        let each = all.iter().map(|(_, one)| (one.version, &one.description, &one.checksum, one.sql.as_str()));
        let key = fingerprint((Vec::from_iter(each), &table, &schemas, &ignored_chars));
        Self { table, schemas, key, ignored_chars, all }
    }
}

/// The migration in a file that is named `<version>_<description>.sql`.
fn read(path: &Path, config: &SqlxToml) -> Result<Option<(String, Migration)>> {
    let misnamed = || {
        Error::new(format!("{} is not named as a migration", shown(path)))
            .fix("Name each migration <version>_<description>.sql, with a whole number as its version.")
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some((version, rest)) = name.split_once('_') else {
        return if config.skips_strays { Ok(None) } else { Err(misnamed()) };
    };
    let (version, kind) = (version.parse().map_err(|_| misnamed())?, MigrationType::from_filename(rest));
    let description = rest.trim_end_matches(kind.suffix()).replace('_', " ");
    let File { name, sql } = File::read(path)?;
    let mut migration = Migration::new(version, description.into(), kind, "".into_sql_str(), false);
    (migration.no_tx, migration.checksum) = (sql.starts_with("-- no-transaction"), Vec::new().into());
    migration.sql = AssertSqlSafe(sql).into_sql_str();
    Ok(Some((name, migration)))
}
