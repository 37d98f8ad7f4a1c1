//! How long an exploration takes to reach its verdict. `peers/frontrun_cases.py` has the same
//! cases.

use race_runtime::prelude::*;
use race_runtime::{Explore, Failure, Summary, Test};
use sqlx::{AssertSqlSafe, Executor, PgPool, Row};

use crate::{print, time, typical};

const SCHEMA: &str = include_str!("../peers/schema.sql");
const READ: &str = "SELECT total FROM tally";
const LOCKING_READ: &str = "SELECT total FROM tally FOR UPDATE";
const WRITE: &str = "UPDATE tally SET total = {value}";

/// One transaction: `first` if any, a read, and a write of one more than was read.
#[derive(Clone, Copy)]
struct Case {
    first: &'static str,
    read: &'static str,
    write: &'static str,
    is_right: &'static str,
}

const LOST: Case = Case {
    first: "",
    read: READ,
    write: WRITE,
    is_right: "SELECT total = {actors} FROM tally",
};
const LOCKED: Case = Case {
    read: LOCKING_READ,
    ..LOST
};
const SKEW: Case = Case {
    first: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    read: "SELECT count(*)::int FROM rota WHERE is_on",
    write: "UPDATE rota SET is_on = false WHERE id = {actor} AND {value} > 2",
    is_right: "SELECT bool_or(is_on) FROM rota",
};

async fn act(db: PgPool, case: Case, actor: usize) -> sqlx::Result<()> {
    let mut tx = db.begin().await?;
    if !case.first.is_empty() {
        tx.execute(case.first).await?;
    }
    let value = tx.fetch_one(case.read).await?.get::<i32, _>(0) + 1;
    tx.execute(AssertSqlSafe(
        case.write
            .replace("{value}", &value.to_string())
            .replace("{actor}", &actor.to_string()),
    ))
    .await?;
    tx.commit().await
}

fn verdict(explore: Explore, case: Case, actors: usize) -> Result<Summary, Failure> {
    Test::<Postgres>::new("bench")
        .schema(SCHEMA)
        .explore(explore)
        .try_run(async |race| {
            let tasks = (0..actors).map(|actor| {
                race.spawn(&actor.to_string(), async move |db| {
                    act(db, case, actor).await
                })
            });
            futures::future::join_all(tasks).await;
            let check = AssertSqlSafe(case.is_right.replace("{actors}", &actors.to_string()));
            assert!(
                race.pool()
                    .fetch_one(check)
                    .await
                    .unwrap()
                    .get::<bool, _>(0)
            );
        })
}

pub fn cases() {
    for (name, case, actors, is_buggy) in [
        ("lost update", LOST, 2, true),
        ("FOR UPDATE", LOCKED, 2, false),
        (
            "advisory lock",
            Case {
                first: "SELECT pg_advisory_xact_lock(1)",
                ..LOST
            },
            2,
            false,
        ),
        ("three actors", LOCKED, 3, false),
        ("write skew", SKEW, 2, true),
        (
            "serializable",
            Case {
                first: "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
                ..SKEW
            },
            2,
            false,
        ),
        (
            "through a view",
            Case {
                write: "UPDATE tally_view SET total = {value}",
                ..LOST
            },
            2,
            true,
        ),
        (
            "through a trigger",
            Case {
                write: "UPDATE orders SET total = {value} WHERE id = {actor}",
                ..LOST
            },
            2,
            true,
        ),
        (
            "through a function",
            Case {
                write: "SELECT store({value})",
                ..LOST
            },
            2,
            true,
        ),
    ] {
        print(
            name,
            typical(9, || {
                assert_eq!(
                    verdict(Explore::default(), case, actors).is_err(),
                    is_buggy,
                    "{name}"
                )
            }),
        );
    }
}

pub fn four_actors() {
    print(
        "four actors",
        time(|| eprintln!("{}", verdict(Explore::all(), LOCKED, 4).unwrap())),
    );
}

/// Eight statements in a fixed order, one of which blocks, as a whole test: with the reset before
/// them.
pub fn schedule() {
    let body = async |race: Race| {
        let mut holder = race.hold("holder", LOCKING_READ).await;
        let task = race.spawn("task", async |db| act(db, LOCKED, 0).await);
        race.observer().blocked(&task).by(&holder).await;
        holder.execute("UPDATE tally SET total = 1").await?;
        holder.commit().await?;
        task.await
    };
    print(
        "schedule",
        typical(500, || Test::new("bench").schema(SCHEMA).run(body)),
    );
}
