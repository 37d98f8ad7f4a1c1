use race_runtime::Test;

use super::*;

/// Two actors send `statements`, and the second must be seen waiting for the first, which stops
/// before `last`.
pub async fn second_waits(race: &Race<Db>, statements: &'static [&'static str], last: &str) {
    let first = race.actor("first");
    let pause = first.pause_before(last);
    first.spawn(async move |db| {
        let mut connection = db.acquire().await.unwrap();
        for sql in statements {
            run(&mut *connection, sql).await;
        }
    });
    pause.reached().await;
    race.observer()
        .blocked(&script(race, "second", statements))
        .by(&first)
        .await;
}

/// A test that races passes with the guard; one that does not is told so; and the next run has the
/// guard back.
pub fn check(
    test: impl Fn() -> Test<Db>,
    guard: &str,
    statements: &'static [&'static str],
    last: &str,
) {
    let races = async |race: Race<Db>| second_waits(&race, statements, last).await;
    let summary = test().guard(guard).try_run(races).unwrap();
    assert_eq!(summary.runs(), 3);
    let alone = test()
        .guard(guard)
        .try_run(async |race| script(&race, "alone", statements).await);
    fails_saying(
        alone,
        &[&format!("the test does not need guard `{guard}`"), "alone"],
    );
    test().run(races);
}

#[test]
fn an_advisory_lock() {
    check(bank, LOCK_FUNCTION, &[LOCK, READ_1, UNLOCK], READ_1);
}

#[test]
fn a_locking_clause() {
    check(
        bank,
        "for update",
        &[
            "BEGIN",
            "SELECT * FROM accounts a WHERE id = 1 FOR UPDATE OF a",
            "COMMIT",
        ],
        "COMMIT",
    );
}

#[test]
fn a_table_lock() {
    check(
        bank,
        "LOCK TABLE",
        &["BEGIN", LOCK_TABLE, READ_1, UNLOCK_TABLE],
        READ_1,
    );
}

#[test]
fn a_unique_index() {
    let test = || bank().schema("CREATE UNIQUE INDEX one_each ON log (n)");
    check(
        test,
        "one_each",
        &["BEGIN", "INSERT INTO log VALUES (1)", "ROLLBACK"],
        "ROLLBACK",
    );
}

#[test]
fn a_unique_constraint() {
    let test = || bank().schema("ALTER TABLE log ADD CONSTRAINT one_each UNIQUE (n)");
    check(
        test,
        "one_each",
        &["BEGIN", "INSERT INTO log VALUES (1)", "ROLLBACK"],
        "ROLLBACK",
    );
}

#[test]
fn a_shared_lock() {
    bank().guard(spelt("FOR SHARE")).run(async |race| {
        let reader = race.actor("reader");
        let held = reader.pause_after(&spelt("FOR SHARE"));
        reader.spawn(async |db| {
            let mut tx = db.begin().await.unwrap();
            run(
                &mut *tx,
                "SELECT * FROM accounts WHERE id = 2 FOR SHARE NOWAIT",
            )
            .await
        });
        held.reached().await;
        race.observer()
            .blocked(&script(&race, "writer", &[ADD_2]))
            .by(&reader)
            .await;
    });
}

/// Each withdraws from its own account if the two together can cover it.
pub async fn write_skew(race: Race<Db>, begin: &'static str) {
    let [a, b] = [("a", 1), ("b", 2)].map(|(name, id)| {
        race.spawn(name, async move |db| {
            let mut tx = db.begin_with(begin).await?;
            if number(&mut *tx, "SELECT count(*) FROM accounts WHERE balance > 0").await == 2 {
                tx.execute(AssertSqlSafe(format!(
                    "UPDATE accounts SET balance = 0 WHERE id = {id}"
                )))
                .await?;
            }
            tx.commit().await
        })
    });
    let _ = (a.await, b.await);
    assert_eq!(
        number(
            race.pool(),
            "SELECT count(*) FROM accounts WHERE balance > 0"
        )
        .await,
        1
    );
}

#[test]
fn an_isolation_level_under_explore() {
    let test = || bank().guard("SERIALIZABLE");
    test()
        .explore(Default::default())
        .run(async |race| write_skew(race, SERIALIZABLE).await);
    let alone =
        test().try_run(async |race| script(&race, "alone", &[SERIALIZABLE, ADD_1, "COMMIT"]).await);
    fails_saying(alone, &["does not need guard `SERIALIZABLE`"]);
}

async fn stale_write_is_refused(race: Race<Db>) {
    let sql = format!("UPDATE accounts SET balance = 0 WHERE id = 1 AND balance = {PARAM}");
    let write = race.spawn("writer", async |db| {
        sqlx::query(AssertSqlSafe(sql))
            .bind(5_i64)
            .execute(&db)
            .await
    });
    assert_eq!(write.await.unwrap().rows_affected(), 0);
}

#[test]
fn a_replacement() {
    let from = format!("AND balance = {PARAM}");
    bank()
        .guard_replace(&from, format!("AND {PARAM} > 0"))
        .run(stale_write_is_refused);
    let harmless = bank()
        .guard_replace("id = 1", "id = 2")
        .try_run(stale_write_is_refused);
    fails_saying(harmless, &["does not need guard `id = 1` => `id = 2`"]);
    let invalid = bank()
        .guard_replace(&from, format!("AND AND {PARAM}"))
        .try_run(stale_write_is_refused);
    fails_saying(invalid, &["makes the SQL invalid", "not the test noticing"]);
}

#[test]
fn a_guard_must_be_used_and_not_by_a_holder_alone() {
    let verdict = bank().guard("FOR UPDATE").try_run(async |race| {
        let holder = race.hold("holder", LOCK_1).await;
        race.observer()
            .blocked(&script(&race, "task", &["SELECT 'FOR UPDATE'", ADD_1]))
            .by(&holder)
            .await;
    });
    fails_saying(verdict, &["the test never used guard `FOR UPDATE`"]);
}

#[test]
fn a_guard_that_cannot_be_removed_says_so() {
    // MariaDB lets a foreign key refer to a plain index.
    if ENGINE == "mysql" && is_mariadb() {
        return;
    }
    let referenced = "CREATE UNIQUE INDEX one_each ON log (n); CREATE TABLE child (n bigint, \
         FOREIGN KEY (n) REFERENCES log (n))";
    let verdict = bank()
        .schema(referenced)
        .guard("one_each")
        .try_run(async |_| ());
    fails_saying(
        verdict,
        &["guard `one_each` cannot be removed", "Guard something else"],
    );
}

#[test]
fn a_timeout_is_not_the_test_noticing() {
    let verdict = bank()
        .guard(LOCK_FUNCTION)
        .timeout(Duration::from_secs(3))
        .try_run(async |race| {
            script(&race, "task", &[LOCK]).await.unwrap();
            // One connection: a second would find the lock taken by the first.
            let mut own = race.pool().acquire().await.unwrap();
            race.until("the lock is taken", async || {
                number(&mut *own, TRY_LOCK).await == 0
            })
            .await;
        });
    fails_saying(
        verdict,
        &["without guard", "timed out", "not the test noticing"],
    );
}

#[test]
fn the_last_unchanged_run_must_pass() {
    let runs = std::cell::Cell::new(0);
    let verdict = bank().guard("FOR UPDATE").try_run(async |race| {
        script(&race, "task", &[LOCK_1]).await.unwrap();
        assert_eq!(runs.replace(runs.get() + 1), 0);
    });
    fails_saying(verdict, &["with every guard back in place"]);
}

#[test]
fn invalid_sql_in_the_passing_run_does_not_excuse_what_a_removal_causes() {
    let verdict = bank()
        .guard_replace("id = 1", "id = =")
        .try_run(async |race| {
            assert!(script(&race, "wrong", &["SELECT FROM FROM"]).await.is_err());
            script(&race, "right", &[READ_1]).await
        });
    fails_saying(verdict, &["makes the SQL invalid"]);
}

#[race_test(schema = BANK, guards("IF NOT EXISTS log" => "log"))]
async fn finding_that_something_exists_is_the_test_noticing(race: Race<Db>) {
    script(
        &race,
        "task",
        &["CREATE TABLE IF NOT EXISTS log (n bigint)"],
    )
    .await
    .unwrap();
}

#[test]
fn a_bad_guard_is_refused_before_the_first_run() {
    let other_engines = if ENGINE == "mysql" {
        "FOR KEY SHARE"
    } else {
        "LOCK IN SHARE MODE"
    };
    for bad in [
        "no_such_index",
        "WHERE id = 1",
        "FOR UPDAET",
        "FOR UPDATE SKIP LOKED",
        "LOCK TABEL",
        "",
        other_engines,
    ] {
        let verdict = bank().guard("FOR UPDATE").guard(bad).try_run(async |_| ());
        assert_eq!(verdict.as_ref().unwrap_err().runs(), 0, "{bad}");
        fails_saying(
            verdict,
            &[
                &format!("guard `{bad}` cannot be removed"),
                "Check the spelling",
            ],
        );
    }
    fails_saying(
        bank()
            .guard("SERIALIZABLE FOR UPDATE")
            .try_run(async |_| ()),
        &["more than one protection"],
    );
}

#[test]
fn a_guard_may_be_spelt_as_in_the_code() {
    const CLAIM: &str = "SELECT id FROM accounts a WHERE id = 1 FOR UPDATE OF a SKIP LOCKED";
    for guard in [
        "for update skip locked",
        "FOR UPDATE OF a SKIP LOCKED;",
        CLAIM,
    ] {
        bank().guard(spelt(guard)).run(async |race| {
            let _holder = race.hold("holder", LOCK_1).await;
            assert!(
                race.spawn("claim", async |db| db
                    .fetch_all(AssertSqlSafe(spelt(CLAIM)))
                    .await
                    .unwrap()
                    .is_empty())
                    .await
            );
        });
    }
    check(bank, LOCK, &[LOCK, READ_1, UNLOCK], READ_1);
    check(
        bank,
        LOCK_TABLE,
        &["BEGIN", LOCK_TABLE, READ_1, UNLOCK_TABLE],
        READ_1,
    );
    let guard = "isolation level serializable";
    bank()
        .guard(guard)
        .explore(Default::default())
        .run(async |race| write_skew(race, SERIALIZABLE).await);
}

const LOCK_LOG: &str = "SELECT n FROM log WHERE n > 0 FOR UPDATE";

/// The application sends `statements`, and is only seen to wait for account 1.
async fn waits_for_account_1(race: Race<Db>, statements: &[&str]) {
    let holder = race.hold("holder", ADD_1).await;
    race.observer()
        .blocked(&script(&race, "app", statements))
        .by(&holder)
        .await;
}

#[test]
fn each_site_must_be_needed() {
    let in_one_text = format!("{LOCK_1}; {LOCK_LOG}");
    for statements in [
        &[LOCK_1, LOCK_LOG][..],
        &[LOCK_LOG, LOCK_1],
        &[&in_one_text],
    ] {
        let verdict = bank()
            .guard("FOR UPDATE")
            .try_run(async |race| waits_for_account_1(race, statements).await);
        fails_saying(
            verdict,
            &[
                &format!("does not need guard `FOR UPDATE` in `{LOCK_LOG}`"),
                "add tokens of that one",
            ],
        );
    }
}

#[test]
fn the_summary_counts_the_sites() {
    let summary = bank().guard("FOR UPDATE").try_run(async |race| {
        let holder = race.hold("holder", ADD_1).await;
        for (name, sql) in [
            ("one", LOCK_1),
            ("all", "SELECT id FROM accounts FOR UPDATE"),
        ] {
            race.observer()
                .blocked(&script(&race, name, &[sql]))
                .by(&holder)
                .await;
        }
    });
    let summary = summary.unwrap();
    assert_eq!(summary.runs(), 4);
    assert!(
        summary
            .to_string()
            .contains("`FOR UPDATE` (at each of 2 sites)"),
        "{summary}"
    );
}

#[test]
fn more_tokens_narrow_a_guard() {
    let body = async |race| waits_for_account_1(race, &[LOCK_LOG, LOCK_1]).await;
    for guard in ["FROM accounts FOR UPDATE", "WHERE id = 1 FOR UPDATE"] {
        assert_eq!(bank().guard(guard).try_run(body).unwrap().runs(), 3);
    }
    fails_saying(
        bank().guard("FROM log FOR UPDATE").try_run(body),
        &["does not need", LOCK_LOG],
    );
    fails_saying(
        bank().guard("FROM limits FOR UPDATE").try_run(body),
        &["never used"],
    );
}

#[test]
fn statements_that_differ_only_in_values_are_one_site() {
    let verdict = bank()
        .guard("FOR UPDATE")
        .try_run(async |race| waits_for_account_1(race, &[LOCK_2, LOCK_1]).await);
    assert_eq!(verdict.unwrap().runs(), 3);
}

#[test]
fn the_body_keeps_its_guard() {
    let body = async |race: Race<Db>, statements: &[&str]| {
        let mut own = race.pool().begin().await.unwrap();
        number(&mut *own, LOCK_1).await;
        race.observer()
            .blocked(&script(&race, "app", statements))
            .await;
        own.commit().await.unwrap();
    };
    let test = || bank().guard("FOR UPDATE");
    fails_saying(
        test().try_run(async |race| body(race, &[ADD_1]).await),
        &["never used", "race.spawn"],
    );
    fails_saying(
        test().try_run(async |race| body(race, &[LOCK_2, ADD_1]).await),
        &["does not need"],
    );
}

/// Whether `sql` locks account 1, when it is prepared on a connection from `db`.
pub async fn locks_account_1(race: &Race<Db>, db: &Pool, sql: &'static str) -> bool {
    let mut tx = db.begin().await.unwrap();
    sqlx::query(sql).execute(&mut *tx).await.unwrap();
    let mut probe = race.begin(&format!("probe {}", fastrand::u64(..))).await;
    let is_locked = probe
        .execute(AssertSqlSafe(spelt(
            "SELECT id FROM accounts WHERE id = 1 FOR SHARE NOWAIT",
        )))
        .await
        .is_err();
    probe.rollback().await.unwrap();
    tx.rollback().await.unwrap();
    is_locked
}

/// The body, the application and the body again run `sql` on one connection. Only the application
/// may lose the lock.
pub fn check_shared_connection(test: Test<Db>, sql: &'static str) {
    let seen = std::cell::RefCell::new(Vec::new());
    test.pool_size(1).guard("FOR UPDATE").run(async |race| {
        let before = locks_account_1(&race, race.pool(), sql).await;
        let shared = race.clone();
        let app = race
            .spawn("app", async move |_| {
                locks_account_1(&shared, shared.pool(), sql).await
            })
            .await;
        let after = locks_account_1(&race, race.pool(), sql).await;
        seen.borrow_mut().push([before, app, after]);
        assert!(app);
    });
    assert_eq!(
        seen.into_inner(),
        [[true; 3], [true, false, true], [true; 3]]
    );
}

#[test]
fn a_prepared_statement_on_the_shared_pool_follows_its_sender() {
    check_shared_connection(bank(), LOCK_1);
}

#[test]
fn an_index_on_two_tables_is_two_sites() {
    let schema = match ENGINE {
        "mysql" => "CREATE TABLE copy (n bigint); CREATE UNIQUE INDEX once ON copy (n)",
        _ => {
            "CREATE SCHEMA old; CREATE TABLE old.copy (n bigint); CREATE UNIQUE INDEX once ON \
             old.copy (n)"
        }
    };
    let test = || {
        bank()
            .schema("CREATE UNIQUE INDEX once ON log (n)")
            .schema(schema)
    };
    let body = async |race| {
        assert!(
            script(&race, "app", &["INSERT INTO log VALUES (1), (1)"])
                .await
                .is_err()
        )
    };
    fails_saying(
        test().guard("once").try_run(body),
        &["does not need guard `once` on table", "copy`"],
    );
    test().guard("log.once").run(body);
    test().guard("UNIQUE INDEX once ON log (n)").run(body);
}

const SUM: &str = "SELECT balance + 1 FROM accounts WHERE id = 1";

#[test]
fn a_change_of_type_is_not_the_test_noticing() {
    let verdict = bank()
        .guard_replace("balance + 1", "balance + 1.0")
        .try_run(async |race| {
            // Nothing but the types on the wire can tell why this fails.
            let read = race.spawn("app", async |db| {
                sqlx::query_scalar::<_, i64>(SUM)
                    .fetch_one(&db)
                    .await
                    .is_ok()
            });
            assert!(read.await);
        });
    fails_saying(
        verdict,
        &[
            "without guard",
            "changes the types",
            "not the test noticing",
        ],
    );
    bank()
        .guard_replace("balance + 1", "balance")
        .run(async |race| {
            assert_eq!(
                race.spawn("app", async |db| number(&db, SUM).await).await,
                101
            );
        });
}

#[test]
fn a_decoding_error_is_not_the_test_noticing() {
    let test = || bank().guard_replace("balance + 1", "NULLIF(balance, balance) + 1");
    let read = async |db: Pool| -> anyhow::Result<i64> {
        anyhow::Context::context(sqlx::query_scalar(SUM).fetch_one(&db).await, "cannot read")
    };
    for verdict in [
        test().try_run(async |race| race.spawn("returned", read).await.map(drop)),
        test().try_run(async |race| assert!(race.spawn("asserted", read).await.is_ok())),
        test().try_run(async |race| {
            _ = race
                .spawn("unwrapped", async |db| number(&db, SUM).await)
                .await
        }),
    ] {
        fails_saying(
            verdict,
            &["without guard", "decoding error", "not the test noticing"],
        );
    }
}

#[test]
fn a_timeout_of_the_tests_own_is_not_it_noticing() {
    let verdict = bank()
        .guard_replace("balance + 1", "balance")
        .try_run(async |race| {
            if race.spawn("app", async |db| number(&db, SUM).await).await != 101 {
                tokio::time::timeout(Duration::ZERO, std::future::pending::<()>())
                    .await
                    .unwrap();
            }
        });
    fails_saying(
        verdict,
        &[
            "without guard",
            "A timeout ran out",
            "not the test noticing",
        ],
    );
}

struct Levels {
    /// Makes `default` the default level.
    schema: &'static str,
    default: &'static str,
    show: &'static str,
    resets: &'static [&'static str],
}

fn levels() -> Levels {
    match ENGINE {
        "mysql" => Levels {
            schema: "DO 0",
            default: "REPEATABLE READ",
            show: "SELECT REPLACE(@@transaction_isolation, '-', ' ')",
            resets: &[
                "SET transaction_isolation = DEFAULT",
                "SET @@SESSION.transaction_isolation := @@GLOBAL.transaction_isolation",
            ],
        },
        _ => Levels {
            schema: "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET \
                 default_transaction_isolation = serializable', current_database()); END $$",
            default: "SERIALIZABLE",
            show: "SELECT upper(current_setting('transaction_isolation'))",
            resets: &[
                "RESET ALL",
                "DISCARD ALL",
                "RESET default_transaction_isolation",
                "SET default_transaction_isolation TO DEFAULT",
            ],
        },
    }
}

async fn level<'e>(db: impl Executor<'e, Database = Db>) -> String {
    sqlx::query_scalar(AssertSqlSafe(spelt(levels().show)))
        .persistent(false)
        .fetch_one(db)
        .await
        .unwrap()
}

#[test]
fn a_default_level_stays_removed_after_a_reset_and_only_for_the_application() {
    let Levels {
        schema,
        default,
        resets,
        ..
    } = levels();
    for reset in resets {
        let seen = std::cell::RefCell::new(Vec::new());
        bank().schema(schema).guard(default).run(async |race| {
            let app = race.spawn("app", async move |db| {
                let mut connection = db.acquire().await.unwrap();
                run(&mut *connection, reset).await;
                level(&mut *connection).await
            });
            let app = app.await;
            let holder = level(&mut **race.begin("holder").await).await;
            let body = level(race.pool()).await;
            seen.borrow_mut().push([app.clone(), holder, body]);
            assert_eq!(app, default);
        });
        assert_eq!(
            seen.into_inner(),
            [
                [default; 3],
                ["READ COMMITTED", default, default],
                [default; 3]
            ],
            "{reset}"
        );
    }
}

#[test]
fn a_default_level_is_a_site_only_if_the_application_relies_on_it() {
    let Levels {
        schema, default, ..
    } = levels();
    let begin = SERIALIZABLE.replace("SERIALIZABLE", default);
    let body = async |race: Race<Db>, others: &[&str]| {
        script(&race, "other", others).await.unwrap();
        let reader = race.actor("reader");
        let pause = reader.pause_after("FROM log");
        let begin = begin.clone();
        let count = reader.spawn(async move |db| {
            let mut tx = db.begin_with(AssertSqlSafe(begin)).await.unwrap();
            number(&mut *tx, "SELECT count(*) FROM log").await;
            number(&mut *tx, "SELECT count(*) FROM log").await
        });
        pause.reached().await;
        run(race.pool(), "INSERT INTO log VALUES (1)").await;
        pause.resume();
        assert_eq!(count.await, 0);
    };
    let test = || bank().schema(schema).guard(default);
    test().run(async |race| body(race, &[]).await);
    let verdict = test().try_run(async |race| body(race, &["BEGIN", ADD_1, "COMMIT"]).await);
    fails_saying(verdict, &["does not need guard", "as the default level"]);
}

#[test]
fn a_default_level_on_the_shared_pool_follows_its_sender() {
    let Levels {
        schema,
        default,
        resets,
        ..
    } = levels();
    let seen = std::cell::RefCell::new(Vec::new());
    bank()
        .schema(schema)
        .pool_size(1)
        .guard(default)
        .run(async |race| {
            let before = level(race.pool()).await;
            let db = race.pool().clone();
            let app = race.spawn("app", async move |_| {
                let mut connection = db.acquire().await.unwrap();
                let first = level(&mut *connection).await;
                run(&mut *connection, resets[0]).await;
                [first, level(&mut *connection).await]
            });
            let [first, second] = app.await;
            let after = level(race.pool()).await;
            seen.borrow_mut()
                .push([before, first.clone(), second, after]);
            assert_eq!(first, default);
        });
    assert_eq!(
        seen.into_inner(),
        [
            [default; 4],
            [default, "READ COMMITTED", "READ COMMITTED", default],
            [default; 4]
        ]
    );
}
