//! Telling a loop that polls from one that is getting somewhere, by running it.
//!
//! A loop polls if, left to run alone, it takes [`PROOF_STEPS`] steps with no new reply. That is
//! learnt once. From then on only its first round is made of steps that the search can order. Later
//! rounds run when nothing else can.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::harness::Fnv;
use crate::ids::ActorId;
use crate::search::Lane;

const PROOF_STEPS: usize = 1000;
/// A loop whose replies keep on changing, as with `now()` in them, is cut short only if it sleeps
/// this often.
const PROOF_SLEEPS: usize = 100;
/// How much of a sleeping loop is looked at for its round.
const MAX_SUSPECT_STEPS: usize = 200;

/// A statement without its values, and its reply.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Exchange {
    pub shape: u64,
    pub reply: u64,
}

impl Exchange {
    fn with_any_reply(self) -> Self {
        Self { reply: 0, ..self }
    }

    pub fn new(shape: Fnv, reply: Fnv) -> Self {
        Self {
            shape: shape.0,
            reply: reply.0,
        }
    }
}

/// The step with which an actor starts a round of a loop, after a sleep.
pub(super) type Head = (ActorId, Exchange);

#[derive(Clone, PartialEq)]
pub(super) struct Loop {
    actor: ActorId,
    exchanges: BTreeSet<Exchange>,
    /// How many steps a round has.
    period: usize,
    /// Any reply keeps it going.
    is_changing: bool,
}

/// How a step that waits stands to the known loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repetition {
    /// It is in no loop, or in the first round of one.
    New,
    /// It repeats a round, and something has happened since the last one.
    Due,
    /// It repeats a round, and nothing has happened since the last one.
    Stale,
}

#[derive(Default)]
struct Streak {
    /// The lane's steps since anybody sent a new kind of statement.
    exchanges: Vec<Exchange>,
    /// How many of the latest had no new reply, and how many came after a sleep.
    stale: usize,
    sleeps: usize,
    /// The known loop that it is in, its steps in that, and those of them since anything else
    /// happened.
    in_loop: Option<usize>,
    loop_steps: usize,
    idle_steps: usize,
}

#[derive(Default)]
pub(super) struct Polling {
    streaks: BTreeMap<Lane, Streak>,
    seen_shapes: HashMap<(ActorId, u64), usize>,
    /// How often each actor has had each exchange, outside the known loops.
    seen_exchanges: HashMap<(ActorId, Exchange), usize>,
    /// The sleeping loops that have been through several rounds.
    suspects: BTreeMap<Head, Loop>,
}

impl Loop {
    fn has_shape(&self, shape: u64) -> bool {
        self.exchanges
            .iter()
            .any(|exchange| exchange.shape == shape)
    }

    fn includes(&self, actor: ActorId, exchange: Exchange) -> bool {
        let is_known = if self.is_changing {
            self.has_shape(exchange.shape)
        } else {
            self.exchanges.contains(&exchange)
        };
        self.actor == actor && is_known
    }

    fn of(actor: ActorId, steps: &[Exchange], is_changing: bool) -> Self {
        let blur = |exchange: &Exchange| {
            if is_changing {
                exchange.with_any_reply()
            } else {
                *exchange
            }
        };
        let steps: Vec<_> = steps.iter().map(blur).collect();
        let exchanges = BTreeSet::from_iter(steps.iter().copied());
        let repeats_every =
            |period: &usize| steps.iter().zip(&steps[*period..]).all(|(a, b)| a == b);
        let period = (1..steps.len() / 2)
            .find(repeats_every)
            .unwrap_or(exchanges.len());
        Self {
            actor,
            exchanges,
            period,
            is_changing,
        }
    }
}

impl Polling {
    /// Counts a step that has ended. Gives the loop that it proves, if it does.
    pub fn record(
        &mut self,
        lane: Lane,
        exchange: Exchange,
        has_slept: bool,
        known: &[Loop],
    ) -> Option<Loop> {
        let current = self.streaks.get(&lane).and_then(|streak| streak.in_loop);
        let still_in = current.filter(|at| known[*at].includes(lane.actor, exchange));
        let in_loop = still_in.or_else(|| {
            known
                .iter()
                .position(|known| known.includes(lane.actor, exchange))
        });
        let times = self
            .seen_shapes
            .entry((lane.actor, exchange.shape))
            .or_default();
        *times += 1;
        let is_new_shape = *times == 1;
        if in_loop.is_none() {
            let times = self
                .seen_exchanges
                .entry((lane.actor, exchange))
                .or_default();
            *times += 1;
            let is_new_reply = *times == 1;
            self.note_news();
            for streak in self.streaks.values_mut() {
                if is_new_reply {
                    streak.stale = 0;
                }
                if is_new_shape {
                    streak.exchanges.clear();
                    streak.sleeps = 0;
                }
            }
        }

        let streak = self.streaks.entry(lane).or_default();
        if streak.in_loop != in_loop {
            streak.in_loop = in_loop;
            streak.loop_steps = 0;
            streak.idle_steps = 0;
        }
        // A new loop may have some of its steps in common with a known one.
        streak.exchanges.push(exchange);
        streak.stale += 1;
        streak.sleeps += usize::from(has_slept);
        if let Some(at) = in_loop {
            streak.loop_steps += 1;
            streak.idle_steps += 1;
            if streak.loop_steps > known[at].period {
                streak.exchanges.clear();
                streak.stale = 0;
                streak.sleeps = 0;
            }
            return None;
        }
        // The way into the loop may be among the first steps.
        let latest =
            |steps: usize| &streak.exchanges[streak.exchanges.len().saturating_sub(steps)..];
        if streak.stale >= PROOF_STEPS {
            return Some(Loop::of(lane.actor, latest(PROOF_STEPS / 2), false));
        }
        if has_slept && streak.stale <= MAX_SUSPECT_STEPS {
            let repeated = latest(streak.stale - 1);
            if repeated
                .iter()
                .filter(|earlier| **earlier == exchange)
                .count()
                > 1
            {
                self.suspects.insert(
                    (lane.actor, exchange),
                    Loop::of(lane.actor, repeated, false),
                );
            }
        }
        if has_slept && streak.stale == 1 && (3..MAX_SUSPECT_STEPS).contains(&streak.sleeps) {
            let suspect = Loop::of(lane.actor, latest(MAX_SUSPECT_STEPS), true);
            self.suspects
                .insert((lane.actor, exchange.with_any_reply()), suspect);
        }
        // A loop that really is stale gets the time to show it.
        let is_changing = streak.exchanges.len() >= PROOF_STEPS && streak.stale < PROOF_STEPS / 2;
        (is_changing && streak.sleeps >= PROOF_SLEEPS)
            .then(|| Loop::of(lane.actor, latest(PROOF_STEPS / 2), true))
    }

    pub fn suspects(&self) -> &BTreeMap<Head, Loop> {
        &self.suspects
    }

    pub fn rounds(&self, head: Head) -> usize {
        let (actor, exchange) = head;
        let times = if exchange == exchange.with_any_reply() {
            self.seen_shapes.get(&(actor, exchange.shape))
        } else {
            self.seen_exchanges.get(&head)
        };
        times.copied().unwrap_or(0)
    }

    /// Something has happened that a poll may see.
    pub fn note_news(&mut self) {
        for streak in self.streaks.values_mut() {
            streak.idle_steps = 0;
        }
    }

    /// What the lane's next step would be, given its shape.
    pub fn repetition(&self, lane: Lane, shape: Fnv, known: &[Loop]) -> Repetition {
        let Some((streak, own)) = self.in_loop(lane, known) else {
            return Repetition::New;
        };
        if streak.loop_steps < own.period || !own.has_shape(shape.0) {
            Repetition::New
        } else if streak.idle_steps < own.period || streak.loop_steps % own.period != 0 {
            Repetition::Due
        } else {
            Repetition::Stale
        }
    }

    /// Whether the lane has been through a whole round of a known loop since anything else
    /// happened.
    pub fn is_idle(&self, lane: Lane, known: &[Loop]) -> bool {
        self.in_loop(lane, known)
            .is_some_and(|(streak, own)| streak.idle_steps >= own.period)
    }

    pub fn is_in_loop(&self, lane: Lane) -> bool {
        self.streaks
            .get(&lane)
            .is_some_and(|streak| streak.in_loop.is_some())
    }

    pub fn is_changing(&self, lane: Lane, known: &[Loop]) -> bool {
        self.in_loop(lane, known)
            .is_some_and(|(_, own)| own.is_changing)
    }

    /// Whether the lane is repeating itself, and may be on the way to proving a loop.
    pub fn is_proving(&self, lane: Lane) -> bool {
        self.streaks
            .get(&lane)
            .is_some_and(|streak| streak.stale > 1 || streak.sleeps > 1)
    }

    fn in_loop<'a>(&'a self, lane: Lane, known: &'a [Loop]) -> Option<(&'a Streak, &'a Loop)> {
        let streak = self.streaks.get(&lane)?;
        Some((streak, &known[streak.in_loop?]))
    }
}
