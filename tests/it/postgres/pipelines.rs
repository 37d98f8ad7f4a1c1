//! Orders of messages that the protocol allows and that JDBC or pgx send, written out by hand.

use race_runtime::Explore;
use race_runtime::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::both::{BANK, bank, number, run};
use crate::support::*;

struct Raw(TcpStream);

fn message(tag: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [
        tag.as_bytes(),
        &(body.as_ref().len() as u32 + 4).to_be_bytes(),
        body.as_ref(),
    ]
    .concat()
}

fn parse(name: &str, sql: &str) -> Vec<u8> {
    message("P", format!("{name}\0{sql}\0\0\0"))
}

/// Binds and executes a statement with no parameters.
fn execute(name: &str) -> Vec<u8> {
    [
        message("B", format!("\0{name}\0\0\0\0\0\0\0")),
        message("E", [0; 5]),
    ]
    .concat()
}

impl Raw {
    async fn connect(url: String) -> Self {
        let config: tokio_postgres::Config = url.parse().unwrap();
        let mut raw = Self(
            TcpStream::connect(("127.0.0.1", config.get_ports()[0]))
                .await
                .unwrap(),
        );
        let startup = message(
            "",
            format!("\0\x03\0\0user\0{}\0\0", config.get_user().unwrap()),
        );
        raw.exchange(&[
            startup,
            message("p", [config.get_password().unwrap(), b"\0"].concat()),
        ])
        .await;
        raw
    }

    /// Sends the messages in one write, and reads up to the next one with the tag `last`. Gives the
    /// tags.
    async fn exchange_until(&mut self, messages: &[Vec<u8>], last: char) -> String {
        self.0.write_all(&messages.concat()).await.unwrap();
        let mut tags = String::new();
        while !tags.ends_with(last) {
            tags.push(self.0.read_u8().await.unwrap().into());
            let mut body = vec![0; self.0.read_u32().await.unwrap() as usize - 4];
            self.0.read_exact(&mut body).await.unwrap();
        }
        tags
    }

    /// Reads up to the next ReadyForQuery, and requires that nothing fails.
    async fn exchange(&mut self, messages: &[Vec<u8>]) {
        let tags = self.exchange_until(messages, 'Z').await;
        assert!(!tags.contains('E'), "{tags}");
    }

    async fn sync(&mut self, messages: &[Vec<u8>]) {
        self.exchange(&[messages.concat(), message("S", [])]).await;
    }
}

#[test]
fn a_step_behind_an_unanswered_parse_gets_its_turn() {
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let [a, b] = ["a", "b"].map(|name| {
            let actor = race.actor(name);
            let url = actor.url();
            actor.spawn(async |_| {
                Raw::connect(url)
                    .await
                    .sync(&[parse("s", "INSERT INTO log VALUES (1)"), execute("s")])
                    .await
            })
        });
        tokio::join!(a, b);
        assert_eq!(number(race.pool(), "SELECT count(*) FROM log").await, 2);
    });
    assert!(summary.unwrap().runs() >= 2);
}

#[race_test(schema = BANK, timeout = "60s")]
async fn statements_are_still_seen_after_a_copy_that_did_not_wait(race: Race) {
    let actor = race.actor("actor");
    let (mut raw, pause) = (
        Raw::connect(actor.url()).await,
        actor.pause_before("DELETE"),
    );
    let task = actor.spawn(async move |_| {
        let (copy, rows) = (
            "COPY log FROM STDIN",
            [message("d", "1\n"), message("c", [])].concat(),
        );
        raw.exchange(&[message("Q", format!("{copy}\0")), rows.clone()])
            .await;
        raw.sync(&[parse("", copy), execute(""), rows.clone()])
            .await;
        raw.sync(&[parse("", copy), execute(""), message("S", []), rows])
            .await;
        raw.exchange(&[message("Q", "DELETE FROM log\0")]).await;
    });
    pause.reached().await;
    assert_eq!(number(race.pool(), "SELECT count(*) FROM log").await, 3);
    pause.resume();
    task.await;
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_long_statement_passes_in_the_middle_of_a_pipeline(race: Race) {
    let long = format!("INSERT INTO log VALUES (2) /* {} */", "x".repeat(1 << 20));
    let both = [
        parse("", "INSERT INTO log VALUES (1)"),
        execute(""),
        parse("", &long),
        execute(""),
    ];
    Raw::connect(race.url()).await.sync(&both).await;
    assert_eq!(number(race.pool(), "SELECT count(*) FROM log").await, 2);
}

#[test]
fn statements_that_are_described_together_keep_their_own_types() {
    let verdict = bank().try_run(async |race| {
        let mut raw = Raw::connect(race.url()).await;
        let prepare = |name, sql| [parse(name, sql), message("D", format!("S{name}\0"))].concat();
        raw.sync(&[
            prepare("a", "SELECT $1::int4"),
            prepare("b", "SELECT $1::text"),
        ])
        .await;
        let bind = message("B", b"\0a\0\0\x01\0\x01\0\x01\0\0\0\x04\0\0\0\x2a\0\0");
        raw.sync(&[bind, message("E", [0; 5])]).await;
        Err("show the steps")
    });
    fails_saying(verdict, &["SELECT $1::int4 [42]"]);
}

const NOTE: &str = "INSERT INTO log VALUES (1)";

#[race_test(schema = BANK, timeout = "60s")]
async fn a_statement_that_is_prepared_without_a_sync_holds_no_lock_while_paused(race: Race) {
    let actor = race.actor("actor");
    let mut raw = Raw::connect(actor.url()).await;
    let pauses = [1, 2].map(|nth| actor.pause_before(NOTE).nth(nth));
    let task = actor.spawn(async move |_| {
        // As asyncpg does, and then as JDBC does.
        let described = raw
            .exchange_until(
                &[parse("a", NOTE), message("D", "Sa\0"), message("H", [])],
                'n',
            )
            .await;
        let executed = raw
            .exchange_until(&[execute("a"), message("S", [])], 'Z')
            .await;
        let at_once = raw
            .exchange_until(&[parse("b", NOTE), execute("b"), message("S", [])], 'Z')
            .await;
        [described, executed, at_once]
    });
    for pause in pauses {
        pause.reached().await;
        run(race.pool(), "DO $$ BEGIN LOCK TABLE log NOWAIT; END $$").await;
        pause.resume();
    }
    assert_eq!(task.await, ["1tn", "2CZ", "12CZ"]);
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_pipeline_with_preparations_still_fails_as_a_whole(race: Race) {
    let mut raw = Raw::connect(race.url()).await;
    let bad_parse = [
        parse("a", NOTE),
        parse("b", "not SQL"),
        execute("a"),
        message("S", []),
    ];
    assert_eq!(raw.exchange_until(&bad_parse, 'Z').await, "1EZ");
    let failing = "INSERT INTO accounts VALUES (1, 0)";
    let bad_second = [
        parse("c", NOTE),
        execute("c"),
        parse("d", failing),
        execute("d"),
        message("S", []),
    ];
    assert_eq!(raw.exchange_until(&bad_second, 'Z').await, "12C12EZ");
    assert_eq!(number(race.pool(), "SELECT count(*) FROM log").await, 0);
}

#[test]
fn a_function_call_is_a_step() {
    const OBJECTS: &str = "SELECT count(*) FROM pg_largeobject_metadata";
    let verdict = bank().try_run(async |race| {
        let actor = race.actor("actor");
        let mut raw = Raw::connect(actor.url()).await;
        let before = actor.pause_before("lo_create");
        let after = actor.pause_after("lo_create");
        // The function's oid, no formats, one argument of two bytes, and the result as text.
        let call = message(
            "F",
            [&715_u32.to_be_bytes()[..], b"\0\0\0\x01\0\0\0\x0242\0\0"].concat(),
        );
        let task = actor.spawn(async move |_| raw.exchange_until(&[call], 'Z').await);
        for (pause, objects) in [(before, 0), (after, 1)] {
            pause.reached().await;
            assert_eq!(number(race.pool(), OBJECTS).await, objects);
            pause.resume();
        }
        assert_eq!(task.await, "VZ");
        Err("show the steps")
    });
    fails_saying(
        verdict,
        &["show the steps", "FUNCTION CALL lo_create ['42']"],
    );
}
