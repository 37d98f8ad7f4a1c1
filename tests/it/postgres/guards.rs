//! The guards, and the places for them, that only PostgreSQL has.

use race_runtime::prelude::*;

use super::both::guards::{check, check_shared_connection, write_skew};
use super::both::*;
use crate::support::*;

#[test]
fn each_advisory_function_answers_as_usual_and_locks_nothing() {
    for (function, answer) in [
        ("pg_try_advisory_lock", "t"),
        ("pg_try_advisory_xact_lock_shared", "t"),
        ("pg_advisory_xact_lock", ""),
        ("pg_advisory_lock_shared", ""),
    ] {
        let seen = std::cell::RefCell::new(Vec::new());
        bank().guard(function).run(async |race| {
            let mut tx = race.actor("app").pool().begin().await.unwrap();
            let sql = format!(
                "SELECT {function} FROM (SELECT pg_catalog.{function}(hashtext('a,b'))) one, \
                 {function}(1, 2) AS two"
            );
            assert_eq!(
                corpus::first_value(&mut *tx, &sql).await.unwrap().unwrap(),
                answer
            );
            let sql = format!("SELECT {function}($1)");
            sqlx::query(sqlx::AssertSqlSafe(sql))
                .bind(5_i64)
                .execute(&mut *tx)
                .await
                .unwrap();
            let locks = number(
                &mut *tx,
                "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = \
                 pg_backend_pid()",
            )
            .await;
            seen.borrow_mut().push(locks);
            assert_eq!(locks, 3);
        });
        assert_eq!(seen.into_inner(), [3, 2, 1, 3]);
    }
}

#[test]
fn an_unlock_still_says_yes() {
    let verdict = bank().guard("pg_advisory_lock").try_run(async |race| {
        let mut connection = race.actor("app").pool().acquire().await.unwrap();
        run(&mut *connection, "SELECT pg_advisory_lock(1)").await;
        assert_eq!(
            number(&mut *connection, "SELECT pg_advisory_unlock(1)::int::int8").await,
            1
        );
    });
    fails_saying(verdict, &["does not need guard"]);
}

#[test]
fn the_other_locking_clauses() {
    check(
        bank,
        "FOR NO KEY UPDATE",
        &["BEGIN", "SELECT FROM accounts FOR NO KEY UPDATE", "COMMIT"],
        "COMMIT",
    );
    bank().guard("FOR KEY SHARE").run(async |race| {
        let holder = race.hold("holder", "SELECT FROM accounts FOR UPDATE").await;
        race.observer()
            .blocked(&script(
                &race,
                "task",
                &["SELECT FROM accounts FOR KEY SHARE"],
            ))
            .by(&holder)
            .await;
    });
}

const FUNCTIONS: &str = "
    CREATE FUNCTION by_key() RETURNS void LANGUAGE plpgsql AS $$
    #variable_conflict use_column
    DECLARE key int := 1; BEGIN PERFORM pg_advisory_xact_lock(key); END; $$;
    CREATE FUNCTION by_row() RETURNS bigint LANGUAGE sql AS 'SELECT balance FROM accounts WHERE id = 1 FOR UPDATE';
    CREATE FUNCTION by_share() RETURNS bigint LANGUAGE sql BEGIN ATOMIC SELECT balance FROM accounts WHERE id = 2 FOR NO KEY UPDATE; END;
    CREATE FUNCTION by_table() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN LOCK TABLE accounts; RETURN NEW; END $$;
    CREATE TRIGGER locks BEFORE INSERT ON log FOR EACH ROW EXECUTE FUNCTION by_table()";

#[test]
fn guards_inside_functions() {
    let test = || bank().schema(FUNCTIONS);
    check(
        test,
        "pg_advisory_xact_lock",
        &["BEGIN", "SELECT by_key()", "COMMIT"],
        "COMMIT",
    );
    check(
        test,
        "FOR UPDATE",
        &["BEGIN", "SELECT by_row()", "COMMIT"],
        "COMMIT",
    );
    check(
        test,
        "FOR NO KEY UPDATE",
        &["BEGIN", "SELECT by_share()", "COMMIT"],
        "COMMIT",
    );
    check(
        test,
        "LOCK TABLE",
        &["BEGIN", "INSERT INTO log VALUES (1)", "COMMIT"],
        "COMMIT",
    );
}

#[test]
fn a_holder_keeps_the_guard_inside_a_function() {
    for (guard, call, waiter) in [
        (
            "pg_advisory_xact_lock",
            "SELECT by_key()",
            "SELECT pg_advisory_lock(1)",
        ),
        ("FOR UPDATE", "SELECT by_row()", "DELETE FROM accounts"),
    ] {
        let verdict = bank().schema(FUNCTIONS).guard(guard).try_run(async |race| {
            let holder = race.hold("holder", call).await;
            race.observer()
                .blocked(&script(&race, "task", &[waiter]))
                .by(&holder)
                .await;
        });
        fails_saying(
            verdict,
            &["does not need guard", "the application never calls it"],
        );
    }
}

#[test]
fn an_isolation_level_that_is_the_databases_default() {
    let default = "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET \
         default_transaction_isolation = serializable', current_database()); END $$";
    bank()
        .schema(default)
        .explore(Default::default())
        .guard("SERIALIZABLE")
        .run(async |race| write_skew(race, "BEGIN").await);
}

#[test]
fn repeatable_read() {
    bank().guard("REPEATABLE READ").run(async |race| {
        let mut tx = race
            .actor("app")
            .pool()
            .begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ")
            .await
            .unwrap();
        number(&mut *tx, "SELECT count(*) FROM log").await;
        run(race.pool(), "INSERT INTO log VALUES (1)").await;
        assert_eq!(number(&mut *tx, "SELECT count(*) FROM log").await, 0);
    });
}

#[test]
fn an_exclusion_constraint() {
    let test = || {
        bank().schema(
            "ALTER TABLE log ADD CONSTRAINT apart EXCLUDE USING gist (int8range(n, n + 5) WITH &&)",
        )
    };
    check(
        test,
        "apart",
        &["BEGIN", "INSERT INTO log VALUES (1)", "ROLLBACK"],
        "ROLLBACK",
    );
}

#[test]
fn the_conflict_clause_goes_with_its_index() {
    for clause in [
        "(n) DO NOTHING",
        "ON CONSTRAINT once DO UPDATE SET n = excluded.n",
    ] {
        bank()
            .schema("ALTER TABLE log ADD CONSTRAINT once UNIQUE (n)")
            .guard("once")
            .run(async |race| {
                for _ in 0..2 {
                    run(
                        race.pool(),
                        &format!(
                            "INSERT INTO public.log VALUES (1) ON CONFLICT {clause} RETURNING n"
                        ),
                    )
                    .await;
                    run(
                        race.pool(),
                        "INSERT INTO accounts VALUES (1, 0) ON CONFLICT (id) DO NOTHING",
                    )
                    .await;
                }
                assert_eq!(number(race.pool(), "SELECT count(*) FROM log").await, 1);
            });
    }
}

#[test]
fn a_replacement_that_breaks_a_function_is_not_the_test_noticing() {
    let verdict = bank()
        .schema(FUNCTIONS)
        .guard_replace("WHERE id = 1", "WHERE")
        .try_run(async |_: Race| ());
    fails_saying(
        verdict,
        &[
            "cannot be removed",
            "function `by_row` is not valid without it",
        ],
    );
}

#[test]
fn a_parameter_that_goes_with_the_guard_is_not_the_test_noticing() {
    let verdict = bank().guard("accounts_pkey").try_run(async |race| {
        let (client, connection) =
            tokio_postgres::connect(&race.url(), tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let upsert =
            "INSERT INTO accounts VALUES ($1, 0) ON CONFLICT (id) DO UPDATE SET balance = $2";
        client.execute(upsert, &[&1_i64, &5_i64]).await.map(drop)
    });
    fails_saying(
        verdict,
        &["its number of parameters changes", "not the test noticing"],
    );
}

#[test]
fn a_function_on_the_shared_pool_follows_its_caller() {
    const LOCKERS: &str = "
        CREATE FUNCTION in_plpgsql() RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM FROM accounts FOR UPDATE; END $$;
        CREATE FUNCTION a_set(VARIADIC ids int[]) RETURNS SETOF accounts LANGUAGE sql
            AS 'SELECT * FROM accounts WHERE id = ANY (a_set.ids) FOR UPDATE';
        CREATE FUNCTION a_table(key int DEFAULT 1) RETURNS TABLE (id bigint, balance bigint) LANGUAGE sql
            AS 'SELECT id, balance FROM accounts WHERE id = key FOR UPDATE';
        CREATE FUNCTION a_record(OUT a bigint, key int, OUT b bigint) LANGUAGE sql
            AS 'SELECT id, balance FROM accounts WHERE id = key FOR UPDATE';
        CREATE FUNCTION no_result() RETURNS void LANGUAGE sql AS 'SELECT FROM accounts FOR UPDATE';
        CREATE PROCEDURE a_procedure(key int, OUT n bigint) LANGUAGE sql
            AS 'SELECT balance FROM accounts WHERE id = key FOR UPDATE'";
    for call in [
        "SELECT in_plpgsql()",
        "SELECT balance FROM a_set(1, 2)",
        "SELECT balance FROM a_table()",
        "SELECT a, b FROM a_record(key => 1)",
        "SELECT no_result()",
        "CALL a_procedure(1, NULL)",
    ] {
        check_shared_connection(bank().schema(LOCKERS), call);
    }
}

#[test]
fn a_guard_in_a_string_that_a_function_executes_is_removed() {
    for string in [
        "'SELECT ''x'' FROM ' || 'accounts' || ' FOR UPDATE'",
        "format($q$ SELECT FROM %I FOR UPDATE $q$, 'accounts')",
    ] {
        let function = format!(
            "CREATE FUNCTION dynamic() RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE {string}; END $$"
        );
        check_shared_connection(bank().schema(function), "SELECT dynamic()");
    }
}

const TWO_LOCKERS: &str = "
    CREATE FUNCTION lock_account() RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$;
    CREATE FUNCTION lock_log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(2); RETURN NEW; END $$;
    CREATE CONSTRAINT TRIGGER locks AFTER INSERT ON log INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION lock_log()";

async fn waits_in_lock_account(race: Race, first: &'static str) {
    let holder = race.hold("holder", "SELECT lock_account()").await;
    let app = race.spawn("app", async move |db| {
        sqlx::query(first).execute(&db).await?;
        sqlx::query("SELECT lock_account()").execute(&db).await
    });
    race.observer().blocked(&app).by(&holder).await;
}

#[test]
fn each_function_that_the_application_calls_is_a_site() {
    let test = |guard| bank().schema(TWO_LOCKERS).guard(guard);
    let reads = async |race| waits_in_lock_account(race, "SELECT FROM log").await;
    let writes = async |race| waits_in_lock_account(race, "INSERT INTO log VALUES (1)").await;
    test("pg_advisory_xact_lock").run(reads);
    fails_saying(
        test("pg_advisory_xact_lock").try_run(writes),
        &["in function `public.lock_log()`: it passes without it"],
    );
    test("pg_advisory_xact_lock(1)").run(writes);
    test("lock_account pg_advisory_xact_lock").run(writes);
}

#[test]
fn a_decoding_error_of_another_driver_is_not_the_test_noticing() {
    const READ: &str = "SELECT balance + 1 FROM accounts WHERE id = 1";
    let test = || bank().guard_replace("balance + 1", "NULL::int8");
    let with_tokio_postgres = test().try_run(async |race| {
        let (client, connection) =
            tokio_postgres::connect(&race.actor("app").url(), tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        client
            .query_one(READ, &[])
            .await?
            .try_get::<_, i64>(0)
            .map(drop)
    });
    let with_older_sqlx = test().try_run(async |race| {
        let db = sqlx08::PgPool::connect(&race.actor("app").url()).await?;
        sqlx08::query_scalar::<_, i64>(READ)
            .fetch_one(&db)
            .await
            .map(drop)
    });
    for verdict in [with_tokio_postgres, with_older_sqlx] {
        fails_saying(
            verdict,
            &["which is a decoding error", "not the test noticing"],
        );
    }
}

#[test]
fn a_parameter_that_changes_its_type_is_not_the_test_noticing() {
    let verdict = bank()
        .guard_replace("balance = $1", "$1 = $1")
        .try_run(async |race| {
            let (client, connection) = tokio_postgres::connect(&race.url(), tokio_postgres::NoTls)
                .await
                .unwrap();
            tokio::spawn(connection);
            assert!(
                client
                    .execute("DELETE FROM accounts WHERE balance = $1", &[&5_i64])
                    .await
                    .is_ok()
            );
        });
    fails_saying(verdict, &["changes the types", "not the test noticing"]);
}

#[test]
fn the_servers_timeout_is_not_the_test_noticing() {
    let verdict = bank()
        .guard_replace("SKIP LOCKED", "")
        .try_run(async |race| {
            let _holder = race.hold("holder", LOCK_1).await;
            let claim = [
                "SET lock_timeout = 1",
                "SELECT FROM accounts FOR UPDATE SKIP LOCKED",
            ];
            assert!(script(&race, "app", &claim).await.is_ok());
        });
    fails_saying(verdict, &["A timeout ran out", "not the test noticing"]);
}
