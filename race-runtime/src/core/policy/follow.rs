//! One step at a time, by a schedule. After its last move, a preference says who goes.

use std::collections::VecDeque;

use super::{Choice, Offer, Policy, Release};
use crate::search::{Manner, Move, Preference};

pub(crate) struct Follow {
    moves: VecDeque<Move>,
    then: Preference,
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
    pub fn schedule(moves: &[Move], then: Preference) -> Self {
        Self {
            moves: moves.iter().copied().collect(),
            then,
            source: Source::Search,
        }
    }

    pub fn token(moves: &[Move]) -> Self {
        Self {
            source: Source::Token,
            ..Self::schedule(moves, Preference::Usual)
        }
    }
}

fn can_make(wanted: &Move, offer: &Offer) -> bool {
    let Manner::Inject(injection) = wanted.manner else {
        return offer.enabled.contains(&wanted.lane);
    };
    // The moments that are offered may rest on a lesson, which a replay lacks.
    offer.injections.iter().any(|offered| {
        offered.lane == wanted.lane
            && matches!(offered.manner, Manner::Inject(own)
                if own.kind == injection.kind && own.task == injection.task)
    })
}

impl Policy for Follow {
    fn admit(&mut self) -> Option<Release> {
        Some(Release::AtRest)
    }

    fn choose(&mut self, offer: &Offer) -> Choice {
        if let (Source::Token, Some(&wanted)) = (self.source, self.moves.front()) {
            if !can_make(&wanted, offer) && !offer.polling.contains(&wanted.lane) {
                return Choice::Absent;
            }
            self.moves.pop_front();
            return Choice::Move(wanted);
        }
        if offer.enabled.is_empty() {
            return Choice::Nothing;
        }
        let wanted = self.moves.pop_front();
        Choice::Move(match wanted.filter(|wanted| can_make(wanted, offer)) {
            Some(wanted) => wanted,
            None => Move::plain(self.then.choose(offer.last, offer.enabled)),
        })
    }

    fn give_up(&mut self) {
        self.moves.clear();
    }
}
