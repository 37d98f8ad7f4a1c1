use race_runtime::ConnectionId;

use super::*;

#[race_test(schema = BANK)]
async fn sees_a_row_wait_and_what_follows_the_release(
    race: Race<Db>,
    observer: Observer,
) -> anyhow::Result<()> {
    let mut holder = race.hold("holder", LOCK_1).await;
    let task = race.spawn("task", async |db| withdraw(&db, LOCK_1, 70).await);
    let wait = observer.blocked(&task).by(&holder).on(Lock::Row).await;
    assert_eq!(
        (wait.lock(), wait.blockers(), wait.statement()),
        (Lock::Row, vec!["holder"], LOCK_1)
    );
    holder.execute("UPDATE accounts SET balance = 10").await?;
    holder.commit().await?;
    assert!(!task.await?);
    Ok(())
}

#[race_test(schema = BANK)]
async fn ending_a_holder_releases_its_session_lock(race: Race<Db>, observer: Observer) {
    let holder = race.hold("holder", LOCK).await;
    let task = script(&race, "task", &[LOCK]);
    observer
        .blocked("task")
        .by("holder")
        .on(Lock::Advisory)
        .await;
    holder.rollback().await.unwrap();
    task.await.unwrap();
}

#[race_test(schema = BANK)]
async fn sees_a_table_wait(race: Race<Db>, observer: Observer) {
    let holder = race.hold("holder", LOCK_TABLE).await;
    let task = race.spawn("task", async |db| number(&db, READ_1).await);
    observer.blocked(Anyone).by(&holder).on(Lock::Table).await;
    drop(holder);
    assert_eq!(task.await, 100);
}

#[race_test(schema = BANK)]
async fn looks_through_a_queue_for_one_row(race: Race<Db>, observer: Observer) {
    let holder = race.hold("holder", ADD_1).await;
    for name in ["first", "second", "third"] {
        let task = script(&race, name, &[ADD_1]);
        assert_eq!(
            observer
                .blocked(&task)
                .by(&holder)
                .on(Lock::Row)
                .await
                .blockers(),
            ["holder"]
        );
    }
}

#[race_test(schema = BANK)]
async fn a_reader_behind_waiting_ddl_waits_for_both(race: Race<Db>, observer: Observer) {
    let holder = race.hold("holder", READ_1).await;
    let alter = script(&race, "alter", &["ALTER TABLE accounts ADD note int"]);
    observer.blocked(&alter).by(&holder).on(Lock::Table).await;
    let reader = script(&race, "reader", &[READ_1]);
    assert_eq!(
        observer.blocked(&reader).by(&holder).await.blockers(),
        ["holder", "alter"]
    );
}

#[race_test(schema = BANK)]
async fn names_the_inserter_of_a_duplicate_key(race: Race<Db>, observer: Observer) {
    let insert = "INSERT INTO accounts VALUES (3, 0)";
    let holder = race.hold("holder", insert).await;
    let tasks = ["first", "second"].map(|name| script(&race, name, &[insert]));
    for task in &tasks {
        assert_eq!(
            observer.blocked(task).on(Lock::Row).await.blockers(),
            ["holder"]
        );
    }
    holder.commit().await.unwrap();
    for task in tasks {
        assert!(
            task.await
                .unwrap_err()
                .as_database_error()
                .unwrap()
                .is_unique_violation()
        );
    }
}

#[test]
fn sees_a_foreign_key_wait() {
    bank()
        .schema("CREATE TABLE cards (owner bigint, FOREIGN KEY (owner) REFERENCES accounts (id))")
        .run(async |race| {
            let holder = race
                .hold("holder", "DELETE FROM accounts WHERE id = 1")
                .await;
            let task = script(&race, "task", &["INSERT INTO cards VALUES (1)"]);
            race.observer()
                .blocked(&task)
                .by(&holder)
                .on(Lock::Row)
                .await;
            holder.commit().await.unwrap();
            assert!(
                task.await
                    .unwrap_err()
                    .as_database_error()
                    .unwrap()
                    .is_foreign_key_violation()
            );
        });
}

#[test]
fn a_chain_through_another_lock_does_not_count() {
    let verdict = bank().try_run(async |race| {
        let holder = race.hold("holder", LOCK_1).await;
        let middle = script(&race, "middle", &["BEGIN", LOCK_2, LOCK_1]);
        race.observer().blocked(&middle).by(&holder).await;
        let last = script(&race, "last", &[LOCK_2]);
        race.observer().blocked(&last).by(&holder).await;
    });
    fails_saying(
        verdict,
        &[
            "`last` is stuck on a row lock of `middle`, and not on `holder`",
            "`middle` is waiting for a row lock of `holder`",
        ],
    );
}

#[test]
fn the_wrong_kind_of_lock_does_not_count() {
    let verdict = bank().try_run(async |race| {
        let _holder = race.hold("holder", LOCK_1).await;
        race.observer()
            .blocked(&script(&race, "task", &[ADD_1]))
            .on(Lock::Advisory)
            .await;
    });
    fails_saying(
        verdict,
        &["`task` is stuck on a row lock of `holder`, and not on an advisory lock"],
    );
}

#[test]
fn a_task_that_finishes_without_waiting_fails_at_once() {
    let verdict = bank().try_run(async |race| {
        let holder = race.hold("holder", LOCK_2).await;
        let task = race.spawn("task", async |db| withdraw(&db, READ_1, 70).await);
        race.observer().blocked(&task).by(&holder).await;
    });
    assert_report!("finished_without_waiting", report(verdict));
}

#[test]
fn a_task_stopped_at_a_gate_fails_at_once() {
    let verdict = bank().try_run(async |race| {
        let gate = race.gate("never");
        race.observer()
            .blocked(&race.spawn("task", async move |_| gate.wait().await))
            .await;
    });
    fails_saying(
        verdict,
        &["`task` stopped at gate `never` without waiting for a lock"],
    );
}

#[race_test(schema = BANK)]
async fn a_task_at_a_gate_that_a_timer_will_open_is_waited_for(
    race: Race<Db>,
    observer: Observer,
    gate: Gate,
) {
    let holder = race.hold("holder", LOCK_1).await;
    let own = gate.clone();
    let task = race.spawn("task", async move |db| {
        own.wait().await;
        run(&db, ADD_1).await
    });
    let late = async {
        // Longer than a run that is stuck is given.
        tokio::time::sleep(Duration::from_millis(700)).await;
        gate.open();
    };
    assert_eq!(
        tokio::join!(observer.blocked(&task).by(&holder), late)
            .0
            .statement(),
        ADD_1
    );
}

#[race_test(schema = BANK)]
async fn a_wait_can_be_abandoned_and_made_again(race: Race<Db>, observer: Observer, gate: Gate) {
    let _holder = race.hold("holder", LOCK_1).await;
    let own = gate.clone();
    let task = race.spawn("task", async move |db| {
        own.wait().await;
        run(&db, ADD_1).await
    });
    assert!(
        tokio::time::timeout(Duration::from_millis(30), observer.blocked(&task))
            .await
            .is_err()
    );
    gate.open();
    observer.blocked(&task).await;
}

#[race_test(schema = BANK)]
async fn a_wait_does_not_keep_its_party_borrowed(
    race: Race<Db>,
    observer: Observer,
    gate: Gate,
    stub: Stub<(), ()>,
) {
    let task = script(&race, "task", &[READ_1]);
    let (settled, _opened, _called) = (
        observer.settled(&task),
        gate.opened_by(&task),
        stub.called_by(&task),
    );
    task.await.unwrap();
    assert_eq!(settled.await, Settled::Finished);
}

#[race_test(schema = BANK)]
async fn finds_a_waiter_by_the_id_that_the_server_gives_it(
    race: Race<Db>,
    observer: Observer,
    hook: Stub<i64, ()>,
) {
    let holder = race.hold("holder", LOCK_1).await;
    let own = hook.clone();
    let task = race.spawn("task", async move |db| {
        let mut connection = db.acquire().await.unwrap();
        own.call(number(&mut *connection, CONNECTION_ID).await)
            .await;
        run(&mut *connection, ADD_1).await
    });
    let call = hook.called_by(&task).await;
    let id = ConnectionId(*call.request() as u64);
    call.answer(());
    observer.blocked(id).by(&holder).await;
}

#[race_test(schema = BANK)]
async fn a_statement_on_the_shared_pool_belongs_to_the_task_that_sent_it(
    race: Race<Db>,
    observer: Observer,
) {
    let (one, two) = (
        race.hold("one", LOCK_1).await,
        race.hold("two", LOCK_2).await,
    );
    run(race.pool(), READ_1).await;
    let tasks = [("a", ADD_1), ("b", ADD_2)].map(|(name, sql)| {
        let pool = race.pool().clone();
        race.spawn(name, async move |_| run(&pool, sql).await)
    });
    assert_eq!(
        observer.blocked(&tasks[0]).by(&one).await.statement(),
        ADD_1
    );
    assert_eq!(
        observer.blocked(&tasks[1]).by(&two).await.statement(),
        ADD_2
    );
}

#[test]
fn one_task_of_an_actor_does_not_stand_in_for_another() {
    let verdict = bank().try_run(async |race| {
        let (_holder, actor) = (race.hold("holder", LOCK_1).await, race.actor("actor"));
        let blocked = actor.spawn(async |db| run(&db, ADD_1).await);
        race.observer().blocked(&blocked).await;
        race.observer()
            .blocked(&actor.spawn(async |db| run(&db, ADD_2).await))
            .await;
    });
    fails_saying(verdict, &["`actor` finished without waiting"]);
}

#[race_test(schema = BANK)]
async fn settled_says_where_a_party_rests(race: Race<Db>, observer: Observer, gate: Gate) {
    let holder = race.hold("holder", LOCK_1).await;
    let (send, receive) = tokio::sync::oneshot::channel::<()>();
    let own = gate.clone();
    let task = race.spawn("task", async move |db| {
        receive.await.unwrap();
        own.wait().await;
        run(&db, ADD_1).await
    });
    assert_eq!(observer.settled(&task).await, Settled::Idle);
    send.send(()).unwrap();
    assert_eq!(observer.settled(&task).await, Settled::Paused);
    gate.open();
    assert!(
        matches!(observer.settled(&task).await, Settled::Blocked(wait) if wait.blockers() == ["holder"])
    );
    holder.commit().await.unwrap();
    assert_eq!(observer.settled(&task).await, Settled::Finished);
}

#[race_test(schema = BANK, flavor = "multi_thread")]
async fn sees_a_wait_from_a_worker_thread(race: Race<Db>, observer: Observer) {
    let (holder, actor) = (race.hold("holder", LOCK_1).await, race.actor("actor"));
    let pool = actor.pool().clone();
    let work = tokio::spawn(async move { withdraw(&pool, LOCK_1, 70).await });
    observer.blocked(&actor).by(&holder).await;
    holder.commit().await.unwrap();
    assert!(work.await.unwrap().unwrap());
}

#[test]
fn tests_that_take_the_same_key_at_once_do_not_see_each_other() {
    let together = std::sync::Barrier::new(8);
    let test = || {
        bank().run(async |race| {
            let holder = race.hold("holder", TRY_LOCK).await;
            together.wait();
            let task = script(&race, "task", &[LOCK]);
            assert_eq!(
                race.observer()
                    .blocked(&task)
                    .on(Lock::Advisory)
                    .await
                    .blockers(),
                ["holder"]
            );
            holder.commit().await.unwrap();
            task.await
        });
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(test))));
}

#[test]
fn a_hold_that_takes_no_lock_fails() {
    let no_row = "UPDATE log SET n = 1 WHERE 1 = 0";
    for sql in ["SELECT 1", no_row, TRY_LOCK] {
        let verdict = bank().try_run(async |race| {
            let _first = race.hold("first", LOCK).await;
            let _second = race.hold("second", sql).await;
        });
        fails_saying(verdict, &["`second` took no lock", "observer.rs"]);
    }
    let verdict = bank()
        .should_fail("")
        .try_run(async |race| drop(race.hold("holder", "SELECT * FROM missing").await));
    fails_saying(
        verdict,
        &[
            "`holder` could not take its lock",
            "missing",
            "does not count",
        ],
    );
}

#[test]
fn names_must_be_known_and_distinct() {
    let unknown = bank().try_run(async |race| {
        let _holder = race.begin("holder").await;
        race.observer().blocked("hodler").await;
    });
    fails_saying(
        unknown,
        &[
            "there is no actor named `hodler`",
            "So far there are `holder`",
        ],
    );
    let twice = bank().try_run(async |race| drop((race.actor("same"), race.actor("same"))));
    fails_saying(
        twice,
        &["there is already an actor named `same`", "observer.rs"],
    );
    let stranger =
        bank().try_run(async |race| drop(race.observer().blocked(ConnectionId(1)).await));
    fails_saying(
        stranger,
        &["connection 1 is not an open connection of this test"],
    );
}

#[race_test(schema = BANK)]
async fn an_actor_has_not_ended_while_work_goes_on_on_its_pool(race: Race<Db>, observer: Observer) {
    let (holder, handler) = (race.hold("holder", LOCK_1).await, race.actor("handler"));
    handler
        .spawn(async |db| drop(tokio::spawn(async move { run(&db, ADD_1).await })))
        .await;
    observer.blocked(&handler).by(&holder).await;
}
