//! What only PostgreSQL's files hold, and its dump for the shared tests.

use std::cell::OnceCell;

use super::both::{bank, number};
use super::clients::program;
use crate::support::*;

pub const ROLE_ADVICE: &str = "EXCEPTION WHEN duplicate_object";

/// What pg_dump writes, by default, for a schema with a view, routines, a trigger and rows.
pub fn dump() -> String {
    let dump = OnceCell::new();
    let test = bank().schema(include_str!("../data/notes.postgres.sql"));
    test.run(async |race| dump.set(program("pg_dump", &race.url()).output().unwrap()));
    let output = dump.into_inner().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_bad_row_of_copy_data_is_named_with_its_line() {
    let sql = "COPY log FROM stdin;\n1\n\\.\nCOPY log FROM stdin;\n2\nthree\n4\n\\.\n";
    fails_saying(bank().schema(sql).try_run(async |_| ()), &["schema:6:", "three"]);
}

#[test]
fn a_command_of_psql_is_refused() {
    let verdict = bank().schema("SELECT 1;\n\\connect shop\n").try_run(async |_| ());
    fails_saying(verdict, &["schema:2:", "`\\connect` is a command of psql"]);
}

#[test]
fn a_migration_can_stay_outside_a_transaction() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("1_table.sql"), "CREATE TABLE t (n int)").unwrap();
    std::fs::write(dir.path().join("2_index.sql"), "-- no-transaction\r\nCREATE INDEX CONCURRENTLY i ON t (n);")
        .unwrap();
    bank().migrations(dir.path()).run(async |race| {
        assert_eq!(number(race.pool(), "SELECT count(*) FROM pg_indexes WHERE indexname = 'i'").await, 1);
    });
}

#[test]
fn a_dump_from_a_server_with_other_roles_explains_itself() {
    let verdict = bank().schema("ALTER TABLE public.log OWNER TO absent_owner;").try_run(async |_| ());
    fails_saying(verdict, &["schema:1:", "absent_owner", "--no-owner"]);
}
