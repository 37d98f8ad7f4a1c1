//! Waits that the scheduler cannot see directly. None may hide an order, or fire a timeout.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::{FuturesUnordered, StreamExt};
use futures::{FutureExt, future};
use race_runtime::{Explore, Summary};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

async fn overwrite(db: &Pool) {
    let balance = number(db, READ_1).await;
    run(
        db,
        &format!("UPDATE accounts SET balance = {} WHERE id = 1", balance + 1),
    )
    .await;
}

/// `body` adds one twice. The lost update must be found, and its token must find it again.
#[track_caller]
fn loses_an_update(body: impl AsyncFn(&Race<Db>)) {
    let checked = async |race: Race<Db>| {
        body(&race).await;
        assert_eq!(number(race.pool(), READ_1).await, 102, "an update was lost");
    };
    let failure = bank()
        .explore(Explore::all())
        .try_run(checked)
        .expect_err("nothing was found");
    assert!(
        failure.message().contains("an update was lost"),
        "{failure}"
    );
    let again = bank()
        .replay(failure.replay().unwrap())
        .try_run(checked)
        .unwrap_err();
    assert_eq!(again.replay(), failure.replay(), "{again}");
}

/// A rival's statement must get in on both sides of one that follows `wait`.
#[track_caller]
fn hides_no_order(wait: impl AsyncFn() + Clone + 'static) {
    let seen = RefCell::new(BTreeSet::new());
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let wait = wait.clone();
        let writer = race.spawn("writer", async move |db| {
            run(&db, ADD_1).await;
            wait().await;
            run(&db, ADD_1).await;
        });
        let reader = race.spawn("reader", async |db| number(&db, READ_1).await);
        let (balance, ()) = tokio::join!(reader, writer);
        seen.borrow_mut().insert(balance);
    });
    assert_eq!(
        (summary.unwrap().runs(), seen.take()),
        (8, [100, 101, 102].into())
    );
}

fn passes(body: impl AsyncFn(Race<Db>)) -> Summary {
    bank().explore(Explore::all()).try_run(body).unwrap()
}

async fn add_after_a_sleep(db: Pool) {
    run(&db, "SELECT 1").await;
    sleep(MINUTE).await;
    run(&db, ADD_1).await;
}

#[test]
fn a_sleep_beside_a_statement_in_a_join() {
    loses_an_update(async |race| {
        race.spawn("server", async |db| {
            tokio::join!(add_after_a_sleep(db.clone()), overwrite(&db))
        })
        .await;
    });
}

#[test]
fn a_sleep_beside_a_statement_in_a_combinator() {
    loses_an_update(async |race| {
        let server = race.spawn("server", async |db| {
            let requests = [
                add_after_a_sleep(db.clone()).boxed_local(),
                overwrite(&db).boxed_local(),
            ];
            FuturesUnordered::from_iter(requests).count().await
        });
        server.await;
    });
}

#[test]
fn a_sleep_beside_a_statement_of_another_helper() {
    loses_an_update(async |race| {
        let server = race.spawn("server", async |db| {
            let sleeper = tokio::spawn(add_after_a_sleep(db.clone()));
            tokio::try_join!(sleeper, tokio::spawn(async move { overwrite(&db).await }))
        });
        server.await.unwrap();
    });
}

#[test]
fn two_helpers_that_sleep_for_different_times_in_one_place() {
    loses_an_update(async |race| {
        let server = race.spawn("server", async |db| {
            let handle = |minutes| {
                let db = db.clone();
                tokio::spawn(async move {
                    run(&db, "SELECT 1").await;
                    sleep(MINUTE * minutes).await;
                    overwrite(&db).await;
                })
            };
            future::try_join_all([1, 5].map(handle)).await
        });
        server.await.unwrap();
    });
}

#[test]
fn a_workers_tick_beside_its_shutdown() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        race.actor("worker").background(async |db| {
            let shutdown = Notify::new();
            loop {
                tokio::select! {
                    () = shutdown.notified() => return,
                    () = sleep(MINUTE * 10) => drop(db.execute("UPDATE accounts SET balance = 0").await),
                }
            }
        });
        let reader = race.spawn("reader", async |db| number(&db, READ_1).await);
        assert_eq!(reader.await, 100, "the worker got there first");
    });
    fails_saying(verdict, &["the worker got there first"]);
}

#[test]
fn a_timeout_that_always_fires() {
    hides_no_order(async || assert!(timeout(MINUTE, Notify::new().notified()).await.is_err()));
}

#[test]
fn a_child_process() {
    hides_no_order(async || {
        assert!(
            tokio::process::Command::new("true")
                .status()
                .await
                .unwrap()
                .success()
        )
    });
}

#[test]
fn a_thread_that_answers_at_once() {
    hides_no_order(async || {
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_micros(700));
            sender.send(())
        });
        tokio::spawn(receiver).await.unwrap().unwrap();
    });
}

#[test]
fn a_mock_that_the_body_has_spawned() {
    let summary = passes(async |race| {
        let (request, requested) = oneshot::channel();
        let (response, responded) = oneshot::channel();
        tokio::spawn(async {
            requested.await.unwrap();
            sleep(Duration::from_millis(2)).await;
            response.send(())
        });
        let caller = race.spawn("caller", async |db| {
            run(&db, ADD_1).await;
            request.send(()).unwrap();
            responded.await.unwrap();
            run(&db, ADD_1).await;
        });
        tokio::join!(caller, script(&race, "payer", &[ADD_1, ADD_1]))
            .1
            .unwrap();
    });
    assert_eq!(summary.runs(), 14);
}

#[test]
fn a_timeout_in_a_combinator_is_no_sleep() {
    passes(async |race| {
        let reader = race.spawn("reader", async |db| {
            let reads = futures::stream::iter(0..2).map(|_| timeout(MINUTE, number(&db, READ_1)));
            reads
                .buffer_unordered(2)
                .all(async |read| read.is_ok())
                .await
        });
        assert!(tokio::join!(reader, script(&race, "payer", &[ADD_1])).0);
    });
}

#[test]
fn a_helpers_timeout_is_not_fired_by_another_helpers_sleep() {
    passes(async |race| {
        let permits = Arc::new(Semaphore::new(1));
        let own = permits.clone();
        let holder = race.spawn("holder", async |db| {
            let work = async move {
                let _permit = own.acquire().await;
                add_after_a_sleep(db).await;
            };
            tokio::spawn(work).await
        });
        let waiter = race.spawn("waiter", async |db| {
            let work = async move {
                run(&db, READ_1).await;
                drop(
                    timeout(Duration::from_secs(1), permits.acquire())
                        .await
                        .unwrap(),
                );
            };
            tokio::spawn(work).await
        });
        tokio::try_join!(holder, waiter).unwrap();
    });
}

#[test]
fn a_loop_that_polls_for_a_rival_does_not_use_up_its_deadline() {
    for in_memory in [false, true] {
        passes(async |race| {
            let is_paid = Arc::new(AtomicBool::new(false));
            let own = is_paid.clone();
            let poller = race.spawn("poller", async move |db| {
                run(&db, ADD_2).await;
                let poll = async {
                    while if in_memory {
                        !own.load(Ordering::SeqCst)
                    } else {
                        number(&db, READ_1).await == 100
                    } {
                        sleep(Duration::from_millis(100)).await;
                    }
                };
                timeout(Duration::from_secs(3), poll).await
            });
            let payer = race.spawn("payer", async move |db| {
                run(&db, ADD_1).await;
                is_paid.store(true, Ordering::SeqCst);
            });
            tokio::join!(poller, payer).0.unwrap();
        });
    }
}
