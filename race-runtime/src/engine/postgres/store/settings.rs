//! Giving a clone its template's `ALTER DATABASE .. SET` and grants, which CREATE DATABASE leaves
//! behind.

use crate::engine::Link;
use crate::engine::postgres::{identifier, literal};
use crate::error::Result;

/// The server stores these as lists of quoted names, and would quote such a list again if it were
/// given as one value.
const LISTS: &[&str] = &[
    "search_path",
    "temp_tablespaces",
    "local_preload_libraries",
    "session_preload_libraries",
];

/// One function from each extension's library.
const LIBRARIES: &str = "
    SELECT min(p.oid) FROM pg_proc p JOIN pg_language l ON l.oid = prolang
      JOIN pg_depend ON classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'
     WHERE lanname = 'c' AND has_function_privilege(p.oid, 'EXECUTE') GROUP BY probin";

struct Setting {
    /// The role that it is for, as SQL. Empty if it is for all.
    role: String,
    name: String,
    value: String,
}

pub(super) fn copy(link: &mut Link, template: &str, database: &str) -> Result<()> {
    let template_oid = format!(
        "(SELECT oid FROM pg_database WHERE datname = {})",
        literal(template)
    );
    let settings = read(link, &template_oid)?;
    let sql: String = settings
        .iter()
        .map(|setting| setting.statement(database))
        .collect();
    if settings.iter().any(|setting| setting.name.contains('.')) {
        // Only a superuser may store a parameter that the session does not know.
        // It knows an extension's once it has loaded the library.
        let mut inside = link.connect_to(database)?;
        load_libraries(&mut inside)?;
        inside.execute(&sql)?;
    } else if !settings.is_empty() {
        link.execute(&sql)?;
    }
    copy_grants(link, &template_oid, database)
}

fn read(link: &mut Link, template_oid: &str) -> Result<Vec<Setting>> {
    let rows = link.query(&format!(
        "SELECT nullif(setrole, 0)::regrole, unnest(setconfig) FROM pg_db_role_setting
          WHERE setdatabase = {template_oid}"
    ))?;
    let settings = rows.iter().map(|row| {
        let [role, assignment] = row.columns();
        let (name, value) = assignment.split_once('=').unwrap_or_default();
        Setting {
            role: role.into(),
            name: name.into(),
            value: value.into(),
        }
    });
    Ok(settings.collect())
}

impl Setting {
    fn statement(&self, database: &str) -> String {
        let whose = if self.role.is_empty() {
            String::new()
        } else {
            format!("ROLE {} IN", self.role)
        };
        let name = self
            .name
            .split('.')
            .map(identifier)
            .collect::<Vec<_>>()
            .join(".");
        let alter = format!("ALTER {whose} DATABASE {database} SET {name}");
        let value = literal(&self.value);
        if LISTS.contains(&self.name.as_str()) {
            format!(
                "SELECT pg_catalog.set_config({}, {value}, true); {alter} FROM CURRENT;",
                literal(&self.name)
            )
        } else {
            // Unlike a session's own value, this may name an object that only the clone has.
            format!("{alter} = {value};")
        }
    }
}

/// LOAD is for superusers, but anyone may validate a function, which loads its library too.
fn load_libraries(link: &mut Link) -> Result<()> {
    for function in link.query(LIBRARIES)? {
        match link.execute(&format!("SELECT fmgr_c_validator({})", function.text(0))) {
            // If a setting needs this library, storing the setting fails and says so.
            Err(error) if error.sql().is_some() => {}
            result => result?,
        }
    }
    Ok(())
}

fn copy_grants(link: &mut Link, template_oid: &str, database: &str) -> Result<()> {
    let grants = link.query(&format!(
        "SELECT privilege_type, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')
           FROM pg_database, aclexplode(datacl) WHERE oid = {template_oid}"
    ))?;
    if grants.is_empty() {
        return Ok(());
    }
    let mut sql = format!("REVOKE ALL ON DATABASE {database} FROM PUBLIC;");
    for grant in &grants {
        let [privilege, grantee] = grant.columns();
        sql += &format!("GRANT {privilege} ON DATABASE {database} TO {grantee};");
    }
    link.execute(&sql)
}
