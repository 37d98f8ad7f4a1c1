//! The cost of a test at a usual size, and at ten times that.

use std::time::Duration;

use race_runtime::Test;
use race_runtime::prelude::*;
use sqlx::Executor;

use crate::{print, typical};

const ROW: &str = "CREATE TABLE tally (total int); INSERT INTO tally VALUES (0)";
const ADD: &str = "UPDATE tally SET total = total + 1";

/// Runs a test with this schema, in which each of so many actors sends a statement so many times.
type Sending = fn(&[String], usize, usize, &'static str);

macro_rules! sending {
    ($db:ty) => {
        |schema, actors, times, sql| {
            let test = schema
                .iter()
                .fold(Test::<$db>::new("bench").schema(ROW), Test::schema);
            test.timeout(Duration::from_secs(120)).run(async |race| {
                let work = async move |db: sqlx::Pool<$db>| {
                    let mut connection = db.acquire().await.unwrap();
                    for _ in 0..times {
                        connection.execute(sql).await.unwrap();
                    }
                };
                futures::future::join_all(
                    (0..actors).map(|actor| race.spawn(&actor.to_string(), work)),
                )
                .await;
            });
        }
    };
}

pub fn postgres() {
    all(sending!(Postgres));
}

pub fn mysql() {
    all(sending!(MySql));
}

fn all(sending: Sending) {
    for scale in [1, 10] {
        // A hundred tables at a time: one transaction cannot hold the locks of thousands.
        let tables = |batch| {
            (0..100)
                .map(|n| format!("CREATE TABLE t{batch}_{n} (id serial PRIMARY KEY);"))
                .collect()
        };
        let tables: Vec<String> = (0..3 * scale).map(tables).collect();
        let rows: Vec<_> = (1..=10_000 * scale)
            .map(|n| format!("({n}, 'customer number {n}')"))
            .collect();
        let seeds = [format!(
            "CREATE TABLE seeds (id int PRIMARY KEY, name text); INSERT INTO seeds VALUES {}",
            rows.join(",")
        )];
        let write = "INSERT INTO seeds VALUES (0, '')";
        print(
            &format!("{} tables", 300 * scale),
            typical(15, || sending(&tables, 1, 1, ADD)),
        );
        print(
            &format!("{} seed rows, left alone", rows.len()),
            typical(15, || sending(&seeds, 1, 1, ADD)),
        );
        print(
            &format!("{} seed rows, written to", rows.len()),
            typical(5, || sending(&seeds, 1, 1, write)),
        );
        print(
            &format!("{} statements", 500 * scale),
            typical(5, || sending(&[], 1, 500 * scale, "TABLE tally")),
        );
        print(
            &format!("{} actors", 3 * scale),
            typical(15, || sending(&[], 3 * scale, 1, ADD)),
        );
    }
}
