//! Nothing is held.

use super::{Choice, Offer, Policy, Release};

pub(crate) struct Free;

impl Policy for Free {
    fn admit(&mut self) -> Option<Release> {
        None
    }

    fn choose(&mut self, _: &Offer) -> Choice {
        Choice::Nothing
    }
}
