//! Replay tokens that the first release printed. Users keep them, so each must find its failure in
//! every later one.

use std::sync::Arc;
use std::time::Duration;

use race_runtime::Test;
use race_runtime::prelude::*;
use sqlx::PgPool;
use tokio::sync::Mutex;

const STORED: [(&str, &str); 12] = [
    ("plain", "r1-07bb30563056-a1c2b2a1"),
    ("transaction", "r1-07bb3abc3abc-a2c4b4a2"),
    ("mutex", "r1-07bb0ee10ee1-a2c3b3a1-s"),
    ("join", "r1-07bb576d576d-a1b1aA2c1cA2bA2"),
    ("sleep", "r1-07bb30563056-a1c2b2a1"),
    ("stub", "r1-07bb48894889-a1c3b3a2"),
    ("spawn", "r1-07bb30563056-a1c2b2a1"),
    ("url plain", "r1-07bb30563056-a1c2b2a1"),
    ("url transaction", "r1-07bb3abc3abc-a2c4b4a2"),
    ("url sleep", "r1-07bb30563056-a1c2b2a1"),
    ("url with tokio-postgres", "r1-07bb30563056-a1c2b2a1"),
    ("session lock", "r1-07bba9f5a9f5-a1c3b3a2"),
];

const SCHEMA: &str = "CREATE TABLE counter AS SELECT 0::int8 AS n";

async fn read(db: impl sqlx::PgExecutor<'_>) -> i64 {
    sqlx::query_scalar("SELECT n FROM counter")
        .fetch_one(db)
        .await
        .unwrap()
}

async fn write(db: impl sqlx::PgExecutor<'_>, n: i64) {
    sqlx::query("UPDATE counter SET n = $1")
        .bind(n)
        .execute(db)
        .await
        .unwrap();
}

/// Loses an update in some order. `shape` says what it does on the way.
async fn increment(shape: &'static str, db: PgPool, mutex: Arc<Mutex<()>>, provider: Stub<(), ()>) {
    if shape == "transaction" {
        let mut tx = db.begin().await.unwrap();
        let n = read(&mut *tx).await;
        write(&mut *tx, n + 1).await;
        return tx.commit().await.unwrap();
    }
    let n = match shape {
        "mutex" => {
            let _guard = mutex.lock().await;
            read(&db).await
        }
        "join" => tokio::join!(read(&db), sqlx::query("SELECT 1").execute(&db)).0,
        _ => read(&db).await,
    };
    match shape {
        "sleep" => tokio::time::sleep(Duration::from_millis(30)).await,
        "stub" => provider.call(()).await,
        // It is a pool's misuse now.
        "session lock" => drop(
            sqlx::query("SELECT pg_advisory_lock_shared(1)")
                .execute(&db)
                .await,
        ),
        "spawn" => {
            return tokio::spawn(async move { write(&db, n + 1).await })
                .await
                .unwrap();
        }
        _ => {}
    }
    write(&db, n + 1).await;
}

async fn increment_with_tokio_postgres(url: &str) {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    let row = client
        .query_one("SELECT n FROM counter", &[])
        .await
        .unwrap();
    let n = row.get::<_, i64>(0) + 1;
    let write = client.execute("UPDATE counter SET n = $1", &[&n]).await;
    write.unwrap();
}

async fn three_increments(race: Race, shape: &'static str) {
    let mutex = Arc::new(Mutex::new(()));
    let provider: Stub<(), ()> = race.inject("provider").await;
    provider.answer_with(async |()| ());
    let tasks = ["a", "b", "c"].map(|name| {
        let mutex = mutex.clone();
        let provider = provider.clone();
        let actor = race.actor(name);
        let url = shape.starts_with("url").then(|| actor.url());
        actor.spawn(async move |own| match (shape, url) {
            ("url with tokio-postgres", Some(url)) => increment_with_tokio_postgres(&url).await,
            (_, Some(url)) => {
                let db = PgPool::connect(&url).await.unwrap();
                increment(shape.trim_start_matches("url "), db, mutex, provider).await
            }
            (_, None) => increment(shape, own, mutex, provider).await,
        })
    });
    futures::future::join_all(tasks).await;
    assert!(read(race.pool()).await > 1, "two updates were lost");
}

#[test]
fn each_still_finds_its_failure() {
    for (shape, token) in STORED {
        let test = Test::new("stored").schema(SCHEMA).replay(token);
        let failure = test
            .try_run(async |race| three_increments(race, shape).await)
            .unwrap_err();
        assert!(
            failure.message().contains("two updates were lost"),
            "{shape}: {failure}"
        );
        assert_eq!(
            (failure.runs(), failure.replay()),
            (1, Some(token)),
            "{shape}: {failure}"
        );
    }
}
