//! The search, against the model server.

use std::collections::BTreeMap;

use super::step::usual_choice;
use super::toy::Op::{self, Begin, Commit, Lock, Read, Write};
use super::toy::{Toy, random_program};
use super::*;
use crate::ids::ActorId;
use crate::injection::{Injected, Injection, Moment};

/// The number of runs, and the preemptions of the first run with each outcome.
fn explore(programs: &[Vec<Op>], reduce: bool) -> (u64, BTreeMap<String, u32>) {
    let mut search = Search::new(Trust::new(reduce), 0);
    let mut runs = 0;
    let mut found = BTreeMap::new();
    while let Some(schedule) = search.next(usize::MAX) {
        let mut toy = Toy::new(programs);
        let mut steps = Vec::<Step>::new();
        while let enabled @ [_, ..] = &toy.enabled()[..] {
            let lane = schedule
                .moves
                .get(steps.len())
                .map(|planned| planned.lane)
                .unwrap_or_else(|| usual_choice(steps.last().map(|step| step.lane), enabled));
            let mut footprint = Footprint::default();
            toy.step(lane.actor.index(), &mut footprint);
            steps.push(Step {
                footprint,
                ..Step::new(lane, enabled.into(), Fnv::default())
            });
        }
        assert_eq!(preemptions(&steps) as u32, schedule.preemptions);
        assert!(
            matches!(search.learn(&steps, &Tables::default()), Ok(Course::Kept)),
            "{programs:?}"
        );
        found.entry(toy.outcome()).or_insert(schedule.preemptions);
        runs += 1;
    }
    (runs, found)
}

#[test]
fn the_numbers_of_runs() {
    let locked = vec![Begin, Lock(0), Write(0), Commit];
    let unlocked = vec![Begin, Read(0), Write(0), Commit];
    let runs =
        |program: &Vec<Op>, actors, reduce| explore(&vec![program.clone(); actors], reduce).0;
    assert_eq!(
        [
            runs(&locked, 2, false),
            runs(&locked, 3, false),
            runs(&unlocked, 2, false)
        ],
        [24, 2070, 50]
    );
    assert_eq!(
        [2, 3, 4].map(|actors| runs(&locked, actors, true)),
        [6, 72, 1320]
    );
    assert_eq!([2, 3].map(|actors| runs(&unlocked, actors, true)), [6, 96]);
}

#[test]
fn every_outcome_is_found_at_its_fewest_preemptions() {
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (actors, longest) = if seed % 10 == 0 { (3, 1) } else { (2, 3) };
        let programs: Vec<_> = (0..actors)
            .map(|_| random_program(&mut random, longest))
            .collect();
        let mut expected = BTreeMap::new();
        Toy::new(&programs).brute_force(None, 0, &mut expected);
        assert_eq!(explore(&programs, true).1, expected, "{programs:?}");
    }
}

fn step(actor: usize, slot: usize, sql: &str) -> Step {
    let shape = crate::sql::shape(sql, crate::sql::tests::DOLLARS).with("alice");
    Step::new(
        Lane {
            actor: ActorId::new(actor),
            slot,
        },
        Vec::new(),
        shape,
    )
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
    let token: Token = stored.parse().unwrap();
    assert_eq!(token.to_string(), stored);
    assert!(token.is_for("a::b") && !token.is_for("a::c"));
    assert_eq!(
        (token.fit(&steps), token.fit(&steps[..3])),
        (Fit::Yes, Fit::No)
    );
}

#[test]
fn a_stored_token_of_version_2_still_fits() {
    let inject = |kind, moment, task| {
        Manner::Inject(Injection {
            kind,
            moment,
            task: crate::ids::TaskId::new(task),
        })
    };
    let manners = [
        Manner::Plain,
        Manner::HoldAnswer,
        Manner::StopAfterRow(16),
        inject(Injected::Cancel, Moment::Wait(2), 1),
        inject(Injected::Crash, Moment::After, 0),
        inject(Injected::Disconnect, Moment::Before, 0),
        inject(Injected::Abort, Moment::Before, 0),
    ];
    let steps = manners.map(|manner| Step {
        manner,
        ..step(2, 0, "BEGIN")
    });
    let stored = "r2-a6030e480e48-a1a1_h_a1_r16_a1_cww1_a1_ka0_a1_db0_a1_xb0_";
    assert_eq!(Token::new("a::b", &steps).to_string(), stored);
    assert_eq!(stored.parse::<Token>().unwrap().fit(&steps), Fit::Yes);
}

#[test]
fn no_text_makes_the_token_parser_panic_or_grow() {
    let mut random = fastrand::Rng::with_seed(5);
    let pieces = [
        "a",
        "zz",
        "A",
        "0",
        "1",
        "7",
        "999999",
        "99999999999999999999",
        "-",
        "-s",
        "_",
        "a1_h_",
        "b2_r",
        "_cb",
        "é",
        "zzzzzzzzzzzzzzzz",
    ];
    let mut parsed = 0;
    for _ in 0..5000 {
        let schedule: String = (0..random.usize(..6))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        let start = random
            .choice(["r2-0123456789ab-", "r1-0123456789é-", "r1-", ""])
            .unwrap();
        if let Ok(token) = format!("{start}{schedule}").parse::<Token>() {
            assert!(token.moves.len() <= 1_000_000);
            if token.moves.len() < 1000 {
                assert_eq!(token.to_string().parse::<Token>().unwrap(), token);
                parsed += 1;
            }
        }
    }
    assert!(parsed > 100);
}
