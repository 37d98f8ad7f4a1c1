//! A model server with a few tables of one row each, for the tests of the search and the core.

use std::collections::BTreeMap;

use super::{Footprint, Lane, Target, Touched};
use crate::ids::ActorId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Op {
    Begin,
    Read(u64),
    Lock(u64),
    Write(u64),
    Commit,
}
use Op::*;

impl Op {
    pub fn touched(self) -> Touched {
        let mut touched = Touched::default();
        match self {
            Begin | Commit => false,
            Read(table) => touched.read.insert(target(table)),
            Lock(table) => touched.locked.insert(target(table)),
            Write(table) => touched.written.insert(target(table)),
        };
        touched
    }
}

/// The model's tables are two rows of one table, and all of another.
fn target(table: u64) -> Target {
    Target {
        table: 1 + table / 2,
        row: (table < 2).then(|| super::RowKey::sole(table)),
    }
}

#[derive(Clone, Default)]
pub(crate) struct Actor {
    pub at: usize,
    seen: Vec<u64>,
    touched: Touched,
    written: BTreeMap<u64, u64>,
}

impl Actor {
    pub fn has_locked(&self, table: u64) -> bool {
        self.touched.locks().any(|own| own == target(table))
    }
}

#[derive(Clone)]
pub(crate) struct Toy<'a> {
    pub programs: &'a [Vec<Op>],
    pub actors: Vec<Actor>,
    rows: BTreeMap<u64, u64>,
    /// The blocked actors, first come first served.
    pub queue: Vec<usize>,
}

impl<'a> Toy<'a> {
    pub fn new(programs: &'a [Vec<Op>]) -> Self {
        Self {
            programs,
            actors: vec![Actor::default(); programs.len()],
            rows: BTreeMap::new(),
            queue: Vec::new(),
        }
    }

    pub fn enabled(&self) -> Vec<Lane> {
        let can_go = |actor: &usize| {
            self.actors[*actor].at < self.programs[*actor].len() && !self.queue.contains(actor)
        };
        (0..self.actors.len())
            .filter(can_go)
            .map(|actor| Lane {
                actor: ActorId::new(actor),
                slot: 0,
            })
            .collect()
    }

    pub fn is_free(&self, id: usize) -> bool {
        let (Lock(table) | Write(table)) = self.programs[id][self.actors[id].at] else {
            return true;
        };
        self.actors
            .iter()
            .enumerate()
            .all(|(other, actor)| other == id || !actor.has_locked(table))
    }

    pub fn step(&mut self, id: usize, footprint: &mut Footprint) {
        let op = self.programs[id][self.actors[id].at];
        let is_free = self.is_free(id);
        let actor = &mut self.actors[id];
        actor.at += usize::from(is_free);
        if op != Begin && op != Commit {
            footprint.statement(&op.touched());
        }
        match op {
            Begin => {}
            _ if !is_free => {
                footprint.waits(ActorId::new(id));
                self.queue.push(id);
            }
            Read(table) | Lock(table) => {
                let value = actor.written.get(&table).or(self.rows.get(&table));
                actor.seen.push(value.copied().unwrap_or(0));
            }
            Write(table) => {
                let value = actor.seen.last().unwrap_or(&0) * 7 + id as u64 + 1;
                actor.written.insert(table, value);
            }
            Commit => {
                footprint.end(&std::mem::take(&mut actor.touched));
                self.rows.append(&mut actor.written);
                while let Some(at) = self.queue.iter().position(|waiter| self.is_free(*waiter)) {
                    let waiter = self.queue.remove(at);
                    footprint.waits(ActorId::new(waiter));
                    self.step(waiter, footprint);
                }
            }
        }
        if is_free {
            self.actors[id].touched.add_locks(&op.touched());
        }
    }

    pub fn outcome(&self) -> String {
        format!(
            "{:?} {:?}",
            self.actors
                .iter()
                .map(|actor| (actor.at, &actor.seen))
                .collect::<Vec<_>>(),
            self.rows
        )
    }

    /// The fewest preemptions for each outcome, by trying every order.
    pub fn brute_force(&self, last: Option<Lane>, cost: u32, found: &mut BTreeMap<String, u32>) {
        let enabled = self.enabled();
        if enabled.is_empty() {
            let fewest = found.entry(self.outcome()).or_insert(cost);
            *fewest = cost.min(*fewest);
        }
        for &lane in &enabled {
            let mut next = self.clone();
            next.step(lane.actor.index(), &mut Footprint::default());
            next.brute_force(
                Some(lane),
                cost + u32::from(last.is_some_and(|last| last != lane && enabled.contains(&last))),
                found,
            );
        }
    }
}

/// A transaction of up to `longest` statements.
pub(crate) fn random_program(random: &mut fastrand::Rng, longest: usize) -> Vec<Op> {
    let length = random.usize(1..=longest);
    let ops: Vec<_> = (0..length)
        .map(|_| [Read, Lock, Write][random.usize(..3)](random.u64(..3)))
        .collect();
    [vec![Begin], ops, vec![Commit]].concat()
}
