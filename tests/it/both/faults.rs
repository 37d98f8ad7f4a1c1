//! Each fault finds its usual bug, and passes the fix.

mod by_hand;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use race_runtime::{Explore, Task, Test};
use sqlx::{Connection, Transaction};

use super::windows::is_found;
use super::*;

const TAKE_1: &str = "UPDATE accounts SET balance = balance - 1 WHERE id = 1";
const ANNOUNCE: &str = "INSERT INTO log VALUES (1)";
const LOGGED: &str = "SELECT count(*) FROM log";
const MOVED: &str = "SELECT a.balance + b.balance FROM accounts a, accounts b WHERE a.id < b.id";

fn explored() -> Test<Db> {
    bank().explore(Explore::default())
}

#[track_caller]
fn passes_having_tried(fault: &str, body: impl AsyncFn(Race<Db>)) {
    let summary = bank().explore(Explore::all()).try_run(body).unwrap();
    let tried = format!("Faults tried: {fault}.");
    assert!(
        summary.is_exhaustive() && summary.to_string().contains(&tried),
        "{summary}"
    );
}

/// A task that is dropped in the middle of sqlx's `begin` may leave the transaction open.
async fn begin_safely(db: &Pool) -> Transaction<'static, Db> {
    let db = db.clone();
    tokio::spawn(async move { db.begin().await })
        .await
        .unwrap()
        .unwrap()
}

async fn transfer_in_autocommit(db: Pool) {
    run(&db, TAKE_1).await;
    run(&db, ADD_2).await;
}

async fn keeps_the_total(race: Race<Db>, transfer: impl AsyncFnOnce(Pool) + 'static) {
    let request = race.spawn("request", transfer).may_be_cancelled();
    race.sometimes("cancelled", request.await.is_none());
    assert_eq!(number(race.pool(), MOVED).await, 200, "half a transfer");
}

#[test]
fn a_cancelled_request_leaves_half_a_transfer() {
    let body = async |race| keeps_the_total(race, transfer_in_autocommit).await;
    is_found(
        explored,
        body,
        &["half a transfer", "fault: cancelled", "and 1 fault"],
    );
    passes_having_tried("cancelled", async |race| {
        let transfer = async |db| {
            let mut tx = begin_safely(&db).await;
            run(&mut *tx, TAKE_1).await;
            run(&mut *tx, ADD_2).await;
            tx.commit().await.unwrap();
        };
        keeps_the_total(race, transfer).await;
    });
}

#[test]
fn what_a_cancelled_task_has_spawned_finishes_before_the_body_looks() {
    passes_having_tried("cancelled", async |race| {
        let transfer = async |db| tokio::spawn(transfer_in_autocommit(db)).await.unwrap();
        keeps_the_total(race, transfer).await;
    });
}

#[test]
fn a_retry_races_with_what_the_cancelled_request_had_sent() {
    let pay_once = async |db: Pool| {
        if number(&db, LOGGED).await == 0 {
            run(&db, ANNOUNCE).await;
        }
    };
    let body = async |race: Race<Db>| {
        if race
            .spawn("request", pay_once)
            .may_be_cancelled()
            .await
            .is_none()
        {
            race.spawn("retry", pay_once).await;
        }
        assert_eq!(number(race.pool(), LOGGED).await, 1, "it was paid twice");
    };
    is_found(explored, body, &["it was paid twice"]);
}

#[test]
fn a_task_is_cancelled_in_its_sleep_and_around_its_stub_call() {
    let seen = RefCell::new(BTreeSet::new());
    bank().explore(Explore::all()).run(async |race| {
        let stub: Stub<(), ()> = race.inject("stub").await;
        stub.answer_with(async |()| ());
        let got_to = Rc::new(Cell::new("the start"));
        let own = got_to.clone();
        let caller = stub.clone();
        let request = race.spawn("request", async move |db| {
            run(&db, READ_1).await;
            own.set("the sleep");
            tokio::time::sleep(Duration::from_secs(60)).await;
            own.set("the call");
            caller.call(()).await;
            own.set("the end");
        });
        request.may_be_cancelled().await;
        seen.borrow_mut().insert((got_to.get(), stub.calls()));
    });
    let expected = [
        ("the start", 0),
        ("the sleep", 0),
        ("the call", 0),
        ("the call", 1),
        ("the end", 1),
    ];
    assert_eq!(seen.take(), expected.into());
}

#[test]
fn a_cancelled_task_gives_its_session_lock_to_the_pool() {
    let guarded = |closes_on_drop: bool| {
        async move |race: Race<Db>| {
            let request = race.spawn("request", async move |db| {
                let mut connection = db.acquire().await.unwrap();
                if closes_on_drop {
                    connection.close_on_drop();
                }
                for sql in [LOCK, ADD_1, UNLOCK] {
                    run(&mut *connection, sql).await;
                }
            });
            request.may_be_cancelled().await;
        }
    };
    let phrases = [
        "`request` gave a connection back to its pool with a session lock",
        LOCK,
    ];
    is_found(explored, guarded(false), &phrases);
    passes_having_tried("cancelled", guarded(true));
}

#[test]
fn a_cancelled_task_gives_its_transaction_to_the_pool() {
    let body = async |race: Race<Db>| {
        let request = script(&race, "request", &["BEGIN", ADD_1, "COMMIT"]);
        request.may_be_cancelled().await;
    };
    is_found(
        explored,
        body,
        &["back to its pool with an open transaction"],
    );
}

#[test]
fn a_crash_loses_the_row_that_announces_a_change() {
    let outbox = |statements: &'static [&'static str]| {
        async move |race: Race<Db>| {
            let worker = script(&race, "worker", statements).may_crash();
            race.sometimes("crashed", worker.await.is_none());
            let changes = number(race.pool(), READ_1).await - 100;
            assert_eq!(
                number(race.pool(), LOGGED).await,
                changes,
                "nobody was told"
            );
        }
    };
    is_found(
        explored,
        outbox(&[ADD_1, ANNOUNCE]),
        &["nobody was told", "fault: crashed"],
    );
    passes_having_tried("crashed", outbox(&["BEGIN", ADD_1, ANNOUNCE, "COMMIT"]));
}

#[test]
fn after_a_crash_not_even_a_destructor_sends_anything() {
    struct Farewell(Pool);
    impl Drop for Farewell {
        fn drop(&mut self) {
            let db = self.0.clone();
            tokio::spawn(async move { run(&db, ANNOUNCE).await });
        }
    }
    let seen = RefCell::new(BTreeSet::new());
    bank().explore(Explore::all()).run(async |race| {
        let worker = race.spawn("worker", async |db| {
            let farewell = Farewell(db);
            run(&farewell.0, READ_1).await;
            std::mem::forget(farewell);
        });
        let result = worker.may_be_cancelled().may_crash().await;
        let farewells = number(race.pool(), LOGGED).await;
        seen.borrow_mut().insert((result, farewells));
    });
    let expected = [(None, 0), (Some(None), 1), (Some(Some(())), 0)];
    assert_eq!(seen.take(), expected.into());
}

async fn pay(db: &Pool, looks_first: bool) -> sqlx::Result<()> {
    let mut tx = db.begin().await?;
    let paid: i64 = sqlx::query_scalar(LOGGED).fetch_one(&mut *tx).await?;
    if paid == 0 || !looks_first {
        sqlx::query(ANNOUNCE).execute(&mut *tx).await?;
    }
    tx.commit().await
}

#[test]
fn a_retry_after_a_lost_answer_to_commit_pays_twice() {
    for by_url in [false, true] {
        let retried = |looks_first: bool| {
            async move |race: Race<Db>| {
                let payer = race.actor("payer");
                payer.may_disconnect();
                let url = by_url.then(|| payer.url());
                let task = payer.spawn(async move |own| {
                    let db = url.map_or(own, |url| Pool::connect_lazy(&url).unwrap());
                    while pay(&db, looks_first).await.is_err() {
                        tokio::time::sleep(Duration::from_secs(5)).await;
                    }
                });
                task.await;
                assert_eq!(number(race.pool(), LOGGED).await, 1, "it was paid twice");
            }
        };
        let phrases = ["it was paid twice", "fault: disconnected before the answer"];
        is_found(explored, retried(false), &phrases);
        passes_having_tried("disconnected", retried(true));
    }
}

fn is_serialization_failure(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.as_deref() == Some("40001")
}

/// Pays in a transaction, and tries five times. Gives how often it tried, if it got through.
async fn retry(db: Pool, in_transaction: Option<Stub<(), ()>>) -> Option<u32> {
    for attempt in 1..=5 {
        let paid = async {
            let mut tx = db.begin().await?;
            sqlx::query(ADD_1).execute(&mut *tx).await?;
            if let Some(provider) = &in_transaction {
                provider.call(()).await;
            }
            tx.commit().await
        };
        match paid.await {
            Ok(()) => return Some(attempt),
            Err(error) => assert!(is_serialization_failure(&error), "{error}"),
        }
    }
    None
}

fn aborted_payer<T: std::fmt::Debug + 'static>(
    race: &Race<Db>,
    work: impl AsyncFnOnce(Pool) -> T + 'static,
) -> Task<T> {
    let payer = race.actor("payer");
    payer.may_abort();
    payer.spawn(work)
}

#[test]
fn a_retry_after_an_abort_calls_the_provider_again() {
    let charged = |is_inside: bool| {
        async move |race: Race<Db>| {
            let provider: Stub<(), ()> = race.inject("provider").await;
            provider.answer_with(async |()| ());
            let own = provider.clone();
            aborted_payer(&race, async move |db| {
                retry(db, is_inside.then(|| own.clone())).await.unwrap();
                if !is_inside {
                    own.call(()).await;
                }
            })
            .await;
            assert_eq!(number(race.pool(), READ_1).await, 101);
            assert_eq!(provider.calls(), 1, "it was charged twice");
        }
    };
    is_found(
        explored,
        charged(true),
        &["it was charged twice", "fault: aborted", "40001"],
    );
    passes_having_tried("aborted", charged(false));
}

#[test]
fn faults_bounds_how_many_one_run_has() {
    for most in 0..3 {
        let attempts = RefCell::new(BTreeSet::new());
        bank()
            .explore(Explore::all().faults(most))
            .run(async |race| {
                let attempt = aborted_payer(&race, async |db| retry(db, None).await).await;
                attempts.borrow_mut().extend(attempt);
            });
        assert_eq!(attempts.take(), (1..=most + 1).collect());
    }
}

#[race_test(schema = BANK, explore(faults = 2))]
async fn the_attribute_takes_the_bound_on_faults(race: Race<Db>) {
    let attempt = aborted_payer(&race, async |db| retry(db, None).await).await;
    race.sometimes("a third attempt", attempt == Some(3));
}

#[test]
fn a_fault_costs_as_much_as_a_preemption() {
    let bounded = |n| bank().explore(Explore::default().preemptions(n).schedules(1));
    let body = async |race: Race<Db>| {
        let request = race.spawn("request", transfer_in_autocommit);
        assert!(request.may_crash().await.is_some(), "it crashed");
    };
    let summary = bounded(0).try_run(body).unwrap().to_string();
    assert!(
        summary.contains("Faults not tried: cancelled, crashed,"),
        "{summary}"
    );
    fails_saying(bounded(1).try_run(body), &["it crashed"]);
}

#[test]
fn a_task_that_dies_of_an_injected_error_need_not_be_awaited() {
    passes_having_tried("aborted", async |race| {
        aborted_payer(&race, async |db| {
            let mut connection = db.acquire().await?;
            let mut tx = connection.begin().await?;
            tx.execute(ADD_1).await?;
            tx.commit().await
        });
    });
}

#[test]
fn each_fault_needs_explore() {
    let verdict = |allow: fn(&Race<Db>)| bank().try_run(async |race| allow(&race));
    fails_saying(
        verdict(|race| drop(script(race, "a", &[ADD_1]).may_be_cancelled())),
        &["`may_be_cancelled` needs `explore`", "by hand"],
    );
    fails_saying(
        verdict(|race| drop(script(race, "a", &[ADD_1]).may_crash())),
        &["`may_crash` needs `explore`"],
    );
    fails_saying(
        verdict(|race| race.actor("a").may_disconnect()),
        &["`may_disconnect` needs `explore`"],
    );
    fails_saying(
        verdict(|race| race.actor("a").may_abort()),
        &["`may_abort` needs `explore`"],
    );
}

#[test]
fn a_fault_that_has_no_point_fails_the_test() {
    let verdict = explored().try_run(async |race| {
        let payer = aborted_payer(&race, transfer_in_autocommit);
        tokio::join!(payer, script(&race, "reader", &[READ_1])).1
    });
    fails_saying(
        verdict,
        &[
            "`payer` could never be aborted",
            "a statement inside a transaction",
        ],
    );
}

#[race_test(schema = BANK, explore, guards("FOR UPDATE"))]
async fn a_guard_is_checked_with_faults_too(race: Race<Db>) {
    let [a, b] = ["a", "b"]
        .map(|name| race.spawn(name, async |db| withdraw(&db, LOCK_1, 70).await.unwrap()));
    let (a, b) = tokio::join!(a.may_crash(), b);
    assert!(a != Some(true) || !b, "both withdrawals went through");
}

#[test]
fn a_task_is_cancelled_between_a_side_effect_and_the_sending_of_its_statement() {
    let body = async |race: Race<Db>| {
        let taken = Rc::new(Cell::new(0));
        let own = taken.clone();
        let worker = race.spawn("worker", async move |db| {
            own.set(1);
            run(&db, ANNOUNCE).await;
        });
        worker.may_be_cancelled().await;
        assert_eq!(
            number(race.pool(), LOGGED).await,
            taken.get(),
            "a message was lost"
        );
    };
    is_found(
        explored,
        body,
        &["a message was lost", "cancelled before it sends"],
    );
}

#[test]
fn a_task_is_cancelled_in_each_wait_also_before_its_first_statement() {
    let seen = RefCell::new(BTreeSet::new());
    bank().explore(Explore::all()).run(async |race| {
        let sleeps = Rc::new(Cell::new(0));
        let own = sleeps.clone();
        let request = race.spawn("request", async move |db| {
            for _ in 0..2 {
                for _ in 0..2 {
                    own.set(own.get() + 1);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                own.set(own.get() + 1);
                run(&db, READ_1).await;
            }
        });
        request.may_be_cancelled().await;
        seen.borrow_mut().insert(sleeps.get());
    });
    assert_eq!(seen.take(), (0..=6).collect());
}

/// The server drops its handler when the client has gone, as hyper does.
#[test]
fn a_client_hangs_up_at_each_step_of_the_server() {
    let body = async |race: Race<Db>| {
        let (mut answer, answered) = tokio::sync::oneshot::channel();
        let server = race.spawn("server", async move |db| {
            tokio::select! {
                () = answer.closed() => {}
                () = transfer_in_autocommit(db) => answer.send(()).unwrap(),
            }
        });
        let client = race.spawn("client", async |_| answered.await);
        tokio::join!(client.may_be_cancelled(), server);
        assert_eq!(number(race.pool(), MOVED).await, 200, "half a transfer");
    };
    is_found(
        explored,
        body,
        &["half a transfer", "fault: cancelled while it waits"],
    );
}

#[test]
fn the_body_also_waits_for_a_helpers_call_out_of_the_run() {
    passes_having_tried("cancelled", async |race| {
        let work = async |db: Pool| {
            run(&db, TAKE_1).await;
            matrix::call_slow_server().await;
            run(&db, ADD_2).await;
        };
        keeps_the_total(race, async move |db| tokio::spawn(work(db)).await.unwrap()).await;
    });
}
