//! A database that has been used and reset cannot be told from a new one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use race_runtime::Test;
use sqlx::Row;

use super::*;

/// What an engine's part of the property test supplies. In all SQL, `#` stands for a table's
/// number.
pub struct Mischief {
    /// One of these makes each table `t#`, with columns `id`, `parent` and `n`. `^` is an earlier
    /// table's number.
    pub tables: &'static [&'static str],
    /// Each of these may be added to a table.
    pub extras: &'static [&'static str],
    pub always: &'static str,
    pub deeds: &'static [&'static str],
    /// The engine's own shapes of writes to `t#`. `{row}` is a condition on `t#`, and `{key}` one
    /// on `picks p`.
    pub writes: &'static [&'static str],
    /// Runs the statements `{}` so that the server's counters do not move.
    pub uncounted: &'static str,
    /// What a dump leaves out.
    pub probes: &'static [&'static str],
    pub dump: fn(&str) -> Command,
}

const TABLES: usize = 4;

const WRITES: &[&str] = &[
    "INSERT INTO t# (n) VALUES (7)",
    "BEGIN; INSERT INTO t# (n) VALUES (8); ROLLBACK",
    "BEGIN; UPDATE t# SET n = 9",
    "UPDATE t# SET n = n + 1 WHERE id = 1",
    "UPDATE t# SET id = id + 100",
    "DELETE FROM t# WHERE id = 1",
    "DELETE FROM t#",
    "INSERT INTO t# (n) SELECT a.n FROM digits a, digits b, digits c",
];

/// Shapes of writes that both engines have, written as [`Mischief::writes`] are.
const SHAPES: &[&str] = &[
    "UPDATE t# SET n = 20 WHERE {row}",
    "UPDATE t# SET n = 21 WHERE {row} AND id IN (SELECT target FROM picks p WHERE {key})",
    "UPDATE t# SET n = 22 WHERE {row} AND EXISTS (SELECT 1 FROM picks p WHERE p.target = t#.id \
     AND {key})",
    "UPDATE t# SET n = (SELECT 22 + MAX(target) FROM picks p WHERE {key}) WHERE {row}",
    "WITH c AS (SELECT target FROM picks p WHERE {key}) UPDATE t# SET n = 24 WHERE {row} AND id \
     IN (SELECT target FROM c)",
    "UPDATE picked# SET n = 25 WHERE id > 0",
    "DELETE FROM t# WHERE {row}",
    "DELETE FROM t# WHERE {row} AND id IN (SELECT target FROM picks p WHERE {key})",
    "DELETE FROM t# WHERE {row} AND EXISTS (SELECT 1 FROM picks p WHERE p.target = t#.id AND \
     {key})",
    "DELETE FROM t# WHERE {row} AND NOT EXISTS (SELECT 1 FROM picks p WHERE p.target = t#.id + 9 \
     AND {key})",
    "INSERT INTO t# (n) SELECT target FROM picks p WHERE {key}",
    "INSERT INTO t# (n) SELECT t#.n FROM t# JOIN picks p ON p.target = t#.id WHERE {row} AND {key}",
];

/// The ways to find the row with id 1, and the pick that leads to it. They choose the plan.
const ROW_CONDITIONS: &[&str] = &["t#.id = 1", "t#.id < 2", "t#.n = 4", "TRUE"];
const KEY_CONDITIONS: &[&str] = &["p.pick = 1", "p.code = 'a'", "p.target = 1", "p.pick < 2"];

const PICKS: &str = "
    CREATE TABLE picks (pick int PRIMARY KEY, code varchar(9) UNIQUE, target int);
    INSERT INTO picks VALUES (1, 'a', 1), (2, 'b', 2);";
const VIEW: &str = "CREATE VIEW picked# AS SELECT id, n FROM t# WHERE id IN (SELECT target FROM \
     picks WHERE code = 'a')";

/// Every shape of write with every pair of conditions.
fn shaped_writes(mischief: &Mischief) -> Vec<String> {
    let mut writes = BTreeSet::new();
    for shape in SHAPES.iter().chain(mischief.writes) {
        for row in ROW_CONDITIONS {
            for key in KEY_CONDITIONS {
                writes.insert(shape.replace("{row}", row).replace("{key}", key));
            }
        }
    }
    if ENGINE == "mysql" && is_mariadb() {
        writes.retain(|sql| !sql.starts_with("WITH"));
    }
    writes.into_iter().collect()
}

async fn rows(db: &Pool, sql: &str) -> String {
    let rows = db.fetch_all(AssertSqlSafe(spelt(sql))).await.unwrap();
    let values = rows.iter().map(|row| {
        (0..row.len())
            .map(|at| row.get_unchecked(at))
            .collect::<Vec<Option<String>>>()
    });
    format!("{sql}: {:?}\n", values.collect::<Vec<_>>())
}

async fn state(race: &Race<Db>, mischief: &Mischief) -> String {
    let dump = (mischief.dump)(&race.url()).output().unwrap();
    assert!(
        dump.status.success(),
        "{}",
        String::from_utf8_lossy(&dump.stderr)
    );
    let text = String::from_utf8_lossy(&dump.stdout);
    let mut state: String = text
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("--") && !line.contains("restrict "))
        .collect();
    for sql in mischief.probes {
        state += &rows(race.pool(), sql).await;
    }
    // Where a new row and a changed row land, and which id comes next.
    for table in 0..TABLES {
        run(
            race.pool(),
            &format!("INSERT INTO t{table} (n) VALUES (5); UPDATE t{table} SET n = 6 WHERE id = 2"),
        )
        .await;
        state += &rows(race.pool(), &format!("SELECT id, parent, n FROM t{table}")).await;
    }
    state
}

fn schema(random: &mut fastrand::Rng, mischief: &Mischief) -> String {
    let mut sql = format!(
        "CREATE TABLE digits (n int); INSERT INTO digits VALUES (1), (2), (3), (4), (5), (6), \
         (7); {PICKS} {};",
        mischief.always
    );
    let mut seeded = Vec::new();
    for table in 0..TABLES {
        let parent = random.usize(..=table);
        let mut parts = vec![
            random
                .choice(mischief.tables)
                .unwrap()
                .replace('^', &parent.to_string()),
        ];
        parts.push(VIEW.into());
        seeded.push(random.bool());
        if seeded[table] {
            let parent = if seeded[parent] && parent < table {
                "1"
            } else {
                "NULL"
            };
            parts.push(format!(
                "INSERT INTO t# (parent, n) VALUES ({parent}, 3), ({parent}, 1), \
                 (NULL, 2); UPDATE t# SET n = 4 WHERE id = 1"
            ));
        }
        parts.extend(
            mischief
                .extras
                .iter()
                .filter(|_| random.u8(..6) == 0)
                .map(ToString::to_string),
        );
        sql += &(parts.join(";\n").replace('#', &table.to_string()) + ";\n");
    }
    sql
}

fn empty() -> Test<Db> {
    Test::new("leaks").timeout(Duration::from_secs(60))
}

/// Some are refused, or blocked by another, which must leave no trace either.
async fn commit(race: &Race<Db>, deeds: &[String]) {
    for (n, deed) in deeds.iter().enumerate() {
        let task = script(race, &n.to_string(), &[deed]);
        race.observer().settled(&task).await;
        // A deed may well fail.
        race.spawn(&format!("after {n}"), async |_| task.await.is_ok());
    }
}

/// Not a prepared statement, which a probe would find.
async fn database(race: &Race<Db>) -> String {
    corpus::first_value(race.pool(), DATABASE)
        .await
        .unwrap()
        .unwrap()
}

#[test]
#[ignore = "another test runs it, and kills it"]
fn child() {
    let [schema, deeds] = ["SCHEMA", "DEEDS"].map(|name| std::env::var(name).unwrap());
    empty().schema(schema).run(async |race| -> () {
        let database = database(&race).await;
        commit(&race, &Vec::from_iter(deeds.lines().map(String::from))).await;
        println!("\nleaves {database}");
        std::future::pending().await
    });
}

/// Gives the database that the process had.
fn commit_and_be_killed(schema: &str, deeds: &[String]) -> String {
    let mut command = child_test(module_path!());
    let mut child = command
        .env("SCHEMA", schema)
        .env("DEEDS", deeds.join("\n"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let database = lines.find_map(|line| Some(line.ok()?.strip_prefix("leaves ")?.to_owned()));
    child.kill().and_then(|()| child.wait()).unwrap();
    database.expect("the process failed")
}

/// The state of the database `name`. Until the server has ended its last lease, the others that
/// come are held.
fn state_of(name: &str, schema: &str, mischief: &Mischief) -> String {
    let found = RefCell::new(String::new());
    empty().schema(schema).run(async |race| {
        let next = || {
            std::thread::scope(|scope| {
                scope
                    .spawn(|| state_of(name, schema, mischief))
                    .join()
                    .unwrap()
            })
        };
        let state = if database(&race).await == name {
            state(&race, mischief).await
        } else {
            next()
        };
        found.replace(state);
    });
    found.take()
}

/// `RACE_TEST_PROGRAMS` asks for more schemas.
pub fn check(mischief: &Mischief) {
    let shaped = shaped_writes(mischief);
    let shaped: Vec<&str> = shaped.iter().map(String::as_str).collect();
    for seed in 0..std::env::var("RACE_TEST_PROGRAMS").map_or(3, |count| count.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        // No other process may come between the deeds and the look at what they left.
        let schema = format!(
            "-- {}\n{}",
            std::process::id(),
            schema(&mut random, mischief)
        );
        let (fresh, used) = (RefCell::new(String::new()), RefCell::new(String::new()));
        empty().run(async |race| {
            run(race.pool(), &schema).await;
            *fresh.borrow_mut() = state(&race, mischief).await;
        });
        for round in 0..5 {
            let mut deed = || {
                let pool = match random.u8(..4) {
                    0 => mischief.deeds,
                    1 => WRITES,
                    _ => &shaped,
                };
                random
                    .choice(pool)
                    .unwrap()
                    .replace('#', &random.usize(..TABLES).to_string())
            };
            let deeds = [deed(), deed(), deed()];
            if round == 0 {
                used.replace(commit_and_be_killed(&schema, &deeds));
            } else {
                empty().schema(&schema).run(async |race| {
                    used.replace(database(&race).await);
                    commit(&race, &deeds).await;
                });
            }
            let (state, fresh) = (state_of(&used.take(), &schema, mischief), fresh.borrow());
            let difference = fresh.lines().zip(state.lines()).find(|(a, b)| a != b);
            assert!(
                *fresh == state,
                "seed {seed}, round {round}, after {deeds:?}: {difference:?}"
            );
        }
    }
}

#[test]
fn every_deed_is_undone() {
    let (first, runs) = (RefCell::new(None), Cell::new(0));
    let mut random = fastrand::Rng::with_seed(1);
    let test = Test::<Db>::new("deeds")
        .schema(schema(&mut random, &reset::MISCHIEF))
        .timeout(Duration::from_secs(60));
    let deeds = reset::MISCHIEF.deeds;
    test.stress(deeds.len() as u64 + 1).run(async |race| {
        let mut seen = String::new();
        for sql in reset::MISCHIEF.probes {
            seen += &rows(race.pool(), sql).await;
        }
        let run = runs.replace(runs.get() + 1);
        assert_eq!(
            *first.borrow_mut().get_or_insert(seen.clone()),
            seen,
            "after {}",
            deeds[run.max(1) - 1]
        );
        if let Some(deed) = deeds.get(run) {
            super::run(race.pool(), &deed.replace('#', "3")).await;
        }
    });
}

/// Each write is alone in its run, so that no other can make up for a counter that missed it.
#[test]
fn every_shape_of_write_is_undone() {
    let writes = shaped_writes(&reset::MISCHIEF);
    let look = "SELECT id, n FROM t0 ORDER BY id";
    for index in ["", "CREATE INDEX by_n ON t0 (n);"] {
        let schema = format!(
            "{PICKS} CREATE TABLE t0 (id serial, n int, PRIMARY KEY (id)); {index} {};
             INSERT INTO t0 (n) VALUES (4), (1), (2)",
            VIEW.replace('#', "0")
        );
        // On MySQL, `serial` brings a second index with it.
        let schema = if ENGINE == "mysql" {
            schema.replace("serial", "int AUTO_INCREMENT")
        } else {
            schema
        };
        let first = RefCell::new(None);
        let runs = Cell::new(0_usize);
        unused(&schema)
            .timeout(Duration::from_secs(60))
            .stress(writes.len() as u64 + 1)
            .run(async |race| {
                let seen = rows(race.pool(), look).await;
                let number = runs.replace(runs.get() + 1);
                let previous = &writes[number.saturating_sub(1)];
                assert_eq!(
                    *first.borrow_mut().get_or_insert(seen.clone()),
                    seen,
                    "after {previous}"
                );
                if let Some(write) = writes.get(number) {
                    run(race.pool(), &write.replace('#', "0")).await;
                    assert_ne!(
                        rows(race.pool(), look).await,
                        seen,
                        "{write} changed nothing"
                    );
                }
            });
    }
}

/// `RACE_CHECK_RESETS`, which is set for a process of its own.
mod checked {
    use super::*;

    #[test]
    #[ignore = "another test runs it, with resets checked"]
    fn child() {
        let [schema, deeds] = ["SCHEMA", "DEEDS"].map(|name| std::env::var(name).unwrap());
        let runs = std::env::var("RUNS").unwrap().parse().unwrap();
        empty()
            .schema(schema)
            .stress(runs)
            .run(async |race| _ = run(race.pool(), &deeds).await);
    }

    /// Gives what the process said if it failed.
    fn with_checks(schema: &str, deeds: &str, runs: u64) -> Result<(), String> {
        let mut child = child_test(module_path!());
        child
            .env("RACE_CHECK_RESETS", "1")
            .env("SCHEMA", schema)
            .env("DEEDS", deeds)
            .env("RUNS", runs.to_string());
        let output = child.output().unwrap();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }

    #[test]
    fn a_missed_write_fails_one_test_and_names_its_table() {
        let schema = format!(
            "-- {}\n{BANK}; CREATE TABLE orders (id serial, n int)",
            fastrand::u64(..)
        );
        for (write, table) in [
            ("UPDATE accounts SET balance = 0 WHERE id = 2", "accounts"),
            ("DELETE FROM accounts", "accounts"),
            ("INSERT INTO log VALUES (NULL)", "log"),
            (
                "INSERT INTO orders (n) VALUES (1); DELETE FROM orders",
                "orders",
            ),
        ] {
            assert_eq!(with_checks(&schema, write, 2), Ok(()));
            // Nothing hides a write from MariaDB's reset.
            if ENGINE == "mysql" && is_mariadb() {
                continue;
            }
            let said = with_checks(&schema, &reset::MISCHIEF.uncounted.replace("{}", write), 2)
                .expect_err(write);
            assert!(
                said.contains("RACE_CHECK_RESETS: the reset missed a write"),
                "{said}"
            );
            assert!(
                said.contains(table) && said.contains("is not as it was in the new database"),
                "{said}"
            );
        }
        assert_eq!(with_checks(&schema, "SELECT 1", 1), Ok(()));
    }
}

#[test]
fn a_schema_change_is_not_forgotten_when_the_lease_changes_hands() {
    let test = || bank().schema("-- changes hands");
    let create = async |race: Race<Db>| _ = run(race.pool(), "CREATE TABLE more (n int)").await;
    test().run(create);
    // A process keeps only a few leases that it is not using.
    (0..8).for_each(|n| {
        bank()
            .schema(format!("-- in between {n}"))
            .run(async |_| ())
    });
    test().run(create);
}

#[test]
fn rows_keep_their_order_over_hundreds_of_resets() {
    let jobs = unused("CREATE TABLE jobs (n int); INSERT INTO jobs VALUES (3), (1), (2)");
    let work = "UPDATE jobs SET n = 4 WHERE n = 3; INSERT INTO jobs VALUES (5); UPDATE jobs SET n \
         = 6 WHERE n = 1";
    leaves_no_trace(
        jobs,
        200,
        &format!("{work}; SELECT n FROM jobs"),
        "SELECT 1",
    );
}

/// Requires `look` to give the same rows in each of `runs` runs, all of which end with `deed`.
#[track_caller]
pub fn leaves_no_trace(test: Test<Db>, runs: u64, look: &str, deed: &str) {
    let first = RefCell::new(None);
    test.timeout(Duration::from_secs(60))
        .stress(runs)
        .run(async |race| {
            let seen = rows(race.pool(), look).await;
            assert_eq!(*first.borrow_mut().get_or_insert(seen.clone()), seen);
            run(race.pool(), deed).await;
        });
}

/// A database that no earlier process has used, so that its first run is on a new one.
pub fn unused(schema: &str) -> Test<Db> {
    Test::new("unused").schema(format!("-- {}\n{schema}", fastrand::u64(..)))
}
