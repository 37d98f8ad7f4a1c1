//! Guards: what one means, where it is, and how it is taken out.
//!
//! A [`Guard`] is the user's text. Before the first run, the engine turns it into a [`Protection`],
//! or refuses it. Each run then gets a [`Removal`]. While the guard has no site, that only notes
//! the sites that the application uses. Once it has one, it takes the guard out there and nowhere
//! else.

pub(super) mod level;
mod narrowing;
pub(super) mod protection;
mod removal;
pub(super) mod rules;
pub(super) mod spelling;
mod unique;

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

pub(crate) use removal::Removal;
pub(crate) use unique::UniqueRule;

use super::Link;
use crate::error::{Error, Result};
use crate::sql::Site;
use protection::Protection;

/// What each engine knows about guards. Every link is in the test's database.
pub(crate) trait RemoveGuards {
    /// The text of a guard for each lock and isolation level that it has.
    fn protections(&self) -> Vec<&'static str>;
    /// The isolation level of a server that nobody has set up otherwise.
    fn stock_level(&self) -> &'static str;
    fn unique_rules(&self, link: &mut Link) -> Result<Vec<UniqueRule>>;
    /// Works out what the guard means, and where the schema has it. Changes nothing.
    fn find_guard(&self, link: &mut Link, guard: &Guard) -> Result<Protection>;
    /// Changes the schema for a run without the guard at `site`.
    fn remove_guard(
        &self,
        link: &mut Link,
        protection: &Protection,
        site: &Site,
    ) -> Result<SchemaChange>;
    /// The functions with the guard that the application has called since [`Self::remove_guard`].
    fn called_functions(&self, _link: &mut Link) -> Result<Vec<Site>> {
        Ok(Vec::new())
    }
    /// The types that a driver must agree with to run `sql`, for comparing. `given` are those that
    /// it has declared.
    fn statement_types(&self, link: &mut Link, sql: &str, given: &[u32]) -> Result<Vec<u32>>;
    /// Makes sqlx prepare each statement anew. `options` are the engine's connect options.
    fn disable_statement_cache(&self, options: &mut dyn Any);
}

/// What follows from a change to the schema.
#[derive(Default)]
pub(crate) struct SchemaChange {
    /// Removes what is no longer valid SQL, whoever sends it.
    pub repair: Option<rules::Rule>,
    /// Functions were rewritten. They tell the application's statements by this comment.
    pub tag: Option<&'static str>,
    /// A reset would not notice the change.
    pub taints_database: bool,
}

/// A protection that the test must notice the loss of.
#[derive(Clone)]
pub(crate) struct Guard {
    pub text: String,
    pub replacement: Option<String>,
    /// Where it is removed. Without a site, it is only looked for.
    site: Option<Site>,
    /// Every run starts from the same schema, so this is worked out once.
    protection: OnceLock<Arc<Protection>>,
    /// What followed when it was first taken out of the schema at its site.
    change: Arc<OnceLock<Arc<SchemaChange>>>,
}

impl Guard {
    pub fn new(text: &str, replacement: Option<&str>) -> Self {
        Self {
            text: text.into(),
            replacement: replacement.map(String::from),
            site: None,
            protection: OnceLock::new(),
            change: Arc::default(),
        }
    }

    /// This guard, to be removed at `site`.
    pub fn at(&self, site: &Site) -> Self {
        Self {
            site: Some(site.clone()),
            change: Arc::default(),
            ..self.clone()
        }
    }

    /// Whether a database can be built without it, for the rest of its runs. A reset does not put a
    /// constraint back, so each would otherwise need a rebuild.
    pub fn can_be_built_out(&self) -> bool {
        matches!(self.site, Some(Site::Constraint { .. })) && self.change.get().is_some()
    }

    pub fn site(&self) -> Option<&Site> {
        self.site.as_ref()
    }

    fn protection(&self, link: &mut Link) -> Result<Arc<Protection>> {
        if let Some(protection) = self.protection.get() {
            return Ok(protection.clone());
        }
        let protection = link.dialect.find_guard(link, self)?;
        Ok(self.protection.get_or_init(|| Arc::new(protection)).clone())
    }

    pub(super) fn unknown(&self) -> Error {
        Error::new(
            "it is not a lock function, a locking clause, an isolation level, \
             or a unique index or constraint",
        )
        .fix(format!(
            "Check the spelling, or say what replaces it: guards({:?} => \"..\").",
            self.text
        ))
    }
}

impl PartialEq for Guard {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.replacement == other.replacement && self.site == other.site
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.text)?;
        match &self.replacement {
            Some(to) if !to.is_empty() => write!(f, " => `{to}`"),
            _ => Ok(()),
        }
    }
}
