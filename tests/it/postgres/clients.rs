//! What only PostgreSQL's clients do, and the clients that the shared tests use.

use std::pin::pin;
use std::process::Command;

use futures::{SinkExt, TryStreamExt};
use postgres::fallible_iterator::FallibleIterator;
use race_runtime::prelude::*;
use tokio_postgres::{Client, NoTls};

use super::both::{BANK, LOCK_1, bank, number, run};
use crate::support::*;

pub type OldDb = sqlx08::Postgres;

/// A million rows of 100 bytes.
pub const HUGE_RESULT: &str = "SELECT repeat('x', 100) AS filler FROM generate_series(1, 1000000)";

const ADD: &str = "UPDATE accounts SET balance = balance + $1 WHERE id = 1";
const NOTE: &str = "INSERT INTO log VALUES ($1)";

pub struct Blocking(postgres::Client);

impl Blocking {
    pub fn connect(url: &str) -> Result<Self, String> {
        postgres::Client::connect(url, NoTls)
            .map(Self)
            .map_err(|error| format!("{error:?}"))
    }

    pub fn run(&mut self, sql: &str) -> Result<(), String> {
        self.0
            .batch_execute(sql)
            .map_err(|error| format!("{error:?}"))
    }

    pub fn add(&mut self, amount: i64) {
        self.0.execute(ADD, &[&amount]).unwrap();
    }

    pub fn echo(&mut self, value: &[u8]) -> Vec<u8> {
        self.0
            .query_one("SELECT $1::bytea", &[&value])
            .unwrap()
            .get(0)
    }

    pub fn count_rows(&mut self, sql: &str) -> usize {
        self.0.query_raw(sql, [0; 0]).unwrap().count().unwrap()
    }

    pub fn canceller(&self, _url: String) -> impl FnOnce() + use<> {
        let token = self.0.cancel_token();
        move || token.cancel_query(NoTls).unwrap()
    }
}

/// One of PostgreSQL's programs, logged in to `url`.
pub fn program(name: &str, url: &str) -> Command {
    let mut command = Command::new(server_program("RACE_POSTGRES_BIN", name));
    command.args(["--dbname", url]);
    command
}

/// Sends the statements one by one, and prints only their rows.
pub fn shell(url: &str, statements: &[&str]) -> Command {
    let mut psql = program("psql", url);
    psql.arg("-XqAt")
        .args(statements.iter().flat_map(|statement| ["-c", statement]));
    psql
}

async fn connect(url: String) -> Client {
    let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_pipeline_stops_between_its_statements(race: Race, observer: Observer) {
    let (holder, actor) = (race.hold("holder", LOCK_1).await, race.actor("actor"));
    let (client, pause) = (
        connect(actor.url()).await,
        actor.pause_before("INSERT").nth(2),
    );
    let task = actor.spawn(async move |_| {
        let (add, note) = tokio::try_join!(client.prepare(ADD), client.prepare(NOTE)).unwrap();
        let (failed, first, added, second) = tokio::join!(
            client.batch_execute("SELECT 1 / 0"),
            client.execute(&note, &[&1_i64]),
            client.execute(&add, &[&5_i64]),
            client.execute(&note, &[&2_i64]),
        );
        (failed.is_err(), [first, added, second].map(Result::unwrap))
    });
    assert_eq!(observer.blocked(&actor).by(&holder).await.statement(), ADD);
    holder.commit().await.unwrap();
    pause.reached().await;
    assert_eq!(
        number(
            race.pool(),
            "SELECT n + balance FROM log, accounts WHERE id = 1"
        )
        .await,
        106
    );
    pause.resume();
    assert_eq!(task.await, (true, [1; 3]));
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_pause_after_one_of_a_pipeline_lets_earlier_answers_through(race: Race) {
    let actor = race.actor("actor");
    let (client, pause) = (connect(actor.url()).await, actor.pause_after("INSERT"));
    let (add, note) = tokio::try_join!(client.prepare(ADD), client.prepare(NOTE)).unwrap();
    let first = async {
        let added = client.execute(&add, &[&5_i64]).await;
        pause.reached().await;
        pause.resume();
        added
    };
    assert_eq!(
        tokio::try_join!(biased; first, client.execute(&note, &[&1_i64])).unwrap(),
        (1, 1)
    );
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_statement_prepared_early_in_a_transaction_is_paused_when_it_runs(
    race: Race,
    observer: Observer,
) {
    let actor = race.actor("actor");
    let (mut client, pause) = (connect(actor.url()).await, actor.pause_before("INSERT"));
    let task = actor.spawn(async move |_| {
        let tx = client.transaction().await?;
        let (add, note) = (tx.prepare(ADD).await?, tx.prepare(NOTE).await?);
        tx.execute(&add, &[&5_i64]).await?;
        tx.execute(&note, &[&1_i64]).await?;
        tx.commit().await
    });
    pause.reached().await;
    let other = race.spawn("other", async |db| number(&db, LOCK_1).await);
    observer.blocked(&other).by(&actor).await;
    pause.resume();
    task.await.unwrap();
    assert_eq!(other.await, 105);
}

#[race_test(schema = BANK, timeout = "60s")]
async fn copy_passes_both_ways_and_can_fail(race: Race) {
    let actor = race.actor("actor");
    let (client, pause) = (
        connect(actor.url()).await,
        actor.pause_after("COPY log FROM"),
    );
    let rows: String = (0..100_000).map(|n| format!("{n}\n")).collect();
    let task = actor.spawn(async move |_| {
        let load = async |rows: String, finish: bool| {
            let mut sink = pin!(client.copy_in("COPY log FROM STDIN").await?);
            sink.send(std::io::Cursor::new(rows)).await?;
            if finish { sink.finish().await } else { Ok(0) }
        };
        assert_eq!(load(rows.clone(), true).await.unwrap(), 100_000);
        assert!(load(format!("oops\n{rows}"), true).await.is_err());
        load(rows.clone(), false).await.unwrap();
        let copied: Vec<_> = client
            .copy_out("COPY log TO STDOUT")
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap();
        copied.concat() == rows.as_bytes()
    });
    pause.reached().await;
    assert_eq!(
        number(race.pool(), "SELECT count(*) FROM log").await,
        100_000
    );
    pause.resume();
    assert!(task.await);
}

#[race_test(schema = BANK, timeout = "60s")]
async fn copy_passes_in_the_simple_protocol(race: Race) {
    let mut connection = race.pool().acquire().await.unwrap();
    for (rows, loaded) in [("oops\n", None), ("1\n2\n", Some(2))] {
        let mut copy = connection.copy_in_raw("COPY log FROM STDIN").await.unwrap();
        copy.send(rows.as_bytes()).await.unwrap();
        assert_eq!(copy.finish().await.ok(), loaded);
    }
    assert_eq!(
        shell(&race.url(), &["COPY log TO STDOUT"])
            .output()
            .unwrap()
            .stdout,
        b"1\n2\n"
    );
}

#[race_test(timeout = "60s")]
async fn notifications_reach_an_idle_listener(race: Race) {
    let mut listener = sqlx::postgres::PgListener::connect(&race.actor("listener").url())
        .await
        .unwrap();
    listener.listen("jobs").await.unwrap();
    run(
        race.pool(),
        "NOTIFY jobs, 'first'; SELECT pg_notify('jobs', repeat('x', 7000))",
    )
    .await;
    assert_eq!(listener.recv().await.unwrap().payload(), "first");
    assert_eq!(listener.recv().await.unwrap().payload(), "x".repeat(7000));
}

#[race_test(schema = BANK, timeout = "60s")]
async fn each_fetch_from_a_portal_is_a_step(race: Race) {
    let actor = race.actor("actor");
    let (mut client, pause) = (
        connect(actor.url()).await,
        actor.pause_after("FOR UPDATE").nth(2),
    );
    let task = actor.spawn(async move |_| {
        let tx = client.transaction().await.unwrap();
        let portal = tx
            .bind("SELECT id FROM accounts ORDER BY id FOR UPDATE", &[])
            .await
            .unwrap();
        tx.batch_execute("DECLARE c CURSOR FOR SELECT 1; FETCH c")
            .await
            .unwrap();
        let mut counts = Vec::new();
        for _ in 0..3 {
            counts.push(tx.query_portal(&portal, 1).await.unwrap().len());
        }
        counts
    });
    pause.reached().await;
    assert_eq!(
        number(
            race.pool(),
            "SELECT count(*) FROM (SELECT FROM accounts FOR UPDATE SKIP LOCKED) free"
        )
        .await,
        0
    );
    pause.resume();
    assert_eq!(task.await, [1, 1, 0]);
}

struct Mood;

macro_rules! encode_mood {
    ($sqlx:ident) => {
        impl $sqlx::Type<$sqlx::Postgres> for Mood {
            fn type_info() -> $sqlx::postgres::PgTypeInfo {
                $sqlx::postgres::PgTypeInfo::with_name("mood")
            }
        }

        impl $sqlx::Encode<'_, $sqlx::Postgres> for Mood {
            fn encode_by_ref(
                &self,
                buffer: &mut $sqlx::postgres::PgArgumentBuffer,
            ) -> Result<$sqlx::encode::IsNull, $sqlx::error::BoxDynError> {
                buffer.extend_from_slice(b"calm");
                Ok($sqlx::encode::IsNull::No)
            }
        }
    };
}
encode_mood!(sqlx);
encode_mood!(sqlx08);

#[test]
fn looking_up_a_custom_type_is_no_step() {
    const SELECT: &str = "SELECT $1::text::mood, '{low}'::mood[]";
    let verdict = bank()
        .schema("CREATE TYPE mood AS ENUM ('calm', 'low')")
        .try_run(async |race| {
            let actor = race.actor("actor");
            // Nothing matches it if look-ups are not steps, and then the test ends by itself.
            let _pause = actor.pause_before("pg_catalog");
            for keep in [false, true] {
                let mut new = <sqlx::PgConnection as sqlx::Connection>::connect(&actor.url())
                    .await
                    .unwrap();
                let mut old = <sqlx08::PgConnection as sqlx08::Connection>::connect(&actor.url())
                    .await
                    .unwrap();
                for _ in 0..2 {
                    sqlx::query(SELECT)
                        .bind(Mood)
                        .persistent(keep)
                        .execute(&mut new)
                        .await
                        .unwrap();
                    sqlx08::query(SELECT)
                        .bind(Mood)
                        .execute(&mut old)
                        .await
                        .unwrap();
                }
            }
            let mut client = connect(actor.url()).await;
            let tx = client.transaction().await.unwrap();
            tx.query(SELECT, &[&"calm"]).await.unwrap();
            Err("show the steps")
        });
    let step = |n| {
        if n == 9 {
            "9 START TRANSACTION".into()
        } else {
            format!("{n} {SELECT} ['calm'] → ('calm', {{'low'}})")
        }
    };
    fails_saying(
        verdict,
        &[&(1..=10).map(step).collect::<Vec<_>>().join(" ")],
    );
}

#[test]
fn arrays_and_times_show_in_the_report() {
    let verdict = bank().try_run(async |race| {
        let (client, time) = (connect(race.url()).await, std::time::UNIX_EPOCH);
        client
            .query(
                "SELECT $1::int8[], $2::timestamptz",
                &[&vec![Some(1_i64), None], &time],
            )
            .await
            .unwrap();
        Err("show the steps")
    });
    fails_saying(verdict, &["[{1,NULL}, 1970-01-01T00:00:00Z]"]);
}
