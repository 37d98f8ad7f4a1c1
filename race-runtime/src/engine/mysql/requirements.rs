//! Checking that a MySQL server can show who waits for whom.

use super::codes::errno;
use super::flavor::Flavor;
use super::{account, mariadb};
use crate::engine::{Link, row};
use crate::error::{Error, Result};

/// Every table that waits are read from, so that a missing grant shows now and not as "nobody is
/// blocked".
const INSTRUMENTS: &str = "
    SELECT 1 FROM performance_schema.data_locks, performance_schema.data_lock_waits,
                  performance_schema.metadata_locks,
                  performance_schema.table_io_waits_summary_by_table WHERE FALSE;
    SELECT (SELECT COUNT(*) FROM performance_schema.setup_instruments
             WHERE NAME = 'wait/lock/metadata/sql/mdl' AND ENABLED = 'YES')
         + (SELECT COUNT(*) FROM performance_schema.setup_consumers
             WHERE NAME IN ('global_instrumentation', 'thread_instrumentation') AND ENABLED = 'YES')
         + (SELECT COUNT(*) FROM performance_schema.threads
             WHERE PROCESSLIST_ID = CONNECTION_ID() AND INSTRUMENTED = 'YES')";

/// The rows that [`INSTRUMENTS`] counts when all is on: an instrument, two consumers and the
/// thread.
const ALL_ENABLED: u8 = 4;

/// Gives the number of connections that this user may have.
pub(super) fn check(link: &mut Link) -> Result<usize> {
    let row = link.row(
        "SELECT @@performance_schema, @@max_connections, @@max_user_connections, CURRENT_USER()",
    )?;
    let [is_on, server_limit, user_limit, user] = row.columns();
    if Flavor::of(link).is_mariadb() {
        mariadb::check_privileges(link, user)?;
    } else {
        check_instruments(link, row::flag(is_on), user)?;
    }
    let server_limit: usize = row::number(server_limit)?;
    match row::number(user_limit)? {
        0 => Ok(server_limit),
        user_limit => Ok(server_limit.min(user_limit)),
    }
}

fn check_instruments(link: &mut Link, is_on: bool, user: &str) -> Result<()> {
    if !is_on {
        return Err(Error::new(
            "performance_schema is switched off, so the server cannot show who waits for whom",
        )
        .fix("Set performance_schema=ON in the server's configuration, and restart it."));
    }
    let enabled = link
        .row(INSTRUMENTS)
        .map_err(|error| explain(error, user))?;
    if enabled.number::<u8>(0)? != ALL_ENABLED {
        let cause = "performance_schema does not record locks, so the server cannot show who waits \
             for whom";
        return Err(Error::new(cause).fix(
            "Enable the instrument wait/lock/metadata/sql/mdl, the consumers \
             global_instrumentation and thread_instrumentation, and this user in setup_actors. \
             All are on by default.",
        ));
    }
    Ok(())
}

fn explain(error: Error, user: &str) -> Error {
    match error.sql().map(|sql| sql.number) {
        Some(errno::TABLEACCESS_DENIED | errno::DBACCESS_DENIED) => {
            Error::new("this user may not read performance_schema, which shows who waits for whom")
                .fix(format!(
                    "As root, run: GRANT SELECT ON performance_schema.* TO {};",
                    account(user)
                ))
        }
        _ => error,
    }
}
