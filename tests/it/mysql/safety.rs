//! Nothing in a test reaches the server's other databases.

use std::cell::OnceCell;
use std::fs;

use mysql::prelude::Queryable;
use race_runtime::Test;
use sqlx::{AssertSqlSafe, Executor, MySql};

use super::both::{bank, number, run};
use super::clients::{Blocking, program, shell};
use crate::support::*;

const REFUSED: &str = "reaches outside the test's database, so it was refused";

/// A developer's own database on the same server, reached without the proxy.
pub struct Neighbour {
    pub name: String,
    url: String,
    connection: Blocking,
}

impl Neighbour {
    pub fn with(schema: &str) -> Self {
        let given = ["RACE_MYSQL_URL", "DATABASE_URL"]
            .into_iter()
            .flat_map(std::env::var);
        let url = given
            .into_iter()
            .find(|url| url.starts_with("mysql:"))
            .unwrap_or_else(private_server);
        let (name, mut connection) = (
            format!("race_neighbour{}", fastrand::u32(..)),
            Blocking::connect(&url).unwrap(),
        );
        connection
            .run(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4"))
            .unwrap();
        let mut neighbour = Self {
            name,
            url,
            connection,
        };
        neighbour
            .connection
            .run(&format!(
                "USE {}; SET NAMES utf8mb4; {schema}",
                neighbour.name
            ))
            .unwrap();
        neighbour
    }

    fn with_a_user() -> Self {
        Self::with("CREATE TABLE users (id int); INSERT INTO users VALUES (7)")
    }

    pub fn dump(&self, options: &[&str]) -> String {
        let output = program("mysqldump", &self.url)
            .args(options)
            .arg(&self.name)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn users(&mut self) -> Vec<i32> {
        self.connection.0.query("SELECT id FROM users").unwrap()
    }
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        let _ = self.connection.run(&format!("DROP DATABASE {}", self.name));
    }
}

fn private_server() -> String {
    let socket = OnceCell::<String>::new();
    bank().run(async |race| {
        socket.set(
            sqlx::query_scalar("SELECT @@socket")
                .fetch_one(race.pool())
                .await
                .unwrap(),
        )
    });
    format!("mysql://root@localhost/?socket={}", socket.get().unwrap())
}

#[test]
fn a_dump_that_names_its_database_is_refused() {
    let (mut neighbour, dir) = (Neighbour::with_a_user(), tempfile::tempdir().unwrap());
    let dump = neighbour
        .dump(&["--set-gtid-purged=OFF", "--databases"])
        .replace("VALUES (7)", "VALUES (8)");
    let only_use: String = dump
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("CREATE DATABASE"))
        .collect();
    for (sql, culprit) in [(dump, "CREATE DATABASE"), (only_use, "USE ")] {
        let (path, line) = (
            dir.path().join("1_dump.sql"),
            sql.lines().position(|line| line.starts_with(culprit)),
        );
        fs::write(&path, sql).unwrap();
        for test in [
            Test::<MySql>::new("dump").migrations(dir.path()),
            Test::new("dump").fixture(&path),
        ] {
            let place = format!("1_dump.sql:{}:", line.unwrap() + 1);
            fails_saying(
                test.try_run(async |_| ()),
                &[&place, REFUSED, "without --databases"],
            );
        }
    }
    assert_eq!(neighbour.users(), [7]);
}

#[test]
fn statements_that_name_another_database_are_refused() {
    let mut neighbour = Neighbour::with_a_user();
    let statements = [
        "DELETE FROM {}.users",
        "DELETE FROM `{}` . /* gap */ `users`",
        "DROP DATABASE {}",
        "/*!40000 DROP SCHEMA IF EXISTS {} */",
        "DO 0; USE {}; DELETE FROM users",
        "CREATE TEMPORARY TABLE shifts (begin int); USE {}; DELETE FROM users",
        "UPDATE {}.users AS {} SET id = 8",
        "UPDATE LOW_PRIORITY {}.users {} SET id = 8",
        "UPDATE accounts, {}.users {} SET {}.id = 8",
        "UPDATE accounts STRAIGHT_JOIN {}.users {} SET {}.id = 8",
        "UPDATE ({}.users {}) SET id = 8",
        "DELETE FROM {} USING {}.users AS {}",
        "RENAME TABLE {}.users TO mine",
        "PREPARE wipe FROM 'TRUNCATE {}.users'; EXECUTE wipe",
        "SET @wipe = CONCAT('TRUNCATE ', '{}.users'); PREPARE wipe FROM @wipe; EXECUTE wipe",
    ];
    for sql in statements.map(|sql| sql.replace("{}", &neighbour.name)) {
        let verdict =
            bank().try_run(async |race| drop(race.pool().execute(AssertSqlSafe(&*sql)).await));
        assert_eq!(neighbour.users(), [7], "{sql}");
        fails_saying(verdict, &[REFUSED]);
    }
    let prepared = format!("DELETE FROM {}.users WHERE id = ?", neighbour.name);
    let delete = async |race: race_runtime::Race<MySql>| {
        drop(
            sqlx::query(AssertSqlSafe(&*prepared))
                .bind(7)
                .execute(race.pool())
                .await,
        );
    };
    fails_saying(bank().try_run(delete), &[REFUSED]);
    // The mysql program sends USE as a command of the protocol.
    let switch = [&*format!("USE {}", neighbour.name), "DELETE FROM users"];
    fails_saying(
        bank().try_run(async |race| drop(shell(&race.url(), &switch).output().unwrap())),
        &[REFUSED],
    );
    assert_eq!(neighbour.users(), [7]);
}

#[test]
fn what_only_looks_like_another_database_is_allowed() {
    let neighbour = Neighbour::with_a_user();
    let statements = [
        "CREATE TABLE {} (id int PRIMARY KEY, n int, at date)",
        "INSERT INTO {} VALUES (1, 1, NULL) ON DUPLICATE KEY UPDATE {}.n = {}.n + 1",
        "UPDATE {} SET {}.n = 2, {}.at = NULL WHERE {}.id = 1",
        "SELECT {}.*, EXTRACT(YEAR FROM {}.at) FROM {} JOIN accounts ON {}.id = accounts.id ORDER \
         BY n, {}.id",
        "SELECT STRAIGHT_JOIN {}.balance FROM accounts AS {} USE INDEX (PRIMARY) WHERE ({}.id = 1)",
        "CREATE VIEW seen AS SELECT {}.n FROM accounts JOIN {} ON {}.id = accounts.id",
        "DELETE {} FROM {} WHERE {}.id = 1",
        "SELECT 'DROP DATABASE {}' /* USE {} */",
        "SET @note = 'Use {} with care', @host = '{}.example'",
        "SELECT COUNT(*) FROM information_schema.tables, performance_schema.threads WHERE FALSE",
    ];
    bank().run(async |race| {
        for sql in statements {
            run(race.pool(), &sql.replace("{}", &neighbour.name)).await;
        }
        let own: String = sqlx::query_scalar(super::DATABASE)
            .fetch_one(race.pool())
            .await
            .unwrap();
        run(race.pool(), &format!("USE {own}")).await;
        assert_eq!(
            number(race.pool(), &format!("SELECT COUNT(*) FROM {own}.accounts")).await,
            2
        );
    });
}
