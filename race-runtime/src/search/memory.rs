//! Steps that have been run, each remembered under the latest earlier steps that it conflicts with.
//!
//! Those are its *past*. A state has a *slot* for each resource's latest writer, and for each
//! actor's latest read of it and addition to it. An event stands for all that came before it, so
//! two steps with the same past do the same.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::footprint::{Footprint, Resource};
use super::{Answers, Move, Step, Trust};
use crate::ids::ActorId;

/// 0 is "nothing yet".
pub(super) type EventId = u32;

/// A point in a run. Orders that differ only in steps that do not conflict reach the same one.
#[derive(Clone, Default)]
pub(super) struct State {
    /// Each actor's latest step.
    pub frontier: Vec<EventId>,
    pub enabled: Vec<Move>,
    slots: Vec<EventId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Add,
    Write,
}

/// The slots of one resource. A writer's is for any actor.
type Slots = Vec<(Use, Option<ActorId>, usize)>;

/// One actor's footprint, in terms of slots.
struct Plan {
    /// Each resource by its index, with how it is used and the slot that this fills.
    uses: Vec<(usize, Use, usize)>,
    actors: Vec<ActorId>,
}

struct Event {
    plan: usize,
    /// The moves that could be made after it, of the actors that it moved.
    enabled: Vec<Move>,
    /// Under reduction: which statement it was, whose statements it ended, and how.
    signature: u64,
    answers: Arc<Answers>,
}

/// The outcomes of a move with one footprint, by its past. More than one means that something else
/// chose.
struct Candidate {
    made: Move,
    plan: usize,
    outcomes: BTreeMap<Vec<EventId>, Vec<EventId>>,
}

pub(super) struct Memory {
    trust: Trust,
    events: Vec<Event>,
    plans: Vec<Plan>,
    plan_ids: HashMap<(ActorId, Footprint), usize>,
    resource_ids: HashMap<Resource, usize>,
    resources: Vec<Slots>,
    slots: usize,
    /// By the latest step of the actor that moves.
    candidates: Vec<Vec<Candidate>>,
}

impl State {
    fn latest(&self, actor: ActorId) -> EventId {
        self.frontier.get(actor.index()).copied().unwrap_or(0)
    }
}

impl Use {
    fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }
}

impl Memory {
    pub fn new(trust: Trust) -> Self {
        Self {
            trust,
            events: Vec::new(),
            plans: Vec::new(),
            plan_ids: HashMap::new(),
            resource_ids: HashMap::new(),
            resources: Vec::new(),
            slots: 0,
            candidates: vec![Vec::new()],
        }
    }

    pub fn reduces(&self) -> bool {
        self.trust != Trust::Nothing
    }

    fn past(&self, state: &State, plan: usize) -> Vec<EventId> {
        let plan = &self.plans[plan];
        let mut past = Vec::new();
        for &(resource, how, _) in &plan.uses {
            for &(other, _, slot) in &self.resources[resource] {
                if slot < state.slots.len() && state.slots[slot] != 0 && how.conflicts_with(other) {
                    past.push(state.slots[slot]);
                }
            }
        }
        for &actor in &plan.actors {
            past.push(state.latest(actor));
        }
        past.sort_unstable();
        past.dedup();
        past
    }

    /// The step that `next` would be from here, if one with the same past has been run.
    pub fn predict(&self, state: &State, next: Move) -> Option<EventId> {
        let mut earliest = None;
        for candidate in &self.candidates[state.latest(next.lane.actor) as usize] {
            if candidate.made == next
                && let Some(known) = candidate.outcomes.get(&self.past(state, candidate.plan))
            {
                earliest = Some(known[0].min(earliest.unwrap_or(EventId::MAX)));
            }
        }
        earliest
    }

    pub fn answers(&self, id: EventId) -> Arc<Answers> {
        self.events[id as usize - 1].answers.clone()
    }

    /// Remembers a real step, after which the moves `enabled` could be made.
    pub fn record(&mut self, state: &State, step: &Step, enabled: &[Move]) -> EventId {
        let actor = step.lane.actor;
        let (mut footprint, signature) = match &self.trust {
            Trust::Nothing => (Footprint::everything(), 0),
            Trust::AllBut(suspects) if suspects.contains(&actor) => {
                // That orders it even against a BEGIN, whose footprint is empty.
                let actors = state.enabled.iter().map(|next| next.lane.actor);
                let mut footprint = Footprint::everything();
                footprint.writes.extend(actors.map(Resource::Actor));
                (footprint, 0)
            }
            Trust::AllBut(_) => (step.footprint.clone(), step.shape.0 ^ step.answers.outcome),
        };
        let changed = state
            .enabled
            .iter()
            .chain(enabled)
            .filter(|next| state.enabled.contains(next) != enabled.contains(next));
        let moved = changed.map(|next| next.lane.actor).chain([actor]);
        footprint.writes.extend(moved.map(Resource::Actor));
        let plan = self.plan(actor, footprint);
        let mut enabled = enabled.to_vec();
        enabled.retain(|next| self.plans[plan].actors.contains(&next.lane.actor));
        let past = self.past(state, plan);

        let made = step.made();
        let candidates = &mut self.candidates[state.latest(actor) as usize];
        let is_same = |known: &Candidate| known.made == made && known.plan == plan;
        let at = candidates.iter().position(is_same).unwrap_or_else(|| {
            let outcomes = BTreeMap::new();
            candidates.push(Candidate {
                made,
                plan,
                outcomes,
            });
            candidates.len() - 1
        });
        let outcomes = candidates[at].outcomes.entry(past).or_default();
        let is_same = |id: &&EventId| {
            let known = &self.events[**id as usize - 1];
            known.enabled == enabled && known.signature == signature
        };
        if let Some(known) = outcomes.iter().find(is_same) {
            return *known;
        }
        self.events.push(Event {
            plan,
            enabled,
            signature,
            answers: step.answers.clone(),
        });
        let id = self.events.len() as EventId;
        outcomes.push(id);
        self.candidates.push(Vec::new());
        id
    }

    fn plan(&mut self, actor: ActorId, footprint: Footprint) -> usize {
        let key = (actor, footprint);
        if let Some(known) = self.plan_ids.get(&key) {
            return *known;
        }
        let Footprint {
            reads,
            adds,
            writes,
        } = &key.1;
        let mut plan = Plan {
            uses: Vec::new(),
            actors: Vec::new(),
        };
        // A write is last, since it clears what the same step has read or added.
        for (resources, how) in [(reads, Use::Read), (adds, Use::Add), (writes, Use::Write)] {
            for &resource in resources {
                match resource {
                    Resource::Actor(moved) => plan.actors.push(moved),
                    _ => plan.uses.push(self.slot(resource, how, actor)),
                }
            }
        }
        self.plans.push(plan);
        self.plan_ids.insert(key, self.plans.len() - 1);
        self.plans.len() - 1
    }

    fn slot(&mut self, resource: Resource, how: Use, actor: ActorId) -> (usize, Use, usize) {
        let index = *self.resource_ids.entry(resource).or_insert_with(|| {
            self.resources.push(Vec::new());
            self.resources.len() - 1
        });
        let user = Some(actor).filter(|_| how != Use::Write);
        let slots = &mut self.resources[index];
        let known = slots
            .iter()
            .find(|(own, whose, _)| *own == how && *whose == user);
        let slot = known.map(|(.., slot)| *slot).unwrap_or_else(|| {
            slots.push((how, user, self.slots));
            self.slots += 1;
            self.slots - 1
        });
        (index, how, slot)
    }

    /// Each actor's latest step after this event.
    pub fn frontier_after(&self, state: &State, id: EventId) -> Vec<EventId> {
        let mut frontier = state.frontier.clone();
        for actor in &self.plans[self.events[id as usize - 1].plan].actors {
            frontier.resize(frontier.len().max(actor.index() + 1), 0);
            frontier[actor.index()] = id;
        }
        frontier
    }

    /// Whether `next` can be made after this event, which has moved its actor.
    pub fn enables(&self, id: EventId, next: Move) -> bool {
        self.events[id as usize - 1].enabled.contains(&next)
    }

    pub fn apply(&self, state: &State, id: EventId) -> State {
        let event = &self.events[id as usize - 1];
        let plan = &self.plans[event.plan];
        let mut slots = state.slots.clone();
        slots.resize(self.slots, 0);
        for &(resource, how, slot) in &plan.uses {
            if how == Use::Write {
                for &(_, _, earlier) in &self.resources[resource] {
                    slots[earlier] = 0;
                }
            }
            slots[slot] = id;
        }
        let mut enabled = state.enabled.clone();
        enabled.retain(|next| !plan.actors.contains(&next.lane.actor));
        enabled.extend(&event.enabled);
        enabled.sort_unstable();
        State {
            frontier: self.frontier_after(state, id),
            enabled,
            slots,
        }
    }
}
