//! Test processes that share a server, and that are killed or get stuck.

use std::cell::OnceCell;
use std::os::unix::process::ExitStatusExt;

use sqlx::Connection;

use super::*;

#[test]
fn a_shared_server() {
    together(
        &Server::start(),
        &[
            tidying_up_spares_what_is_in_use_or_not_ours,
            the_migrating_process_is_killed,
            twenty_kills_leave_nothing_that_grows,
            a_pool_from_an_earlier_test,
            a_stuck_thread_ends_the_process,
            ctrl_c,
            a_frozen_server_does_not_stop_the_watchdog,
            super::nextest::connections_pass_from_process_to_process,
        ],
    );
}

fn tidying_up_spares_what_is_in_use_or_not_ours(server: &Server) {
    let (project, url) = (project(), server.user("tidy"));
    // The user's own databases take the very names that the next test would use.
    let first = project
        .start("race", &[(URL, &url)])
        .passes()
        .says("database");
    wait_until("its connections have gone", || {
        server.sessions("tidy").is_empty()
    });
    let precious = server.databases_like(&first);
    for name in &precious {
        server.sql(&format!("DROP DATABASE {name}"));
        server.sql(&OWN_DATABASE.replace("{user}", "tidy").replace("{}", name));
        server.sql_in(name, "CREATE TABLE log AS SELECT 7 AS n");
    }
    // This one becomes the least recently used, while the others make more than are kept.
    bank(&url).run(async |race| {
        let mut others: Vec<_> = (0..8)
            .map(|_| project.start("churn", &[(URL, &url)]))
            .collect();
        for other in &mut others {
            other.passes();
        }
        contend(&race).await;
    });
    bank(&url)
        .schema("SELECT 'one more'")
        .run(async |race| contend(&race).await);
    let left = server.databases_like(&first).len() - precious.len();
    assert!(left <= 50, "{left} databases are left");
    for name in &precious {
        assert_eq!(server.sql_in(name, "SELECT n FROM log"), ["7"]);
    }
}

fn the_migrating_process_is_killed(server: &Server) {
    let (project, url) = (project(), server.user("builder"));
    project.write(
        "migrations/1_table.sql",
        "CREATE TABLE steps AS SELECT 1 AS n",
    );
    project.write(
        "migrations/2_slow.sql",
        format!("INSERT INTO steps SELECT 20 FROM {SLEEP}"),
    );
    project.write("migrations/3_last.sql", "INSERT INTO steps VALUES (300)");
    let start = || project.start("ask", &[(URL, &url), ("QUERY", "SELECT sum(n) FROM steps")]);
    let mut first = start();
    first.alive_until("it is migrating", |_| server.is_sleeping("builder"));
    // It gets no further than this migration, however long the second takes to start.
    first.signal(Signal::STOP);
    let (alone, mut second) = (server.sessions("builder").len(), start());
    second.alive_until("it has connected", |_| {
        server.sessions("builder").len() > alone
    });
    drop(first);
    assert_eq!(second.passes().says("answer"), "321");
    assert_eq!(start().passes().says("answer"), "321");
}

fn twenty_kills_leave_nothing_that_grows(server: &Server) {
    let (project, url) = (project(), server.user("victim"));
    let mut database = String::new();
    for n in 0..19 {
        let mut child = project.start("hang", &[(URL, &url)]);
        match n % 3 {
            0 => database = child.says("answer"),
            connections => child.alive_until("it connects", |_| {
                server.sessions("victim").len() >= connections
            }),
        }
        drop(child);
        wait_until("its connections have gone", || {
            server.sessions("victim").is_empty()
        });
    }
    let slow = format!("INSERT INTO log SELECT 1 FROM {SLEEP}");
    let mut child = project.start("hang", &[(URL, &url), ("QUERY", &slow)]);
    child.alive_until("it is in its slow INSERT", |_| server.is_sleeping("victim"));
    drop(child);
    bank(&url).run(async |race| {
        wait_until("the INSERT has ended", || !server.is_sleeping("victim"));
        contend(&race).await;
    });

    let databases = server.databases_like(&database);
    assert!(databases.len() <= 4, "{databases:?}");
    project.start("race", &[(URL, &url)]).passes();
    assert_eq!(project.leftovers(), [] as [std::path::PathBuf; 0]);
}

fn a_pool_from_an_earlier_test(server: &Server) {
    let (url, kept) = (server.user("hoarder"), OnceCell::new());
    let use_kept = async |race: Race<Db>| {
        let (pool, _) = kept.get_or_init(|| (race.pool().clone(), race.url()));
        pool.execute(DEPOSIT).await.map(drop)
    };
    fails_saying(
        bank(&url).stress(2).try_run(use_kept),
        &["run 2 of 2", "kept in a static"],
    );
    fails_saying(bank(&url).try_run(use_kept), &["kept in a static"]);
    let verdict = bank(&url).try_run(async |_| {
        <Db as sqlx::Database>::Connection::connect(&kept.get().unwrap().1)
            .await
            .map(drop)
    });
    assert!(report(verdict).contains("static"));

    // A pool that the application made itself is not closed with the run.
    let own = OnceCell::new();
    let verdict = bank(&url).stress(2).try_run(async |race| {
        let result = own
            .get_or_init(|| sqlx::Pool::<Db>::connect_lazy(&race.url()).unwrap())
            .execute(DEPOSIT)
            .await;
        assert_eq!(
            text(race.pool(), BALANCE).await,
            if result.is_ok() { "101" } else { "100" }
        );
        result.map(drop)
    });
    fails_saying(verdict, &["run 2 of 2", "kept in a static"]);
}

fn a_stuck_thread_ends_the_process(server: &Server) {
    let (project, url) = (project(), server.user("stuck"));
    let mut child = project.start("deadlock", &[(URL, &url), ("RACE_TIMEOUT", "10s")]);
    child.fails().saying(&[
        "timed out",
        "FOR UPDATE",
        "no std mutex",
        "it::child is stuck",
    ]);
    wait_until("its connections have gone", || {
        server.sessions("stuck").is_empty()
    });
}

fn a_frozen_server_does_not_stop_the_watchdog(server: &Server) {
    let proxy = super::proxy::Proxy::start(server);
    let project = project();
    let mut child = project.start("watch", &[(URL, &proxy.url(&server.user("frozen")))]);
    child.says("watching");
    // Only the question of who waits is being sent, so the test's thread now blocks on it.
    proxy.freeze();
    child.signal(Signal::INT);
    assert_eq!(child.ends().signal(), Some(2));
    child.saying(&["it::child was interrupted", "holder", "payer"]);
}

fn ctrl_c(server: &Server) {
    let (project, url) = (project(), server.user("impatient"));
    let mut child = project.start("hang", &[(URL, &url)]);
    let database = child.says("answer");
    child.signal(Signal::INT);
    assert_eq!(child.ends().signal(), Some(2));
    child.saying(&["it::child was interrupted", "holder", "payer"]);
    wait_until("its connections have gone", || {
        server.sessions("impatient").is_empty()
    });
    assert_eq!(
        project
            .start("race", &[(URL, &url)])
            .passes()
            .says("database"),
        database
    );

    // An application that shuts down gracefully keeps its signal.
    let mut child = project.start("graceful", &[(URL, &url)]);
    child.says("listening");
    child.signal(Signal::INT);
    child.passes();
}
