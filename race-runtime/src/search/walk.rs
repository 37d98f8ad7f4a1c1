//! The walk through all orders in memory, those with the fewest preemptions first.
//!
//! It goes on for as long as the memory knows each step, and stops at a node that needs a run.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;

use foldhash::fast::FixedState;

use super::memory::{EventId, Key, Memory, Prediction, State};
use super::{Lane, Move, Schedule, Tables};
use crate::ids::ActorId;

pub(super) type Set<T> = HashSet<T, FixedState>;

/// The start of a run is a step too, so that a different start is a difference like any other.
pub(super) const START: Lane = Lane {
    actor: ActorId::BODY,
    slot: usize::MAX,
};

/// A step on the way to a node, in a tree of all the ways.
pub(super) struct Link {
    pub parent: Option<Rc<Link>>,
    made: Move,
    pub effect: Effect,
    pub was_choice: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Sent(EventId),
    Parked,
    Woken(EventId),
}

#[derive(Clone)]
pub(super) struct Node {
    /// Each fault counts as one.
    pub preemptions: u32,
    pub injections: u32,
    pub state: Rc<State>,
    pub path: Option<Rc<Link>>,
    /// In order, each with its table. Their moves are among the state's, and cannot be made.
    pub parked: Vec<(Lane, u64)>,
    pub next: Next,
    pub tries: u8,
}

#[derive(Clone, Copy)]
pub(super) enum Next {
    Make(Move),
    /// Wakes what can be woken, and then queues each move. It is free to go on with this lane.
    Choose(Option<Lane>),
    End,
}

/// Why the walk has stopped at the node at its front.
pub(super) enum Stop {
    /// A run must follow the node's path, and then make this move if there is one.
    Unknown(Option<Move>),
    /// The waits on these tables are more than sending later.
    Ordinary(Tables),
}

/// All that the rest of the walk from a node depends on.
type Visit = (Key, Option<Lane>, Vec<(Lane, u64)>);

#[derive(Clone)]
pub(super) struct Walk {
    pub queue: VecDeque<Node>,
    seen: Set<Visit>,
    max_injections: u32,
}

/// A long path would overflow the stack if each link dropped the next.
impl Drop for Link {
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut link) = parent.and_then(Rc::into_inner) {
            parent = link.parent.take();
        }
    }
}

impl Link {
    pub fn event(&self) -> Option<EventId> {
        match self.effect {
            Effect::Sent(event) | Effect::Woken(event) => Some(event),
            Effect::Parked => None,
        }
    }
}

impl Node {
    /// From the start on.
    pub fn links(&self) -> Vec<&Link> {
        let last = self.path.as_deref();
        let mut links = Vec::from_iter(std::iter::successors(last, |link| link.parent.as_deref()));
        links.reverse();
        links
    }

    /// It sends no statement to be parked before `unknown`, so the server has no queue to choose
    /// from.
    pub fn schedule(&self, unknown: Option<Move>, memory: &Memory) -> Schedule {
        let mut schedule = Schedule {
            preemptions: self.preemptions,
            ..Schedule::default()
        };
        let links = self.links();
        for link in links.iter().skip(1) {
            if let Some(event) = link.event() {
                schedule.moves.push(link.made);
                schedule.answers.push(memory.answers(event));
            }
        }
        let unknown = unknown.filter(|made| made.lane != START);
        schedule.moves.extend(unknown);
        if links.iter().any(|link| link.effect == Effect::Parked) {
            let was_chosen = |link: &&&Link| !matches!(link.effect, Effect::Woken(_));
            let chosen = links.iter().skip(1).filter(was_chosen);
            let last = unknown.filter(|_| matches!(self.next, Next::Make(_)));
            schedule.simpler = Some(chosen.map(|link| link.made).chain(last).collect());
        }
        schedule
    }

    fn is_parked(&self, lane: Lane) -> bool {
        self.parked.iter().any(|(own, _)| *own == lane)
    }
}

impl Walk {
    pub fn new(max_injections: u32) -> Self {
        let root = Node {
            preemptions: 0,
            injections: 0,
            state: Rc::default(),
            path: None,
            parked: Vec::new(),
            next: Next::Make(Move::plain(START)),
            tries: 0,
        };
        Self {
            queue: VecDeque::from([root]),
            seen: Set::default(),
            max_injections,
        }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.max_injections);
    }

    /// A walk from the first nodes of this one, which knows nothing of where this has been.
    pub fn ahead(&self, nodes: usize) -> Self {
        Self {
            queue: self.queue.iter().take(nodes).cloned().collect(),
            ..Self::new(self.max_injections)
        }
    }

    /// How many states it has been to.
    pub fn size(&self) -> usize {
        self.seen.len()
    }

    /// Gives `None` at its end, and beyond `limit`. `ends` are the states in which runs have ended.
    pub fn go(&mut self, memory: &Memory, ends: &Set<Key>, limit: usize) -> Option<Stop> {
        while self.size() <= limit {
            let node = self.queue.pop_front()?;
            let passed = match node.next {
                Next::Make(made) => self.make(&node, made, memory),
                Next::Choose(last) => self.choose(&node, last, memory),
                Next::End if ends.contains(&node.state.key) => Ok(()),
                Next::End => Err(Stop::Unknown(None)),
            };
            if let Err(stop) = passed {
                self.queue.push_front(node);
                return Some(stop);
            }
        }
        None
    }

    fn make(&mut self, from: &Node, made: Move, memory: &Memory) -> Result<(), Stop> {
        let mut parked = from.parked.clone();
        match memory.predict(&from.state, made) {
            None => return Err(Stop::Unknown(Some(made))),
            Some(Prediction::Goes(event)) => self.send(from, made, event, memory),
            Some(Prediction::Parks(table)) => {
                parked.push((made.lane, table));
                parked.sort_unstable();
                self.advance(from, made, Effect::Parked, None, parked, memory);
            }
        }
        Ok(())
    }

    pub fn send(&mut self, from: &Node, made: Move, event: EventId, memory: &Memory) {
        let last = Some(made.lane).filter(|lane| memory.enables(event, Move::plain(*lane)));
        let parked = from.parked.clone();
        self.advance(from, made, Effect::Sent(event), last, parked, memory);
    }

    /// Takes a known step, unless the walk has been where that leads.
    fn advance(
        &mut self,
        from: &Node,
        made: Move,
        effect: Effect,
        last: Option<Lane>,
        parked: Vec<(Lane, u64)>,
        memory: &Memory,
    ) {
        let link = Link {
            parent: from.path.clone(),
            made,
            effect,
            was_choice: from.state.enabled.len() > 1,
        };
        let event = link.event();
        let key = event.map_or(from.state.key, |own| memory.key_after(&from.state, own));
        if !self.seen.insert((key, last, parked.clone())) {
            return;
        }
        let state = event.map(|event| Rc::new(memory.apply(&from.state, event)));
        self.queue.push_front(Node {
            preemptions: from.preemptions,
            injections: from.injections + u32::from(made.is_injection()),
            state: state.unwrap_or_else(|| from.state.clone()),
            path: Some(Rc::new(link)),
            parked,
            next: Next::Choose(last),
            tries: 0,
        });
    }

    fn choose(&mut self, from: &Node, last: Option<Lane>, memory: &Memory) -> Result<(), Stop> {
        if self.wake(from, last, memory)? {
            return Ok(());
        }
        let node = |next, cost| Node {
            preemptions: from.preemptions + cost,
            next,
            tries: 0,
            ..from.clone()
        };
        let enabled = &from.state.enabled;
        if enabled.is_empty() {
            self.queue.push_front(node(Next::End, 0));
        } else if enabled.iter().all(|next| from.is_parked(next.lane)) {
            // A deadlock, or a lock that is never released.
            let tables = from.parked.iter().map(|(_, table)| *table);
            return Err(Stop::Ordinary(Tables::Some(tables.collect())));
        }
        for &next in enabled.iter().rev() {
            if from.is_parked(next.lane) {
                continue;
            }
            if next.is_injection() {
                if from.injections < self.max_injections {
                    self.queue.push_back(node(Next::Make(next), 1));
                }
            } else if last.is_none_or(|last| last == next.lane) {
                self.queue.push_front(node(Next::Make(next), 0));
            } else {
                self.queue.push_back(node(Next::Make(next), 1));
            }
        }
        Ok(())
    }

    /// Lets each parked statement that can now go be the one that the server picks. Says whether
    /// there was any.
    fn wake(&mut self, from: &Node, last: Option<Lane>, memory: &Memory) -> Result<bool, Stop> {
        let mut woken = Vec::new();
        for &(lane, table) in &from.parked {
            let made = Move::plain(lane);
            // One that is withdrawn, or that finds no row, is not the same as one that has waited.
            let ordinary = || Stop::Ordinary(Tables::Some([table].into()));
            if !from.state.enabled.contains(&made) {
                return Err(ordinary());
            }
            match memory.predict(&from.state, made) {
                None => return Err(Stop::Unknown(Some(made))),
                Some(Prediction::Parks(_)) => {}
                Some(Prediction::Goes(event)) if memory.has_sole_lock(event) => {
                    woken.push((made, event));
                }
                Some(Prediction::Goes(_)) => return Err(ordinary()),
            }
        }
        for &(made, event) in woken.iter().rev() {
            let mut parked = from.parked.clone();
            parked.retain(|(lane, _)| *lane != made.lane);
            self.advance(from, made, Effect::Woken(event), last, parked, memory);
        }
        Ok(!woken.is_empty())
    }
}
