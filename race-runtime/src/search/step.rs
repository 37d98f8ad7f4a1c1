//! The steps that an order is made of.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Answers, Footprint, Parking};
use crate::harness::Fnv;
use crate::ids::ActorId;
use crate::injection::Injection;

/// One line of an actor's steps. An actor with two statements under way at once has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lane {
    pub actor: ActorId,
    pub slot: usize,
}

/// What is done with a lane's step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Manner {
    Plain,
    /// It has its effect, and its answer is another step. Only a window does this.
    HoldAnswer,
    /// It writes this many rows, and the rest are another step. Only a window does this.
    StopAfterRow(u32),
    Inject(Injection),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Move {
    pub lane: Lane,
    pub manner: Manner,
}

/// What a step lets go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A statement or a stub call.
    #[default]
    Request,
    /// The start of a task, or an advance of the clock.
    Mark,
    /// The rows of a statement after the one that it was stopped at.
    Rows,
    /// The commit of a statement in autocommit.
    Commit,
    Answer,
}

/// What a statement that may write or lock has written, as far as its text and its reply tell.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub sql: Arc<str>,
    /// The tables in which it may lock rows. `None` is any.
    pub tables: Option<Arc<BTreeSet<u64>>>,
    /// At most.
    pub rows: u64,
}

/// One move made, and all that follows until everybody has stopped.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub lane: Lane,
    pub manner: Manner,
    pub stage: Stage,
    /// The lanes that could have gone, in order.
    pub enabled: Vec<Lane>,
    /// The faults that could have been injected, however many the run has had.
    pub injections: Vec<Move>,
    /// The actor's name and the statement, without values.
    pub shape: Fnv,
    pub write: Option<Write>,
    pub footprint: Footprint,
    pub parking: Option<Parking>,
    /// Its statement could have been parked, and has got its lock.
    pub has_sole_lock: bool,
    /// The server picked which waiter to wake, or which side of a deadlock to end.
    pub server_chose: bool,
    /// It repeats a polling loop, and went because nothing else could. The search never sees such a
    /// step.
    pub is_forced: bool,
    pub answers: Arc<Answers>,
}

impl Write {
    pub fn may_meet(&self, other: &Self) -> bool {
        match (&self.tables, &other.tables) {
            (Some(own), Some(other)) => !own.is_disjoint(other),
            _ => true,
        }
    }
}

impl Move {
    pub fn plain(lane: Lane) -> Self {
        Self {
            lane,
            manner: Manner::Plain,
        }
    }

    pub fn is_injection(&self) -> bool {
        matches!(self.manner, Manner::Inject(_))
    }
}

impl Step {
    /// A step whose end has not been seen, so that it may have done anything.
    pub fn new(lane: Lane, enabled: Vec<Lane>, shape: Fnv) -> Self {
        Self {
            lane,
            manner: Manner::Plain,
            stage: Stage::Request,
            enabled,
            injections: Vec::new(),
            shape,
            write: None,
            footprint: Footprint::everything(),
            parking: None,
            has_sole_lock: false,
            server_chose: false,
            is_forced: false,
            answers: Arc::default(),
        }
    }

    pub fn made(&self) -> Move {
        Move {
            lane: self.lane,
            manner: self.manner,
        }
    }

    /// Every move that the search could have made in its place, in order.
    pub fn options(&self) -> Vec<Move> {
        let plain = self.enabled.iter().copied().map(Move::plain);
        let mut options: Vec<_> = plain.chain(self.injections.iter().copied()).collect();
        options.sort_unstable();
        options
    }

    pub fn was_choice(&self) -> bool {
        self.enabled.len() + self.injections.len() > 1
    }
}

/// The lane that goes when nothing else is planned. It is never a preemption.
pub(crate) fn usual_choice(last: Option<Lane>, enabled: &[Lane]) -> Lane {
    last.filter(|last| enabled.contains(last))
        .unwrap_or(enabled[0])
}

/// A switch that is made to inject a fault is not counted.
pub(crate) fn preemptions(steps: &[Step]) -> usize {
    steps
        .windows(2)
        .filter(|pair| !pair[1].made().is_injection())
        .filter(|pair| pair[1].lane != pair[0].lane && pair[1].enabled.contains(&pair[0].lane))
        .count()
}

/// About how many orders need no preemption at all, judging by one run.
pub(crate) fn free_orders(steps: &[Step]) -> u64 {
    let lasts = [None]
        .into_iter()
        .chain(steps.iter().map(|step| Some(step.lane)));
    let free = steps
        .iter()
        .zip(lasts)
        .filter(|(step, last)| last.is_none_or(|last| !step.enabled.contains(&last)));
    free.fold(1, |orders, (step, _)| {
        orders.saturating_mul(step.enabled.len() as u64)
    })
}
