//! Publicly reported application bugs, each reduced to a few statements, with its fix.
//!
//! In a file of `races/`, a step is plain SQL; `x := SQL` keeps the first value, which `{x}`
//! inserts later; and `require SQL` rolls back and stops unless the first value is true.
//! `runs` is the number of orders, and of the windows that stop at an answer or a row.

use race_runtime::{Explore, Test};
use sqlx::Row;
use toml::{Table, Value};

use super::*;

fn texts(list: &Value) -> Vec<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|text| text.as_str().unwrap().to_owned())
        .collect()
}

/// The first value of the statement, as text.
pub async fn first_value<'e>(
    db: impl Executor<'e, Database = Db>,
    sql: &str,
) -> sqlx::Result<Option<String>> {
    Ok(db
        .fetch_all(AssertSqlSafe(spelt(sql)))
        .await?
        .first()
        .and_then(|row| row.get_unchecked(0)))
}

fn is_true(value: Option<String>) -> bool {
    matches!(value.as_deref(), Some("t" | "1"))
}

async fn act(db: Pool, steps: Vec<String>) -> sqlx::Result<()> {
    let (mut connection, mut known) = (db.acquire().await?, Vec::<(String, String)>::new());
    for step in steps {
        let step = known
            .iter()
            .fold(step, |step, (name, value)| step.replace(name, value));
        let (name, sql) = step
            .split_once(" := ")
            .unwrap_or(("", step.trim_start_matches("require ")));
        match first_value(&mut *connection, sql).await {
            Ok(value) if !step.starts_with("require ") => {
                known.push((format!("{{{name}}}"), value.unwrap_or("NULL".into())))
            }
            Ok(value) if is_true(value.clone()) => {}
            stop => return connection.execute("ROLLBACK").await.and(stop).map(drop),
        }
    }
    Ok(())
}

async fn body(race: Race<Db>, case: &Table, variant: &str) {
    let actors = case[variant]["actors"]
        .as_table()
        .unwrap()
        .iter()
        .map(|(name, steps)| (name, texts(steps)));
    let tasks = actors.map(|(name, steps)| race.spawn(name, async move |db| act(db, steps).await));
    for result in futures::future::join_all(tasks).await {
        assert!(
            result.is_ok() || !case["errors_are_bugs"].as_bool().unwrap(),
            "{result:?}"
        );
    }
    assert!(
        is_true(
            first_value(race.pool(), case["invariant"].as_str().unwrap())
                .await
                .unwrap()
        ),
        "the invariant is broken"
    );
}

pub fn check(file: &str) {
    let case: Table = file.parse().unwrap();
    let test = |variant: &str| {
        let setup = [texts(&case["setup"]), texts(&case[variant]["setup"])]
            .concat()
            .join(";\n");
        Test::<Db>::new("race")
            .schema(setup)
            .timeout(Duration::from_secs(60))
    };
    let failure = test("buggy")
        .explore(Explore::default())
        .try_run(async |race| body(race, &case, "buggy").await)
        .unwrap_err();
    let fewest = format!("with {} preemption", case["buggy"]["min_preemptions"]);
    fails_saying(Err(failure.clone()), &["the test panicked", &fewest]);
    for _ in 0..20 {
        let replay = test("buggy").replay(failure.replay().unwrap());
        fails_saying(
            replay.try_run(async |race| body(race, &case, "buggy").await),
            &["the test panicked"],
        );
    }
    let fixed = |reduce| {
        test("fixed")
            .explore(Explore::all().reduce(reduce))
            .try_run(async |race| body(race, &case, "fixed").await)
            .unwrap()
    };
    let (reduced, whole) = (fixed(true), fixed(false));
    if !(reduced.is_exhaustive() && whole.is_exhaustive()) {
        // The number of runs varies with the server's choices, but nothing else may be in doubt.
        let doubts = format!("{reduced}{whole}");
        return assert_eq!(
            doubts.matches("Not exhaustive").count(),
            doubts.matches("a run left its schedule").count(),
            "{doubts}"
        );
    }
    assert_eq!(
        whole.runs() as i64,
        case["fixed"]["runs"].as_integer().unwrap()
    );
    assert!(reduced.runs() <= whole.runs() + 3, "{reduced}");
}

/// The same with no invariant. Each actor gives its error, if it has one.
pub fn check_with_no_invariant(name: &str, file: &str) {
    let case: Table = file.parse().unwrap();
    let verdict = |variant: &str| {
        let setup = [texts(&case["setup"]), texts(&case[variant]["setup"])];
        let test = Test::<Db>::new("race").schema(setup.concat().join(";\n"));
        test.linearizable()
            .timeout(Duration::from_secs(60))
            .try_run(async |race| {
                for (name, steps) in case[variant]["actors"].as_table().unwrap() {
                    let steps = texts(steps);
                    race.spawn(name, async move |db| act(db, steps).await);
                }
            })
    };
    fails_saying(verdict("buggy"), &["no serial order"]);
    if name == "booking_overlap_phantom" {
        // The loser gets the server's own error, where in turn it would be refused.
        fails_saying(verdict("fixed"), &["no serial order", "23P01"]);
    } else {
        verdict("fixed").unwrap();
    }
}

/// Tests for each of these files.
macro_rules! races {
    ($($name:ident)*) => {$(
        mod $name {
            use super::super::both::corpus;

            const FILE: &str = include_str!(concat!("../races/", stringify!($name), ".toml"));

            #[test]
            fn by_its_invariant() {
                corpus::check(FILE);
            }

            #[test]
            fn as_not_linearizable() {
                corpus::check_with_no_invariant(stringify!($name), FILE);
            }
        }
    )*};
}
pub(crate) use races;
