//! Orders of messages that the protocol allows and that JDBC or pgx send, written out by hand.

use race_runtime::Explore;
use race_runtime::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::both::{BANK, bank, number};
use crate::support::*;

struct Raw(TcpStream);

fn message(tag: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [tag.as_bytes(), &(body.as_ref().len() as u32 + 4).to_be_bytes(), body.as_ref()].concat()
}

fn parse(name: &str, sql: &str) -> Vec<u8> {
    message("P", format!("{name}\0{sql}\0\0\0"))
}

/// Binds and executes a statement with no parameters.
fn execute(name: &str) -> Vec<u8> {
    [message("B", format!("\0{name}\0\0\0\0\0\0\0")), message("E", [0; 5])].concat()
}

impl Raw {
    async fn connect(url: String) -> Self {
        let config: tokio_postgres::Config = url.parse().unwrap();
        let mut raw = Self(TcpStream::connect(("127.0.0.1", config.get_ports()[0])).await.unwrap());
        let startup = message("", format!("\0\x03\0\0user\0{}\0\0", config.get_user().unwrap()));
        raw.exchange(&[startup, message("p", [config.get_password().unwrap(), b"\0"].concat())]).await;
        raw
    }

    /// Sends the messages in one write, and reads up to the next ReadyForQuery.
    async fn exchange(&mut self, messages: &[Vec<u8>]) {
        self.0.write_all(&messages.concat()).await.unwrap();
        loop {
            let tag = self.0.read_u8().await.unwrap();
            let mut body = vec![0; self.0.read_u32().await.unwrap() as usize - 4];
            self.0.read_exact(&mut body).await.unwrap();
            assert_ne!(tag, b'E', "{}", String::from_utf8_lossy(&body));
            if tag == b'Z' {
                return;
            }
        }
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
                Raw::connect(url).await.sync(&[parse("s", "INSERT INTO log VALUES (1)"), execute("s")]).await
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
    let (mut raw, pause) = (Raw::connect(actor.url()).await, actor.pause_before("DELETE"));
    let task = actor.spawn(async move |_| {
        let (copy, rows) = ("COPY log FROM STDIN", [message("d", "1\n"), message("c", [])].concat());
        raw.exchange(&[message("Q", format!("{copy}\0")), rows.clone()]).await;
        raw.sync(&[parse("", copy), execute(""), rows.clone()]).await;
        raw.sync(&[parse("", copy), execute(""), message("S", []), rows]).await;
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
    let both = [parse("", "INSERT INTO log VALUES (1)"), execute(""), parse("", &long), execute("")];
    Raw::connect(race.url()).await.sync(&both).await;
    assert_eq!(number(race.pool(), "SELECT count(*) FROM log").await, 2);
}

#[test]
fn statements_that_are_described_together_keep_their_own_types() {
    let verdict = bank().try_run(async |race| {
        let mut raw = Raw::connect(race.url()).await;
        let prepare = |name, sql| [parse(name, sql), message("D", format!("S{name}\0"))].concat();
        raw.sync(&[prepare("a", "SELECT $1::int4"), prepare("b", "SELECT $1::text")]).await;
        let bind = message("B", b"\0a\0\0\x01\0\x01\0\x01\0\0\0\x04\0\0\0\x2a\0\0");
        raw.sync(&[bind, message("E", [0; 5])]).await;
        Err("show the steps")
    });
    fails_saying(verdict, &["SELECT $1::int4 [42]"]);
}
