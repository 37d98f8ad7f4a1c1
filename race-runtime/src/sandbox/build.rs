//! Building a database from a recipe, through templates where the engine can clone.

use std::sync::Arc;

use super::database::Database;
use super::label::Label;
use super::migrations::Migrations;
use super::recipe::Recipe;
use super::removal::{evict, remove};
use super::scripts;
use super::server_lock::wait_for_lock;
use crate::engine::{Found, Link, Removal, SchemaEffects, ServerInfo, pack};
use crate::error::Result;
use crate::harness::{secret, unix_time};
use crate::server::Server;

/// Runs the user's `prepare` function on a database that is being built.
pub(crate) type Prepare<'a> = &'a dyn Fn(&Arc<Database>) -> Result<()>;

pub(super) struct Builder<'a> {
    pub server: &'a Arc<Server>,
    pub server_info: &'a ServerInfo,
    pub control: &'a mut Link,
    pub prepare: Prepare<'a>,
}

/// What a build leaves on the server besides the database.
pub(super) struct Built {
    pub label: Label,
    /// The label's id, and then packed: the engine's own snapshot, and its notes on the clock if
    /// the recipe has one.
    pub snapshot: String,
}

impl Builder<'_> {
    /// Builds `name` anew. The caller holds the lock on the name.
    pub fn sandbox(&mut self, name: &str, recipe: &Recipe) -> Result<Built> {
        if !self.server.dialect.can_clone() {
            return self.migrate(name, recipe);
        }
        self.clone_template(recipe, name)
    }

    /// Makes `name` a copy of the recipe's template, which is built first if need be.
    fn clone_template(&mut self, recipe: &Recipe, name: &str) -> Result<Built> {
        let dialect = self.server.dialect;
        for n in 0.. {
            let template = format!("{}{}_t{n}", self.server.prefix, recipe.key());
            wait_for_lock(self.control, &template)?;
            let built = match dialect.find(self.control, &template)? {
                Found::Foreign => {
                    dialect.unlock(self.control, &template)?;
                    continue;
                }
                Found::Ours(text) if self.is_fresh(&Label::parse(&text)) => {
                    let mut label = Label::parse(&text);
                    let snapshot = dialect.load_snapshot(self.control, &template)?;
                    if label.used_at != unix_time() {
                        label.used_at = unix_time();
                        dialect.store_snapshot(
                            self.control,
                            &template,
                            &label.to_string(),
                            &snapshot,
                        )?;
                    }
                    Built { label, snapshot }
                }
                _ => self.migrate(&template, recipe)?,
            };
            // The server will not copy a database that has a connection, even one that is closing.
            evict(self.control, &template, |_| true)?;
            self.replace(name, Some(&template))?;
            dialect.unlock(self.control, &template)?;
            return Ok(built);
        }
        unreachable!("there is always another name")
    }

    fn is_fresh(&self, template: &Label) -> bool {
        !template.is_expired() && template.id.starts_with(&self.server_info.boot_id)
    }

    fn replace(&mut self, name: &str, template: Option<&str>) -> Result<()> {
        if matches!(
            self.server.dialect.find(self.control, name)?,
            Found::Ours(_)
        ) {
            remove(self.server, self.control, name)?;
        }
        self.server.dialect.create(self.control, name, template)
    }

    /// Applies the recipe to a new database. It gets its label last, so a half-built one is never
    /// used.
    fn migrate(&mut self, name: &str, recipe: &Recipe) -> Result<Built> {
        let dialect = self.server.dialect;
        let base = if dialect.can_clone() {
            recipe.base(dialect.about().syntax)
        } else {
            None
        };
        let mut migrations = recipe.migrations.as_deref();
        let created_at = if let Some(base) = base {
            // The copy has them already.
            migrations = None;
            self.clone_template(&base, name)?.label.created_at
        } else {
            self.replace(name, None)?;
            unix_time()
        };
        let id = self.server_info.boot_id.clone() + &secret(6);
        let label = Label {
            created_at,
            used_at: unix_time(),
            snapshot_database: name.into(),
            id,
            ..Label::default()
        };
        let snapshot = match self.fill(name, recipe, migrations) {
            Ok(snapshot) => label.id.clone() + &snapshot,
            Err(error) => {
                let _ = remove(self.server, self.control, name);
                return Err(error);
            }
        };
        dialect.store_snapshot(self.control, name, &label.to_string(), &snapshot)?;
        Ok(Built { label, snapshot })
    }

    fn fill(&self, name: &str, recipe: &Recipe, migrations: Option<&Migrations>) -> Result<String> {
        let server = self.server;
        let dialect = server.dialect;
        let database = Database::open(server, self.server_info, name)?;
        // A routine that `prepare` makes must keep its lock names, as one from a migration does.
        database.set_rules(SchemaEffects {
            uses_global_lock_names: true,
            ..SchemaEffects::default()
        })?;
        let scope = database.rules().scope;
        let mut link = server.open(name, &dialect.script_profile(), self.server_info)?;
        link.socket.timeout = None;
        if let Some(migrations) = migrations {
            scripts::migrate(&mut link, migrations, &scope)?;
        }
        for file in &recipe.schema {
            scripts::run_file(&mut link, file, &scope)?;
        }
        if recipe.prepare.is_some() {
            (self.prepare)(&database)?;
        }
        for file in &recipe.fixtures {
            scripts::run_file(&mut link, file, &scope)?;
        }
        // A script may end with tables still locked.
        dialect.refresh(&mut link, false);
        link.receive()?;
        let mut clock_notes = None;
        if recipe.has_clock {
            let notes = dialect
                .install_clock(&mut link, &|| Ok(()))
                .map_err(|error| error.context("cannot make SQL's time follow the `Clock`"))?;
            clock_notes = Some(notes);
            dialect.refresh(&mut link, false);
            link.receive()?;
        }
        if let Some(guard) = &recipe.without {
            Removal::new(&mut link, guard)?;
            dialect.refresh(&mut link, false);
            link.receive()?;
        }
        let tables = dialect.snapshot(&mut database.own())?;
        Ok(pack([tables].into_iter().chain(clock_notes)))
    }
}
