use std::cell::{Cell, RefCell};
use std::rc::Rc;

use race_runtime::{Failure, Summary, Test};

use super::*;

/// Blocks one task on a holder, one at a gate and one in a long statement, and then ends by `end`.
fn ends_by(
    timeout: Duration,
    end: impl AsyncFn(&Race<Db>) -> Result<(), String>,
) -> Result<Summary, Failure> {
    let (finished, database) = (Rc::new(Cell::new(0)), RefCell::new(String::new()));
    // A schema of its own, so that no other test leases the database before it has been looked at.
    let own = format!("-- {:?}", std::thread::current().name());
    let verdict = bank().schema(own).timeout(timeout).try_run(async |race| {
        *database.borrow_mut() = sqlx::query_scalar(DATABASE)
            .fetch_one(race.pool())
            .await
            .unwrap();
        let (_row, _session, gate) = (
            race.hold("row", LOCK_1).await,
            race.hold("session", LOCK).await,
            race.gate("shut"),
        );
        for (name, sql) in [("writer", ADD_1), ("locker", LOCK), ("gated", READ_1)] {
            let (finished, gate) = (finished.clone(), gate.clone());
            let task = race.spawn(name, async move |db| {
                if name == "gated" {
                    gate.wait().await;
                }
                run(&db, sql).await;
                finished.set(finished.get() + 1);
            });
            assert_ne!(race.observer().settled(&task).await, Settled::Finished);
        }
        race.actor("sleeper")
            .background(async |db| run(&db, SLEEP).await);
        end(&race).await
    });
    assert_eq!(finished.get(), 3, "the tasks were not awaited: {verdict:?}");
    let at_work = AT_WORK.replace("{}", &database.borrow());
    Test::<Db>::new("witness").run(async |race| assert_eq!(number(race.pool(), &at_work).await, 0));
    verdict
}

const LONG: Duration = Duration::from_secs(60);
const STANDING: [&str; 3] = [
    "`writer` is waiting for a row lock of `row`",
    "`locker` is waiting for an advisory lock of `session`",
    "`gated` is waiting at gate `shut`",
];

#[test]
fn after_a_pass() {
    ends_by(LONG, async |_| Ok(())).unwrap();
}

#[test]
fn after_a_panic() {
    let verdict = ends_by(LONG, async |_| panic!("boom"));
    fails_saying(
        verdict,
        &[&STANDING[..], &["the test panicked: boom", "ending.rs"]].concat(),
    );
}

#[test]
fn after_an_error() {
    let verdict = ends_by(LONG, async |_| Err("no luck".into()));
    fails_saying(
        verdict,
        &[&STANDING[..], &["the test returned an error: \"no luck\""]].concat(),
    );
}

#[test]
fn after_a_panic_in_a_task() {
    let verdict = ends_by(LONG, async |race| {
        race.spawn("careless", async |_| -> () { panic!("oops") });
        std::future::pending().await
    });
    fails_saying(
        verdict,
        &[&STANDING[..], &["`careless` panicked: oops"]].concat(),
    );
}

#[test]
fn after_a_timeout() {
    let verdict = ends_by(Duration::from_secs(4), async |race| {
        futures::FutureExt::map(race.gate("last").wait(), Ok).await
    });
    fails_saying(
        verdict,
        &[
            &STANDING[..],
            &["timed out after 4s, waiting at gate `last`", "RACE_TIMEOUT"],
        ]
        .concat(),
    );
}

#[test]
fn a_task_that_panics_after_the_body_has_returned_fails_the_test() {
    let verdict = bank().try_run(async |race| {
        let holder = race.hold("holder", LOCK_1).await;
        let task = race.spawn("late", async |db| assert_eq!(number(&db, LOCK_1).await, 0));
        race.observer().blocked(&task).by(&holder).await;
    });
    fails_saying(verdict, &["`late` panicked", "left: 100"]);
}

#[test]
fn the_first_failure_is_the_one_reported() {
    let verdict = bank().try_run(async |race| -> () {
        let gate = race.gate("gate");
        race.spawn("second", async move |_| -> () {
            gate.wait().await;
            panic!("second")
        });
        panic!("first")
    });
    assert!(report(verdict).starts_with("the test panicked: first"));
}

#[test]
fn catching_a_failed_expectation_does_not_undo_it() {
    use futures::FutureExt;
    let verdict = bank().try_run(async |race| {
        let expectation = race.observer().blocked(&script(&race, "task", &[READ_1]));
        assert!(
            std::panic::AssertUnwindSafe(expectation)
                .catch_unwind()
                .await
                .is_err()
        );
    });
    fails_saying(verdict, &["`task` finished without waiting"]);
}

#[test]
fn background_work_and_an_unanswered_call_are_cancelled() {
    struct Flag(Rc<Cell<u32>>);
    impl Drop for Flag {
        fn drop(&mut self) {
            self.0.set(self.0.get() + 1);
        }
    }
    let dropped = Rc::new(Cell::new(0));
    bank().run(async |race| {
        let (stub, flags): (Stub<(), ()>, _) = (
            race.inject("stub").await,
            [Flag(dropped.clone()), Flag(dropped.clone())],
        );
        let [one, other] = flags;
        race.spawn("caller", async move |_| drop((stub.call(()).await, one)));
        race.actor("sleeper")
            .background(async move |_| drop((tokio::time::sleep(LONG).await, other)));
    });
    assert_eq!(dropped.get(), 2);
}

#[test]
fn an_exhausted_pool_is_named_with_who_has_it() {
    let verdict = bank()
        .pool_size(1)
        .timeout(Duration::from_secs(3))
        .try_run(async |race| {
            let (pool, taken) = (race.pool().clone(), race.gate("taken"));
            let own = taken.clone();
            let task = race.spawn("greedy", async move |_| {
                let _first = pool.begin().await;
                own.open();
                pool.begin().await.is_ok()
            });
            taken.opened_by(&task).await;
            task.await;
        });
    fails_saying(
        verdict,
        &[
            "waiting for `greedy` to finish",
            "The test's pool is exhausted (pool_size = 1): its connections are with `greedy`",
        ],
    );
}

#[test]
fn only_the_tests_own_failure_satisfies_should_fail() {
    bank()
        .should_fail("boom")
        .run(async |_| -> () { panic!("boom") });
    fails_saying(
        bank().should_fail("").try_run(async |_| ()),
        &["the test should have failed, but it passed"],
    );
    fails_saying(
        bank().should_fail("boom").try_run(async |_| Err("bang")),
        &["bang", "but with \"boom\" in its message"],
    );
    let hangs = bank()
        .should_fail("")
        .timeout(Duration::from_millis(50))
        .try_run(async |_| std::future::pending::<()>().await);
    fails_saying(hangs, &["timed out", "does not count"]);
    let down = bank()
        .should_fail("")
        .server(format!("{ENGINE}://user:hunter2@127.0.0.1:1/db"))
        .try_run(async |_| ());
    assert!(!format!("{down:?}").contains("hunter2"));
    fails_saying(down, &["at 127.0.0.1:1", "Start the server"]);
}

#[test]
fn a_call_that_the_body_answers_last_of_all_goes_on() {
    let verdict = bank().try_run(async |race| {
        let stub: Stub<(), u32> = race.inject("stub").await;
        let own = stub.clone();
        let task = race.spawn("caller", async move |_| assert_eq!(own.call(()).await, 1));
        let call = stub.called_by(&task).await;
        run(race.pool(), READ_1).await;
        call.answer(2);
    });
    fails_saying(verdict, &["`caller` panicked", "left: 2"]);
}

#[test]
fn a_call_that_is_never_answered_is_remarked_on() {
    let summary = bank().try_run(async |race| {
        let stub: Stub<(), ()> = race.inject("stub").await;
        race.spawn("caller", async move |_| stub.call(()).await);
    });
    assert!(
        summary
            .unwrap()
            .to_string()
            .contains("A task of `caller` was cancelled while it waited for a stub's answer")
    );
}

#[test]
fn a_panic_while_cancelled_work_is_dropped_fails_the_test() {
    struct Mock;
    impl Drop for Mock {
        fn drop(&mut self) {
            panic!("expected one more call");
        }
    }
    let verdict = bank().try_run(async |race| {
        let mock = Mock;
        race.actor("server")
            .background(async move |_| drop((std::future::pending::<()>().await, mock)));
        race.observer().settled("server").await;
    });
    fails_saying(verdict, &["`server` panicked: expected one more call"]);
}

const WRONG: &str = "UPDATE no_such_table SET n = 1";

#[test]
fn should_fail_looks_only_in_the_message() {
    let body = async |race| script(&race, "task", &[READ_1, WRONG]).await;
    bank().should_fail("no_such_table").run(body);
    let verdict = bank().should_fail("balance").try_run(body);
    let failure = verdict.as_ref().unwrap_err();
    assert!(
        failure.message().starts_with("the test returned an error")
            && !failure.message().contains("balance")
    );
    fails_saying(
        verdict,
        &["SELECT balance", "The timeline and advice do not count"],
    );
}

#[test]
fn the_error_that_made_an_expectation_fail_is_in_its_message() {
    let test = || bank().should_fail("no_such_table");
    test().run(async |race| {
        drop(
            race.observer()
                .blocked(&script(&race, "task", &[WRONG]))
                .await,
        )
    });
    test().run(async |race| {
        race.gate("gate")
            .opened_by(&script(&race, "task", &[WRONG]))
            .await
    });
    test().run(async |race| {
        let stub: Stub<(), ()> = race.inject("stub").await;
        stub.called_by(&script(&race, "task", &[WRONG]))
            .await
            .answer(());
    });
    test().run(async |race| {
        let actor = race.actor("actor");
        let pause = actor.pause_before("COMMIT");
        actor.spawn(async |db| db.execute(WRONG).await);
        pause.reached().await;
    });
}

#[test]
fn a_complaint_about_coverage_does_not_satisfy_should_fail() {
    let needless = async |race| script(&race, "task", &[LOCK_1]).await;
    let never = async |race: Race<Db>| race.sometimes("overdrawn", false);
    for verdict in [
        bank().should_fail("").guard("FOR UPDATE").try_run(needless),
        bank()
            .should_fail("balance")
            .guard("FOR UPDATE")
            .try_run(needless),
        bank().should_fail("").try_run(never),
        bank().should_fail("overdrawn").try_run(never),
    ] {
        fails_saying(verdict, &["The test should fail, but it passed"]);
    }
    bank()
        .should_fail("does not need guard")
        .guard("FOR UPDATE")
        .run(needless);
    bank().should_fail("`overdrawn` never happened").run(never);
}

#[test]
fn a_task_that_nobody_awaited_must_not_die_of_an_sql_error() {
    const DUPLICATE: &str = "INSERT INTO accounts VALUES (1, 0)";
    let by_url = async |url: String| -> anyhow::Result<()> {
        let db = Pool::connect(&url).await?;
        tokio::spawn(async move { sqlx::query(DUPLICATE).execute(&db).await }).await??;
        Ok(())
    };
    for verdict in [
        bank().try_run(async |race| drop(script(&race, "rival", &["BEGIN", DUPLICATE]))),
        bank().try_run(async |race| {
            drop(race.spawn("rival", async |db| sqlx::query(WRONG).execute(&db).await))
        }),
        bank().try_run(async |race| {
            let url = race.url();
            race.spawn("rival", async move |_| by_url(url).await);
        }),
        bank().try_run(async |race| {
            let rival = race.actor("rival");
            let first = rival.spawn(async |db| db.execute(WRONG).await.map_err(|_| "hidden"));
            race.observer().settled(&first).await;
            rival.spawn(async |db| run(&db, ADD_1).await).await;
        }),
    ] {
        fails_saying(
            verdict,
            &[
                "`rival` died of an SQL error, and nobody awaited it",
                "await the task",
            ],
        );
    }
}

#[test]
fn an_sql_error_that_is_awaited_or_handled_is_no_failure() {
    bank().run(async |race| {
        assert!(script(&race, "awaited", &[WRONG]).await.is_err());
        race.spawn("swallows", async |db| db.execute(WRONG).await.is_err());
        race.spawn("refuses", async |db| {
            assert!(db.execute(WRONG).await.is_err());
            run(&db, READ_1).await;
            Err::<(), _>("sold out")
        });
    });
}

#[test]
fn an_error_in_a_schema_says_which() {
    fails_saying(
        bank().schema(WRONG).schema(READ_1).try_run(async |_| ()),
        &["2nd schema:1:", "no_such_table"],
    );
}
