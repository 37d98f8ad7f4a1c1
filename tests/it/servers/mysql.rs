//! MySQL: how to run one, and the checks that only it has.

#[path = "both/mod.rs"]
pub mod both;

use std::path::Path;
use std::process::Command;

use both::*;

use super::process::*;
use crate::mysql::{CONNECTION_ID, DATABASE};
use crate::support::server_program;

type Db = sqlx::MySql;

const NAME: &str = "MySQL";
const SCHEME: &str = "mysql";
const BIN: &str = "RACE_MYSQL_BIN";
const URL: &str = "RACE_MYSQL_URL";
const STOP: Signal = Signal::KILL;
const HOME: &str = "";

const NO_TLS: &str = "ssl-mode=disabled";
const REQUIRE: &str = "ssl-mode=required";
const VERIFY_CA: &str = "ssl-mode=verify_ca";
const VERIFY_HOST: &str = "ssl-mode=verify_identity";

const USER: &str = "SELECT SUBSTRING_INDEX(CURRENT_USER(), '@', 1)";
const DATABASES: &str = "SHOW DATABASES";
const DATA_DIR: &str = "SELECT @@datadir";
const HAS_TCP: &str = "SELECT NOT @@skip_networking";
const IS_ENCRYPTED: &str = "SELECT CONNECTION_TYPE = 'SSL/TLS' FROM performance_schema.threads \
     WHERE PROCESSLIST_ID = CONNECTION_ID()";
const SESSIONS: &str =
    "SELECT COALESCE(INFO, '') FROM information_schema.PROCESSLIST WHERE USER = '{}'";
const SLEEP: &str = "(SELECT SLEEP(5)) AS nap";
const CHECKSUM: &str = "HEX(checksum)";

/// How many locks open transactions hold. It only names `innodb_trx`, which is a copy that may be
/// 0.1 s old.
const OPEN_TRANSACTIONS: &str = "
    SELECT COUNT(*) FROM performance_schema.data_locks
     WHERE EXISTS (SELECT COUNT(*) FROM information_schema.innodb_trx)";
const MAY_SEE_TRANSACTIONS: &str = "GRANT PROCESS ON *.* TO {}";
/// The connections of the tests that wait to be alone, or are.
const WAITERS: &str = "SELECT OBJECT_NAME FROM performance_schema.metadata_locks WHERE \
     OBJECT_NAME LIKE 'race_claim_2%'";
const HORIZON_SCHEMAS: &[&str] = &[
    "CREATE VIEW oldest AS SELECT MIN(trx_started) AS started FROM information_schema.innodb_trx",
    "CREATE PROCEDURE oldest() SELECT MIN(trx_started) FROM information_schema.innodb_trx",
];

const CREATE_USER: &str =
    "CREATE USER {} IDENTIFIED BY '{password}'; GRANT SELECT ON performance_schema.* TO {}";
const MAY_CREATE: &str = r"GRANT ALL ON `race\_%`.* TO {}";
const OWN_DATABASE: &str = "CREATE DATABASE {}";
const LIMIT_USER: &str = "ALTER USER {} WITH MAX_USER_CONNECTIONS 12";
const DEMAND_TLS: &str = "ALTER USER secure REQUIRE SSL; ALTER USER holder REQUIRE X509";

fn mysqld(dir: &Path) -> Command {
    let mut command = unprivileged(server_program(BIN, "mysqld"), dir);
    command.args([
        "--no-defaults",
        "--skip-log-bin",
        "--innodb-redo-log-capacity=16M",
        "--innodb-doublewrite=0",
    ]);
    command.args([
        "--innodb-use-native-aio=0",
        "--innodb-flush-method=nosync",
        "--auto-generate-certs=0",
    ]);
    command.args([
        "--innodb-buffer-pool-size=32M",
        "--innodb-log-writer-threads=0",
    ]);
    command
        .arg(format!("--datadir={}/data", dir.display()))
        .arg(format!("--tmpdir={}", dir.display()));
    command
}

fn install(dir: &Path) {
    run_to_end(mysqld(dir).args(["--initialize-insecure", "--performance-schema=0"]));
}

fn launch(dir: &Path, port: u16, certificate: Option<&str>) -> Command {
    let (mut command, dir) = (mysqld(dir), dir.display());
    command.args([
        "--loose-mysqlx=0",
        "--max-connections=200",
        "--secure-file-priv=NULL",
    ]);
    command.args([
        format!("--port={port}"),
        format!("--bind-address={}", loopback()),
        format!("--socket={dir}/socket"),
    ]);
    match certificate {
        Some(name) => command.args([
            format!("--ssl-ca={dir}/ca.crt"),
            format!("--ssl-cert={dir}/{name}.crt"),
            format!("--ssl-key={dir}/{name}.key"),
        ]),
        None => command.arg("--tls-version="),
    };
    command
}

fn socket_url(server: &Server, login: &str, database: &str) -> String {
    format!(
        "mysql://{login}@localhost/{database}?socket={}",
        encoded(server.file("socket"))
    )
}

fn admin_url(server: &Server, database: &str) -> String {
    socket_url(server, "root", database)
}

const LOGINS: &[fn(&Server)] = &[
    a_locked_account,
    session_parameters_in_the_url,
    partial_revokes,
    lock_waits_that_cannot_be_seen,
];

/// Changes the connection's id in the server's greeting, where it follows the version.
fn disguise_id(bytes: &mut [u8]) -> bool {
    let version_end = 5 + bytes[5..].iter().position(|byte| *byte == 0).unwrap();
    bytes[version_end + 4] ^= 0x40;
    true
}

/// No client sends the id back, except in SQL.
fn reveal_id(_: &mut [u8]) -> bool {
    true
}

fn session_parameters_in_the_url(server: &Server) {
    use sqlx::Connection;
    const SESSION: &str =
        "SELECT CONCAT_WS(' ', @@time_zone, @@character_set_client, @@collation_connection)";
    let url = server.user("abroad");
    for (parameters, session) in [
        (
            "timezone=%2B08:00&collation=utf8mb4_bin",
            "+08:00 utf8mb4 utf8mb4_bin",
        ),
        (
            "time-zone=-03:00&charset=latin1",
            "-03:00 latin1 latin1_swedish_ci",
        ),
        ("", "+00:00 utf8mb4 utf8mb4_0900_ai_ci"),
    ] {
        let record_session = format!("CREATE TABLE built_in AS {SESSION} AS session");
        bank(&format!("{url}&{parameters}"))
            .schema(record_session)
            .stress(2)
            .run(async |race| {
                assert_eq!(
                    text(race.pool(), "SELECT session FROM built_in").await,
                    session
                );
                assert_eq!(text(race.pool(), SESSION).await, session);
                let mut own = sqlx::MySqlConnection::connect(&race.url()).await.unwrap();
                assert_eq!(text(&mut own, SESSION).await, session);
            });
    }
    for (parameter, cause) in [
        ("timezone=+08:00", "incorrect time zone"),
        ("charset=utf8mb4'%3B%20DO%20'1", "Unknown character set"),
        (
            "charset=latin1&collation=utf8mb4_bin",
            "is not valid for CHARACTER SET",
        ),
    ] {
        refused(
            &format!("{url}&{parameter}"),
            &[
                cause,
                "Correct `timezone`, `charset` or `collation` in the URL",
            ],
        );
    }
}

fn partial_revokes(server: &Server) {
    let url = server.user("choosy");
    server.sql("SET GLOBAL partial_revokes = ON");
    follow_advice(server, &url, "partial_revokes=ON");
    server.sql("DROP USER choosy; SET GLOBAL partial_revokes = OFF");
}

fn a_locked_account(server: &Server) {
    let url = server.user("locked");
    server.sql("ALTER USER locked ACCOUNT LOCK");
    refused(&url, &["Account is locked", "ALTER USER"]);
}

fn lock_waits_that_cannot_be_seen(server: &Server) {
    let url = server.user("blind");
    server.sql("REVOKE SELECT ON performance_schema.* FROM blind");
    follow_advice(server, &url, "may not read performance_schema");

    let url = server.user("deaf");
    server.sql(
        "UPDATE performance_schema.setup_instruments SET ENABLED = 'NO' WHERE NAME LIKE '%/mdl'",
    );
    refused(
        &url,
        &["does not record locks", "wait/lock/metadata/sql/mdl"],
    );
    server.restart(None, &["--performance-schema=0"]);
    refused(
        &url,
        &[
            "performance_schema is switched off",
            "performance_schema=ON",
        ],
    );
}
