//! `linearizable` finds races with no assertion, and raises no alarm on what differs anyway.

use std::time::SystemTime;

use race_runtime::{Explore, Failure, Summary, Test};

use super::corpus::first_value;
use super::*;

fn pick(postgres: &'static str, mysql: &'static str) -> &'static str {
    if ENGINE == "postgres" {
        postgres
    } else {
        mysql
    }
}

fn withdrawals(test: Test<Db>, read: &'static str) -> Result<Summary, Failure> {
    test.linearizable().try_run(async |race| {
        for name in ["alice", "bob"] {
            race.spawn(name, async move |db| withdraw(&db, read, 30).await);
        }
    })
}

#[test]
fn a_lost_update_is_shown_beside_the_nearest_serial_order_and_replays() {
    let failure = withdrawals(bank(), READ_1).unwrap_err();
    assert_report!("not_linearizable", failure.to_string());
    let again = withdrawals(bank().replay(failure.replay().unwrap()), READ_1).unwrap_err();
    assert_eq!((again.runs(), again.message()), (1, failure.message()));
}

#[test]
fn its_fix_passes_and_needs_its_guard() {
    let summary = withdrawals(bank().guard("FOR UPDATE"), LOCK_1).unwrap();
    assert!(summary.to_string().contains("It fails without each guard"));
}

#[test]
fn what_is_ignored_may_differ_and_an_unknown_name_is_an_error() {
    withdrawals(bank().ignore("accounts"), READ_1).unwrap();
    withdrawals(bank().ignore("log").ignore("accounts.balance"), READ_1).unwrap();
    fails_saying(
        withdrawals(bank().ignore("log.n"), READ_1),
        &["balance is 70, not 40"],
    );
    for name in ["account", "accounts.total", "x'); DROP TABLE log; --"] {
        fails_saying(
            withdrawals(bank().ignore(name), LOCK_1),
            &[name, "no table or column"],
        );
    }
    fails_saying(
        bank().ignore("log").try_run(async |_| {}),
        &["no effect without `linearizable`"],
    );
}

#[test]
fn a_result_alone_can_show_the_race() {
    let verdict = bank().linearizable().try_run(async |race| {
        script(&race, "payer", &["BEGIN", ADD_1, ADD_2, "COMMIT"]);
        race.spawn("audit", async |db| {
            number(&db, READ_1).await
                - number(&db, "SELECT balance FROM accounts WHERE id = 2").await
        });
    });
    fails_saying(verdict, &["`audit` returned -1, not 0"]);
}

/// The rows are the same in any order.
async fn welcome(db: Pool, mail: impl AsyncFn(i64)) {
    let balance = number(&db, READ_1).await;
    run(&db, ADD_1).await;
    mail(balance).await;
}

#[test]
fn so_can_what_a_stub_is_asked() {
    let verdict = bank().linearizable().try_run(async |race| {
        let mail: Stub<i64, ()> = race.inject("mail").await;
        mail.answer_with(async |_| {});
        for name in ["a", "b"] {
            let mail = mail.clone();
            race.spawn(name, async |db| {
                welcome(db, async move |own| mail.call(own).await).await
            });
        }
    });
    fails_saying(verdict, &["`mail` was called with 100, not 101"]);
}

#[test]
fn requests_that_are_not_debug_are_counted() {
    struct Letter;
    let verdict = bank().linearizable().try_run(async |race| {
        let mail: Stub<Letter, ()> = race.inject("mail").await;
        mail.answer_with(async |_| {});
        for name in ["a", "b"] {
            let mail = mail.clone();
            let if_first = async move |balance| {
                if balance == 100 {
                    mail.call(Letter).await;
                }
            };
            race.spawn(name, async |db| welcome(db, if_first).await);
        }
    });
    fails_saying(verdict, &["`mail` got one more call"]);
}

#[derive(Clone, Copy)]
enum Keys {
    Counted,
    FromServer,
    FromApplication,
}

/// Orders and their lines, with no foreign key to say what refers to what.
fn shop(keys: Keys) -> String {
    let (key, reference) = match keys {
        Keys::Counted => (
            pick(
                "bigint GENERATED ALWAYS AS IDENTITY",
                "bigint AUTO_INCREMENT",
            ),
            "bigint",
        ),
        Keys::FromServer => (
            pick(
                "uuid DEFAULT gen_random_uuid()",
                "char(36) DEFAULT (UUID())",
            ),
            pick("uuid", "char(36)"),
        ),
        Keys::FromApplication => ("varchar(40)", "varchar(40)"),
    };
    let serial = pick("serial", "int AUTO_INCREMENT");
    format!(
        "CREATE TABLE orders (id {key} PRIMARY KEY, buyer varchar(9), at timestamp(6) DEFAULT CURRENT_TIMESTAMP(6),
                              second timestamp(0) DEFAULT CURRENT_TIMESTAMP(0));
         CREATE TABLE items (id {serial} PRIMARY KEY, parent {reference}, amount int, note json)"
    )
}

/// `parent` finds the order that the items are for.
async fn order(db: Pool, keys: Keys, buyer: &str, parent: &str) -> (String, SystemTime, u32) {
    let (column, value) = match keys {
        Keys::FromApplication => (", id", format!(", '{:032x}'", fastrand::u128(..))),
        _ => ("", String::new()),
    };
    run(
        &db,
        &format!("INSERT INTO orders (buyer{column}) VALUES ('{buyer}'{value})"),
    )
    .await;
    let id = first_value(&db, &parent.replace('#', buyer))
        .await
        .unwrap()
        .unwrap();
    let reference = match keys {
        Keys::Counted => id.clone(),
        _ => format!("'{id}'"),
    };
    let sent = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    let note =
        format!(r#"{{"order": "{id}", "path": "/orders/{id}", "sent": {sent}, "count": 1}}"#);
    let amount = buyer.len();
    for _ in 0..2 {
        run(
            &db,
            &format!(
                "INSERT INTO items (parent, amount, note) VALUES ({reference}, {amount}, '{note}')"
            ),
        )
        .await;
    }
    let own = format!("SELECT id FROM orders WHERE buyer = '{buyer}'");
    (
        first_value(&db, &own).await.unwrap().unwrap(),
        SystemTime::now(),
        fastrand::u32(..50),
    )
}

fn orders(keys: Keys, parent: &'static str) -> Result<Summary, Failure> {
    bank()
        .schema(shop(keys))
        .explore(Explore::default().schedules(1))
        .linearizable()
        .try_run(async |race| {
            for buyer in ["a", "bo"] {
                race.spawn(buyer, async move |db| order(db, keys, buyer, parent).await);
            }
        })
}

fn raises_no_alarm_but_catches_a_wrong_parent(keys: Keys) {
    orders(keys, "SELECT id FROM orders WHERE buyer = '#'").unwrap();
    let latest = orders(keys, "SELECT id FROM orders ORDER BY at DESC LIMIT 1");
    fails_saying(latest, &["no serial order", "`items`", "parent"]);
}

#[test]
fn counted_ids_are_compared_by_what_they_refer_to() {
    raises_no_alarm_but_catches_a_wrong_parent(Keys::Counted);
}

#[test]
fn so_are_the_servers_uuids() {
    raises_no_alarm_but_catches_a_wrong_parent(Keys::FromServer);
}

#[test]
fn so_are_the_applications_own() {
    raises_no_alarm_but_catches_a_wrong_parent(Keys::FromApplication);
}

#[test]
fn the_ids_that_the_test_sees_are_the_usual_ones() {
    let test = || bank().schema(shop(Keys::Counted));
    test().linearizable().run(async |race| {
        run(race.pool(), "INSERT INTO orders (buyer) VALUES ('first')").await;
        let add = "INSERT INTO items (parent, amount) SELECT id, # FROM orders WHERE id = 1";
        let [a, b] = ["1", "2"].map(|own| script(&race, own, &[add.replace('#', own).as_str(); 2]));
        tokio::try_join!(a, b).unwrap();
        let count = number(race.pool(), "SELECT count(*) FROM items WHERE parent = 1").await;
        assert_eq!(count, 4);
    });
    test().run(async |race| {
        run(race.pool(), "INSERT INTO items (amount) VALUES (1)").await;
        assert_eq!(
            number(race.pool(), "SELECT count(*) FROM items WHERE id = 1").await,
            1
        );
    });
}

/// The clock here ticks once, after the serial orders have been run.
#[test]
fn a_time_that_looks_stable_at_first_is_no_alarm() {
    let runs = std::cell::Cell::new(0);
    bank().linearizable().run(async |race| {
        runs.set(runs.get() + 1);
        let write = format!(
            "INSERT INTO log VALUES ({})",
            1_800_000_000 + i32::from(runs.get() > 7)
        );
        script(&race, "a", &[&write, ADD_1, READ_1]);
        script(&race, "b", &[ADD_2, READ_1]);
    });
    assert!(runs.get() > 8);
}

#[test]
fn a_few_rows_are_found_among_many_seeds() {
    let digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5)";
    let seeds = format!(
        "INSERT INTO accounts SELECT 3 + a.d + 6 * b.d + 36 * c.d + 216 * e.d, 0
           FROM {digits} a, {digits} b, {digits} c, {digits} e"
    );
    withdrawals(bank().schema(&seeds), LOCK_1).unwrap();
    let verdict = bank().schema(&seeds).linearizable().try_run(async |race| {
        for name in ["a", "b"] {
            race.spawn(name, async |db| {
                let last = number(&db, "SELECT max(id) FROM accounts").await;
                run(&db, &format!("DELETE FROM accounts WHERE id = {last}")).await;
            });
        }
    });
    fails_saying(verdict, &["`accounts` still has its row (id = 1297)"]);
}

const TRANSFER: &[&str] = &["BEGIN", ADD_1, ADD_2, "COMMIT"];

async fn transfer(db: Pool, is_atomic: bool) -> sqlx::Result<()> {
    if !is_atomic {
        db.execute(ADD_1).await?;
        return db.execute(ADD_2).await.map(drop);
    }
    // Unlike a transaction of the driver's, this one ends with its connection.
    let mut connection = db.acquire().await?;
    connection.close_on_drop();
    for sql in TRANSFER {
        connection.execute(*sql).await?;
    }
    Ok(())
}

#[test]
fn a_task_that_meets_a_fault_has_all_of_its_effect_or_none() {
    for fault in ["cancel", "crash", "disconnect"] {
        let verdict = |is_atomic| {
            bank().linearizable().try_run(async |race| {
                let payer = race.actor("payer");
                let task = payer.spawn(async move |db| transfer(db, is_atomic).await);
                race.spawn("reader", async |db| number(&db, READ_1).await);
                match fault {
                    "cancel" => drop(task.may_be_cancelled().await),
                    "crash" => drop(task.may_crash().await),
                    _ => payer.may_disconnect(),
                }
            })
        };
        verdict(true).unwrap();
        fails_saying(
            verdict(false),
            &["no serial order", "all of its effect or none"],
        );
    }
}

#[test]
fn a_task_that_is_aborted_counts_as_not_run_unless_it_has_committed() {
    let verdict = |first: &'static str| {
        bank().linearizable().try_run(async |race| {
            let payer = race.actor("payer");
            payer.may_abort();
            payer.spawn(async move |db| {
                db.execute(first).await?;
                withdraw(&db, LOCK_1, 30).await
            });
            race.spawn("reader", async |db| number(&db, READ_1).await);
        })
    };
    verdict(READ_1).unwrap();
    fails_saying(
        verdict("INSERT INTO log VALUES (1)"),
        &["`payer` returned Err("],
    );
}

#[test]
fn a_deadlock_fails_even_if_the_task_hides_it() {
    let verdict = bank().linearizable().try_run(async |race| {
        for (name, locks) in [("a", [LOCK_1, LOCK_2]), ("b", [LOCK_2, LOCK_1])] {
            race.spawn(name, async move |db| {
                let mut tx = db.begin().await.unwrap();
                let _ = tx.execute(locks[0]).await.and(tx.execute(locks[1]).await);
            });
        }
    });
    fails_saying(verdict, &["ended in a deadlock"]);
}

#[test]
fn a_serial_order_that_gets_stuck_is_dropped_and_having_none_is_an_error() {
    let verdict = |both_wait: bool| {
        bank().linearizable().try_run(async |race| {
            let gates = ["first", "second"].map(|name| race.gate(name));
            let tasks = [0, 1].map(|own| {
                let (opens, awaits) = (gates[own].clone(), gates[1 - own].clone());
                race.spawn(&own.to_string(), async move |db| {
                    run(&db, ADD_1).await;
                    opens.open();
                    if own == 1 || both_wait {
                        awaits.wait().await;
                    }
                })
            });
            futures::future::join_all(tasks).await;
        })
    };
    verdict(false).unwrap();
    fails_saying(
        verdict(true),
        &["nothing to compare with", "stuck", "`background`"],
    );
}

#[test]
fn a_background_worker_may_come_before_between_or_after_the_tasks() {
    bank().linearizable().run(async |race| {
        race.actor("worker").background(async |db| {
            run(
                &db,
                "UPDATE accounts SET balance = balance * 2 WHERE id = 1",
            )
            .await;
            std::future::pending::<()>().await
        });
        let [a, b] = ["a", "b"].map(|name| script(&race, name, &[ADD_1]));
        tokio::try_join!(a, b).unwrap();
    });
}

#[test]
fn tasks_that_sleep_and_come_in_stages_are_run_in_turn() {
    let verdict = |read: &'static str| {
        bank().linearizable().try_run(async |race| {
            script(&race, "opener", &[ADD_1]).await.unwrap();
            let server = race.actor("server");
            for _ in 0..2 {
                server.spawn(async move |db| {
                    tokio::time::sleep(Duration::from_secs(30)).await;
                    withdraw(&db, read, 70).await
                });
            }
        })
    };
    verdict(LOCK_1).unwrap();
    fails_saying(
        verdict(READ_1),
        &["`opener`, then", "the 2nd task of `server`"],
    );
}

#[test]
fn too_many_tasks_are_refused_at_once() {
    let verdict = bank().linearizable().try_run(async |race| {
        for name in 0..8 {
            script(&race, &name.to_string(), &[READ_1]);
        }
    });
    fails_saying(verdict, &["more than 5040 serial orders", "`pairs`"]);
}

#[race_test(migrations = false, schema = BANK, linearizable(ignore("log", "accounts.id")))]
#[should_panic(expected = "no serial order")]
async fn the_attribute_takes_what_to_ignore(race: Race<Db>) {
    for name in ["a", "b"] {
        race.spawn(name, async |db| withdraw(&db, READ_1, 30).await);
    }
}

#[test]
fn a_random_value_where_every_serial_order_has_a_fixed_one_is_a_race() {
    let door =
        "CREATE TABLE door (closed int, owner varchar(40)); INSERT INTO door VALUES (0, 'nobody')";
    let verdict = bank().schema(door).linearizable().try_run(async |race| {
        race.spawn("claim", async |db| {
            if number(&db, "SELECT count(*) FROM door WHERE closed = 0").await == 1 {
                let owner = fastrand::u128(..);
                run(&db, &format!("UPDATE door SET owner = '{owner:x}'")).await;
            }
        });
        script(
            &race,
            "close",
            &["UPDATE door SET closed = 1, owner = 'nobody'"],
        );
    });
    fails_saying(verdict, &["no serial order", "nobody"]);
}

#[test]
fn a_task_that_cannot_work_at_all_is_an_error() {
    fails_saying(
        withdrawals(bank(), "SELECT balanse FROM accounts"),
        &[
            "`alice` dies of invalid SQL in every serial order",
            "balanse",
        ],
    );
}

#[test]
fn a_task_that_hides_its_abort_behind_an_ok_is_held_to_that() {
    let verdict = bank().linearizable().try_run(async |race| {
        let saver = race.actor("saver");
        saver.may_abort();
        saver.spawn(async |db| {
            let mut tx = db.begin().await?;
            if tx.execute(ADD_1).await.is_ok() {
                let _ = tx.commit().await;
            }
            Ok::<_, sqlx::Error>("saved")
        });
        script(&race, "other", &[ADD_2]);
    });
    fails_saying(verdict, &["no serial order", "`accounts`"]);
}

#[test]
fn small_ids_of_a_table_that_the_body_creates_raise_no_alarm() {
    let id = pick("smallserial", "smallint AUTO_INCREMENT");
    let test = bank().explore(Explore::default().preemptions(1).schedules(1));
    test.linearizable().run(async |race| {
        let create = format!("CREATE TABLE tree (id {id} PRIMARY KEY, name text, parent int)");
        run(race.pool(), &create).await;
        for name in ["a", "b"] {
            let root = format!("INSERT INTO tree (name) VALUES ('{name}')");
            let leaf =
                format!("INSERT INTO tree (parent) SELECT id FROM tree WHERE name = '{name}'");
            script(&race, name, &[&root, &leaf]);
        }
    });
}
