//! Who decides when a step goes.

mod follow;
mod free;
mod jitter;

pub(crate) use follow::Follow;
pub(crate) use free::Free;
pub(crate) use jitter::Jitter;

use super::turns::Release;
use crate::search::{Lane, Move};

pub(crate) trait Policy: Send {
    /// When an actor's next step goes. `None` is at once.
    fn admit(&mut self) -> Option<Release>;

    /// Picks what goes at a rest.
    fn choose(&mut self, offer: &Offer) -> Choice;

    /// Stops waiting for what [`Choice::Absent`] was about.
    fn give_up(&mut self) {}
}

/// The steps that wait at a rest. A policy that holds steps one by one gets their lanes.
#[derive(Default)]
pub(crate) struct Offer<'a> {
    /// The lanes that the search may choose from, in order.
    pub enabled: &'a [Lane],
    /// The faults that can be injected at their steps.
    pub injections: &'a [Move],
    /// The lanes whose step would only repeat a polling loop.
    pub polling: &'a [Lane],
    /// The lane of the latest step.
    pub last: Option<Lane>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Everybody,
    Move(Move),
    /// The step that must go next has not come yet.
    Absent,
    Nothing,
}
