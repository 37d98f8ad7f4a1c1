//! What a report says: values, sources, the sentence, folds, advice, and its JSON.

use race_runtime::{Explore, Failure, Summary};
use serde_json::{Value, json};

use super::*;

/// The JSON of a test that must fail.
pub fn facts(verdict: &Result<Summary, Failure>) -> Value {
    let page = verdict.as_ref().unwrap_err().report_path().unwrap();
    serde_json::from_slice(&std::fs::read(page.with_extension("json")).unwrap()).unwrap()
}

/// The sources of the steps whose text starts so.
pub fn sources(facts: &Value, start: &str) -> Vec<Value> {
    let steps = facts["timeline"]["steps"].as_array().unwrap().iter();
    let own = steps.filter(|step| step["text"].as_str().unwrap().starts_with(start));
    own.map(|step| step["source"].clone()).collect()
}

/// Has each actor send its statement in turn, on one connection, and then fails.
fn play(order: &[(&str, &str)]) -> Result<Summary, Failure> {
    let test = bank().schema("CREATE TABLE seats (id int)").pool_size(1);
    test.try_run(async |race| {
        let actors = ["a", "b"].map(|name| race.actor(name));
        for (name, sql) in order {
            run(actors[usize::from(*name == "b")].pool(), sql).await;
        }
        Err("the end")
    })
}

#[test]
fn a_lost_update_has_its_values_its_sentence_its_marks_and_its_rows() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let [a, b] = ["alice", "bob"]
            .map(|name| race.spawn(name, async |db| withdraw(&db, READ_1, 30).await));
        tokio::try_join!(a, b).unwrap();
        assert_eq!(number(race.pool(), READ_1).await, 40);
    });
    let facts = facts(&verdict);
    assert_eq!(facts["anomaly"]["steps"], json!([2, 5, 8]));
    assert_eq!(
        facts["changed_rows"][0]["rows"],
        json!([{ "before": ["1", "100"], "after": ["1", "70"] }])
    );
    let sentence =
        "`alice` read accounts at 2 and wrote it at 8; `bob` changed it in between, at 5.";
    fails_saying(
        verdict,
        &[sentence, "* 2 SELECT balance FROM", "[70] → 1 row", "→ 100"],
    );
}

#[test]
fn a_check_and_an_insert() {
    let (check, insert) = (
        "SELECT count(*) FROM seats WHERE id = 7",
        "INSERT INTO seats (id) VALUES (7)",
    );
    let order = [("a", check), ("b", check), ("b", insert), ("a", insert)];
    let sentence =
        "`a` checked seats at 1 and inserted into it at 4; `b` inserted into it in between, at 3.";
    fails_saying(play(&order), &[sentence]);
}

#[test]
fn an_upsert_of_a_row_that_was_not_there_is_an_insert() {
    let check = "SELECT EXISTS (SELECT 1 FROM accounts WHERE id = 7)";
    let upsert = |balance| {
        let on = match ENGINE {
            "mysql" => "DUPLICATE KEY UPDATE",
            _ => "CONFLICT (id) DO UPDATE SET",
        };
        format!("INSERT INTO accounts (id, balance) VALUES (7, 0) ON {on} balance = {balance}")
    };
    let order = [("a", check), ("b", &upsert(1)), ("a", &upsert(2))];
    fails_saying(play(&order), &["check, then insert: `a` checked accounts"]);
}

#[test]
fn a_write_skew() {
    let total = "SELECT sum(balance) FROM accounts";
    let order = [("a", total), ("b", total), ("a", ADD_1), ("b", ADD_2)];
    let sentence = "write skew: `a` read accounts at 1 and wrote accounts at 3; `b` read accounts at 2 \
                    and wrote accounts at 4. Neither saw the other's write.";
    fails_saying(play(&order), &[sentence]);
}

#[test]
fn a_write_that_commits_after_the_read_is_in_between_too() {
    let order = [
        ("b", "BEGIN"),
        ("b", ADD_1),
        ("a", READ_1),
        ("b", "COMMIT"),
        ("a", ADD_1),
    ];
    fails_saying(
        play(&order),
        &["`b` changed it at 2, but committed only after that read, at 4."],
    );
}

#[test]
fn no_sentence_is_guessed() {
    let none = "UPDATE accounts SET balance = 0 WHERE id = 1 AND balance < 0";
    let unknown = "UPDATE accounts SET balance = 0 WHERE id + 0 = 2";
    let retry = |from| {
        format!("UPDATE accounts SET balance = balance + 1 WHERE id = 1 AND balance = {from}")
    };
    let (first, second) = (retry(100), retry(101));
    let last =
        "UPDATE accounts SET balance = 0 WHERE balance = 101 AND id IN (SELECT max(id) FROM seats)";
    let orders: [&[_]; 9] = [
        &[
            ("a", "INSERT INTO seats VALUES (2)"),
            ("a", "UPDATE accounts SET balance = 101"),
            ("a", "SELECT id FROM accounts WHERE balance = 101"),
            (
                "b",
                "UPDATE accounts SET balance = 0 WHERE balance = 101 AND id = 1",
            ),
            ("a", last),
        ],
        &[
            ("a", READ_1),
            ("b", READ_1),
            ("b", &first),
            ("a", &first),
            ("a", READ_1),
            ("a", &second),
        ],
        &[("a", READ_1), ("a", ADD_1), ("b", READ_1), ("b", ADD_1)],
        &[("a", READ_1), ("b", ADD_2), ("a", ADD_1)],
        &[("a", READ_1), ("b", none), ("a", ADD_1)],
        &[("a", READ_1), ("b", unknown), ("a", ADD_1)],
        &[("a", READ_1), ("b", ADD_1), ("a", READ_1), ("a", ADD_1)],
        &[
            ("a", READ_1),
            ("b", "BEGIN"),
            ("b", ADD_1),
            ("b", "ROLLBACK"),
            ("a", ADD_1),
        ],
        &[
            ("a", "SELECT count(*) FROM seats WHERE id = 1"),
            ("b", "INSERT INTO seats (id) VALUES (2)"),
            ("a", "INSERT INTO seats (id) VALUES (1)"),
        ],
    ];
    for order in orders {
        assert_eq!(facts(&play(order))["anomaly"], Value::Null, "{order:?}");
    }
}

#[test]
fn a_deadlock_has_what_each_side_held_and_wanted() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let a = script(&race, "a", &["BEGIN", ADD_1, ADD_2, "COMMIT"]);
        let b = script(&race, "b", &["BEGIN", LOCK_2, LOCK_1, "COMMIT"]);
        tokio::try_join!(a, b).map(drop)
    });
    let sides = [
        "`a` held accounts (id = 1) from 2 and wanted accounts (id = 2) at",
        "`b` held accounts (id = 2) from 4 and wanted accounts (id = 1) at",
        "The server aborted",
    ];
    fails_saying(verdict, &sides);
}

#[test]
fn values_are_the_same_in_text_and_in_binary() {
    let schema = "
        CREATE TABLE kinds (a smallint, b bigint, c decimal(6, 2), d double precision, e varchar(9), f date, g time(3), h int);
        INSERT INTO kinds VALUES (-1, 5000000000, 12.50, 0.25, 'żó', '2024-02-29', '01:02:03.5', NULL);
        INSERT INTO kinds (a) VALUES (2)";
    const ALL: &str = "SELECT * FROM kinds ORDER BY a";
    let verdict = bank().schema(schema).try_run(async |race| {
        sqlx::query(ALL).execute(race.pool()).await.unwrap();
        run(race.pool(), ALL).await;
        Err("the end")
    });
    let report = report(verdict).replace('\'', "").replace(".500", ".5");
    let report = Vec::from_iter(report.split_whitespace()).join(" ");
    let row = "→ (-1, 5000000000, 12.50, 0.25, żó, 2024-02-29, 01:02:03.5, NULL), first of 2 rows";
    assert_eq!(report.matches(row).count(), 2, "{report}");
}

#[test]
fn parameters_and_results_survive_any_number_of_actors_at_any_width() {
    let sql = format!(
        "SELECT {PARAM} + balance {} FROM accounts WHERE id = 1",
        ", id".repeat(2)
    );
    for actors in [2, 3, 6] {
        let failure = bank().try_run(async |race| {
            for n in 0..actors {
                let query = sqlx::query(AssertSqlSafe(sql.clone())).bind(7000_i64 + n);
                race.spawn(&format!("actor {n}"), async |db| {
                    query.execute(&db).await.is_ok()
                })
                .await;
            }
            Err("the end")
        });
        let failure = failure.unwrap_err();
        for columns in [60, 80, 120, 300] {
            let report = format!("{failure:columns$}");
            let mut lines = report.lines().filter(|line| !line.starts_with("The whole"));
            assert!(
                lines.all(|line| line.chars().count() <= columns),
                "{report}"
            );
            let has_values =
                |n| report.contains(&format!("[700{n}]")) && report.contains(&format!("(710{n},"));
            assert!((0..actors).all(has_values), "{report}");
        }
    }
}

const FIRST_LINE: u32 = line!() + 2;
async fn three_lines(db: Pool) -> sqlx::Result<()> {
    let mut tx = db.begin().await?;
    sqlx::query(LOCK_1).execute(&mut *tx).await?;
    tx.commit().await?;
    sqlx::query(ADD_2).execute(&mut *db.begin().await?).await?;
    sqlx::query(READ_1).execute(&db).await.map(drop)
}

fn nth_line(n: u32) -> Value {
    json!(format!("{}:{}", file!(), FIRST_LINE + n))
}

#[test]
fn each_statement_has_the_line_that_sent_it() {
    for test in [bank(), bank().stress(2), bank().explore(Explore::default())] {
        let facts = facts(&test.pool_size(1).try_run(async |race| {
            race.spawn("a", three_lines).await.unwrap();
            Err("the end")
        }));
        assert_eq!(sources(&facts, "BEGIN"), [nth_line(0), nth_line(3)]);
        assert_eq!(sources(&facts, "SELECT"), [nth_line(1), nth_line(4)]);
        assert_eq!(sources(&facts, "COMMIT"), [nth_line(2)]);
        assert_eq!(sources(&facts, "ROLLBACK"), [Value::Null]);
    }
}

#[test]
fn so_has_each_of_a_task_that_computes_in_between() {
    let facts = facts(&bank().try_run(async |race| {
        let actor = race.actor("a");
        // With a URL out, another thread serves the clients while this one is away.
        actor.url();
        let task = actor.spawn(async |db| {
            let mut connection = db.acquire().await.unwrap();
            for _ in 0..20 {
                let start = std::time::Instant::now();
                while start.elapsed().as_millis() < 10 {}
                connection.execute(READ_1).await.unwrap();
            }
        });
        task.await;
        Err("the end")
    }));
    let sources = sources(&facts, "SELECT");
    assert_eq!(sources.iter().filter(|own| own.is_string()).count(), 20);
}

#[test]
fn finding_lines_does_not_time_out_a_task_that_spins_on_a_client() {
    let test = bank().timeout(std::time::Duration::from_secs(30));
    let verdict = test.try_run(async |race| {
        let actor = race.actor("a");
        let url = actor.url();
        let task = actor.spawn(async move |db| {
            for _ in 0..20 {
                let url = url.clone();
                let client = std::thread::spawn(move || {
                    let runtime = tokio::runtime::Runtime::new().unwrap();
                    runtime
                        .block_on(async { run(&Pool::connect(&url).await.unwrap(), ADD_1).await })
                });
                while !client.is_finished() {}
                run(&db, READ_1).await;
            }
        });
        task.await;
        assert_eq!(number(race.pool(), READ_1).await, 120);
    });
    verdict.unwrap();
}

#[test]
fn so_has_one_of_a_spawned_task() {
    let facts = facts(&bank().stress(1).try_run(async |race| {
        let server = race.spawn("a", async |db| tokio::spawn(three_lines(db)).await);
        server.await.unwrap().unwrap();
        Err("the end")
    }));
    assert_eq!(sources(&facts, "SELECT"), [nth_line(1), nth_line(4)]);
}

#[test]
fn set_up_and_what_touches_nothing_shared_are_folded() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        for n in 0..4 {
            run(race.pool(), &format!("INSERT INTO log VALUES ({n})")).await;
        }
        let [a, b] = ["a", "b"].map(|name| {
            race.spawn(name, async |db| {
                for _ in 0..20 {
                    number(&db, "SELECT count(*) FROM log").await;
                }
                withdraw(&db, READ_1, 70).await.unwrap()
            })
        });
        assert_ne!(a.await, b.await);
    });
    let report = report(verdict);
    assert!(report.contains("⋮ 4 statements of set-up"), "{report}");
    assert_eq!(
        report.matches("⋮ 20 statements on nothing").count(),
        2,
        "{report}"
    );
    assert!(
        !report.contains("log") && report.contains("lost update"),
        "{report}"
    );
}

#[test]
fn a_wait_that_is_expected_of_skip_locked_points_to_settled() {
    let verdict = bank().try_run(async |race| {
        let holder = race.hold("holder", LOCK_1).await;
        let worker = script(
            &race,
            "worker",
            &["SELECT id FROM accounts FOR UPDATE SKIP LOCKED"],
        );
        race.observer().blocked(&worker).by(&holder).await;
    });
    fails_saying(verdict, &["`worker` uses SKIP LOCKED", "observer.settled"]);
}

#[test]
fn linearizable_has_the_nearest_serial_order() {
    let facts = facts(&bank().linearizable().try_run(async |race| {
        for name in ["a", "b"] {
            race.spawn(name, async |db| withdraw(&db, READ_1, 30).await);
        }
    }));
    let steps = facts["nearest_serial_order"]["steps"].as_array().unwrap();
    let read = steps
        .iter()
        .filter_map(|step| step["result"]["first_row"][0]["value"].as_str());
    assert_eq!(Vec::from_iter(read), ["100", "70"]);
    assert_eq!(
        facts["changed_rows"][0]["rows"][0]["after"],
        json!(["1", "70"])
    );
}

#[test]
fn no_password_appears() {
    let password = std::cell::Cell::new(String::new());
    let failure = bank().try_run(async |race| {
        let url = race.url();
        password.set(url.split([':', '@']).nth(2).unwrap().into());
        race.spawn("a", async |db| format!("{:?}", db.connect_options()))
            .await;
        let _ = race
            .pool()
            .execute("ALTER USER nobody_at_all PASSWORD 'hunter2' x")
            .await;
        Err(url)
    });
    let failure = failure.unwrap_err();
    let page = failure.report_path().unwrap();
    let read = |kind| std::fs::read_to_string(page.with_extension(kind)).unwrap();
    let password = password.take();
    for text in [failure.to_string(), read("html"), read("json")] {
        assert!(text.contains(":***@"), "{text}");
        assert!(
            !text.contains(&password) && !text.contains("hunter2"),
            "{text}"
        );
    }
}

#[test]
fn a_test_that_should_fail_writes_nothing() {
    let failure = bank().should_fail("another").try_run(async |_| Err("this"));
    assert_eq!(failure.unwrap_err().report_path(), None);
}
