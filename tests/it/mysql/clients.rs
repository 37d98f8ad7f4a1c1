//! What only MySQL's clients do, and the clients that the shared tests use.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;

use mysql::prelude::Queryable;
use mysql::{Conn, LocalInfileHandler, Opts, Value};
use race_runtime::prelude::*;

use super::both::{BANK, bank, number};
use crate::support::*;

pub type OldDb = sqlx08::MySql;

/// A million rows of 100 bytes.
pub const HUGE_RESULT: &str = "
    WITH RECURSIVE t (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 100)
    SELECT REPEAT('x', 100) AS filler FROM t a, t b, t c";

pub struct Blocking(pub Conn);

fn connect(url: &str) -> mysql::Result<Conn> {
    Conn::new(Opts::from_url(url)?)
}

impl Blocking {
    pub fn connect(url: &str) -> Result<Self, String> {
        connect(url).map(Self).map_err(|error| error.to_string())
    }

    pub fn run(&mut self, sql: &str) -> Result<(), String> {
        let mut results = self.0.query_iter(sql).map_err(|error| error.to_string())?;
        while let Some(mut rows) = results.iter() {
            rows.try_for_each(|row| row.map(drop))
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    pub fn add(&mut self, amount: i64) {
        self.0
            .exec_drop(
                "UPDATE accounts SET balance = balance + ? WHERE id = 1",
                (amount,),
            )
            .unwrap();
    }

    pub fn echo(&mut self, value: &[u8]) -> Vec<u8> {
        self.0
            .exec_first("SELECT CAST(? AS BINARY)", (value,))
            .unwrap()
            .unwrap()
    }

    pub fn count_rows(&mut self, sql: &str) -> usize {
        self.0.query_iter(sql).unwrap().map(Result::unwrap).count()
    }

    /// Uses the id from the handshake, as drivers and the mysql program do.
    pub fn canceller(&self, url: String) -> impl FnOnce() + use<> {
        let kill = format!("KILL QUERY {}", self.0.connection_id());
        move || connect(&url).unwrap().query_drop(kill).unwrap()
    }
}

/// One of MySQL's programs, logged in to the server of `url`. The database is not among its
/// arguments yet.
pub fn program(name: &str, url: &str) -> Command {
    let mut command = Command::new(match name {
        "mysql" if is_mariadb() => "mariadb".into(),
        "mysqldump" if is_mariadb() => "mariadb-dump".into(),
        _ => server_program("RACE_MYSQL_BIN", name),
    });
    let url = Opts::from_url(url).unwrap();
    command.args([
        "--no-defaults",
        "--default-character-set=utf8mb4",
        "--user",
        url.get_user().unwrap(),
    ]);
    command.env("MYSQL_PWD", url.get_pass().unwrap_or_default());
    match url.get_socket() {
        Some(socket) => command.args(["--socket", socket]),
        None => command.args([
            "--host",
            &url.get_ip_or_hostname(),
            "--port",
            &url.get_tcp_port().to_string(),
        ]),
    };
    command
}

pub fn database_of(url: &str) -> &str {
    url.rsplit('/').next().unwrap()
}

/// Sends the statements one by one, and prints only their rows.
pub fn shell(url: &str, statements: &[&str]) -> Command {
    let mut mysql = program("mysql", url);
    mysql.args(["-BN", "-e", &statements.join(";"), database_of(url)]);
    mysql
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_local_file_is_uploaded(race: Race<MySql>) {
    let mut client = connect(&race.url()).unwrap();
    if client.query_first("SELECT @@local_infile").unwrap() == Some(0) {
        // The server's own setting decides, and its refusal must leave the connection in step.
        let refused = client
            .query_drop("LOAD DATA LOCAL INFILE 'rows' INTO TABLE log")
            .unwrap_err();
        assert!(refused.to_string().contains("disabled"), "{refused}");
        return assert_eq!(
            client.query_first("SELECT COUNT(*) FROM log").unwrap(),
            Some(0)
        );
    }
    client.set_local_infile_handler(Some(LocalInfileHandler::new(|_, file| {
        file.write_all(&b"1\n".repeat(50_000))
    })));
    client
        .query_drop("LOAD DATA LOCAL INFILE 'rows' INTO TABLE log")
        .unwrap();
    assert_eq!(
        number(race.pool(), "SELECT COUNT(*) FROM log").await,
        50_000
    );
}

#[test]
fn a_procedure_with_a_cursor_and_many_results_is_one_step() {
    let procedure = "
        CREATE PROCEDURE twice() BEGIN
            DECLARE first bigint;
            DECLARE ids CURSOR FOR SELECT id FROM accounts ORDER BY id;
            OPEN ids; FETCH ids INTO first;
            SELECT first; DO SLEEP(0.1); INSERT INTO log VALUES (1); SELECT first + 1;
        END";
    bank().schema(procedure).run(async |race| {
        let actor = race.actor("actor");
        let (url, pause) = (actor.url(), actor.pause_after("CALL"));
        let thread = thread::spawn(move || {
            let mut client = connect(&url).unwrap();
            let (mut results, mut values) =
                (client.exec_iter("CALL twice()", ()).unwrap(), Vec::new());
            while let Some(rows) = results.iter() {
                values.extend(rows.map(|row| mysql::from_row::<i64>(row.unwrap())));
            }
            values
        });
        pause.reached().await;
        assert_eq!(number(race.pool(), "SELECT COUNT(*) FROM log").await, 1);
        pause.resume();
        assert_eq!(thread.join().unwrap(), [1, 2]);
    });
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_drivers_pool_resets_and_pings_its_connections(race: Race<MySql>) {
    let pool = mysql::Pool::new(&*format!("{}?pool_min=1&pool_max=1", race.url())).unwrap();
    for _ in 0..3 {
        let mut client = pool.get_conn().unwrap();
        assert_eq!(
            client
                .exec_first("SELECT COUNT(*) + ? FROM log WHERE @seen IS NULL", (1,))
                .unwrap(),
            Some(1)
        );
        client
            .query_drop("SET @seen = 1; BEGIN; INSERT INTO log VALUES (1)")
            .unwrap();
    }
}

#[race_test(timeout = "60s")]
async fn bytes_in_a_statements_text_survive_its_rewriting(race: Race<MySql>) {
    use std::os::unix::ffi::OsStrExt;
    let (url, sql) = (
        race.url(),
        std::ffi::OsStr::from_bytes(b"SELECT GET_LOCK('a', 0), HEX(_binary '\xff\x80')"),
    );
    let output = program("mysql", &url)
        .args(["-BN", database_of(&url), "-e"])
        .arg(sql)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "1\tFF80\n");
}

#[test]
fn times_and_values_sent_ahead_show_in_the_report() {
    let verdict = bank().try_run(async |race| {
        let mut client = connect(&race.url()).unwrap();
        let times = (
            Value::Date(1999, 1, 2, 3, 4, 5, 0),
            Value::Time(true, 1, 2, 3, 4, 0),
        );
        client.exec_drop("SELECT ?, ?", times).unwrap();
        client
            .exec_drop("SELECT LENGTH(?), ?", (vec![b'x'; 17 << 20], u64::MAX))
            .unwrap();
        Err("show the steps")
    });
    fails_saying(
        verdict,
        &[
            "[1999-01-02 03:04:05, -26:03:04]",
            "[…, 18446744073709551615]",
        ],
    );
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_drivers_reset_is_a_step_if_it_releases_something(race: Race<MySql>) {
    const LIMIT: &str = "SELECT @@innodb_lock_wait_timeout";
    let actor = race.actor("actor");
    let (url, pause) = (actor.url(), actor.pause_before("RESET CONNECTION"));
    let thread = thread::spawn(move || {
        let mut client = connect(&url).unwrap();
        let limit: Option<u64> = client.query_first(LIMIT).unwrap();
        client.reset().unwrap();
        assert_eq!(client.query_first(LIMIT).unwrap(), limit);
        client.query_drop(super::LOCK).unwrap();
        client.reset().unwrap();
    });
    pause.reached().await;
    assert_eq!(number(race.pool(), super::TRY_LOCK).await, 0);
    pause.resume();
    thread.join().unwrap();
    assert_eq!(number(race.pool(), super::TRY_LOCK).await, 1);
}

#[test]
fn a_guard_stays_removed_after_a_drivers_reset() {
    bank().guard("REPEATABLE READ").run(async |race| {
        let mut client = connect(&race.url()).unwrap();
        client.reset().unwrap();
        assert_eq!(
            client
                .query_first("SELECT @@transaction_isolation")
                .unwrap(),
            Some("REPEATABLE-READ".to_owned())
        );
    });
}

#[race_test(timeout = "60s")]
async fn a_driver_is_not_told_the_servers_socket(race: Race<MySql>) {
    // What mysql_async asks before it connects again, through the socket.
    let settings = "SELECT @@max_allowed_packet,@@socket,@@wait_timeout";
    for (query, column) in [
        (settings, "@@socket"),
        ("SELECT @@GLOBAL.socket AS path", "path"),
    ] {
        let row: mysql::Row = connect(&race.url())
            .unwrap()
            .query_first(query)
            .unwrap()
            .unwrap();
        assert_eq!(row.get(column), Some(String::new()));
    }
}

#[race_test(timeout = "60s")]
async fn a_client_that_compresses_is_refused(race: Race<MySql>) {
    const PROTOCOL_41: u32 = 1 << 9;
    const ZLIB: u32 = 1 << 5;
    const ZSTD: u32 = 1 << 26;
    let port = Opts::from_url(&race.url()).unwrap().get_tcp_port();
    for compression in [ZLIB, ZSTD] {
        let flags = (PROTOCOL_41 | compression).to_le_bytes();
        let login = [&flags[..], &[0; 28], b"app\0\0caching_sha2_password\0"].concat();
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client
            .write_all(&[&[login.len() as u8, 0, 0, 1], &login[..]].concat())
            .unwrap();
        let mut answer = Vec::new();
        client.read_to_end(&mut answer).unwrap();
        assert!(
            String::from_utf8_lossy(&answer).contains("turn compression off"),
            "{answer:?}"
        );
    }
    // This one asks first whether the server offers it.
    let output = shell(&race.url(), &["SELECT 1"])
        .arg("--compression-algorithms=zlib,uncompressed")
        .output()
        .unwrap();
    assert_eq!(
        output.stdout,
        b"1\n",
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
