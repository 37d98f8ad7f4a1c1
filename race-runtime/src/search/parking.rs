//! Waits that are the same as sending the statement later.
//!
//! Some statements do nothing until they have their one lock, and then do just what they would have
//! done if they had been sent after its release. Such a statement is *parked* while it waits. The
//! search leaves its wait out, and takes its waking for a step of its own. So all the places at which
//! it can begin to wait lead to the same end, and cost one run.
//!
//! Any other wait is *ordinary*. It might queue beside a parked statement, so once a table has had
//! one, no statement is parked on that table.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Answers, Footprint, Lane, Manner, Move, Step};
use crate::ids::ActorId;

/// A set of tables. The advisory locks count as one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Tables {
    Some(BTreeSet<u64>),
    All,
}

/// What a step had to do with parked statements.
#[derive(Clone, Debug)]
pub(crate) enum Parking {
    /// Its own statement is now parked on this table. The step's footprint is that statement's.
    Parks(u64),
    /// It went while some were parked. Its footprint leaves them out.
    Beside {
        /// What the server would have said without them.
        answers: Arc<Answers>,
        server_chose: bool,
        woken: Vec<Woken>,
    },
}

/// A parked statement that has got its lock, and has run.
#[derive(Clone, Debug)]
pub(crate) struct Woken {
    pub lane: Lane,
    pub footprint: Footprint,
    pub outcome: u64,
}

/// A step as it would have been if no statement had been sent only to be parked.
pub(super) struct Fact<'a> {
    pub made: Move,
    pub footprint: &'a Footprint,
    /// Which statement it was, whose statements it ended, and how.
    pub signature: u64,
    pub answers: Arc<Answers>,
    pub has_sole_lock: bool,
    pub server_chose: bool,
    /// The moves that could be made after it. `None` after the last, which is not measured.
    pub options: Option<Vec<Move>>,
    /// The statements that cannot go after it, with the table that each is parked on.
    pub parked: Vec<(&'a Step, u64)>,
}

impl Default for Tables {
    fn default() -> Self {
        Self::Some(BTreeSet::new())
    }
}

impl Tables {
    pub fn contains(&self, table: u64) -> bool {
        match self {
            Self::Some(tables) => tables.contains(&table),
            Self::All => true,
        }
    }

    pub fn insert(&mut self, table: u64) {
        if let Self::Some(tables) = self {
            tables.insert(table);
        }
    }

    pub fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Some(own), Self::Some(other)) => own.extend(other),
            _ => *self = Self::All,
        }
    }
}

/// The moves that the real run had after a step, and those of the statements that are parked.
fn options(next: Option<&Step>, parked: &[(&Step, u64)], yet_to_wake: &[Woken]) -> Vec<Move> {
    let is_waking = |actor: ActorId| yet_to_wake.iter().any(|own| own.lane.actor == actor);
    let mut options = next.map(Step::options).unwrap_or_default();
    options.retain(|option| !is_waking(option.lane.actor));
    options.extend(parked.iter().map(|(step, _)| step.made()));
    options.sort_unstable();
    options
}

/// The facts of a run, whose first step is its start. The error has the tables on which a statement
/// was still parked at the end.
pub(super) fn unfold<'a>(start: &'a Step, steps: &'a [Step]) -> Result<Vec<Fact<'a>>, Tables> {
    let mut facts = Vec::<Fact>::new();
    let mut parked = Vec::new();
    for (at, step) in [start].into_iter().chain(steps).enumerate() {
        let next = steps.get(at);
        let (answers, server_chose, woken) = match &step.parking {
            Some(Parking::Parks(table)) => {
                assert_eq!(step.manner, Manner::Plain, "only a plain move parks");
                parked.push((step, *table));
                let before = facts.last_mut().expect("the start comes first");
                before.parked.push((step, *table));
                continue;
            }
            Some(Parking::Beside {
                answers,
                server_chose,
                woken,
            }) => (answers, *server_chose, &woken[..]),
            None => (&step.answers, step.server_chose, &[][..]),
        };
        facts.push(Fact {
            made: step.made(),
            footprint: &step.footprint,
            signature: step.shape.0 ^ answers.outcome,
            answers: answers.clone(),
            has_sole_lock: step.has_sole_lock,
            server_chose,
            options: next.map(|_| options(next, &parked, woken)),
            parked: Vec::new(),
        });
        for (nth, own) in woken.iter().enumerate() {
            let place = parked.iter().position(|(step, _)| step.lane == own.lane);
            let (sent, _) = parked.remove(place.expect("only what is parked is woken"));
            facts.push(Fact {
                made: sent.made(),
                footprint: &own.footprint,
                signature: sent.shape.0 ^ own.outcome,
                answers: Arc::new(Answers {
                    outcome: own.outcome,
                    touched: Vec::new(),
                    queues: answers.queues,
                }),
                has_sole_lock: true,
                server_chose,
                options: Some(options(next, &parked, &woken[nth + 1..])),
                parked: Vec::new(),
            });
        }
        facts.last_mut().expect("one was added").parked = parked.clone();
    }
    if parked.is_empty() {
        Ok(facts)
    } else {
        Err(Tables::Some(parked.iter().map(|own| own.1).collect()))
    }
}
