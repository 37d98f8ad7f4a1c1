//! What a test's database is built from.

use std::sync::Arc;

use super::file::File;
use super::migrations::{Migrations, Step};
use crate::engine::{Guard, Reset, Script};
use crate::harness::fingerprint;
use crate::sql::Syntax;

/// Changes with the form of labels and snapshots, so that no build reads another's.
const FORMAT: u8 = 7;

/// In the order that they are applied.
#[derive(Clone, Default)]
pub(crate) struct Recipe {
    pub migrations: Option<Arc<Migrations>>,
    pub schema: Vec<File>,
    /// What tells the `prepare` function from any other.
    pub prepare: Option<String>,
    pub fixtures: Vec<File>,
    /// Its code is made to follow a `Clock`.
    pub has_clock: bool,
    /// It is taken out at its site.
    pub without: Option<Guard>,
}

impl Recipe {
    /// The same for two recipes only if they build the same database.
    pub fn key(&self) -> String {
        let texts = [&self.schema, &self.fixtures]
            .map(|files| Vec::from_iter(files.iter().map(|file| &file.sql)));
        let migrations = self.migrations.as_ref().map(|migrations| migrations.key);
        // A snapshot has the tables' contents only if resets are checked.
        let format = (env!("CARGO_PKG_VERSION"), FORMAT, Reset::is_checked());
        let without = self
            .without
            .as_ref()
            .map(|guard| format!("{:?}", guard.site()));
        format!(
            "{:016x}",
            fingerprint((
                format,
                migrations,
                &self.prepare,
                texts,
                self.has_clock,
                without
            ))
        )
    }

    /// The migrations alone, if the rest can be applied to a copy of what they built. Many recipes
    /// share that part.
    pub fn base(&self, syntax: Syntax) -> Option<Self> {
        let migrations = self.migrations.as_ref()?;
        let has_files = !self.schema.is_empty() || !self.fixtures.is_empty();
        if !has_files && self.prepare.is_none() && !self.has_clock && self.without.is_none() {
            return None;
        }
        // sqlx runs fixtures in the migrations' own session, which a copy does not have.
        let changes_session = |step: &Step| {
            Script::may_change_session(step.file.sql.trim_start_matches('\u{feff}'), syntax)
        };
        if migrations.steps.iter().any(changes_session) {
            return None;
        }
        Some(Self {
            migrations: Some(migrations.clone()),
            ..Self::default()
        })
    }
}
