//! Building a database from a recipe, through templates where the engine can clone.

use std::sync::Arc;
use std::time::Duration;

use super::database::{Database, evict};
use super::file::File;
use super::label::Label;
use super::migrations::{Migrations, Transaction};
use super::recipe::Recipe;
use crate::engine::{Found, Link, SchemaEffects, Scope, Script, ServerInfo, TAINTED};
use crate::error::{Error, Result};
use crate::harness::{poll_until, secret, unix_time};
use crate::server::Server;

/// How long a test waits for its turn, or for another to finish migrating.
pub(super) const QUEUE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Runs the user's `prepare` function on a database that is being built.
pub(crate) type Prepare<'a> = &'a dyn Fn(&Arc<Database>) -> Result<()>;

pub(super) struct Builder<'a> {
    pub server: &'a Arc<Server>,
    pub server_info: &'a ServerInfo,
    pub control: &'a mut Link,
    pub prepare: Prepare<'a>,
}

pub(super) fn wait_for_lock(control: &mut Link, name: &str) -> Result<()> {
    let dialect = control.dialect;
    let taken = poll_until(QUEUE_TIMEOUT, || Ok(dialect.try_lock(control, name)?.then_some(())))?;
    taken.ok_or_else(|| Error::new(format!("another test has held {name} for an hour")).fix("End that test's process."))
}

impl Builder<'_> {
    /// Builds `name` anew, and gives its label and its snapshot. The caller holds the lock on the name.
    pub fn sandbox(&mut self, name: &str, recipe: &Recipe) -> Result<(Label, String)> {
        if !self.server.dialect.can_clone() {
            return self.migrate(name, recipe);
        }
        self.clone_template(recipe, name)
    }

    /// Makes `name` a copy of the recipe's template, which is built first if need be.
    fn clone_template(&mut self, recipe: &Recipe, name: &str) -> Result<(Label, String)> {
        let dialect = self.server.dialect;
        for n in 0.. {
            let template = format!("{}{}_t{n}", self.server.prefix, recipe.key());
            wait_for_lock(self.control, &template)?;
            let (label, snapshot) = match dialect.find(self.control, &template)? {
                Found::Foreign => {
                    dialect.unlock(self.control, &template)?;
                    continue;
                }
                Found::Ours(text) if self.is_fresh(&Label::parse(&text)) => {
                    let (mut label, snapshot) = (Label::parse(&text), dialect.load_snapshot(self.control, &template)?);
                    if label.used_at != unix_time() {
                        label.used_at = unix_time();
                        dialect.store_snapshot(self.control, &template, &label.to_string(), &snapshot)?;
                    }
                    (label, snapshot)
                }
                _ => self.migrate(&template, recipe)?,
            };
            // The server will not copy a database that has a connection, even one that is closing.
            evict(self.control, &template, |_| true)?;
            self.replace(name, Some(&template))?;
            dialect.unlock(self.control, &template)?;
            return Ok((label, snapshot));
        }
        unreachable!("there is always another name")
    }

    fn is_fresh(&self, template: &Label) -> bool {
        !template.is_expired() && template.id.starts_with(&self.server_info.boot_id)
    }

    fn replace(&mut self, name: &str, template: Option<&str>) -> Result<()> {
        if matches!(self.server.dialect.find(self.control, name)?, Found::Ours(_)) {
            remove(self.server, self.control, name)?;
        }
        self.server.dialect.create(self.control, name, template)
    }

    /// Applies the recipe to a new database. It gets its label last, so a half-built one is never used.
    fn migrate(&mut self, name: &str, recipe: &Recipe) -> Result<(Label, String)> {
        let dialect = self.server.dialect;
        let base = if dialect.can_clone() { recipe.base(dialect.about().syntax) } else { None };
        let (created_at, migrations) = match base {
            Some(base) => (self.clone_template(&base, name)?.0.created_at, None),
            None => self.replace(name, None).map(|()| (unix_time(), recipe.migrations.as_deref()))?,
        };
        let id = self.server_info.boot_id.clone() + &secret(6);
        let label = Label { created_at, used_at: unix_time(), snapshot_database: name.into(), id, ..Label::default() };
        let snapshot = match self.fill(name, recipe, migrations) {
            Ok(snapshot) => label.id.clone() + &snapshot,
            Err(error) => {
                let _ = remove(self.server, self.control, name);
                return Err(error);
            }
        };
        dialect.store_snapshot(self.control, name, &label.to_string(), &snapshot)?;
        Ok((label, snapshot))
    }

    fn fill(&self, name: &str, recipe: &Recipe, migrations: Option<&Migrations>) -> Result<String> {
        let server = self.server;
        let dialect = server.dialect;
        let database = Database::open(server, self.server_info, name)?;
        // A routine that `prepare` makes must keep its lock names, as one from a migration does.
        database.set_rules(SchemaEffects { uses_global_lock_names: true, ..SchemaEffects::default() })?;
        let (scope, _) = database.rules();
        let mut link = server.open(name, &dialect.script_profile(), self.server_info)?;
        link.socket.timeout = None;
        if let Some(migrations) = migrations {
            apply(&mut link, migrations, &scope)?;
        }
        for file in &recipe.schema {
            run(&mut link, file, &Script::new(text(file), &scope))?;
        }
        if recipe.prepare.is_some() {
            (self.prepare)(&database)?;
        }
        for file in &recipe.fixtures {
            run(&mut link, file, &Script::new(text(file), &scope))?;
        }
        // A script may end with tables still locked.
        dialect.refresh(&mut link, false);
        link.receive()?;
        dialect.snapshot(&mut database.own())
    }
}

fn apply(link: &mut Link, migrations: &Migrations, scope: &Scope) -> Result<()> {
    for schema in &migrations.schemas {
        let file = File { name: "create-schemas".into(), sql: format!("CREATE SCHEMA IF NOT EXISTS {schema}") };
        run(link, &file, &Script::new(&file.sql, scope))?;
    }
    for step in &migrations.steps {
        let script = Script::new(text(&step.file), scope);
        let mut script = match step.transaction {
            Transaction::Always => script.in_transaction(),
            Transaction::WhereAllowed => script.in_transaction_where_allowed(),
            Transaction::AsWritten => script,
            Transaction::Never => script.one_by_one(),
        };
        let record = migrations.record(step);
        if let Some(record) = &record {
            script = script.recorded(record, &migrations.table);
        }
        run(link, &step.file, &script)?;
    }
    Ok(())
}

/// The file's SQL without a byte-order mark, which counts only for sqlx's checksum.
fn text(file: &File) -> &str {
    file.sql.trim_start_matches('\u{feff}')
}

fn run(link: &mut Link, file: &File, script: &Script) -> Result<()> {
    link.dialect.run_script(link, script).map_err(|(at, error)| located(&file.name, text(file), at, error))
}

/// Drops one of our databases, whoever is connected to it.
pub(super) fn remove(server: &Server, control: &mut Link, name: &str) -> Result<()> {
    // If the drop is cut short, what is left must not look usable.
    let _ = control.dialect.label(control, name, TAINTED);
    evict(control, name, |_| true)?;
    control.dialect.prepared_rollbacks(control, name)?.iter().try_for_each(|sql| server.connect(name)?.execute(sql))?;
    control.dialect.remove(control, name)
}

fn located(file: &str, sql: &str, at: Option<usize>, error: Error) -> Error {
    let mut error = match at {
        Some(at) => {
            let number = sql[..at].matches('\n').count() + 1;
            let line: String = sql.lines().nth(number - 1).unwrap_or_default().trim().chars().take(100).collect();
            Error { cause: format!("{file}:{number}: {}\n\n    {line}", error.cause), ..error }
        }
        None => error.context(file),
    };
    error.fix.get_or_insert("Correct the SQL. The test's database could not be built, so the test did not run.".into());
    error
}
