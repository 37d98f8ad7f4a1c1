//! Migrations, schemas and fixtures as people save them, and break them.

use std::fs;
use std::path::PathBuf;

use race_runtime::Test;
use tempfile::TempDir;

use super::super::files::{ROLE_ADVICE, dump};
use super::*;

const NOTES: &str = "CREATE TABLE notes (id bigint PRIMARY KEY, body text);";

fn test() -> Test<Db> {
    Test::new("files").timeout(Duration::from_secs(60))
}

fn folder() -> TempDir {
    tempfile::tempdir().unwrap()
}

fn write(dir: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    fs::write(dir.path().join(name), bytes).unwrap();
    dir.path().join(name)
}

/// One test with the file as its migration, and one with it as its fixture.
fn each_way(dir: &TempDir, bytes: impl AsRef<[u8]>) -> [Test<Db>; 2] {
    [
        test().fixture(write(dir, "1_file.sql", bytes)),
        test().migrations(dir.path()),
    ]
}

async fn text(race: &Race<Db>, sql: &'static str) -> String {
    sqlx::query_scalar(sql)
        .fetch_one(race.pool())
        .await
        .unwrap()
}

#[test]
fn a_broken_file_is_named_with_its_line() {
    let before = "-- Żółć; 日本語日本語日本語日本語日本語 🦀\n\n/* two\n   lines */\n";
    let cases = [
        (
            format!("{before}CREATE TABLE t (\n  id int,\n  , oops\n);\n\n\n\n\nSELECT 1;\n"),
            7,
            ", oops",
        ),
        (
            format!("{NOTES} -- why\n{before}SELECT 'a\nb',\n  FROM notes;\n\n\n\n\n\nSELECT 1;"),
            8,
            "FROM notes;",
        ),
        (
            format!(
                "{NOTES}\n{before}INSERT INTO notes VALUES (1, ';');\nINSERT INTO notes VALUES \
                 (1, '');"
            ),
            7,
            "INSERT",
        ),
        (
            "\u{feff}SELECT 1;\r\n\r\nSELECT * FROM missing;\r\n".into(),
            3,
            "SELECT * FROM missing;",
        ),
        (
            "CREATE TABLE shifts (begin int);\nSELECT 1;\nDROP TABLE missing;".into(),
            3,
            "DROP TABLE missing;",
        ),
    ];
    for (sql, line, shown) in cases {
        let dir = folder();
        for test in each_way(&dir, &sql) {
            fails_saying(
                test.try_run(async |_| ()),
                &[&format!("1_file.sql:{line}:"), shown],
            );
        }
        fails_saying(
            test().schema(&sql).try_run(async |_| ()),
            &[&format!("schema:{line}:"), shown],
        );
    }
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    let dir = folder();
    let says = |test: Test<Db>, phrases: &[&str]| fails_saying(test.try_run(async |_| ()), phrases);
    says(
        test().migrations("no/such/folder"),
        &["cannot read the migrations in", "no/such/folder"],
    );
    says(
        test().fixture("absent"),
        &["there is no fixture at", "fixtures/absent.sql"],
    );
    for mark in ["\u{feff}", ""] {
        let utf_16: Vec<_> = format!("{mark}{NOTES}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        each_way(&dir, utf_16)
            .into_iter()
            .for_each(|test| says(test, &["1_file.sql", "UTF-8"]));
    }
    says(
        test().fixture(write(&dir, "1_file.sql", format!("{NOTES} BEGIN;"))),
        &["1_file.sql", "inside a transaction"],
    );
    says(
        test().schema(format!("-- notes\r{NOTES}\r")),
        &["its lines end in CR alone"],
    );
    write(&dir, "01_again.sql", "SELECT 1");
    says(
        test().migrations(dir.path()),
        &["1_file.sql", "01_again.sql", "the same version"],
    );
    let dir = folder();
    write(&dir, "first_file.sql", "SELECT 1");
    says(
        test().migrations(dir.path()),
        &[
            "first_file.sql is not named as a migration",
            "<version>_<description>.sql",
        ],
    );
}

#[test]
fn a_file_from_windows_keeps_its_text() {
    let dir = folder();
    let sql = format!(
        "\u{feff}-- Żółć\r\n{NOTES}\r\nINSERT INTO notes VALUES (1, '日本語; 🦀');\r\n-- the end"
    );
    for test in each_way(&dir, sql) {
        test.run(async |race| {
            assert_eq!(text(&race, "SELECT body FROM notes").await, "日本語; 🦀")
        });
    }
}

#[test]
fn a_fixture_may_have_any_extension() {
    let dir = folder();
    let found = |test: Test<Db>| {
        test.run(async |race| {
            assert_eq!(number(race.pool(), "SELECT COUNT(*) FROM notes").await, 0)
        })
    };
    for name in ["SEED.SQL", "seed.psql", "seed.pgsql", "seed.v2.sql"] {
        found(test().fixture(write(&dir, name, NOTES)));
    }
    found(test().fixture(dir.path().join("seed.v2")));
    let verdict = test().fixture("absent.psql").try_run(async |_| ());
    fails_saying(
        verdict,
        &[
            "there is no fixture at",
            "both/absent.psql or",
            "fixtures/absent.psql.sql",
        ],
    );
}

#[test]
fn a_migration_may_empty_the_table_of_migrations() {
    let dir = folder();
    write(
        &dir,
        "5_squashed.sql",
        format!("DELETE FROM _sqlx_migrations; {NOTES}"),
    );
    test().migrations(dir.path()).run(async |race| {
        sqlx::migrate::Migrator::new(dir.path())
            .await
            .unwrap()
            .run(race.pool())
            .await
            .unwrap();
        assert_eq!(
            number(race.pool(), "SELECT version FROM _sqlx_migrations").await,
            5
        );
    });
}

#[test]
fn a_fixture_runs_in_the_session_of_the_migrations() {
    let migrations = folder();
    let fixtures = folder();
    write(
        &migrations,
        "1_notes.sql",
        format!("{NOTES} CREATE TEMPORARY TABLE drafts AS SELECT 7 AS id"),
    );
    let fixture = write(
        &fixtures,
        "seed.sql",
        "INSERT INTO notes SELECT id, '' FROM drafts",
    );
    let test = test().migrations(migrations.path()).fixture(fixture);
    test.run(async |race| assert_eq!(number(race.pool(), "SELECT id FROM notes").await, 7));
}

#[test]
fn a_dump_is_a_migration_or_a_fixture() {
    let (dir, dump) = (folder(), dump());
    for test in each_way(&dir, &dump)
        .into_iter()
        .chain([test().schema(dump.replace('\n', "\r\n"))])
    {
        test.run(async |race| {
            assert_eq!(
                text(&race, "SELECT body FROM notes WHERE id = 1").await,
                "日本語 🦀; it's\n\\.\n-- \t$$"
            );
            run(race.pool(), "INSERT INTO notes (body) VALUES ('new')").await;
            assert_eq!(number(race.pool(), "SELECT id FROM latest").await, 3);
            assert_eq!(number(race.pool(), "SELECT audited()").await, 3);
        });
    }
}

#[test]
fn a_file_of_many_rows_loads() {
    let rows: Vec<_> = (0..40_000)
        .map(|n| format!("({n}, 'a note; number {n}')"))
        .collect();
    let inserts: String = rows
        .chunks(15_000)
        .map(|rows| format!("INSERT INTO notes VALUES {};\n", rows.join(",")))
        .collect();
    let test = test().schema(format!("{NOTES}\n{inserts}"));
    test.run(async |race| {
        assert_eq!(
            number(race.pool(), "SELECT COUNT(*) FROM notes").await,
            40_000
        )
    });
}

#[test]
fn an_edited_migration_gives_its_own_schema() {
    let dir = folder();
    write(&dir, "1_notes.sql", NOTES);
    for version in [1, 2, 1, 2] {
        write(
            &dir,
            "2_seed.sql",
            format!("INSERT INTO notes VALUES ({version}, '')"),
        );
        let test = test().migrations(dir.path());
        test.run(async |race| {
            assert_eq!(number(race.pool(), "SELECT id FROM notes").await, version)
        });
    }
}

#[test]
fn the_applications_own_migrator_finds_everything_applied() {
    let dir = folder();
    write(&dir, "1_it's_notes.up.sql", format!("\u{feff}{NOTES}"));
    write(&dir, "1_it's_notes.down.sql", "DROP TABLE notes");
    write(&dir, "2_empty.up.sql", "-- nothing yet");
    write(
        &dir,
        "3_seed.up.sql",
        "-- no-transaction\nINSERT INTO notes VALUES (1, '')",
    );
    test().migrations(dir.path()).run(async |race| {
        sqlx::migrate::Migrator::new(dir.path())
            .await
            .unwrap()
            .run(race.pool())
            .await
            .unwrap();
        assert_eq!(
            number(race.pool(), "SELECT COUNT(*) FROM notes, _sqlx_migrations").await,
            3
        );
    });
}

#[test]
fn a_role_left_by_an_earlier_build_explains_itself() {
    let (dir, role) = (folder(), format!("reader_{}", fastrand::u32(..)));
    write(&dir, "1_role.sql", format!("CREATE ROLE {role}"));
    test().migrations(dir.path()).run(async |_| ());
    write(&dir, "2_notes.sql", NOTES);
    let verdict = test().migrations(dir.path()).try_run(async |_| ());
    test().run(async |race| assert_eq!(run(race.pool(), &format!("DROP ROLE {role}")).await, 0));
    fails_saying(
        verdict,
        &["1_role.sql:1:", "belong to the whole server", ROLE_ADVICE],
    );
}
