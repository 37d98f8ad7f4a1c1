//! The attribute's options and parameters, as users write them.

use race_runtime::Inject;
use race_runtime::prelude::*;
use sqlx::migrate::Migrator;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Executor, MySqlPool, PgPool};

async fn names(db: impl Executor<'_, Database = Postgres>) -> Vec<String> {
    sqlx::query_scalar("SELECT name FROM people")
        .fetch_all(db)
        .await
        .unwrap()
}

#[race_test(
    migrations = "it/migrations",
    fixtures("one", "fixtures/two.sql"),
    fixtures(path = "fixtures", scripts("one"))
)]
async fn fixtures_run_in_order_in_each_form(db: PgPool) {
    assert_eq!(names(&db).await, ["one", "two", "one"]);
}

#[race_test(migrations = "it/migrations", schema = "INSERT INTO people VALUES ('schema')", prepare = prepare, fixtures("one"))]
async fn the_database_is_built_in_the_order_of_the_options(
    mut connection: PoolConnection<Postgres>,
) {
    assert_eq!(names(&mut *connection).await, ["schema", "prepare", "one"]);
}

async fn prepare(race: Race) -> sqlx::Result<()> {
    race.pool()
        .execute("INSERT INTO people VALUES ('prepare')")
        .await
        .map(drop)
}

static MIGRATOR: std::sync::LazyLock<Migrator> = std::sync::LazyLock::new(|| {
    let sql = sqlx::SqlStr::from_static("CREATE TABLE people AS SELECT 'migrator' AS name");
    Migrator::with_migrations(vec![sqlx::migrate::Migration::new(
        1,
        "people".into(),
        sqlx::migrate::MigrationType::Simple,
        sql,
        false,
    )])
});

#[race_test(migrator = "MIGRATOR", pool_size = 3, timeout = "1min")]
async fn pool_and_connect_options_work_as_for_sqlx(
    pool: PgPoolOptions,
    connect: PgConnectOptions,
) -> sqlx::Result<()> {
    assert_eq!(pool.get_max_connections(), 3);
    assert_eq!(
        names(&pool.connect_with(connect).await?).await,
        ["migrator"]
    );
    Ok(())
}

struct Engine(&'static str);

impl<DB: race_runtime::Engine> Inject<DB> for Engine {
    async fn inject(_: &Race<DB>, _: &'static str) -> Self {
        Self(DB::NAME)
    }
}

type Aliased = MySqlPool;

#[race_test]
async fn the_engine_is_postgres_when_no_type_names_one(Engine(name): Engine, _: Gate) {
    assert_eq!(name, "PostgreSQL");
}

#[race_test(migrations = false)]
async fn the_engine_follows_from_a_type_under_any_name(engine: Engine, _: Aliased) {
    assert_eq!(engine.0, "MySQL");
}

#[race_test]
#[should_panic(expected = "`job` finished without opening `type`")]
async fn race(r#type: Gate, mut body: Race, race: Observer) {
    body = body.clone();
    drop(race);
    r#type.opened_by(&body.spawn("job", async |_| ())).await;
}

#[race_runtime::test(flavor = "multi_thread", stress = 2)]
async fn the_alias_takes_a_test_with_no_parameters() {
    assert_eq!(
        tokio::runtime::Handle::current().runtime_flavor(),
        tokio::runtime::RuntimeFlavor::MultiThread
    );
}

macro_rules! test_of {
    ($name:ident, $parameter:ty, $text:literal) => {
        #[race_test(crate = "renamed")]
        #[should_panic(expected = $text)]
        async fn $name(_value: $parameter) {
            panic!($text);
        }
    };
}
use race_runtime as renamed;
test_of!(
    it_works_inside_a_macro_and_under_another_name,
    Counter,
    "boom"
);

#[test]
fn a_test_cannot_start_inside_a_runtime() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let verdict = runtime
        .block_on(async { race_runtime::Test::<Postgres>::new("nested").try_run(async |_| ()) });
    crate::support::fails_saying(verdict, &["cannot start inside another", "#[tokio::test]"]);
}
