//! The waits that only PostgreSQL has.

use race_runtime::prelude::*;

use super::both::*;
use crate::support::*;

/// `holder` runs `held`, and a task that runs `waiting` must be seen to wait for it.
fn waits(schema: &str, held: &'static str, waiting: &[&str], lock: Lock) {
    bank().schema(schema).run(async |race| {
        let holder = race.hold("holder", held).await;
        let task = script(&race, "task", waiting);
        assert_eq!(
            race.observer().blocked(&task).on(lock).await.blockers(),
            ["holder"]
        );
        holder.rollback().await?;
        task.await
    });
}

#[test]
fn advisory_locks_of_each_form() {
    waits(
        "",
        "SELECT pg_advisory_xact_lock(-5)",
        &["SELECT pg_advisory_lock_shared(-5)"],
        Lock::Advisory,
    );
    waits(
        "",
        "SELECT pg_advisory_lock_shared(1, 2)",
        &["SELECT pg_advisory_xact_lock(1, 2)"],
        Lock::Advisory,
    );
}

#[test]
fn the_two_forms_of_advisory_key_never_meet() {
    let verdict = bank().try_run(async |race| {
        let holder = race
            .hold("holder", "SELECT pg_advisory_xact_lock(0, 1)")
            .await;
        race.observer()
            .blocked(&script(&race, "task", &["SELECT pg_advisory_xact_lock(1)"]))
            .by(&holder)
            .await;
    });
    fails_saying(verdict, &["finished without waiting for `holder`"]);
}

#[race_test]
async fn a_queue_for_an_advisory_lock_is_looked_through(race: Race, observer: Observer) {
    let holder = race
        .hold("holder", "SELECT pg_advisory_xact_lock_shared(1)")
        .await;
    for name in ["first", "second"] {
        let task = script(&race, name, &["SELECT pg_advisory_xact_lock(1)"]);
        assert_eq!(observer.blocked(&task).await.blockers(), ["holder"]);
    }
    observer
        .blocked(&script(
            &race,
            "sharer",
            &["SELECT pg_advisory_xact_lock_shared(1)"],
        ))
        .by(&holder)
        .await;
}

#[test]
fn a_share_lock_that_is_upgraded() {
    let share = "SELECT FROM accounts WHERE id = 1 FOR SHARE";
    waits(
        "",
        share,
        &["BEGIN", share, "UPDATE accounts SET balance = 0", "COMMIT"],
        Lock::Row,
    );
}

#[test]
fn keys_that_an_uncommitted_row_decides() {
    let insert = "INSERT INTO log VALUES (1)";
    waits(
        "ALTER TABLE log ADD UNIQUE (n) DEFERRABLE INITIALLY DEFERRED",
        insert,
        &["BEGIN", insert, "COMMIT"],
        Lock::Row,
    );
    waits(
        "ALTER TABLE log ADD EXCLUDE USING gist (int8range(n, n + 5) WITH &&)",
        insert,
        &["INSERT INTO log VALUES (3)"],
        Lock::Row,
    );
    waits(
        "ALTER TABLE log ADD UNIQUE (n)",
        insert,
        &["INSERT INTO log VALUES (1) ON CONFLICT DO NOTHING"],
        Lock::Row,
    );
}

#[test]
fn a_parent_that_an_uncommitted_child_refers_to() {
    let schema = "ALTER TABLE log ADD FOREIGN KEY (n) REFERENCES accounts";
    waits(
        schema,
        "INSERT INTO log VALUES (1)",
        &["DELETE FROM accounts"],
        Lock::Row,
    );
}

#[test]
fn an_index_that_is_built_concurrently() {
    waits(
        "",
        "INSERT INTO log VALUES (1)",
        &["CREATE INDEX CONCURRENTLY ON log (n)"],
        Lock::Other,
    );
}

#[test]
fn a_safe_snapshot() {
    let writer = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; UPDATE accounts SET balance = 0";
    waits(
        "",
        writer,
        &[
            "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY DEFERRABLE",
            "TABLE log",
            "COMMIT",
        ],
        Lock::Other,
    );
}

#[test]
fn a_locking_read_of_no_row_holds_nothing() {
    for sql in [
        "SELECT FROM accounts WHERE id = 9 FOR UPDATE",
        "SELECT pg_advisory_xact_lock(id) FROM accounts WHERE id = 9",
        "TABLE log",
    ] {
        fails_saying(
            bank().try_run(async |race| drop(race.hold("holder", sql).await)),
            &["`holder` took no lock"],
        );
    }
}

#[test]
fn a_wait_that_will_time_out_by_itself_is_not_hopeless() {
    bank().run(async |race| {
        let (_one, two) = (
            race.hold("one", LOCK_1).await,
            race.hold("two", LOCK_2).await,
        );
        let task = race.spawn("task", async |db| {
            assert!(
                sqlx::raw_sql(
                    "SET LOCAL lock_timeout = '700ms'; UPDATE accounts SET balance = 0 WHERE id = 1"
                )
                .execute(&db)
                .await
                .is_err()
            );
            run(&db, LOCK_2).await
        });
        race.observer().blocked(&task).by(&two).await;
    });
}

#[race_test(schema = BANK)]
async fn a_pause_comes_before_the_parse_that_would_fix_the_snapshot(race: Race) {
    let reader = race.actor("reader");
    let pause = reader.pause_before("SELECT count");
    let task = reader.spawn(async |db| {
        let mut tx = db
            .begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ")
            .await
            .unwrap();
        number(&mut *tx, "SELECT count(*) FROM log").await
    });
    pause.reached().await;
    run(race.pool(), "INSERT INTO log VALUES (1)").await;
    pause.resume();
    assert_eq!(task.await, 1);
}
