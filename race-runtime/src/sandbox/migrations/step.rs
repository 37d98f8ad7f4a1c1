//! One migration, whichever tool it was written for.

use std::path::Path;

use sqlx::migrate::Migration;

use crate::engine::Framing;
use crate::error::{Error, Result};
use crate::sandbox::file::{File, shown};

/// The upward half of one migration.
pub(crate) struct Step {
    pub file: File,
    pub framing: Framing,
    /// What sqlx would record, if the migration is sqlx's. One from a folder has no checksum yet:
    /// that takes a debug build long, and only a rebuild needs it.
    pub(super) record: Option<Migration>,
}

impl Step {
    /// A migration of another tool than sqlx, which leaves no trace in sqlx's table.
    pub(super) fn unrecorded(file: File, framing: Framing) -> Self {
        Self {
            file,
            framing,
            record: None,
        }
    }
}

/// Puts migrations in the order of their versions, which must differ.
pub(super) fn by_version<V: Ord>(mut versioned: Vec<(V, Step)>) -> Result<Vec<Step>> {
    versioned.sort_by(|a, b| a.0.cmp(&b.0));
    for pair in versioned.windows(2) {
        if let [(version, first), (next_version, second)] = pair
            && version == next_version
        {
            let cause = format!(
                "{} and {} have the same version",
                first.file.name, second.file.name
            );
            return Err(Error::new(cause).fix("Renumber one of them."));
        }
    }
    Ok(versioned.into_iter().map(|(_, step)| step).collect())
}

/// Leaving such a migration out would build another schema than the application has.
pub(super) fn written_in_code(path: &Path) -> Error {
    Error::new(format!(
        "{} is a migration that is not written in SQL",
        shown(path)
    ))
    .fix("Set `migrations = false`, and run the migration tool itself in `prepare`.")
}
