//! Keeping the number of warm databases bounded.

use std::collections::HashMap;

use super::label::Label;
use super::removal::remove;
use crate::engine::{Link, Listed};
use crate::error::Result;
use crate::server::Server;

/// How many databases, templates included, one user keeps on a server.
const MAX_DATABASES: usize = 48;

/// Drops the databases that have expired, and the least recently used beyond the limit. `own` is in
/// use.
pub(super) fn sweep(server: &Server, control: &mut Link, own: &str) -> Result<()> {
    let dialect = control.dialect;
    let mut all: Vec<_> = dialect
        .list(control, &server.prefix)?
        .into_iter()
        .map(|Listed { name, label }| (name, Label::parse(&label)))
        .collect();
    // A template is as recent as its busiest clone.
    let recipe = |name: &str| name.rsplit_once('_').unwrap_or_default().0.to_owned();
    let mut used = HashMap::new();
    for (name, label) in &all {
        let latest = used.entry(recipe(name)).or_insert(0);
        *latest = label.used_at.max(*latest);
    }
    all.sort_by_cached_key(|(name, label)| {
        std::cmp::Reverse((
            used[&recipe(name)],
            label.snapshot_database == *name,
            label.used_at,
        ))
    });
    for (rank, (name, label)) in all.iter().enumerate() {
        let is_unwanted = rank >= MAX_DATABASES || label.is_expired();
        if name == own || label.is_kept() || !is_unwanted || !dialect.try_lock(control, name)? {
            continue;
        }
        // Its builder may have finished, or another sweep been here, since the list was made.
        let is_unchanged =
            |now: &Listed| now.name == *name && Label::parse(&now.label).used_at == label.used_at;
        if dialect.list(control, name)?.iter().any(is_unchanged)
            && let Err(error) = remove(server, control, name)
            && error.is_lost()
        {
            return Err(error);
        }
        dialect.unlock(control, name)?;
    }
    Ok(())
}
