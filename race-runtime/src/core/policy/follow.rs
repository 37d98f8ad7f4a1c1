//! One step at a time, by a schedule. After its last lane, nobody is preempted.

use std::collections::VecDeque;

use super::{Choice, Offer, Policy, Release};
use crate::search::{Lane, usual_choice};

pub(crate) struct Follow {
    lanes: VecDeque<Lane>,
    source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// The schedule has only the steps that were choices.
    Search,
    /// It has every step, the rounds of a polling loop included, and each is waited for.
    Token,
}

impl Follow {
    pub fn schedule(lanes: &[Lane]) -> Self {
        Self {
            lanes: lanes.iter().copied().collect(),
            source: Source::Search,
        }
    }

    pub fn token(lanes: &[Lane]) -> Self {
        Self {
            source: Source::Token,
            ..Self::schedule(lanes)
        }
    }
}

impl Policy for Follow {
    fn admit(&mut self) -> Option<Release> {
        Some(Release::AtRest)
    }

    fn choose(&mut self, offer: &Offer) -> Choice {
        if let (Source::Token, Some(&wanted)) = (self.source, self.lanes.front()) {
            if !offer.enabled.contains(&wanted) && !offer.polling.contains(&wanted) {
                return Choice::Absent;
            }
            self.lanes.pop_front();
            return Choice::Lane(wanted);
        }
        if offer.enabled.is_empty() {
            return Choice::Nothing;
        }
        let wanted = self
            .lanes
            .pop_front()
            .filter(|lane| offer.enabled.contains(lane));
        Choice::Lane(wanted.unwrap_or_else(|| usual_choice(offer.last, offer.enabled)))
    }

    fn give_up(&mut self) {
        self.lanes.clear();
    }
}
