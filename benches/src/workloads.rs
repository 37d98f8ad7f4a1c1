//! How long a default exploration of operations of realistic size takes.
//!
//! In a file of `workloads/`, a step is plain SQL; `x := SQL` keeps the first value, which `{x}`
//! inserts later; and `require SQL` rolls back and stops unless the first value is true.

use race_runtime::{Explore, Test};
use sqlx::{AssertSqlSafe, Row};
use toml::{Table, Value};

use crate::{print, time};

const WORKLOADS: [(&str, &str); 4] = [
    ("two-orders", include_str!("../workloads/two-orders.toml")),
    (
        "two-requests",
        include_str!("../workloads/two-requests.toml"),
    ),
    (
        "order-payment-delivery",
        include_str!("../workloads/order-payment-delivery.toml"),
    ),
    (
        "three-requests",
        include_str!("../workloads/three-requests.toml"),
    ),
];

fn texts(list: &Value) -> Vec<String> {
    let list = list.as_array().unwrap().iter();
    list.map(|text| text.as_str().unwrap().into()).collect()
}

macro_rules! workloads {
    ($name:ident, $db:ty) => {
        pub fn $name() {
            type Connection = <$db as sqlx::Database>::Connection;

            /// Sends a prepared statement, and gives its first value as text.
            async fn first_value(connection: &mut Connection, sql: &str) -> Option<String> {
                // MySQL cannot prepare these.
                if matches!(sql, "BEGIN" | "COMMIT" | "ROLLBACK") {
                    sqlx::raw_sql(AssertSqlSafe(sql))
                        .execute(connection)
                        .await
                        .unwrap();
                    return None;
                }
                let rows = sqlx::query(AssertSqlSafe(sql)).fetch_all(connection).await;
                let row = rows.unwrap().into_iter().next()?;
                let number = row.try_get::<i32, _>(0).map(i64::from);
                let number = number.or_else(|_| row.try_get(0));
                let number = number.or_else(|_| row.try_get::<bool, _>(0).map(i64::from));
                Some(number.map_or_else(|_| row.get_unchecked(0), |number| number.to_string()))
            }

            async fn act(db: sqlx::Pool<$db>, steps: Vec<String>) {
                let mut connection = db.acquire().await.unwrap();
                let mut known = std::collections::BTreeMap::<String, String>::new();
                for step in steps {
                    let step = known
                        .iter()
                        .fold(step, |step, (name, value)| step.replace(name, value));
                    let plain = ("", step.trim_start_matches("require "));
                    let (name, sql) = step.split_once(" := ").unwrap_or(plain);
                    let value = first_value(&mut connection, sql).await;
                    if step.starts_with("require ") && value.as_deref() != Some("1") {
                        first_value(&mut connection, "ROLLBACK").await;
                        return;
                    }
                    known.insert(format!("{{{name}}}"), value.unwrap_or("NULL".into()));
                }
            }

            for (name, file) in WORKLOADS {
                let workload: Table = file.parse().unwrap();
                let test = || Test::<$db>::new(name).schema(texts(&workload["setup"]).join(";\n"));
                // The database is built before the clock starts.
                test().run(async |_| {});
                let body = async |race: race_runtime::Race<$db>| {
                    let actors = workload["actors"].as_table().unwrap().iter();
                    let tasks = actors.map(|(name, steps)| {
                        let steps = texts(steps);
                        race.spawn(name, async move |db| act(db, steps).await)
                    });
                    futures::future::join_all(tasks).await;
                    let mut connection = race.pool().acquire().await.unwrap();
                    let holds =
                        first_value(&mut connection, workload["invariant"].as_str().unwrap());
                    assert_eq!(holds.await.as_deref(), Some("1"));
                };
                let explore = || {
                    let summary = test().explore(Explore::default()).try_run(body).unwrap();
                    eprintln!("{name}: {}", summary.to_string().lines().next().unwrap());
                };
                print(name, time(explore));
            }
        }
    };
}

workloads!(postgres, sqlx::Postgres);
workloads!(mysql, sqlx::MySql);
