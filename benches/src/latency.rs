//! How soon a block is seen, and what the proxy adds to a statement.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use race_runtime::Test;
use race_runtime::prelude::*;
use sqlx::{Connection, Executor};

use crate::{median, print};

const SCHEMA: &str = "CREATE TABLE tally (id int PRIMARY KEY); INSERT INTO tally VALUES (1)";
const LOCK: &str = "SELECT id FROM tally WHERE id = 1 FOR UPDATE";

/// sqlx's bounds for code that is generic over the engine are longer than the code.
macro_rules! latency {
    ($name:ident, $db:ty, $variable:literal, $database:literal, $waiters:literal) => {
        pub fn $name() {
            let times: [RefCell<Vec<Duration>>; 4] = Default::default();
            let [observed, polled, proxied, direct] = &times;
            for round in 0..40 {
                Test::<$db>::new("bench").schema(SCHEMA).run(async |race| {
                    let database: String =
                        sqlx::query_scalar($database).fetch_one(race.pool()).await?;
                    let server = std::env::var($variable).unwrap();
                    let url = format!("{}/{database}", server.rsplit_once('/').unwrap().0);
                    let mut own = <$db as sqlx::Database>::Connection::connect(&url).await?;
                    let mut through = race.pool().acquire().await?;
                    for (connection, times) in [(&mut *through, proxied), (&mut own, direct)] {
                        let start = Instant::now();
                        for _ in 0..100 {
                            sqlx::query("SELECT id FROM tally")
                                .fetch_one(&mut *connection)
                                .await?;
                        }
                        times.borrow_mut().push(start.elapsed() / 100);
                    }

                    let (_holder, sent) = (
                        race.hold("holder", LOCK).await,
                        Rc::new(Cell::new(Instant::now())),
                    );
                    let own_sent = sent.clone();
                    let task = race.spawn("task", async move |db| {
                        let mut connection = db.acquire().await?;
                        own_sent.set(Instant::now());
                        connection.execute(LOCK).await.map(drop)
                    });
                    if round % 2 == 0 {
                        race.observer().blocked(&task).await;
                    } else {
                        while own.fetch_all($waiters).await?.is_empty() {
                            tokio::time::sleep(Duration::from_millis(10)).await;
                        }
                    }
                    [observed, polled][round % 2]
                        .borrow_mut()
                        .push(sent.get().elapsed());
                    own.close().await
                });
            }
            for (name, times) in ["observed", "polled", "proxied", "direct"]
                .into_iter()
                .zip(times)
            {
                print(name, median(times.into_inner()));
            }
        }
    };
}

latency!(
    postgres,
    Postgres,
    "RACE_POSTGRES_URL",
    "SELECT current_database()::text",
    "SELECT FROM pg_locks WHERE NOT granted"
);
latency!(
    mysql,
    MySql,
    "RACE_MYSQL_URL",
    "SELECT DATABASE()",
    "SELECT 1 FROM performance_schema.data_lock_waits"
);
