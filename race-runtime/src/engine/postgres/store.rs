//! PostgreSQL's databases: marks, labels, clones and the locks that lease them.

mod settings;

use super::codes::sqlstate;
use super::reset::PgResetter;

use super::{Pg, capture, literal, script};
use crate::engine::dialect::Store;
use crate::engine::pack::list;
use crate::engine::{
    Claim, Found, HeldClaim, Link, Listed, Profile, Resetter, Row, Script, ScriptError, row,
};
use crate::error::Result;
use crate::harness::Fnv;

/// The mark is a connection limit that nobody would choose, because CREATE DATABASE can set it in
/// the same breath.
const MARK: i32 = 1_918_985_061;
/// A test may change the limit, so a label counts as a mark too.
const LABEL: &str = "race-test ";

/// A claim is a shared advisory lock whose two keys are this and the claim's number.
const CLAIMS: i32 = MARK;

fn key(name: &str) -> i64 {
    Fnv::default().with(name).0 as i64
}

fn labelled(condition: &str, length: &str) -> String {
    format!(
        "SELECT datname, datconnlimit = {MARK} OR starts_with(description, '{LABEL}'),
                substr(description, {}{length})
           FROM pg_database
           LEFT JOIN pg_shdescription ON objoid = oid AND classoid = 'pg_database'::regclass
          WHERE {condition}",
        LABEL.len() + 1
    )
}

/// Reads a row of [`labelled`], unless the database is somebody else's.
fn ours(row: &Row) -> Option<Listed> {
    let [name, is_marked, label] = row.columns();
    row::flag(is_marked).then(|| Listed {
        name: name.into(),
        label: label.into(),
    })
}

impl Store for Pg {
    fn try_lock(&self, link: &mut Link, name: &str) -> Result<bool> {
        Ok(link
            .row(&format!("SELECT pg_try_advisory_lock({})", key(name)))?
            .flag(0))
    }

    fn unlock(&self, link: &mut Link, name: &str) -> Result<()> {
        link.execute(&format!("SELECT pg_advisory_unlock({})", key(name)))
    }

    fn claim(&self, link: &mut Link, claim: Claim) -> Result<()> {
        link.execute(&format!(
            "SELECT pg_advisory_lock_shared({CLAIMS}, {})",
            claim as u8
        ))
    }

    fn withdraw(&self, link: &mut Link, claim: Claim) -> Result<()> {
        link.execute(&format!(
            "SELECT pg_advisory_unlock_shared({CLAIMS}, {})",
            claim as u8
        ))
    }

    fn claims(&self, link: &mut Link) -> Result<Vec<HeldClaim>> {
        // Advisory locks conflict only within one database, but all of them are listed.
        let rows = link.query(&format!(
            "SELECT objid, pid FROM pg_lock_status()
              WHERE locktype = 'advisory' AND classid = {CLAIMS} AND objsubid = 2"
        ))?;
        Ok(rows.iter().filter_map(HeldClaim::read).collect())
    }

    fn find(&self, link: &mut Link, database: &str) -> Result<Found> {
        Ok(
            match link
                .query(&labelled(&format!("datname = {}", literal(database)), ""))?
                .pop()
            {
                None => Found::Nothing,
                Some(row) => match ours(&row) {
                    Some(listed) => Found::Ours(listed.label),
                    None => Found::Foreign,
                },
            },
        )
    }

    fn list(&self, link: &mut Link, prefix: &str) -> Result<Vec<Listed>> {
        let rows = link.query(&labelled(
            &format!("starts_with(datname, {})", literal(prefix)),
            ", 100",
        ))?;
        Ok(rows.iter().filter_map(ours).collect())
    }

    fn can_clone(&self) -> bool {
        true
    }

    fn create(&self, link: &mut Link, database: &str, template: Option<&str>) -> Result<()> {
        let from = template
            .map(|template| format!("TEMPLATE {template}"))
            .unwrap_or_default();
        link.execute(&format!(
            "CREATE DATABASE {database} {from} CONNECTION LIMIT {MARK}"
        ))?;
        template.map_or(Ok(()), |template| settings::copy(link, template, database))
    }

    fn label(&self, link: &mut Link, database: &str, label: &str) -> Result<()> {
        link.execute(&format!(
            "COMMENT ON DATABASE {database} IS {}",
            literal(&format!("{LABEL}{label}"))
        ))
    }

    fn remove(&self, link: &mut Link, database: &str) -> Result<()> {
        link.execute(&format!("DROP DATABASE IF EXISTS {database} WITH (FORCE)"))
    }

    fn connections_to(&self, link: &mut Link, database: &str) -> Result<Vec<u64>> {
        let rows = link.query(&format!(
            "SELECT pg_stat_get_backend_pid(id) FROM pg_stat_get_backend_idset() id
              WHERE pg_stat_get_backend_dbid(id) = (SELECT oid FROM pg_database
               WHERE datname = {})",
            literal(database)
        ))?;
        rows.iter().map(|row| row.number(0)).collect()
    }

    fn kill(&self, link: &mut Link, ids: &[u64]) -> Result<()> {
        // Connections belong to the role that logged in, and not to one that it has become.
        let sql = format!(
            "SET LOCAL ROLE NONE; SELECT pg_terminate_backend(unnest(ARRAY[{}]::int[]))",
            list(ids)
        );
        match link.execute(&sql) {
            // Autovacuum is not ours to end, and leaves by itself.
            Err(error)
                if error
                    .sql()
                    .is_some_and(|sql| sql.state == sqlstate::INSUFFICIENT_PRIVILEGE) =>
            {
                if ids.len() > 1 {
                    ids.iter().try_for_each(|id| self.kill(link, &[*id]))
                } else {
                    Ok(())
                }
            }
            result => result,
        }
    }

    fn prepared_rollbacks(&self, link: &mut Link, database: &str) -> Result<Vec<String>> {
        let rows = link.query(&format!(
            "SELECT gid FROM pg_prepared_xacts WHERE database = {}",
            literal(database)
        ))?;
        Ok(rows
            .iter()
            .map(|row| format!("ROLLBACK PREPARED {}", literal(row.text(0))))
            .collect())
    }

    fn script_profile(&self) -> Profile {
        let settings = [
            ("DateStyle", "ISO, MDY"),
            ("client_encoding", "UTF8"),
            ("TimeZone", "UTC"),
        ];
        settings
            .map(|(name, value)| (name.into(), value.into()))
            .into()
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
        label: &str,
        snapshot: &str,
    ) -> Result<()> {
        self.label(link, database, &format!("{label}\n{snapshot}"))
    }

    fn load_snapshot(&self, link: &mut Link, database: &str) -> Result<String> {
        Ok(match self.find(link, database)? {
            Found::Ours(label) => label.split_once('\n').unwrap_or_default().1.into(),
            _ => String::new(),
        })
    }

    fn resetter(
        &self,
        link: &mut Link,
        snapshot: &str,
        baseline: Option<&str>,
    ) -> Result<Box<dyn Resetter>> {
        Ok(Box::new(PgResetter::new(link, snapshot, baseline)?))
    }
}
