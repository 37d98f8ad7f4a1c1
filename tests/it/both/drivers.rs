//! sqlx 0.8, and tasks that connect by `Connect`.

use std::borrow::Cow;
use std::sync::LazyLock;

use race_runtime::Explore;
use sqlx08::migrate::{Migration, MigrationType, Migrator};
use sqlx08::pool::{PoolConnection, PoolOptions};

use super::*;

type Pool08 = sqlx08::Pool<Db08>;

static MIGRATOR: LazyLock<Migrator> = LazyLock::new(|| {
    let migration =
        |kind, sql: &'static str| Migration::new(1, "bank".into(), kind, sql.into(), false);
    Migrator {
        migrations: Cow::Owned(vec![
            migration(MigrationType::ReversibleUp, BANK),
            migration(MigrationType::ReversibleDown, "DROP TABLE accounts"),
        ]),
        ..Migrator::DEFAULT
    }
});

async fn balance(db: &Pool08) -> i64 {
    sqlx08::query_scalar(READ_1).fetch_one(db).await.unwrap()
}

async fn deposit(db: Pool08, read: &str) -> sqlx08::Result<()> {
    let mut tx = db.begin().await?;
    let balance: i64 = sqlx08::query_scalar(read).fetch_one(&mut *tx).await?;
    let write = format!("UPDATE accounts SET balance = {PARAM} WHERE id = 1");
    sqlx08::query(&write)
        .bind(balance + 1)
        .execute(&mut *tx)
        .await?;
    tx.commit().await
}

#[race_test(migrator = "MIGRATOR")]
async fn a_pool_and_a_migrator_of_sqlx_0_8(db: Pool08) {
    MIGRATOR.run(&db).await.unwrap();
    assert_eq!(balance(&db).await, 100);
}

#[race_test(schema = BANK)]
async fn its_connection(mut connection: PoolConnection<Db08>) {
    let read = sqlx08::query_scalar::<_, i64>(READ_1);
    assert_eq!(read.fetch_one(&mut *connection).await.unwrap(), 100);
}

#[race_test(schema = BANK)]
async fn its_options(pool: PoolOptions<Db08>, connect: ConnectOptions08) {
    assert_eq!(
        balance(&pool.connect_with(connect).await.unwrap()).await,
        100
    );
}

fn two_deposits(read: &'static str, shares_pool: bool) -> impl AsyncFn(Race<Db>) {
    async move |race| {
        let shared: Pool08 = race.inject("db").await;
        let [a, b] = ["a", "b"].map(|name| {
            let shared = shared.clone();
            if shares_pool {
                race.spawn(name, async move |_| deposit(shared, read).await)
            } else {
                race.spawn_with(name, async move |db: Pool08| deposit(db, read).await)
            }
        });
        tokio::try_join!(a, b).unwrap();
        assert_eq!(balance(&shared).await, 102, "a deposit was lost");
    }
}

#[test]
fn a_lost_update_is_found_and_its_fix_needs_its_lock() {
    for shares_pool in [false, true] {
        let test = || bank().explore(Explore::default());
        let lost = test().try_run(two_deposits(READ_1, shares_pool));
        fails_saying(lost, &["a deposit was lost", "`a` read accounts"]);
        test()
            .guard("FOR UPDATE")
            .run(two_deposits(LOCK_1, shares_pool));
    }
}

#[test]
fn operations_of_any_driver_are_paired() {
    let failure = bank().linearizable().try_run(async |race| {
        race.pairs()
            .with_connection("plain", async |db: Pool08| deposit(db, READ_1).await)
            .with_connection("read", async |db: Pool| number(&db, READ_1).await)
            .await;
    });
    assert_eq!(failure.unwrap_err().racing_pairs(), [("plain", "plain")]);
}

#[race_test(schema = BANK)]
async fn an_actor_owns_what_it_connects(race: Race<Db>, observer: Observer) {
    let holder = race.hold("holder", LOCK_1).await;
    let worker = race.actor("worker");
    worker.background_with(async |db: Pool08| {
        deposit(db, LOCK_1).await.unwrap();
        std::future::pending::<()>().await
    });
    observer.blocked(&worker).by(&holder).await;
    holder.commit().await.unwrap();

    let db: Pool08 = worker.connect().await;
    race.until("it has paid in", async || balance(&db).await == 101)
        .await;
    assert_eq!(worker.connect::<String>().await, worker.url());
}

#[test]
fn a_transaction_that_is_left_in_such_a_pool_is_found() {
    let test = || bank().explore(Explore::default());
    let said = ["`a` gave a connection back to its pool with an open transaction"];
    let verdict = test().try_run(async |race| {
        race.spawn_with("a", async |db: Pool08| {
            sqlx08::raw_sql("BEGIN").execute(&db).await.unwrap();
            balance(&db).await
        });
        race.spawn("b", async |db| run(&db, ADD_1).await);
    });
    fails_saying(verdict, &said);
    let verdict = test().try_run(async |race| {
        race.spawn_with("a", async |db: Pool| run(&db, "BEGIN").await);
        race.spawn("b", async |db| run(&db, ADD_1).await);
    });
    fails_saying(verdict, &said);
}

#[test]
fn a_task_on_such_a_pool_suffers_each_fault() {
    let verdict = bank().explore(Explore::default()).try_run(async |race| {
        let add = async |db: Pool08| {
            for _ in 0..2 {
                let _ = sqlx08::query(ADD_1).execute(&db).await;
            }
        };
        let [a, b] = ["a", "b"].map(|name| race.actor(name));
        b.may_disconnect();
        let cancelled = a.spawn_with(add).may_be_cancelled().await;
        let crashed = b.spawn_with(add).may_crash().await;
        let added = number(race.pool(), READ_1).await - 100;
        assert!((2..=4).contains(&added), "{added}");
        race.sometimes("cancelled half way", cancelled.is_none() && added == 3);
        race.sometimes("crashed half way", crashed.is_none() && added == 3);
    });
    verdict.unwrap();
}
