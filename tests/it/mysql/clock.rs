//! Each way in which MySQL reads the time follows the `Clock`.

use std::time::{Duration, SystemTime};

use race_runtime::Test;
use race_runtime::prelude::*;
use sqlx::{AssertSqlSafe, Column, Executor, MySqlConnection, MySqlPool, Row};

use super::Db;
use super::both::{number, run};
use crate::support::fails_saying;

const DAY: Duration = Duration::from_secs(86_400);

/// 2001-02-03 04:05:00 UTC.
fn long_ago() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(981_173_100)
}

fn test(schema: &str) -> Test<Db> {
    Test::new("clock").schema(schema).clock()
}

async fn text<'e>(db: impl Executor<'e, Database = Db>, expression: &str) -> String {
    let sql = format!("SELECT CAST(({expression}) AS CHAR)");
    sqlx::query_scalar(AssertSqlSafe(sql))
        .fetch_one(db)
        .await
        .unwrap_or_else(|error| panic!("{expression}: {error}"))
}

/// Expressions, each with the start of its value at [`long_ago`].
const SPELLINGS: &[(&str, &str)] = &[
    ("NOW(6)", "2001-02-03 04:05"),
    ("CURRENT_TIMESTAMP", "2001-02-03 04:05"),
    ("LOCALTIME", "2001-02-03 04:05"),
    ("UTC_TIMESTAMP()", "2001-02-03 04:05"),
    ("CURDATE()", "2001-02-03"),
    ("CURTIME()", "04:05"),
    ("UNIX_TIMESTAMP()", "9811731"),
    ("SYSDATE()", "2001-02-03 04:05"),
    ("sysdate(3)", "2001-02-03 04:05"),
    ("SYSDATE(6) + INTERVAL 1 DAY", "2001-02-04 04:05"),
    ("SYSDATE() + 0", "200102030405"),
    ("CASE WHEN 1 THEN SYSDATE() END", "2001-02-03 04:05"),
    ("(SELECT SYSDATE()) IS NOT NULL", "1"),
];

#[race_test]
async fn every_spelling_follows(pool: MySqlPool, clock: Clock) {
    let db = &mut *pool.acquire().await.unwrap();
    for (spelling, _) in SPELLINGS {
        text(&mut *db, spelling).await;
    }
    clock.set(long_ago());
    for (spelling, start) in SPELLINGS {
        let value = text(&mut *db, spelling).await;
        assert!(value.starts_with(start), "{spelling} gave {value}");
    }
    assert_eq!(text(db, "SYSDATE(3)").await.len(), 23);
}

#[test]
fn columns_keep_their_names_and_types() {
    let columns = Vec::from_iter(SPELLINGS.iter().map(|(spelling, _)| *spelling)).join(", ");
    let sql = format!(
        "SELECT DISTINCT {columns}, SYSDATE() day, SYSDATE() AS `a b`, t.*
           FROM (SELECT SYSDATE(1)) t"
    );
    let seen = std::cell::RefCell::new(Vec::new());
    for test in [Test::<Db>::new("plain"), Test::new("moved").clock()] {
        test.run(async |race| {
            let row = race.pool().fetch_one(AssertSqlSafe(&*sql)).await.unwrap();
            let describe = |column: &sqlx::mysql::MySqlColumn| {
                format!("{} {}", column.name(), column.type_info())
            };
            let columns = Vec::from_iter(row.columns().iter().map(describe));
            seen.borrow_mut().push(columns);
        });
    }
    assert_eq!(seen.borrow()[0], seen.borrow()[1]);
}

const SCHEMA: &str = "
    CREATE TABLE t (n int, a datetime DEFAULT CURRENT_TIMESTAMP, b datetime DEFAULT (SYSDATE()),
                    c datetime ON UPDATE CURRENT_TIMESTAMP, d datetime, e datetime);
    CREATE VIEW v AS SELECT NOW() AS a, SYSDATE();
    CREATE FUNCTION f() RETURNS datetime NO SQL RETURN SYSDATE();
    CREATE PROCEDURE p() BEGIN SET @a = NOW(); SET @b = SYSDATE(); END;
    CREATE TRIGGER first BEFORE INSERT ON t FOR EACH ROW SET NEW.d = SYSDATE();
    CREATE TRIGGER second BEFORE INSERT ON t FOR EACH ROW SET NEW.e = NEW.d";

async fn the_schema_follows(db: &mut MySqlConnection, clock: Clock) {
    clock.set(long_ago());
    let writes = "INSERT INTO t (n) VALUES (1); UPDATE t SET n = 2; CALL p()";
    run(&mut *db, writes).await;
    let columns = ["a", "b", "c", "d", "e"].map(|column| format!("SELECT {column} FROM t"));
    let others = [
        "SELECT a FROM v",
        "SELECT `SYSDATE()` FROM v",
        "f()",
        "@a",
        "@b",
    ];
    for reader in columns.iter().map(String::as_str).chain(others) {
        let value = text(&mut *db, reader).await;
        assert!(value.starts_with("2001-02-03"), "{reader} gave {value}");
    }
}

#[test]
fn all_of_a_schema_follows_in_each_run() {
    test(SCHEMA).stress(2).run(async |race| {
        let mut db = race.pool().acquire().await.unwrap();
        the_schema_follows(&mut db, race.inject("clock").await).await;
    });
}

#[race_test]
async fn a_schema_that_the_test_sends_follows(pool: MySqlPool, clock: Clock) {
    let mut db = pool.acquire().await.unwrap();
    run(&mut *db, SCHEMA).await;
    the_schema_follows(&mut db, clock).await;
}

const ROWS: &str = "CREATE TABLE t (n int, at datetime); INSERT INTO t (n) VALUES (1), (2), (3)";

#[race_test(schema = ROWS)]
async fn what_a_statement_leaves_in_its_session_survives(pool: MySqlPool, clock: Clock) {
    let db = &mut *pool.acquire().await.unwrap();
    clock.advance(DAY).await;
    for (first, question, answer) in [
        ("UPDATE t SET n = n + 1", "SELECT ROW_COUNT()", 3),
        ("SELECT * FROM t LIMIT 2", "SELECT FOUND_ROWS()", 2),
        ("DO 1 / 0", "SELECT @@warning_count", 1),
    ] {
        run(&mut *db, first).await;
        clock.advance(DAY).await;
        let row = db.fetch_one(question).await.unwrap();
        assert_eq!(row.get_unchecked::<i64, _>(0), answer, "{question}");
    }
    run(&mut *db, "DO 1 / 0").await;
    assert_eq!(db.fetch_all("SHOW WARNINGS").await.unwrap().len(), 1);

    run(&mut *db, "SET TRANSACTION READ ONLY").await;
    run(&mut *db, "BEGIN").await;
    let error = db.execute("DELETE FROM t").await.unwrap_err();
    assert!(error.to_string().contains("READ ONLY"), "{error}");
}

#[race_test]
async fn a_time_that_the_client_sets_is_kept_until_it_lets_go(pool: MySqlPool, clock: Clock) {
    let db = &mut *pool.acquire().await.unwrap();
    for own in [1_000, 2_000] {
        run(&mut *db, &format!("SET timestamp = {own}")).await;
        clock.set(long_ago());
        for _ in 0..2 {
            assert_eq!(number(&mut *db, "SELECT UNIX_TIMESTAMP()").await, own);
        }
        assert_eq!(text(&mut *db, "DATE(SYSDATE())").await, "2001-02-03");
        run(&mut *db, "SET timestamp = DEFAULT").await;
        assert_eq!(text(&mut *db, "CURDATE()").await, "2001-02-03");
    }
}

#[test]
fn an_event_is_an_error_once_the_clock_moves() {
    let schema = "CREATE EVENT sweep ON SCHEDULE EVERY 1 DAY DO DO 1";
    test(schema).run(async |race| {
        race.inject::<Clock>("clock").await;
        assert_eq!(text(race.pool(), "YEAR(NOW()) > 2001").await, "1");
    });
    let verdict =
        test(schema).try_run(async |race| race.inject::<Clock>("clock").await.advance(DAY).await);
    fails_saying(verdict, &["in event `sweep`", "Drop or disable the event"]);
}

#[test]
fn what_a_statement_cannot_move_is_an_error_once_the_clock_moves() {
    for (sql, cause, fix) in [
        (
            "UPDATE t SET n = ROW_COUNT(), at = NOW()",
            "asks for its row count",
            "before or after the two",
        ),
        (
            "SET timestamp = DEFAULT; SELECT NOW()",
            "gives the statements after it the server's own time",
            "a query of its own",
        ),
        (
            "DO SLEEP(0); SELECT NOW()",
            "stands still within one query",
            "Write SYSDATE()",
        ),
        (
            "PREPARE s FROM 'SELECT SYSDATE()'",
            "SYSDATE() is in a string",
            "Write NOW()",
        ),
    ] {
        let verdict = test(ROWS).try_run(async |race| {
            let mut db = race.pool().acquire().await.unwrap();
            race.inject::<Clock>("clock").await.advance(DAY).await;
            let _ = db.execute(sql).await;
        });
        fails_saying(verdict, &["cannot follow the `Clock`", cause, fix]);
    }
}

#[test]
fn a_move_that_a_running_statement_would_miss_is_an_error() {
    let move_during = |sql: &'static str| {
        test(ROWS).try_run(async |race| {
            let clock: Clock = race.inject("clock").await;
            let mut holder = race.pool().begin().await.unwrap();
            run(&mut *holder, "SELECT * FROM t FOR UPDATE").await;
            let waiter = race.spawn("waiter", async move |db| run(&db, sql).await);
            race.observer().blocked(&waiter).await;
            clock.advance(DAY).await;
            holder.commit().await.unwrap();
            assert_eq!(waiter.await, 3);
        })
    };
    move_during("UPDATE t SET at = NOW()").unwrap();
    let says = ["may call SYSDATE()", "before that is sent"];
    fails_saying(move_during("UPDATE t SET at = SYSDATE()"), &says);
    let says = ["a query of several statements"];
    fails_saying(move_during("DELETE FROM t; SELECT NOW()"), &says);
}

#[race_test]
async fn the_time_is_the_same_in_any_zone_and_after_a_reset(race: Race<Db>, clock: Clock) {
    use mysql::prelude::Queryable;

    let url = race.actor("other").url();
    clock.set(long_ago());
    let ask = move || {
        let mut db = mysql::Conn::new(url.as_str())?;
        db.query_drop("SET timestamp = 5")?;
        db.reset()?;
        db.query_drop("SET time_zone = '+02:00'")?;
        db.query_first::<String, _>("SELECT CONCAT(HOUR(NOW()), HOUR(SYSDATE()), HOUR(UTC_TIME))")
    };
    let hours = tokio::task::spawn_blocking(ask).await.unwrap().unwrap();
    assert_eq!(hours.as_deref(), Some("664"));
}
