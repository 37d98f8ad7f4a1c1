//! What a database's label says about it. Other processes and machines read it.

use std::fmt;

use crate::harness::unix_time;

/// Seeds made from `now()` go stale.
const LIFETIME: u64 = 3600;

const KEPT: &str = "kept";

#[derive(Clone, Default)]
pub(super) struct Label {
    /// When its migrations ran, in Unix time.
    pub created_at: u64,
    /// When it was last used, in Unix time.
    pub used_at: u64,
    /// The database that stores its snapshot: its template, or itself.
    pub snapshot_database: String,
    /// What that snapshot starts with.
    pub id: String,
    /// The write counters after its last reset.
    pub baseline: String,
}

impl Label {
    /// A database with no label is half built or tainted, and reads as long expired.
    pub fn parse(text: &str) -> Self {
        let mut fields = text.lines().next().unwrap_or_default().split(' ');
        let mut next = || fields.next().unwrap_or_default().to_owned();
        let created_at = next().parse().unwrap_or_default();
        let used_at = next().parse().unwrap_or_default();
        Self {
            created_at,
            used_at,
            snapshot_database: next(),
            id: next(),
            baseline: next(),
        }
    }

    /// The label of a database that somebody wants to look at.
    pub fn kept() -> Self {
        Self {
            created_at: unix_time(),
            used_at: unix_time(),
            snapshot_database: KEPT.into(),
            ..Self::default()
        }
    }

    pub fn is_kept(&self) -> bool {
        self.snapshot_database == KEPT && !self.is_expired()
    }

    pub fn is_expired(&self) -> bool {
        unix_time() > self.created_at + LIFETIME
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {} {} {}",
            self.created_at, self.used_at, self.snapshot_database, self.id, self.baseline
        )
    }
}
