//! A pool's misuse fails an exploration.

use race_runtime::{Explore, Failure, Summary, Test};

use super::*;

/// Two actors that send these statements through their pools, each on any connection.
fn through_the_pool(
    test: Test<Db>,
    statements: &'static [&'static str],
) -> Result<Summary, Failure> {
    test.explore(Explore::default()).try_run(async |race| {
        let [a, b] = ["a", "b"].map(|name| {
            race.spawn(name, async move |db| {
                for sql in statements {
                    run(&db, sql).await;
                }
            })
        });
        tokio::join!(a, b);
    })
}

#[test]
fn a_session_lock_that_is_taken_through_the_pool() {
    let verdict = through_the_pool(bank(), &[LOCK, READ_1, UNLOCK]);
    assert_eq!(verdict.as_ref().unwrap_err().runs(), 1);
    fails_saying(
        verdict,
        &[
            "`a` gave a connection back to its pool with a session lock",
            "`acquire()`",
        ],
    );
}

#[test]
fn a_pool_of_one_may_keep_a_session_lock() {
    let summary = through_the_pool(bank().pool_size(1), &[LOCK, READ_1, UNLOCK]);
    assert!(summary.unwrap().is_exhaustive());
}

#[test]
fn a_session_lock_that_a_function_takes() {
    let function = match ENGINE {
        "postgres" => "LANGUAGE sql AS 'SELECT pg_try_advisory_lock(7)::int::int8'",
        _ => "DETERMINISTIC RETURN GET_LOCK('taken_by_a_function', 0)",
    };
    let test = bank().schema(format!("CREATE FUNCTION elect() RETURNS bigint {function}"));
    fails_saying(
        through_the_pool(test, &["SELECT elect()"]),
        &["with a session lock"],
    );
}

#[test]
fn a_transaction_that_is_begun_through_the_pool() {
    fails_saying(
        through_the_pool(bank().pool_size(1), &["BEGIN", ADD_1, "COMMIT"]),
        &[
            "`a` gave a connection back to its pool with an open transaction",
            "`begin()`",
        ],
    );
}

#[test]
fn a_lock_on_a_connection_of_its_own_is_no_misuse() {
    bank().explore(Explore::all()).run(async |race| {
        let [a, b] = ["a", "b"].map(|name| script(&race, name, &[LOCK, READ_1, UNLOCK]));
        tokio::try_join!(a, b).map(drop)
    });
}

#[test]
fn a_second_connection_that_is_asked_for_inside_a_transaction() {
    for has_heartbeat in [false, true] {
        let test = bank().pool_size(1).explore(Explore::default());
        let verdict = test.try_run(async |race| {
            if has_heartbeat {
                race.actor("monitor").background(async |db| {
                    loop {
                        run(&db, "SELECT 1").await;
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                });
            }
            let request = race.spawn("request", async |db| {
                let _tx = db.begin().await.unwrap();
                number(&db, READ_1).await
            });
            let _ = tokio::join!(request, script(&race, "payer", &[ADD_1]));
        });
        fails_saying(
            verdict,
            &[
                "`request` waits for a second connection of a pool whose connections are all held by",
                "pool_size = 1",
                "Use the transaction",
            ],
        );
    }
}

#[test]
fn a_wait_for_a_connection_that_will_come_back_is_no_misuse() {
    bank()
        .pool_size(1)
        .explore(Explore::all())
        .run(async |race| {
            let server = race.actor("server");
            let [a, b] = [0, 1].map(|_| {
                server.spawn(async |db| {
                    let mut tx = db.begin().await?;
                    tokio::time::sleep(Duration::from_secs(5)).await;
                    run(&mut *tx, ADD_1).await;
                    tx.commit().await
                })
            });
            tokio::try_join!(a, b).map(drop)
        });
}
