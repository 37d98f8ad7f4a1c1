//! Telling a connection pooler from a proxy that gives each client a session of its own.

use super::Link;
use crate::error::{Error, Result};

pub(super) fn refusal() -> Error {
    Error::new("the URL leads to a connection pooler, such as PgBouncer").fix(
        "Race tests hold locks on connections of their own. Put the server's own port in the URL.",
    )
}

/// Fails unless `link` keeps one session, which a second link does not share. `session_id` asks for
/// a session's id.
///
/// A pooler that lends its latest session gives both links the same. One that lends them in turn
/// gives a link another.
pub(super) fn check(link: &mut Link, database: &str, session_id: &str) -> Result<()> {
    let keeps_session =
        |link: &mut Link| Ok::<_, Error>(link.row(session_id)?.text(0) == link.id.to_string());
    if !keeps_session(link)? {
        return Err(refusal());
    }
    let mut second = link.connect_to(database)?;
    if second.id == link.id || !keeps_session(link)? || !keeps_session(&mut second)? {
        return Err(refusal());
    }
    Ok(())
}
