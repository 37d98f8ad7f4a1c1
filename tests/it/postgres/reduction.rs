//! Reduction must skip much, and only orders that are equivalent.

use std::cell::RefCell;
use std::collections::BTreeSet;

use race_runtime::Explore;

use super::both::explore::{LOCKED, explore_all};
use super::both::reduction::outcomes;
use super::both::*;

const UNLOCKED: &[&str] = &[
    "BEGIN",
    "SELECT balance FROM accounts WHERE id = 1",
    LOCKED[2],
    "COMMIT",
];

#[test]
fn three_locked_actors_have_2070_orders() {
    assert_eq!(explore_all(bank(), false, 3, LOCKED).runs(), 2070 + 24);
}

#[test]
fn reduction_reaches_its_targets() {
    let reads = ["TABLE x", "TABLE y", "TABLE z"];
    let reading = [&LOCKED[..1], &reads, &reads, &LOCKED[1..]].concat();
    for (statements, actors, orders) in [
        (LOCKED, 3, 100),
        (UNLOCKED, 2, 8),
        (UNLOCKED, 3, 130),
        (&reading, 2, 10),
        (&reading, 3, 100),
    ] {
        let windows = 2 * statements.len() * actors * (actors - 1);
        let most = orders + windows as u64;
        let test = bank().schema("CREATE TABLE x (); CREATE TABLE y (); CREATE TABLE z ()");
        let runs = explore_all(test, true, actors, statements).runs();
        assert!(
            runs <= most,
            "{actors} actors of {statements:?} took {runs} runs"
        );
    }
}

pub const SCHEMA: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, n int); INSERT INTO parent VALUES (1, 0), (2, 0);
    CREATE TABLE child (id int REFERENCES parent ON DELETE CASCADE, n int); INSERT INTO child VALUES (1, 0);
    CREATE TABLE other (id int UNIQUE, n int); INSERT INTO other VALUES (1, 0);
    CREATE TABLE keyed (id int PRIMARY KEY, n int); INSERT INTO keyed VALUES (1, 0), (5, 0);
    CREATE TABLE numbered (id serial PRIMARY KEY, n int);
    CREATE TABLE inbox (n int); CREATE SEQUENCE tickets; CREATE VIEW seen AS TABLE other;
    CREATE FUNCTION forward() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE other SET n = n * 3 + NEW.n; RETURN NEW; END $$;
    CREATE FUNCTION peek() RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT sum(n) FROM parent); END $$;";

/// The last two hide their tables from `pg_locks`.
pub const EXTRAS: &[&str] = &[
    "CREATE TRIGGER t AFTER INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION forward()",
    "CREATE TRIGGER t BEFORE INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION forward()",
    "CREATE RULE r AS ON INSERT TO inbox DO ALSO UPDATE parent SET n = n * 3 + NEW.n WHERE id = 2",
    "CREATE CONSTRAINT TRIGGER t AFTER INSERT ON inbox INITIALLY DEFERRED FOR EACH ROW EXECUTE \
     FUNCTION forward()",
    "CREATE OR REPLACE FUNCTION peek() RETURNS int LANGUAGE plpgsql AS
     $$ DECLARE v int; BEGIN BEGIN v := (SELECT sum(n) FROM parent); RAISE 'x'; EXCEPTION WHEN OTHERS THEN RETURN v; END; END $$",
];

/// `#` is the actor's number.
pub const STATEMENTS: &[&str] = &[
    "SELECT sum(n) FROM parent",
    "SELECT sum(n) FROM seen",
    "SELECT count(*) FROM child",
    "SELECT peek()",
    "SELECT n FROM parent WHERE id = 1 FOR UPDATE",
    "SELECT id FROM parent ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED",
    "SELECT n FROM other FOR SHARE NOWAIT",
    "UPDATE parent SET n = n * 3 + # WHERE id = 1 RETURNING n",
    "UPDATE parent SET n = n * 3 + # WHERE id = 2",
    "UPDATE seen SET n = n * 3 + #",
    "UPDATE child SET n = (SELECT sum(n) FROM other) + #",
    "INSERT INTO child VALUES (2, #)",
    "INSERT INTO other VALUES (2, #) ON CONFLICT DO NOTHING RETURNING id",
    "INSERT INTO inbox VALUES (#)",
    "DELETE FROM parent WHERE id = 2",
    "DELETE FROM parent WHERE id = 1",
    "INSERT INTO numbered (n) VALUES (#) RETURNING id",
    "SELECT nextval('tickets')",
    "SELECT is_called FROM tickets",
    "SELECT pg_try_advisory_xact_lock(1)",
    "SELECT pg_advisory_xact_lock(1)",
    "SELECT pg_advisory_xact_lock(#)",
    "SELECT pg_advisory_xact_lock_shared(1)",
    "SELECT pg_try_advisory_lock(2)",
    "SELECT pg_advisory_unlock(2)",
];

pub const BEGINS: &[&str] = &[
    "BEGIN ISOLATION LEVEL REPEATABLE READ",
    "BEGIN ISOLATION LEVEL SERIALIZABLE",
];
pub const LOCK: &str = "SELECT pg_advisory_lock(#)";
pub const UNLOCK: &str = "SELECT pg_advisory_unlock(#)";
pub const DEADLOCK: &str = "40P01";

#[test]
fn an_unlock_and_a_refused_try_lock_are_not_reduced_away() {
    let programs = [
        &[
            "SELECT pg_advisory_lock(1)",
            "BEGIN",
            "SELECT pg_advisory_unlock(1)",
            "UPDATE other SET n = 1",
            "COMMIT",
        ][..],
        &[
            "BEGIN",
            "SELECT pg_try_advisory_xact_lock(1)",
            "SELECT n FROM other",
            "COMMIT",
        ],
    ];
    let programs = programs.map(|program| program.iter().map(ToString::to_string).collect());
    assert_eq!(
        outcomes("", &programs, true).0,
        outcomes("", &programs, false).0
    );
}

#[test]
fn a_function_that_the_body_creates_can_hide_its_tables_too() {
    let seen = RefCell::new(BTreeSet::new());
    bank()
        .schema(SCHEMA)
        .explore(Explore::all())
        .run(async |race| {
            run(race.pool(), EXTRAS[4]).await;
            let reader = race.spawn("reader", async |db| {
                let mut tx = db.begin().await.unwrap();
                let both = (
                    number(&mut *tx, "SELECT peek()::int8").await,
                    number(&mut *tx, "SELECT peek()::int8").await,
                );
                tx.commit().await.map(|()| both).unwrap()
            });
            script(
                &race,
                "writer",
                &["BEGIN", "UPDATE parent SET n = 1", "COMMIT"],
            )
            .await
            .unwrap();
            let both = reader.await;
            seen.borrow_mut().insert(both);
        });
    assert_eq!(seen.take(), [(0, 0), (0, 2), (2, 2)].into());
}

/// An outbox's reader skips what is newer than the oldest open transaction, whichever tables that
/// one has touched.
#[test]
fn steps_that_read_transaction_ids_are_not_reduced_away() {
    const OUTBOX: &str = "CREATE TABLE outbox (tx int8 DEFAULT txid_current());";
    const SETTLED: &str =
        "SELECT count(*) FROM outbox WHERE tx < txid_snapshot_xmin(txid_current_snapshot())";
    let in_a_view = format!("{OUTBOX} CREATE VIEW settled AS {SETTLED}");
    for (schema, write, read) in [
        (
            "CREATE TABLE outbox (tx int8)",
            "INSERT INTO outbox VALUES (txid_current())",
            SETTLED,
        ),
        (
            &in_a_view,
            "INSERT INTO outbox DEFAULT VALUES",
            "TABLE settled",
        ),
    ] {
        let reader = ["BEGIN", write, "COMMIT", "BEGIN", read, "COMMIT"];
        let programs = [
            &reader[..],
            &["BEGIN", "INSERT INTO inbox VALUES (1)", "COMMIT"],
        ];
        let programs = programs.map(|program| program.iter().map(ToString::to_string).collect());
        let [reduced, whole] = [true, false].map(|reduce| outcomes(schema, &programs, reduce).0);
        assert_eq!(whole.len(), 2, "{read}");
        assert_eq!(reduced, whole, "{read}");
    }
}

#[test]
fn the_order_of_transaction_ids_in_two_tables_is_not_reduced_away() {
    let seen = RefCell::new(BTreeSet::new());
    let schema = "CREATE TABLE a (tx xid8 DEFAULT pg_current_xact_id()); CREATE TABLE b (LIKE a \
         INCLUDING DEFAULTS)";
    bank()
        .schema(schema)
        .explore(Explore::all())
        .run(async |race| {
            let writer = |name| {
                script(
                    &race,
                    name,
                    &[
                        "BEGIN",
                        &format!("INSERT INTO {name} DEFAULT VALUES"),
                        "COMMIT",
                    ],
                )
            };
            tokio::try_join!(writer("a"), writer("b")).unwrap();
            let is_a_first =
                number(race.pool(), "SELECT count(*) FROM a, b WHERE a.tx < b.tx").await;
            seen.borrow_mut().insert(is_a_first);
        });
    assert_eq!(seen.take(), [0, 1].into());
}
