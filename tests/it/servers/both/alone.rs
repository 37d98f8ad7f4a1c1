//! Tests that need the server to themselves: for its connections, or because they read its open
//! transactions.

use std::cell::Cell;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use futures::future::join_all;

use super::*;

/// The server allows 30.
pub const AT_THE_LIMIT: &[fn(&Server)] = &[
    |server| tests_that_fit_only_alone_pass(&server.user("greedy"), 18),
    |server| tests_that_fit_only_alone_pass(&crowds::limited(server, "modest"), 9),
    processes_that_fit_only_alone_pass,
    a_test_that_does_not_fit_alone_says_so,
];

#[test]
fn tests_that_read_the_horizon() {
    let checks = [
        a_reader_waits_for_a_test_in_another_process,
        a_schema_that_reads_it_runs_alone_from_the_start,
        a_long_test_makes_way_between_its_runs,
        others_wait_while_a_reader_runs,
        a_body_may_wait_for_a_test_that_comes_after_a_reader,
        a_body_that_waits_for_a_reader_times_out,
        a_reader_that_waits_for_another_test_times_out,
    ];
    in_turn(&Server::start(), &checks);
}

/// Opens `count` connections, and keeps them all until the last is there.
pub async fn open_connections(race: &Race<Db>, count: usize) {
    let actors: Vec<_> = (0..count)
        .map(|n| race.actor(&format!("actor {n}")))
        .collect();
    let connections = join_all(actors.iter().map(|actor| actor.pool().acquire())).await;
    assert!(connections.iter().all(Result::is_ok));
}

fn tests_that_fit_only_alone_pass(url: &str, connections: usize) {
    let test = || {
        let summary = bank(url).stress(2).try_run(async |race| {
            run(race.pool(), DEPOSIT).await;
            open_connections(&race, connections).await;
            assert_eq!(text(race.pool(), BALANCE).await, "101");
        });
        assert_eq!(summary.unwrap().runs(), 2);
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(test))));
}

fn processes_that_fit_only_alone_pass(server: &Server) {
    let project = project();
    let url = server.user("forked");
    let children = [(); 6].map(|()| project.start("greedy", &[(URL, &url), ("NEXTEST", "1")]));
    for mut child in children {
        child.passes();
    }
}

fn a_test_that_does_not_fit_alone_says_so(server: &Server) {
    let url = server.user("huge");
    let phrases = [
        "too few connections for this test, even with no other test running",
        "Raise max_connections",
    ];
    fails_saying(
        bank(&url).try_run(async |race| open_connections(&race, 40).await),
        &phrases,
    );
    // An application that shrugs the refusal off has not been tested as it was written.
    let verdict = bank(&url).try_run(async |race| {
        let actors: Vec<_> = (0..40).map(|n| race.actor(&format!("actor {n}"))).collect();
        join_all(actors.iter().map(|actor| actor.pool().acquire())).await;
    });
    fails_saying(verdict, &phrases);
    fails_saying(
        bank(&url)
            .prepare(async |race| open_connections(&race, 40).await)
            .try_run(async |_| ()),
        &phrases,
    );
    works(&url);
}

async fn require_no_open_transaction(race: Race<Db>) {
    assert_eq!(text(race.pool(), OPEN_TRANSACTIONS).await, "0");
}

fn wait_for_a_waiter(server: &Server) {
    wait_until("a test waits to be alone", || {
        !server.sql(WAITERS).is_empty()
    });
}

fn a_reader_waits_for_a_test_in_another_process(server: &Server) {
    // The two share neither a user nor the database in their URLs.
    server.sql("CREATE DATABASE elsewhere");
    let neighbour_url = server
        .user("neighbour")
        .replace(&format!("/{HOME}?"), "/elsewhere?");
    let project = project();
    let mut neighbour = project.start("hold", &[(URL, &neighbour_url)]);
    neighbour.says("holding");

    let url = server.user("reader");
    server.sql(&MAY_SEE_TRANSACTIONS.replace("{}", "reader"));
    let reader = thread::spawn(move || bank(&url).stress(3).try_run(require_no_open_transaction));
    wait_for_a_waiter(server);
    wait_until("the waiter has one connection", || {
        server.sessions("reader").len() == 1
    });
    assert!(!reader.is_finished());
    neighbour.signal(Signal::USR1);
    neighbour.passes();
    assert_eq!(reader.join().unwrap().unwrap().runs(), 3);
}

fn a_schema_that_reads_it_runs_alone_from_the_start(server: &Server) {
    let url = server.user("indirect");
    server.sql(&MAY_SEE_TRANSACTIONS.replace("{}", "indirect"));
    for schema in HORIZON_SCHEMAS {
        let starts = Cell::new(0);
        bank(&url).schema(*schema).run(async |_| {
            starts.set(starts.get() + 1);
            assert_eq!(server.sql(WAITERS).len(), 1, "{schema}");
        });
        assert_eq!(starts.get(), 1, "{schema}");
    }
    bank(&url).run(async |_| assert!(server.sql(WAITERS).is_empty()));
}

fn a_long_test_makes_way_between_its_runs(server: &Server) {
    let url = server.url("reader");
    let reader = std::cell::OnceCell::new();
    // Nothing but the reader's end stops it.
    let verdict = bank(&url).stress(u64::MAX).try_run(async |race| {
        let test = bank(&url);
        let reader =
            reader.get_or_init(|| thread::spawn(move || test.try_run(require_no_open_transaction)));
        contend(&race).await;
        if reader.is_finished() {
            Err("the reader has had its turn")
        } else {
            Ok(())
        }
    });
    fails_saying(verdict, &["the reader has had its turn"]);
    reader.into_inner().unwrap().join().unwrap().unwrap();
}

fn others_wait_while_a_reader_runs(server: &Server) {
    let timeout = Duration::from_secs(3);
    let late_url = server.user("late");
    let late = std::cell::OnceCell::new();
    bank(&server.url("reader")).run(async |race| {
        require_no_open_transaction(race).await;
        let test = bank(&late_url).timeout(timeout);
        let late = late.get_or_init(|| thread::spawn(move || test.try_run(async |_| ())));
        // The time itself is what is tested: more of it than the other's timeout allows.
        tokio::time::sleep(timeout + Duration::from_millis(500)).await;
        assert!(!late.is_finished());
    });
    late.into_inner().unwrap().join().unwrap().unwrap();
}

fn a_body_may_wait_for_a_test_that_comes_after_a_reader(server: &Server) {
    let url = server.url("reader");
    let (reader, has_reader) = mpsc::channel();
    bank(&url).run(async |race| {
        let _holder = race.hold("holder", DEPOSIT).await;
        let test = bank(&url);
        reader
            .send(thread::spawn(move || {
                test.try_run(require_no_open_transaction)
            }))
            .unwrap();
        wait_for_a_waiter(server);
        let together = Barrier::new(3);
        let inner = || bank(&url).stress(3).run(async |_| _ = together.wait());
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(inner))));
    });
    has_reader.recv().unwrap().join().unwrap().unwrap();
}

const WAITED_FOR_ANOTHER: &[&str] = &[
    "timed out",
    "one of the two needs the server to itself",
    "separate tests",
];

fn a_body_that_waits_for_a_reader_times_out(server: &Server) {
    let url = server.url("reader");
    let verdict = bank(&url)
        .timeout(Duration::from_secs(3))
        .try_run(async |_| {
            let test = bank(&url);
            thread::spawn(move || test.run(require_no_open_transaction))
                .join()
                .unwrap();
        });
    fails_saying(verdict, WAITED_FOR_ANOTHER);
}

fn a_reader_that_waits_for_another_test_times_out(server: &Server) {
    let url = server.url("reader");
    let verdict = bank(&url)
        .timeout(Duration::from_secs(3))
        .try_run(async |race| {
            require_no_open_transaction(race).await;
            let test = bank(&url);
            thread::spawn(move || test.run(async |_| ()))
                .join()
                .unwrap();
        });
    fails_saying(verdict, WAITED_FOR_ANOTHER);
}
