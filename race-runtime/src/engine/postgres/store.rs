//! PostgreSQL's databases: marks, labels, clones and the locks that lease them.

use super::reset::PgKeeper;
use super::{Pg, identifier, literal, script, snapshot};
use crate::engine::dialect::Store;
use crate::engine::pack::list;
use crate::engine::{Found, Keeper, Link, Profile, Script};
use crate::error::{Error, Result};
use crate::harness::Fnv;

/// The mark is a connection limit that nobody would choose, because CREATE DATABASE can set it in the same breath.
const MARK: i32 = 1_918_985_061;
/// A test may change the limit, so a label counts as a mark too.
const LABEL: &str = "race-test ";

fn key(name: &str) -> i64 {
    Fnv::default().with(name).0 as i64
}

fn labelled(condition: &str, length: &str) -> String {
    format!(
        "SELECT datname, datconnlimit = {MARK} OR starts_with(description, '{LABEL}'), substr(description, {}{length})
           FROM pg_database LEFT JOIN pg_shdescription ON objoid = oid AND classoid = 'pg_database'::regclass WHERE {condition}",
        LABEL.len() + 1
    )
}

impl Store for Pg {
    fn try_lock(&self, link: &mut Link, name: &str) -> Result<bool> {
        Ok(link.row(&format!("SELECT pg_try_advisory_lock({})", key(name)))?.flag(0))
    }

    fn unlock(&self, link: &mut Link, name: &str) -> Result<()> {
        link.execute(&format!("SELECT pg_advisory_unlock({})", key(name)))
    }

    fn find(&self, link: &mut Link, database: &str) -> Result<Found> {
        Ok(match link.query(&labelled(&format!("datname = {}", literal(database)), ""))?.pop() {
            None => Found::Nothing,
            Some(row) if row.flag(1) => Found::Ours(row.text(2).into()),
            Some(_) => Found::Foreign,
        })
    }

    fn list(&self, link: &mut Link, prefix: &str) -> Result<Vec<(String, String)>> {
        let rows = link.query(&labelled(&format!("starts_with(datname, {})", literal(prefix)), ", 100"))?;
        Ok(rows.iter().filter(|row| row.flag(1)).map(|row| (row.text(0).into(), row.text(2).into())).collect())
    }

    fn can_clone(&self) -> bool {
        true
    }

    fn create(&self, link: &mut Link, database: &str, template: Option<&str>) -> Result<()> {
        let from = template.map(|template| format!("TEMPLATE {template}")).unwrap_or_default();
        link.execute(&format!("CREATE DATABASE {database} {from} CONNECTION LIMIT {MARK}"))?;
        template.map_or(Ok(()), |template| copy_settings(link, template, database))
    }

    fn label(&self, link: &mut Link, database: &str, label: &str) -> Result<()> {
        link.execute(&format!("COMMENT ON DATABASE {database} IS {}", literal(&format!("{LABEL}{label}"))))
    }

    fn remove(&self, link: &mut Link, database: &str) -> Result<()> {
        link.execute(&format!("DROP DATABASE IF EXISTS {database} WITH (FORCE)"))
    }

    fn occupants(&self, link: &mut Link, database: &str) -> Result<Vec<u64>> {
        let rows = link.query(&format!(
            "SELECT pg_stat_get_backend_pid(id) FROM pg_stat_get_backend_idset() id
              WHERE pg_stat_get_backend_dbid(id) = (SELECT oid FROM pg_database WHERE datname = {})",
            literal(database)
        ))?;
        Ok(rows.iter().map(|row| row.number(0)).collect())
    }

    fn kill(&self, link: &mut Link, ids: &[u64]) -> Result<()> {
        match link.execute(&format!("SELECT pg_terminate_backend(unnest(ARRAY[{}]::int[]))", list(ids))) {
            // Autovacuum is not ours to end, and leaves by itself.
            Err(error) if error.sql().is_some_and(|sql| sql.state == "42501") => {
                if ids.len() > 1 {
                    ids.iter().try_for_each(|id| self.kill(link, &[*id]))
                } else {
                    Ok(())
                }
            }
            result => result,
        }
    }

    fn unprepare(&self, link: &mut Link, database: &str) -> Result<Vec<String>> {
        let rows = link.query(&format!("SELECT gid FROM pg_prepared_xacts WHERE database = {}", literal(database)))?;
        Ok(rows.iter().map(|row| format!("ROLLBACK PREPARED {}", literal(row.text(0)))).collect())
    }

    fn script_profile(&self) -> Profile {
        let settings = [("DateStyle", "ISO, MDY"), ("client_encoding", "UTF8"), ("TimeZone", "UTC")];
        settings.map(|(name, value)| (name.into(), value.into())).into()
    }

    fn run_script(&self, link: &mut Link, script: &Script) -> Result<(), (Option<usize>, Error)> {
        script::run(link, script)
    }

    fn snapshot(&self, link: &mut Link) -> Result<String> {
        snapshot::take(link)
    }

    fn store_snapshot(&self, link: &mut Link, database: &str, label: &str, snapshot: &str) -> Result<()> {
        self.label(link, database, &format!("{label}\n{snapshot}"))
    }

    fn load_snapshot(&self, link: &mut Link, database: &str) -> Result<String> {
        Ok(match self.find(link, database)? {
            Found::Ours(label) => label.split_once('\n').unwrap_or_default().1.into(),
            _ => String::new(),
        })
    }

    fn keeper(&self, link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Box<dyn Keeper>> {
        Ok(Box::new(PgKeeper::new(link, snapshot, baseline)?))
    }
}

/// A clone has neither its template's `ALTER DATABASE .. SET` nor its grants.
fn copy_settings(link: &mut Link, template: &str, database: &str) -> Result<()> {
    let template = format!("(SELECT oid FROM pg_database WHERE datname = {})", literal(template));
    let settings = format!(
        "SELECT nullif(setrole, 0)::regrole, unnest(setconfig) FROM pg_db_role_setting WHERE setdatabase = {template}"
    );
    for row in link.query(&settings)? {
        let (name, value) = row.text(1).split_once('=').unwrap_or_default();
        let whose = if row.text(0).is_empty() { String::new() } else { format!("ROLE {} IN", row.text(0)) };
        let path = name.split('.').map(identifier).collect::<Vec<_>>().join(".");
        // FROM CURRENT spares quoting a list such as search_path.
        link.execute(&format!(
            "SELECT set_config({}, {}, true); ALTER {whose} DATABASE {database} SET {path} FROM CURRENT",
            literal(name),
            literal(value)
        ))?;
    }
    let grants = link.query(&format!(
        "SELECT privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')
           FROM pg_database, aclexplode(datacl) WHERE oid = {template}"
    ))?;
    if grants.is_empty() {
        return Ok(());
    }
    let each = grants.iter().map(|row| format!("GRANT {} ON DATABASE {database} TO {};", row.text(0), row.text(1)));
    link.execute(&format!("REVOKE ALL ON DATABASE {database} FROM PUBLIC; {}", each.collect::<String>()))
}
