//! PostgreSQL: how to run one, and the checks that only it has.

#[path = "both/mod.rs"]
#[expect(clippy::duplicate_mod, reason = "one body of tests for both engines")]
pub mod both;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use both::*;

use super::process::*;
use super::{in_turn, wait_until};
use crate::postgres::{CONNECTION_ID, DATABASE};
use crate::support::{fails_saying, server_program};

type Db = sqlx::Postgres;

const NAME: &str = "PostgreSQL";
const SCHEME: &str = "postgres";
const BIN: &str = "RACE_POSTGRES_BIN";
const URL: &str = "RACE_POSTGRES_URL";
const STOP: Signal = Signal::QUIT;
const HOME: &str = "postgres";

const NO_TLS: &str = "sslmode=disable";
const REQUIRE: &str = "sslmode=require";
const VERIFY_CA: &str = "sslmode=verify-ca";
const VERIFY_HOST: &str = "sslmode=verify-full";

const USER: &str = "SELECT current_user::text";
const DATABASES: &str = "SELECT datname FROM pg_database";
const DATA_DIR: &str = "SHOW data_directory";
const HAS_TCP: &str = "SELECT (current_setting('listen_addresses') <> '')::int::text";
const IS_ENCRYPTED: &str = "SELECT ssl::int::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
/// The statement of each connection of the user `{}`, which is empty if it is idle.
const SESSIONS: &str = "SELECT CASE state WHEN 'active' THEN query ELSE '' END FROM \
     pg_stat_activity WHERE usename = '{}'";
const SLEEP: &str = "pg_sleep(5)";
const CHECKSUM: &str = "encode(checksum, 'hex')";

/// 0 unless another transaction that has written is open on the server.
const OPEN_TRANSACTIONS: &str = "SELECT (pg_current_xact_id()::text::int8 - \
     pg_snapshot_xmin(pg_current_snapshot())::text::int8)::text";
const MAY_SEE_TRANSACTIONS: &str = "SELECT '{}'";
/// The connections of the tests that wait to be alone, or are.
const WAITERS: &str = "SELECT pid::text FROM pg_locks WHERE locktype = 'advisory' AND classid = \
     1918985061 AND objid = 2";
const HORIZON_SCHEMAS: &[&str] = &[
    "CREATE VIEW horizon AS SELECT txid_snapshot_xmin(txid_current_snapshot())",
    "CREATE VIEW ages AS SELECT age(a.xmin) FROM accounts a",
    "CREATE VIEW oldest AS SELECT min(xact_start) FROM pg_stat_activity",
    "CREATE TABLE events (seen pg_snapshot DEFAULT pg_current_snapshot())",
    "CREATE DOMAIN seen AS pg_snapshot DEFAULT pg_current_snapshot()",
    "CREATE FUNCTION horizon() RETURNS pg_snapshot RETURN pg_current_snapshot()",
    "CREATE FUNCTION horizon() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN \
     PG_CURRENT_SNAPSHOT(); END'",
    "CREATE POLICY settled ON log USING (n < txid_snapshot_xmin(txid_current_snapshot()))",
];

const CREATE_USER: &str = "CREATE ROLE {} LOGIN PASSWORD '{password}'";
const MAY_CREATE: &str = "ALTER ROLE {} CREATEDB";
const OWN_DATABASE: &str = "CREATE DATABASE {} OWNER {user}";
const LIMIT_USER: &str = "ALTER ROLE {} CONNECTION LIMIT 12";
/// What the server's configuration does not already say about the users `secure` and `holder`.
const DEMAND_TLS: &str = "SELECT 1";

const HBA: &str = "
    local   all postgres     trust
    local   all all          scram-sha-256
    hostssl all secure   all scram-sha-256
    hostssl all holder   all cert
    host    all secure,holder all reject
    host    all legacy   all md5
    host    all clear    all password
    host    all all      all scram-sha-256";

fn install(dir: &Path) {
    run_to_end(unprivileged(server_program(BIN, "initdb"), dir).args([
        "-D",
        "data",
        "-U",
        "postgres",
        "-E",
        "UTF8",
        "--no-sync",
    ]));
    std::fs::write(dir.join("data/pg_hba.conf"), HBA).unwrap();
}

fn launch(dir: &Path, port: u16, certificate: Option<&str>) -> Command {
    let mut command = unprivileged(server_program(BIN, "postgres"), dir);
    command
        .args([
            "-D",
            "data",
            "-F",
            "-N",
            "200",
            "-B",
            "32MB",
            "-h",
            loopback(),
            "-p",
            &port.to_string(),
            "-k",
        ])
        .arg(dir);
    if let Some(name) = certificate {
        command.args(["--ssl=on", "--ssl-ca-file=../ca.crt"]);
        command.args([
            format!("--ssl-cert-file=../{name}.crt"),
            format!("--ssl-key-file=../{name}.key"),
        ]);
    }
    command
}

fn socket_url(server: &Server, login: &str, database: &str) -> String {
    format!(
        "postgres://{login}@localhost:{}/{database}?host={}",
        server.port.number,
        encoded(server.file(""))
    )
}

fn admin_url(server: &Server, database: &str) -> String {
    socket_url(server, "postgres", database)
}

/// What the shared tests run on their servers, beside their own checks.
const LOGINS: &[fn(&Server)] = &[
    older_password_methods,
    pg_variables,
    pg_variables_in_dotenv,
    pgbouncer_is_refused,
    cancelling_through_a_proxy,
    a_database_that_is_missing,
];

/// Changes the process id in the BackendKeyData among `bytes`. Says whether there was one.
fn disguise_id(bytes: &mut [u8]) -> bool {
    let Some(at) = bytes.windows(5).position(|header| header == b"K\0\0\0\x0c") else {
        return false;
    };
    bytes[at + 5] ^= 0xc0;
    true
}

/// Changes it back, if a client's first `bytes` are a CancelRequest.
fn reveal_id(bytes: &mut [u8]) -> bool {
    if bytes.get(4..8) == Some(&80877102_u32.to_be_bytes()) {
        bytes[8] ^= 0xc0;
    }
    true
}

fn cancelling_through_a_proxy(server: &Server) {
    let proxy = proxy::Proxy::start(server);
    bank(&proxy.url(&server.user("cancelling"))).run(async |race| {
        let actor = race.actor("client");
        let (client, connection) = tokio_postgres::connect(&actor.url(), tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(connection);
        let _holder = race.hold("holder", "LOCK TABLE log").await;
        let cancel = async {
            race.observer().blocked(&actor).await;
            client
                .cancel_token()
                .cancel_query(tokio_postgres::NoTls)
                .await
                .unwrap();
        };
        let (answer, ()) = tokio::join!(client.batch_execute("TABLE log"), cancel);
        assert_eq!(
            answer.unwrap_err().code(),
            Some(&tokio_postgres::error::SqlState::QUERY_CANCELED)
        );
    });
}

fn older_password_methods(server: &Server) {
    server.sql(&format!(
        "SET password_encryption = md5; CREATE ROLE legacy LOGIN CREATEDB PASSWORD '{PASSWORD}'"
    ));
    assert!(
        server.sql("SELECT rolpassword FROM pg_authid WHERE rolname = 'legacy'")[0]
            .starts_with("md5")
    );
    for url in [server.url("legacy"), server.user("clear")] {
        works(&url.replace("postgres://", "postgresql://"));
        refused(
            &url.replace(PASSWORD, &format!("{PASSWORD}x")),
            &["password authentication failed"],
        );
    }
}

fn pg_variables(server: &Server) {
    server.user("ambient");
    let (project, port, ca) = (
        project(),
        server.port.number.to_string(),
        server.file("ca.crt"),
    );
    let common = [
        ("DATABASE_URL", "postgres://"),
        ("PGPORT", &port),
        ("PGUSER", "ambient"),
        ("PGDATABASE", HOME),
    ];
    let run = |more: &[(&str, &str)]| {
        let mut child = project.start("race", &[&common, more].concat());
        assert_eq!(child.passes().says("user"), "ambient");
        child.says("encrypted")
    };
    let password = ("PGPASSWORD", PASSWORD);
    assert_eq!(run(&[password, ("PGHOST", &server.file(""))]), "0");
    assert_eq!(
        run(&[
            password,
            ("PGHOST", "127.0.0.1"),
            ("PGSSLMODE", "disable"),
            ("PGOPTIONS", "-c work_mem=7MB")
        ]),
        "0"
    );
    let verified = [
        password,
        ("PGHOST", "localhost"),
        ("PGHOSTADDR", "127.0.0.1"),
        ("PGSSLMODE", "verify-full"),
    ];
    for root in [std::fs::read_to_string(&ca).unwrap(), ca] {
        assert_eq!(
            run(&[&verified[..], &[("PGSSLROOTCERT", &root)]].concat()),
            "1"
        );
    }
    project.write(
        ".env",
        format!("PGHOST=127.0.0.1\nPGPASSWORD={PASSWORD}\nPGSSLMODE=disable\nPGUSER=ignored\n"),
    );
    assert_eq!(run(&[]), "0");
    project.write(".env", "");
    project.write(
        "../.pgpass",
        format!("127.0.0.1:{port}:*:ambient:{PASSWORD}\n"),
    );
    std::fs::set_permissions(project.path("../.pgpass"), PermissionsExt::from_mode(0o600)).unwrap();
    run(&[("PGHOST", "127.0.0.1")]);
}

fn pg_variables_in_dotenv(server: &Server) {
    let project = project();
    let port = server.port.number;
    let start = |dotenv: &str, url: &str, query: &str| {
        project.write(".env", dotenv);
        project.start("ask", &[(URL, url), ("QUERY", query)])
    };
    let url = server.user("filed");
    let settings = "SELECT concat_ws(' ', current_setting('work_mem'), current_setting('jit'),
                                     current_setting('application_name'))";
    let dotenv = "PGOPTIONS='-c work_mem=7MB -c jit=off'\nPGAPPNAME=shop";
    assert_eq!(
        start(dotenv, &url, settings).passes().says("answer"),
        "7MB off shop"
    );
    let own_options = format!("{url}&options=-c%20work_mem%3D9MB");
    assert_eq!(
        start(dotenv, &own_options, settings)
            .passes()
            .says("answer"),
        "9MB off shop"
    );

    let by_name = server.url_at("filed", "localhost", NO_TLS);
    let dialled = "SELECT host(inet_server_addr())";
    for address in loopback().split(',') {
        assert_eq!(
            start(&format!("PGHOSTADDR={address}"), &by_name, dialled)
                .passes()
                .says("answer"),
            address
        );
    }
    start("PGHOSTADDR=nowhere", &url, dialled)
        .fails()
        .saying(&["PGHOSTADDR in .env cannot be read"]);

    let identity = format!(
        "PGSSLCERT='{}'\nPGSSLKEY='{}'",
        server.file("client.crt"),
        server.file("client.key")
    );
    let holder = server.url_at("holder", "127.0.0.1", REQUIRE);
    assert_eq!(
        start(&identity, &holder, USER).passes().says("answer"),
        "holder"
    );

    server.sql(r"ALTER ROLE filed PASSWORD 'a:b\c'");
    project.write(
        "passwords",
        format!("# A comment\n*:*:*:other:wrong\n127.0.0.1:{port}:*:filed:a\\:b\\\\c\n"),
    );
    let passfile = format!("PGPASSFILE='{}'", project.path("passwords").display());
    let no_password = url.replace(&format!(":{PASSWORD}"), "");
    let set_mode = |mode| {
        std::fs::set_permissions(project.path("passwords"), PermissionsExt::from_mode(mode))
            .unwrap()
    };
    set_mode(0o644);
    start(&passfile, &no_password, USER)
        .fails()
        .saying(&["PGPASSFILE in .env", "chmod 600"]);
    set_mode(0o600);
    assert_eq!(
        start(&passfile, &no_password, USER).passes().says("answer"),
        "filed"
    );
    start(&passfile, &url, USER)
        .fails()
        .saying(&["password authentication failed"]);
}

fn pgbouncer_is_refused(server: &Server) {
    let (url, own) = (server.user("pooled"), server.port.number);
    std::fs::write(
        server.file("users.txt"),
        format!("\"pooled\" \"{PASSWORD}\"\n"),
    )
    .unwrap();
    // Told to ignore the harness's settings, it lets the harness in, and only its pooling gives it
    // away.
    let lenient = "ignore_startup_parameters = options, client_min_messages, IntervalStyle, \
         extra_float_digits, jit, \
        default_transaction_isolation, default_transaction_read_only, idle_session_timeout, \
        lock_timeout, \
        row_security, statement_timeout, stats_fetch_consistency, synchronous_commit";
    for mode in [
        "session".to_owned(),
        "transaction".to_owned(),
        format!("transaction\n{lenient}"),
        format!("transaction\n{lenient}\nserver_round_robin = 1\nmin_pool_size = 2"),
        format!("statement\n{lenient}\ndefault_pool_size = 1"),
    ] {
        let port = Port::reserve();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={own}\n[pgbouncer]\nlisten_addr = \
             127.0.0.1\nlisten_port = {}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users.txt\npool_mode = \
             {mode}\n",
            port.number
        );
        std::fs::write(server.file("pooler.ini"), settings).unwrap();
        ["users.txt", "pooler.ini"]
            .iter()
            .for_each(|file| hand_over(server.file(file).as_ref()));
        let mut pooler = Process::start(
            unprivileged(installed("pgbouncer"), server.dir.path()).arg("pooler.ini"),
            Signal::KILL,
        );
        pooler.alive_until("PgBouncer listens", |pooler| {
            pooler.output().contains("process up")
        });
        let url = url.replace(&format!(":{own}/"), &format!(":{}/", port.number));
        for url in [format!("{url}&options=-c%20work_mem%3D7MB"), url] {
            refused(&url, &["PgBouncer", "the server's own port"]);
        }
    }
}

fn a_database_that_is_missing(server: &Server) {
    let url = server.user("lost").replace("/postgres?", "/nowhere?");
    refused(
        &url,
        &["\"nowhere\" does not exist", "Name a database that exists"],
    );
}

#[test]
fn a_role_with_only_createdb_starts_each_run_clean() {
    let server = Server::start_with(None, &["--max-prepared-transactions=2"]);
    let url = server.user("app");
    // As PostGIS's spatial_ref_sys is: installed by a superuser, and not the role's own.
    server.sql_in(
        "template1",
        "CREATE TABLE units AS SELECT 1::int8 AS n; ALTER EXTENSION plpgsql ADD TABLE units; GRANT SELECT ON units TO app;
         CREATE TABLE zones AS SELECT 1::int8 AS n; ALTER EXTENSION plpgsql ADD TABLE zones;
         GRANT SELECT, INSERT, UPDATE ON zones TO app;
         CREATE TABLE hidden AS SELECT 1 AS n; ALTER EXTENSION plpgsql ADD TABLE hidden",
    );
    let schema = "
        CREATE SCHEMA app;
        CREATE TABLE notes (id bigserial PRIMARY KEY, tenant text NOT NULL);
        CREATE TABLE replies (note bigint REFERENCES notes);
        INSERT INTO notes (tenant) VALUES ('a'), ('b');
        CREATE POLICY own ON notes USING (tenant = current_setting('app.tenant', true));
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY";
    let note = "INSERT INTO notes (tenant) VALUES ('a'); INSERT INTO replies VALUES (3)";
    for write in [note, "UPDATE zones SET n = 5", "SELECT 1"] {
        let summary = bank(&url).schema(schema).stress(3).try_run(async |race| {
            assert_eq!(text(race.pool(), "SELECT count(*)::text FROM app.notes").await, "0");
            let mut tenant = race.pool().acquire().await.unwrap();
            run(&mut *tenant, "SET app.tenant = 'a'").await;
            let state =
                "SELECT concat_ws(' ', (SELECT string_agg(id::text, ',') FROM notes), (SELECT count(*) FROM replies),
                                          (SELECT sum(n) FROM units), (SELECT sum(n) FROM zones))";
            assert_eq!(text(&mut *tenant, state).await, "1 0 1 1");
            run(&mut *tenant, write).await;
        });
        assert_eq!(summary.unwrap().runs(), 3);
    }
    fails_saying(
        bank(&url)
            .schema("CREATE EXTENSION file_fdw")
            .try_run(async |_| ()),
        &["schema:1", "file_fdw"],
    );
    let checks = [
        slow_deadlocks_are_explained,
        database_settings_reach_each_clone,
        a_login_role_that_becomes_another,
        a_reset_fires_no_trigger_through_a_cascade,
        prepared_transactions_end_with_their_test,
        unlogged_seeds_survive_a_crash,
    ];
    in_turn(&server, &checks);
}

fn database_settings_reach_each_clone(server: &Server) {
    let schema = r#"
        CREATE EXTENSION pg_trgm;
        CREATE TEXT SEARCH CONFIGURATION public.mine (COPY = english);
        DO $$ DECLARE setting text; BEGIN
            FOREACH setting IN ARRAY ARRAY[
                $s$default_text_search_config = 'public.mine'$s$, 'pg_trgm.similarity_threshold = 0.2',
                'plpgsql.extra_warnings = shadowed_variables, too_many_rows', $s$search_path = "it's, odd", public$s$
            ] LOOP
                EXECUTE format('ALTER DATABASE %I SET %s', current_database(), setting);
            END LOOP;
        END $$"#;
    bank(&server.user("tuned"))
        .schema(schema)
        .run(async |race| {
            for (name, value) in [
                ("default_text_search_config", "public.mine"),
                ("pg_trgm.similarity_threshold", "0.2"),
                (
                    "plpgsql.extra_warnings",
                    "shadowed_variables, too_many_rows",
                ),
                ("search_path", r#""it's, odd", public"#),
            ] {
                assert_eq!(text(race.pool(), &format!("SHOW {name}")).await, value);
            }
        });
}

fn a_login_role_that_becomes_another(server: &Server) {
    server.user_with_password("ci", PASSWORD);
    server.sql("CREATE ROLE team; GRANT team TO ci; ALTER ROLE ci SET role = team");
    let url = server.url("ci");
    refused(
        &url,
        &["may not create databases", "ALTER ROLE \"team\" CREATEDB"],
    );
    server.sql("ALTER ROLE team CREATEDB");
    bank(&url).stress(2).run(async |race| {
        assert_eq!(text(race.pool(), USER).await, "team");
        crash_a_blocked_actor(&race).await;
    });

    // Only the role that logs in counts for a start-up parameter.
    server.user_with_password("deputy", PASSWORD);
    server.sql(
        "CREATE ROLE chief SUPERUSER; GRANT chief TO deputy; ALTER ROLE deputy SET role = chief",
    );
    works(&server.url("deputy"));
}

fn a_reset_fires_no_trigger_through_a_cascade(server: &Server) {
    let schema = "
        CREATE TABLE child (id bigint REFERENCES accounts ON DELETE CASCADE);
        CREATE TABLE parts (id bigint REFERENCES accounts ON DELETE CASCADE) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF parts DEFAULT;
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (1); RETURN NULL; END';
        CREATE TRIGGER audit AFTER DELETE ON child EXECUTE FUNCTION audit()";
    bank(&server.user("cascading"))
        .schema(schema)
        .stress(3)
        .run(async |race| {
            assert_eq!(text(race.pool(), "SELECT count(*) FROM log").await, "0");
            run(race.pool(), "INSERT INTO accounts VALUES (2, 0)").await;
        });
}

fn prepared_transactions_end_with_their_test(server: &Server) {
    const PREPARE: &str = "BEGIN; UPDATE accounts SET balance = 0; PREPARE TRANSACTION 'left'";
    let (url, left) = (server.user("coordinator"), || {
        server.sql("SELECT gid FROM pg_prepared_xacts")
    });
    bank(&url)
        .stress(2)
        .run(async |race| run(race.pool(), PREPARE).await);
    assert!(left().is_empty());

    let query = "BEGIN; INSERT INTO log VALUES (2); PREPARE TRANSACTION 'killed'; SELECT 1";
    wait_until("its connections have gone", || {
        server.sessions("coordinator").is_empty()
    });
    project()
        .start("hang", &[(URL, &url), ("QUERY", query)])
        .says("answer");
    wait_until("its connections have gone", || {
        server.sessions("coordinator").is_empty()
    });
    assert_eq!(left(), ["killed"]);
    works(&url);
    assert!(left().is_empty());
}

fn unlogged_seeds_survive_a_crash(server: &Server) {
    let url = server.user("hasty");
    for _ in 0..2 {
        let test = bank(&url).schema("CREATE UNLOGGED TABLE cache AS SELECT 1");
        test.run(async |race| {
            assert_eq!(text(race.pool(), "SELECT count(*) FROM cache").await, "1")
        });
        server.restart(None, &[]);
    }
}

fn slow_deadlocks_are_explained(server: &Server) {
    let deadlock = |url: &str| {
        let summary = bank(url).try_run(async |race| {
            let lock = |key| sqlx::AssertSqlSafe(format!("SELECT pg_advisory_xact_lock({key})"));
            let (mut one, mut two) = (
                race.hold("one", lock(1)).await,
                race.hold("two", lock(2)).await,
            );
            let (first, second) = tokio::join!(one.execute(lock(2)), two.execute(lock(1)));
            assert!(first.is_ok() != second.is_ok());
        });
        summary.unwrap().to_string().replace('\n', " ")
    };
    let slow = deadlock(&server.user("slow"));
    assert!(
        slow.contains("deadlock_timeout (1s)") && slow.contains("GRANT SET ON PARAMETER"),
        "{slow}"
    );
    let url = server.user("quick");
    server.sql("GRANT SET ON PARAMETER deadlock_timeout TO quick");
    assert_eq!(deadlock(&url), "Passed 1 run.");
    bank(&url)
        .run(async |race| assert_eq!(text(race.pool(), "SHOW deadlock_timeout").await, "10ms"));
}

#[test]
fn sqlx_toml_creates_schemas() {
    let project = project();
    project.write(
        "sqlx.toml",
        "[migrate]\ncreate-schemas = ['audit', 'meta']\ntable-name = 'meta.versions'",
    );
    project.write(
        "migrations/1_events.sql",
        "CREATE TABLE audit.events AS SELECT 7 AS n",
    );
    let server = Server::start();
    let query = "SELECT concat(n, ' ', description) FROM audit.events, meta.versions";
    let mut child = project.start("ask", &[(URL, &server.user("app")), ("QUERY", query)]);
    assert_eq!(child.passes().says("answer"), "7 events");
}
