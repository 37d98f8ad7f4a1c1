//! What must be found out in other ways on MariaDB, whose performance_schema is off by default and
//! has no row locks.

mod metadata_waits;
mod row_waits;
pub(super) mod sessions;
mod status;
pub(super) mod writes;

use super::account;
use super::codes::errno;
use super::held::Held;
use crate::engine::{Blocking, Link, Peer};
use crate::error::{Error, Result};
use crate::sql::Token;
use crate::timeline::Reply;

pub(super) fn waits(link: &mut Link, peers: &[Peer]) -> Result<Vec<Blocking>> {
    let sessions = sessions::in_own_database(link)?;
    let for_rows = row_waits::find(link, peers, &sessions)?;
    let others = metadata_waits::find(link, peers, &sessions, &for_rows)?;
    Ok([for_rows, others].concat())
}

/// What connection `id` holds, right after it has had `reply` to `tokens`.
pub(super) fn held(
    link: &mut Link,
    id: u64,
    tokens: &[Token],
    asks_for_name: bool,
    reply: &Reply,
) -> Result<Held> {
    let mut all = status::read(link)?.transactions.into_iter();
    let cells = reply.first_row.iter().flat_map(|row| (row.decode)(row));
    let was_refused = cells
        .take(1)
        .any(|(_, value)| matches!(&*value, "0" | "NULL"));
    Ok(Held {
        name: asks_for_name && !was_refused,
        table: tokens.iter().any(|token| token.is_any(&["FROM", "LOCK"])),
        record: all.any(|own| own.session == id && own.has_row_locks),
        asked_for_rows: false,
    })
}

/// No other session can list them. Having any fails the run, so they may as well go.
pub(super) fn release_named_locks(session: &mut Link) -> Result<bool> {
    Ok(session.row("SELECT RELEASE_ALL_LOCKS() > 0")?.flag(0))
}

pub(super) fn check_privileges(link: &mut Link, user: &str) -> Result<()> {
    status::read(link)
        .map(drop)
        .map_err(|error| match error.sql() {
            Some(refusal) if refusal.number == errno::SPECIFIC_ACCESS_DENIED => {
                Error::new("this user may not read InnoDB's status, which shows who waits for whom")
                    .fix(format!(
                        "As root, run: GRANT PROCESS ON *.* TO {};",
                        account(user)
                    ))
            }
            _ => error,
        })
}
