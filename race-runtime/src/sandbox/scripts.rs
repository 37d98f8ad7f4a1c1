//! Running the user's files, with errors that name the file and the line.

use super::file::File;
use super::migrations::Migrations;
use crate::engine::{Link, Scope, Script, ScriptError};
use crate::error::{Error, Result};

pub(super) fn migrate(link: &mut Link, migrations: &Migrations, scope: &Scope) -> Result<()> {
    for schema in &migrations.schemas {
        let file = File {
            name: "create-schemas".into(),
            sql: format!("CREATE SCHEMA IF NOT EXISTS {schema}"),
        };
        run_file(link, &file, scope)?;
    }
    for step in &migrations.steps {
        let mut script = Script::new(text(&step.file), scope).framed(step.framing);
        let record = migrations.record(step);
        if let Some(record) = &record {
            script = script.recorded(record, &migrations.table);
        }
        run(link, &step.file, &script)?;
    }
    Ok(())
}

pub(super) fn run_file(link: &mut Link, file: &File, scope: &Scope) -> Result<()> {
    run(link, file, &Script::new(text(file), scope))
}

/// The file's SQL without a byte-order mark, which counts only for sqlx's checksum.
fn text(file: &File) -> &str {
    file.sql.trim_start_matches('\u{feff}')
}

fn run(link: &mut Link, file: &File, script: &Script) -> Result<()> {
    link.dialect
        .run_script(link, script)
        .map_err(|failure| located(&file.name, text(file), failure))
}

fn located(file: &str, sql: &str, ScriptError { at, error }: ScriptError) -> Error {
    let mut error = match at {
        Some(at) => {
            let number = sql[..at].matches('\n').count() + 1;
            let line: String = sql
                .lines()
                .nth(number - 1)
                .unwrap_or_default()
                .trim()
                .chars()
                .take(100)
                .collect();
            Error {
                cause: format!("{file}:{number}: {}\n\n    {line}", error.cause),
                ..error
            }
        }
        None => error.context(file),
    };
    error.fix.get_or_insert(
        "Correct the SQL. The test's database could not be built, so the test did not run.".into(),
    );
    error
}
