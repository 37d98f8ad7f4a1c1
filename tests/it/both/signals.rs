use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::*;

#[test]
fn a_gate_that_cannot_be_opened_gives_the_openers_own_error() {
    let verdict = bank().try_run(async |race| {
        race.gate("acquired")
            .opened_by(&script(&race, "holder", &["SELECT * FROM missing"]))
            .await;
    });
    fails_saying(
        verdict,
        &[
            "`holder` finished without opening `acquired`",
            "`holder` finished: Err(",
            "missing",
        ],
    );
}

#[test]
fn a_gate_opened_by_somebody_else_does_not_count() {
    let verdict = bank().try_run(async |race| {
        let gate = race.gate("gate");
        gate.open();
        assert!(gate.is_open());
        gate.opened_by(&race.spawn("task", async |_| ())).await;
    });
    fails_saying(verdict, &["`task` finished without opening `gate`"]);
}

#[race_test]
async fn a_stub_gives_each_call_to_its_own_caller(race: Race<Db>, provider: Stub<u32, u32>) {
    let [a, b] = [("a", 1), ("b", 2)].map(|(name, n)| {
        let provider = provider.clone();
        race.spawn(name, async move |_| provider.call(n).await)
    });
    let call = provider.called_by(&b).await;
    assert_eq!(*call.request(), 2);
    provider.answer_with(|n| async move { n * 10 });
    assert_eq!(a.await, 10);
    call.answer(7);
    assert_eq!((b.await, provider.calls()), (7, 2));
}

#[test]
fn a_call_that_cannot_come_fails_at_once() {
    let verdict = bank().try_run(async |race| {
        let provider: Stub<(), ()> = race.inject("provider").await;
        let holder = race.hold("holder", LOCK_1).await;
        provider
            .called_by(&script(&race, "task", &[ADD_1]))
            .await
            .answer(());
        drop(holder);
    });
    fails_saying(
        verdict,
        &["`task` is stuck on a row lock of `holder` without calling `provider`"],
    );
}

#[race_test]
async fn a_counter_can_be_waited_for_from_any_thread(_race: Race<Db>, hits: Counter) {
    let own = hits.clone();
    std::thread::spawn(move || (0..3).for_each(|_| own.increment()));
    hits.reached(3).await;
    assert_eq!(hits.get(), 3);
}

#[race_test(schema = BANK)]
async fn the_clock_moves_only_when_told_and_then_fires_timers(
    race: Race<Db>,
    clock: Clock,
    observer: Observer,
) {
    let (start, hour) = (clock.now(), Duration::from_secs(3600));
    let holder = race.hold("holder", LOCK_1).await;
    let task = race.spawn("task", async move |db| {
        tokio::time::sleep(hour).await;
        run(&db, ADD_1).await
    });
    assert_eq!(observer.settled(&task).await, Settled::Idle);
    run(race.pool(), READ_1).await;
    assert_eq!(clock.now(), start);
    clock.advance(hour / 2).await;
    assert_eq!(observer.settled(&task).await, Settled::Idle);
    clock.advance(hour / 2).await;
    observer.blocked(&task).by(&holder).await;
    clock.advance(hour * 24 * 400).await;
    holder.commit().await.unwrap();
    assert_eq!(task.await, 1);
    clock.set(start - hour);
    assert_eq!(clock.now(), start - hour);
}

#[test]
fn a_clock_is_refused_on_a_multi_thread_runtime() {
    let verdict = bank()
        .multi_thread()
        .try_run(async |race| drop(race.inject::<Clock>("clock").await));
    fails_saying(
        verdict,
        &["a `Clock` cannot be used on a multi-thread runtime"],
    );
}

#[test]
fn until_waits_for_a_condition_and_leaves_its_queries_out() {
    let verdict = bank()
        .timeout(Duration::from_secs(3))
        .try_run(async |race| {
            script(&race, "task", &[ADD_1]);
            race.until("it has paid", async || {
                number(race.pool(), READ_1).await == 101
            })
            .await;
            race.until("pigs fly", async || number(race.pool(), READ_1).await == 0)
                .await;
        });
    let report = report(verdict);
    assert!(
        report.contains("waiting until pigs fly") && !report.contains(READ_1),
        "{report}"
    );
}

#[test]
fn stress_runs_the_body_on_a_clean_database_each_time() {
    let summary = bank().stress(30).try_run(async |race| {
        let [a, b] = ["a", "b"]
            .map(|name| race.spawn(name, async |db| withdraw(&db, LOCK_1, 70).await.unwrap()));
        assert_ne!(a.await, b.await);
    });
    let summary = summary.unwrap();
    assert_eq!((summary.runs(), summary.is_exhaustive()), (30, false));
    assert!(
        summary
            .to_string()
            .contains("evidence about those 30 runs only")
    );
}

#[test]
fn stress_meets_an_unguarded_race() {
    let verdict = bank().stress(500).try_run(async |race| {
        let [a, b] = ["a", "b"]
            .map(|name| race.spawn(name, async |db| withdraw(&db, READ_1, 70).await.unwrap()));
        assert_ne!(a.await, b.await);
    });
    fails_saying(verdict, &["of 500 under `stress`"]);
}

#[test]
fn sometimes_needs_one_run_in_which_it_happened() {
    let runs = AtomicU32::new(0);
    bank().stress(3).run(async |race| {
        race.sometimes("the second run", runs.fetch_add(1, Ordering::Relaxed) == 1)
    });
    let verdict = bank()
        .stress(3)
        .try_run(async |race| race.sometimes("a miracle", false));
    fails_saying(verdict, &["`a miracle` never happened", "signals.rs"]);
}

#[test]
fn prepare_runs_once_for_the_database_and_not_for_each_run() {
    let prepared = Arc::new(AtomicU32::new(0));
    let own = prepared.clone();
    let prepare = async move |race: Race<Db>| {
        own.fetch_add(1, Ordering::Relaxed);
        run(race.pool(), "CREATE TABLE made AS SELECT id FROM accounts").await;
    };
    bank()
        .prepare(prepare)
        .stress(3)
        .run(async |race| assert_eq!(run(race.pool(), "DELETE FROM made").await, 2));
    assert_eq!(prepared.load(Ordering::Relaxed), 1);
    fails_saying(
        bank()
            .prepare(async |_| Err("no"))
            .should_fail("")
            .try_run(async |_| ()),
        &["`prepare` failed", "\"no\""],
    );
}

#[test]
fn each_prepare_closure_gets_the_database_that_it_builds() {
    async fn log(race: Race<Db>, n: i64) {
        run(race.pool(), &format!("INSERT INTO log VALUES ({n})")).await;
    }
    fn check(n: i64, prepare: impl AsyncFn(Race<Db>) + Send + Sync + 'static) {
        bank()
            .prepare(prepare)
            .run(async |race| assert_eq!(number(race.pool(), "SELECT n FROM log").await, n));
    }
    check(1, async |race| log(race, 1).await);
    check(2, async |race| log(race, 2).await);
    [3, 4]
        .into_iter()
        .for_each(|n| check(n, async move |race| log(race, n).await));
}

#[test]
fn options_that_cannot_work_are_refused() {
    let explore = race_runtime::Explore::default();
    for (test, why) in [
        (bank().stress(0), "`stress` is 0"),
        (bank().pool_size(0), "`pool_size` is 0"),
        (bank().timeout(Duration::ZERO), "`timeout` is 0"),
        (bank().stress(2).explore(explore), "cannot be used together"),
        (
            bank().multi_thread().explore(explore),
            "`explore` cannot run on a multi-thread runtime",
        ),
    ] {
        fails_saying(test.try_run(async |_| ()), &[why]);
    }
}

#[race_test]
async fn the_clock_fires_the_timer_of_a_task_that_was_just_spawned(race: Race<Db>, clock: Clock) {
    let task = race.spawn("task", async |_| {
        tokio::time::sleep(Duration::from_secs(600)).await
    });
    clock.advance(Duration::from_secs(601)).await;
    assert_eq!(race.observer().settled(&task).await, Settled::Finished);
}

#[race_test(schema = BANK)]
async fn a_call_from_a_spawned_task_belongs_to_the_actor_whose_pool_it_used(
    race: Race<Db>,
    provider: Stub<&'static str, ()>,
) {
    let [_, alice] = ["bob", "alice"].map(|name| {
        let provider = provider.clone();
        let handler = move |db: Pool| async move {
            run(&db, READ_1).await;
            provider.call(name).await;
        };
        let observer = race.observer();
        race.spawn(name, async move |db| {
            if name == "alice" {
                observer.settled("bob").await;
            }
            tokio::spawn(handler(db)).await.is_ok()
        })
    });
    let call = provider.called_by(&alice).await;
    assert_eq!(*call.request(), "alice");
    call.answer(());
    provider.called_by("bob").await.answer(());
}

#[test]
fn a_call_from_a_spawned_task_is_a_step_of_its_actor() {
    let verdict = bank().explore(Default::default()).try_run(async |race| {
        let (provider, order) = (
            race.inject::<Stub<&str, usize>>("provider").await,
            Arc::new(AtomicU32::new(0)),
        );
        provider.answer_with(move |_| {
            std::future::ready(order.fetch_add(1, Ordering::Relaxed) as usize)
        });
        let [alice, bob] = ["alice", "bob"].map(|name| {
            let provider = provider.clone();
            let handler = move |db: Pool| async move {
                run(&db, READ_1).await;
                provider.call(name).await
            };
            race.spawn(name, async move |db| {
                tokio::spawn(handler(db)).await.unwrap()
            })
        });
        assert!(alice.await < bob.await);
    });
    let report = report(verdict);
    assert!(
        report.contains("calls `provider`") && !report.contains("no actor"),
        "{report}"
    );
}
