//! Checking that race tests can run on a PostgreSQL server, with this role.

use super::identifier;
use crate::engine::{Link, ServerInfo, row};
use crate::error::{Error, Result};

const MIN_VERSION: u32 = 150_000;

/// A login role may become another at once. Limits and start-up parameters go by the first, and
/// rights by the second.
const SERVER_INFO: &str = "
    SELECT current_setting('server_version_num'), current_setting('server_version'), current_user,
           (SELECT rolsuper OR rolcreatedb FROM pg_roles WHERE rolname = current_user),
           CASE WHEN NOT rolsuper THEN rolconnlimit END,
           current_setting('max_connections')::int -
               current_setting('superuser_reserved_connections')::int,
           current_setting('deadlock_timeout'), rolsuper,
           to_hex(hashtext(concat(extract(epoch FROM pg_postmaster_start_time()),
                                  extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))))
      FROM pg_roles WHERE rolname = session_user";

const MAY_SHORTEN_DEADLOCKS: &str =
    "SELECT has_parameter_privilege(session_user, 'deadlock_timeout', 'SET')";

pub(super) fn check(link: &mut Link) -> Result<ServerInfo> {
    let row = link.row(SERVER_INFO)?;
    let [
        version_number,
        version,
        role,
        may_create,
        own_limit,
        server_limit,
        deadlock_timeout,
        is_superuser,
        boot_id,
    ] = row.columns();
    if row::number::<u32>(version_number)? < MIN_VERSION {
        return Err(Error::new(format!("PostgreSQL {version} is not supported"))
            .fix("Use version 15 or later."));
    }
    if !row::flag(may_create) {
        let role = identifier(role);
        return Err(Error::new(format!(
            "role {role} may not create databases, and each test needs its own"
        ))
        .fix(format!("As a superuser, run: ALTER ROLE {role} CREATEDB;")));
    }
    let may_shorten = row::flag(is_superuser) || link.row(MAY_SHORTEN_DEADLOCKS)?.flag(0);
    let mut slow_deadlocks = None;
    if !may_shorten {
        let role = identifier(&link.address.user);
        slow_deadlocks = Some(format!(
            "Each deadlock took the server's deadlock_timeout ({deadlock_timeout}), \
             which role {role} may not shorten. As a superuser, run: \
             GRANT SET ON PARAMETER deadlock_timeout TO {role};"
        ));
    }
    let mut max_connections: usize = row::number(server_limit)?;
    // A superuser has NULL, and a role with no limit has -1.
    if let Some(own_limit @ 0..) = row::optional_number::<i32>(own_limit)? {
        max_connections = max_connections.min(own_limit as usize);
    }
    Ok(ServerInfo {
        version: version.into(),
        max_connections,
        boot_id: boot_id.into(),
        slow_deadlocks,
        control_id: link.id,
        ..ServerInfo::default()
    })
}
