//! Windows: the runs in which one task is stopped at one point while the others go on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use race_runtime::{Explore, Failure, Summary, Test};

use super::commits::{PROTOCOLS, Protocol, sender};
use super::*;

/// `body` must fail saying `phrases`, and its token must find that failure again.
#[track_caller]
pub fn is_found(test: impl Fn() -> Test<Db>, body: impl AsyncFn(Race<Db>), phrases: &[&str]) {
    let failure = test().try_run(&body).expect_err("nothing was found");
    fails_saying(Err(failure.clone()), phrases);
    let replay = test().replay(failure.replay().expect("there is no token"));
    let again = replay.try_run(&body).expect_err("the replay passed");
    assert_eq!(
        (again.runs(), again.replay()),
        (1, failure.replay()),
        "{again}"
    );
}

fn explored() -> Test<Db> {
    bank().explore(Explore::default())
}

type Cache = Rc<Cell<Option<i64>>>;

async fn fill(db: &Pool, cache: &Cache) {
    let balance = number(db, READ_1).await;
    cache.set(Some(balance));
}

async fn pay_and_invalidate(db: &Pool, cache: &Cache) {
    run(db, ADD_1).await;
    cache.set(None);
}

#[test]
fn a_cache_that_is_filled_with_a_stale_answer() {
    let body = async |race: Race<Db>| {
        let cache = Cache::default();
        let [own, other] = [cache.clone(), cache.clone()];
        tokio::join!(
            race.spawn("reader", async move |db| fill(&db, &own).await),
            race.spawn("writer", async move |db| pay_and_invalidate(&db, &other)
                .await),
        );
        assert_ne!(cache.get(), Some(100), "the cache is stale");
    };
    is_found(explored, body, &["the cache is stale", "gets its answer"]);
}

#[test]
fn two_requests_of_one_server_have_windows_too() {
    let body = async |race: Race<Db>| {
        let cache = Cache::default();
        let own = cache.clone();
        race.spawn("server", async move |db| {
            tokio::join!(fill(&db, &own), pay_and_invalidate(&db, &own))
        })
        .await;
        assert_ne!(cache.get(), Some(100), "the cache is stale");
    };
    is_found(explored, body, &["the cache is stale"]);
}

#[test]
fn a_stubs_answer_is_held_too() {
    let body = async |race: Race<Db>| {
        let tickets: Stub<(), usize> = race.inject("tickets").await;
        let own = tickets.clone();
        tickets.answer_with(move |()| std::future::ready(own.calls()));
        let published = Rc::new(Cell::new(0));
        let [a, b] = ["a", "b"].map(|name| {
            let tickets = tickets.clone();
            let published = published.clone();
            race.spawn(name, async move |_| published.set(tickets.call(()).await))
        });
        tokio::join!(a, b);
        assert_eq!(published.get(), 2, "an older ticket was published last");
    };
    is_found(explored, body, &["an older ticket", "gets its answer"]);
}

#[test]
fn reduction_hides_no_order_of_steps_that_share_only_memory() {
    let body = async |race: Race<Db>| {
        let is_busy = Rc::new(Cell::new(false));
        let [a, b] = [("a", ADD_1), ("b", "INSERT INTO log VALUES (1)")].map(|(name, sql)| {
            let is_busy = is_busy.clone();
            race.spawn(name, async move |db| {
                let mut tx = db.begin().await?;
                assert!(!is_busy.replace(true), "both were inside");
                run(&mut *tx, sql).await;
                is_busy.set(false);
                tx.commit().await
            })
        });
        tokio::try_join!(a, b).unwrap();
    };
    is_found(explored, body, &["both were inside"]);
}

/// What the reader sends depends on memory, which one window shows. The bug needs two preemptions.
#[test]
fn a_window_that_contradicts_a_footprint_ends_the_trust_in_it() {
    let seen = |reduce| {
        let seen = RefCell::new(BTreeSet::new());
        let test = bank().schema("CREATE TABLE other (n bigint)");
        test.explore(Explore::all().reduce(reduce))
            .run(async |race| {
                let stage = Rc::new(Cell::new(0));
                let own = stage.clone();
                let writer = race.spawn("writer", async move |db| {
                    let mut tx = db.begin().await?;
                    own.set(1);
                    run(&mut *tx, "INSERT INTO log VALUES (1)").await;
                    own.set(2);
                    tx.commit().await
                });
                let reader = race.spawn("reader", async move |db| {
                    let mut tx = db.begin().await?;
                    let first = stage.get();
                    run(&mut *tx, [READ_1, "SELECT n FROM other"][first % 2]).await;
                    let second = stage.get();
                    tx.commit().await.map(|()| (first, second))
                });
                let ((), stages) = tokio::try_join!(writer, reader).unwrap();
                seen.borrow_mut().insert(stages);
            });
        seen.take()
    };
    assert_eq!(seen(true), seen(false));
}

fn upsert(ids: [u8; 3]) -> String {
    let rows = ids.map(|id| format!("({id}, 1)")).join(", ");
    let clause = match ENGINE {
        "postgres" => "CONFLICT (id) DO UPDATE SET",
        _ => "DUPLICATE KEY UPDATE",
    };
    format!("INSERT INTO accounts VALUES {rows} ON {clause} balance = accounts.balance + 1")
}

async fn two_batches(race: Race<Db>, protocol: Protocol, second: [u8; 3]) {
    let up = sender(&race, "up", protocol, &upsert([1, 2, 3]));
    tokio::try_join!(up, sender(&race, "other", protocol, &upsert(second))).unwrap();
    let paid = "SELECT count(*) FROM accounts WHERE balance IN (2, 102)";
    assert_eq!(number(race.pool(), paid).await, 3);
}

#[test]
fn batches_in_opposite_orders_deadlock() {
    for protocol in PROTOCOLS {
        let body = async |race| two_batches(race, protocol, [3, 2, 1]).await;
        is_found(explored, body, &["eadlock", "has written 1 row"]);
        let summary = explored().try_run(async |race| two_batches(race, protocol, [1, 2, 3]).await);
        assert!(summary.unwrap().is_exhaustive());
    }
}

#[test]
fn an_update_of_several_rows_deadlocks_with_a_transaction() {
    let body = async |race: Race<Db>| {
        let all = ["BEGIN", "UPDATE accounts SET balance = 0", "COMMIT"];
        let sweeper = script(&race, "sweeper", &all);
        let lock_both = "SELECT id FROM accounts ORDER BY id DESC FOR UPDATE";
        tokio::try_join!(sweeper, script(&race, "locker", &[lock_both])).unwrap();
    };
    is_found(explored, body, &["eadlock", "has written 1 row"]);
}

/// The runs of an update of two rows beside `rival`, which must leave no trigger behind.
fn sweep_beside(rival: &'static str) -> Result<Summary, Failure> {
    let triggers = "SELECT count(*) FROM information_schema.triggers \
                    WHERE event_object_table = 'swept'";
    let test = || explored().schema("CREATE TABLE swept AS SELECT id FROM accounts");
    let verdict = test().try_run(async |race| {
        let sweeper = race.spawn("sweeper", async |db| {
            run(&db, "UPDATE swept SET id = 0").await
        });
        let (rows, rival) = tokio::join!(sweeper, script(&race, "rival", &[rival]));
        assert_eq!(rows, 2);
        rival
    });
    if ENGINE == "postgres" {
        test().explore(Explore::all()).run(async |race| {
            assert_eq!(number(race.pool(), triggers).await, 0);
            tokio::try_join!(script(&race, "a", &[READ_1]), script(&race, "b", &[READ_1])).map(drop)
        });
    }
    verdict
}

#[test]
fn rows_are_stopped_only_where_another_task_writes_the_table() {
    let alone = sweep_beside("UPDATE accounts SET balance = 0 WHERE id = 9").unwrap();
    let contested = sweep_beside("SELECT id FROM swept WHERE id = 9 FOR UPDATE").unwrap();
    assert!(alone.is_exhaustive() && contested.is_exhaustive());
    assert!(contested.runs() != alone.runs(), "{alone}\n{contested}");
}

#[test]
fn the_observer_does_not_see_a_stop_between_rows() {
    explored().run(async |race| {
        let sweeper = script(&race, "sweeper", &["UPDATE accounts SET balance = 0"]);
        let payer = script(&race, "payer", &[ADD_1]);
        if let race_runtime::Settled::Blocked(wait) = race.observer().settled(&sweeper).await {
            assert_eq!(wait.blockers(), ["payer"]);
        }
        tokio::try_join!(sweeper, payer).map(drop)
    });
}

#[test]
fn a_stop_that_cannot_be_made_passes_even_explore_all_and_says_so() {
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        run(race.pool(), "CREATE TABLE late AS SELECT id FROM accounts").await;
        let [a, b] = ["a", "b"].map(|name| script(&race, name, &["UPDATE late SET id = id + 1"]));
        tokio::try_join!(a, b).map(drop)
    });
    let summary = summary.unwrap();
    let text = summary.to_string().replace('\n', " ");
    assert!(
        !summary.is_exhaustive() && text.contains("was not stopped between its rows"),
        "{summary}"
    );
}

#[test]
fn rows_are_stopped_for_a_rival_that_writes_through_a_view() {
    let test = || explored().schema("CREATE VIEW customers AS SELECT * FROM accounts");
    let body = async |race: Race<Db>| {
        let sweeper = script(&race, "sweeper", &["UPDATE accounts SET balance = 0"]);
        let lock_both = "SELECT id FROM customers ORDER BY id DESC FOR UPDATE";
        tokio::try_join!(sweeper, script(&race, "locker", &[lock_both])).unwrap();
    };
    is_found(test, body, &["eadlock", "has written 1 row"]);
}
