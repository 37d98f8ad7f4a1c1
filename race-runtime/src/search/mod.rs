//! Which schedule to run next. Nothing here does I/O.
//!
//! The search is never reduced, since DPOR and sleep sets lose schedules under a preemption bound.
//! It walks every order breadth-first in memory, and asks for a real run only where it meets a step
//! that it does not know, or an end that has not been run.

mod answers;
mod footprint;
mod memory;
mod step;
#[cfg(test)]
mod tests;
mod token;
#[cfg(test)]
pub(crate) mod toy;
mod windows;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use answers::{Answers, Queues};
pub(crate) use footprint::{Footprint, Target, Touched};
pub(crate) use step::{Lane, Manner, Move, Stage, Step, Write, free_orders, preemptions};
pub(crate) use token::{Fit, Format, Token};
pub(crate) use windows::{Preference, Windows};

use crate::harness::Fnv;
use crate::ids::ActorId;
use memory::{EventId, Memory, State};

/// How often a schedule is run before the server is taken to have chosen against it, and the
/// program itself.
const SERVER_TRIES: u8 = 8;
const PROGRAM_TRIES: u8 = 2;
/// A program that never repeats itself would otherwise add new branches for ever.
const MAX_DETOURS: usize = 500;

/// A step on the way to a node, in a tree of all the ways.
struct Link {
    parent: Option<usize>,
    made: Move,
    event: EventId,
    was_choice: bool,
}

struct Node {
    /// Each fault counts as one.
    preemptions: u32,
    injections: u32,
    state: Rc<State>,
    path: Option<usize>,
    /// The move to make from `state`. Without one, `state` is an end that needs its run.
    next: Option<Move>,
    tries: u8,
}

#[derive(Clone, Default)]
pub(crate) struct Schedule {
    pub moves: Vec<Move>,
    pub then: Preference,
    /// The statement that one of the moves stops between its rows.
    pub stopped_sql: Option<Arc<str>>,
    /// For the first of them, as far as they have been run before.
    pub answers: Vec<Arc<Answers>>,
    pub preemptions: u32,
}

/// A real step differed from its memory, so what was skipped on the strength of that memory is in
/// doubt.
pub(crate) struct Mispredicted {
    /// Whose step it was. Any of its steps may have read what no footprint shows.
    pub actor: ActorId,
}

/// Which steps are taken at their footprints.
#[derive(Clone, PartialEq)]
pub(crate) enum Trust {
    /// All but those of these actors.
    AllBut(BTreeSet<ActorId>),
    Nothing,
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
    queue: VecDeque<Node>,
    paths: Vec<Link>,
    seen: HashSet<(Vec<EventId>, Option<Lane>)>,
    ends: HashSet<Vec<EventId>>,
    /// Outcomes that were seen once, and that the server would not repeat.
    unlikely: HashSet<EventId>,
    detours: usize,
    max_injections: u32,
}

/// The start of a run is a step too, so that a different start is a difference like any other.
const START: Lane = Lane {
    actor: ActorId::BODY,
    slot: usize::MAX,
};

impl Trust {
    pub fn new(reduce: bool) -> Self {
        if reduce {
            Self::AllBut(BTreeSet::new())
        } else {
            Self::Nothing
        }
    }

    /// What is left of it. If the actor was a suspect already, the cause lies elsewhere.
    pub fn after(&self, Mispredicted { actor }: Mispredicted) -> Self {
        match self {
            Self::AllBut(known) if actor != START.actor && !known.contains(&actor) => {
                Self::AllBut(known | &BTreeSet::from([actor]))
            }
            _ => Self::Nothing,
        }
    }
}

impl Search {
    pub fn new(trust: Trust, max_injections: u32) -> Self {
        let root = Node {
            preemptions: 0,
            injections: 0,
            state: Rc::default(),
            path: None,
            next: Some(Move::plain(START)),
            tries: 0,
        };
        Self {
            memory: Memory::new(trust),
            queue: VecDeque::from([root]),
            paths: Vec::new(),
            seen: HashSet::new(),
            ends: HashSet::new(),
            unlikely: HashSet::new(),
            detours: 0,
            max_injections,
        }
    }

    /// How many steps of orders it holds.
    pub fn size(&self) -> usize {
        self.paths.len()
    }

    /// The next schedule that needs a run, fewest preemptions first. It gives up and returns `None`
    /// beyond `limit`.
    pub fn next(&mut self, limit: usize) -> Option<Schedule> {
        while self.size() <= limit {
            let node = self.queue.pop_front()?;
            let known = match node.next {
                Some(next) => self
                    .memory
                    .predict(&node.state, next)
                    .map(|event| self.advance(&node, next, event))
                    .is_some(),
                None => self.ends.contains(&node.state.frontier),
            };
            if !known {
                let path = self.path(node.path);
                let moves = path
                    .iter()
                    .map(|link| link.made)
                    .chain(node.next)
                    .skip(1)
                    .collect();
                let answers = path
                    .iter()
                    .skip(1)
                    .map(|link| self.memory.answers(link.event))
                    .collect();
                let schedule = Schedule {
                    moves,
                    answers,
                    preemptions: node.preemptions,
                    ..Schedule::default()
                };
                self.queue.push_front(node);
                return Some(schedule);
            }
        }
        None
    }

    fn path(&self, end: Option<usize>) -> Vec<&Link> {
        let mut links: Vec<_> = std::iter::successors(end, |at| self.paths[*at].parent)
            .map(|at| &self.paths[at])
            .collect();
        links.reverse();
        links
    }

    /// Takes a known step, and queues all that can follow it.
    fn advance(&mut self, from: &Node, made: Move, event: EventId) {
        let last = Some(made.lane).filter(|lane| self.memory.enables(event, Move::plain(*lane)));
        let injections = from.injections + u32::from(made.is_injection());
        let frontier = self.memory.frontier_after(&from.state, event);
        if !self.seen.insert((frontier, last)) {
            return;
        }
        let state = Rc::new(self.memory.apply(&from.state, event));
        self.paths.push(Link {
            parent: from.path,
            made,
            event,
            was_choice: from.state.enabled.len() > 1,
        });
        let path = Some(self.paths.len() - 1);
        let node = |next, cost| Node {
            preemptions: from.preemptions + cost,
            injections,
            state: state.clone(),
            path,
            next,
            tries: 0,
        };
        if state.enabled.is_empty() {
            self.queue.push_front(node(None, 0));
        }
        for &next in state.enabled.iter().rev() {
            if next.is_injection() {
                if injections < self.max_injections {
                    self.queue.push_back(node(Some(next), 1));
                }
            } else if last.is_none_or(|last| last == next.lane) {
                self.queue.push_front(node(Some(next), 0));
            } else {
                self.queue.push_back(node(Some(next), 1));
            }
        }
    }

    /// Learns from a run that the search did not ask for.
    pub fn observe(&mut self, steps: &[Step]) -> Result<(), Mispredicted> {
        let start = Step::new(START, Vec::new(), Fnv::default());
        let mut state = State::default();
        for (at, step) in [&start].into_iter().chain(steps).enumerate() {
            let predicted = self.memory.predict(&state, step.made());
            let event = self.record(&state, step, steps.get(at), predicted)?;
            state = self.memory.apply(&state, event);
        }
        self.ends.insert(state.frontier);
        Ok(())
    }

    /// Remembers a real step, after which `next` came.
    fn record(
        &mut self,
        state: &State,
        step: &Step,
        next: Option<&Step>,
        predicted: Option<EventId>,
    ) -> Result<EventId, Mispredicted> {
        // A run's last step is not measured, so it can contradict only that it is the last.
        let is_last = |event: &EventId| self.memory.apply(state, *event).enabled.is_empty();
        if let Some(event) = predicted.filter(|_| next.is_none()).filter(is_last) {
            return Ok(event);
        }
        let options = next.map(Step::options).unwrap_or_default();
        let event = self.memory.record(state, step, &options);
        let differs = predicted.is_some_and(|predicted| predicted != event);
        if differs && self.memory.reduces() && !step.server_chose {
            return Err(Mispredicted {
                actor: step.lane.actor,
            });
        }
        Ok(event)
    }

    /// Learns from the run of the schedule that `next` gave last.
    pub fn learn(&mut self, steps: &[Step]) -> Result<Course, Mispredicted> {
        let mut node = self.queue.pop_front().expect("the run had a schedule");
        let planned: Vec<_> = self
            .path(node.path)
            .iter()
            .map(|link| (link.event, link.was_choice, link.parent))
            .collect();
        let start = Step::new(START, Vec::new(), Fnv::default());
        let mut state = State::default();
        let mut detour = None;
        for (at, step) in [&start].into_iter().chain(steps).enumerate() {
            let expected = planned
                .get(at)
                .filter(|_| detour.is_none())
                .map(|link| link.0);
            let predicted = expected.or_else(|| self.memory.predict(&state, step.made()));
            let event = self.record(&state, step, steps.get(at), predicted)?;
            if expected.is_some_and(|expected| expected != event) {
                detour = Some((at, state.clone(), step, event));
            }
            state = self.memory.apply(&state, event);
        }
        self.ends.insert(state.frontier);
        node.tries += 1;

        let Some((at, before, step, event)) = detour else {
            // A run that followed its schedule has made the node known. The count is a net under
            // that.
            if node.tries > SERVER_TRIES {
                return Ok(if steps.iter().any(|step| step.server_chose) {
                    Course::LeftByServer
                } else {
                    Course::LeftByProgram
                });
            }
            self.queue.push_front(node);
            return Ok(Course::Kept);
        };
        // What the server chose may show only in a later step. `at` counts the start, which `steps`
        // lacks.
        let is_servers = steps[..at].iter().any(|step| step.server_chose);
        let course = if is_servers {
            Course::LeftByServer
        } else {
            Course::Kept
        };
        let choices_follow = planned[at + 1..].iter().any(|link| link.1)
            || node.state.enabled.len() > 1
            || steps[at..].iter().any(Step::was_choice);
        if !choices_follow {
            return Ok(course);
        }
        let (expected, _, path) = planned[at];
        let most = if is_servers {
            SERVER_TRIES
        } else {
            PROGRAM_TRIES
        };
        if node.tries < most && !self.unlikely.contains(&expected) {
            self.queue.push_front(node);
            return Ok(course);
        }
        if self.detours < MAX_DETOURS {
            // Go on from what did happen.
            self.unlikely.insert(expected);
            let size = self.size();
            self.advance(
                &Node {
                    state: Rc::new(before),
                    path,
                    ..node
                },
                step.made(),
                event,
            );
            self.detours += self.size() - size;
        }
        Ok(if is_servers {
            Course::LeftByServer
        } else {
            Course::LeftByProgram
        })
    }
}
