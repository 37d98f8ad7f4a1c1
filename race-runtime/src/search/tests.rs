//! The search, against a toy server with a few tables of one row each.

use std::collections::BTreeMap;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Begin,
    Read(u64),
    Lock(u64),
    Write(u64),
    Commit,
}
use Op::*;

#[derive(Clone, Default)]
struct Actor {
    at: usize,
    seen: Vec<u64>,
    read: Vec<u64>,
    locked: Vec<u64>,
    written: BTreeMap<u64, u64>,
}

#[derive(Clone)]
struct Toy<'a> {
    programs: &'a [Vec<Op>],
    actors: Vec<Actor>,
    rows: BTreeMap<u64, u64>,
    /// The blocked actors, first come first served.
    queue: Vec<usize>,
}

impl<'a> Toy<'a> {
    fn new(programs: &'a [Vec<Op>]) -> Self {
        Self { programs, actors: vec![Actor::default(); programs.len()], rows: BTreeMap::new(), queue: Vec::new() }
    }

    fn enabled(&self) -> Vec<Lane> {
        let can_go =
            |actor: &usize| self.actors[*actor].at < self.programs[*actor].len() && !self.queue.contains(actor);
        (0..self.actors.len()).filter(can_go).map(|actor| Lane { actor: ActorId::new(actor), slot: 0 }).collect()
    }

    fn is_free(&self, id: usize) -> bool {
        let (Lock(table) | Write(table)) = self.programs[id][self.actors[id].at] else { return true };
        self.actors.iter().enumerate().all(|(other, actor)| other == id || !actor.locked.contains(&table))
    }

    fn step(&mut self, id: usize, footprint: &mut Footprint) {
        let (op, is_free) = (self.programs[id][self.actors[id].at], self.is_free(id));
        let actor = &mut self.actors[id];
        actor.at += usize::from(is_free);
        match op {
            Begin => {}
            Lock(table) | Write(table) if !is_free => {
                footprint.statement(&actor.read, &[&actor.locked[..], &[table]].concat());
                footprint.waits(ActorId::new(id));
                self.queue.push(id);
            }
            Read(table) | Lock(table) | Write(table) => {
                if op == Read(table) { &mut actor.read } else { &mut actor.locked }.push(table);
                footprint.statement(&actor.read, &actor.locked);
                match op {
                    Write(_) => _ = actor.written.insert(table, actor.seen.last().unwrap_or(&0) * 7 + id as u64 + 1),
                    _ => actor.seen.push(*actor.written.get(&table).or(self.rows.get(&table)).unwrap_or(&0)),
                }
            }
            Commit => {
                footprint.release(&std::mem::take(&mut actor.locked), &Vec::from_iter(actor.written.keys().copied()));
                self.rows.append(&mut actor.written);
                while let Some(at) = self.queue.iter().position(|waiter| self.is_free(*waiter)) {
                    let waiter = self.queue.remove(at);
                    footprint.waits(ActorId::new(waiter));
                    self.step(waiter, footprint);
                }
            }
        }
    }

    fn outcome(&self) -> String {
        format!("{:?} {:?}", self.actors.iter().map(|actor| (actor.at, &actor.seen)).collect::<Vec<_>>(), self.rows)
    }

    /// The fewest preemptions for each outcome, by trying every order.
    fn brute_force(&self, last: Option<Lane>, cost: u32, found: &mut BTreeMap<String, u32>) {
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

/// The number of runs, and the preemptions of the first run with each outcome.
fn explore(programs: &[Vec<Op>], reduce: bool) -> (u64, BTreeMap<String, u32>) {
    let (mut search, mut runs, mut found) = (Search::new(reduce), 0, BTreeMap::new());
    while let Some(schedule) = search.next(usize::MAX) {
        let (mut toy, mut steps) = (Toy::new(programs), Vec::<Step>::new());
        while let enabled @ [_, ..] = &toy.enabled()[..] {
            let lane = schedule
                .lanes
                .get(steps.len())
                .copied()
                .unwrap_or_else(|| usual_choice(steps.last().map(|step| step.lane), enabled));
            let mut footprint = Footprint::default();
            toy.step(lane.actor.index(), &mut footprint);
            steps.push(Step { footprint, ..Step::new(lane, enabled.into(), Fnv::default()) });
        }
        assert_eq!(preemptions(&steps) as u32, schedule.preemptions);
        assert!(matches!(search.learn(&steps), Ok(Course::Kept)), "{programs:?}");
        found.entry(toy.outcome()).or_insert(schedule.preemptions);
        runs += 1;
    }
    (runs, found)
}

#[test]
fn the_numbers_of_runs() {
    let (locked, unlocked) = (vec![Begin, Lock(0), Write(0), Commit], vec![Begin, Read(0), Write(0), Commit]);
    let runs = |program: &Vec<Op>, actors, reduce| explore(&vec![program.clone(); actors], reduce).0;
    assert_eq!([runs(&locked, 2, false), runs(&locked, 3, false), runs(&unlocked, 2, false)], [24, 2070, 50]);
    assert_eq!([2, 3, 4].map(|actors| runs(&locked, actors, true)), [6, 72, 1320]);
    assert_eq!([2, 3].map(|actors| runs(&unlocked, actors, true)), [6, 96]);
}

#[test]
fn every_outcome_is_found_at_its_fewest_preemptions() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (actors, longest) = if seed % 10 == 0 { (3, 1) } else { (2, 3) };
        let mut program = || {
            let ops: Vec<_> = (0..random.usize(1..=longest))
                .map(|_| [Read, Lock, Write][random.usize(..3)](random.u64(..3)))
                .collect();
            [vec![Begin], ops, vec![Commit]].concat()
        };
        let (programs, mut expected): (Vec<_>, _) = ((0..actors).map(|_| program()).collect(), BTreeMap::new());
        Toy::new(&programs).brute_force(None, 0, &mut expected);
        assert_eq!(explore(&programs, true).1, expected, "{programs:?}");
    }
}

fn step(actor: usize, slot: usize, sql: &str) -> Step {
    let shape = crate::sql::shape(sql, crate::sql::tests::DOLLARS).with("alice");
    Step::new(Lane { actor: ActorId::new(actor), slot }, Vec::new(), shape)
}

/// Users keep tokens, so this text must fit these steps in every later version.
#[test]
fn a_stored_token_of_version_1_still_fits() {
    let steps = [
        step(2, 0, "BEGIN"),
        step(2, 0, "SELECT n FROM t1 WHERE id = -5"),
        step(3, 1, "UPDATE t SET n = $1"),
        step(30, 0, "COMMIT"),
    ];
    let stored = "r1-a603ef08ef08-a2bA1ac1";
    assert_eq!(Token::new("a::b", &steps).to_string(), stored);
    let token: Token = stored.parse().unwrap();
    assert!(token.is_for("a::b") && !token.is_for("a::c"));
    assert_eq!((token.fit(&steps), token.fit(&steps[..3])), (Fit::Yes, Fit::No));
}

#[test]
fn no_text_makes_the_token_parser_panic_or_grow() {
    let mut random = fastrand::Rng::with_seed(5);
    let pieces = ["a", "zz", "A", "0", "1", "7", "999999", "99999999999999999999", "-", "-s", "é", "zzzzzzzzzzzzzzzz"];
    let mut parsed = 0;
    for _ in 0..5000 {
        let schedule: String = (0..random.usize(..6)).map(|_| random.choice(pieces).unwrap()).collect();
        let start = random.choice(["r1-0123456789ab-", "r1-0123456789é-", "r1-", ""]).unwrap();
        if let Ok(token) = format!("{start}{schedule}").parse::<Token>() {
            assert!(token.lanes.len() <= 1_000_000);
            if token.lanes.len() < 1000 {
                assert_eq!(token.to_string().parse::<Token>().unwrap(), token);
                parsed += 1;
            }
        }
    }
    assert!(parsed > 100);
}
