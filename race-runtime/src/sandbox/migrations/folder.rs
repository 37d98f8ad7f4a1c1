//! The files in a folder of migrations.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{Error, Result};
use crate::sys::files::Version;

pub(super) struct Folder {
    pub path: PathBuf,
    /// In the order of their paths. Those in subfolders too, unless the folder itself has numbered
    /// SQL files.
    pub files: Vec<PathBuf>,
}

/// Changes when a file does.
#[derive(PartialEq)]
pub(super) struct Stamp {
    path: PathBuf,
    version: Version,
}

impl Folder {
    pub fn list(path: PathBuf) -> Result<Self> {
        let mut files = entries(&path)?;
        files.retain(|file| !file.is_dir());
        // sqlx, dbmate, goose and golang-migrate do not look into subfolders.
        if !files.iter().any(|file| is_numbered_sql(file)) {
            files = walk(&path)?;
        }
        Ok(Self { path, files })
    }

    pub fn has_numbered_sql(&self) -> bool {
        self.own_files().any(is_numbered_sql)
    }

    /// Those that are in no subfolder.
    pub fn own_files(&self) -> impl Iterator<Item = &Path> {
        self.files
            .iter()
            .map(PathBuf::as_path)
            .filter(|file| file.parent() == Some(&self.path))
    }

    /// A file at any depth that looks like SQL, whether or not a tool would read it.
    pub fn any_sql_file(&self) -> Result<Option<PathBuf>> {
        let is_sql = |file: &PathBuf| {
            let extension = file.extension().unwrap_or_default();
            ["sql", "psql", "pgsql", "mysql", "ddl"]
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
        };
        Ok(walk(&self.path)?.into_iter().find(is_sql))
    }

    pub fn stamps(&self) -> Vec<Stamp> {
        let stamp = |path: &PathBuf| {
            let version = Version::of(&fs::metadata(path).ok()?);
            Some(Stamp {
                path: path.clone(),
                version,
            })
        };
        self.files.iter().filter_map(stamp).collect()
    }
}

pub(super) fn name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

pub(super) fn is_numbered(path: &Path) -> bool {
    name(path).starts_with(|first: char| first.is_ascii_digit())
}

fn is_numbered_sql(path: &Path) -> bool {
    is_numbered(path) && has_extension(path, &["sql"])
}

/// The files at any depth, but for hidden folders.
fn walk(root: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut todo = vec![root.to_owned()];
    while let Some(dir) = todo.pop() {
        for entry in entries(&dir)? {
            // Links are followed only at the top, so that none can lead in a circle.
            if !entry.is_dir() {
                files.push(entry);
            } else if !name(&entry).starts_with('.') && (dir == root || !entry.is_symlink()) {
                todo.push(entry);
            }
        }
    }
    files.sort();
    Ok(files)
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let read = || {
        fs::read_dir(dir)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()
    };
    let mut entries = read().map_err(|error| {
        Error::new(format!(
            "cannot read the migrations in {}: {error}",
            dir.display()
        ))
        .fix(
            "Give their folder, relative to the package's Cargo.toml, or set `migrations = false`.",
        )
    })?;
    entries.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(entries)
}
