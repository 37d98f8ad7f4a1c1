//! Faults at a pause, with no exploration.

use super::*;

#[race_test(schema = BANK)]
async fn five_aborts_reach_the_code_that_gives_up(race: Race<Db>) {
    let payer = race.actor("payer");
    let pauses = [
        payer.pause_before("UPDATE").nth(1),
        payer.pause_after("UPDATE").nth(2),
        payer.pause_before("COMMIT").nth(1),
        payer.pause_before("UPDATE").nth(4),
        payer.pause_before("COMMIT").nth(2),
    ];
    let task = payer.spawn(async |db| retry(db, None).await);
    for pause in pauses {
        pause.reached().await;
        pause.abort();
    }
    assert_eq!(task.await, None);
    assert_eq!(number(race.pool(), LOCK_1).await, 100);
}

#[race_test(schema = BANK)]
async fn an_abort_frees_the_locks_at_once(race: Race<Db>, observer: Observer, gate: Gate) {
    let payer = race.actor("payer");
    let pause = payer.pause_before(READ_1);
    let own = gate.clone();
    payer.spawn(async move |db| {
        let mut tx = db.begin().await.unwrap();
        run(&mut *tx, ADD_1).await;
        assert!(is_serialization_failure(
            &tx.execute(READ_1).await.unwrap_err()
        ));
        own.wait().await;
    });
    pause.reached().await;
    let rival = script(&race, "rival", &[ADD_1]);
    observer.blocked(&rival).by(&payer).await;
    pause.abort();
    rival.await.unwrap();
    assert_eq!(number(race.pool(), READ_1).await, 101);
}

#[race_test(schema = BANK)]
async fn an_aborted_statement_may_have_a_large_value(race: Race<Db>) {
    let payer = race.actor("payer");
    let pause = payer.pause_before("length");
    let task = payer.spawn(async |db| {
        let mut connection = db.acquire().await.unwrap();
        let query = sqlx::query(AssertSqlSafe(format!("SELECT length({PARAM})")));
        let failed = query
            .bind("x".repeat(1 << 20))
            .execute(&mut *connection)
            .await;
        assert!(is_serialization_failure(&failed.unwrap_err()));
        number(&mut *connection, READ_1).await
    });
    pause.reached().await;
    pause.abort();
    assert_eq!(task.await, 100);
}

#[test]
fn a_disconnect_loses_the_statement_or_only_its_answer() {
    for (is_after, balance) in [(false, 100), (true, 101)] {
        bank().run(async |race| {
            let payer = race.actor("payer");
            let pause = if is_after {
                payer.pause_after(ADD_1)
            } else {
                payer.pause_before(ADD_1)
            };
            let task = payer.spawn(async |db| {
                let lost = db.execute(ADD_1).await;
                assert!(matches!(lost, Err(sqlx::Error::Io(_))), "{lost:?}");
                number(&db, READ_1).await
            });
            pause.reached().await;
            pause.disconnect();
            assert_eq!(task.await, balance);
        });
    }
}

#[race_test(schema = BANK)]
async fn a_cancelled_task_rolls_back_and_its_pool_lives_on(race: Race<Db>) {
    let payer = race.actor("payer");
    let pause = payer.pause_after(ADD_1);
    let task = payer.spawn(async |db| retry(db, None).await);
    pause.reached().await;
    task.cancel().await;
    pause.resume();
    assert_eq!(payer.spawn(async |db| number(&db, LOCK_1).await).await, 100);
}

#[test]
fn a_task_that_has_ended_cannot_be_cancelled() {
    let verdict = bank().try_run(async |race| {
        let task = script(&race, "payer", &[ADD_1]);
        race.observer().settled(&task).await;
        task.cancel().await;
    });
    fails_saying(
        verdict,
        &["`payer` cannot be cancelled: it finished", "with a pause"],
    );
}

#[test]
fn a_fault_needs_somebody_at_the_pause() {
    let verdict = bank().try_run(async |race| race.actor("payer").pause_before(ADD_1).disconnect());
    fails_saying(
        verdict,
        &[
            "cannot be disconnected: nobody is stopped there",
            "Await `reached` first",
        ],
    );
}

#[test]
fn what_has_committed_cannot_be_aborted() {
    let verdict = bank().try_run(async |race| {
        let payer = race.actor("payer");
        let pause = payer.pause_after("COMMIT");
        payer.spawn(async |db| retry(db, None).await);
        pause.reached().await;
        pause.abort();
    });
    fails_saying(
        verdict,
        &[
            "cannot be aborted: its transaction has ended",
            "`pause_before`",
        ],
    );
}
