//! What an actor starts with `tokio::spawn` is the actor's: its statements, its panics, its death
//! and its last work.

use std::sync::Arc;

use race_runtime::Explore;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::*;

const COUNT: &str = "SELECT count(*) FROM log";
const LOG: &str = "INSERT INTO log VALUES (1)";

#[race_test(schema = BANK)]
async fn a_helpers_statement_on_the_shared_pool_is_its_actors(race: Race<Db>, observer: Observer) {
    let holder = race.hold("holder", LOCK_1).await;
    let shared = race.pool().clone();
    let job = race.spawn("job", async move |_| {
        tokio::task::spawn_local(async move { run(&shared, ADD_1).await }).await
    });
    observer.blocked(&job).by(&holder).await;
    holder.commit().await.unwrap();
    assert_eq!(job.await.unwrap(), 1);
}

#[test]
fn a_helper_stands_for_no_task_of_an_actor_that_has_two() {
    let verdict = bank().try_run(async |race| {
        let _holder = race.hold("holder", LOCK_1).await;
        let server = race.actor("server");
        server.spawn(async |db| tokio::spawn(async move { run(&db, ADD_1).await }).await);
        let gate = race.gate("gate");
        let reader = server.spawn(async move |db| (number(&db, READ_1).await, gate.wait().await));
        race.observer().blocked(&reader).await;
    });
    fails_saying(
        verdict,
        &["`server` stopped at gate `gate` without waiting for a lock"],
    );
}

#[test]
fn a_helpers_panic_fails_the_test_unless_it_is_allowed() {
    let verdict = |is_allowed| {
        bank().try_run(async |race| {
            let server = race.actor("server");
            if is_allowed {
                server.allow_panics();
            }
            let request = server.spawn(async |db| {
                tokio::spawn(async move { assert_eq!(number(&db, READ_1).await, 7) }).await
            });
            assert!(request.await.unwrap_err().is_panic());
        })
    };
    fails_saying(
        verdict(false),
        &[
            "a task that `server` spawned panicked",
            "right: 7",
            "spawns.rs",
            "`allow_panics`",
        ],
    );
    verdict(true).unwrap();
}

#[test]
fn a_panic_on_a_blocking_thread_fails_the_test() {
    let verdict = bank().try_run(async |race| {
        race.spawn("server", async |_| {
            drop(tokio::task::spawn_blocking(|| panic!("no disk")).await)
        })
        .await;
    });
    fails_saying(verdict, &["a task that `server` spawned panicked: no disk"]);
}

#[race_test(schema = BANK)]
async fn a_crash_ends_all_that_the_actor_has_started(race: Race<Db>) {
    let worker = race.actor("worker");
    let url = worker.url();
    let shared = race.pool().clone();
    let alive = Arc::new(());
    let own_alive = alive.clone();
    worker.background(async move |own| {
        for db in [own, shared, Pool::connect(&url).await.unwrap()] {
            let alive = own_alive.clone();
            tokio::spawn(async move {
                let _alive = alive;
                loop {
                    let _ = db.execute(LOG).await;
                    sleep(Duration::from_millis(1)).await;
                }
            });
        }
        std::future::pending::<()>().await;
    });
    race.until("the hearts beat", async || {
        number(race.pool(), COUNT).await > 9
    })
    .await;
    worker.crash().await;
    assert_eq!(Arc::strong_count(&alive), 1, "a helper is still alive");
    let beats = number(race.pool(), COUNT).await;
    assert_eq!(worker.spawn(async |db| run(&db, LOG).await).await, 1);
    assert_eq!(number(race.pool(), COUNT).await, beats + 1);
}

#[race_test(schema = BANK, pool_size = 1)]
async fn a_crash_spares_a_shared_connection_that_another_actor_has(race: Race<Db>) {
    let opener = race.actor("opener");
    let shared = race.pool().clone();
    opener
        .spawn(async move |_| run(&shared, READ_1).await)
        .await;
    let user = race.actor("user");
    let pause = user.pause_before("COMMIT");
    let shared = race.pool().clone();
    let paid = user.spawn(async move |_| withdraw(&shared, LOCK_1, 10).await);
    pause.reached().await;
    opener.crash().await;
    pause.resume();
    assert!(paid.await.unwrap());
    assert_eq!(number(race.pool(), READ_1).await, 90);
}

#[test]
fn a_helper_that_is_asleep_when_the_body_ends_still_does_its_work() {
    for test in [bank(), bank().explore(Explore::default())] {
        let verdict = test.try_run(async |race| {
            let request = race.spawn("request", async |db| {
                run(&db, READ_1).await;
                tokio::spawn(async move {
                    sleep(Duration::from_secs(30)).await;
                    run(&db, "INSERT INTO accounts VALUES (1, 0)").await
                });
            });
            tokio::join!(request, script(&race, "payer", &[ADD_2])).1
        });
        fails_saying(
            verdict,
            &[
                "a task that `request` spawned panicked",
                "INSERT INTO accounts",
            ],
        );
    }
}

#[test]
fn a_heartbeat_and_a_helper_that_only_waits_are_cancelled_and_that_is_no_doubt() {
    let body = async |race: Race<Db>| {
        let (_sender, never) = oneshot::channel::<()>();
        let request = race.spawn("request", async |db| {
            let own = db.clone();
            tokio::spawn(async move {
                loop {
                    sleep(Duration::from_secs(5)).await;
                    run(&own, READ_1).await;
                }
            });
            tokio::spawn(never);
            run(&db, ADD_1).await
        });
        tokio::join!(request, script(&race, "payer", &[ADD_2])).1
    };
    bank().run(body);
    assert!(
        bank()
            .explore(Explore::all())
            .try_run(body)
            .unwrap()
            .is_exhaustive()
    );
}

#[test]
fn a_background_workers_first_round_is_explored_whole() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        race.actor("worker").background(async |db| {
            loop {
                let balance = number(&db, READ_1).await;
                sleep(Duration::from_secs(200)).await;
                run(
                    &db,
                    &format!("UPDATE accounts SET balance = {balance} WHERE id = 1"),
                )
                .await;
                sleep(Duration::from_secs(1000)).await;
            }
        });
        script(&race, "payer", &[ADD_1, ADD_2]).await.unwrap();
        assert_eq!(
            number(race.pool(), READ_1).await,
            101,
            "the payment was undone"
        );
    });
    fails_saying(verdict, &["the payment was undone"]);
}

#[test]
fn a_task_that_outlasts_the_timeout_after_the_body_fails_the_test() {
    let verdict = bank()
        .timeout(Duration::from_millis(300))
        .try_run(async |race| {
            race.spawn("sleeper", async |_| sleep(Duration::from_secs(600)).await);
        });
    fails_saying(
        verdict,
        &[
            "timed out after 300ms, waiting for `sleeper` to finish after the body had ended",
            "`background`",
        ],
    );
}

#[race_test(schema = BANK, flavor = "multi_thread")]
async fn a_task_may_block_in_place_on_a_multi_thread_runtime(race: Race<Db>) {
    let job = race.spawn("job", async |db| {
        tokio::task::block_in_place(|| {
            tokio::runtime::Handle::current().block_on(number(&db, READ_1))
        })
    });
    assert_eq!(job.await, 100);
}

#[test]
fn two_requests_helpers_with_the_same_statement_both_finish() {
    let verdict = bank().try_run(async |race| {
        let server = race.actor("server");
        let request = async |db: Pool| {
            tokio::spawn(async move {
                sleep(Duration::from_secs(1)).await;
                run(&db, "INSERT INTO accounts VALUES (3, 0)").await
            });
        };
        tokio::join!(server.spawn(request), server.spawn(request));
    });
    fails_saying(verdict, &["a task that `server` spawned panicked"]);
}

#[race_test(schema = BANK)]
async fn a_thread_that_outlives_a_crash_cannot_connect_again(race: Race<Db>, started: Gate) {
    let worker = race.actor("worker");
    let url = worker.url();
    let (go_on, told) = std::sync::mpsc::channel();
    let (report, reported) = oneshot::channel();
    let own = started.clone();
    worker.background(async |_| {
        tokio::task::spawn_blocking(move || {
            own.open();
            told.recv().unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            report
                .send(runtime.unwrap().block_on(Pool::connect(&url)).map(drop))
                .unwrap();
        })
        .await
    });
    started.opened_by(&worker).await;
    worker.crash().await;
    go_on.send(()).unwrap();
    let refusal = reported.await.unwrap().unwrap_err().to_string();
    assert!(refusal.contains("this actor has crashed"), "{refusal}");
}

/// `idle` has sent a statement through the same URL, but it is `payer` that waits.
#[test]
fn a_statement_through_a_url_is_only_its_own_tasks() {
    let observe = |looks_at_payer: bool, shares_client: bool| {
        bank().try_run(async |race| {
            let holder = race.hold("holder", LOCK_1).await;
            let server = race.actor("server");
            let url = server.url();
            let (share, shared) = tokio::sync::oneshot::channel();
            let gate = race.gate("end");
            let own_url = url.clone();
            let idle = server.spawn(async move |_| {
                let client = other_driver(&own_url).await;
                client(READ_1.into()).await;
                let _ = share.send(client.clone());
                gate.wait().await;
            });
            let payer = server.spawn(async move |_| {
                let mut client = shared.await.unwrap();
                if !shares_client {
                    client = other_driver(&url).await;
                }
                client(ADD_1.into()).await
            });
            let observer = race.observer();
            let task = if looks_at_payer {
                observer.blocked(&payer)
            } else {
                observer.blocked(&idle)
            };
            task.by(&holder).await;
        })
    };
    observe(true, false).unwrap();
    for shares_client in [false, true] {
        fails_saying(
            observe(false, shares_client),
            &["without waiting for `holder`"],
        );
    }
}
