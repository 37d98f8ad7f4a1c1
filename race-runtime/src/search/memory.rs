//! Steps that have been run, each remembered under the latest earlier steps that it conflicts with.
//!
//! Those are its *past*. A state has a *slot* for each resource's latest writer, and for each
//! actor's latest read of it and addition to it. An event stands for all that came before it, so
//! two steps with the same past do the same.
//!
//! A step conflicts with all the steps of its own actor, unless it is *split* from them: the actor
//! has another lane that could go, and the step changes no lane but its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::footprint::{Footprint, Resource};
use super::parking::Fact;
use super::{Answers, Lane, Move, Step, Trust};
use crate::ids::ActorId;

type Map<K, V> = std::collections::HashMap<K, V, FixedState>;

/// 0 is "nothing yet".
pub(super) type EventId = u32;

/// Stands for a set of events: the XOR of a random number for each.
pub(super) type Key = u128;

/// A point in a run. Orders that differ only in steps that do not conflict reach the same one.
#[derive(Clone, Default)]
pub(super) struct State {
    pub key: Key,
    pub enabled: Vec<Move>,
    /// Each actor's latest step that is not split, and each of its lanes' latest split step since.
    latest: Vec<EventId>,
    split: Vec<(Lane, EventId)>,
    slots: Vec<EventId>,
}

/// What a move is known to do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prediction {
    Goes(EventId),
    /// On this table.
    Parks(u64),
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Add,
    Write,
}

/// Whose slot it is: a split step's lane, or else its actor. A writer's is anybody's.
type User = Option<(ActorId, Option<Lane>)>;

/// The slots of one resource.
type Slots = Vec<(Use, User, usize)>;

/// One actor's footprint, in terms of slots.
struct Plan {
    /// Each resource by its index, with how it is used and the slot that this fills.
    uses: Vec<(usize, Use, usize)>,
    /// Those with all of whose steps it conflicts.
    actors: Vec<ActorId>,
    split: Option<Lane>,
}

struct Event {
    key: Key,
    plan: usize,
    /// The moves that could be made after it, of the lanes that it moved.
    enabled: Vec<Move>,
    /// 0 without reduction.
    signature: u64,
    has_sole_lock: bool,
    answers: Arc<Answers>,
}

/// What a move with one footprint has done, by its past. More than one outcome means that something
/// else chose.
struct Candidate {
    made: Move,
    plan: usize,
    outcomes: BTreeMap<Vec<EventId>, Vec<Prediction>>,
}

pub(super) struct Memory {
    pub trust: Trust,
    events: Vec<Event>,
    plans: Vec<Plan>,
    plan_ids: Map<(ActorId, Option<Lane>, Footprint), usize>,
    resource_ids: Map<Resource, usize>,
    resources: Vec<Slots>,
    slots: usize,
    /// By the latest step of the lane that moves.
    candidates: Vec<Vec<Candidate>>,
    keys: fastrand::Rng,
}

impl State {
    fn latest_of_actor(&self, actor: ActorId) -> EventId {
        self.latest.get(actor.index()).copied().unwrap_or(0)
    }

    fn latest_of(&self, lane: Lane) -> EventId {
        let split = self.split.iter().find(|(own, _)| *own == lane);
        split.map_or(self.latest_of_actor(lane.actor), |(_, event)| *event)
    }

    /// Whether the lane's actor has another lane that could go.
    fn has_sibling(&self, lane: Lane) -> bool {
        let mut lanes = self.enabled.iter().map(|next| next.lane);
        lanes.any(|other| other.actor == lane.actor && other != lane)
    }
}

impl Use {
    fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }
}

impl Plan {
    fn moves(&self, lane: Lane) -> bool {
        self.split == Some(lane) || self.actors.contains(&lane.actor)
    }
}

impl Memory {
    pub fn new(trust: Trust) -> Self {
        Self {
            trust,
            events: Vec::new(),
            plans: Vec::new(),
            plan_ids: Map::default(),
            resource_ids: Map::default(),
            resources: Vec::new(),
            slots: 0,
            candidates: vec![Vec::new()],
            keys: fastrand::Rng::with_seed(0),
        }
    }

    pub fn has_split_lanes(&self) -> bool {
        self.plans.iter().any(|plan| plan.split.is_some())
    }

    fn event(&self, id: EventId) -> &Event {
        &self.events[id as usize - 1]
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
            past.push(state.latest_of_actor(actor));
        }
        for &(lane, event) in &state.split {
            if plan.actors.contains(&lane.actor) {
                past.push(event);
            }
        }
        if let Some(lane) = plan.split {
            past.push(state.latest_of(lane));
        }
        past.sort_unstable();
        past.dedup();
        past
    }

    /// What `next` would do from here, if it has been made with the same past. What it was first
    /// seen to do counts.
    pub fn predict(&self, state: &State, next: Move) -> Option<Prediction> {
        let mut earliest = None;
        for candidate in &self.candidates[state.latest_of(next.lane) as usize] {
            let is_split = self.plans[candidate.plan].split.is_some();
            if candidate.made != next || is_split && !state.has_sibling(next.lane) {
                continue;
            }
            let known = candidate.outcomes.get(&self.past(state, candidate.plan));
            for &outcome in known.into_iter().flatten() {
                match outcome {
                    Prediction::Parks(table) if self.trust.ordinary.contains(table) => {}
                    Prediction::Parks(_) => return Some(outcome),
                    Prediction::Goes(id) => earliest = Some(id.min(earliest.unwrap_or(id))),
                }
            }
        }
        earliest.map(Prediction::Goes)
    }

    pub fn answers(&self, id: EventId) -> Arc<Answers> {
        self.event(id).answers.clone()
    }

    pub fn has_sole_lock(&self, id: EventId) -> bool {
        self.event(id).has_sole_lock
    }

    /// Remembers a real step.
    pub fn record(&mut self, state: &State, fact: &Fact) -> EventId {
        let lane = fact.made.lane;
        let (mut footprint, signature) = if !self.trust.reduces {
            (Footprint::everything(), 0)
        } else if self.trust.suspects.contains(&lane.actor) {
            // That orders it even against a BEGIN, whose footprint is empty.
            let actors = state.enabled.iter().map(|next| next.lane.actor);
            let mut footprint = Footprint::everything();
            footprint.writes.extend(actors.map(Resource::Actor));
            (footprint, 0)
        } else {
            (fact.footprint.clone(), fact.signature)
        };
        let options = fact.options.as_deref().unwrap_or_default();
        let changed = state
            .enabled
            .iter()
            .chain(options)
            .filter(|next| state.enabled.contains(next) != options.contains(next));
        let moved = changed.filter(|next| next.lane != lane);
        footprint
            .writes
            .extend(moved.map(|next| Resource::Actor(next.lane.actor)));
        let plan = self.plan(state, lane, footprint);
        let mut enabled = options.to_vec();
        enabled.retain(|next| self.plans[plan].moves(next.lane));

        let id = self.events.len() as EventId + 1;
        let known = self.outcomes(state, fact.made, plan).clone();
        for outcome in known {
            if let Prediction::Goes(known) = outcome
                && self.event(known).enabled == enabled
                && self.event(known).signature == signature
            {
                return known;
            }
        }
        self.outcomes(state, fact.made, plan)
            .push(Prediction::Goes(id));
        self.events.push(Event {
            key: self.keys.u128(..),
            plan,
            enabled,
            signature,
            has_sole_lock: fact.has_sole_lock,
            answers: fact.answers.clone(),
        });
        self.candidates.push(Vec::new());
        id
    }

    /// Remembers that the statement of `step` cannot go from here.
    pub fn record_parked(&mut self, state: &State, step: &Step, table: u64) {
        let plan = self.plan(state, step.lane, step.footprint.clone());
        let outcomes = self.outcomes(state, step.made(), plan);
        if !outcomes.contains(&Prediction::Parks(table)) {
            outcomes.push(Prediction::Parks(table));
        }
    }

    fn outcomes(&mut self, state: &State, made: Move, plan: usize) -> &mut Vec<Prediction> {
        let past = self.past(state, plan);
        let candidates = &mut self.candidates[state.latest_of(made.lane) as usize];
        let is_same = |known: &Candidate| known.made == made && known.plan == plan;
        let at = candidates.iter().position(is_same).unwrap_or_else(|| {
            candidates.push(Candidate {
                made,
                plan,
                outcomes: BTreeMap::new(),
            });
            candidates.len() - 1
        });
        candidates[at].outcomes.entry(past).or_default()
    }

    fn plan(&mut self, state: &State, lane: Lane, mut footprint: Footprint) -> usize {
        let own = Resource::Actor(lane.actor);
        let is_split = self.trust.splits_lanes
            && state.has_sibling(lane)
            && !footprint.is_everything()
            && !footprint.writes.contains(&own);
        if !is_split {
            footprint.writes.insert(own);
        }
        let split = is_split.then_some(lane);
        let key = (lane.actor, split, footprint);
        if let Some(known) = self.plan_ids.get(&key) {
            return *known;
        }
        let Footprint {
            reads,
            adds,
            writes,
        } = &key.2;
        let mut plan = Plan {
            uses: Vec::new(),
            actors: Vec::new(),
            split,
        };
        // A write is last, since it clears what the same step has read or added.
        for (resources, how) in [(reads, Use::Read), (adds, Use::Add), (writes, Use::Write)] {
            let user = Some((lane.actor, split)).filter(|_| how != Use::Write);
            for &resource in resources {
                match resource {
                    Resource::Actor(moved) => plan.actors.push(moved),
                    _ => plan.uses.push(self.slot(resource, how, user)),
                }
            }
        }
        self.plans.push(plan);
        self.plan_ids.insert(key, self.plans.len() - 1);
        self.plans.len() - 1
    }

    fn slot(&mut self, resource: Resource, how: Use, user: User) -> (usize, Use, usize) {
        let index = *self.resource_ids.entry(resource).or_insert_with(|| {
            self.resources.push(Vec::new());
            self.resources.len() - 1
        });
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

    /// That of the state after this event.
    pub fn key_after(&self, state: &State, id: EventId) -> Key {
        state.key ^ self.event(id).key
    }

    /// Whether `next` can be made after this event, which has moved its lane.
    pub fn enables(&self, id: EventId, next: Move) -> bool {
        self.event(id).enabled.contains(&next)
    }

    pub fn apply(&self, state: &State, id: EventId) -> State {
        let event = self.event(id);
        let plan = &self.plans[event.plan];
        let mut after = state.clone();
        after.key ^= event.key;
        after.slots.resize(self.slots, 0);
        for &(resource, how, slot) in &plan.uses {
            if how == Use::Write {
                for &(_, _, earlier) in &self.resources[resource] {
                    after.slots[earlier] = 0;
                }
            }
            after.slots[slot] = id;
        }
        for actor in &plan.actors {
            if after.latest.len() <= actor.index() {
                after.latest.resize(actor.index() + 1, 0);
            }
            after.latest[actor.index()] = id;
        }
        after.split.retain(|(lane, _)| !plan.moves(*lane));
        if let Some(lane) = plan.split {
            after.split.push((lane, id));
        }
        after.enabled.retain(|next| !plan.moves(next.lane));
        after.enabled.extend(&event.enabled);
        after.enabled.sort_unstable();
        after
    }
}
