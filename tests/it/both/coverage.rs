//! What an exploration does when it could not cover what it was asked to.

use std::cell::Cell;

use race_runtime::Explore;

use super::*;

/// The body passes `explore` with this doubt, and fails `explore(all)` with this advice.
#[track_caller]
fn is_in_doubt(body: impl AsyncFn(Race<Db>) + Copy, doubt: &str, advice: &str) {
    let summary = bank().explore(Explore::default()).try_run(body).unwrap();
    let text = summary.to_string().replace('\n', " ");
    assert!(
        !summary.is_exhaustive() && text.contains(&format!("Not exhaustive: {doubt}")),
        "{summary}"
    );
    let verdict = bank().explore(Explore::all()).try_run(body);
    fails_saying(
        verdict,
        &[
            &format!("`explore(all)` cannot cover every order: {doubt}"),
            advice,
        ],
    );
}

async fn two_payers(race: &Race<Db>) {
    tokio::try_join!(script(race, "a", &[ADD_1]), script(race, "b", &[ADD_1])).unwrap();
}

#[test]
fn statements_of_no_actor_fail_it() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let pool = race.pool().clone();
        tokio::join!(
            two_payers(&race),
            tokio::spawn(async move { run(&pool, ADD_2).await })
        )
        .1
        .map(drop)
    });
    fails_saying(
        verdict,
        &[
            "cannot order the statements or calls of no actor",
            "`actor.url()`",
        ],
    );
}

#[test]
fn code_that_never_does_the_same_twice_fails_it() {
    let runs = Cell::new(0);
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        runs.set(runs.get() + 1);
        let [a, b] = ["a", "b"].map(|name| script(&race, name, &vec![ADD_1; 2 + runs.get() % 7]));
        a.await.and(b.await)
    });
    fails_saying(
        verdict,
        &[
            "did not do the same each time in the same order",
            "unseeded random number",
        ],
    );
}

#[test]
fn a_loop_whose_replies_keep_on_changing_is_a_doubt() {
    let body = async |race: Race<Db>| {
        let poller = race.spawn("poller", async |db| {
            for attempt in 1.. {
                let sql = format!("SELECT balance * {attempt} FROM accounts WHERE id = 1");
                if number(&db, &sql).await != 100 * attempt {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
        tokio::join!(poller, script(&race, "payer", &[ADD_1]))
            .1
            .unwrap();
    };
    is_in_doubt(
        body,
        "a loop was cut short although its replies kept on changing",
        "now()",
    );
}

#[test]
fn an_unanswered_stub_is_a_doubt() {
    let body = async |race: Race<Db>| {
        let stub: Stub<(), ()> = race.inject("stub").await;
        race.spawn("caller", async move |_| stub.call(()).await);
        two_payers(&race).await;
    };
    is_in_doubt(
        body,
        "a task was cancelled while it waited for a stub's answer",
        "`answer_with`",
    );
}

#[test]
fn a_task_that_yields_without_end_is_a_doubt() {
    let body = async |race: Race<Db>| {
        race.actor("spinner").background(async |_| {
            loop {
                tokio::task::yield_now().await;
            }
        });
        two_payers(&race).await;
    };
    is_in_doubt(
        body,
        "the others went on without a task that kept on yielding",
        "wait for a channel",
    );
}

#[test]
fn a_task_that_yields_a_thousand_times_is_none() {
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let busy = race.spawn("busy", async |db| {
            for _ in 0..1000 {
                tokio::task::yield_now().await;
            }
            run(&db, ADD_1).await
        });
        tokio::join!(busy, script(&race, "payer", &[ADD_1])).1
    });
    assert_eq!(summary.unwrap().runs(), 6);
}

#[test]
fn a_spawn_after_a_real_sleep_is_a_doubt() {
    let body = async |race: Race<Db>| {
        two_payers(&race).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        script(&race, "late", &[ADD_1]).await.unwrap();
    };
    is_in_doubt(
        body,
        "the body spawned a task after a wait in real time",
        "Spawn every task first",
    );
}
