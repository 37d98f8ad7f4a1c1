//! Reduction loses no outcome of the search without it, and skips much.

use std::cell::RefCell;
use std::collections::BTreeSet;

use race_runtime::Explore;

use super::super::reduction::{BEGINS, DEADLOCK, EXTRAS, LOCK, SCHEMA, STATEMENTS, UNLOCK};
use super::corpus::first_value;
use super::*;

/// On a table whose rows are told apart by their keys. Rows 2 to 4 are missing at first.
const BY_KEY: &[&str] = &[
    "SELECT n FROM keyed WHERE id = 1",
    "SELECT n FROM keyed WHERE id = 3",
    "SELECT sum(n) FROM keyed",
    "SELECT n FROM keyed WHERE id = 5 FOR UPDATE",
    "SELECT n FROM keyed WHERE id = 2 FOR UPDATE",
    "SELECT count(*) FROM keyed WHERE id = 4 FOR UPDATE SKIP LOCKED",
    "SELECT n FROM keyed WHERE id = 1 FOR UPDATE NOWAIT",
    "UPDATE keyed SET n = n * 3 + # WHERE id = 1",
    "UPDATE keyed SET n = n * 3 + # WHERE id = 3",
    "UPDATE keyed SET n = n * 3 + # WHERE id = 5",
    "UPDATE keyed SET id = 3 WHERE id = 5",
    "INSERT INTO keyed VALUES (3, #)",
    "INSERT INTO keyed (n, id) VALUES (#, 2)",
    "DELETE FROM keyed WHERE id = 1",
];

/// These wait for one lock, or get in the way of one that does.
const QUEUES: &[&str] = &[
    "SELECT n FROM keyed WHERE id = 1 FOR UPDATE",
    "UPDATE keyed SET n = n * 3 + # WHERE id = 1",
    "UPDATE keyed SET n = n * 3 + # WHERE id = 1",
    "UPDATE keyed SET n = # WHERE id = 1 AND n = 0",
    "UPDATE keyed SET n = n * 3 + # WHERE id = 5",
    "SELECT n FROM keyed WHERE id = 1",
    "SELECT n FROM keyed WHERE id = 1 FOR SHARE",
    "DELETE FROM keyed WHERE id = 1",
    "INSERT INTO keyed VALUES (1, #)",
    "SELECT n FROM other FOR UPDATE",
    "UPDATE other SET n = n * 3 + #",
    "INSERT INTO other VALUES (2, #)",
    "UPDATE named SET n = n * 3 + # WHERE id = 'ann'",
    "UPDATE named SET n = n * 3 + # WHERE id = 'ANN'",
    "SELECT n FROM named WHERE id = 'ann '",
];

/// A row has two names: its team and seat, and its mail.
const BY_TWO_KEYS: &[&str] = &[
    "SELECT n FROM seated WHERE team = 1 AND id = 1",
    "SELECT n FROM seated WHERE team = 1 AND id = 3",
    "SELECT n FROM seated WHERE mail = 'ann'",
    "SELECT n FROM seated WHERE mail = 'cy'",
    "SELECT n FROM seated WHERE mail = 'ann' FOR UPDATE",
    "SELECT n FROM seated WHERE id = 1 AND team = 1 FOR UPDATE NOWAIT",
    "UPDATE seated SET n = n * 3 + # WHERE team = 1 AND id = 1",
    "UPDATE seated SET n = n * 3 + # WHERE team = 1 AND id = 2",
    "UPDATE seated SET n = n * 3 + # WHERE mail = 'ann'",
    "UPDATE seated SET n = n * 3 + # WHERE mail = 'bob'",
    "UPDATE seated SET mail = 'cy' WHERE team = 1 AND id = 2",
    "UPDATE seated SET id = 3 WHERE mail = 'bob'",
    "INSERT INTO seated VALUES (1, 3, 'cy', #)",
];

const NAMED: &str = "
    CREATE TABLE seated (team int, id int, mail varchar(9) UNIQUE, n int, PRIMARY KEY (team, id));
    INSERT INTO seated VALUES (1, 1, 'ann', 0), (1, 2, 'bob', 0);
    CREATE TABLE named (id varchar(9) PRIMARY KEY, n int);
    INSERT INTO named VALUES ('ann', 0), ('bob', 0)";

fn program(random: &mut fastrand::Rng, from: &[&str], actor: usize, longest: usize) -> Vec<String> {
    let length = random.usize(1..=longest);
    let statement = |_| {
        random
            .choice(from)
            .unwrap()
            .replace('#', &actor.to_string())
    };
    let mut body: Vec<_> = (0..length).map(statement).collect();
    let begin = match random.u8(..16) {
        0..=4 => return body,
        5 | 6 => BEGINS[0],
        7 => BEGINS[1],
        8 | 9 if longest > 1 => {
            body.insert(0, "SAVEPOINT s".into());
            body.insert(2, "ROLLBACK TO s".into());
            "BEGIN"
        }
        _ => "BEGIN",
    };
    let end = if random.u8(..6) == 0 {
        "ROLLBACK"
    } else {
        "COMMIT"
    };
    [vec![begin.into()], body, vec![end.into()]].concat()
}

async fn act(db: Pool, program: Vec<String>) -> Vec<Result<Option<String>, String>> {
    let mut connection = db.acquire().await.unwrap();
    let mut seen = Vec::new();
    for sql in program {
        let code = |error: sqlx::Error| error.into_database_error().unwrap().code().unwrap().into();
        seen.push(first_value(&mut *connection, &sql).await.map_err(code));
    }
    seen
}

async fn contents(db: &Pool) -> Option<String> {
    let of_table = |table: &str| match ENGINE {
        "postgres" => format!("(SELECT array_agg(t ORDER BY t)::text FROM {table} t)"),
        _ => format!("(SELECT GROUP_CONCAT(id, ':', n ORDER BY id, n) FROM {table})"),
    };
    let tables = [
        "parent", "child", "other", "keyed", "numbered", "named", "seated",
    ]
    .map(of_table);
    let sql = format!("SELECT concat_ws(' / ', {})", tables.join(", "));
    first_value(db, &sql).await.unwrap()
}

/// All that the actors can see and leave behind, whether the search was sure of having covered it,
/// and its runs.
pub fn outcomes(
    extra: &str,
    programs: &[Vec<String>],
    reduce: bool,
) -> (BTreeSet<String>, bool, u64) {
    let all = RefCell::new(BTreeSet::new());
    // A pool of one may keep its session locks.
    let test = bank()
        .schema(SCHEMA)
        .schema(NAMED)
        .schema(extra)
        .pool_size(1);
    let summary = test
        .explore(Explore::all().reduce(reduce))
        .try_run(async |race| {
            let tasks = programs.iter().cloned().enumerate().map(|(n, program)| {
                race.spawn(&n.to_string(), async move |db| act(db, program).await)
            });
            let seen = futures::future::join_all(tasks).await;
            let mut outcome = format!("{seen:?} {:?}", contents(race.pool()).await);
            // Which side of a deadlock dies is the server's choice.
            if outcome.contains(DEADLOCK) {
                outcome = "deadlock".into();
            }
            all.borrow_mut().insert(outcome);
        });
    let summary = summary.unwrap();
    (all.into_inner(), summary.is_exhaustive(), summary.runs())
}

/// `RACE_TEST_PROGRAMS` asks for a longer run, which has three actors too.
fn loses_no_outcome(statements: &[&str]) {
    let asked = std::env::var("RACE_TEST_PROGRAMS").map(|count| count.parse().unwrap());
    let count = asked.clone().unwrap_or(10);
    let mut compared = 0;
    let mut runs = [0, 0];
    for seed in 0..count {
        let mut random = fastrand::Rng::with_seed(seed);
        let (actors, longest) = if asked.is_ok() && seed % 50 == 49 {
            (3, 1)
        } else {
            (2, 2)
        };
        let extra = random.choice(EXTRAS).unwrap();
        let programs: Vec<_> = (1..=actors)
            .map(|actor| program(&mut random, statements, actor, longest))
            .collect();
        let [reduced, whole] = [true, false].map(|reduce| outcomes(extra, &programs, reduce));
        if reduced.1 && whole.1 {
            assert_eq!(reduced.0, whole.0, "seed {seed}: {extra}\n{programs:#?}");
            compared += 1;
            runs = [runs[0] + reduced.2, runs[1] + whole.2];
        }
    }
    println!("{compared} programs compared, in {runs:?} runs with reduction and without");
    assert!(compared >= count * 2 / 3 && runs[0] < runs[1]);
}

#[test]
fn it_loses_no_outcome_of_any_statements() {
    loses_no_outcome(STATEMENTS);
}

#[test]
fn it_loses_no_outcome_of_statements_by_key() {
    loses_no_outcome(BY_KEY);
}

#[test]
fn it_loses_no_outcome_of_statements_by_two_keys() {
    loses_no_outcome(BY_TWO_KEYS);
}

#[test]
fn rows_are_told_apart_by_any_unique_key() {
    let add = |seat| format!("UPDATE seated SET n = n + 1 WHERE team = 1 AND id = {seat}");
    let (_, _, runs) = outcomes("", &[vec![add(1); 4], vec![add(2); 4]], true);
    assert!(runs <= windows(2, 8) + 2, "{runs} runs");

    let read = "SELECT n FROM seated WHERE mail = 'ann'".to_owned();
    let (seen, ..) = outcomes("", &[vec![read; 2], vec![add(1); 2]], true);
    assert_eq!(seen.len(), 6);
}

#[test]
fn it_loses_no_outcome_of_statements_that_queue() {
    loses_no_outcome(QUEUES);
}

fn programs<const N: usize>(programs: [&[&str]; N]) -> [Vec<String>; N] {
    programs.map(|program| program.iter().map(ToString::to_string).collect())
}

/// The reader's snapshot comes between the two commits, and its second read after both.
#[test]
fn a_snapshot_conflicts_with_the_commits_of_tables_that_it_reads_later() {
    let begin = if ENGINE == "postgres" {
        BEGINS[0]
    } else {
        "BEGIN"
    };
    let programs = programs([
        &[
            begin,
            "SELECT n FROM other",
            "SELECT sum(n) FROM keyed",
            "COMMIT",
        ],
        &[
            "UPDATE keyed SET n = 1 WHERE id = 1",
            "UPDATE keyed SET n = 2 WHERE id = 5",
        ],
    ]);
    let [reduced, whole] = [true, false].map(|reduce| outcomes("", &programs, reduce));
    assert_eq!((reduced.0.len(), &reduced.0), (3, &whole.0));
    assert!(reduced.2 < whole.2);
}

/// Two orders of the tasks' ends, and two windows for each statement but the first.
#[test]
fn look_ups_in_autocommit_and_writes_of_other_rows_need_only_their_windows() {
    let request = |id: u8| {
        let look_ups = vec!["SELECT n FROM other".to_owned(); 6];
        let write = format!("UPDATE keyed SET n = 1 WHERE id = {id}");
        [look_ups, vec!["BEGIN".into(), write, "COMMIT".into()]].concat()
    };
    let (_, is_exhaustive, runs) = outcomes("", &[request(1), request(5)], true);
    assert_eq!((is_exhaustive, runs), (true, 2 + 2 * (8 + 9)));
}

#[test]
fn three_actors_that_only_read_need_only_their_windows() {
    let summary = explore::explore_all(bank(), true, 3, &[READ_1; 6]);
    assert!(summary.runs() <= 6 + 6 * 2 * 6, "{summary}");
}

/// The third actor's commit comes while the second waits for the first, and concerns neither.
#[test]
fn a_commit_beside_an_unrelated_wait_is_reduced() {
    let locker: &[&str] = &["BEGIN", "UPDATE keyed SET n = 1 WHERE id = 1", "COMMIT"];
    let bystander: &[&str] = &["BEGIN", "UPDATE other SET n = 1", "COMMIT"];
    let (_, is_exhaustive, runs) = outcomes("", &programs([locker, locker, bystander]), true);
    assert!(is_exhaustive && runs < 60, "{runs} runs");
}

#[test]
fn the_snapshot_of_a_chained_transaction_conflicts_too() {
    let begin = if ENGINE == "postgres" {
        BEGINS[0]
    } else {
        "BEGIN"
    };
    let first = "SELECT n FROM other";
    let programs = programs([
        &[
            begin,
            first,
            "COMMIT AND CHAIN",
            first,
            "SELECT sum(n) FROM keyed",
            "COMMIT",
        ],
        &[
            "UPDATE keyed SET n = 1 WHERE id = 1",
            "UPDATE keyed SET n = 2 WHERE id = 5",
        ],
    ]);
    let (seen, ..) = outcomes("", &programs, true);
    assert_eq!(seen.len(), 3);
}

#[test]
fn rows_that_are_stamped_with_the_time_are_written_in_every_order() {
    let schema =
        "CREATE TABLE feed (id int PRIMARY KEY, at timestamp(6) DEFAULT CURRENT_TIMESTAMP(6))";
    let seen = RefCell::new(BTreeSet::new());
    bank()
        .schema(schema)
        .explore(Explore::all())
        .run(async |race| {
            let [a, b] = [("a", [1, 2]), ("b", [3, 4])].map(|(name, ids)| {
                let inserts = ids.map(|id| format!("INSERT INTO feed (id) VALUES ({id})"));
                script(&race, name, &[&inserts[0], &inserts[1]])
            });
            tokio::try_join!(a, b).unwrap();
            let feed = sqlx::query_scalar::<_, i32>("SELECT id FROM feed ORDER BY at");
            let order = feed.fetch_all(race.pool()).await.unwrap();
            seen.borrow_mut().insert(order);
        });
    assert_eq!(seen.take().len(), 6);
}

fn windows(actors: u64, statements: u64) -> u64 {
    actors * (actors - 1) * (2 * statements - 1)
}

#[test]
fn a_wait_for_one_row_costs_no_more_than_being_sent_after_its_release() {
    for (table, condition) in [
        ("keyed", "WHERE id = 1"),
        ("named", "WHERE id = 'ann'"),
        ("other", ""),
    ] {
        let program = |actor: u8| {
            vec![
                "BEGIN".into(),
                format!("SELECT n FROM {table} {condition} FOR UPDATE"),
                format!("UPDATE {table} SET n = n * 4 + {actor} {condition}"),
                "COMMIT".into(),
            ]
        };
        let (seen, is_exhaustive, runs) = outcomes("", &[1, 2, 3].map(program), true);
        assert_eq!((seen.len(), is_exhaustive), (6, true), "{table}");
        assert!(runs <= 6 + windows(3, 4) + 12, "{runs} runs on {table}");
    }
}

#[test]
fn so_does_a_wait_for_an_advisory_lock_and_another_key_conflicts_with_nothing() {
    let runs = |keys: [&str; 3]| {
        let program = |key| {
            [LOCK, "SELECT n FROM other", UNLOCK]
                .map(|sql| sql.replace('#', key))
                .into()
        };
        outcomes("", &keys.map(program), true).2
    };
    for keys in [["1", "1", "1"], ["1", "2", "3"]] {
        let runs = runs(keys);
        assert!(runs <= 6 + windows(3, 3) + 12, "{runs} runs with {keys:?}");
    }
}

/// On PostgreSQL the waiter then finds no row, which it would if it had been sent later.
#[test]
fn a_wait_for_a_row_that_its_holder_replaces_is_not_reduced_away() {
    let programs = programs([
        &[
            "BEGIN",
            "SELECT n FROM keyed WHERE id = 1 FOR UPDATE",
            "DELETE FROM keyed WHERE id = 1",
            "INSERT INTO keyed VALUES (1, 7)",
            "COMMIT",
        ],
        &[
            "SELECT n FROM other",
            "UPDATE keyed SET n = n + 1 WHERE id = 1",
        ],
    ]);
    let [reduced, whole] = [true, false].map(|reduce| outcomes("", &programs, reduce).0);
    assert_eq!(reduced, whole);
}

#[test]
fn a_deadlock_of_two_waits_for_one_row_each_is_found() {
    let [one, five] = [1, 5].map(|id| format!("UPDATE keyed SET n = 1 WHERE id = {id}"));
    let programs = programs([
        &["BEGIN", &one, &five, "COMMIT"],
        &["BEGIN", &five, &one, "COMMIT"],
    ]);
    assert!(outcomes("", &programs, true).0.contains("deadlock"));
}

#[test]
fn a_failure_behind_a_wait_is_shown_with_its_fewest_preemptions() {
    let failure = bank().explore(Explore::default()).try_run(async |race| {
        let a = script(&race, "a", &["BEGIN", ADD_1, ADD_2, "COMMIT", READ_1]);
        let b = race.spawn("b", async |db| {
            let before = number(&db, READ_1).await;
            let locked = number(&db, LOCK_1).await;
            (before, locked)
        });
        assert_ne!(tokio::join!(a, b).1, (100, 101));
    });
    fails_saying(failure, &["with 1 preemption"]);
}

#[test]
fn look_ups_around_a_serializable_transaction_are_reduced() {
    let request = [
        vec!["SELECT n FROM other".to_owned(); 5],
        vec![
            BEGINS[1].into(),
            "SELECT n FROM keyed WHERE id = 1".into(),
            "COMMIT".into(),
        ],
    ];
    let (_, is_exhaustive, runs) = outcomes("", &[request.concat(), request.concat()], true);
    assert!(is_exhaustive && runs <= windows(2, 8) + 10, "{runs} runs");
}

#[test]
fn a_trigger_conflicts_only_with_the_tables_that_it_reaches() {
    let writer = ["INSERT INTO inbox VALUES (1)"; 3];
    let programs = programs([&writer, &["SELECT n FROM keyed WHERE id = 1"; 6]]);
    let (_, is_exhaustive, runs) = outcomes(EXTRAS[0], &programs, true);
    assert!(is_exhaustive && runs <= windows(2, 6) + 2, "{runs} runs");
}

#[test]
fn the_children_of_one_parent_are_inserted_in_any_order() {
    let schema = "CREATE TABLE kid (id int PRIMARY KEY, owner int, FOREIGN KEY (owner) REFERENCES parent (id))";
    let inserts = |ids: [u8; 4]| {
        ids.map(|id| format!("INSERT INTO kid VALUES ({id}, 1)"))
            .into()
    };
    let (_, _, runs) = outcomes(
        schema,
        &[inserts([1, 2, 3, 4]), inserts([5, 6, 7, 8])],
        true,
    );
    assert!(runs <= windows(2, 8) + 2, "{runs} runs");
}

#[test]
fn the_reads_of_one_join_go_in_any_order() {
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let page = race.spawn("page", async |db| {
            let reads = (0..6).map(|_| number(&db, "SELECT count(*) FROM log"));
            futures::future::join_all(reads).await;
            number(&db, READ_1).await
        });
        script(&race, "writer", &[ADD_1]).await.unwrap();
        let balance = page.await;
        race.sometimes("before", balance == 100);
        race.sometimes("after", balance == 101);
    });
    assert!(summary.unwrap().runs() < 200);
}

/// It takes two preemptions, so no window shows it.
#[test]
fn two_requests_of_one_server_still_meet_in_every_order() {
    let seen = RefCell::new(BTreeSet::new());
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let server = race.actor("server");
        let reader =
            server.spawn(async |db| [number(&db, READ_1).await, number(&db, READ_1).await]);
        let writer = server.spawn(async |db| run(&db, ADD_1).await + run(&db, ADD_1).await);
        let (read, _) = tokio::join!(reader, writer);
        seen.borrow_mut().insert(read);
    });
    assert!(summary.unwrap().is_exhaustive());
    assert_eq!(seen.take().len(), 6);
}

#[test]
fn a_stub_call_conflicts_only_with_calls_of_that_stub() {
    let seen = RefCell::new(BTreeSet::new());
    let summary = bank().explore(Explore::all()).try_run(async |race| {
        let mail: Stub<char, ()> = race.inject("mail").await;
        let sent = std::sync::Arc::new(std::sync::Mutex::new(String::new()));
        let log = sent.clone();
        mail.answer_with(move |name| {
            log.lock().unwrap().push(name);
            std::future::ready(())
        });
        let [a, b] = ['a', 'b'].map(|name| {
            let mail = mail.clone();
            race.spawn(&name.to_string(), async move |db| {
                for _ in 0..2 {
                    mail.call(name).await;
                    number(&db, READ_1).await;
                    number(&db, READ_1).await;
                }
            })
        });
        tokio::join!(a, b);
        seen.borrow_mut().insert(sent.lock().unwrap().clone());
    });
    let runs = summary.unwrap().runs();
    assert_eq!(seen.take().len(), 6);
    assert!(runs <= windows(2, 6) + 12, "{runs} runs");
}
