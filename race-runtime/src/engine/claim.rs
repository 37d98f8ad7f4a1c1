//! What a test announces about its use of the server, for every other test process to read.

use super::row::Row;

/// A lock that any number of links may hold. Links in every database see it, and it ends with its
/// link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The test may have connections and transactions open.
    Running = 1,
    /// The test waits to have the server to itself.
    Waiting = 2,
    /// The test has the server to itself, once it has seen no other test running.
    Alone = 3,
}

/// A claim, and the link that holds it.
#[derive(Clone, Copy)]
pub(crate) struct HeldClaim {
    pub claim: Claim,
    pub link_id: u64,
}

impl Claim {
    pub(super) const ALL: [Self; 3] = [Self::Running, Self::Waiting, Self::Alone];
}

impl HeldClaim {
    /// Reads a claim's number and a link's id. A lock that only looks like a claim gives `None`.
    pub(super) fn read(row: &Row) -> Option<Self> {
        let [number, link_id] = row.columns();
        let mut claims = Claim::ALL.into_iter();
        let claim = claims.find(|claim| number.parse() == Ok(*claim as u8))?;
        Some(Self {
            claim,
            link_id: link_id.parse().ok()?,
        })
    }
}

/// Whether a test runs beside others.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Access {
    #[default]
    Shared,
    Alone,
}
