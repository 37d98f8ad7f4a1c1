//! What only PostgreSQL's files hold, and its dump for the shared tests.

use std::cell::OnceCell;

use super::both::layouts::{folder, migrating};
use super::both::{bank, corpus, number};
use super::clients::program;
use crate::support::*;

pub const ROLE_ADVICE: &str = "EXCEPTION WHEN duplicate_object";

/// What pg_dump writes, by default, for a schema with a view, routines, a trigger and rows.
pub fn dump() -> String {
    let dump = OnceCell::new();
    let test = bank().schema(include_str!("../data/notes.postgres.sql"));
    test.run(async |race| dump.set(program("pg_dump", &race.url()).output().unwrap()));
    let output = dump.into_inner().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_bad_row_of_copy_data_is_named_with_its_line() {
    let sql = "COPY log FROM stdin;\n1\n\\.\nCOPY log FROM stdin;\n2\nthree\n4\n\\.\n";
    fails_saying(
        bank().schema(sql).try_run(async |_| ()),
        &["schema:6:", "three"],
    );
}

#[test]
fn a_command_of_psql_is_refused() {
    let verdict = bank()
        .schema("SELECT 1;\n\\connect shop\n")
        .try_run(async |_| ());
    fails_saying(verdict, &["schema:2:", "`\\connect` is a command of psql"]);
}

#[test]
fn a_migration_can_stay_outside_a_transaction() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("1_table.sql"), "CREATE TABLE t (n int)").unwrap();
    std::fs::write(
        dir.path().join("2_index.sql"),
        "-- no-transaction\r\nCREATE INDEX CONCURRENTLY i ON t (n);",
    )
    .unwrap();
    bank().migrations(dir.path()).run(async |race| {
        assert_eq!(
            number(
                race.pool(),
                "SELECT count(*) FROM pg_indexes WHERE indexname = 'i'"
            )
            .await,
            1
        );
    });
}

#[test]
fn each_tools_way_to_stay_outside_a_transaction_works() {
    let table = "CREATE TABLE t (n int);";
    let one = "CREATE INDEX CONCURRENTLY i ON t (n);";
    // Only a marker can tell that this needs it: the new value cannot be used in the transaction
    // that adds it.
    let enums = "CREATE TYPE e AS ENUM (); COMMIT; ALTER TYPE e ADD VALUE 'a;'; CREATE INDEX i ON \
         t (n) WHERE 'a;'::e IS NULL;";
    let two = format!("{one}\n-- and; another\nCREATE UNIQUE INDEX CONCURRENTLY j ON t (n)");
    let layouts: [&[(&str, &str)]; 8] = [
        &[
            ("1_a/up.sql", table),
            ("2_b/up.sql", one),
            (
                "2_b/metadata.toml",
                "\u{feff}run_in_transaction = false\r\n",
            ),
        ],
        &[("1_a/migration.sql", table), ("2_b/migration.sql", one)],
        &[("V1__a.sql", table), ("V2__b.sql", &two)],
        &[
            ("V1__a.sql", table),
            ("V2__b.sql", enums),
            ("V2__b.sql.conf", "executeInTransaction = false\r\n"),
        ],
        &[(
            "1_a.sql",
            &format!(
                "-- migrate:up transaction:false\r\n{table}{two}\n-- migrate:down\nDROP TABLE t"
            ),
        )],
        &[(
            "1_a.sql",
            &format!(
                "-- +goose NO TRANSACTION\n-- +goose Up\n{table}{two}\n-- +goose Down\nDROP TABLE t"
            ),
        )],
        &[("000001_a.up.sql", table), ("000002_b.up.sql", one)],
        &[
            ("1_a.sql", table),
            ("2_b.sql", &format!("\u{feff}-- no-transaction\n{one}")),
        ],
    ];
    for files in layouts {
        migrating(&folder(files)).run(async |race| {
            assert_eq!(
                number(
                    race.pool(),
                    "SELECT count(*) FROM pg_indexes WHERE indexname = 'i'"
                )
                .await,
                1
            );
        });
    }
    for unmarked in [
        ("1_a/up.sql", format!("{table}\n{one}")),
        ("1_a.sql", format!("-- +goose Up\n{table}{one}")),
    ] {
        let verdict = migrating(&folder(&[(unmarked.0, &unmarked.1)])).try_run(async |_| ());
        fails_saying(
            verdict,
            &[".sql:2:", "cannot run inside a transaction block"],
        );
    }
}

#[test]
fn a_migration_may_set_the_search_path() {
    for set in [
        "SET search_path = app, public",
        "SET search_path TO app",
        "SELECT set_config('search_path', 'app, public', false)",
        "DO $$ BEGIN SET search_path = app; END $$",
    ] {
        let first = format!("CREATE SCHEMA app; {set}; CREATE TABLE a (n int)");
        let dir = folder(&[
            ("1_a.sql", &first),
            ("2_b.sql", "CREATE TABLE b (n int)"),
            ("seeds/b.sql", "INSERT INTO b VALUES (1)"),
        ]);
        migrating(&dir)
            .fixture(dir.path().join("seeds/b.sql"))
            .run(async |race| {
                let schemas = "SELECT string_agg(schemaname, ',') FROM pg_tables WHERE tablename = \
                 '_sqlx_migrations'";
                assert_eq!(
                    corpus::first_value(race.pool(), schemas)
                        .await
                        .unwrap()
                        .unwrap(),
                    "public"
                );
                assert_eq!(number(race.pool(), "SELECT count(*) FROM app.b").await, 1);
                sqlx::migrate::Migrator::new(dir.path())
                    .await
                    .unwrap()
                    .run(race.pool())
                    .await
            });
    }
}

#[test]
fn a_fixture_gets_the_search_path_that_a_migration_gave_the_database() {
    let set = "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = app', \
         current_database()); END $$";
    let dir = folder(&[(
        "1_a.sql",
        &format!("CREATE SCHEMA app; CREATE TABLE app.a (n int); {set}"),
    )]);
    let test = migrating(&dir).schema("INSERT INTO a VALUES (1)");
    test.run(async |race| assert_eq!(number(race.pool(), "SELECT count(*) FROM a").await, 1));
}

#[test]
fn the_private_server_compares_text_as_a_usual_one() {
    let ask = "SELECT concat_ws(' ', lower('ÉŻ'), 'É' ILIKE 'é', 'é' ~ '\\w', to_tsvector('simple', 'ÉCOLE'),
                      (SELECT string_agg(x, ',' ORDER BY x) FROM unnest('{z,B,é,a c,_x,b,A,ab,a}'::text[]) x))";
    bank().run(async |race| {
        let answer = corpus::first_value(race.pool(), ask)
            .await
            .unwrap()
            .unwrap();
        assert_eq!(answer, "éż t t 'école':1 a,A,ab,a c,b,B,é,_x,z");
    });
}

#[test]
fn a_dump_from_a_server_with_other_roles_explains_itself() {
    let verdict = bank()
        .schema("ALTER TABLE public.log OWNER TO absent_owner;")
        .try_run(async |_| ());
    fails_saying(verdict, &["schema:1:", "absent_owner", "--no-owner"]);
}
