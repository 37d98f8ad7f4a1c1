//! What a test's database is built from.

use std::sync::Arc;

use super::file::File;
use super::migrations::Migrations;
use crate::engine::Reset;
use crate::harness::fingerprint;

/// Changes with the form of labels and snapshots, so that no build reads another's.
const FORMAT: u8 = 4;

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
        let texts = [&self.schema, &self.fixtures].map(|files| Vec::from_iter(files.iter().map(|file| &file.sql)));
        let migrations = self.migrations.as_ref().map(|migrations| migrations.key);
        // A snapshot has the tables' contents only if resets are checked.
        let format = (env!("CARGO_PKG_VERSION"), FORMAT, Reset::is_checked());
        format!("{:016x}", fingerprint((format, migrations, &self.prepare, texts)))
    }

    /// The migrations alone, if there is more than them. Many recipes share that part.
    pub fn base(&self) -> Option<Self> {
        let more = !self.schema.is_empty() || self.prepare.is_some() || !self.fixtures.is_empty();
        Some(Self { migrations: Some(self.migrations.clone().filter(|_| more)?), ..Self::default() })
    }
}
