//! A run in which nothing can move fails at once, and one in which something can is waited for.

use race_runtime::{Explore, Failure, Summary};

use super::*;

/// The timeout is an hour off, so a test that gets this far has not waited for it.
pub fn patient() -> race_runtime::Test<Db> {
    bank().timeout(Duration::from_secs(3600))
}

#[track_caller]
pub fn is_stuck(verdict: Result<Summary, Failure>, phrases: &[&str]) {
    let report = report(verdict.clone());
    assert!(
        report.starts_with("the test is stuck") && !report.contains("timeout"),
        "{report}"
    );
    fails_saying(verdict, phrases);
}

#[test]
fn on_an_exhausted_pool() {
    for test in [patient(), patient().explore(Explore::default())] {
        let verdict = test.pool_size(1).try_run(async |race| {
            let greedy = race.spawn("greedy", async |db| {
                let _first = db.begin().await.unwrap();
                run(&db, READ_1).await
            });
            tokio::join!(greedy, script(&race, "payer", &[ADD_1])).1
        });
        is_stuck(
            verdict,
            &["The pool of `greedy` is exhausted (pool_size = 1)"],
        );
    }
}

#[test]
fn on_a_lock_that_the_test_never_releases() {
    let verdict = patient().try_run(async |race| {
        let _holder = race.hold("holder", LOCK_1).await;
        script(&race, "payer", &[ADD_1]).await
    });
    is_stuck(verdict, &["`payer` is waiting for a row lock of `holder`"]);
}

#[test]
fn at_a_gate_that_nobody_opens() {
    let verdict = patient().try_run(async |race| {
        let gate = race.gate("release");
        race.spawn("job", async move |_| gate.wait().await).await;
    });
    is_stuck(verdict, &["`job` is waiting at gate `release`"]);
}

#[test]
fn after_the_body_has_ended() {
    let verdict = patient().try_run(async |race| {
        drop(race.spawn("server", async |_| std::future::pending::<()>().await))
    });
    is_stuck(
        verdict,
        &[
            "waiting for `server` to finish after the body had ended",
            "`background`",
        ],
    );
}

#[test]
fn a_back_off_among_other_futures_is_waited_for() {
    use futures::StreamExt;
    bank().run(async |race| {
        let first = race.hold("first", LOCK_1).await;
        let second = race.hold("second", LOCK_2).await;
        let job = race.spawn("job", async |db| {
            let parts =
                futures::stream::iter([(ADD_2, 0), (ADD_1, 500)]).map(async |(sql, delay)| {
                    tokio::time::sleep(Duration::from_millis(delay)).await;
                    run(&db, sql).await
                });
            parts.buffer_unordered(2).count().await
        });
        race.observer().blocked(&job).by(&first).await;
        first.commit().await.unwrap();
        second.commit().await.unwrap();
        assert_eq!(job.await, 2);
    });
}

#[race_test(schema = BANK)]
async fn a_thread_that_will_open_the_gate_is_waited_for(
    race: Race<Db>,
    observer: Observer,
    gate: Gate,
) {
    let holder = race.hold("holder", LOCK_1).await;
    let own = gate.clone();
    let job = race.spawn("job", async move |db| {
        (own.wait().await, run(&db, ADD_1).await)
    });
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(600));
        gate.open();
    });
    observer.blocked(&job).by(&holder).await;
}
