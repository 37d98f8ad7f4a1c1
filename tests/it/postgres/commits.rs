//! What only PostgreSQL does around the commit of a statement in autocommit.

use race_runtime::Explore;
use sqlx::Executor;

use super::both::commits::{Protocol, sender};
use super::both::windows::is_found;
use super::both::*;
use super::*;

const BOTH_PROTOCOLS: [Protocol; 2] = [Protocol::Prepared, Protocol::Text];

async fn twice(
    race: &race_runtime::Race<Db>,
    protocol: Protocol,
    sql: &str,
) -> [sqlx::Result<()>; 2] {
    let [a, b] = ["a", "b"].map(|name| sender(race, name, protocol, sql));
    [a.await, b.await]
}

#[test]
fn two_replicas_create_one_table() {
    for protocol in BOTH_PROTOCOLS {
        let body = async |race| {
            for result in twice(&race, protocol, "CREATE TABLE IF NOT EXISTS boot (id int)").await {
                result.unwrap();
            }
        };
        is_found(|| bank().explore(Explore::default()), body, &["23505"]);
    }
}

#[test]
fn a_deferred_constraint_fails_its_own_statement() {
    let schema = "CREATE TABLE seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)";
    for protocol in BOTH_PROTOCOLS {
        bank()
            .schema(schema)
            .explore(Explore::all())
            .run(async |race| {
                let results = twice(&race, protocol, "INSERT INTO seats VALUES (1)").await;
                assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
                assert_eq!(number(race.pool(), "SELECT count(*) FROM seats").await, 1);
            });
    }
}

#[test]
fn what_cannot_run_in_a_transaction_still_runs() {
    let schema = "CREATE PROCEDURE batches() LANGUAGE plpgsql AS
                  $$ BEGIN INSERT INTO log VALUES (1); COMMIT; INSERT INTO log VALUES (2); END $$";
    for protocol in BOTH_PROTOCOLS {
        for sql in ["CALL batches()", "VACUUM log", "DO $$ BEGIN COMMIT; END $$"] {
            bank()
                .schema(schema)
                .explore(Explore::all())
                .run(async |race| {
                    let sent = sender(&race, "a", protocol, sql);
                    tokio::try_join!(sent, script(&race, "b", &["SELECT 1"])).map(drop)
                });
        }
    }
}

#[test]
fn the_statements_of_one_query_commit_together_and_keep_their_counts() {
    bank().explore(Explore::all()).run(async |race| {
        let writer = race.spawn("writer", async |db| {
            let both = "INSERT INTO log VALUES (1); INSERT INTO log VALUES (2)";
            db.execute(both).await.unwrap().rows_affected()
        });
        let reader = race.spawn("reader", async |db| {
            number(&db, "SELECT count(*) FROM log").await
        });
        assert!(matches!(tokio::join!(writer, reader), (2, 0 | 2)));
    });
}

#[test]
fn a_large_result_of_a_write_arrives_whole() {
    bank().explore(Explore::all()).run(async |race| {
        let writer = race.spawn("writer", async |db| {
            let sql = "INSERT INTO log VALUES (1) RETURNING repeat('x', 1000000)";
            let text: String = sqlx::query_scalar(sql).fetch_one(&db).await.unwrap();
            (text.len(), number(&db, "SELECT count(*) FROM log").await)
        });
        let (seen, read) = tokio::join!(writer, script(&race, "b", &["SELECT 1"]));
        assert_eq!(seen, (1_000_000, 1));
        read
    });
}

#[test]
fn a_procedure_that_cannot_commit_is_stopped_like_a_function() {
    let schema = "CREATE PROCEDURE once() LANGUAGE plpgsql AS
                  $$ BEGIN IF NOT EXISTS (TABLE log) THEN INSERT INTO log VALUES (1); END IF; END $$";
    for protocol in BOTH_PROTOCOLS {
        let body = async |race: race_runtime::Race<Db>| {
            assert!(
                twice(&race, protocol, "CALL once()")
                    .await
                    .iter()
                    .all(Result::is_ok)
            );
            assert_eq!(
                number(race.pool(), "SELECT count(*) FROM log").await,
                1,
                "it ran twice"
            );
        };
        is_found(
            || bank().schema(schema).explore(Explore::default()),
            body,
            &["it ran twice"],
        );
    }
}

#[test]
fn a_write_in_autocommit_may_be_aborted_if_serializable_is_the_default() {
    let schema = "DO $$ BEGIN EXECUTE format(
        'ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database());
        END $$";
    let body = async |race: race_runtime::Race<Db>| {
        let writer = race.actor("writer");
        writer.may_abort();
        writer
            .spawn(async |db| run(&db, "INSERT INTO log VALUES (1)").await)
            .await;
    };
    is_found(
        || bank().schema(schema).explore(Explore::default()),
        body,
        &["40001"],
    );
}

#[test]
fn a_pipeline_of_two_prepared_statements_is_explored_the_same_each_time() {
    let runs = || {
        let summary = bank().explore(Explore::all()).try_run(async |race| {
            let actor = race.actor("writer");
            let url = actor.url();
            let writer = actor.spawn(async move |_| {
                let (mut client, driver) =
                    tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
                tokio::spawn(driver);
                let tx = client.transaction().await?;
                tokio::try_join!(
                    tx.execute("INSERT INTO log VALUES (1)", &[]),
                    tx.execute("UPDATE accounts SET balance = 0 WHERE id = 1", &[]),
                )?;
                tx.commit().await
            });
            tokio::join!(writer, script(&race, "reader", &["TABLE log"])).0
        });
        summary.unwrap().runs()
    };
    assert_eq!([runs(), runs()], [runs(); 2]);
}
