//! What a test's database is built from, read from the user's files.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use sqlx::migrate::{Migration, Migrator};

use super::sqlx_toml::SqlxToml;
use crate::error::{Error, Result};
use crate::harness::{Fnv, digest, lock};
use crate::settings::crate_root;

/// Changes with the form of labels and snapshots, so that no build reads another's.
const FORMAT: &str = "2";
/// The largest file that a database is built from.
const LARGEST: u64 = 512 << 20;

pub(crate) struct File {
    /// What errors call it.
    pub name: String,
    pub sql: String,
}

pub(crate) struct Migrations {
    pub table: String,
    pub schemas: Vec<String>,
    pub all: Vec<(String, Migration)>,
    key: String,
}

/// In the order that they are applied.
#[derive(Default)]
pub(crate) struct Recipe {
    pub migrations: Option<Arc<Migrations>>,
    pub schema: Vec<File>,
    /// What tells the `prepare` function from any other.
    pub prepare: Option<String>,
    pub fixtures: Vec<File>,
}

impl Recipe {
    /// The same for two recipes only if they build the same database.
    pub fn key(&self) -> String {
        let migrations = self.migrations.as_ref().map_or("", |migrations| &migrations.key);
        let fixed = [env!("CARGO_PKG_VERSION"), FORMAT, migrations, self.prepare.as_deref().unwrap_or_default()];
        let (schema, fixtures) =
            (self.schema.iter().map(|file| &*file.sql), self.fixtures.iter().map(|file| &*file.sql));
        digest(fixed.into_iter().chain(schema).chain(["\0"]).chain(fixtures), 8)
    }

    /// The migrations alone, if there is more than them. Many recipes share that part.
    pub fn base(&self) -> Option<Self> {
        let more = !self.schema.is_empty() || self.prepare.is_some() || !self.fixtures.is_empty();
        Some(Self { migrations: Some(self.migrations.clone().filter(|_| more)?), ..Self::default() })
    }
}

impl File {
    /// Reads a fixture as `#[sqlx::test]` finds it from the source file `source`, or else from the package's folder.
    pub fn fixture(path: &Path, source: &str) -> Result<Self> {
        let root = crate_root();
        let is_bare = path.extension().is_none_or(|extension| extension != "sql");
        let mut named = path.as_os_str().to_owned();
        named.push(if is_bare { ".sql" } else { "" });
        // The compiler gives source paths from the workspace's folder, which is this one or above it.
        let source =
            root.ancestors().map(|dir| dir.join(source)).find(|source| source.exists()).unwrap_or(root.join(source));
        let beside = source.parent().unwrap_or(&root);
        let mut places = [beside.join("fixtures").join(&named), beside.join(&named), root.join(&named)];
        places.swap(0, usize::from(!is_bare));
        let found = places.iter().find(|place| place.is_file()).ok_or_else(|| {
            Error::new(format!("there is no fixture at {}", shown(&places[0]))).fix(
                "A name stands for fixtures/<name>.sql beside the test's source file; a path is relative to that file.",
            )
        })?;
        check_size(found)?;
        let sql =
            fs::read_to_string(found).map_err(|error| unreadable(format!("cannot read {}: {error}", shown(found))))?;
        Ok(Self { name: shown(found), sql })
    }
}

impl Migrations {
    pub fn of(migrator: &Migrator) -> Self {
        let named =
            migrator.iter().map(|one| (format!("migration {} ({})", one.version, one.description), one.clone()));
        Self::new(
            named.collect(),
            &migrator.table_name,
            migrator.create_schemas.iter().map(ToString::to_string).collect(),
        )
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
        let paths = fs::read_dir(&dir).map_err(missing)?.flatten().map(|entry| entry.path());
        let paths: Vec<_> = std::iter::once(dir.clone()).chain(paths).collect();
        let stamp = |meta: fs::Metadata| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec());
        let stamps: Stamps = paths.iter().filter_map(|path| fs::metadata(path).ok()).map(stamp).collect();
        if let Some((_, known)) = lock(&READ).get(&dir).filter(|(then, _)| then.0 == config && then.1 == stamps) {
            return Ok(known.clone());
        }
        if stamps.iter().any(|stamp| stamp.1 > LARGEST) {
            paths.iter().try_for_each(|path| check_size(path))?;
        }
        let found = sqlx::migrate::resolve_blocking_with_config(&dir, &config.resolving())
            .map_err(|error| unreadable(error.to_string()))?;
        let named = found.into_iter().map(|(migration, path)| (shown(&path), migration));
        let migrations = Arc::new(Self::new(named.collect(), &config.table, config.schemas.clone()));
        if let Some(pair) = migrations.all.windows(2).find(|pair| pair[0].1.version == pair[1].1.version) {
            return Err(Error::new(format!("{} and {} have the same version", pair[0].0, pair[1].0))
                .fix("Renumber one of them."));
        }
        lock(&READ).insert(dir, ((config, stamps), migrations.clone()));
        Ok(migrations)
    }

    fn new(mut all: Vec<(String, Migration)>, table: &str, schemas: Vec<String>) -> Self {
        all.retain(|(_, migration)| !migration.migration_type.is_down_migration());
        let each = all.iter().map(|(_, one)| {
            // Under `ignored-chars`, files that build different things can have one checksum.
            let text = Fnv::default().with(one.sql.as_str()).0.to_le_bytes();
            [&one.version.to_le_bytes(), one.description.as_bytes(), &one.checksum, &text].concat()
        });
        let key = digest(each.chain([table.into(), schemas.join(",").into()]), 16);
        Self { table: table.into(), schemas, all, key }
    }
}

fn check_size(path: &Path) -> Result<()> {
    if fs::metadata(path).is_ok_and(|meta| meta.len() > LARGEST) {
        return Err(Error::new(format!("{} is larger than {} MB", shown(path), LARGEST >> 20)).fix("Seed fewer rows."));
    }
    Ok(())
}

fn unreadable(cause: String) -> Error {
    Error::new(cause).fix(
        "Save SQL files as UTF-8 (give mysqldump --hex-blob), and name each migration <version>_<description>.sql.",
    )
}

fn shown(path: &Path) -> String {
    path.strip_prefix(crate_root()).unwrap_or(path).display().to_string()
}
