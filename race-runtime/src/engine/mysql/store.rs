//! MySQL's databases: marks, labels and the locks that lease them.
//!
//! A database has no comment, so its mark is an empty procedure, and the label is that procedure's comment.

use super::connect::{HARNESS, account};
use super::reset::MyKeeper;
use super::{My, literal, script, snapshot};
use crate::engine::dialect::Store;
use crate::engine::{Found, Keeper, Link, Profile, Script};
use crate::error::{Error, Result};

pub(super) const MARK: &str = "_race_test_mark";
const SNAPSHOT: &str = "_race_test_snapshot";

impl Store for My {
    fn try_lock(&self, link: &mut Link, name: &str) -> Result<bool> {
        Ok(link.row(&format!("SELECT GET_LOCK({}, 0)", literal(name)))?.flag(0))
    }

    fn unlock(&self, link: &mut Link, name: &str) -> Result<()> {
        link.execute(&format!("DO RELEASE_LOCK({})", literal(name)))
    }

    fn find(&self, link: &mut Link, database: &str) -> Result<Found> {
        let name = literal(database);
        let rows = link.query(&format!(
            "SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {name};
             SELECT ROUTINE_COMMENT FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = {name} AND ROUTINE_NAME = '{MARK}'"
        ))?;
        Ok(match &rows[..] {
            [] => Found::Nothing,
            [_, mark] => Found::Ours(mark.text(0).into()),
            _ => Found::Foreign,
        })
    }

    fn list(&self, link: &mut Link, prefix: &str) -> Result<Vec<(String, String)>> {
        let rows = link.query(&format!(
            "SELECT ROUTINE_SCHEMA, LEFT(ROUTINE_COMMENT, 100) FROM information_schema.ROUTINES
              WHERE ROUTINE_NAME = '{MARK}' AND INSTR(ROUTINE_SCHEMA, {}) = 1",
            literal(prefix)
        ))?;
        Ok(rows.iter().map(|row| (row.text(0).into(), row.text(1).into())).collect())
    }

    fn can_clone(&self) -> bool {
        false
    }

    fn create(&self, link: &mut Link, database: &str, _template: Option<&str>) -> Result<()> {
        let Err(error) =
            link.execute(&format!("CREATE DATABASE {database}; CREATE PROCEDURE {database}.{MARK}() DO 0"))
        else {
            return Ok(());
        };
        let Some(refusal) = error.sql().filter(|sql| sql.number == 1044) else { return Err(error) };
        if refusal.completed > 0 {
            let _ = self.remove(link, database);
        }
        let user = account(link.row("SELECT CURRENT_USER()")?.text(0));
        Err(Error::new(format!(
            "{user} may not create databases with all that is in them, and each test needs its own"
        ))
        .fix(format!("As root, run: GRANT ALL ON `race\\_%`.* TO {user};")))
    }

    fn label(&self, link: &mut Link, database: &str, label: &str) -> Result<()> {
        // A comment holds 64 kB. A baseline that is cut off only makes the next process reset more.
        let label = if label.len() > 60_000 { label[..60_000].rsplit_once(',').unwrap_or_default().0 } else { label };
        link.execute(&format!("ALTER PROCEDURE {database}.{MARK} COMMENT {}", literal(label)))
    }

    fn remove(&self, link: &mut Link, database: &str) -> Result<()> {
        link.execute(&format!("DROP DATABASE IF EXISTS {database}"))
    }

    fn occupants(&self, link: &mut Link, database: &str) -> Result<Vec<u64>> {
        let rows = link.query(&format!(
            "SELECT PROCESSLIST_ID FROM performance_schema.threads WHERE PROCESSLIST_DB = {} AND PROCESSLIST_ID IS NOT NULL",
            literal(database)
        ))?;
        Ok(rows.iter().map(|row| row.number(0)).collect())
    }

    fn kill(&self, link: &mut Link, ids: &[u64]) -> Result<()> {
        ids.iter().try_for_each(|id| match link.execute(&format!("KILL {id}")) {
            // It has gone already, or is another account's.
            Err(error) if error.sql().is_some_and(|sql| matches!(sql.number, 1094 | 1095)) => Ok(()),
            result => result,
        })
    }

    fn script_profile(&self) -> Profile {
        HARNESS.profile()
    }

    fn run_script(&self, link: &mut Link, script: &Script) -> Result<(), (Option<usize>, Error)> {
        script::run(link, script)
    }

    fn snapshot(&self, link: &mut Link) -> Result<String> {
        snapshot::take(link)
    }

    fn store_snapshot(&self, link: &mut Link, database: &str, _label: &str, snapshot: &str) -> Result<()> {
        link.execute(&format!("CREATE PROCEDURE {database}.{SNAPSHOT}() DO '{}'", hex::encode(snapshot)))
    }

    fn load_snapshot(&self, link: &mut Link, database: &str) -> Result<String> {
        let rows = link.query(&format!(
            "SELECT CONVERT(UNHEX(TRIM(TRAILING CHAR(39) FROM SUBSTR(ROUTINE_DEFINITION, 5))) USING utf8mb4)
               FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = {} AND ROUTINE_NAME = '{SNAPSHOT}'",
            literal(database)
        ))?;
        Ok(rows.first().map_or("", |row| row.text(0)).into())
    }

    fn keeper(&self, link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Box<dyn Keeper>> {
        Ok(Box::new(MyKeeper::new(link, snapshot, baseline)?))
    }
}
