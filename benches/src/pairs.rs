//! How long `linearizable` takes for each pair of ten operations of ten statements.

use race_runtime::Test;
use sqlx::{AssertSqlSafe, Row};

use crate::{print, time};

const OPERATIONS: usize = 10;

/// Each operation has a ledger, which one other shares. All read the settings and write the log.
fn schema() -> String {
    let mut sql = String::from(
        "CREATE TABLE settings (id int PRIMARY KEY, n int);
         INSERT INTO settings VALUES (1, 1), (2, 2), (3, 3);
         CREATE TABLE log (id serial PRIMARY KEY, n int, at timestamp(6) DEFAULT current_timestamp(6));",
    );
    for ledger in 0..OPERATIONS / 2 {
        sql += &format!(
            "CREATE TABLE ledger{ledger} (id int PRIMARY KEY, n int);
             INSERT INTO ledger{ledger} VALUES (1, 100), (2, 0);"
        );
    }
    sql
}

/// `#` stands for the last value that was read.
fn statements(operation: usize) -> [String; 10] {
    let ledger = format!("ledger{}", operation / 2);
    [
        "SELECT n FROM settings WHERE id = 1".into(),
        "SELECT n FROM settings WHERE id = 2".into(),
        "BEGIN".into(),
        format!("SELECT n FROM {ledger} WHERE id = 1 FOR UPDATE"),
        format!("UPDATE {ledger} SET n = # - {operation} - 1 WHERE id = 1"),
        format!("SELECT n FROM {ledger} WHERE id = 2"),
        format!("UPDATE {ledger} SET n = # + {operation} + 1 WHERE id = 2"),
        "INSERT INTO log (n) VALUES (#)".into(),
        "COMMIT".into(),
        "SELECT n FROM settings WHERE id = 3".into(),
    ]
}

macro_rules! pairs {
    ($name:ident, $db:ty) => {
        pub fn $name() {
            async fn operate(db: sqlx::Pool<$db>, operation: usize) -> sqlx::Result<i32> {
                let mut connection = db.acquire().await?;
                let mut last = 0;
                for sql in statements(operation) {
                    let sql = AssertSqlSafe(sql.replace('#', &last.to_string()));
                    let rows = sqlx::raw_sql(sql).fetch_all(&mut *connection).await?;
                    last = rows.first().map_or(last, |row| row.get(0));
                }
                Ok(last)
            }

            let name = "ten operations";
            let test = || Test::<$db>::new(name).schema(schema());
            // The database is built before the clock starts.
            test().run(async |_| {});
            let explore = || {
                let verdict = test().linearizable().try_run(async |race| {
                    let mut pairs = race.pairs();
                    for n in 0..OPERATIONS {
                        pairs = pairs.with(&n.to_string(), async move |db| operate(db, n).await);
                    }
                    pairs.await;
                });
                println!("{name}: runs\t{}", verdict.unwrap().runs());
            };
            print(name, time(explore));
        }
    };
}

pairs!(postgres, sqlx::Postgres);
pairs!(mysql, sqlx::MySql);
