//! Which schedule to run next. Nothing here does I/O.
//!
//! The search is never reduced, since DPOR and sleep sets lose schedules under a preemption bound.
//! It walks every order breadth-first in memory, and asks for a real run only where it meets a step
//! that it does not know, or an end that has not been run.

mod answers;
mod footprint;
mod memory;
#[cfg(test)]
mod tests;
mod token;
#[cfg(test)]
pub(crate) mod toy;

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

pub(crate) use answers::{Answers, Queues};
pub(crate) use footprint::{Footprint, Touched};
pub(crate) use token::{Fit, Token};

use crate::harness::Fnv;
use crate::ids::ActorId;
use memory::{EventId, Memory, State};

/// How often a schedule is run before the server is taken to have chosen against it, and the
/// program itself.
const SERVER_TRIES: u8 = 8;
const PROGRAM_TRIES: u8 = 2;
/// A program that never repeats itself would otherwise add new branches for ever.
const MAX_DETOURS: usize = 500;

/// One line of an actor's steps. An actor with two statements under way at once has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lane {
    pub actor: ActorId,
    pub slot: usize,
}

/// One statement or call released, and all that follows until everybody has stopped.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub lane: Lane,
    /// The lanes that could have gone, in order.
    pub enabled: Vec<Lane>,
    /// The actor's name and the statement, without values.
    pub shape: Fnv,
    pub footprint: Footprint,
    /// The server picked which waiter to wake, or which side of a deadlock to end.
    pub server_chose: bool,
    /// It repeats a polling loop, and went because nothing else could. The search never sees such a
    /// step.
    pub is_forced: bool,
    pub answers: Arc<Answers>,
}

impl Step {
    /// A step whose end has not been seen, so that it may have done anything.
    pub fn new(lane: Lane, enabled: Vec<Lane>, shape: Fnv) -> Self {
        Self {
            lane,
            enabled,
            shape,
            footprint: Footprint::everything(),
            server_chose: false,
            is_forced: false,
            answers: Arc::default(),
        }
    }
}

/// The lane that goes when nothing else is planned. It is never a preemption.
pub(crate) fn usual_choice(last: Option<Lane>, enabled: &[Lane]) -> Lane {
    last.filter(|last| enabled.contains(last))
        .unwrap_or(enabled[0])
}

pub(crate) fn preemptions(steps: &[Step]) -> usize {
    steps
        .windows(2)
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

/// A step on the way to a node, in a tree of all the ways.
struct Link {
    parent: Option<usize>,
    lane: Lane,
    event: EventId,
    was_choice: bool,
}

struct Node {
    preemptions: u32,
    state: Rc<State>,
    path: Option<usize>,
    /// The step to take from `state`. Without one, `state` is an end that needs its run.
    next: Option<Lane>,
    tries: u8,
}

pub(crate) struct Schedule {
    pub lanes: Vec<Lane>,
    /// For the first of them, as far as they have been run before.
    pub answers: Vec<Arc<Answers>>,
    pub preemptions: u32,
}

/// A real step differed from its memory, so what was skipped on the strength of that memory is in
/// doubt.
pub(crate) struct Mispredicted;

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
}

/// The start of a run is a step too, so that a different start is a difference like any other.
const START: Lane = Lane {
    actor: ActorId::BODY,
    slot: usize::MAX,
};

impl Search {
    pub fn new(reduce: bool) -> Self {
        let root = Node {
            preemptions: 0,
            state: Rc::default(),
            path: None,
            next: Some(START),
            tries: 0,
        };
        Self {
            memory: Memory::new(reduce),
            queue: VecDeque::from([root]),
            paths: Vec::new(),
            seen: HashSet::new(),
            ends: HashSet::new(),
            unlikely: HashSet::new(),
            detours: 0,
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
                Some(lane) => self
                    .memory
                    .predict(&node.state, lane)
                    .map(|event| self.advance(&node, lane, event))
                    .is_some(),
                None => self.ends.contains(&node.state.frontier),
            };
            if !known {
                let path = self.path(node.path);
                let lanes = path
                    .iter()
                    .map(|link| link.lane)
                    .chain(node.next)
                    .skip(1)
                    .collect();
                let answers = path
                    .iter()
                    .skip(1)
                    .map(|link| self.memory.answers(link.event))
                    .collect();
                let schedule = Schedule {
                    lanes,
                    answers,
                    preemptions: node.preemptions,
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
    fn advance(&mut self, from: &Node, lane: Lane, event: EventId) {
        let state = Rc::new(self.memory.apply(&from.state, event));
        let last = state.enabled.contains(&lane).then_some(lane);
        if !self.seen.insert((state.frontier.clone(), last)) {
            return;
        }
        self.paths.push(Link {
            parent: from.path,
            lane,
            event,
            was_choice: from.state.enabled.len() > 1,
        });
        let path = Some(self.paths.len() - 1);
        let node = |next, cost| Node {
            preemptions: from.preemptions + cost,
            state: state.clone(),
            path,
            next,
            tries: 0,
        };
        if state.enabled.is_empty() {
            self.queue.push_front(node(None, 0));
        }
        for &next in state.enabled.iter().rev() {
            if last.is_none_or(|last| last == next) {
                self.queue.push_front(node(Some(next), 0));
            } else {
                self.queue.push_back(node(Some(next), 1));
            }
        }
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
            let predicted = expected.or_else(|| self.memory.predict(&state, step.lane));
            let event = self.memory.record(
                &state,
                step,
                steps.get(at).map_or(&[], |next| &next.enabled),
            );
            if predicted.is_some_and(|predicted| predicted != event) {
                if self.memory.reduces() && !step.server_chose {
                    return Err(Mispredicted);
                }
                if expected.is_some() {
                    detour = Some((at, state.clone(), step, event));
                }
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
            || steps[at..].iter().any(|step| step.enabled.len() > 1);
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
                step.lane,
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
