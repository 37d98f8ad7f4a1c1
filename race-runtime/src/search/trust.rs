//! What reduction takes on trust, and what is given up when a run contradicts it.

use std::collections::BTreeSet;

use super::Tables;
use crate::ids::ActorId;

/// A real step differed from its memory, so what was skipped on the strength of that memory is in
/// doubt.
pub(crate) struct Mispredicted {
    /// Whose step it was. Any of its steps may have read what no footprint shows.
    pub actor: ActorId,
    /// The memory has parked statements.
    pub has_parked: bool,
    /// The memory has steps of one actor that were taken to go in any order.
    pub has_split_lanes: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Trust {
    /// Steps are taken at their footprints, but for those of the suspects.
    pub reduces: bool,
    pub(super) suspects: BTreeSet<ActorId>,
    /// Two lanes of one actor conflict only as those of two actors do.
    pub(super) splits_lanes: bool,
    /// The tables on which no statement is parked.
    pub ordinary: Tables,
}

impl Trust {
    pub fn new(reduces: bool) -> Self {
        Self {
            reduces,
            suspects: BTreeSet::new(),
            splits_lanes: reduces,
            ordinary: Tables::default(),
        }
    }

    /// What is left of it, and what has been given up. The finest rule in use goes first. If the
    /// actor was a suspect already, the cause lies elsewhere.
    pub fn after(&self, mispredicted: &Mispredicted) -> (Self, Loss) {
        let mut left = self.clone();
        left.ordinary = Tables::All;
        if mispredicted.has_parked {
            return (left, Loss::Parking);
        }
        left.splits_lanes = false;
        if mispredicted.has_split_lanes {
            return (left, Loss::Lanes);
        }
        if mispredicted.actor != ActorId::BODY && left.suspects.insert(mispredicted.actor) {
            return (left, Loss::Actor);
        }
        (Self::new(false), Loss::Everything)
    }
}

/// What is no longer reduced.
#[derive(Clone, Copy)]
pub(crate) enum Loss {
    Parking,
    Lanes,
    Actor,
    Everything,
}
