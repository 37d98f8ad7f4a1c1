//! A MariaDB as it comes, with performance_schema off. The shared tests run on a private one.

use std::sync::atomic::{AtomicBool, Ordering};

use mysql::prelude::Queryable;
use race_runtime::prelude::*;
use race_runtime::{Explore, Test};
use sqlx::{Executor, MySqlPool};

use super::in_turn;
use super::process::*;
use crate::mysql::both::{LOCK_1, LOCK_2, bank, number, run, script};
use crate::support::fails_saying;

struct Server {
    port: Port,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl Server {
    fn start() -> Self {
        let (folder, port) = (scratch(), Port::reserve());
        hand_over(folder.path());
        let data = format!("--datadir={}/data", folder.path().display());
        let settings = [
            "--no-defaults",
            &data,
            "--innodb-log-file-size=16M",
            "--innodb-use-native-aio=0",
        ];
        let mut install = unprivileged(installed("mariadb-install-db"), folder.path());
        run_to_end(
            install
                .args(settings)
                .args(["--auth-root-authentication-method=normal", "--skip-test-db"]),
        );
        let mut serve = unprivileged(installed("mariadbd"), folder.path());
        serve
            .args(settings)
            .args(["--bind-address=127.0.0.1", "--socket=socket"]);
        let mut process =
            Process::start(serve.arg(format!("--port={}", port.number)), Signal::KILL);
        process.alive_until("MariaDB listens", |own| {
            own.output().contains("ready for connections")
        });
        let server = Self {
            port,
            _process: process,
            _folder: folder,
        };
        server.admin(
            "CREATE USER app@localhost, blind@localhost; GRANT PROCESS ON *.* TO app@localhost;
             GRANT ALL ON `race\\_%`.* TO app@localhost, blind@localhost",
        );
        server
    }

    fn connect(&self) -> mysql::Conn {
        mysql::Conn::new(&*format!(
            "mysql://root@127.0.0.1:{}?prefer_socket=false",
            self.port.number
        ))
        .unwrap()
    }

    fn admin(&self, sql: &str) {
        self.connect().query_drop(sql).unwrap();
    }

    /// Each user has databases of their own.
    fn bank(&self, user: &str) -> Test<MySql> {
        let url = format!("mariadb://{user}@127.0.0.1:{}", self.port.number);
        bank().schema(format!("-- {user}")).server(url)
    }
}

#[test]
fn as_it_comes() {
    let checks: [fn(&Server); _] = [
        a_user_who_cannot_see_waits_is_told_the_grant,
        a_user_who_cannot_have_locks_listed_gets_no_stale_answer,
        a_holder_is_found_among_many_locks_and_many_readers,
        named_locks_and_tables,
        a_leaked_lock_is_found,
        a_reset_reloads_only_what_was_written,
        snapshot_isolation_fails_a_stale_write,
    ];
    in_turn(&Server::start(), &checks);
}

fn a_user_who_cannot_see_waits_is_told_the_grant(server: &Server) {
    fails_saying(
        server.bank("blind").try_run(async |_| ()),
        &["GRANT PROCESS ON *.* TO 'blind'@'localhost'"],
    );
}

async fn two_holders_and_their_waiters(race: Race<MySql>) {
    let holders = [
        race.hold("one", LOCK_1).await,
        race.hold("two", LOCK_2).await,
    ];
    for (holder, (name, sql)) in holders.into_iter().zip([("one", LOCK_1), ("two", LOCK_2)]) {
        let task = script(&race, &format!("after {name}"), &[sql]);
        assert_eq!(race.observer().blocked(&task).await.blockers(), [name]);
        holder.commit().await.unwrap();
        task.await.unwrap();
    }
}

fn a_user_who_cannot_have_locks_listed_gets_no_stale_answer(server: &Server) {
    server.bank("app").run(two_holders_and_their_waiters);

    let is_done = AtomicBool::new(false);
    let verdict = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut monitor = server.connect();
            while !is_done.load(Ordering::SeqCst) {
                monitor
                    .query_drop("SELECT * FROM information_schema.INNODB_TRX; DO SLEEP(0.002)")
                    .unwrap();
            }
        });
        let verdict = server.bank("app").try_run(two_holders_and_their_waiters);
        is_done.store(true, Ordering::SeqCst);
        verdict
    });
    // On a busy machine the monitor may leave a gap, and then the blockers must be right.
    if verdict.is_err() {
        fails_saying(verdict, &["stay stale", "INNODB_TRX"]);
    }
}

fn a_holder_is_found_among_many_locks_and_many_readers(server: &Server) {
    let tables: String = (0..6)
        .map(|n| format!("CREATE TABLE t{n} AS SELECT 1 AS n;"))
        .collect();
    let many: String = (0..6)
        .map(|n| format!("SELECT * FROM t{n} LOCK IN SHARE MODE;"))
        .collect();
    server.bank("root").schema(tables).run(async |race| {
        let mut holders = Vec::new();
        for (name, lock) in [("bystander", LOCK_2), ("holder", LOCK_1)] {
            let mut holder = race.begin(name).await;
            run(&mut **holder, &format!("{many} {lock}")).await;
            holders.push(holder);
        }
        let task = script(&race, "task", &[LOCK_1]);
        assert_eq!(race.observer().blocked(&task).await.blockers(), ["holder"]);
    });
    server.bank("root").run(async |race| {
        let _other = race
            .hold(
                "other",
                "SELECT * FROM accounts WHERE id = 2 LOCK IN SHARE MODE",
            )
            .await;
        let _sharer = race
            .hold(
                "sharer",
                "SELECT * FROM accounts WHERE id = 1 LOCK IN SHARE MODE",
            )
            .await;
        let task = script(&race, "task", &[LOCK_1]);
        assert_eq!(race.observer().blocked(&task).await.blockers(), ["sharer"]);
    });
}

fn named_locks_and_tables(server: &Server) {
    server.bank("app").run(async |race| {
        let _other = race.hold("other", "SELECT GET_LOCK('IT''S 7', 0)").await;
        let _holder = race.hold("holder", "SELECT GET_LOCK('it''s 7', 0)").await;
        let lock = sqlx::query("SELECT ?, GET_LOCK(CONCAT(?, ?), 60)")
            .bind(0)
            .bind("it's ")
            .bind(7);
        let task = race.spawn("task", async |db| lock.execute(&db).await.is_ok());
        let wait = race.observer().blocked(&task).on(Lock::Advisory).await;
        assert_eq!(wait.blockers(), ["holder"]);
    });
    server.bank("app").run(async |race| {
        let holder = race.hold("holder", "LOCK TABLES accounts WRITE").await;
        let task = script(&race, "task", &[LOCK_1]);
        race.observer()
            .blocked(&task)
            .by(&holder)
            .on(Lock::Table)
            .await;
    });
    let verdict = server.bank("app").try_run(async |race| {
        let _holder = race.hold("holder", "SELECT GET_LOCK('a', 0)").await;
        let task = script(
            &race,
            "task",
            &["SET @name = 'a'", "SELECT GET_LOCK(@name, 60)"],
        );
        race.observer().blocked(&task).await;
    });
    fails_saying(
        verdict,
        &[
            "does not say who holds a lock whose name",
            "--performance-schema",
        ],
    );
}

fn a_leaked_lock_is_found(server: &Server) {
    let explore = |statements: &'static [&str]| {
        server
            .bank("app")
            .explore(Explore::default())
            .try_run(async |race| {
                tokio::try_join!(
                    script(&race, "a", statements),
                    script(&race, "b", &["DO 1"])
                )
                .map(drop)
            })
    };
    explore(&["DO GET_LOCK('a', 0)", "DO RELEASE_LOCK('a')"]).unwrap();
    fails_saying(explore(&["DO GET_LOCK('a', 0)"]), &["GET_LOCK", "pool"]);
}

/// A reload gives a table a new id.
fn a_reset_reloads_only_what_was_written(server: &Server) {
    let id = |table| {
        format!(
            "SELECT CAST(TABLE_ID AS SIGNED) FROM information_schema.INNODB_SYS_TABLES
              WHERE NAME = CONCAT(DATABASE(), '/{table}')"
        )
    };
    let seen = std::cell::RefCell::new(Vec::new());
    server.bank("app").stress(3).run(async |race| {
        let db = race.pool();
        let ids = [
            number(db, &id("accounts")).await,
            number(db, &id("log")).await,
        ];
        if seen.borrow().is_empty() {
            run(
                db,
                "UPDATE accounts SET balance = 0; UPDATE accounts SET balance = 100",
            )
            .await;
        }
        seen.borrow_mut().push(ids);
    });
    let [first, second, third] = seen.take()[..] else {
        panic!("there were three runs")
    };
    assert!(first[0] != second[0] && first[1] == second[1] && second == third);
}

fn snapshot_isolation_fails_a_stale_write(server: &Server) {
    let read_then_update = async |db: MySqlPool| {
        let mut tx = db.begin().await?;
        tx.execute("SELECT balance FROM accounts WHERE id = 1")
            .await?;
        tx.execute("UPDATE accounts SET balance = balance + 1 WHERE id = 1")
            .await?;
        tx.commit().await
    };
    let both = async |race: Race<MySql>| {
        tokio::try_join!(
            race.spawn("a", read_then_update),
            race.spawn("b", read_then_update)
        )
        .map(drop)
    };
    server.admin("SET GLOBAL innodb_snapshot_isolation = OFF");
    server.bank("app").explore(Explore::default()).run(both);
    server.admin("SET GLOBAL innodb_snapshot_isolation = ON");
    // Another schema, so that no session or catalog from before the change is used.
    let strict = || server.bank("app").schema("-- strict");
    fails_saying(
        strict().explore(Explore::default()).try_run(both),
        &["1020", "Record has changed"],
    );
    strict().linearizable().run(async |race| {
        race.spawn("a", read_then_update);
        race.spawn("b", read_then_update);
    });
}
