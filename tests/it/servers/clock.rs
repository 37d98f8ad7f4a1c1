//! SQL's time follows the `Clock` for a user with the least rights.

use std::time::{Duration, SystemTime};

use race_runtime::Test;
use race_runtime::prelude::*;
use sqlx::Executor;

use super::{mysql, postgres};
use crate::support::fails_saying;

/// In February 2001.
fn long_ago() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(981_173_100)
}

#[test]
fn a_postgres_owner_can_move_all_but_a_materialized_view() {
    let server = postgres::both::Server::start();
    let url = server.user("owner");
    let test = |schema| Test::<Postgres>::new("owner").server(&url).schema(schema);
    let schema = "CREATE TABLE t (at date DEFAULT now()); CREATE VIEW v AS SELECT CURRENT_DATE";
    test(schema).stress(3).run(async |race| {
        let old = "SELECT count(*) FROM (TABLE t UNION ALL TABLE v UNION ALL
                   SELECT clock_timestamp()) all_three WHERE at < '2002-01-01'";
        let count = || sqlx::query_scalar::<_, i64>(old).fetch_one(race.pool());
        let clock: Clock = race.inject("clock").await;
        assert_eq!(count().await?, 0);
        clock.set(long_ago());
        race.pool().execute("INSERT INTO t DEFAULT VALUES").await?;
        count().await.map(|count| assert_eq!(count, 3))
    });
    let verdict = test("CREATE MATERIALIZED VIEW m AS SELECT now()")
        .try_run(async |race| race.inject::<Clock>("clock").await.set(long_ago()));
    fails_saying(verdict, &["materialized view `public.m`", "as a superuser"]);
}

#[test]
fn a_mysql_owner_can_move_stored_code() {
    let server = mysql::both::Server::start();
    let schema = "CREATE VIEW v AS SELECT SYSDATE() AS at;
                  CREATE PROCEDURE p() SET @years = YEAR(SYSDATE()) + (SELECT YEAR(at) FROM v)";
    let test = Test::<sqlx::MySql>::new("owner").server(server.user("owner"));
    test.schema(schema).run(async |race| {
        race.inject::<Clock>("clock").await.set(long_ago());
        let mut db = race.pool().acquire().await?;
        db.execute("CALL p()").await?;
        let years = sqlx::query_scalar::<_, i64>("SELECT CAST(@years AS SIGNED)");
        let years = years.fetch_one(&mut *db).await;
        years.map(|years| assert_eq!(years, 2 * 2001))
    });
}
