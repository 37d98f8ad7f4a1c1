//! Steps that have been run, each remembered under the latest earlier steps that it conflicts with.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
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
    /// Each resource's latest writer, and each actor's latest read since.
    uses: BTreeMap<Resource, (EventId, Vec<(ActorId, EventId)>)>,
}

struct Event {
    actor: ActorId,
    footprint: usize,
    /// The moves that could be made after it, of the actors that it moved.
    enabled: Vec<Move>,
    /// Under reduction: which statement it was, whose statements it ended, and how.
    signature: u64,
    answers: Arc<Answers>,
}

pub(super) struct Memory {
    trust: Trust,
    events: Vec<Event>,
    footprints: Vec<Rc<Footprint>>,
    footprint_ids: HashMap<Rc<Footprint>, usize>,
    /// The footprints that a move has had, by its actor's step before.
    candidates: HashMap<(Move, EventId), Vec<usize>>,
    /// The outcomes of a step, by its footprint and its past. More than one means that something
    /// else chose.
    outcomes: HashMap<(Move, usize, Vec<EventId>), Vec<EventId>>,
}

impl State {
    fn latest(&self, actor: ActorId) -> EventId {
        self.frontier.get(actor.index()).copied().unwrap_or(0)
    }

    fn past(&self, footprint: &Footprint) -> Vec<EventId> {
        let mut past = Vec::new();
        past.extend(
            footprint
                .reads
                .iter()
                .filter_map(|resource| self.uses.get(resource))
                .map(|(writer, _)| *writer),
        );
        for resource in &footprint.writes {
            match (resource, self.uses.get(resource)) {
                (Resource::Actor(actor), _) => past.push(self.latest(*actor)),
                (_, Some((writer, readers))) => {
                    past.extend(readers.iter().map(|(_, reader)| *reader).chain([*writer]))
                }
                _ => {}
            }
        }
        past.retain(|event| *event != 0);
        past.sort_unstable();
        past.dedup();
        past
    }
}

impl Memory {
    pub fn new(trust: Trust) -> Self {
        let (footprint_ids, candidates, outcomes) = Default::default();
        Self {
            trust,
            events: Vec::new(),
            footprints: Vec::new(),
            footprint_ids,
            candidates,
            outcomes,
        }
    }

    pub fn reduces(&self) -> bool {
        self.trust != Trust::Nothing
    }

    /// The step that `next` would be from here, if one with the same past has been run.
    pub fn predict(&self, state: &State, next: Move) -> Option<EventId> {
        let candidates = self
            .candidates
            .get(&(next, state.latest(next.lane.actor)))?;
        let known = |id: &usize| {
            self.outcomes
                .get(&(next, *id, state.past(&self.footprints[*id])))?
                .first()
                .copied()
        };
        candidates.iter().filter_map(known).min()
    }

    pub fn answers(&self, id: EventId) -> Arc<Answers> {
        self.events[id as usize - 1].answers.clone()
    }

    /// Remembers a real step, after which the moves `enabled` could be made.
    pub fn record(&mut self, state: &State, step: &Step, enabled: &[Move]) -> EventId {
        let (mut footprint, signature) = match &self.trust {
            Trust::Nothing => (Footprint::everything(), 0),
            Trust::AllBut(suspects) if suspects.contains(&step.lane.actor) => {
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
        footprint.writes.extend(
            changed
                .chain([&step.made()])
                .map(|next| Resource::Actor(next.lane.actor)),
        );
        let enabled: Vec<_> = enabled
            .iter()
            .filter(|next| footprint.writes.contains(&Resource::Actor(next.lane.actor)))
            .copied()
            .collect();
        let past = state.past(&footprint);
        let footprint = *self
            .footprint_ids
            .entry(Rc::new(footprint))
            .or_insert_with_key(|new| {
                self.footprints.push(new.clone());
                self.footprints.len() - 1
            });
        let candidates = self
            .candidates
            .entry((step.made(), state.latest(step.lane.actor)))
            .or_default();
        if !candidates.contains(&footprint) {
            candidates.push(footprint);
        }
        let outcomes = self
            .outcomes
            .entry((step.made(), footprint, past))
            .or_default();
        let is_same = |id: &&EventId| {
            let known = &self.events[**id as usize - 1];
            known.enabled == enabled && known.signature == signature
        };
        if let Some(known) = outcomes.iter().find(is_same) {
            return *known;
        }
        self.events.push(Event {
            actor: step.lane.actor,
            footprint,
            enabled,
            signature,
            answers: step.answers.clone(),
        });
        outcomes.push(self.events.len() as EventId);
        self.events.len() as EventId
    }

    pub fn apply(&self, state: &State, id: EventId) -> State {
        let event = &self.events[id as usize - 1];
        let mut state = state.clone();
        let footprint = &self.footprints[event.footprint];
        for resource in &footprint.reads {
            let (_, readers) = state.uses.entry(*resource).or_default();
            readers.retain(|(actor, _)| *actor != event.actor);
            readers.push((event.actor, id));
        }
        for resource in &footprint.writes {
            if let Resource::Actor(actor) = *resource {
                state
                    .frontier
                    .resize(state.frontier.len().max(actor.index() + 1), 0);
                state.frontier[actor.index()] = id;
                state.enabled.retain(|next| next.lane.actor != actor);
            } else {
                state.uses.insert(*resource, (id, Vec::new()));
            }
        }
        state.enabled.extend(&event.enabled);
        state.enabled.sort_unstable();
        state
    }
}
