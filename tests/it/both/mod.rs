//! Tests that hold on every engine, and the little bank that they race in.

mod all_guards;
mod clients;
mod clock;
pub mod commits;
pub mod corpus;
mod coverage;
mod drivers;
mod ending;
pub mod explore;
mod faults;
mod files;
pub mod guards;
mod jobs;
pub mod layouts;
pub mod leaks;
mod linearizable;
mod matrix;
mod observer;
mod pairs;
mod pauses;
mod pools;
mod real_code;
pub mod reduction;
pub mod reports;
mod signals;
mod spawns;
pub mod stuck;
mod time;
mod waits;
pub mod windows;

use std::time::Duration;

use race_runtime::prelude::*;
use sqlx::{AssertSqlSafe, Executor};

use super::*;
use crate::support::*;

type Pool = sqlx::Pool<Db>;

pub const BANK: &str = "
    CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint NOT NULL);
    CREATE TABLE log (n bigint);
    INSERT INTO accounts VALUES (1, 100), (2, 100)";

pub const LOCK_1: &str = "SELECT balance FROM accounts WHERE id = 1 FOR UPDATE";
pub const LOCK_2: &str = "SELECT balance FROM accounts WHERE id = 2 FOR UPDATE";
const READ_1: &str = "SELECT balance FROM accounts WHERE id = 1";
const ADD_1: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 1";
const ADD_2: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = 2";

/// The timeout is far off, so a test that ends in a failure has not waited for it.
pub fn bank() -> race_runtime::Test<Db> {
    race_runtime::Test::new("bank")
        .schema(BANK)
        .timeout(Duration::from_secs(60))
}

/// `sql` as the server spells it.
pub fn spelt(sql: &str) -> String {
    if ENGINE == "mysql" {
        for_mariadb(sql)
    } else {
        sql.into()
    }
}

pub async fn run<'e>(db: impl Executor<'e, Database = Db>, sql: &str) -> u64 {
    db.execute(AssertSqlSafe(spelt(sql)))
        .await
        .unwrap()
        .rows_affected()
}

pub async fn number<'e>(db: impl Executor<'e, Database = Db>, sql: &str) -> i64 {
    sqlx::query_scalar(AssertSqlSafe(spelt(sql)))
        .fetch_one(db)
        .await
        .unwrap()
}

/// Reads the balance with `read`, and writes it back less `amount` if there is enough.
async fn withdraw(db: &Pool, read: &str, amount: i64) -> sqlx::Result<bool> {
    let mut tx = db.begin().await?;
    let balance: i64 = sqlx::query_scalar(AssertSqlSafe(read))
        .fetch_one(&mut *tx)
        .await?;
    if balance < amount {
        return Ok(false);
    }
    let write = format!("UPDATE accounts SET balance = {PARAM} WHERE id = 1");
    sqlx::query(AssertSqlSafe(write))
        .bind(balance - amount)
        .execute(&mut *tx)
        .await?;
    tx.commit().await.map(|()| true)
}

/// An actor that sends these statements on one connection.
pub fn script(
    race: &Race<Db>,
    name: &str,
    statements: &[&str],
) -> race_runtime::Task<sqlx::Result<()>> {
    let statements: Vec<String> = statements.iter().map(|sql| spelt(sql)).collect();
    race.spawn(name, async move |db| {
        let mut connection = db.acquire().await?;
        for statement in statements {
            if let Err(error) = connection.execute(AssertSqlSafe(statement)).await {
                connection.execute("ROLLBACK").await?;
                return Err(error);
            }
        }
        Ok(())
    })
}
