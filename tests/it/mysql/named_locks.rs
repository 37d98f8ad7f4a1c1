//! Lock names belong to the whole server, and each test still has them to itself.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use race_runtime::prelude::*;
use sqlx::{AssertSqlSafe, MySqlConnection, Row};

use super::both::{BANK, bank, number, run};

/// Ways to write one name. Each has one parameter, which is `Nightly-1`.
const SPELLINGS: [&str; 5] = [
    "?",
    "IF(? IS NULL, '', 'nightly-1')",
    "UPPER(?) COLLATE utf8mb4_bin",
    "CONCAT(LEFT(?, 8), (SELECT MIN(id) FROM accounts))",
    "CONVERT(? USING latin1)",
];

const ROUTINE: &str = "CREATE FUNCTION take() RETURNS bigint NO SQL RETURN GET_LOCK('routine', 0)";

async fn call(connection: &mut MySqlConnection, function: &str, name: &str) -> Option<i64> {
    let wait = if function == "GET_LOCK" { ", 0" } else { "" };
    let sql = AssertSqlSafe(format!("SELECT CAST({function}({name}{wait}) AS SIGNED)"));
    sqlx::query_scalar(sql)
        .bind("Nightly-1")
        .fetch_one(connection)
        .await
        .unwrap()
}

#[race_test(schema = BANK, timeout = "60s")]
async fn every_spelling_is_one_lock_within_a_test(race: Race<MySql>) {
    let (mut holder, mut other) = (
        race.pool().acquire().await.unwrap(),
        race.pool().acquire().await.unwrap(),
    );
    let id = number(&mut *holder, super::CONNECTION_ID).await;
    for name in SPELLINGS {
        run(&mut *holder, "DO get_lock ('NIGHTLY-1', 0)").await;
        assert_eq!(call(&mut other, "GET_LOCK", name).await, Some(0), "{name}");
        assert_eq!(
            call(&mut other, "IS_FREE_LOCK", name).await,
            Some(0),
            "{name}"
        );
        assert_eq!(
            call(&mut other, "IS_USED_LOCK", name).await,
            Some(id),
            "{name}"
        );
        assert_eq!(
            call(&mut other, "RELEASE_LOCK", name).await,
            Some(0),
            "{name}"
        );
        assert_eq!(
            call(&mut holder, "RELEASE_LOCK", name).await,
            Some(1),
            "{name}"
        );
        assert_eq!(
            call(&mut other, "IS_FREE_LOCK", name).await,
            Some(1),
            "{name}"
        );
    }
}

#[test]
fn another_tests_lock_is_not_seen() {
    let meanwhile = || {
        bank().run(async |race| {
            let mut connection = race.pool().acquire().await.unwrap();
            for name in SPELLINGS {
                assert_eq!(
                    call(&mut connection, "IS_FREE_LOCK", name).await,
                    Some(1),
                    "{name}"
                );
                assert_eq!(
                    call(&mut connection, "IS_USED_LOCK", name).await,
                    None,
                    "{name}"
                );
                assert_eq!(
                    call(&mut connection, "RELEASE_LOCK", name).await,
                    None,
                    "{name}"
                );
                assert_eq!(
                    call(&mut connection, "GET_LOCK", name).await,
                    Some(1),
                    "{name}"
                );
                assert_eq!(
                    call(&mut connection, "RELEASE_LOCK", name).await,
                    Some(1),
                    "{name}"
                );
            }
        });
    };
    bank()
        .timeout(std::time::Duration::from_secs(600))
        .run(async |race| {
            let _holder = race.hold("holder", "SELECT GET_LOCK('nightly-1', 0)").await;
            thread::spawn(meanwhile).join().unwrap();
        });
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_name_can_come_from_each_row(race: Race<MySql>) {
    let _holder = race.hold("holder", "SELECT GET_LOCK('account 1', 0)").await;
    let first_free =
        "SELECT id FROM accounts WHERE GET_LOCK(CONCAT('account ', id), 0) ORDER BY id LIMIT 1";
    assert_eq!(number(race.pool(), first_free).await, 2);
    let grouped = "SELECT IS_FREE_LOCK(CONCAT('account ', MIN(id))) FROM accounts";
    assert_eq!(number(race.pool(), grouped).await, 0);
}

#[race_test(timeout = "60s")]
async fn a_name_that_the_server_refuses_is_still_refused(race: Race<MySql>) {
    let lock = async |name: Option<String>| {
        sqlx::query("SELECT GET_LOCK(?, 0)")
            .bind(name)
            .fetch_one(race.pool())
            .await
    };
    assert_eq!(
        lock(Some("ż".repeat(64)))
            .await
            .unwrap()
            .get::<i64, _>("GET_LOCK(?, 0)"),
        1
    );
    for name in [Some("x".repeat(65)), Some(String::new()), None] {
        let error = lock(name).await.unwrap_err().to_string();
        assert!(error.contains("lock name"), "{error}");
    }
}

async fn routine_and_application_agree(race: Race<MySql>) {
    let mut holder = race.pool().acquire().await.unwrap();
    assert_eq!(number(&mut *holder, "SELECT take()").await, 1);
    assert_eq!(
        number(race.pool(), "SELECT GET_LOCK('routine', 0)").await,
        0
    );
}

#[test]
fn tests_whose_routines_take_locks_take_turns() {
    let inside = AtomicBool::new(false);
    let test = || {
        bank().schema(ROUTINE).run(async |race| {
            assert!(!inside.swap(true, Ordering::SeqCst));
            // The threads may happen to come one after another, but then too the turn must have
            // been taken.
            assert_eq!(
                number(race.pool(), "SELECT IS_FREE_LOCK('race_shared_lock_names')").await,
                0
            );
            routine_and_application_agree(race).await;
            inside.store(false, Ordering::SeqCst);
        });
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(test))));
}

#[test]
fn a_routine_from_prepare_agrees_with_the_application() {
    bank()
        .prepare(async |race| assert_eq!(run(race.pool(), ROUTINE).await, 0))
        .run(routine_and_application_agree);
}

#[race_test(timeout = "60s")]
async fn a_routine_that_the_test_creates_agrees_with_the_application(race: Race<MySql>) {
    run(race.pool(), ROUTINE).await;
    routine_and_application_agree(race).await;
}
