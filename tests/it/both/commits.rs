//! The commit of a write in autocommit is a step, and the application cannot tell.

use std::cell::RefCell;
use std::collections::BTreeSet;

use race_runtime::{Explore, Test};

use super::*;

/// A function that adds one to the balance, after reading it with `lock`.
fn with_function(lock: &str) -> Test<Db> {
    let steps = format!(
        "SELECT balance INTO old FROM accounts WHERE id = 1 {lock};
         UPDATE accounts SET balance = old + 1 WHERE id = 1;
         RETURN old;"
    );
    let function = match ENGINE {
        "postgres" => format!("LANGUAGE plpgsql AS $$ DECLARE old bigint; BEGIN {steps} END $$"),
        _ => format!("DETERMINISTIC BEGIN DECLARE old bigint; {steps} END"),
    };
    bank()
        .schema(format!(
            "CREATE FUNCTION add_one() RETURNS bigint {function}"
        ))
        .explore(Explore::all())
}

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Prepared,
    Text,
    OtherDriver,
}

pub const PROTOCOLS: [Protocol; 3] = [Protocol::Prepared, Protocol::Text, Protocol::OtherDriver];

/// An actor that sends one statement in autocommit.
pub fn sender(
    race: &Race<Db>,
    name: &str,
    protocol: Protocol,
    sql: &str,
) -> race_runtime::Task<sqlx::Result<()>> {
    let actor = race.actor(name);
    let url = matches!(protocol, Protocol::OtherDriver).then(|| actor.url());
    let sql = sql.to_owned();
    actor.spawn(async move |db| {
        match protocol {
            Protocol::Prepared => sqlx::query(AssertSqlSafe(sql))
                .execute(&db)
                .await
                .map(drop)?,
            Protocol::Text => db.execute(AssertSqlSafe(sql)).await.map(drop)?,
            Protocol::OtherDriver => drop(other_driver(&url.unwrap()).await(sql).await),
        }
        Ok(())
    })
}

#[test]
fn a_check_and_a_write_in_one_function_race() {
    for protocol in PROTOCOLS {
        let body = async |race: Race<Db>| {
            let [a, b] = ["a", "b"].map(|name| sender(&race, name, protocol, "SELECT add_one()"));
            tokio::try_join!(a, b).unwrap();
            assert_eq!(number(race.pool(), READ_1).await, 102, "an update was lost");
        };
        let failure = with_function("").try_run(body).unwrap_err();
        fails_saying(Err(failure.clone()), &["an update was lost", "commits"]);
        let again = with_function("").replay(failure.replay().unwrap());
        assert_eq!(again.try_run(body).unwrap_err().replay(), failure.replay());
        assert!(
            with_function("FOR UPDATE")
                .try_run(body)
                .unwrap()
                .is_exhaustive()
        );
    }
}

#[test]
fn a_write_that_has_yet_to_commit_is_skipped_by_skip_locked() {
    for protocol in PROTOCOLS {
        let seen = RefCell::new(BTreeSet::new());
        bank().explore(Explore::all()).run(async |race| {
            let writer = sender(&race, "writer", protocol, ADD_1);
            let reader = race.spawn("reader", async |db| {
                corpus::first_value(&db, &format!("{LOCK_1} SKIP LOCKED")).await
            });
            let ((), balance) = tokio::try_join!(writer, reader).unwrap();
            seen.borrow_mut().insert(balance);
        });
        let expected = [None, Some("100".into()), Some("101".into())];
        assert_eq!(seen.take(), expected.into(), "{protocol:?}");
    }
}

#[test]
fn no_answer_comes_before_its_commit() {
    for protocol in PROTOCOLS {
        bank().explore(Explore::all()).run(async |race| {
            let rival = script(&race, "rival", &[READ_1, ADD_2]);
            sender(&race, "writer", protocol, ADD_1).await.unwrap();
            assert_eq!(number(race.pool(), READ_1).await, 101);
            rival.await
        });
    }
}

#[test]
fn a_write_that_fails_leaves_its_connection_in_autocommit() {
    for protocol in [Protocol::Prepared, Protocol::Text] {
        let test = bank().pool_size(1).explore(Explore::all());
        test.run(async |race| {
            let writer = race.spawn("writer", async move |db| {
                let insert = "INSERT INTO accounts VALUES (3, 0), (1, 0)";
                let error = match protocol {
                    Protocol::Prepared => sqlx::query(insert).execute(&db).await,
                    _ => db.execute(insert).await,
                };
                let error = error.unwrap_err().into_database_error().unwrap();
                assert!(error.is_unique_violation(), "{error}");
                assert_eq!(run(&db, ADD_1).await, 1);
                db.begin().await?.rollback().await
            });
            tokio::try_join!(writer, script(&race, "reader", &[READ_1])).unwrap();
            let total = "SELECT count(*) + max(balance) FROM accounts";
            assert_eq!(number(race.pool(), total).await, 2 + 101);
        });
    }
}

#[test]
fn a_polling_write_is_cut_short_like_any_other_poll() {
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let poller = race.spawn("poller", async |db| {
            while run(&db, "DELETE FROM log").await == 0 {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        tokio::join!(
            poller,
            script(&race, "writer", &["INSERT INTO log VALUES (1)"])
        )
        .1
    });
    let summary = summary.unwrap();
    assert!(summary.is_exhaustive() && summary.runs() < 30, "{summary}");
}

#[test]
fn a_query_that_commits_on_its_way_passes_and_says_that_it_was_not_stopped() {
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let sql = format!("BEGIN; {ADD_1}; COMMIT");
        let writer = sender(&race, "writer", Protocol::Text, &sql);
        tokio::try_join!(writer, script(&race, "reader", &[READ_1])).map(drop)
    });
    let summary = summary.unwrap().to_string().replace('\n', " ");
    assert!(
        summary.contains("was not stopped before its commit, since it may"),
        "{summary}"
    );
}
