//! What only MySQL's files hold, and its dump for the shared tests.

use super::both::{bank, number};
use super::clients::{database_of, program};
use super::safety::Neighbour;
use crate::support::*;

pub const ROLE_ADVICE: &str = "CREATE ROLE IF NOT EXISTS";

/// What mysqldump writes for a schema with a view, routines, a trigger and rows.
pub fn dump() -> String {
    Neighbour::with(include_str!("../data/notes.mysql.sql"))
        .dump(&["--routines", &for_mariadb("--set-gtid-purged=OFF")])
}

#[test]
fn delimiters_are_read_as_the_mysql_program_reads_them() {
    let sql = "
        DELIMITER $$
        CREATE PROCEDURE one() BEGIN INSERT INTO log VALUES (LENGTH('$$')); END$$
        delimiter //
        CREATE PROCEDURE two() BEGIN CALL one(); /* // */ CALL one(); END //
        DELIMITER ;
        CREATE TABLE formats (
            delimiter char(1)
        );
        CALL two()";
    bank().schema(sql).run(async |race| {
        assert_eq!(
            number(race.pool(), "SELECT COUNT(*) FROM log WHERE n = 2").await,
            2
        )
    });
    fails_saying(
        bank()
            .schema(sql.replace("CALL one(); END", "\nCALL; END"))
            .try_run(async |_| ()),
        &["schema:6:"],
    );
}

#[test]
fn mysqldump_works_through_a_tests_url() {
    bank().run(async |race| {
        let url = race.url();
        let output = program("mysqldump", &url)
            .args([&for_mariadb("--set-gtid-purged=OFF"), database_of(&url)])
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("VALUES (1,100),(2,100)"),
            "{output:?}"
        );
    });
}
