//! The actors start together, and each later step is put off by a seeded number of rounds.

use super::{Choice, Offer, Policy, Release};

/// Each step draws one of these, and then a delay up to it, so that most delays are short.
const LONGEST_DELAYS: [u32; 5] = [0, 0, 4, 16, 64];

pub(crate) struct Jitter {
    random: fastrand::Rng,
    has_started: bool,
}

impl Jitter {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            has_started: false,
        }
    }
}

impl Policy for Jitter {
    fn admit(&mut self) -> Option<Release> {
        if !self.has_started {
            return Some(Release::AtRest);
        }
        let longest = LONGEST_DELAYS[self.random.usize(..LONGEST_DELAYS.len())];
        match self.random.u32(0..=longest) {
            0 => None,
            rounds => Some(Release::After(rounds)),
        }
    }

    fn choose(&mut self, _: &Offer) -> Choice {
        self.has_started = true;
        Choice::Everybody
    }
}
