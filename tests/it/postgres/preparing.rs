//! An explored run may answer sqlx's Parse as an earlier run's was. The application cannot tell.

use race_runtime::Explore;

use super::both::*;

#[test]
fn a_statement_whose_first_execution_fails_is_prepared_all_the_same() {
    bank()
        .explore(Explore::all().reduce(false))
        .run(async |race| {
            let tasks = ["a", "b"].map(|name| {
                race.spawn(name, async |db| {
                    let mut connection = db.acquire().await.unwrap();
                    let share = || sqlx::query_scalar::<_, i64>("SELECT 100 / $1::int8");
                    assert!(
                        share()
                            .bind(0_i64)
                            .fetch_one(&mut *connection)
                            .await
                            .is_err()
                    );
                    share()
                        .bind(4_i64)
                        .fetch_one(&mut *connection)
                        .await
                        .unwrap()
                })
            });
            assert_eq!(futures::future::join_all(tasks).await, [25, 25]);
        });
}

#[test]
fn a_session_with_another_search_path_gets_its_own_columns() {
    let schema = "CREATE SCHEMA other; CREATE TABLE other.log AS SELECT 'text' AS n; INSERT INTO log VALUES (1)";
    for path in ["public", "other"] {
        bank()
            .schema(schema)
            .explore(Explore::all())
            .run(async |race| {
                let tasks = ["a", "b"].map(|name| {
                    race.spawn(name, async move |db| {
                        let mut connection = db.acquire().await.unwrap();
                        if path == "other" {
                            run(&mut *connection, "SET search_path = other").await;
                        }
                        let row = sqlx::query("TABLE log")
                            .fetch_one(&mut *connection)
                            .await
                            .unwrap();
                        sqlx::Row::try_get::<i64, _>(&row, 0).is_ok()
                    })
                });
                assert_eq!(
                    futures::future::join_all(tasks).await,
                    [path == "public"; 2]
                );
            });
    }
}
