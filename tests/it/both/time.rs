//! Sleeps, timeouts and polling loops under `explore`.
//!
//! The sleeps here are far longer than the test's timeout, so a test that passes has not waited for
//! them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use race_runtime::{Explore, Test};
use tokio::time::{Instant, sleep, timeout};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn all_orders() -> Test<Db> {
    bank().explore(Explore::all())
}

#[test]
fn a_back_off_costs_no_real_time_and_the_actor_sees_it_pass() {
    let summary = all_orders()
        .timeout(Duration::from_secs(25))
        .try_run(async |race| {
            let patient = race.spawn("patient", async |db| {
                let start = Instant::now();
                for _ in 0..4 {
                    run(&db, READ_1).await;
                    sleep(Duration::from_secs(30)).await;
                }
                start.elapsed()
            });
            let (waited, paid) = tokio::join!(patient, script(&race, "payer", &[ADD_1]));
            assert!(waited >= Duration::from_secs(120));
            paid
        });
    assert_eq!(summary.unwrap().runs(), 11);
}

#[test]
fn twenty_statements_with_a_sleep_after_each_are_all_steps() {
    let seen = RefCell::new(BTreeSet::new());
    all_orders().run(async |race| {
        let actor = race.actor("importer");
        let url = actor.url();
        let importer = actor.spawn(async move |_| {
            let db = Pool::connect(&url).await.unwrap();
            for n in 0..20 {
                run(&db, &format!("INSERT INTO log VALUES ({n})")).await;
                sleep(Duration::from_millis(5)).await;
            }
        });
        let count = race.spawn("reader", async |db| {
            number(&db, "SELECT count(*) FROM log").await
        });
        let (count, ()) = tokio::join!(count, importer);
        seen.borrow_mut().insert(count);
    });
    assert_eq!(seen.take(), (0..=20).collect());
}

#[test]
fn neither_a_held_statement_nor_a_rivals_sleep_fires_a_timeout() {
    for in_helper in [false, true] {
        let summary = all_orders().try_run(async |race| {
            let hasty = race.spawn("hasty", async move |db| {
                let read =
                    async move { timeout(Duration::from_millis(500), number(&db, READ_1)).await };
                if in_helper {
                    tokio::spawn(read).await.unwrap()
                } else {
                    read.await
                }
            });
            let slow = race.spawn("slow", async |db| {
                run(&db, ADD_2).await;
                sleep(HOUR).await;
                run(&db, ADD_2).await;
            });
            tokio::join!(hasty, slow).0.map(drop)
        });
        assert_eq!(summary.unwrap().runs(), 8);
    }
}

#[test]
fn a_timeout_fires_at_once_when_nothing_else_can_move() {
    all_orders().run(async |race| {
        let _holder = race.hold("holder", LOCK_1).await;
        let hasty = race.spawn("hasty", async |db| {
            timeout(HOUR, run(&db, ADD_1)).await.is_err()
        });
        let (has_timed_out, paid) = tokio::join!(hasty, script(&race, "payer", &[ADD_2]));
        assert!(has_timed_out);
        paid
    });
}

#[test]
fn a_timeout_around_a_wait_for_another_actor_does_not_beat_it() {
    all_orders().run(async |race| {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let listener = race.spawn("listener", async move |db| {
            run(&db, READ_1).await;
            timeout(Duration::from_secs(1), receiver).await
        });
        race.spawn("sender", async move |db| {
            run(&db, ADD_2).await;
            sleep(HOUR).await;
            run(&db, ADD_2).await;
            sender.send(()).unwrap();
        });
        listener.await.unwrap().unwrap();
    });
}

#[test]
fn a_timeout_around_a_server_that_never_answers_fires_in_real_time() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let summary = all_orders().try_run(async |race| {
        let caller = race.spawn("caller", async move |db| {
            use tokio::io::{AsyncReadExt, AsyncWriteExt};
            let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
            stream.write_all(b"?").await.unwrap();
            assert!(
                timeout(Duration::from_millis(50), stream.read_u8())
                    .await
                    .is_err()
            );
            run(&db, ADD_1).await;
        });
        tokio::join!(caller, script(&race, "payer", &[ADD_1])).1
    });
    assert_eq!(summary.unwrap().runs(), 6);
}

#[test]
fn a_wait_for_a_thread_that_the_run_cannot_see_is_learnt() {
    let (requests, inbox) = std::sync::mpsc::channel::<tokio::sync::oneshot::Sender<()>>();
    let service = std::thread::spawn(move || {
        for reply in inbox {
            std::thread::sleep(Duration::from_millis(30));
            let _ = reply.send(());
        }
    });
    let summary = all_orders().try_run(async |race| {
        let [a, b] = ["a", "b"].map(|name| {
            let requests = requests.clone();
            race.spawn(name, async move |db| {
                run(&db, READ_1).await;
                let (reply, answer) = tokio::sync::oneshot::channel();
                requests.send(reply).unwrap();
                answer.await.unwrap();
                run(&db, ADD_1).await;
            })
        });
        tokio::join!(a, b);
    });
    assert_eq!(summary.unwrap().runs(), 10);
    drop(requests);
    service.join().unwrap();
}

#[test]
fn a_retry_that_gives_up_is_explored() {
    let gave_up = Cell::new(0);
    all_orders().run(async |race| {
        let waiter = race.spawn("waiter", async |db| {
            for _ in 0..13 {
                if number(&db, READ_1).await == 101 {
                    return true;
                }
                sleep(Duration::from_secs(30)).await;
            }
            false
        });
        let (has_seen, paid) = tokio::join!(waiter, script(&race, "payer", &[ADD_1]));
        gave_up.set(gave_up.get() + u32::from(!has_seen));
        paid
    });
    assert!(gave_up.get() > 0);
}

#[test]
fn look_ups_that_find_nothing_are_all_steps() {
    let summary = all_orders().try_run(async |race| {
        let look_ups = script(&race, "reader", &["SELECT n FROM log WHERE n = 1"; 30]);
        tokio::try_join!(look_ups, script(&race, "auditor", &[READ_1])).map(drop)
    });
    // 31 orders, and a window at each answer.
    assert_eq!(summary.unwrap().runs(), 31 + 31);
}

#[test]
fn a_polling_loop_is_cut_short_and_that_is_no_doubt() {
    let summary = all_orders().try_run(async |race| {
        let poller = race.spawn("poller", async |db| {
            while number(&db, READ_1).await == 100 {
                sleep(Duration::from_secs(1)).await;
            }
        });
        tokio::join!(poller, script(&race, "payer", &[ADD_2, ADD_1])).1
    });
    let summary = summary.unwrap();
    assert!(summary.is_exhaustive() && summary.runs() < 20, "{summary}");
    assert!(
        summary.to_string().contains("A polling loop was cut short"),
        "{summary}"
    );
}

#[test]
fn a_loop_that_polls_until_a_real_time_is_cut_short_too() {
    let summary = all_orders().try_run(async |race| {
        let poller = race.spawn("poller", async |db| {
            let start = std::time::Instant::now();
            while start.elapsed() < Duration::from_millis(400) {
                run(&db, READ_1).await;
                sleep(Duration::from_millis(50)).await;
            }
            run(&db, ADD_1).await
        });
        tokio::join!(poller, script(&race, "payer", &[ADD_2])).1
    });
    assert_eq!(summary.unwrap().runs(), 6);
}

#[test]
fn the_clock_fires_every_actors_timers() {
    all_orders().run(async |race| {
        let clock: Clock = race.inject("clock").await;
        let gate = race.gate("never");
        let timers = ["a", "b"].map(|name| {
            let gate = gate.clone();
            race.spawn(name, async move |db| {
                assert!(timeout(HOUR, gate.wait()).await.is_err());
                run(&db, ADD_1).await;
            })
        });
        clock.advance(HOUR * 2).await;
        futures::future::join_all(timers).await;
    });
}

#[test]
fn a_mutex_that_is_held_across_a_sleep_is_waited_for() {
    let summary = all_orders().try_run(async |race| {
        let mutex = Arc::new(tokio::sync::Mutex::new(()));
        let [a, b] = ["a", "b"].map(|name| {
            let mutex = mutex.clone();
            race.spawn(name, async move |db| {
                let _guard = mutex.lock().await;
                let balance = number(&db, READ_1).await;
                sleep(HOUR).await;
                run(
                    &db,
                    &format!("UPDATE accounts SET balance = {} WHERE id = 1", balance + 1),
                )
                .await;
            })
        });
        tokio::join!(a, b);
        assert_eq!(number(race.pool(), READ_1).await, 102);
    });
    assert!(summary.unwrap().is_exhaustive());
}

#[test]
fn a_long_sleep_ends_the_heartbeat_beside_it() {
    let serial = Explore::default().preemptions(0).schedules(1);
    bank()
        .timeout(Duration::from_secs(8))
        .explore(serial)
        .run(async |race| {
            let worker = race.spawn("worker", async |db| {
                let heartbeat = async {
                    loop {
                        sleep(HOUR).await;
                        run(&db, READ_1).await;
                    }
                };
                tokio::select! {
                    () = heartbeat => {}
                    () = sleep(HOUR * 19 / 2) => {}
                }
            });
            tokio::join!(worker, script(&race, "payer", &[ADD_2])).1
        });
}
