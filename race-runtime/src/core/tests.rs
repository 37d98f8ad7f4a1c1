//! The core alone, on the model server.

use std::collections::BTreeMap;

use super::model::{Cast, Model};
use super::*;
use crate::search::toy::Op::{Begin, Commit, Lock, Read, Write};
use crate::search::toy::{Toy, random_program};
use crate::search::{Course, Manner, Search, Stage, Token, Trust, Windows};
use crate::timeline::Side;

/// The token and the outcome of each run that counts, with the preemptions that it took.
fn explore(cast: &Cast, reduce: bool, seed: u64) -> Vec<(Token, String, u32)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut search = Search::new(Trust::new(reduce), 0);
    let mut lessons = Lessons::default();
    let mut runs = Vec::new();
    while let Some(schedule) = search.next(usize::MAX) {
        let order = Order::Schedule {
            schedule: schedule.clone(),
            reduction: reduce.then(|| search.trust().ordinary.clone()),
        };
        let mut model = Model::new(cast, Scheduling::Follow(order), lessons, random.u64(..));
        // The model server leaves a deadlock as it is.
        let end = model.play();
        assert!(
            matches!(end, Next::Go | Next::Finished | Next::Fail(Problem::Stuck)),
            "{end:?} in {cast:?}"
        );
        let result = model.server.outcome();
        let outcome = model.conclude();
        lessons = outcome.lessons;
        if outcome.halt.is_some() {
            search = Search::new(Trust::new(reduce), 0);
            runs.clear();
            continue;
        }
        assert!(
            outcome.findings.doubts.is_empty() && outcome.trace.unreducible.is_none(),
            "{cast:?}"
        );
        assert!(
            matches!(
                search.learn(&outcome.trace.steps, &outcome.trace.ordinary),
                Ok(Course::Kept)
            ),
            "{cast:?}"
        );
        runs.push((
            Token::new("model", &outcome.trace.steps),
            result,
            schedule.preemptions,
        ));
    }
    runs
}

fn random_cast(seed: u64) -> Cast {
    let mut random = fastrand::Rng::with_seed(seed);
    let (actors, longest) = if seed.is_multiple_of(15) {
        (3, 1)
    } else {
        (2, 3)
    };
    let programs = (0..actors)
        .map(|_| random_program(&mut random, longest))
        .collect();
    Cast {
        programs,
        sleepers: (0..actors).map(|_| random.bool()).collect(),
    }
}

fn locked_pair() -> Cast {
    Cast {
        programs: vec![vec![Begin, Lock(0), Write(0), Commit]; 2],
        sleepers: vec![false; 2],
    }
}

#[test]
fn every_outcome_is_found_whatever_the_sleeps() {
    for seed in 0..45 {
        let cast = random_cast(seed);
        let mut expected = BTreeMap::new();
        Toy::new(&cast.programs).brute_force(None, 0, &mut expected);
        let mut found = BTreeMap::new();
        for (_, outcome, preemptions) in explore(&cast, true, seed) {
            found.entry(outcome).or_insert(preemptions);
        }
        assert_eq!(found, expected, "{cast:?}");
    }
}

#[test]
fn delays_change_no_run() {
    for seed in 1..12 {
        let cast = random_cast(seed);
        for reduce in [true, false] {
            assert_eq!(
                explore(&cast, reduce, 1),
                explore(&cast, reduce, 2),
                "{cast:?}"
            );
        }
    }
}

#[test]
fn a_token_gives_its_outcome_again() {
    let cast = Cast {
        programs: vec![vec![Begin, Read(0), Write(0), Commit]; 2],
        sleepers: vec![false; 2],
    };
    for (seed, (token, outcome, _)) in (0..).zip(explore(&cast, false, 0)) {
        let order = Order::Token {
            token,
            stopped_sql: None,
        };
        let mut model = Model::new(&cast, Scheduling::Follow(order), Lessons::default(), seed);
        assert_eq!(model.play(), Next::Finished);
        assert_eq!(model.server.outcome(), outcome);
    }
}

/// Each statement of each actor is a point twice: before it, and before its answer.
#[test]
fn each_window_stops_its_lane_at_its_point_and_lets_the_other_finish() {
    let cast = Cast {
        programs: vec![vec![Begin, Read(0), Commit], vec![Begin, Read(1), Commit]],
        sleepers: vec![false, true],
    };
    let run = |schedule, seed| {
        let order = Order::Schedule {
            schedule,
            reduction: None,
        };
        let mut model = Model::new(&cast, Scheduling::Follow(order), Lessons::default(), seed);
        assert_eq!(model.play(), Next::Finished);
        model.conclude().trace.steps
    };
    let mut windows = Windows::default();
    let mut steps = run(Default::default(), 0);
    let mut orders = Vec::new();
    loop {
        windows.note(&steps);
        let letter = |step: &crate::search::Step| match (step.manner, step.stage) {
            (Manner::HoldAnswer, _) => '(',
            (_, Stage::Answer) => ')',
            _ if step.lane.actor == ActorId::FIRST => 'a',
            _ => 'b',
        };
        orders.push(String::from_iter(steps.iter().map(letter)));
        let Some(schedule) = windows.next(&|_| false) else {
            break;
        };
        steps = run(schedule, orders.len() as u64);
    }
    let expected = "aaabbb bbbaaa abbbaa aabbba baaabb bbaaab \
                    (bbb)aa a(bbb)a aa(bbb) (aaa)bb b(aaa)b bb(aaa)";
    assert_eq!(orders.join(" "), expected);
}

#[test]
fn a_pause_holds_its_statement_on_its_side_until_it_is_resumed() {
    let cast = locked_pair();
    for seed in 0..50 {
        for (side, executed) in [(Side::Before, 2), (Side::After, 3)] {
            let mut model = Model::new(&cast, Scheduling::Free, Lessons::default(), seed);
            let pause = model.pause(0, side, "UPDATE apples");
            assert_eq!(model.play(), Next::Fail(Problem::Stuck));
            assert_eq!(model.server.actors[0].at, executed);
            model.tell(Event::PauseResumed { pause });
            assert_eq!(model.play(), Next::Finished);
        }
    }
}

#[test]
fn a_pause_that_nothing_reaches_fails_the_run() {
    let cast = locked_pair();
    let mut model = Model::new(&cast, Scheduling::Free, Lessons::default(), 0);
    let pause = model.pause(1, Side::Before, "DELETE");
    assert_eq!(model.play(), Next::Fail(Problem::PauseNotReached(pause)));
}

#[test]
fn an_event_with_no_rule_conflicts_with_everything() {
    assert_eq!(Conflict::of(&Event::GaveUp), Some(Conflict::Unknown));
}
