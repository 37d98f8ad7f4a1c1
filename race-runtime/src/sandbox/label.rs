//! What a database's label says about it. Other processes and machines read it.

use std::fmt;

use crate::harness::unix_time;

/// Seeds made from `now()` go stale.
const LIFETIME: u64 = 3600;

const KEPT: &str = "kept";

#[derive(Clone, Default)]
pub(super) struct Label {
    /// When its migrations ran, and when it was last used, in Unix time.
    pub born: u64,
    pub used: u64,
    /// The database that stores its snapshot, and what that snapshot starts with.
    pub home: String,
    pub id: String,
    /// The keeper's.
    pub baseline: String,
}

impl Label {
    /// A database with no label is half built or spoiled, and reads as long expired.
    pub fn parse(text: &str) -> Self {
        let mut fields = text.lines().next().unwrap_or_default().split(' ');
        let mut next = || fields.next().unwrap_or_default().to_owned();
        let (born, used) = (next().parse().unwrap_or_default(), next().parse().unwrap_or_default());
        Self { born, used, home: next(), id: next(), baseline: next() }
    }

    /// The label of a database that somebody wants to look at.
    pub fn kept() -> Self {
        Self { born: unix_time(), used: unix_time(), home: KEPT.into(), ..Self::default() }
    }

    pub fn is_kept(&self) -> bool {
        self.home == KEPT && !self.is_expired()
    }

    pub fn is_expired(&self) -> bool {
        unix_time() > self.born + LIFETIME
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {} {}", self.born, self.used, self.home, self.id, self.baseline)
    }
}
