//! The user's SQL files.

use std::fs;
use std::path::Path;

use crate::error::{Error, Result};
use crate::settings::crate_root;

/// The largest file that a database is built from.
const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Clone)]
pub(crate) struct File {
    /// What errors call it.
    pub name: String,
    pub sql: String,
}

impl File {
    /// Reads a fixture as `#[sqlx::test]` finds it from the source file `source`, or else from the
    /// package's folder.
    pub fn fixture(path: &Path, source: &str) -> Result<Self> {
        let root = crate_root();
        // The compiler gives source paths from the workspace's folder, which is this one or above
        // it.
        let source = root
            .ancestors()
            .map(|dir| dir.join(source))
            .find(|source| source.exists())
            .unwrap_or(root.join(source));
        let beside = source.parent().unwrap_or(&root);
        let fixtures = beside.join("fixtures");
        let as_path = [beside, &fixtures, &root].map(|dir| dir.join(path));
        let mut with_sql = path.as_os_str().to_owned();
        with_sql.push(".sql");
        let as_name = [&fixtures, beside, &root].map(|dir| dir.join(&with_sql));
        // `seed.psql` is a path and `users.v2` a name, which only the files can tell.
        let (places, expected) = match path.extension() {
            None => (as_name.to_vec(), shown(&as_name[0])),
            Some(extension) if extension.eq_ignore_ascii_case("sql") => {
                (as_path.to_vec(), shown(&as_path[0]))
            }
            Some(_) => {
                let expected = format!("{} or {}", shown(&as_path[0]), shown(&as_name[0]));
                ([as_name, as_path].concat(), expected)
            }
        };
        let found = places.iter().find(|place| place.is_file()).ok_or_else(|| {
            Error::new(format!("there is no fixture at {expected}")).fix(
                "A name stands for fixtures/<name>.sql beside the test's source file; \
                 a path is relative to that file.",
            )
        })?;
        Self::read(found)
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let name = shown(path);
        if fs::metadata(path).is_ok_and(|meta| meta.len() > MAX_FILE_BYTES) {
            return Err(
                Error::new(format!("{name} is larger than {} MB", MAX_FILE_BYTES >> 20))
                    .fix("Seed fewer rows."),
            );
        }
        let sql = fs::read_to_string(path).map_err(|error| {
            Error::new(format!("cannot read {name}: {error}"))
                .fix("Save SQL files as UTF-8 (give mysqldump --hex-blob).")
        })?;
        Ok(Self { name, sql })
    }
}

pub(super) fn shown(path: &Path) -> String {
    path.strip_prefix(crate_root())
        .unwrap_or(path)
        .display()
        .to_string()
}
