//! `pairs` explores each operation with each, and reports all that race.

use race_runtime::{Explore, Failure, Pairs, Summary, Test};

use super::*;

/// Only `careless` loses updates: its own, and those of `locked`.
fn operations(race: &Race<Db>) -> Pairs<Db> {
    race.pairs()
        .with("careless", async |db| withdraw(&db, READ_1, 10).await)
        .with("locked", async |db| withdraw(&db, LOCK_1, 20).await)
        .with("other", async |db| run(&db, ADD_2).await)
}

fn verdict(test: Test<Db>, allowed: &[(&str, &str)]) -> Result<Summary, Failure> {
    test.linearizable().try_run(async |race| {
        let allow = |pairs: Pairs<Db>, (a, b): &(&str, &str)| pairs.allow(a, b);
        allowed.iter().fold(operations(&race), allow).await;
    })
}

const RACES: [(&str, &str); 2] = [("careless", "careless"), ("careless", "locked")];

#[test]
fn one_report_has_every_pair_that_races_and_each_token_replays() {
    let failure = verdict(bank(), &[]).unwrap_err();
    assert_eq!(failure.racing_pairs(), RACES);
    let report = failure.to_string();
    assert_report!("pairs", report);
    let commands = report
        .lines()
        .filter_map(|line| line.strip_prefix("RACE_REPLAY="));
    let tokens: Vec<_> = commands
        .map(|rest| rest.split(' ').next().unwrap())
        .collect();
    assert_eq!((tokens.len(), failure.replay()), (2, Some(tokens[0])));
    fails_saying(
        verdict(bank().replay(tokens[1]), &[]),
        &["no serial order", "`locked`"],
    );
}

#[test]
fn a_known_race_is_allowed_until_it_is_gone() {
    let failure = verdict(bank(), &[("locked", "careless")]).unwrap_err();
    assert_eq!(failure.racing_pairs(), RACES[..1]);
    let summary = verdict(bank(), &RACES).unwrap().to_string();
    assert!(
        summary.contains("Explored 6 pairs") && summary.contains("but for the 2 allowed"),
        "{summary}"
    );
    let stale = verdict(bank(), &[RACES[0], RACES[1], ("other", "locked")]);
    fails_saying(
        stale,
        &[
            "no longer races: `locked` with `other`",
            "Remove the `allow`",
        ],
    );
}

#[test]
fn a_guard_must_be_needed_by_a_pair_that_is_not_allowed() {
    verdict(bank().guard("FOR UPDATE"), &RACES).unwrap();
    let verdict = bank()
        .linearizable()
        .guard("FOR UPDATE")
        .try_run(async |race| {
            race.sometimes("it runs", true);
            race.pairs()
                .with("look", async |db| number(&db, LOCK_1).await)
                .with("add", async |db| run(&db, ADD_1).await)
                .await;
        });
    fails_saying(verdict, &["does not need guard `FOR UPDATE`"]);
}

#[test]
fn under_plain_explore_the_assertions_judge_each_pair() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        operations(&race).await;
        assert_ne!(number(race.pool(), READ_1).await, 60, "too little is left");
    });
    let failure = verdict.unwrap_err();
    assert_eq!(failure.racing_pairs(), [("locked", "locked")]);
    assert!(failure.message().contains("too little is left"));
}

#[test]
fn a_pair_that_shares_nothing_costs_its_serial_orders_and_windows() {
    let summary = bank().linearizable().try_run(async |race| {
        let reads = async |db: Pool| [number(&db, READ_1).await, number(&db, READ_1).await];
        race.pairs().with("a", reads).with("b", reads).await;
    });
    assert_eq!(summary.unwrap().runs(), 3 * (2 + 2 * 3));
}

#[test]
fn a_pair_with_no_verdict_is_no_race_and_cannot_be_allowed() {
    let verdict = bank().linearizable().try_run(async |race| {
        let pairs = race.pairs().with("add", async |db| run(&db, ADD_1).await);
        pairs.with("idle", async |_| ()).allow("idle", "idle").await;
    });
    assert_eq!(verdict.as_ref().unwrap_err().racing_pairs(), []);
    fails_saying(
        verdict,
        &["2 of 3 pairs have no verdict", "nothing to reorder"],
    );
}

#[test]
fn a_list_that_makes_no_sense_is_refused() {
    let refused = |list: fn(&Race<Db>) -> Pairs<Db>, phrase| {
        fails_saying(
            bank()
                .linearizable()
                .try_run(async |race| list(&race).await),
            &[phrase],
        );
    };
    refused(|race| race.pairs(), "`pairs` has 0 operations");
    refused(
        |race| operations(race).with("other", async |_| ()),
        "two operations named `other`",
    );
    refused(
        |race| operations(race).allow("other", "typo"),
        "`typo`, which is no operation",
    );
    fails_saying(
        bank().try_run(async |race| operations(&race).await),
        &["Add `linearizable` or `explore`"],
    );
    let twice = bank().linearizable().try_run(async |race| {
        operations(&race).await;
        operations(&race).await;
    });
    fails_saying(twice, &["`pairs` is awaited twice"]);
}
