//! The waits that only MySQL has.

use race_runtime::Explore;
use race_runtime::prelude::*;

use super::both::*;

#[race_test(schema = BANK)]
async fn an_insert_into_a_locked_gap(race: Race<MySql>, observer: Observer) {
    let holder = race
        .hold("holder", "SELECT * FROM accounts WHERE id = 9 FOR UPDATE")
        .await;
    let task = script(&race, "task", &["INSERT INTO accounts VALUES (8, 0)"]);
    assert_eq!(
        observer.blocked(&task).on(Lock::Gap).await.blockers(),
        ["holder"]
    );
    holder.commit().await.unwrap();
    task.await.unwrap();
}

/// The server's own BLOCKING_THREAD_ID names the waiter in each of these.
#[test]
fn an_uncommitted_insert_is_named_as_the_blocker() {
    for waiting in [
        "INSERT INTO accounts VALUES (3, 1) ON DUPLICATE KEY UPDATE balance = 1",
        "UPDATE accounts SET balance = 1 WHERE id = 3",
        "INSERT INTO cards VALUES (3)",
    ] {
        bank()
            .schema(
                "CREATE TABLE cards (owner bigint, FOREIGN KEY (owner) REFERENCES accounts (id))",
            )
            .run(async |race| {
                let holder = race
                    .hold("holder", "INSERT INTO accounts VALUES (3, 0)")
                    .await;
                let task = script(&race, "task", &[waiting]);
                assert_eq!(
                    race.observer()
                        .blocked(&task)
                        .on(Lock::Row)
                        .await
                        .blockers(),
                    ["holder"]
                );
                holder.commit().await?;
                task.await
            });
    }
}

#[race_test(schema = BANK)]
async fn a_share_lock_names_its_holder_and_no_bystander(race: Race<MySql>, observer: Observer) {
    let _reader = race.hold("reader", "SELECT * FROM accounts").await;
    let _sharer = race
        .hold(
            "sharer",
            "SELECT * FROM accounts WHERE id = 1 LOCK IN SHARE MODE",
        )
        .await;
    assert_eq!(
        observer
            .blocked(&script(&race, "task", &[LOCK_1]))
            .await
            .blockers(),
        ["sharer"]
    );
}

#[test]
fn a_waiter_in_another_tests_database_never_counts() {
    let (blocked, done) = (std::sync::Barrier::new(2), std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            bank().run(async |race| {
                let _holder = race.hold("holder", LOCK_1).await;
                race.observer()
                    .blocked(&script(&race, "task", &[LOCK_1]))
                    .await;
                blocked.wait();
                done.wait();
            });
        });
        blocked.wait();
        let verdict = bank().try_run(async |race| {
            script(&race, "task", &[LOCK_1]);
            race.observer().blocked(Anyone).await;
        });
        done.wait();
        crate::support::fails_saying(
            verdict,
            &["everybody finished or stopped without waiting for a lock"],
        );
    });
}

/// BEGIN gives up the locks of LOCK TABLES, so its place among the other actor's steps matters.
#[test]
fn no_order_is_reduced_away_beside_a_table_lock() {
    let [reduced, all] = [true, false].map(|reduce| {
        let test = bank().explore(Explore::all().reduce(reduce));
        let summary = test.try_run(async |race| {
            let locker = script(
                &race,
                "locker",
                &["LOCK TABLES accounts WRITE", "BEGIN", "COMMIT"],
            );
            let reader = script(&race, "reader", &["SELECT * FROM accounts"]);
            locker.await.and(reader.await)
        });
        summary.unwrap().runs()
    });
    assert_eq!(
        reduced,
        1 + all,
        "one run meets the lock, and the search starts again without reduction"
    );
}
