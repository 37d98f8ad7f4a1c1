//! Flyway's and refinery's `V<version>__<name>.sql`, at any depth.

use std::collections::BTreeSet;
use std::path::Path;

use super::folder::{Folder, has_extension, is_numbered, name};
use super::step::{Step, by_version, written_in_code};
use crate::engine::Framing;
use crate::error::{Error, Result};
use crate::sandbox::file::{File, shown};

/// The parts of `1.2` or `1_2`, without the zeros at the end: 1.0 is version 1.
type Version = Vec<u128>;

/// What a file's name says that it is.
enum Kind {
    /// `V`
    Versioned(Version),
    /// `U`: Flyway's undoing of the `V` with this version, or, if there is none, refinery's
    /// unordered migration.
    UndoOrUnordered(Version),
    /// `B`: stands for all migrations up to its version.
    Baseline(Version),
    /// `R`: runs after the versioned ones, in the order of these descriptions.
    Repeatable(String),
    /// A callback, if this is the name of an event.
    Other(String),
}

fn kind(path: &Path) -> Kind {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let (head, description) = stem.split_once("__").unwrap_or((&stem, ""));
    let (prefix, rest) = head.split_at_checked(1).unwrap_or_default();
    match (prefix, version(rest)) {
        ("V", Some(version)) => Kind::Versioned(version),
        ("U", Some(version)) => Kind::UndoOrUnordered(version),
        ("B", Some(version)) => Kind::Baseline(version),
        _ if head == "R" => Kind::Repeatable(description.replace('_', " ")),
        _ => Kind::Other(head.into()),
    }
}

fn version(text: &str) -> Option<Version> {
    let mut parts: Version = text
        .split(['.', '_'])
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    while parts.last() == Some(&0) {
        parts.pop();
    }
    Some(parts)
}

fn sql_files(folder: &Folder) -> impl Iterator<Item = &Path> {
    folder
        .files
        .iter()
        .map(|file| file.as_path())
        .filter(|file| has_extension(file, &["sql", "SQL"]))
}

pub(super) fn is_layout_of(folder: &Folder) -> bool {
    !folder.has_numbered_sql()
        && sql_files(folder).any(|file| !matches!(kind(file), Kind::Other(_)))
}

pub(super) fn read(folder: &Folder) -> Result<Vec<Step>> {
    let is_code = |file: &Path| {
        has_extension(file, &["rs", "java", "kt"]) && !matches!(kind(file), Kind::Other(_))
    };
    if let Some(code) = folder.files.iter().find(|file| is_code(file)) {
        return Err(written_in_code(code));
    }
    let mut versions = BTreeSet::new();
    let mut baseline = None;
    for file in sql_files(folder) {
        match kind(file) {
            Kind::Versioned(version) => _ = versions.insert(version),
            Kind::Baseline(version) => baseline = baseline.max(Some(version)),
            _ => {}
        }
    }
    let is_after_baseline = |version: &Version| Some(version) > baseline.as_ref();

    let mut versioned = Vec::new();
    let mut repeatable = Vec::new();
    for file in sql_files(folder) {
        match kind(file) {
            Kind::Versioned(version) if is_after_baseline(&version) => {
                versioned.push((version, step(file)?))
            }
            Kind::UndoOrUnordered(version)
                if is_after_baseline(&version) && !versions.contains(&version) =>
            {
                versioned.push((version, step(file)?));
            }
            Kind::Baseline(version) if Some(&version) == baseline.as_ref() => {
                versioned.push((version, step(file)?))
            }
            Kind::Repeatable(description) => repeatable.push((description, step(file)?)),
            Kind::Other(_) if is_misnamed(file) => {
                return Err(
                    Error::new(format!("{} is not named as a migration", shown(file))).fix(
                        "Name it V<version>__<description>.sql, with a capital V and two \
                         underscores.",
                    ),
                );
            }
            _ => {}
        }
    }

    let mut steps = callbacks(folder, "beforeMigrate")?;
    for migration in by_version(versioned)?
        .into_iter()
        .chain(by_version(repeatable)?)
    {
        steps.extend(callbacks(folder, "beforeEachMigrate")?);
        steps.push(migration);
        steps.extend(callbacks(folder, "afterEachMigrate")?);
    }
    steps.extend(callbacks(folder, "afterMigrateApplied")?);
    steps.extend(callbacks(folder, "afterMigrate")?);
    Ok(steps)
}

/// Such as `V1_name.sql` or `v1__name.sql`, which was surely meant to be applied.
fn is_misnamed(path: &Path) -> bool {
    is_numbered(path)
        || name(path)
            .strip_prefix(['V', 'v'])
            .is_some_and(|rest| is_numbered(Path::new(rest)))
}

fn callbacks(folder: &Folder, event: &str) -> Result<Vec<Step>> {
    let mut files: Vec<_> = sql_files(folder)
        .filter(|file| matches!(kind(file), Kind::Other(own) if own == event))
        .collect();
    files.sort_by_key(|file| file.file_stem());
    files.into_iter().map(step).collect()
}

/// A file `<its name>.conf` beside it can say how it runs.
fn step(path: &Path) -> Result<Step> {
    let conf = path.with_added_extension("conf");
    let mut framing = Framing::TransactionWhereAllowed;
    if conf.exists() {
        let text = File::read(&conf)?.sql;
        for (key, value) in text
            .trim_start_matches('\u{feff}')
            .lines()
            .filter_map(|line| line.split_once('='))
        {
            if key.trim() == "executeInTransaction" && value.trim().eq_ignore_ascii_case("false") {
                framing = Framing::OneByOne;
            }
        }
    }
    Ok(Step::unrecorded(File::read(path)?, framing))
}
