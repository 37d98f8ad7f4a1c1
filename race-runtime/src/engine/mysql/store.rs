//! MySQL's databases: marks, labels and the locks that lease them.
//!
//! A database has no comment, so its mark is an empty procedure, and the label is that procedure's
//! comment.

use super::connect::HARNESS;

use super::codes::errno;
use super::flavor::Flavor;
use super::mariadb::sessions;
use super::reset::MyResetter;
use super::{MARK, My, account, capture, literal, script};
use crate::engine::dialect::Store;
use crate::engine::{
    Claim, Found, HeldClaim, Link, Listed, Profile, Resetter, Row, Script, ScriptError,
};
use crate::error::{Error, Result};

const SNAPSHOT: &str = "_race_test_snapshot";

/// Named locks cannot be shared, so each link has names of its own: this, the claim's number and
/// the link's id.
const CLAIMS: &str = "race_claim_";

/// A comment holds 64 kB.
const MAX_LABEL_BYTES: usize = 60_000;

/// What `ALL` stands for on one database.
const DATABASE_PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, REFERENCES, \
    INDEX, ALTER, CREATE TEMPORARY TABLES, LOCK TABLES, EXECUTE, CREATE VIEW, SHOW VIEW, \
    CREATE ROUTINE, ALTER ROUTINE, EVENT, TRIGGER";

fn claim_name(link: &Link, claim: Claim) -> String {
    format!("{CLAIMS}{}_{}", claim as u8, link.id)
}

/// The error for a user who may not create databases.
fn missing_grant(link: &mut Link) -> Result<Error> {
    // Before 8.0.16 the variable does not exist, and so gives no row.
    let has_partial_revokes = link
        .query("SHOW GLOBAL VARIABLES LIKE 'partial_revokes'")?
        .iter()
        .map(Row::columns)
        .any(|[_name, value]| value == "ON");
    let user = account(link.row("SELECT CURRENT_USER()")?.text(0));
    let error = Error::new(format!(
        "{user} may not create databases with all that is in them, and each test needs its own"
    ));
    if !has_partial_revokes {
        return Ok(error.fix(format!(
            "As root, run: GRANT ALL ON `race\\_%`.* TO {user};"
        )));
    }
    Ok(error.fix(format!(
        "The server has partial_revokes=ON, so a grant on `race\\_%` matches no database. \
         Turn that off, or grant on all databases and revoke for each that tests must not reach. \
         As root, run: GRANT {DATABASE_PRIVILEGES} ON *.* TO {user}; \
         REVOKE {DATABASE_PRIVILEGES} ON mysql.* FROM {user};"
    )))
}

impl Store for My {
    fn try_lock(&self, link: &mut Link, name: &str) -> Result<bool> {
        Ok(link
            .row(&format!("SELECT GET_LOCK({}, 0)", literal(name)))?
            .flag(0))
    }

    fn unlock(&self, link: &mut Link, name: &str) -> Result<()> {
        link.execute(&format!("DO RELEASE_LOCK({})", literal(name)))
    }

    fn claim(&self, link: &mut Link, claim: Claim) -> Result<()> {
        let name = claim_name(link, claim);
        if self.try_lock(link, &name)? {
            Ok(())
        } else {
            Err(Error::new(format!(
                "another connection holds the lock {name}"
            )))
        }
    }

    fn withdraw(&self, link: &mut Link, claim: Claim) -> Result<()> {
        let name = claim_name(link, claim);
        self.unlock(link, &name)
    }

    fn claims(&self, link: &mut Link) -> Result<Vec<HeldClaim>> {
        if Flavor::of(link).is_mariadb() {
            let rows = sessions::named_after_them(link, CLAIMS, &Claim::ALL.map(|own| own as u8))?;
            return Ok(rows.iter().filter_map(HeldClaim::read).collect());
        }
        let rows = link.query(&format!(
            "SELECT SUBSTR(OBJECT_NAME, {}, 1), SUBSTRING_INDEX(OBJECT_NAME, '_', -1)
               FROM performance_schema.metadata_locks
              WHERE OBJECT_TYPE = 'USER LEVEL LOCK' AND INSTR(OBJECT_NAME, '{CLAIMS}') = 1",
            CLAIMS.len() + 1
        ))?;
        Ok(rows.iter().filter_map(HeldClaim::read).collect())
    }

    fn find(&self, link: &mut Link, database: &str) -> Result<Found> {
        let name = literal(database);
        let rows = link.query(&format!(
            "SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {name};
             SELECT ROUTINE_COMMENT FROM information_schema.ROUTINES
              WHERE ROUTINE_SCHEMA = {name} AND ROUTINE_NAME = '{MARK}'"
        ))?;
        Ok(match &rows[..] {
            [] => Found::Nothing,
            [_, mark] => Found::Ours(mark.text(0).into()),
            _ => Found::Foreign,
        })
    }

    fn list(&self, link: &mut Link, prefix: &str) -> Result<Vec<Listed>> {
        let rows = link.query(&format!(
            "SELECT ROUTINE_SCHEMA, LEFT(ROUTINE_COMMENT, 100) FROM information_schema.ROUTINES
              WHERE ROUTINE_NAME = '{MARK}' AND INSTR(ROUTINE_SCHEMA, {}) = 1",
            literal(prefix)
        ))?;
        Ok(rows
            .iter()
            .map(Row::columns)
            .map(|[name, label]| Listed {
                name: name.into(),
                label: label.into(),
            })
            .collect())
    }

    fn can_clone(&self) -> bool {
        false
    }

    fn create(&self, link: &mut Link, database: &str, _template: Option<&str>) -> Result<()> {
        let Err(error) = link.execute(&format!(
            "CREATE DATABASE {database}; CREATE PROCEDURE {database}.{MARK}() DO 0"
        )) else {
            return Ok(());
        };
        let Some(refusal) = error
            .sql()
            .filter(|sql| sql.number == errno::DBACCESS_DENIED)
        else {
            return Err(error);
        };
        if refusal.completed > 0 {
            let _ = self.remove(link, database);
        }
        Err(missing_grant(link)?)
    }

    fn label(&self, link: &mut Link, database: &str, label: &str) -> Result<()> {
        // A baseline that is cut off only makes the next process reset more.
        let label = if label.len() > MAX_LABEL_BYTES {
            label[..MAX_LABEL_BYTES]
                .rsplit_once(',')
                .unwrap_or_default()
                .0
        } else {
            label
        };
        link.execute(&format!(
            "ALTER PROCEDURE {database}.{MARK} COMMENT {}",
            literal(label)
        ))
    }

    fn remove(&self, link: &mut Link, database: &str) -> Result<()> {
        link.execute(&format!("DROP DATABASE IF EXISTS {database}"))
    }

    fn connections_to(&self, link: &mut Link, database: &str) -> Result<Vec<u64>> {
        if Flavor::of(link).is_mariadb() {
            let all = sessions::all(link)?.into_iter();
            return Ok(all
                .filter(|own| own.database == database)
                .map(|own| own.id)
                .collect());
        }
        let rows = link.query(&format!(
            "SELECT PROCESSLIST_ID FROM performance_schema.threads WHERE PROCESSLIST_DB = {} AND \
             PROCESSLIST_ID IS NOT NULL",
            literal(database)
        ))?;
        rows.iter().map(|row| row.number(0)).collect()
    }

    fn kill(&self, link: &mut Link, ids: &[u64]) -> Result<()> {
        ids.iter()
            .try_for_each(|id| match link.execute(&format!("KILL {id}")) {
                // It has gone already, or is another account's.
                Err(error)
                    if error.sql().is_some_and(|sql| {
                        matches!(sql.number, errno::NO_SUCH_THREAD | errno::KILL_DENIED)
                    }) =>
                {
                    Ok(())
                }
                result => result,
            })
    }

    fn script_profile(&self) -> Profile {
        HARNESS.profile()
    }

    fn run_script(&self, link: &mut Link, script: &Script) -> Result<(), ScriptError> {
        script::run(link, script)
    }

    fn snapshot(&self, link: &mut Link) -> Result<String> {
        capture::snapshot(link)
    }

    fn store_snapshot(
        &self,
        link: &mut Link,
        database: &str,
        _label: &str,
        snapshot: &str,
    ) -> Result<()> {
        link.execute(&format!(
            "CREATE PROCEDURE {database}.{SNAPSHOT}() DO '{}'",
            hex::encode(snapshot)
        ))
    }

    fn load_snapshot(&self, link: &mut Link, database: &str) -> Result<String> {
        let rows = link.query(&format!(
            "SELECT CONVERT(UNHEX(TRIM(TRAILING CHAR(39)
              FROM SUBSTR(ROUTINE_DEFINITION, 5))) USING utf8mb4)
               FROM information_schema.ROUTINES
                WHERE ROUTINE_SCHEMA = {} AND ROUTINE_NAME = '{SNAPSHOT}'",
            literal(database)
        ))?;
        Ok(rows.first().map_or("", |row| row.text(0)).into())
    }

    fn resetter(
        &self,
        link: &mut Link,
        snapshot: &str,
        baseline: Option<&str>,
    ) -> Result<Box<dyn Resetter>> {
        Ok(Box::new(MyResetter::new(link, snapshot, baseline)?))
    }
}
