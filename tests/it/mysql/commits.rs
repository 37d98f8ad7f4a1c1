//! What only MySQL does around the commit of a statement in autocommit, and around BEGIN.

use race_runtime::Explore;
use sqlx::Executor;

use super::both::windows::is_found;
use super::both::*;

#[test]
fn the_id_and_the_count_of_a_write_are_its_own() {
    let schema = "CREATE TABLE tickets (id bigint AUTO_INCREMENT PRIMARY KEY)";
    let summary = bank()
        .schema(schema)
        .explore(Explore::all())
        .try_run(async |race| {
            let writer = race.spawn("writer", async |db| {
                let mut connection = db.acquire().await.unwrap();
                let done = connection
                    .execute("INSERT INTO tickets VALUES ()")
                    .await
                    .unwrap();
                let id = number(&mut *connection, "SELECT CAST(LAST_INSERT_ID() AS SIGNED)").await;
                (done.last_insert_id(), done.rows_affected(), id)
            });
            let (seen, read) = tokio::join!(writer, script(&race, "b", &["SELECT 1"]));
            assert_eq!(seen, (1, 1, 1));
            read
        });
    assert!(summary.unwrap().is_exhaustive());
}

#[test]
fn a_write_that_the_next_statement_asks_about_commits_by_itself() {
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let writer = race.spawn("writer", async |db| {
            let mut connection = db.acquire().await.unwrap();
            run(
                &mut *connection,
                "INSERT IGNORE INTO accounts VALUES (1, 0)",
            )
            .await;
            connection.fetch_all("SHOW WARNINGS").await.unwrap().len()
        });
        let (warnings, read) = tokio::join!(writer, script(&race, "b", &["SELECT 1"]));
        assert_eq!(warnings, 1);
        read
    });
    let summary = summary.unwrap().to_string().replace('\n', " ");
    assert!(
        summary.contains("was not stopped before its commit"),
        "{summary}"
    );
}

#[test]
fn a_write_under_lock_tables_keeps_those_locks() {
    bank().explore(Explore::all()).run(async |race| {
        let add = "UPDATE accounts SET balance = balance + 1 WHERE id = 1";
        let writer = script(
            &race,
            "writer",
            &[super::LOCK_TABLE, add, add, super::UNLOCK_TABLE],
        );
        let reader = race.spawn("reader", async |db| {
            number(&db, "SELECT balance FROM accounts WHERE id = 1").await
        });
        assert!(matches!(tokio::join!(writer, reader), (Ok(()), 100 | 102)));
    });
}

#[test]
fn a_leak_of_the_drivers_begin_is_said_to_be_the_drivers() {
    let body = async |race: race_runtime::Race<super::Db>| {
        let request = race.spawn("request", async |db| db.begin().await?.commit().await);
        request.may_be_cancelled().await;
    };
    let phrases = [
        "with an open transaction",
        "this leak is the driver's",
        "tokio::spawn",
    ];
    is_found(|| bank().explore(Explore::default()), body, &phrases);
}
