//! Code that is more than a list of statements. Each shape has its bug found, and passes and ends
//! without it.

use std::sync::Arc;

use race_runtime::{Explore, Test};
use tokio::sync::{Mutex, mpsc};

use super::*;

fn check(test: impl Fn() -> Test<Db>, body: impl AsyncFn(Race<Db>, bool)) {
    let test = || test().explore(Explore::default().schedules(60));
    let failure = test()
        .try_run(async |race| body(race, true).await)
        .expect_err("the bug was not found");
    assert!(
        failure.to_string().contains("the test panicked"),
        "{failure}"
    );
    let replayed = test()
        .replay(failure.replay().unwrap())
        .try_run(async |race| body(race, true).await);
    fails_saying(replayed, &["the test panicked"]);
    test().run(async |race| body(race, false).await);
}

/// Runs `work` as two actors, each of which should add one to the first account.
async fn both_add(race: &Race<Db>, work: impl AsyncFnOnce(Pool) + Clone + 'static) {
    let [a, b] = ["a", "b"].map(|name| race.spawn(name, work.clone()));
    tokio::join!(a, b);
    assert_eq!(number(race.pool(), READ_1).await, 102);
}

async fn write(db: &Pool, balance: i64, condition: &str) -> bool {
    run(
        db,
        &format!("UPDATE accounts SET balance = {balance} WHERE id = 1 {condition}"),
    )
    .await
        == 1
}

async fn read_then_add(db: &Pool) {
    write(db, number(db, READ_1).await + 1, "").await;
}

#[test]
fn a_mutex() {
    check(bank, async |race, buggy| {
        let mutex = Arc::new(Mutex::new(()));
        both_add(&race, async move |db| {
            let guard = mutex.lock().await;
            let balance = number(&db, READ_1).await;
            let _guard = (!buggy).then_some(guard);
            write(&db, balance + 1, "").await;
        })
        .await;
    });
}

#[test]
fn a_channel() {
    check(bank, async |race, buggy| {
        let (send, mut receive) = mpsc::channel(1);
        let producer = race.spawn("producer", async move |db| {
            let mut tx = db.begin().await.unwrap();
            run(&mut *tx, ADD_1).await;
            if buggy {
                send.send(()).await.unwrap();
            }
            tx.commit().await.unwrap();
            let _ = send.try_send(());
        });
        let consumer = race.spawn("consumer", async move |db| {
            run(&db, "SELECT 1").await;
            receive.recv().await;
            number(&db, READ_1).await
        });
        assert_eq!(tokio::join!(producer, consumer).1, 101);
    });
}

#[test]
fn a_sleep_before_a_retry() {
    check(bank, async |race, buggy| {
        both_add(&race, async move |db| {
            let mut balance = number(&db, READ_1).await;
            let mut condition = format!("AND balance = {balance}");
            while !write(&db, balance + 1, &condition).await {
                tokio::time::sleep(Duration::from_millis(40)).await;
                balance = if buggy {
                    balance
                } else {
                    number(&db, READ_1).await
                };
                condition = if buggy {
                    String::new()
                } else {
                    format!("AND balance = {balance}")
                };
            }
        })
        .await;
    });
}

#[test]
fn a_long_sleep_that_hides_the_race_from_a_real_clock() {
    check(bank, async |race, buggy| {
        let add = async move |db: Pool| {
            if buggy {
                read_then_add(&db).await
            } else {
                _ = run(&db, ADD_1).await
            }
        };
        let late = race.spawn("late", async move |db| {
            tokio::time::sleep(Duration::from_millis(120)).await;
            add(db).await;
        });
        tokio::join!(late, race.spawn("early", add));
        assert_eq!(number(race.pool(), READ_1).await, 102);
    });
}

#[test]
fn a_retry_loop_on_serialization_failures() {
    check(bank, async |race, buggy| {
        both_add(&race, async move |db| {
            let mut stale = None;
            loop {
                let mut tx = db.begin_with(SERIALIZABLE).await.unwrap();
                let fresh = number(&mut *tx, READ_1).await;
                let balance = if buggy {
                    *stale.get_or_insert(fresh)
                } else {
                    fresh
                };
                let sql = format!("UPDATE accounts SET balance = {balance} + 1 WHERE id = 1");
                if tx.execute(AssertSqlSafe(sql)).await.is_ok() {
                    return tx.commit().await.unwrap();
                }
                tx.rollback().await.unwrap();
            }
        })
        .await;
    });
}

#[test]
fn a_spin_on_a_try_lock() {
    check(bank, async |race, buggy| {
        both_add(&race, async move |db| {
            let mut lock = db.acquire().await.unwrap();
            let early = if buggy {
                Some(number(&db, READ_1).await)
            } else {
                None
            };
            while number(&mut *lock, TRY_LOCK).await == 0 {}
            let balance = if let Some(early) = early {
                early
            } else {
                number(&db, READ_1).await
            };
            write(&db, balance + 1, "").await;
            run(&mut *lock, UNLOCK).await;
        })
        .await;
    });
}

#[test]
fn a_join_of_two_queries() {
    check(bank, async |race, buggy| {
        let add = async move |db: &Pool| {
            if buggy {
                read_then_add(db).await
            } else {
                _ = run(db, ADD_1).await
            }
        };
        race.spawn("one", async move |db| _ = tokio::join!(add(&db), add(&db)))
            .await;
        assert_eq!(number(race.pool(), READ_1).await, 102);
    });
}

#[test]
fn a_background_worker() {
    check(bank, async |race, buggy| {
        race.actor("worker").background(async move |db| {
            loop {
                let jobs = number(&db, "SELECT count(*) FROM log").await;
                if jobs > 0 {
                    let mut tx = db.begin().await.unwrap();
                    let taken = run(&mut *tx, "DELETE FROM log").await as i64;
                    run(
                        &mut *tx,
                        &format!(
                            "UPDATE accounts SET balance = balance + {} WHERE id = 1",
                            if buggy { jobs } else { taken }
                        ),
                    )
                    .await;
                    tx.commit().await.unwrap();
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        script(&race, "client", &["INSERT INTO log VALUES (1)"; 2])
            .await
            .unwrap();
        race.until("the queue is empty", async || {
            number(race.pool(), "SELECT count(*) FROM log").await == 0
        })
        .await;
        assert_eq!(number(race.pool(), READ_1).await, 102);
    });
}

#[test]
fn stub_calls() {
    check(bank, async |race, buggy| {
        let provider: Stub<(), ()> = race.inject("provider").await;
        provider.answer_with(|()| async {});
        let [a, b] = ["a", "b"].map(|name| {
            let provider = provider.clone();
            race.spawn(name, async move |db| {
                let is_due = if buggy {
                    number(&db, READ_1).await == 100
                } else {
                    write(&db, 0, "AND balance = 100").await
                };
                if is_due {
                    provider.call(()).await;
                    write(&db, 0, "").await;
                }
            })
        });
        tokio::join!(a, b);
        assert_eq!(provider.calls(), 1);
    });
}

#[test]
fn random_ids() {
    check(bank, async |race, buggy| {
        both_add(&race, async move |db| {
            run(
                &db,
                &format!("INSERT INTO log VALUES ({})", fastrand::i64(..)),
            )
            .await;
            withdraw(&db, if buggy { READ_1 } else { LOCK_1 }, -1)
                .await
                .unwrap();
        })
        .await;
    });
}

#[test]
fn a_pool_of_one() {
    check(
        || bank().pool_size(1),
        async |race, buggy| {
            let pool = race.pool().clone();
            both_add(&race, async move |_| {
                if buggy {
                    read_then_add(&pool).await
                } else {
                    drop(withdraw(&pool, READ_1, -1).await)
                }
            })
            .await;
        },
    );
}

#[test]
fn threads_with_drivers_of_their_own() {
    check(bank, async |race, buggy| {
        let threads = ["a", "b"].map(|name| {
            let actor = race.actor(name);
            let url = actor.url();
            let work = async move {
                withdraw(
                    &Pool::connect(&url).await.unwrap(),
                    if buggy { READ_1 } else { LOCK_1 },
                    -1,
                )
                .await
                .unwrap()
            };
            let thread = move || {
                tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()
                    .unwrap()
                    .block_on(work)
            };
            actor.spawn(async |_| tokio::task::spawn_blocking(thread).await.unwrap())
        });
        futures::future::join_all(threads).await;
        assert_eq!(number(race.pool(), READ_1).await, 102);
    });
}
