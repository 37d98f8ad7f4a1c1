//! What only PostgreSQL's reports have.

use race_runtime::Explore;
use serde_json::json;
use sqlx::postgres::PgListener;
use tokio_postgres::Client;

use super::both::reports::{facts, sources};
use super::both::*;
use crate::support::*;

#[test]
fn a_try_lock_says_whether_it_got_the_lock() {
    let verdict = bank().try_run(async |race| {
        let _holder = race.hold("holder", "SELECT pg_advisory_xact_lock(1)").await;
        run(race.pool(), "SELECT pg_try_advisory_xact_lock(1)").await;
        let other =
            sqlx::query("SELECT pg_try_advisory_xact_lock($1), '1 day'::interval").bind(2_i64);
        other.execute(race.pool()).await.unwrap();
        Err("the end")
    });
    fails_saying(
        verdict,
        &["_lock(1) → false", "[2] → (true, 1 days 00:00:00)"],
    );
}

#[test]
fn a_notification_shows_where_it_is_delivered() {
    let verdict = bank().try_run(async |race| {
        let worker = race.actor("worker");
        let mut listener = PgListener::connect_with(worker.pool()).await.unwrap();
        listener.listen("jobs").await.unwrap();
        run(race.pool(), "NOTIFY jobs, 'seven'").await;
        listener.recv().await.unwrap();
        Err("the end")
    });
    fails_saying(verdict, &["is notified on `jobs`: 'seven'"]);
}

async fn deposit(db: Client) {
    let row = db
        .query_one("SELECT balance FROM accounts WHERE id = 1", &[])
        .await;
    let balance = row.unwrap().get::<_, i64>(0) + 1;
    let write = "UPDATE accounts SET balance = $1 WHERE id = 1";
    db.execute(write, &[&balance]).await.unwrap();
}
const WRITE_LINE: u32 = line!() - 2;

#[test]
fn a_driver_with_a_task_of_its_own_has_sources_and_values() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let own: Client = race.inject("db").await;
        tokio::join!(race.spawn_with("a", deposit), race.spawn_with("b", deposit));
        let total = own
            .query_one("SELECT max(balance) FROM accounts", &[])
            .await;
        assert_eq!(total.unwrap().get::<_, i64>(0), 102);
    });
    let sources = sources(&facts(&verdict), "UPDATE");
    assert!(
        sources.contains(&json!(format!("{}:{WRITE_LINE}", file!()))),
        "{sources:?}"
    );
    fails_saying(verdict, &["→ 100", "[101] → 1 row", "lost update"]);
}

#[test]
fn stress_points_to_explore_only_where_that_can_stop() {
    let function =
        "CREATE FUNCTION claim() RETURNS void LANGUAGE sql AS 'INSERT INTO log VALUES (1)'";
    let advice = |sql| {
        report(bank().schema(function).stress(3).try_run(async |race| {
            script(&race, "a", &[sql]).await.unwrap();
            Err("the end")
        }))
    };
    assert!(advice("SELECT 1").contains("use `explore`"));
    let advice = advice("SELECT claim()");
    assert!(
        advice.contains("stored function") && !advice.contains("`explore`"),
        "{advice}"
    );
}
