//! A folder for each migration: diesel's `<version>_<name>/up.sql` and Prisma's
//! `<name>/migration.sql`.

use std::collections::BTreeSet;
use std::path::Path;

use toml::de::DeTable;

use super::folder::{Folder, has_extension, is_numbered, name};
use super::step::{Step, by_version};
use crate::engine::Framing;
use crate::error::{Error, Result};
use crate::sandbox::file::{File, shown};

const DIESEL: &str = "up.sql";
const PRISMA: &str = "migration.sql";

pub(super) fn is_layout_of(folder: &Folder) -> bool {
    nested_sql_files(folder).any(|file| file.ends_with(DIESEL) || file.ends_with(PRISMA))
}

/// Those that are exactly one folder down.
fn nested_sql_files(folder: &Folder) -> impl Iterator<Item = &Path> {
    let is_nested = |file: &&Path| {
        file.ancestors().nth(2) == Some(&folder.path) && has_extension(file, &["sql", "SQL"])
    };
    folder
        .files
        .iter()
        .map(|file| file.as_path())
        .filter(is_nested)
}

pub(super) fn read(folder: &Folder) -> Result<Vec<Step>> {
    let dirs: BTreeSet<&Path> = nested_sql_files(folder).filter_map(Path::parent).collect();
    let mut versioned = Vec::new();
    for dir in dirs {
        // Both tools compare versions as text, so 10 comes before 2.
        let dir_name = name(dir);
        if dir.join(DIESEL).is_file() {
            let version = dir_name
                .split('_')
                .next()
                .unwrap_or_default()
                .replace('-', "");
            versioned.push((
                version,
                Step::unrecorded(File::read(&dir.join(DIESEL))?, diesel_framing(dir)?),
            ));
        } else if dir.join(PRISMA).is_file() {
            versioned.push((
                dir_name.into(),
                Step::unrecorded(
                    File::read(&dir.join(PRISMA))?,
                    Framing::TransactionWhereAllowed,
                ),
            ));
        } else if is_numbered(dir) {
            return Err(Error::new(format!(
                "{} has SQL files, but neither {DIESEL} nor {PRISMA}",
                shown(dir)
            ))
            .fix("Name its file as the other migrations' are named, or move the folder away."));
        }
    }
    by_version(versioned)
}

fn diesel_framing(dir: &Path) -> Result<Framing> {
    let path = dir.join("metadata.toml");
    if !path.exists() {
        return Ok(Framing::Transaction);
    }
    let unreadable = |why: &str| {
        Error::new(format!("cannot read {}: {why}", shown(&path))).fix(
            "Write it in UTF-8, as `run_in_transaction = false` or `run_in_transaction = true`.",
        )
    };
    let text = std::fs::read_to_string(&path).map_err(|error| unreadable(&error.to_string()))?;
    let metadata = DeTable::parse(text.trim_start_matches('\u{feff}'))
        .map_err(|error| unreadable(error.message()))?;
    match metadata
        .get_ref()
        .get("run_in_transaction")
        .map(|value| value.get_ref().as_bool())
    {
        None | Some(Some(true)) => Ok(Framing::Transaction),
        Some(Some(false)) => Ok(Framing::OneByOne),
        Some(None) => Err(unreadable("`run_in_transaction` is neither true nor false")),
    }
}
