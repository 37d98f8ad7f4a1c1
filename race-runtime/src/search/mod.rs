//! Which schedule to run next. Nothing here does I/O.
//!
//! The search is never reduced, since DPOR and sleep sets lose schedules under a preemption bound.
//! It walks every order breadth-first in memory, and asks for a real run only where it meets a step
//! that it does not know, or an end that has not been run.

mod answers;
mod footprint;
mod memory;
mod parking;
mod step;
#[cfg(test)]
mod tests;
mod token;
#[cfg(test)]
pub(crate) mod toy;
mod trust;
mod walk;
mod windows;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use answers::{Answers, Queues};
pub(crate) use footprint::{Footprint, RowKey, Target, Touched};
pub(crate) use parking::{Parking, Tables, Woken};
pub(crate) use step::{Lane, Manner, Move, Stage, Step, Write, free_orders, preemptions};
pub(crate) use token::{Fit, Format, Token};
pub(crate) use trust::{Loss, Mispredicted, Trust};
#[cfg(feature = "mysql")]
pub(crate) use windows::MAX_STOPPED_ROWS;
pub(crate) use windows::{Preference, Windows};

use crate::harness::Fnv;
use memory::{EventId, Key, Memory, Prediction, State};
use parking::{Fact, unfold};
use walk::{Node, START, Set, Stop, Walk};

/// How often a schedule is run before the server is taken to have chosen against it, and the
/// program itself.
const SERVER_TRIES: u8 = 8;
const PROGRAM_TRIES: u8 = 2;
/// A program that never repeats itself would otherwise add new branches for ever.
const MAX_DETOURS: usize = 500;

/// How far a look ahead walks for each schedule that it is to find.
const STATES_AHEAD: usize = 200;

#[derive(Clone, Default)]
pub(crate) struct Schedule {
    pub moves: Vec<Move>,
    pub then: Preference,
    /// The statement that one of the moves stops between its rows.
    pub stopped_sql: Option<Arc<str>>,
    /// For the first of them, as far as they have been run before.
    pub answers: Vec<Arc<Answers>>,
    pub preemptions: u32,
    /// An equivalent order with no more than those preemptions, if `moves` may have more.
    pub simpler: Option<Vec<Move>>,
}

/// How a run stood to its schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Course {
    /// It followed it, or the schedule will be tried again, or the difference cost no order.
    Kept,
    /// The server made another choice than in the run that the schedule came from.
    LeftByServer,
    /// The program keeps on doing something else, so the schedule has been given up.
    LeftByProgram,
}

pub(crate) struct Search {
    memory: Memory,
    walk: Walk,
    ends: Set<Key>,
    /// The tables on which the memory has statements parked.
    parked_on: BTreeSet<u64>,
    /// Outcomes that were seen once, and that the server would not repeat.
    unlikely: Set<EventId>,
    detours: usize,
}

/// Where a run first did something else than its schedule said.
struct Detour {
    /// Among the run's facts.
    at: usize,
    before: State,
    event: EventId,
}

fn start() -> Step {
    Step::new(START, Vec::new(), Fnv::default())
}

impl Search {
    pub fn new(trust: Trust, max_injections: u32) -> Self {
        Self {
            memory: Memory::new(trust),
            walk: Walk::new(max_injections),
            ends: Set::default(),
            parked_on: BTreeSet::new(),
            unlikely: Set::default(),
            detours: 0,
        }
    }

    pub fn trust(&self) -> &Trust {
        &self.memory.trust
    }

    /// How many steps of orders it holds.
    pub fn size(&self) -> usize {
        self.walk.size()
    }

    /// The next schedule that needs a run, fewest preemptions first. It gives up and returns `None`
    /// beyond `limit`.
    pub fn next(&mut self, limit: usize) -> Option<Schedule> {
        loop {
            match self.walk.go(&self.memory, &self.ends, limit)? {
                Stop::Unknown(made) => {
                    return Some(self.walk.queue[0].schedule(made, &self.memory));
                }
                Stop::Ordinary(tables) => self.make_ordinary(&tables),
            }
        }
    }

    /// Up to `count` schedules that `next` may give later, unless the runs before them teach enough.
    pub fn ahead(&self, count: usize) -> Vec<Schedule> {
        let limit = count * STATES_AHEAD;
        let mut walk = self.walk.ahead(limit);
        let mut schedules = Vec::new();
        let mut wanted = Set::default();
        while schedules.len() < count
            && let Some(Stop::Unknown(made)) = walk.go(&self.memory, &self.ends, limit)
        {
            let node = walk.queue.pop_front().expect("it has stopped at one");
            if wanted.insert((node.state.key, made)) {
                schedules.push(node.schedule(made, &self.memory));
            }
        }
        schedules
    }

    /// Parks no more statements on these tables. What the runs have shown stays true, so only the
    /// walk starts again.
    fn make_ordinary(&mut self, tables: &Tables) {
        self.memory.trust.ordinary.add(tables);
        let before = self.parked_on.len();
        self.parked_on.retain(|table| !tables.contains(*table));
        if self.parked_on.len() < before {
            self.walk.restart();
        }
    }

    /// `None` if the run has parked a statement that it should not have. It then teaches nothing
    /// else, and the walk starts again.
    fn facts<'a>(
        &mut self,
        start: &'a Step,
        steps: &'a [Step],
        ordinary: &Tables,
    ) -> Option<Vec<Fact<'a>>> {
        let mut ordinary = ordinary.clone();
        let facts = unfold(start, steps).inspect_err(|stuck| ordinary.add(stuck));
        for step in steps {
            if let Some(Parking::Parks(table)) = step.parking {
                self.parked_on.insert(table);
            }
        }
        let is_void = self.parked_on.iter().any(|table| ordinary.contains(*table));
        self.make_ordinary(&ordinary);
        facts.ok().filter(|_| !is_void)
    }

    /// Learns from a run that the search did not ask for. `ordinary` is what its trace says.
    pub fn observe(&mut self, steps: &[Step], ordinary: &Tables) -> Result<(), Mispredicted> {
        if let Some(facts) = self.facts(&start(), steps, ordinary) {
            self.remember(&facts, &[])?;
        }
        Ok(())
    }

    /// Remembers a run, whose first events were to be `planned`.
    fn remember(
        &mut self,
        facts: &[Fact],
        planned: &[EventId],
    ) -> Result<Option<Detour>, Mispredicted> {
        let mut state = State::default();
        let mut detour = None;
        for (at, fact) in facts.iter().enumerate() {
            let expected = planned.get(at).copied().filter(|_| detour.is_none());
            let predicted = expected
                .map(Prediction::Goes)
                .or_else(|| self.memory.predict(&state, fact.made));
            let event = self.record(&state, fact, predicted)?;
            if expected.is_some_and(|expected| expected != event) {
                let before = state.clone();
                detour = Some(Detour { at, before, event });
            }
            state = self.memory.apply(&state, event);
            for &(step, table) in &fact.parked {
                if let Some(Prediction::Goes(_)) = self.memory.predict(&state, step.made()) {
                    return Err(self.mispredicted(step.lane));
                }
                self.memory.record_parked(&state, step, table);
            }
        }
        self.ends.insert(state.key);
        Ok(detour)
    }

    fn record(
        &mut self,
        state: &State,
        fact: &Fact,
        predicted: Option<Prediction>,
    ) -> Result<EventId, Mispredicted> {
        // A run's last step is not measured, so it can contradict only that it is the last.
        if let (Some(Prediction::Goes(event)), None) = (predicted, &fact.options)
            && self.memory.apply(state, event).enabled.is_empty()
        {
            return Ok(event);
        }
        let event = self.memory.record(state, fact);
        let is_excused = !self.trust().reduces || fact.server_chose;
        match predicted {
            Some(Prediction::Goes(own)) if own == event || is_excused => Ok(event),
            Some(_) => Err(self.mispredicted(fact.made.lane)),
            None => Ok(event),
        }
    }

    fn mispredicted(&self, lane: Lane) -> Mispredicted {
        Mispredicted {
            actor: lane.actor,
            has_parked: !self.parked_on.is_empty(),
            has_split_lanes: self.memory.has_split_lanes(),
        }
    }

    /// Learns from the run of the schedule that `next` gave last.
    pub fn learn(&mut self, steps: &[Step], ordinary: &Tables) -> Result<Course, Mispredicted> {
        let start = start();
        let Some(facts) = self.facts(&start, steps, ordinary) else {
            return Ok(Course::Kept);
        };
        let mut node = self.walk.queue.pop_front().expect("the run had a schedule");
        node.tries += 1;
        let mut links = node.links();
        links.retain(|link| link.event().is_some());
        let planned: Vec<_> = links.iter().filter_map(|link| link.event()).collect();
        let detour = self.remember(&facts, &planned)?;

        // What the server chose may show only in a later step.
        let until = detour.as_ref().map_or(facts.len(), |detour| detour.at + 1);
        let is_servers = facts[..until].iter().any(|fact| fact.server_chose);
        let (so_far, given_up) = if is_servers {
            (Course::LeftByServer, Course::LeftByServer)
        } else {
            (Course::Kept, Course::LeftByProgram)
        };
        let Some(Detour { at, before, event }) = detour else {
            // A run that followed its schedule has made the node known. The count is a net under
            // that.
            if node.tries > SERVER_TRIES {
                return Ok(given_up);
            }
            self.walk.queue.push_front(node);
            return Ok(Course::Kept);
        };
        let has_choice = |fact: &Fact| fact.options.as_ref().is_some_and(|own| own.len() > 1);
        let choices_follow = links[at + 1..].iter().any(|link| link.was_choice)
            || node.state.enabled.len() > 1
            || facts[at..].iter().any(has_choice);
        if !choices_follow {
            return Ok(so_far);
        }
        let most = if is_servers {
            SERVER_TRIES
        } else {
            PROGRAM_TRIES
        };
        if node.tries < most && !self.unlikely.contains(&planned[at]) {
            self.walk.queue.push_front(node);
            return Ok(so_far);
        }
        if self.detours < MAX_DETOURS {
            // Go on from what did happen.
            self.unlikely.insert(planned[at]);
            let size = self.size();
            let from = Node {
                state: Rc::new(before),
                path: links[at].parent.clone(),
                parked: Vec::new(),
                ..node.clone()
            };
            self.walk.send(&from, facts[at].made, event, &self.memory);
            self.detours += self.size() - size;
        }
        Ok(given_up)
    }
}
