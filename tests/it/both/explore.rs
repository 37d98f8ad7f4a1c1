use race_runtime::{Explore, Summary, Test};

use super::*;

async fn crowd(race: &Race<Db>, actors: usize, statements: &[&str]) {
    let tasks: Vec<_> = (0..actors)
        .map(|n| script(race, &format!("actor {n}"), statements))
        .collect();
    futures::future::try_join_all(tasks).await.unwrap();
}

pub fn explore_all(test: Test<Db>, reduce: bool, actors: usize, statements: &[&str]) -> Summary {
    test.explore(Explore::all().reduce(reduce))
        .try_run(async |race| crowd(&race, actors, statements).await)
        .unwrap()
}

pub const LOCKED: &[&str] = &["BEGIN", LOCK_1, ADD_1, "COMMIT"];

#[test]
fn two_locked_actors_have_24_orders() {
    let summary = explore_all(bank(), false, 2, LOCKED);
    // Each of the 8 statements also has its answer held once.
    assert_eq!((summary.runs(), summary.is_exhaustive()), (24 + 8, true));
    assert_report!("coverage", summary.to_string());
}

#[test]
fn a_plain_begin_conflicts_with_nothing() {
    let summary = explore_all(bank(), true, 2, LOCKED);
    assert!(summary.runs() <= 16 && summary.is_exhaustive(), "{summary}");
}

#[test]
fn a_check_before_a_dropped_transactions_rollback_costs_no_reduction() {
    let runs = |reduce| {
        let summary = bank()
            .explore(Explore::all().reduce(reduce))
            .try_run(async |race| {
                never_overdrawn(race.clone(), LOCK_1).await;
                assert_eq!(number(race.pool(), READ_1).await, 30);
            });
        summary.unwrap().runs()
    };
    assert!(runs(true) + 10 < runs(false));
}

async fn never_overdrawn(race: Race<Db>, read: &'static str) {
    let [a, b] = ["alice", "bob"]
        .map(|name| race.spawn(name, async move |db| withdraw(&db, read, 70).await.unwrap()));
    assert!(a.await != b.await, "both withdrawals went through");
}

#[test]
fn finds_a_lost_update_and_replays_it() {
    let failure = bank()
        .explore(Explore::default())
        .try_run(async |race| never_overdrawn(race, READ_1).await)
        .unwrap_err();
    assert_report!("lost_update", failure.to_string());
    let token = failure.replay().unwrap();
    let again = bank()
        .replay(token)
        .try_run(async |race| never_overdrawn(race, READ_1).await)
        .unwrap_err();
    assert_eq!((again.runs(), again.replay()), (1, Some(token)));
    fails_saying(
        bank()
            .replay(token)
            .try_run(async |race| never_overdrawn(race, LOCK_1).await),
        &["no longer fits the code"],
    );
    fails_saying(
        bank().replay("r1-zzz").try_run(async |_| ()),
        &["is not a replay token"],
    );
    fails_saying(
        bank().replay("r3-0").try_run(async |_| ()),
        &["another version"],
    );
}

#[race_test(schema = BANK, explore, guards("FOR UPDATE"))]
async fn the_guard_is_missed_in_some_order(race: Race<Db>) {
    never_overdrawn(race, LOCK_1).await;
}

#[test]
fn the_bound_is_covered_whatever_the_budget() {
    let bounded = |n| bank().explore(Explore::default().preemptions(n).schedules(1));
    let summary = bounded(0)
        .try_run(async |race| never_overdrawn(race, READ_1).await)
        .unwrap();
    assert!(
        !summary.is_exhaustive() && summary.to_string().contains("up to 0 preemptions"),
        "{summary}"
    );
    fails_saying(
        bounded(1).try_run(async |race| never_overdrawn(race, READ_1).await),
        &["with 1 preemption"],
    );
}

#[test]
fn an_exploration_with_no_choice_fails() {
    let verdict = bank()
        .explore(Explore::default())
        .should_fail("")
        .try_run(async |race| {
            script(&race, "first", &[ADD_1]).await?;
            script(&race, "second", &[ADD_1]).await
        });
    fails_saying(verdict, &["nothing to reorder"]);
}

#[test]
fn a_search_that_is_too_large_stops_and_does_not_pass() {
    let verdict = bank()
        .explore(Explore::all())
        .try_run(async |race| crowd(&race, 11, &[READ_1]).await);
    fails_saying(
        verdict,
        &["the exploration is too large", "The limit is 1000000 runs"],
    );
}

#[test]
fn tasks_that_the_body_leaves_running_are_still_explored() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        race.spawn("reader", async |db| {
            assert_eq!(number(&db, READ_1).await, 100)
        });
        script(&race, "writer", &[ADD_1]);
    });
    fails_saying(verdict, &["`reader` panicked", "RACE_REPLAY=r2-"]);
}

#[test]
fn what_the_body_reads_between_two_tasks_is_not_reduced_away() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let _payer = script(&race, "payer", &["BEGIN", ADD_1, "COMMIT"]);
        script(
            &race,
            "logger",
            &["BEGIN", "INSERT INTO log VALUES (1)", "COMMIT"],
        )
        .await
        .unwrap();
        assert_eq!(number(race.pool(), READ_1).await, 101);
    });
    fails_saying(verdict, &["left: 100"]);
}

#[test]
fn repeated_writes_are_not_taken_for_polling() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let reader = race.spawn("reader", async |db| number(&db, READ_1).await);
        script(&race, "writer", &[ADD_1; 5]);
        assert_ne!(reader.await, 105);
    });
    fails_saying(verdict, &["the test panicked"]);
}

#[test]
fn a_sleep_that_ends_during_anothers_step_is_still_waited_for() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let payer = race.spawn("payer", async |db| {
            run(&db, READ_1).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            run(&db, ADD_1).await
        });
        let slow = format!(
            "{} FROM accounts WHERE id = 1",
            SLEEP
                .replace("60", "0.15")
                .replace("SELECT", "SELECT balance,")
        );
        assert_eq!(
            tokio::join!(
                payer,
                race.spawn("reader", async move |db| number(&db, &slow).await)
            )
            .1,
            100
        );
    });
    fails_saying(verdict, &["left: 101"]);
}

#[test]
fn work_that_outlives_its_task_is_waited_for() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let late = async |db: Pool| {
            tokio::time::sleep(Duration::from_millis(60)).await;
            run(&db, ADD_1).await
        };
        let payer = race.spawn("payer", async move |db| Some(tokio::spawn(late(db))));
        let reader = race.spawn("reader", async |db| number(&db, READ_1).await);
        payer.await.unwrap().await.unwrap();
        assert_eq!(reader.await, 100);
    });
    fails_saying(verdict, &["left: 101"]);
}

#[test]
fn either_task_of_one_actor_can_get_a_mutex_first() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let (server, mutex) = (
            race.actor("server"),
            std::sync::Arc::new(tokio::sync::Mutex::new(())),
        );
        let [read, write] = [READ_1, ADD_1].map(|sql| {
            let mutex = mutex.clone();
            server.spawn(async move |db| {
                (
                    mutex.lock().await,
                    corpus::first_value(&db, sql).await.unwrap(),
                )
                    .1
            })
        });
        assert_eq!(tokio::join!(read, write).0.unwrap(), "100");
    });
    fails_saying(verdict, &["101"]);
}
