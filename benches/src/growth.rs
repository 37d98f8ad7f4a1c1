//! The cost of a test at a usual size, and at ten times that.

use race_runtime::Test;
use race_runtime::prelude::*;
use sqlx::Executor;

use crate::{print, typical};

const ROW: &str = "CREATE TABLE tally (total int); INSERT INTO tally VALUES (0)";
const ADD: &str = "UPDATE tally SET total = total + 1";

/// A test in which each of `actors` adds to one row `statements` times.
fn adding(schema: &[String], actors: usize, statements: usize, add: &'static str) {
    let test = schema.iter().fold(Test::<Postgres>::new("bench").schema(ROW), Test::schema);
    test.timeout(std::time::Duration::from_secs(120)).run(async |race| {
        let work = async move |db: sqlx::PgPool| {
            let mut connection = db.acquire().await.unwrap();
            for _ in 0..statements {
                connection.execute(add).await.unwrap();
            }
        };
        futures::future::join_all((0..actors).map(|actor| race.spawn(&actor.to_string(), work))).await;
    });
}

pub fn all() {
    for scale in [1, 10] {
        // One statement for a hundred tables: a transaction cannot hold the locks of thousands.
        let tables = |batch| {
            format!(
                "DO $$ BEGIN FOR n IN 1..100 LOOP EXECUTE format('CREATE TABLE t{batch}_%s (id serial PRIMARY KEY)', n); END LOOP; END $$"
            )
        };
        let tables: Vec<_> = (0..3 * scale).map(tables).collect();
        let seeds = [format!("CREATE TABLE seeds AS SELECT generate_series(1, {}) AS n", 10_000 * scale)];
        print(&format!("{} tables", 300 * scale), typical(15, || adding(&tables, 1, 1, ADD)));
        print(&format!("{} seed rows, left alone", 10_000 * scale), typical(15, || adding(&seeds, 1, 1, ADD)));
        print(
            &format!("{} seed rows, written to", 10_000 * scale),
            typical(5, || adding(&seeds, 1, 1, "INSERT INTO seeds VALUES (0)")),
        );
        print(&format!("{} statements", 500 * scale), typical(5, || adding(&[], 1, 500 * scale, "TABLE tally")));
        print(&format!("{} actors", 3 * scale), typical(15, || adding(&[], 3 * scale, 1, ADD)));
    }
}
