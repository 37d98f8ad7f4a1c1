//! Ending a database's connections, and dropping it.

use std::time::Duration;

use crate::engine::{Link, TAINTED};
use crate::error::{Error, Result};
use crate::harness::poll_until;
use crate::server::Server;

/// How long a connection may take to go once the server has been told to end it.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// Drops one of our databases, whoever is connected to it.
pub(super) fn remove(server: &Server, control: &mut Link, name: &str) -> Result<()> {
    // If the drop is cut short, what is left must not look usable.
    let _ = control.dialect.label(control, name, TAINTED);
    evict(control, name, |_| true)?;
    for rollback in control.dialect.prepared_rollbacks(control, name)? {
        server.connect(name)?.execute(&rollback)?;
    }
    control.dialect.remove(control, name)
}

/// Ends the connections to `database` that `which` picks, and returns once they have gone.
pub(super) fn evict(link: &mut Link, database: &str, which: impl Fn(u64) -> bool) -> Result<()> {
    let dialect = link.dialect;
    let gone = poll_until(DISCONNECT_TIMEOUT, || {
        let mut left = dialect.connections_to(link, database)?;
        left.retain(|id| which(*id));
        if left.is_empty() {
            return Ok(Some(()));
        }
        dialect.kill(link, &left)?;
        Ok(None)
    })?;
    gone.ok_or_else(|| {
        Error::new(format!(
            "a connection to database {database} cannot be ended"
        ))
        .fix("Close it: it is probably another user's.")
    })
}
