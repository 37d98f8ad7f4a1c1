//! Undoing a run's writes, whatever the engine.

use super::{Habits, Link};
use crate::error::Result;

/// Knows what one database looked like when it was new.
pub(crate) trait Keeper: Send {
    /// Makes the database as good as new, or says why that is not certain. `links` of ours are connected to it.
    fn reset(&mut self, link: &mut Link, links: usize) -> Result<Reset>;
    /// What the next process needs to tell what has changed since the last reset.
    fn baseline(&self) -> String;
    fn habits(&self) -> Habits;
}

pub(crate) enum Reset {
    /// With whether the stored baseline is now useless, and not only stale.
    Done {
        rebased: bool,
    },
    /// Somebody else is connected.
    Crowded,
    Doubt(String),
}
