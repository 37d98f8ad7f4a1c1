//! Folders of migrations as other tools than sqlx keep them.

use std::fs;

use race_runtime::Test;
use tempfile::TempDir;

use super::*;

const CREATE: &str = "CREATE TABLE applied (id serial, name varchar(20));";
const DROP: &str = "DROP TABLE applied;";

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

pub fn migrating(dir: &TempDir) -> Test<Db> {
    Test::new("layouts")
        .migrations(dir.path())
        .timeout(Duration::from_secs(60))
}

fn note(name: &str) -> String {
    format!("INSERT INTO applied (name) VALUES ('{name}');")
}

async fn applied(race: &Race<Db>) -> Vec<String> {
    sqlx::query_scalar("SELECT name FROM applied ORDER BY id")
        .fetch_all(race.pool())
        .await
        .unwrap()
}

async fn has_sqlx_table(race: &Race<Db>) -> bool {
    race.pool()
        .execute("SELECT 1 FROM _sqlx_migrations")
        .await
        .is_ok()
}

/// Requires these notes in this order and no table of sqlx's, also when the files are saved as on
/// Windows.
#[track_caller]
fn applies(files: &[(&str, &str)], notes: &[&str]) {
    let saved: Vec<_> = files
        .iter()
        .map(|(_, text)| format!("\u{feff}{}", text.replace('\n', "\r\n")))
        .collect();
    let from_windows: Vec<_> = files
        .iter()
        .zip(&saved)
        .map(|((name, _), text)| (*name, text.as_str()))
        .collect();
    for files in [files, &from_windows] {
        migrating(&folder(files)).run(async |race| {
            assert_eq!(applied(&race).await, notes);
            assert!(!has_sqlx_table(&race).await);
        });
    }
}

#[track_caller]
fn refuses(files: &[(&str, &str)], phrases: &[&str]) {
    fails_saying(migrating(&folder(files)).try_run(async |_| ()), phrases);
}

#[test]
fn diesel() {
    let files = [
        ("00000000000000_diesel_initial_setup/up.sql", CREATE),
        ("00000000000000_diesel_initial_setup/down.sql", DROP),
        ("2024-02-01-000000_later/up.sql", &note("later")),
        (
            "2024-02-01-000000_later/metadata.toml",
            "run_in_transaction = true\n",
        ),
        ("20240101000000_earlier/up.sql", &note("earlier")),
        (".trash/up.sql", DROP),
        (".keep", ""),
    ];
    applies(&files, &["earlier", "later"]);
}

#[test]
fn prisma() {
    let files = [
        ("0_init/migration.sql", CREATE),
        (
            "20240101000000_b/migration.sql",
            &format!("BEGIN;\n{}\nCOMMIT;", note("b")),
        ),
        ("20240101000000_a/migration.sql", &note("a")),
        (
            "20240102000000_empty/migration.sql",
            "-- This is an empty migration.",
        ),
        ("migration_lock.toml", "provider = 'any'"),
    ];
    applies(&files, &["a", "b"]);
}

#[test]
fn flyway() {
    let files = [
        ("V1__create.sql", CREATE),
        ("U1__create.sql", DROP),
        ("V10__ten.sql", &note("10")),
        ("older/V2__two.sql", &note("2")),
        ("V2.10__more.sql", &note("2.10")),
        ("V2_9.sql", &note("2.9")),
        ("R__b_view.sql", &note("b")),
        ("R__a_view.sql", &note("a")),
        ("afterMigrate.sql", &note("after")),
        ("afterClean.sql", DROP),
    ];
    applies(&files, &["2", "2.9", "2.10", "10", "a", "b", "after"]);
    let baselines = [
        ("V1__a.sql", DROP),
        ("B1__a.sql", DROP),
        ("V2__b.sql", DROP),
        ("B2__b.sql", CREATE),
        ("V3__c.sql", &note("3")),
    ];
    applies(&baselines, &["3"]);
}

#[test]
fn refinery() {
    let files = [
        ("V1__create.sql", CREATE),
        ("U11__late.sql", &note("11")),
        ("V2__two.sql", &note("2")),
        ("mod.rs", ""),
    ];
    applies(&files, &["2", "11"]);
}

#[test]
fn dbmate() {
    let file = |up: &str| format!("-- why\n\n-- migrate:up\n{up}\n\n-- migrate:down\n{DROP}\n");
    let twice = file(&note("a")) + &file(&note("b"));
    applies(
        &[
            ("1_create.sql", &file(CREATE)),
            ("20_a.sql", &twice),
            ("3.sql", &file(&note("c"))),
            ("schema.sql", DROP),
        ],
        &["a", "b", "c"],
    );
}

#[test]
fn goose() {
    let file = |up: &str| {
        format!(
            "-- +goose Up\n-- +goose StatementBegin\n{up}\n-- +goose StatementEnd\n\n-- +goose \
             down\n{DROP}"
        )
    };
    let only_up = format!("--  +goose up\n{}", note("10"));
    applies(
        &[
            ("1_create.sql", &file(CREATE)),
            ("10_ten.sql", &only_up),
            ("2_two.sql", &file(&note("2"))),
        ],
        &["2", "10"],
    );
}

#[test]
fn golang_migrate() {
    let files = [
        ("go.mod", "module shop"),
        ("000001_create.up.sql", CREATE),
        ("000001_create.down.sql", DROP),
        ("10_ten.up.sql", &format!("BEGIN;\n{}\nCOMMIT;", note("10"))),
        ("2_two.up.sql", &note("2")),
    ];
    applies(&files, &["2", "10"]);
    // Outside a Go module they may be sqlx's, whose migrator must find them applied.
    migrating(&folder(&files[1..])).run(async |race| {
        assert_eq!(applied(&race).await, ["2", "10"]);
        assert!(has_sqlx_table(&race).await);
    });
}

#[test]
fn a_project_that_moved_to_sqlx_is_sqlxs() {
    let old = format!("-- migrate:up\n{CREATE}");
    migrating(&folder(&[
        ("1_old.sql", &old),
        ("2_new.sql", &note("new")),
        ("0_older/up.sql", DROP),
    ]))
    .run(async |race| {
        assert_eq!(applied(&race).await, ["new"]);
        assert!(has_sqlx_table(&race).await);
    });
}

#[test]
fn an_edit_in_a_subfolder_is_noticed() {
    let dir = folder(&[("1_create/up.sql", CREATE), ("2_note/up.sql", "")]);
    for name in ["one", "another"] {
        fs::write(dir.path().join("2_note/up.sql"), note(name)).unwrap();
        migrating(&dir).run(async |race| assert_eq!(applied(&race).await, [name]));
    }
}

#[test]
fn sql_files_that_give_no_migration_are_an_error() {
    for name in [
        "postgres/1_create.sql",
        "1_CREATE.SQL",
        "1_create.down.sql",
        "1_create.psql",
        "a/b/1_create/up.sql",
    ] {
        refuses(
            &[(name, CREATE)],
            &[name, "but no migration", "migrations = false"],
        );
    }
    migrating(&folder(&[("README.md", "None yet.")]))
        .run(async |race| assert!(!has_sqlx_table(&race).await));
}

#[test]
fn a_migration_that_would_be_left_out_or_misread_is_an_error() {
    let goose = &format!("-- +goose Up\n{CREATE}\n-- +goose Down\n{DROP}");
    refuses(
        &[("1_a/up.sql", CREATE), ("2_b/upp.sql", "")],
        &["2_b has SQL files, but neither up.sql nor migration.sql"],
    );
    refuses(
        &[("1_a/up.sql", CREATE), ("1_b/up.sql", "")],
        &["1_a/up.sql", "1_b/up.sql", "the same version"],
    );
    refuses(
        &[
            ("1_a/up.sql", ""),
            ("1_a/metadata.toml", "run_in_transaction = 0"),
        ],
        &["metadata.toml", "neither true nor false"],
    );
    refuses(
        &[("V1__a.sql", CREATE), ("V2_b.sql", "")],
        &["V2_b.sql is not named as a migration", "two underscores"],
    );
    refuses(
        &[("V1__a.sql", CREATE), ("V1.0__b.sql", "")],
        &["the same version"],
    );
    refuses(
        &[("V1__a.sql", CREATE), ("V2__b.rs", "")],
        &[
            "V2__b.rs is a migration that is not written in SQL",
            "`prepare`",
        ],
    );
    refuses(
        &[("1_a.sql", goose), ("2_b.go", "")],
        &["2_b.go is a migration that is not written in SQL"],
    );
    refuses(
        &[("1_a.sql", goose), ("2_b.sql", "\nSELECT 1;")],
        &["2_b.sql:2: there is no `-- +goose Up`"],
    );
    refuses(
        &[("1_a.sql", "-- migrate:down\nSELECT 1;")],
        &["1_a.sql: there is no `-- migrate:up`"],
    );
    refuses(
        &[("1_a.sql", "-- +goose Up\n-- +goose ENVSUB ON\n")],
        &["1_a.sql:2: ENVSUB is not supported"],
    );
    for text in [goose, &format!("-- +goose NO TRANSACTION\n{goose}")] {
        refuses(
            &[("1_a.sql", &text.replace('\n', "\r"))],
            &["its lines end in CR alone"],
        );
    }
}

#[test]
fn an_error_names_its_line_in_the_whole_file() {
    let sql = "-- migrate:up\n-- migrate:down\nSELECT 1;\n-- migrate:up transaction:false\nSELECT \
         1;\nSELECT * FROM missing;";
    refuses(
        &[("1_a.sql", sql)],
        &["1_a.sql:6:", "SELECT * FROM missing;"],
    );
}
