//! Each way in which PostgreSQL reads the time follows the `Clock`.

use std::time::{Duration, SystemTime};

use race_runtime::prelude::*;
use race_runtime::{Explore, Test};
use sqlx::{AssertSqlSafe, Column, Executor, PgConnection, PgPool, Row};

use super::Db;
use super::both::{number, run, script};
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
    sqlx::query_scalar(AssertSqlSafe(format!("SELECT ({expression})::text")))
        .fetch_one(db)
        .await
        .unwrap_or_else(|error| panic!("{expression}: {error}"))
}

/// Expressions, each with a part of its value at [`long_ago`].
const SPELLINGS: &[(&str, &str)] = &[
    ("now()", "2001-02-03 04:05"),
    ("NOW ( )", "2001-02-03 04:05"),
    ("pg_catalog.now()", "2001-02-03 04:05"),
    (r#""pg_catalog"."now"()"#, "2001-02-03 04:05"),
    ("CURRENT_TIMESTAMP", "2001-02-03 04:05"),
    ("current_timestamp(2)", "2001-02-03 04:05"),
    ("LOCALTIMESTAMP(0)", "2001-02-03 04:05"),
    ("CURRENT_DATE", "2001-02-03"),
    ("CURRENT_TIME(1)", "04:05"),
    ("LOCALTIME", "04:05"),
    ("transaction_timestamp()", "2001-02-03 04:05"),
    ("statement_timestamp()", "2001-02-03 04:05"),
    ("clock_timestamp()", "2001-02-03 04:05"),
    ("timeofday()", "Sat Feb 03 04:05"),
    ("age(timestamp '2001-02-01')", "2 days"),
    ("age(date '2000-02-03')", "1 year"),
    ("age(now(), '2001-02-01')", "2 days 04:05"),
    ("extract(year FROM now())", "2001"),
    ("'now'::timestamptz", "2001-02-03 04:05"),
    ("'NOW'::time", "04:05"),
    ("('now'::text)::date", "2001-02-03"),
    ("timestamp(0) with time zone 'now'", "2001-02-03 04:05"),
    ("date 'yesterday'", "2001-02-02"),
    ("CAST('tomorrow 13:00' AS timestamp)", "2001-02-04 13:00"),
    ("'[today,)'::daterange", "[2001-02-03,)"),
    ("'now()'", "now()"),
    ("$q$it's now()$q$", "it's now()"),
    ("'today'::text", "today"),
];

#[race_test]
async fn every_spelling_follows_in_statements_and_in_functions(pool: PgPool, clock: Clock) {
    let db = &mut *pool.acquire().await.unwrap();
    for (n, (spelling, _)) in SPELLINGS.iter().enumerate() {
        text(&mut *db, spelling).await;
        let body = format!("SELECT {spelling}").replace('\'', "''");
        let create = format!("CREATE FUNCTION f{n}() RETURNS text LANGUAGE sql AS '{body}'");
        run(&mut *db, &create).await;
    }
    let evaluate = "
        CREATE FUNCTION evaluate(code text) RETURNS text LANGUAGE plpgsql AS $$
        DECLARE result text; BEGIN EXECUTE 'SELECT ' || code INTO result; RETURN result; END $$";
    run(&mut *db, evaluate).await;
    clock.set(long_ago());
    for (n, (spelling, part)) in SPELLINGS.iter().enumerate() {
        let dynamic = format!("evaluate($code${spelling}$code$)");
        for way in [spelling.to_string(), format!("f{n}()"), dynamic] {
            let value = text(&mut *db, &way).await;
            assert!(value.contains(part), "{spelling} as {way} gave {value}");
        }
    }
    let nested = r#"DO $$ BEGIN EXECUTE $q$CREATE FUNCTION made() RETURNS text LANGUAGE sql
                    AS 'SELECT ''now() '' || CURRENT_DATE'$q$; END $$"#;
    run(&mut *db, nested).await;
    assert_eq!(text(&mut *db, "made()").await, "now() 2001-02-03");
    if number(&mut *db, "SELECT count(to_regprocedure('uuidv7()'))").await == 1 {
        let time = text(&mut *db, "uuid_extract_timestamp(uuidv7())").await;
        assert!(time.starts_with("2001-02-03 04:05"), "{time}");
    }
}

#[test]
fn columns_keep_their_names_and_types() {
    let columns = Vec::from_iter(SPELLINGS.iter().map(|(spelling, _)| *spelling)).join(", ");
    let sql = format!(
        "SELECT {columns}, 1 AS current_date, 2 localtime, t.*
           FROM now(), (SELECT * FROM CURRENT_TIME(3), LOCALTIME) t, unnest('{{1}}'::int[]) age(n)"
    );
    let seen = std::cell::RefCell::new(Vec::new());
    for test in [Test::<Db>::new("plain"), Test::new("moved").clock()] {
        test.run(async |race| {
            let row = race.pool().fetch_one(AssertSqlSafe(&*sql)).await.unwrap();
            let describe = |column: &sqlx::postgres::PgColumn| {
                format!("{} {}", column.name(), column.type_info())
            };
            let columns = Vec::from_iter(row.columns().iter().map(describe));
            seen.borrow_mut().push(columns);
        });
    }
    assert_eq!(seen.borrow()[0], seen.borrow()[1]);
}

const SCHEMA: &str = r#"
    CREATE DOMAIN stamp AS timestamptz DEFAULT now();
    CREATE DOMAIN past AS date CHECK (VALUE <= CURRENT_DATE);
    CREATE TABLE t (id serial, a timestamptz DEFAULT CURRENT_TIMESTAMP(3), b stamp,
                    c date DEFAULT ('now'::text)::date, d timestamptz, age int,
                    due timestamptz CHECK (due < now()));
    CREATE TABLE child () INHERITS (t);
    CREATE TABLE parts (id int, at timestamptz DEFAULT now()) PARTITION BY LIST (id);
    CREATE TABLE part PARTITION OF parts DEFAULT;
    CREATE TABLE ruled (at timestamptz);
    CREATE TABLE guarded AS SELECT timestamptz '2010-01-01' AS at;
    CREATE VIEW v WITH (security_barrier) AS SELECT now(), LOCALTIMESTAMP(1);
    CREATE MATERIALIZED VIEW m AS SELECT now() AS at;
    CREATE VIEW on_m AS SELECT * FROM m;
    CREATE FUNCTION atomic() RETURNS date BEGIN ATOMIC SELECT 1; SELECT CURRENT_DATE; END;
    CREATE FUNCTION argument(at timestamptz DEFAULT now()) RETURNS timestamptz RETURN at;
    CREATE FUNCTION confined(period text) RETURNS jsonb SET search_path = '' LANGUAGE plpgsql AS $$
        BEGIN
            IF period = 'today' THEN RETURN jsonb_build_object('now', clock_timestamp()); END IF;
        END $$;
    CREATE FUNCTION pieces() RETURNS SETOF timestamptz LANGUAGE plpgsql AS
        'BEGIN RETURN QUERY EXECUTE ''SELECT no'' || ''w()''; END';
    CREATE FUNCTION untyped(label text) RETURNS timestamptz LANGUAGE plpgsql AS $$
        DECLARE own date := 'today'; word text := 'now';
        BEGIN
            IF own < 'tomorrow' AND own < '2002-01-01' AND label = 'today' AND word = 'now' THEN
                RETURN 'now';
            END IF;
        END $$;
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN NEW.d := now(); RETURN NEW; END $$;
    CREATE TRIGGER touch BEFORE INSERT ON t FOR EACH ROW WHEN (now() < '2002-01-01')
        EXECUTE FUNCTION touch();
    CREATE TRIGGER off BEFORE INSERT ON parts FOR EACH ROW WHEN (now() < '2002-01-01')
        EXECUTE FUNCTION touch();
    ALTER TABLE part DISABLE TRIGGER off;
    CREATE RULE note AS ON INSERT TO t DO ALSO INSERT INTO ruled VALUES (now());
    CREATE TABLE stale (at timestamptz CHECK (at >= now()));
    INSERT INTO stale VALUES (now());
    CREATE TABLE age (years int);
    CREATE INDEX ON age (years);
    INSERT INTO age (years) VALUES (1);
    ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
    CREATE POLICY future ON guarded USING (at > now());
    GRANT SELECT ON guarded TO PUBLIC"#;

async fn the_schema_follows(db: &mut PgConnection, clock: Clock) {
    clock.set(long_ago());
    let writes = "INSERT INTO t DEFAULT VALUES; INSERT INTO parts (id) VALUES (1);
                  INSERT INTO child DEFAULT VALUES; REFRESH MATERIALIZED VIEW m";
    run(&mut *db, writes).await;
    for reader in [
        "SELECT a FROM ONLY t",
        "SELECT b FROM ONLY t",
        "SELECT c FROM ONLY t",
        "SELECT d FROM ONLY t",
        "SELECT a FROM child",
        "SELECT at FROM parts",
        "SELECT at FROM ruled",
        "SELECT now FROM v",
        "SELECT v.localtimestamp FROM v",
        "SELECT at FROM on_m",
        "atomic()",
        "untyped('today')",
        "argument()",
        "confined('today') ->> 'now'",
        "SELECT pieces()",
    ] {
        let value = text(&mut *db, reader).await;
        assert!(value.starts_with("2001-02-03"), "{reader} gave {value}");
    }
    run(&mut *db, "INSERT INTO stale VALUES ('2002-01-01')").await;
    assert_eq!(text(&mut *db, "lastval()").await, "2");
    for refused in [
        "INSERT INTO child (due) VALUES ('2010-01-01')",
        "SELECT '2010-01-01'::past",
    ] {
        let error = db.execute(refused).await.unwrap_err();
        assert!(error.to_string().contains("violates check"), "{error}");
    }
    run(&mut *db, "SET ROLE pg_monitor; BEGIN READ ONLY").await;
    assert_eq!(number(&mut *db, "SELECT count(*) FROM guarded").await, 1);
    assert!(text(db, "clock_timestamp()").await.starts_with("2001"));
}

#[test]
fn all_of_a_schema_follows_in_each_run() {
    test(SCHEMA).stress(2).run(async |race| {
        let mut db = race.pool().acquire().await.unwrap();
        the_schema_follows(&mut db, race.inject("clock").await).await;
    });
}

#[race_test]
async fn a_schema_that_the_test_sends_follows(pool: PgPool, clock: Clock) {
    let mut db = pool.acquire().await.unwrap();
    run(&mut *db, SCHEMA).await;
    the_schema_follows(&mut db, clock).await;
}

#[race_test]
async fn now_stays_put_in_a_transaction_while_the_others_move(pool: PgPool, clock: Clock) {
    let db = &mut *pool.acquire().await.unwrap();
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        clock.set(long_ago());
        run(&mut *db, &format!("BEGIN ISOLATION LEVEL {level}")).await;
        clock.advance(DAY).await;
        let start = text(&mut *db, "now()").await;
        assert!(start.starts_with("2001-02-03"), "{start}");
        clock.advance(DAY).await;
        assert_eq!(text(&mut *db, "now()").await, start);
        for moving in ["statement_timestamp()::date", "clock_timestamp()::date"] {
            assert_eq!(text(&mut *db, moving).await, "2001-02-05");
        }
        run(&mut *db, "COMMIT").await;
        assert_eq!(text(&mut *db, "CURRENT_DATE").await, "2001-02-05");
    }
}

#[race_test]
async fn a_blocked_statement_sees_a_move_only_on_the_wall_clock(race: Race<Db>, clock: Clock) {
    clock.set(long_ago());
    let mut holder = race.pool().acquire().await.unwrap();
    run(&mut *holder, "SELECT pg_advisory_lock(1)").await;
    let waiter = race.spawn("waiter", async |db| {
        let days = "SELECT concat_ws(' ', pg_advisory_lock(1), now()::date,
                                     statement_timestamp()::date, clock_timestamp()::date)";
        text(&db, days).await
    });
    race.observer().blocked(&waiter).await;
    for _ in 0..3 {
        clock.advance(DAY).await;
    }
    run(&mut *holder, "SELECT pg_advisory_unlock(1)").await;
    assert_eq!(waiter.await, " 2001-02-03 2001-02-03 2001-02-06");
}

const NOTES: &str = "CREATE TABLE notes (at timestamptz, label text); CREATE TABLE other (n int)";

#[race_test(schema = NOTES)]
async fn a_constant_with_no_type_is_a_time_only_where_it_is_one(pool: PgPool, clock: Clock) {
    clock.set(long_ago());
    run(&pool, "INSERT INTO notes VALUES ('today', 'today')").await;
    let found = "SELECT concat(at::date, label) FROM notes WHERE label = 'today' AND at < 'now'";
    assert_eq!(text(&pool, found).await, "2001-02-03today");
}

#[race_test(schema = "
    CREATE TABLE notes (at timestamptz, label text);
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN NEW.at := 'now'; NEW.label := 'now'; RETURN NEW; END $$;
    CREATE TRIGGER stamp BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION stamp()")]
async fn a_constant_in_a_trigger_has_its_column_s_type(pool: PgPool, clock: Clock) {
    clock.set(long_ago());
    run(&pool, "INSERT INTO notes DEFAULT VALUES").await;
    let found = "SELECT concat(at::date, label) FROM notes";
    assert_eq!(text(&pool, found).await, "2001-02-03now");
}

#[test]
fn reading_the_time_makes_no_steps_conflict() {
    let runs = |test: Test<Db>| {
        let summary = test.explore(Explore::all()).try_run(async |race| {
            let read = "SELECT now() < clock_timestamp() AND statement_timestamp() IS NULL";
            let a = script(&race, "a", &[read, "INSERT INTO notes VALUES (NULL)"]);
            let b = script(&race, "b", &[read, "INSERT INTO other VALUES (1)"]);
            a.await.and(b.await)
        });
        summary.unwrap().runs()
    };
    assert_eq!(runs(test(NOTES)), runs(Test::new("plain").schema(NOTES)));
}

#[test]
fn a_guard_in_a_function_may_spell_the_time() {
    for body in [
        "LANGUAGE sql AS 'SELECT count(*) FROM notes WHERE at > now() AND at < {}'",
        "LANGUAGE plpgsql AS
         'BEGIN RETURN (SELECT count(*) FROM notes WHERE at > now() AND at < {}); END'",
    ] {
        let body = body.replace("{}", "CURRENT_TIMESTAMP(3) + interval ''1 day''");
        test(NOTES)
            .schema(format!("CREATE FUNCTION live() RETURNS int8 {body}"))
            .guard_replace("at > now() AND at < CURRENT_TIMESTAMP(3)", "at < now()")
            .run(async |race| {
                let clock: Clock = race.inject("clock").await;
                run(race.pool(), "INSERT INTO notes VALUES (now() + '3 days')").await;
                clock.advance(4 * DAY).await;
                let live = race.spawn("app", async |db| number(&db, "SELECT live()").await);
                assert_eq!(live.await, 0);
            });
    }
}

#[race_test(schema = "
    CREATE EXTENSION moddatetime;
    CREATE TABLE t AS SELECT 1 AS n, LOCALTIMESTAMP AS at;
    CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION moddatetime(at)")]
async fn moddatetime_follows(pool: PgPool, clock: Clock) {
    clock.set(long_ago());
    run(&pool, "UPDATE t SET n = 2").await;
    assert_eq!(text(&pool, "SELECT at::date FROM t").await, "2001-02-03");
}

#[test]
fn what_a_schema_cannot_move_is_an_error_once_the_clock_moves() {
    let schema = "CREATE FUNCTION stamp() RETURNS timestamptz LANGUAGE plpgsql AS
                  $$ BEGIN RETURN greatest(NULL::timestamptz, 'now'); END $$";
    test(schema).run(async |race| {
        race.inject::<Clock>("clock").await;
        assert_eq!(text(race.pool(), "stamp() > '2002-01-01'").await, "true");
    });
    let says = ["'now' has no type", "write now() or CURRENT_DATE"];
    let verdict =
        test(schema).try_run(async |race| race.inject::<Clock>("clock").await.advance(DAY).await);
    fails_saying(verdict, &["in function `public.stamp()`", says[0], says[1]]);
    let verdict = test(NOTES).try_run(async |race| {
        run(race.pool(), schema).await;
        race.inject::<Clock>("clock").await.advance(DAY).await;
    });
    fails_saying(verdict, &says);
}

#[test]
fn what_a_statement_cannot_move_is_an_error_once_the_clock_moves() {
    for (sql, cause, fix) in [
        (
            "SELECT max(query_start) FROM pg_stat_activity",
            "`query_start` is a record that the server keeps",
            "without moving a `Clock`",
        ),
        (
            "SELECT $1::timestamptz",
            "parameter $1 is 'now'",
            "bind a time from the `Clock`",
        ),
        (
            "SELECT query_to_xml('SELECT now()', true, true, '')",
            "`query_to_xml` is given a statement",
            "outside that statement",
        ),
        (
            "ALTER TABLE notes ALTER at SET DEFAULT 'now'::timestamptz",
            "would store its own time for 'now'",
            "read each time",
        ),
        (
            "DO LANGUAGE plpython3u 'import time'",
            "code in plpython3u",
            "as an argument",
        ),
        (
            "CREATE EXTENSION moddatetime",
            "reads the time in compiled code",
            "Replace it",
        ),
    ] {
        let verdict = test(NOTES).try_run(async |race| {
            let clock: Clock = race.inject("clock").await;
            let mut db = race.pool().acquire().await.unwrap();
            let _ = sqlx::query(sql).bind("now").execute(&mut *db).await;
            clock.advance(DAY).await;
            let _ = sqlx::query(sql).bind("now").execute(&mut *db).await;
        });
        fails_saying(verdict, &["cannot follow the `Clock`", cause, fix]);
    }
}

#[test]
fn a_function_of_the_user_s_that_is_called_age_is_still_reached() {
    let own = "CREATE FUNCTION age(int) RETURNS int RETURN $1 + 1";
    test(own).run(async |race| {
        race.inject::<Clock>("clock").await.set(long_ago());
        let both = "concat(age(6), ' ', age(date '2001-02-01'))";
        assert_eq!(text(race.pool(), both).await, "7 2 days");
    });
    let verdict = test(NOTES).try_run(async |race| {
        run(race.pool(), own).await;
        assert_eq!(text(race.pool(), "age(6)").await, "7");
        race.inject::<Clock>("clock").await.set(long_ago());
        text(race.pool(), "age(date '2001-02-01')").await;
    });
    fails_saying(verdict, &["may be the server's", "in the test's `schema`"]);
}

#[race_test(schema = NOTES)]
async fn serializable_transactions_do_not_conflict_over_the_time(pool: PgPool, clock: Clock) {
    let mut first = pool.acquire().await.unwrap();
    let mut second = pool.acquire().await.unwrap();
    for (db, table) in [(&mut first, "notes"), (&mut second, "other")] {
        let work = format!("SELECT now(), clock_timestamp(); INSERT INTO {table} DEFAULT VALUES");
        run(&mut **db, "BEGIN ISOLATION LEVEL SERIALIZABLE").await;
        run(&mut **db, &work).await;
        clock.advance(DAY).await;
        run(&mut **db, &work).await;
    }
    run(&mut *first, "COMMIT").await;
    run(&mut *second, "COMMIT").await;
    assert_eq!(number(&pool, "SELECT count(*) FROM notes, other").await, 4);
}

#[race_test(schema = NOTES)]
async fn what_only_the_server_finds_unmovable_is_its_error(race: Race<Db>, clock: Clock) {
    let mut holder = race.pool().acquire().await.unwrap();
    run(&mut *holder, "SELECT pg_advisory_lock(1)").await;
    let waiter = race.spawn("waiter", async |db| {
        let sql = "BEGIN ISOLATION LEVEL REPEATABLE READ;
                   SELECT pg_advisory_lock(1), statement_timestamp()";
        let mut db = db.acquire().await.unwrap();
        let error = db.execute(sql).await.unwrap_err();
        run(&mut *db, "ROLLBACK").await;
        error.to_string()
    });
    race.observer().blocked(&waiter).await;
    for _ in 0..2 {
        clock.advance(DAY).await;
    }
    run(&mut *holder, "SELECT pg_advisory_unlock(1)").await;
    assert!(waiter.await.contains("it moved twice during a statement"));

    for code in [
        "SELECT FROM notes WHERE at < 'today'",
        "UPDATE notes SET at = 'now'",
    ] {
        let block = AssertSqlSafe(format!("DO $$ BEGIN EXECUTE $q${code}$q$; END $$"));
        let error = holder.execute(block).await.unwrap_err().to_string();
        assert!(error.contains("has no type"), "{error}");
    }
}

#[race_test(schema = "
    CREATE TABLE notes (at timestamptz, label text);
    CREATE TYPE period AS ENUM ('today');
    CREATE PROCEDURE fill() LANGUAGE plpgsql AS $$ BEGIN
        PERFORM 'today'::public.period;
        INSERT INTO notes (label, at) VALUES ('today', 'today');
        INSERT INTO notes VALUES (now(), 'now()');
    END $$")]
async fn a_constant_that_a_procedure_inserts_has_its_column_s_type(pool: PgPool, clock: Clock) {
    clock.set(long_ago());
    run(&pool, "CALL fill()").await;
    let found = "SELECT string_agg(concat(at::date, label), ' ' ORDER BY at) FROM notes";
    assert_eq!(text(&pool, found).await, "2001-02-03today 2001-02-03now()");
}

#[race_test(schema = r#"
    CREATE SCHEMA "Odd one";
    CREATE TABLE "Odd one"."t%s" ("At" date DEFAULT CURRENT_DATE, note text DEFAULT 'a\b now()');
    CREATE VIEW old AS SELECT * FROM "Odd one"."t%s" WHERE "At" <= now() WITH CHECK OPTION;
    ALTER VIEW old ALTER note SET DEFAULT CURRENT_DATE::text;
    CREATE RECURSIVE VIEW days (day) AS
        SELECT CURRENT_DATE UNION SELECT day + 1 FROM days WHERE day < now();
    CREATE MATERIALIZED VIEW m AS SELECT 1 AS id, CURRENT_DATE AS day WITH NO DATA;
    CREATE UNIQUE INDEX ON m (id);
    CREATE TABLE fired (at date);
    CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS
        E'BEGIN\n INSERT INTO fired VALUES (now()); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER late AFTER INSERT ON "Odd one"."t%s" INITIALLY DEFERRED
        FOR EACH ROW WHEN (now() < '2002-01-01') EXECUTE FUNCTION fire('now');
    CREATE FUNCTION rows() RETURNS TABLE (at timestamptz(3), language text) LANGUAGE plpgsql AS
        $$ BEGIN RETURN QUERY SELECT CURRENT_TIMESTAMP(3), 'x'; END $$;
    ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"#)]
async fn rarer_definitions_follow_and_keep_their_options(pool: PgPool, clock: Clock) {
    clock.set(long_ago());
    run(&pool, "INSERT INTO old DEFAULT VALUES").await;
    run(&pool, "REFRESH MATERIALIZED VIEW m").await;
    run(&pool, "REFRESH MATERIALIZED VIEW CONCURRENTLY m").await;
    for reader in [
        r#"SELECT "At" FROM old"#,
        "SELECT note FROM old",
        "SELECT min(day) FROM days",
        "SELECT day FROM m",
        "SELECT at FROM fired",
        "SELECT at::date FROM rows()",
    ] {
        assert_eq!(text(&pool, reader).await, "2001-02-03", "{reader}");
    }
    let note = r#"INSERT INTO "Odd one"."t%s" DEFAULT VALUES RETURNING note"#;
    let note: String = sqlx::query_scalar(note).fetch_one(&pool).await.unwrap();
    assert_eq!(note, r"a\b now()");
    let future = pool.execute("INSERT INTO old VALUES ('2010-01-01')").await;
    assert!(future.unwrap_err().to_string().contains("check option"));
}

#[race_runtime::race_test]
async fn an_errors_position_is_in_the_text_that_was_sent(
    pool: sqlx::PgPool,
    _clock: race_runtime::Clock,
) {
    use sqlx::postgres::{PgDatabaseError, PgErrorPosition};
    let sql = "SELECT CURRENT_TIMESTAMP, now(), missing";
    let error = sqlx::query(sql).execute(&pool).await.unwrap_err();
    let error = error.into_database_error().unwrap();
    assert_eq!(
        error.downcast_ref::<PgDatabaseError>().position(),
        Some(PgErrorPosition::Original(sql.find("missing").unwrap() + 1))
    );
}
