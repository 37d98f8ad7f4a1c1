//! Files that are named `<version>_<description>.sql`: sqlx's, golang-migrate's, dbmate's and
//! goose's.

use std::path::Path;

use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType};

use super::folder::{Folder, has_extension, is_numbered, name};
use super::marked::{self, Tool};
use super::step::{Step, by_version, written_in_code};
use crate::engine::Framing;
use crate::error::{Error, Result};
use crate::sandbox::file::{File, shown};
use crate::sandbox::sqlx_toml::SqlxToml;

struct Numbered<'a> {
    path: &'a Path,
    file: File,
}

pub(super) fn read(folder: &Folder, config: &SqlxToml) -> Result<Vec<Step>> {
    let mut numbered = Vec::new();
    let mut strays = Vec::new();
    for path in folder
        .own_files()
        .filter(|path| has_extension(path, &["sql"]))
    {
        if is_numbered(path) || split(path).is_some() {
            numbered.push(Numbered {
                path,
                file: File::read(path)?,
            });
        } else {
            strays.push(path);
        }
    }
    match marked::tool(&Vec::from_iter(numbered.iter().map(|one| &one.file))) {
        Some(Tool::Dbmate) => dbmate(numbered),
        Some(Tool::Goose) => goose(folder, numbered),
        None => {
            for stray in strays {
                check_stray(stray, config)?;
            }
            sqlx_or_golang_migrate(folder, numbered, config)
        }
    }
}

/// The version in a file's name, and what follows its underscore.
fn split(path: &Path) -> Option<(i64, String)> {
    let name = name(path);
    let (version, rest) = name.split_once('_')?;
    Some((version.parse().ok()?, rest.into()))
}

fn misnamed(path: &Path) -> Error {
    Error::new(format!("{} is not named as a migration", shown(path)))
        .fix("Name each migration <version>_<description>.sql, with a whole number as its version.")
}

/// sqlx can be told to pass over a file, but not over one whose version it cannot read.
fn check_stray(path: &Path, config: &SqlxToml) -> Result<()> {
    if config.skips_strays && !name(path).contains('_') {
        Ok(())
    } else {
        Err(misnamed(path))
    }
}

/// dbmate goes by whole names, so 10 comes before 2.
fn dbmate(numbered: Vec<Numbered>) -> Result<Vec<Step>> {
    numbered
        .into_iter()
        .map(|one| marked::upward_half(one.file, Tool::Dbmate))
        .collect()
}

fn goose(folder: &Folder, numbered: Vec<Numbered>) -> Result<Vec<Step>> {
    let is_code = |path: &&Path| {
        has_extension(path, &["go"]) && split(path).is_some() && !name(path).ends_with("_test.go")
    };
    if let Some(code) = folder.own_files().find(is_code) {
        return Err(written_in_code(code));
    }
    let mut versioned = Vec::new();
    for Numbered { path, file } in numbered {
        let (version, _) = split(path).ok_or_else(|| misnamed(path))?;
        versioned.push((version, marked::upward_half(file, Tool::Goose)?));
    }
    by_version(versioned)
}

/// golang-migrate's names are those of sqlx's reversible migrations, so these are run in a way that
/// suits both.
fn sqlx_or_golang_migrate(
    folder: &Folder,
    numbered: Vec<Numbered>,
    config: &SqlxToml,
) -> Result<Vec<Step>> {
    let is_in_go_module = is_in_go_module(&folder.path);
    let mut versioned = Vec::new();
    for Numbered { path, file } in numbered {
        let Some((version, rest)) = split(path) else {
            check_stray(path, config)?;
            continue;
        };
        let kind = MigrationType::from_filename(&rest);
        let framing = match kind {
            MigrationType::ReversibleDown => continue,
            _ if file
                .sql
                .trim_start_matches('\u{feff}')
                .starts_with("-- no-transaction") =>
            {
                Framing::AsWritten
            }
            MigrationType::ReversibleUp => Framing::TransactionWhereAllowed,
            MigrationType::Simple => Framing::Transaction,
        };
        let mut step = Step::unrecorded(file, framing);
        if !(kind.is_reversible() && is_in_go_module) {
            let description = rest.trim_end_matches(kind.suffix()).replace('_', " ");
            let mut record =
                Migration::new(version, description.into(), kind, "".into_sql_str(), false);
            record.checksum = Vec::new().into();
            step.record = Some(record);
        }
        versioned.push((version, step));
    }
    by_version(versioned)
}

/// Whether the nearest project around `dir` is Go's and not Rust's.
fn is_in_go_module(dir: &Path) -> bool {
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.into());
    dir.ancestors()
        .take_while(|dir| !dir.join("Cargo.toml").exists())
        .any(|dir| dir.join("go.mod").exists())
}
