//! Checks that hold on every engine, and the race that they run.

mod alone;
mod child;
mod connections;
mod crowds;
mod environment;
mod faults;
mod nextest;
pub mod private;
pub mod proxy;
mod server;

pub use child::project;
use race_runtime::Test;
use race_runtime::prelude::*;
pub use server::{PASSWORD, Server};
use sqlx::{AssertSqlSafe, Executor, Row};

use super::*;
use crate::servers::{PATIENCE, in_turn, together, wait_until};
use crate::support::{fails_saying, report};

const BANK: &str = "
    CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint NOT NULL);
    CREATE TABLE log (n bigint);
    INSERT INTO accounts VALUES (1, 100)";
const LOCK: &str = "SELECT balance FROM accounts WHERE id = 1 FOR UPDATE";
const DEPOSIT: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 1";
const BALANCE: &str = "SELECT balance FROM accounts";

pub fn bank(url: &str) -> Test<Db> {
    Test::new("bank").server(url).schema(BANK).timeout(PATIENCE)
}

pub async fn run<'e>(db: impl Executor<'e, Database = Db>, sql: &str) {
    db.execute(AssertSqlSafe(sql)).await.unwrap();
}

/// The one value that a query gives, whatever its type.
pub async fn text<'e>(db: impl Executor<'e, Database = Db>, sql: &str) -> String {
    db.fetch_all(AssertSqlSafe(sql)).await.unwrap()[0].get_unchecked(0)
}

/// Three actors, two of them seen waiting for the third, on a database that must be clean.
async fn contend(race: &Race<Db>) {
    let holder = race.hold("holder", LOCK).await;
    let payers = ["alice", "bob"].map(|name| race.spawn(name, async |db| run(&db, DEPOSIT).await));
    for payer in &payers {
        race.observer().blocked(payer).by(&holder).await;
    }
    holder.commit().await.unwrap();
    futures::future::join_all(payers).await;
    assert_eq!(text(race.pool(), BALANCE).await, "102");
    assert_eq!(text(race.pool(), "SELECT count(*) FROM log").await, "0");
}

/// This needs the server's own id for the actor's connection, and the right to end it.
pub async fn crash_a_blocked_actor(race: &Race<Db>) {
    let holder = race.hold("holder", LOCK).await;
    let actor = race.actor("payer");
    let _task = actor.spawn(async |db| db.execute(DEPOSIT).await.is_ok());
    race.observer().blocked(&actor).by(&holder).await;
    actor.crash().await;
    holder.commit().await.unwrap();
    assert_eq!(text(race.pool(), LOCK).await, "100");
}

/// Runs the race, and says whether the server saw it encrypted.
#[track_caller]
pub fn works(url: &str) -> bool {
    let encrypted = std::cell::Cell::new(false);
    bank(url).run(async |race| {
        contend(&race).await;
        encrypted.set(text(race.pool(), IS_ENCRYPTED).await == "1");
    });
    encrypted.get()
}

/// Requires a failure before the body runs, with these phrases and without the password.
#[track_caller]
pub fn refused(url: &str, phrases: &[&str]) -> String {
    let failure = bank(url)
        .try_run(async |_| ())
        .expect_err("the test passed");
    assert!(
        failure.runs() == 0 && !failure.to_string().contains(PASSWORD),
        "{failure}"
    );
    fails_saying(Err(failure.clone()), phrases);
    failure.to_string()
}

/// Requires a refusal for `cause`, whose advice is SQL that cures it.
#[track_caller]
pub fn follow_advice(server: &Server, url: &str, cause: &str) {
    let report = refused(url, &[cause, "run:"]);
    let (_, advice) = report.split_once("run:").unwrap();
    server.sql(advice.split("The whole report").next().unwrap().trim());
    works(url);
}

pub fn encoded(text: impl AsRef<str>) -> String {
    percent_encoding::utf8_percent_encode(text.as_ref(), percent_encoding::NON_ALPHANUMERIC)
        .to_string()
}
