//! SQL's time follows the test's `Clock`.

use std::cell::Cell;
use std::time::SystemTime;

use race_runtime::{Explore, Test};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn pick(postgres: &'static str, mysql: &'static str) -> &'static str {
    if ENGINE == "postgres" {
        postgres
    } else {
        mysql
    }
}

const JOBS: &str = "
    CREATE TABLE jobs (id int PRIMARY KEY, owner int, lease_end timestamp(6) NULL, result int);
    CREATE TABLE events (id int, at timestamp(6) DEFAULT CURRENT_TIMESTAMP(6));
    INSERT INTO jobs (id) VALUES (1)";

fn jobs() -> Test<Db> {
    Test::new("jobs").schema(JOBS)
}

/// A query for the time `expression`, in seconds since 1970.
fn seconds(expression: &str) -> String {
    pick(
        "SELECT extract(epoch FROM {})::int8",
        "SELECT CAST(UNIX_TIMESTAMP({}) AS SIGNED)",
    )
    .replace("{}", expression)
}

/// How far that is ahead of the real time, to the nearest hour.
fn hours_ahead(seconds: i64) -> i64 {
    let real = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    (seconds - real + 1800).div_euclid(3600)
}

async fn ahead<'e>(db: impl Executor<'e, Database = Db>, expression: &str) -> i64 {
    hours_ahead(number(db, &seconds(expression)).await)
}

async fn claim(db: &Pool, worker: i32) -> bool {
    let sql = format!(
        "UPDATE jobs SET owner = {worker}, lease_end = now() + INTERVAL '30' MINUTE
          WHERE result IS NULL AND (owner IS NULL OR lease_end < now())"
    );
    run(db, &sql).await == 1
}

/// A slow worker's lease runs out, and a second one takes the job. Only one of them may finish it.
async fn one_worker_finishes(race: Race<Db>, finish: &str) {
    let clock: Clock = race.inject("clock").await;
    assert!(claim(race.pool(), 1).await);
    assert!(!claim(race.pool(), 2).await);
    clock.advance(HOUR).await;
    let finishes = |worker: i32| finish.replace("{}", &worker.to_string());
    let (slow, second) = (finishes(1), finishes(2));
    let slow = race.spawn("slow", async move |db| run(&db, &slow).await);
    let second = race.spawn("second", async move |db| {
        if claim(&db, 2).await {
            run(&db, &second).await
        } else {
            0
        }
    });
    assert_eq!(slow.await + second.await, 1, "the job was finished twice");
}

const FINISH: &str = "UPDATE jobs SET result = {}";
const FINISH_OWN: &str = "UPDATE jobs SET result = {} WHERE owner = {} AND lease_end > now()";

#[test]
fn a_worker_that_ignores_its_lease_is_found() {
    let test = jobs().clock().explore(Explore::all());
    let verdict = test.try_run(async |race| one_worker_finishes(race, FINISH).await);
    fails_saying(verdict, &["the job was finished twice"]);
}

#[test]
fn a_worker_that_checks_its_lease_passes_and_needs_the_check() {
    jobs()
        .explore(Explore::all())
        .guard_replace("WHERE owner = 1 AND lease_end > now()", "")
        .run(async |race| one_worker_finishes(race, FINISH_OWN).await);
}

/// The lease is checked and then relied on, so it must run out between two statements.
#[test]
fn explore_places_an_advance_from_an_actors_task() {
    let body = |finish: &'static str| {
        async move |race: Race<Db>| {
            let clock: Clock = race.inject("clock").await;
            assert!(claim(race.pool(), 1).await);
            let worker = race.spawn("worker", async move |db| {
                let has_lease = "SELECT count(*) FROM jobs WHERE lease_end > now()";
                if number(&db, has_lease).await == 1 {
                    run(&db, finish).await;
                }
            });
            let time = race.spawn("time", async move |_| clock.advance(HOUR).await);
            tokio::join!(worker, time);
            let late = "SELECT count(*) FROM events, jobs WHERE at > lease_end";
            assert_eq!(
                number(race.pool(), late).await,
                0,
                "it wrote without a lease"
            );
        }
    };
    let test = || jobs().clock().explore(Explore::all());
    let blind = body("INSERT INTO events (id) VALUES (1)");
    windows::is_found(
        test,
        blind,
        &["without a lease", "advances the clock by 1h"],
    );
    test().run(body(
        "INSERT INTO events (id) SELECT id FROM jobs WHERE lease_end > now()",
    ));
}

#[test]
fn a_skipped_sleep_moves_sqls_time_only_with_a_clock() {
    for (has_clock, in_helper) in [(false, false), (true, false), (true, true)] {
        let test = if has_clock { jobs().clock() } else { jobs() };
        test.explore(Explore::all()).run(async |race| {
            let [a, b] = ["a", "b"].map(|name| {
                race.spawn(name, async move |db| {
                    let work = async move {
                        tokio::time::sleep(2 * HOUR).await;
                        ahead(&db, "now()").await
                    };
                    if in_helper {
                        tokio::spawn(work).await.unwrap()
                    } else {
                        work.await
                    }
                })
            });
            // The two sleeps pass together.
            let hours = if has_clock { 2 } else { 0 };
            assert_eq!(tokio::join!(a, b), (hours, hours));
        });
    }
}

#[race_test(schema = JOBS)]
async fn every_connection_follows_forwards_and_backwards(race: Race<Db>, clock: Clock) {
    let mut early = race.pool().acquire().await.unwrap();
    let other = other_driver(&race.actor("other").url()).await;
    assert_eq!(ahead(&mut *early, "now()").await, 0);
    assert_eq!(other(seconds("now()")).await.map(hours_ahead), Some(0));

    let start = clock.now();
    clock.advance(5 * HOUR).await;
    assert_eq!(clock.now(), start + 5 * HOUR);
    assert_eq!(ahead(&mut *early, "now()").await, 5);
    assert_eq!(other(seconds("now()")).await.map(hours_ahead), Some(5));
    let actor = race.spawn("actor", async |db| ahead(&db, "CURRENT_TIMESTAMP").await);
    assert_eq!(actor.await, 5);

    clock.set(start - 48 * HOUR);
    run(&mut *early, "INSERT INTO events (id) VALUES (1)").await;
    assert_eq!(ahead(race.pool(), "(SELECT at FROM events)").await, -48);
    clock.advance(HOUR).await;
    assert_eq!(ahead(&mut *early, "now()").await, -47);
}

#[race_test(schema = JOBS)]
async fn the_time_keeps_ticking(pool: Pool, clock: Clock) {
    clock.advance(HOUR).await;
    let mut db = pool.acquire().await.unwrap();
    for _ in 0..5 {
        run(&mut *db, "INSERT INTO events (id) VALUES (1)").await;
    }
    let times = number(&mut *db, "SELECT count(DISTINCT at) FROM events").await;
    assert_eq!(times, 5);
}

#[test]
fn each_run_starts_at_the_real_time_on_the_same_database() {
    let identity = pick(
        "SELECT oid::int8 FROM pg_database WHERE datname = current_database()",
        "SELECT CAST(MAX(TABLE_ID) AS SIGNED) FROM information_schema.INNODB_TABLES
          WHERE NAME = CONCAT(DATABASE(), '/jobs')",
    );
    let first = Cell::new(None);
    jobs().clock().stress(4).run(async |race| {
        let clock: Clock = race.inject("clock").await;
        assert_eq!(ahead(race.pool(), "now()").await, 0);
        clock.advance(HOUR).await;
        assert_eq!(ahead(race.pool(), "now()").await, 1);
        let id = number(race.pool(), identity).await;
        assert_eq!(first.replace(Some(id)).unwrap_or(id), id, "it was rebuilt");
    });
}

#[test]
fn nothing_is_left_after_a_panic() {
    let own = || jobs().schema("CREATE TABLE after_a_panic (n int)");
    let latest = pick("clock_timestamp()", "SYSDATE()");
    for has_clock in [true, false] {
        let test = || if has_clock { own().clock() } else { own() };
        let verdict = test().try_run(async |race| {
            race.inject::<Clock>("clock").await.advance(HOUR).await;
            assert_eq!(ahead(race.pool(), latest).await, 0, "it has moved");
        });
        fails_saying(verdict, &["it has moved"]);
        test().run(async |race| {
            run(race.pool(), "INSERT INTO events (id) VALUES (1)").await;
            for time in ["now()", latest, "(SELECT at FROM events)"] {
                assert_eq!(ahead(race.pool(), time).await, 0, "{time}");
            }
        });
    }
}

#[test]
fn a_clock_that_outlives_its_run_moves_nothing() {
    let old = Cell::new(None::<Clock>);
    jobs().clock().stress(2).run(async |race| {
        if let Some(old) = old.replace(Some(race.inject("clock").await)) {
            old.set(SystemTime::now() + 9 * HOUR);
        }
        assert_eq!(ahead(race.pool(), "now()").await, 0);
    });
}

#[test]
fn a_clock_that_is_injected_late_starts_the_body_once() {
    let starts = Cell::new(0);
    jobs().run(async |race| {
        starts.set(starts.get() + 1);
        assert_eq!(number(race.pool(), "SELECT count(*) FROM jobs").await, 1);
        race.inject::<Clock>("clock").await.advance(HOUR).await;
        run(race.pool(), "INSERT INTO events (id) VALUES (1)").await;
        assert_eq!(ahead(race.pool(), "(SELECT at FROM events)").await, 1);
    });
    assert_eq!(starts.get(), 1);
}

#[test]
fn a_statement_that_was_prepared_before_the_clock_came_follows() {
    let summary = jobs().try_run(async |race| {
        let time = pick("now()", "SYSDATE()");
        let mut db = race.pool().acquire().await.unwrap();
        assert_eq!(ahead(&mut *db, time).await, 0);
        race.inject::<Clock>("clock").await.advance(HOUR).await;
        assert_eq!(ahead(&mut *db, time).await, 1);
    });
    assert_eq!(summary.unwrap().runs(), 1);
}

#[race_test(schema = JOBS)]
async fn text_that_spells_the_time_stays_text(pool: Pool, clock: Clock) {
    clock.advance(HOUR).await;
    for text in ["now()", "SYSDATE()", "CURRENT_TIMESTAMP", "now", "today"] {
        let sql = format!("SELECT '{text}' /* {text} */");
        let query = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql));
        assert_eq!(query.fetch_one(&pool).await.unwrap(), text);
    }
}

#[test]
fn a_time_that_the_server_cannot_have_is_an_error() {
    let verdict = jobs().clock().try_run(async |race| {
        let clock: Clock = race.inject("clock").await;
        clock.advance(HOUR * 24 * 365 * 9000).await;
    });
    let range = pick("the years 1 to 9999", "to 2038-01-19");
    fails_saying(verdict, &["cannot follow", range, "Keep the `Clock`"]);
}

#[test]
fn moving_the_clock_in_prepare_is_an_error() {
    let verdict = jobs()
        .prepare(async |race| race.inject::<Clock>("clock").await.advance(HOUR).await)
        .try_run(async |_| {});
    fails_saying(verdict, &["a `Clock` in `prepare`", "in the test's body"]);
}

/// A lease of 30 minutes is renewed every 10, during 95 minutes of work.
#[test]
fn a_heartbeat_is_not_stalled_by_its_own_actors_sleep() {
    const RENEW: &str =
        "UPDATE jobs SET lease_end = now() + INTERVAL '30' MINUTE WHERE lease_end > now()";
    let serial = Explore::default().preemptions(0).schedules(1);
    for in_helper in [true, false] {
        jobs().clock().explore(serial).run(async |race| {
            let worker = race.spawn("worker", async move |db| {
                claim(&db, 1).await;
                let own = db.clone();
                let heartbeat = async move {
                    loop {
                        tokio::time::sleep(HOUR / 6).await;
                        run(&own, RENEW).await;
                    }
                };
                let work = tokio::time::sleep(HOUR * 95 / 60);
                if in_helper {
                    let heartbeat = tokio::spawn(heartbeat);
                    work.await;
                    heartbeat.abort();
                } else {
                    futures::future::select(Box::pin(heartbeat), Box::pin(work)).await;
                }
                number(&db, "SELECT count(*) FROM jobs WHERE lease_end > now()").await
            });
            let (leases, read) = tokio::join!(worker, script(&race, "other", &["SELECT 1"]));
            assert_eq!(leases, 1, "the lease has lapsed");
            read
        });
    }
}

#[test]
fn a_loop_that_polls_for_a_time_to_come_takes_no_real_time() {
    let serial = Explore::default().preemptions(0).schedules(1);
    jobs().clock().explore(serial).run(async |race| {
        assert!(claim(race.pool(), 1).await);
        let poller = race.spawn("poller", async |db| {
            while number(&db, "SELECT count(*) FROM jobs WHERE lease_end > now()").await == 1 {
                tokio::time::sleep(Duration::from_millis(1700)).await;
            }
        });
        tokio::join!(poller, script(&race, "other", &["SELECT 1"])).1
    });
}
