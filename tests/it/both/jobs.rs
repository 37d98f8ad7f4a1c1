//! Several threads give the verdict of one.

use std::collections::HashSet;
use std::sync::Mutex;

use race_runtime::{Explore, Failure, Summary};

use super::*;

/// With `read`, three withdrawals of which two may go through.
fn verdict(test: race_runtime::Test<Db>, read: &'static str) -> Result<Summary, Failure> {
    test.try_run_parallel(async |race| {
        let tasks = ["a", "b", "c"]
            .map(|name| race.spawn(name, async move |db| withdraw(&db, read, 40).await.unwrap()));
        let paid = futures::future::join_all(tasks).await;
        assert!(paid.contains(&false), "all three went through");
    })
}

#[test]
fn a_pass_has_the_same_runs_and_guards() {
    let [one, three] = [1, 3].map(|jobs| {
        let test = bank().explore(Explore::default().jobs(jobs));
        let summary = verdict(test.guard("FOR UPDATE"), LOCK_1).unwrap();
        (summary.runs(), summary.to_string())
    });
    assert_eq!(one, three);
}

/// It needs several preemptions, so the search finds it, after the windows.
#[test]
fn a_failure_is_the_same_simplest_one() {
    let [one, three] = [1, 3].map(|jobs| {
        let test = bank().explore(Explore::default().jobs(jobs));
        report(test.try_run_parallel(async |race| {
            let writer = script(&race, "writer", &[ADD_1; 4]);
            let reader = race.spawn("reader", async |db| {
                [number(&db, READ_1).await, number(&db, READ_1).await]
            });
            assert_ne!(tokio::join!(writer, reader).1, [101, 103]);
        }))
    });
    assert_eq!(one, three);
    assert!(one.contains("3 preemptions"), "{one}");
}

#[test]
fn each_run_starts_clean_whichever_thread_and_database_it_has() {
    let places = Mutex::new(HashSet::new());
    let test = bank().explore(Explore::all().reduce(false).jobs(2));
    test.run_parallel(async |race| {
        let [a, b] = ["a", "b"].map(|name| script(&race, name, &[ADD_1; 2]));
        tokio::try_join!(a, b).unwrap();
        assert_eq!(number(race.pool(), READ_1).await, 104);
        let place = (std::thread::current().id(), format!("{race:?}"));
        places.lock().unwrap().insert(place);
    });
    let (threads, databases): (HashSet<_>, HashSet<_>) =
        places.into_inner().unwrap().into_iter().unzip();
    assert!(threads.len() <= databases.len());
}

#[race_test(migrations = false, schema = BANK, explore(jobs = 2))]
#[should_panic(expected = "both went through")]
async fn the_attribute_takes_jobs(race: Race<Db>) {
    let [a, b] = ["a", "b"]
        .map(|name| race.spawn(name, async |db| withdraw(&db, READ_1, 70).await.unwrap()));
    assert!(a.await != b.await, "both went through");
}

#[test]
fn jobs_need_a_body_that_can_be_shared_and_a_sane_number() {
    let test = |jobs| bank().explore(Explore::default().jobs(jobs));
    fails_saying(
        test(2).try_run(async |_| {}),
        &["needs a body that threads can share", "run_parallel"],
    );
    fails_saying(
        test(0).try_run_parallel(async |_| {}),
        &["`jobs` is 0", "1 to 256"],
    );
}
