use super::*;

#[race_test(schema = BANK, guards("FOR UPDATE"))]
async fn both_sides_can_be_real_code(race: Race<Db>, observer: Observer) {
    let alice = race.actor("alice");
    let pause = alice.pause_before("update   ACCOUNTS");
    let first = alice.spawn(async |db| withdraw(&db, LOCK_1, 70).await.unwrap());
    assert!(
        pause
            .reached()
            .await
            .sql()
            .starts_with("UPDATE accounts SET")
    );
    let second = race.spawn("bob", async |db| withdraw(&db, LOCK_1, 70).await.unwrap());
    observer.blocked(&second).by(&alice).await;
    pause.resume();
    assert!(first.await && !second.await);
}

#[race_test(schema = BANK, pool_size = 1)]
async fn nth_counts_cold_cached_and_plain_statements_alike(race: Race<Db>) {
    let actor = race.actor("actor");
    let pauses = [1, 2, 3, 4].map(|n| actor.pause_before("balance + 1").nth(n));
    let task = actor.spawn(async |db| {
        for persistent in [true, true, false] {
            sqlx::query(ADD_1)
                .persistent(persistent)
                .execute(&db)
                .await
                .unwrap();
        }
        run(&db, ADD_1).await;
    });
    for (done, pause) in (0..).zip(pauses) {
        pause.reached().await;
        assert_eq!(number(race.pool(), READ_1).await, 100 + done);
    }
    task.await;
}

#[race_test(schema = BANK)]
async fn pause_after_holds_back_the_answer(race: Race<Db>, observer: Observer) {
    let actor = race.actor("actor");
    let (wrote, read, failed) = (
        actor.pause_after("UPDATE"),
        actor.pause_after("SELECT balance"),
        actor.pause_after("INSERT"),
    );
    let task = actor.spawn(async |db| {
        (
            run(&db, ADD_1).await,
            number(&db, READ_1).await,
            db.execute("INSERT INTO accounts VALUES (1, 0)")
                .await
                .is_err(),
        )
    });
    for pause in [wrote, read, failed] {
        pause.reached().await;
        assert_eq!(number(race.pool(), READ_1).await, 101);
        assert_eq!(observer.settled(&task).await, Settled::Paused);
    }
    assert_eq!(task.await, (1, 101, true));
}

#[race_test(schema = BANK)]
async fn the_rollback_of_a_dropped_transaction_is_its_actors_step(race: Race<Db>) {
    let (actor, pool) = (race.actor("actor"), race.pool().clone());
    let pause = actor.pause_before("ROLLBACK");
    assert!(
        !actor
            .spawn(async move |_| withdraw(&pool, LOCK_1, 500).await.unwrap())
            .await
    );
    pause.reached().await;
    race.observer()
        .blocked(&script(&race, "other", &[ADD_1]))
        .by(&actor)
        .await;
}

#[test]
fn a_pause_that_is_not_reached_lists_what_was_sent() {
    let verdict = bank().try_run(async |race| {
        let actor = race.actor("actor");
        let pause = actor.pause_before("COMMIT");
        actor.spawn(async |db| {
            run(&db, "SELECT 'COMMIT' /* COMMIT */").await;
            run(&db, "SELECT 1 AS committed").await;
        });
        pause.reached().await;
    });
    assert_report!("pause_not_reached", report(verdict));
}

#[test]
fn a_pause_that_nobody_awaits_must_still_be_reached() {
    let verdict = bank().try_run(async |race| {
        let actor = race.actor("actor");
        let _pause = actor.pause_before("UPDATE").nth(2);
        actor.spawn(async |db| run(&db, ADD_1).await).await;
    });
    fails_saying(
        verdict,
        &[
            "without reaching the pause before `UPDATE` (match 2)",
            "Only 1 statement matched",
            "pauses.rs",
        ],
    );
    fails_saying(
        bank().try_run(async |race| drop(race.actor("a").pause_after(" "))),
        &["a pause needs SQL"],
    );
    fails_saying(
        bank().try_run(async |race| drop(race.actor("a").pause_after("x").nth(0))),
        &["`nth` counts from 1"],
    );
}

#[test]
fn a_crash_keeps_only_what_was_committed() {
    for (after, balance) in [(false, 100), (true, 30)] {
        bank().run(async |race| {
            let worker = race.actor("worker");
            let pause = if after {
                worker.pause_after("COMMIT")
            } else {
                worker.pause_before("COMMIT")
            };
            worker.background(async |db| withdraw(&db, LOCK_1, 70).await);
            pause.reached().await;
            worker.crash().await;
            assert_eq!(
                number(race.pool(), &format!("{LOCK_1} NOWAIT")).await,
                balance
            );
            assert_eq!(
                worker.spawn(async |db| number(&db, READ_1).await).await,
                balance
            );
        });
    }
}

#[race_test(schema = BANK)]
async fn a_crash_ends_a_statement_that_is_blocked(race: Race<Db>, observer: Observer) {
    let (holder, worker) = (race.hold("holder", LOCK_1).await, race.actor("worker"));
    worker.spawn(async |db| run(&db, ADD_1).await);
    observer.blocked(&worker).by(&holder).await;
    worker.crash().await;
    holder.commit().await.unwrap();
    assert_eq!(number(race.pool(), LOCK_1).await, 100);
}

#[test]
fn a_crashed_task_has_no_result() {
    let verdict = bank().try_run(async |race| {
        let worker = race.actor("worker");
        let task = worker.spawn(async |_| std::future::pending::<()>().await);
        worker.crash().await;
        task.await;
    });
    fails_saying(verdict, &["`worker` was cancelled, so it has no result"]);
}

#[test]
fn background_work_that_ends_fails_the_test() {
    let verdict = bank().try_run(async |race| {
        race.actor("server")
            .background(async |_| Err::<(), _>("port in use"));
        std::future::pending::<()>().await;
    });
    fails_saying(
        verdict,
        &["the background work of `server` ended before the test did: Err(\"port in use\")"],
    );
}

#[test]
fn spawning_from_another_thread_is_refused() {
    let verdict = bank().try_run(async |race| {
        let actor = race.actor("actor");
        assert!(
            std::thread::spawn(move || drop(actor.spawn(async |_| ())))
                .join()
                .is_err()
        );
    });
    fails_saying(verdict, &["work only on the test's own thread"]);
}
