//! How long a default exploration of operations of realistic size takes.
//!
//! In a file of `workloads/`, a step is plain SQL; `x := SQL` keeps the first value, which `{x}`
//! inserts later; and `require SQL` rolls back and stops unless the first value is true.

use race_runtime::{Explore, Test};
use sqlx::{AssertSqlSafe, Connection as _, Row};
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

/// How a workload is run.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// With `sqlx::query`, on a connection of the actor's pool.
    Prepared,
    Text,
    Url,
    ManyTables,
    TwoJobs,
}

const WAYS: [(&str, Way); 5] = [
    ("prepared", Way::Prepared),
    ("as text", Way::Text),
    ("by URL", Way::Url),
    ("125 tables", Way::ManyTables),
    ("2 jobs", Way::TwoJobs),
];

fn schema(workload: &Table, way: Way) -> String {
    let mut setup = texts(&workload["setup"]);
    if way == Way::ManyTables {
        let tables = setup.iter().filter(|sql| sql.starts_with("CREATE")).count();
        let spare =
            |n| format!("CREATE TABLE spare{n} (id int PRIMARY KEY, name varchar(9) UNIQUE)");
        setup.extend((tables..125).map(spare));
    }
    setup.join(";\n")
}

/// Those whose names have the command's second argument in them, or else all.
fn cases() -> Vec<(String, Table, Way)> {
    let wanted = std::env::args().nth(2).unwrap_or_default();
    let mut cases = Vec::new();
    for (workload, file) in WORKLOADS {
        for (label, way) in WAYS {
            cases.push((format!("{workload}, {label}"), file.parse().unwrap(), way));
        }
    }
    cases.retain(|(name, ..)| name.contains(&wanted));
    cases
}

fn texts(list: &Value) -> Vec<String> {
    let list = list.as_array().unwrap().iter();
    list.map(|text| text.as_str().unwrap().into()).collect()
}

macro_rules! workloads {
    ($name:ident, $db:ty) => {
        pub fn $name() {
            type Connection = <$db as sqlx::Database>::Connection;

            /// Sends a statement, and gives its first value as text.
            async fn first_value(
                connection: &mut Connection,
                sql: &str,
                way: Way,
            ) -> Option<String> {
                // MySQL cannot prepare these.
                let rows = if way == Way::Text || matches!(sql, "BEGIN" | "COMMIT" | "ROLLBACK") {
                    sqlx::raw_sql(AssertSqlSafe(sql))
                        .fetch_all(connection)
                        .await
                } else {
                    sqlx::query(AssertSqlSafe(sql)).fetch_all(connection).await
                };
                let row = rows.unwrap().into_iter().next()?;
                let number = row.try_get::<i32, _>(0).map(i64::from);
                let number = number.or_else(|_| row.try_get(0));
                let number = number.or_else(|_| row.try_get::<bool, _>(0).map(i64::from));
                Some(number.map_or_else(|_| row.get_unchecked(0), |number| number.to_string()))
            }

            async fn act(connection: &mut Connection, steps: Vec<String>, way: Way) {
                let mut known = std::collections::BTreeMap::<String, String>::new();
                for step in steps {
                    let step = known
                        .iter()
                        .fold(step, |step, (name, value)| step.replace(name, value));
                    let plain = ("", step.trim_start_matches("require "));
                    let (name, sql) = step.split_once(" := ").unwrap_or(plain);
                    let value = first_value(connection, sql, way).await;
                    if step.starts_with("require ") && value.as_deref() != Some("1") {
                        first_value(connection, "ROLLBACK", way).await;
                        return;
                    }
                    known.insert(format!("{{{name}}}"), value.unwrap_or("NULL".into()));
                }
            }

            for (name, workload, way) in cases() {
                let test = || Test::<$db>::new(&name).schema(schema(&workload, way));
                // The database is built before the clock starts.
                test().run(async |_| {});
                let body = async |race: race_runtime::Race<$db>| {
                    let actors = workload["actors"].as_table().unwrap().iter();
                    let tasks = actors.map(|(name, steps)| {
                        let steps = texts(steps);
                        let actor = race.actor(name);
                        let url = (way == Way::Url).then(|| actor.url());
                        actor.spawn(async move |db| match url {
                            Some(url) => {
                                act(&mut Connection::connect(&url).await.unwrap(), steps, way).await
                            }
                            None => act(&mut db.acquire().await.unwrap(), steps, way).await,
                        })
                    });
                    futures::future::join_all(tasks).await;
                    let mut connection = race.pool().acquire().await.unwrap();
                    let invariant = workload["invariant"].as_str().unwrap();
                    let holds = first_value(&mut connection, invariant, way).await;
                    assert_eq!(holds.as_deref(), Some("1"));
                };
                let explore = Explore::default().jobs(if way == Way::TwoJobs { 2 } else { 1 });
                let explore = || {
                    let summary = test().explore(explore).try_run_parallel(body).unwrap();
                    println!("{name}: runs\t{}", summary.runs());
                };
                print(&name, time(explore));
            }
        }
    };
}

workloads!(postgres, sqlx::Postgres);
workloads!(mysql, sqlx::MySql);
