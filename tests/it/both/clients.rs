//! Clients other than the test's own pools, through an actor's URL.

use std::process::Stdio;
use std::thread;

use super::super::clients::{Blocking, HUGE_RESULT, OldDb, shell};
use super::*;

#[race_test(schema = BANK, timeout = "60s")]
async fn a_blocking_driver_is_paused_and_observed(race: Race<Db>, observer: Observer) {
    let (holder, actor) = (race.hold("holder", LOCK_1).await, race.actor("actor"));
    let (url, pause) = (actor.url(), actor.pause_before("COMMIT"));
    let thread = thread::spawn(move || {
        let mut client = Blocking::connect(&url).unwrap();
        client.run("BEGIN").unwrap();
        client.add(5);
        client.run("COMMIT").unwrap();
    });
    observer.blocked(&actor).by(&holder).on(Lock::Row).await;
    holder.commit().await.unwrap();
    pause.reached().await;
    assert_eq!(number(race.pool(), READ_1).await, 100);
    pause.resume();
    thread.join().unwrap();
    assert_eq!(number(race.pool(), READ_1).await, 105);
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_blocking_driver_is_served_while_the_tests_thread_waits_for_it(race: Race<Db>) {
    let url = race.url();
    thread::spawn(move || Blocking::connect(&url).unwrap().add(5))
        .join()
        .unwrap();
    assert_eq!(number(race.pool(), READ_1).await, 105);
}

#[race_test(schema = BANK, timeout = "60s", guards("FOR UPDATE"))]
async fn an_older_sqlx_is_paused_observed_and_rewritten(race: Race<Db>, observer: Observer) {
    let withdraw = |actor: &race_runtime::Actor<Db>| {
        let url = actor.url();
        actor.spawn(async move |_| {
            let pool = sqlx08::Pool::<OldDb>::connect(&url).await.unwrap();
            let mut tx = pool.begin().await.unwrap();
            let balance: i64 = sqlx08::query_scalar(LOCK_1)
                .fetch_one(&mut *tx)
                .await
                .unwrap();
            let write = format!("UPDATE accounts SET balance = {PARAM} WHERE id = 1");
            sqlx08::query(&write)
                .bind(balance - 30)
                .execute(&mut *tx)
                .await
                .unwrap();
            tx.commit().await.unwrap();
        })
    };
    let (alice, bob) = (race.actor("alice"), race.actor("bob"));
    let (pause, first) = (alice.pause_before("UPDATE accounts"), withdraw(&alice));
    pause.reached().await;
    let second = withdraw(&bob);
    observer.blocked(&second).by(&alice).await;
    pause.resume();
    tokio::join!(first, second);
    assert_eq!(number(race.pool(), READ_1).await, 40);
}

#[race_test(schema = BANK, timeout = "60s")]
async fn the_engines_own_shell_is_paused_and_observed(race: Race<Db>, observer: Observer) {
    let (holder, actor) = (race.hold("holder", LOCK_1).await, race.actor("shell"));
    let pause = actor.pause_after("COMMIT");
    let child = shell(&actor.url(), &["BEGIN", ADD_1, "COMMIT", ADD_1, READ_1])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(
        observer.blocked(&actor).by(&holder).await.statement(),
        ADD_1
    );
    holder.commit().await.unwrap();
    pause.reached().await;
    assert_eq!(number(race.pool(), READ_1).await, 101);
    pause.resume();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"102\n");
}

#[race_test(schema = BANK, timeout = "60s")]
async fn a_blocked_statement_can_be_cancelled(race: Race<Db>, observer: Observer) {
    let (holder, actor) = (race.hold("holder", LOCK_1).await, race.actor("actor"));
    let (url, (send, receive)) = (actor.url(), std::sync::mpsc::channel());
    let thread = thread::spawn(move || {
        let mut client = Blocking::connect(&url).unwrap();
        send.send(client.canceller(url)).unwrap();
        (client.run(ADD_1), client.run(ADD_2))
    });
    observer.blocked(&actor).by(&holder).await;
    thread::spawn(receive.recv().unwrap()).join().unwrap();
    let (cancelled, next) = thread.join().unwrap();
    assert!(
        cancelled
            .as_ref()
            .is_err_and(|why| why.contains("canceling") || why.contains("interrupted")),
        "{cancelled:?}"
    );
    assert_eq!(next, Ok(()));
}

#[race_test(schema = BANK, timeout = "60s")]
async fn statements_sent_together_are_one_step(race: Race<Db>) {
    let actor = race.actor("actor");
    let (url, pause) = (actor.url(), actor.pause_after("SELECT balance"));
    let thread = thread::spawn(move || {
        let mut client = Blocking::connect(&url).unwrap();
        client.run(&format!("{ADD_1}; {READ_1}; {ADD_1}")).unwrap();
        (
            client.run(&format!("{READ_1}; SELECT missing; {ADD_1}")),
            client.run(ADD_1),
        )
    });
    pause.reached().await;
    assert_eq!(number(race.pool(), READ_1).await, 102);
    pause.resume();
    let (failed, next) = thread.join().unwrap();
    assert!(failed.unwrap_err().contains("missing") && next.is_ok());
    assert_eq!(number(race.pool(), READ_1).await, 103);
}

#[race_test(schema = BANK, timeout = "120s")]
async fn huge_values_and_texts_pass_both_ways(race: Race<Db>) {
    let url = race.url();
    let thread = thread::spawn(move || {
        let mut client = Blocking::connect(&url).unwrap();
        // Around 16 MB, a MySQL row ends exactly where its packet does.
        for size in [20 << 20, 0xff_ffff - 6, 0xff_ffff - 2] {
            let mut value = b"\xfe\xff\0race".repeat(size / 7 + 1);
            value.truncate(size);
            assert!(client.echo(&value) == value, "{size} bytes changed");
        }
        client
            .run(&format!(
                "INSERT INTO log VALUES (LENGTH('{}'))",
                "x".repeat(20 << 20)
            ))
            .unwrap();
    });
    thread.join().unwrap();
    assert_eq!(number(race.pool(), "SELECT n FROM log").await, 20 << 20);
}

/// The most memory that this process has used, in MB.
#[cfg(target_os = "linux")]
fn peak_memory() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status
        .split_once("VmHWM:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_results_or_statements() {
    // Memory can be measured only in a process that runs nothing else.
    if std::env::var_os("MEASURING").is_none() {
        let name =
            format!("{ENGINE}::both::clients::memory_does_not_grow_with_results_or_statements");
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone
            .args(["--exact", &name])
            .env("MEASURING", "1")
            .output()
            .unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        return assert!(output.contains("1 passed"), "{output}");
    }
    bank().timeout(Duration::from_secs(300)).run(async |race| {
        let (actor, before) = (race.actor("actor"), peak_memory());
        let (url, pause) = (actor.url(), actor.pause_after("AS filler"));
        let thread = thread::spawn(move || {
            let mut client = Blocking::connect(&url).unwrap();
            let long = format!("SELECT LENGTH('{}')", "x".repeat(500_000));
            (0..120).for_each(|_| client.run(&long).unwrap());
            client.count_rows(HUGE_RESULT)
        });
        pause.reached().await;
        pause.resume();
        assert_eq!(thread.join().unwrap(), 1_000_000);
        assert!(
            peak_memory() - before < 30,
            "memory grew from {before} to {} MB",
            peak_memory()
        );
    });
}

fn refusal(url: String) -> String {
    thread::spawn(move || Blocking::connect(&url).err())
        .join()
        .unwrap()
        .expect("the client got in")
}

#[test]
fn only_the_url_of_a_running_test_gets_in() {
    let kept = std::cell::OnceCell::new();
    bank().run(async |race| {
        let url = kept.get_or_init(|| race.url());
        let (login, place) = url.split_once('@').unwrap();
        let (user, _) = login.rsplit_once(':').unwrap();
        assert!(
            refusal(format!("{user}:wrong@{place}")).contains("belongs to no running race test")
        );
        assert!(refusal(format!("{user}@{place}")).contains("password"));
        assert!(
            refusal(url.replace("/race_", "/other_")).contains("this password is only for user")
        );
    });
    bank().run(async |_| {
        assert!(refusal(kept.get().unwrap().clone()).contains("or from an earlier test"))
    });
}

#[test]
fn each_client_gives_the_same_steps_cold_or_warm() {
    const ADD: &str = "UPDATE accounts SET balance = balance + {} WHERE id = 1";
    let verdict = bank().try_run(async |race| {
        let (url, add) = (race.actor("actor").url(), ADD.replace("{}", PARAM));
        let mut old =
            <<OldDb as sqlx08::Database>::Connection as sqlx08::Connection>::connect(&url)
                .await
                .unwrap();
        let mut new = <<Db as sqlx::Database>::Connection as sqlx::Connection>::connect(&url)
            .await
            .unwrap();
        for keep in [false, true, true] {
            sqlx08::query(&add)
                .bind(-7_i64)
                .persistent(keep)
                .execute(&mut old)
                .await
                .unwrap();
            sqlx::query(AssertSqlSafe(&*add))
                .bind(-7_i64)
                .persistent(keep)
                .execute(&mut new)
                .await
                .unwrap();
        }
        thread::spawn(move || Blocking::connect(&url).unwrap().add(-7))
            .join()
            .unwrap();
        Err("show the steps")
    });
    let steps = (1..=7)
        .map(|n| format!("{n} {} [-7] → 1 row", ADD.replace("{}", PARAM)))
        .collect::<Vec<_>>();
    fails_saying(verdict, &[&format!("actor {}", steps.join(" "))]);
}

#[test]
fn parameters_show_in_the_report() {
    let verdict = bank().try_run(async |race| {
        let select = if PARAM == "?" {
            "SELECT ?, ?, ?, ?"
        } else {
            "SELECT $1, $2, $3, $4"
        };
        let query = || sqlx::query(select).bind(None::<i32>);
        query()
            .bind("żółć\n")
            .bind(-2.5_f64)
            .bind(&b"\0\xff"[..])
            .execute(race.pool())
            .await
            .unwrap();
        query()
            .bind("long ".repeat(9000))
            .bind(1.0_f64)
            .bind(&b""[..])
            .execute(race.pool())
            .await
            .unwrap();
        Err("show the steps")
    });
    fails_saying(
        verdict,
        &[
            r"[NULL, 'żółć\n', -2.5, 0x00ff] → (NULL, 'żółć\n', -2.5, 0x00ff)",
            "[NULL, 'long long long long long long long long long l…, …] → (NULL, 'long long",
        ],
    );
}
