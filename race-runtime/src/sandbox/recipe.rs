//! What a test's database is built from.

use std::sync::Arc;

use super::file::File;
use super::migrations::Migrations;
use crate::engine::names::RECIPE_BYTES;
use crate::harness::digest;

/// Changes with the form of labels and snapshots, so that no build reads another's.
const FORMAT: &str = "3";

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
        digest(fixed.into_iter().chain(schema).chain(["\0"]).chain(fixtures), RECIPE_BYTES)
    }

    /// The migrations alone, if there is more than them. Many recipes share that part.
    pub fn base(&self) -> Option<Self> {
        let more = !self.schema.is_empty() || self.prepare.is_some() || !self.fixtures.is_empty();
        Some(Self { migrations: Some(self.migrations.clone().filter(|_| more)?), ..Self::default() })
    }
}
