//! The parts that a child process can play.

use std::collections::HashSet;
use std::env::var;
use std::sync::Mutex;
use std::time::Duration;

use race_runtime::Explore;
use tokio::signal::unix::{SignalKind, signal};

use super::*;
use crate::servers::project::Project;

pub fn project() -> Project {
    Project::new(module_path!())
}

#[test]
#[ignore = "other tests run it, in a process of its own"]
fn child() {
    let bare = || Test::<Db>::new("it::child").timeout(PATIENCE);
    let test = || bare().schema(BANK);
    let say = async |race: &Race<Db>, name: &str, sql: &str| {
        println!("{name}: {}", text(race.pool(), sql).await)
    };
    match var("PART").as_deref().unwrap_or("race") {
        "race" => test().run(async |race| {
            contend(&race).await;
            for (name, sql) in [
                ("user", USER),
                ("database", DATABASE),
                ("encrypted", IS_ENCRYPTED),
            ] {
                say(&race, name, sql).await;
            }
        }),
        "ask" => bare()
            .default_migrations()
            .run(async |race| say(&race, "answer", &var("QUERY").unwrap()).await),
        "fail" => test().run(async |race| {
            run(race.pool(), "INSERT INTO log VALUES (42)").await;
            say(&race, "database", DATABASE).await;
            assert_eq!(text(race.pool(), BALANCE).await, "0");
        }),
        "explore" => test().explore(Explore::default()).run(async |race| {
            let payer = race.spawn("payer", async |db| run(&db, DEPOSIT).await);
            let reader = race.spawn("reader", async |db| text(&db, BALANCE).await);
            assert_eq!(tokio::join!(payer, reader).1, "101");
        }),
        "churn" => (0..7).for_each(|n| {
            let own = format!(
                "INSERT INTO accounts VALUES (2, {}{n}); DELETE FROM accounts WHERE id = 2",
                std::process::id()
            );
            test().schema(own).run(async |race| contend(&race).await);
        }),
        "hang" => test().run(async |race| {
            assert_eq!(text(race.pool(), "SELECT count(*) FROM log").await, "0");
            run(race.pool(), "INSERT INTO log VALUES (1)").await;
            let holder = race.hold("holder", LOCK).await;
            let payer = race.spawn("payer", async |db| run(&db, DEPOSIT).await);
            race.observer().blocked(&payer).by(&holder).await;
            say(&race, "answer", &var("QUERY").unwrap_or(DATABASE.into())).await;
            tokio::time::sleep(Duration::MAX).await;
        }),
        "watch" => test().run(async |race| -> () {
            let holder = race.hold("holder", LOCK).await;
            let payer = race.spawn("payer", async |db| run(&db, DEPOSIT).await);
            race.observer().blocked(&payer).by(&holder).await;
            println!("watching: yes");
            loop {
                race.observer().blocked(&payer).by(&holder).await;
            }
        }),
        "panic" => test().run(async |race| race.spawn("job", async |_| give_up_deep_down()).await),
        "doubt" => test().explore(Explore::default()).run(async |race| {
            let stub: Stub<(), ()> = race.inject("stub").await;
            race.spawn("caller", async move |_| stub.call(()).await);
            race.spawn("payer", async |db| run(&db, DEPOSIT).await)
                .await;
        }),
        "jobs" => {
            let threads = Mutex::new(HashSet::new());
            test()
                .explore(Explore::default())
                .run_parallel(async |race| {
                    threads.lock().unwrap().insert(std::thread::current().id());
                    for name in ["alice", "bob", "carol"] {
                        race.spawn(name, async |db| pay(db, &[LOCK, DEPOSIT]).await);
                    }
                });
            println!("threads: {}", threads.lock().unwrap().len());
        }
        "crossed" => test()
            .schema("INSERT INTO accounts VALUES (2, 100)")
            .explore(Explore::default().preemptions(1).schedules(1))
            .run(async |race| {
                const OTHER: &str = "SELECT balance FROM accounts WHERE id = 2 FOR UPDATE";
                let alice = race.spawn("alice", async |db| pay(db, &[LOCK, OTHER]).await);
                let bob = race.spawn("bob", async |db| pay(db, &[OTHER, LOCK]).await);
                assert!(alice.await.is_ok() | bob.await.is_ok());
            }),
        "needs" | "spare" => Test::<Db>::new(var("PART").unwrap())
            .timeout(PATIENCE)
            .schema(BANK)
            .run(async |race| {
                let is_needed = var("PART").unwrap() == "needs";
                let holder = race.hold("holder", DEPOSIT).await;
                let payer = race.spawn("payer", async |db| pay(db, &[LOCK_LOG, LOCK]).await);
                if is_needed {
                    race.observer().blocked(&payer).by(&holder).await;
                }
                holder.commit().await.unwrap();
                payer.await.unwrap();
            }),
        "hold" => test().run(async |race| {
            let mut release = signal(SignalKind::user_defined1()).unwrap();
            let _holder = race.hold("holder", DEPOSIT).await;
            println!("holding: yes");
            release.recv().await;
        }),
        "greedy" => test()
            .stress(2)
            .run(async |race| alone::open_connections(&race, 18).await),
        "graceful" => test().run(async |race| {
            let mut interrupt = signal(SignalKind::interrupt()).unwrap();
            println!("listening: yes");
            interrupt.recv().await;
            // Time for the harness to end the process, if it were going to.
            run(race.pool(), &format!("SELECT 1 FROM {SLEEP}")).await;
        }),
        "deadlock" => test().run(async |race| {
            let _holder = race.hold("holder", LOCK).await;
            let mutex = Mutex::new(());
            let _both = (mutex.lock(), mutex.lock());
        }),
        other => panic!("there is no part `{other}`"),
    }
}

const LOCK_LOG: &str = "SELECT '`<b>' FROM log FOR SHARE";

async fn pay(db: sqlx::Pool<Db>, statements: &[&'static str]) -> sqlx::Result<()> {
    let mut tx = db.begin().await?;
    for sql in statements {
        tx.execute(*sql).await?;
    }
    tx.commit().await
}

fn give_up_deep_down() {
    panic!("no luck");
}
