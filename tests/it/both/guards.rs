use race_runtime::Test;

use super::*;

/// Two actors send `statements`, and the second must be seen waiting for the first, which stops before `last`.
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
    race.observer().blocked(&script(race, "second", statements)).by(&first).await;
}

/// A test that races passes with the guard; one that does not is told so; and the next run has the guard back.
pub fn check(test: impl Fn() -> Test<Db>, guard: &str, statements: &'static [&'static str], last: &str) {
    let races = async |race: Race<Db>| second_waits(&race, statements, last).await;
    let summary = test().guard(guard).try_run(races).unwrap();
    assert_eq!(summary.runs(), 3);
    let alone = test().guard(guard).try_run(async |race| script(&race, "alone", statements).await);
    fails_saying(alone, &[&format!("the test does not need guard `{guard}`"), "alone"]);
    test().run(races);
}

#[test]
fn an_advisory_lock() {
    check(bank, LOCK_FUNCTION, &[LOCK, READ_1, UNLOCK], READ_1);
}

#[test]
fn a_locking_clause() {
    check(bank, "for update", &["BEGIN", "SELECT * FROM accounts a WHERE id = 1 FOR UPDATE OF a", "COMMIT"], "COMMIT");
}

#[test]
fn a_table_lock() {
    check(bank, "LOCK TABLE", &["BEGIN", LOCK_TABLE, READ_1, UNLOCK_TABLE], READ_1);
}

#[test]
fn a_unique_index() {
    let test = || bank().schema("CREATE UNIQUE INDEX one_each ON log (n)");
    check(test, "one_each", &["BEGIN", "INSERT INTO log VALUES (1)", "ROLLBACK"], "ROLLBACK");
}

#[test]
fn a_unique_constraint() {
    let test = || bank().schema("ALTER TABLE log ADD CONSTRAINT one_each UNIQUE (n)");
    check(test, "one_each", &["BEGIN", "INSERT INTO log VALUES (1)", "ROLLBACK"], "ROLLBACK");
}

#[test]
fn a_shared_lock() {
    bank().guard("FOR SHARE").run(async |race| {
        let reader = race.actor("reader");
        let held = reader.pause_after("FOR SHARE");
        reader.spawn(async |db| {
            let mut tx = db.begin().await.unwrap();
            run(&mut *tx, "SELECT * FROM accounts WHERE id = 2 FOR SHARE NOWAIT").await
        });
        held.reached().await;
        race.observer().blocked(&script(&race, "writer", &[ADD_2])).by(&reader).await;
    });
}

/// Each withdraws from its own account if the two together can cover it.
pub async fn write_skew(race: Race<Db>, begin: &'static str) {
    let [a, b] = [("a", 1), ("b", 2)].map(|(name, id)| {
        race.spawn(name, async move |db| {
            let mut tx = db.begin_with(begin).await?;
            if number(&mut *tx, "SELECT count(*) FROM accounts WHERE balance > 0").await == 2 {
                tx.execute(AssertSqlSafe(format!("UPDATE accounts SET balance = 0 WHERE id = {id}"))).await?;
            }
            tx.commit().await
        })
    });
    let _ = (a.await, b.await);
    assert_eq!(number(race.pool(), "SELECT count(*) FROM accounts WHERE balance > 0").await, 1);
}

#[test]
fn an_isolation_level_under_explore() {
    let test = || bank().guard("SERIALIZABLE");
    test().explore(Default::default()).run(async |race| write_skew(race, SERIALIZABLE).await);
    let alone = test().try_run(async |race| script(&race, "alone", &[SERIALIZABLE, ADD_1, "COMMIT"]).await);
    fails_saying(alone, &["does not need guard `SERIALIZABLE`"]);
}

async fn stale_write_is_refused(race: Race<Db>) {
    let sql = format!("UPDATE accounts SET balance = 0 WHERE id = 1 AND balance = {PARAM}");
    assert_eq!(sqlx::query(AssertSqlSafe(sql)).bind(5_i64).execute(race.pool()).await.unwrap().rows_affected(), 0);
}

#[test]
fn a_replacement() {
    let from = format!("AND balance = {PARAM}");
    bank().guard_replace(&from, format!("AND {PARAM} > 0")).run(stale_write_is_refused);
    let harmless = bank().guard_replace("id = 1", "id = 2").try_run(stale_write_is_refused);
    fails_saying(harmless, &["does not need guard `id = 1` => `id = 2`"]);
    let invalid = bank().guard_replace(&from, format!("AND AND {PARAM}")).try_run(stale_write_is_refused);
    fails_saying(invalid, &["makes the SQL invalid", "not the test noticing"]);
}

#[test]
fn a_guard_must_be_used_and_not_by_a_holder_alone() {
    let verdict = bank().guard("FOR UPDATE").try_run(async |race| {
        let holder = race.hold("holder", LOCK_1).await;
        race.observer().blocked(&script(&race, "task", &["SELECT 'FOR UPDATE'", ADD_1])).by(&holder).await;
    });
    fails_saying(verdict, &["the test never used guard `FOR UPDATE`"]);
}

#[test]
fn a_guard_that_cannot_be_removed_says_so() {
    for unknown in ["no_such_index", "WHERE id = 1"] {
        fails_saying(bank().guard(unknown).try_run(async |_| ()), &["cannot be removed", "Check the spelling"]);
    }
    let referenced =
        "CREATE UNIQUE INDEX one_each ON log (n); CREATE TABLE child (n bigint, FOREIGN KEY (n) REFERENCES log (n))";
    let verdict = bank().schema(referenced).guard("one_each").try_run(async |_| ());
    fails_saying(verdict, &["guard `one_each` cannot be removed", "Guard something else"]);
}

#[test]
fn a_timeout_is_not_the_test_noticing() {
    let verdict = bank().guard(LOCK_FUNCTION).timeout(Duration::from_secs(3)).try_run(async |race| {
        script(&race, "task", &[LOCK]).await.unwrap();
        // One connection: a second would find the lock taken by the first.
        let mut own = race.pool().acquire().await.unwrap();
        race.until("the lock is taken", async || number(&mut *own, TRY_LOCK).await == 0).await;
    });
    fails_saying(verdict, &["without guard", "timed out", "not the test noticing"]);
}

#[test]
fn the_last_unchanged_run_must_pass() {
    let runs = std::cell::Cell::new(0);
    let verdict = bank().guard("FOR UPDATE").try_run(async |race| {
        run(race.pool(), LOCK_1).await;
        assert_eq!(runs.replace(runs.get() + 1), 0);
    });
    fails_saying(verdict, &["with every guard back in place"]);
}

#[test]
fn invalid_sql_in_the_passing_run_does_not_excuse_what_a_removal_causes() {
    let verdict = bank().guard_replace("id = 1", "id = =").try_run(async |race| {
        assert!(race.pool().execute("SELECT FROM FROM").await.is_err());
        race.pool().execute(READ_1).await.map(drop)
    });
    fails_saying(verdict, &["makes the SQL invalid"]);
}

#[race_test(schema = BANK, guards("IF NOT EXISTS log" => "log"))]
async fn finding_that_something_exists_is_the_test_noticing(race: Race<Db>) {
    run(race.pool(), "CREATE TABLE IF NOT EXISTS log (n bigint)").await;
}
