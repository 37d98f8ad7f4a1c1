//! What the role that resets a database may do.

use crate::engine::Link;
use crate::error::Result;

/// Each has the rights of those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rights {
    Owner,
    /// Triggers and foreign keys are off on its link.
    Replica,
    /// It may write statistics to `pg_class`, and so undo what VACUUM does to them.
    Superuser,
}

/// Switches triggers and foreign keys off on `link`, if its role may.
pub(super) fn claim_rights(link: &mut Link) -> Result<Rights> {
    match link.row("SET session_replication_role = replica; SHOW is_superuser") {
        Ok(row) if row.text(0) == "on" => Ok(Rights::Superuser),
        Ok(_) => Ok(Rights::Replica),
        Err(error) if error.sql().is_some() => Ok(Rights::Owner),
        Err(error) => Err(error),
    }
}
