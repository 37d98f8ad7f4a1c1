//! What could leak from one run to the next on MySQL.

use super::both::leaks::{Mischief, check, leaves_no_trace, unused};
use super::both::*;
use super::clients::{database_of, program};

pub const MISCHIEF: Mischief = Mischief {
    tables: &[
        "CREATE TABLE t# (id int AUTO_INCREMENT PRIMARY KEY, parent int, n int, FOREIGN KEY \
         (parent) REFERENCES t^ (id) ON DELETE CASCADE ON UPDATE CASCADE)",
        "CREATE TABLE t# (id int AUTO_INCREMENT PRIMARY KEY, parent int, n int, twice int AS (n * \
         2) STORED, FOREIGN KEY (parent) REFERENCES t^ (id) ON DELETE SET NULL)",
        r"CREATE TABLE t# (id int AUTO_INCREMENT PRIMARY KEY, parent int, n int, odd varchar(20) DEFAULT 'it''s \\ 世界', f float DEFAULT 0.1234567,
          j json DEFAULT ('[1]'), b varbinary(2) DEFAULT 0x00ff, e enum('a', 'b') DEFAULT 'b', bits bit(3) DEFAULT 5, at timestamp(3) DEFAULT '2020-01-02 03:04:05.678')",
    ],
    extras: &[
        "CREATE TRIGGER updated# AFTER UPDATE ON t# FOR EACH ROW INSERT INTO audit (what) VALUES \
         ('update')",
        "CREATE TRIGGER inserted# AFTER INSERT ON t# FOR EACH ROW INSERT INTO audit (what) VALUES \
         ('insert')",
        "CREATE INDEX by_n ON t# (n)",
        "ALTER TABLE t# AUTO_INCREMENT = 500",
    ],
    always: "CREATE TABLE audit (id int AUTO_INCREMENT PRIMARY KEY, what text); CREATE PROCEDURE \
         widen() ALTER TABLE audit ADD extra int",
    deeds: &[
        "CALL widen()",
        "PREPARE p FROM 'ALTER TABLE t# ADD extra int'; EXECUTE p",
        "TRUNCATE audit",
        "CREATE TABLE more (n int)",
        "CREATE TEMPORARY TABLE t# (n int)",
        "ALTER TABLE audit AUTO_INCREMENT = 900",
        "BEGIN; INSERT INTO audit (what) VALUES ('undone'); ROLLBACK",
        "SET @mine = 1, foreign_key_checks = 0, transaction_isolation = 'SERIALIZABLE', \
         autocommit = 0, NAMES latin1",
        "SELECT GET_LOCK('mine', 0)",
        "LOCK TABLES audit WRITE",
    ],
    writes: &[
        "UPDATE t# JOIN picks p ON p.target = t#.id SET n = 30 WHERE {row} AND {key}",
        "UPDATE picks p LEFT JOIN t# ON p.target = t#.id SET n = 31 WHERE {row} AND {key}",
        "UPDATE t#, picks p SET n = 32 WHERE {row} AND {key}",
        "UPDATE t# JOIN picks p ON p.target = t#.id SET t#.id = 33 WHERE {row} AND {key}",
        "UPDATE t# SET n = 34 WHERE {row} ORDER BY id LIMIT 1",
        "DELETE t# FROM t# WHERE {row}",
        "DELETE t# FROM t# JOIN picks p ON p.target = t#.id WHERE {row} AND {key}",
        "DELETE FROM t# USING t#, picks p WHERE {row} AND {key}",
        "REPLACE INTO t# (id, n) SELECT target, 35 FROM picks p WHERE {key}",
        "INSERT INTO t# (id, n) SELECT target, 0 FROM picks p WHERE {key} ON DUPLICATE KEY UPDATE \
         n = 36",
        "LOCK TABLES t# WRITE; DELETE t# FROM t# WHERE {row}; UNLOCK TABLES",
    ],
    uncounted: "UPDATE performance_schema.threads SET INSTRUMENTED = 'NO' WHERE PROCESSLIST_ID = CONNECTION_ID(); {};
        UPDATE performance_schema.threads SET INSTRUMENTED = 'YES' WHERE PROCESSLIST_ID = CONNECTION_ID()",
    probes: &[
        "SET information_schema_stats_expiry = 0; SELECT TABLE_NAME, NULLIF(AUTO_INCREMENT, 1) \
         FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() ORDER BY 1",
        "SELECT COUNT(*) FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE()",
        "SELECT @mine, @@sql_mode, @@foreign_key_checks, @@transaction_isolation, @@autocommit, \
         @@character_set_client, IS_FREE_LOCK('mine'), LAST_INSERT_ID()",
        "SELECT (SELECT COUNT(*) FROM audit), (SELECT COUNT(id) FROM t3)",
    ],
    dump: |url| {
        let mut dump = program("mysqldump", url);
        dump.args([
            "--hex-blob",
            "--no-tablespaces",
            "--loose-column-statistics=0",
            &crate::support::for_mariadb("--set-gtid-purged=OFF"),
            database_of(url),
        ]);
        dump
    },
};

#[test]
fn a_used_database_dumps_like_a_new_one() {
    check(&MISCHIEF);
}

const SHOP: &str = "
    CREATE TABLE users (id int PRIMARY KEY, email varchar(50) UNIQUE); INSERT INTO users VALUES (1, 'a@x');
    CREATE TABLE wallets (id int PRIMARY KEY, owner int, balance int, KEY (owner)); INSERT INTO wallets VALUES (1, 1, 100);";
const SPEND: &str = "UPDATE wallets w JOIN users u ON u.id = w.owner SET balance = balance - 70 \
     WHERE email = 'a@x'";

/// If the first run spent the money for good, no later order could show the overdraft.
#[test]
fn a_race_through_a_joined_update_is_found() {
    let balance = "SELECT CAST(balance AS SIGNED) FROM wallets";
    let verdict = unused(SHOP)
        .explore(race_runtime::Explore::all())
        .try_run(async |race| {
            let withdraw = async move |db: sqlx::MySqlPool| {
                if number(&db, balance).await >= 70 {
                    run(&db, SPEND).await;
                }
            };
            tokio::join!(race.spawn("alice", withdraw), race.spawn("bob", withdraw));
            assert!(number(race.pool(), balance).await >= 0, "overdrawn");
        });
    crate::support::fails_saying(verdict, &["overdrawn"]);
}

#[test]
fn a_joined_write_is_undone_behind_a_routine_a_trigger_or_a_cascade() {
    let schema = format!(
        "{SHOP} CREATE PROCEDURE spend() {SPEND};
         CREATE FUNCTION spent() RETURNS int DETERMINISTIC BEGIN {SPEND}; RETURN 1; END;
         CREATE TABLE orders (n int); CREATE TRIGGER pay AFTER INSERT ON orders FOR EACH ROW {SPEND};
         CREATE TABLE cards (wallet int, FOREIGN KEY (wallet) REFERENCES wallets (id) ON DELETE CASCADE);
         INSERT INTO cards VALUES (1)"
    );
    let delete = "DELETE FROM wallets WHERE owner IN (SELECT id FROM users WHERE email = 'a@x')";
    for deed in [
        "CALL spend()",
        "SELECT spent()",
        "INSERT INTO orders VALUES (1)",
        delete,
    ] {
        leaves_no_trace(
            unused(&schema),
            3,
            "SELECT balance FROM wallets; SELECT wallet FROM cards",
            deed,
        );
    }
}

/// TRUNCATE gives a table a new id.
#[test]
fn a_table_that_was_only_locked_is_not_reloaded() {
    let look = "SELECT TABLE_ID FROM information_schema.INNODB_TABLES WHERE NAME LIKE \
         CONCAT(DATABASE(), '/%') ORDER BY 1";
    leaves_no_trace(
        unused(BANK),
        3,
        look,
        &format!("{LOCK_1}; SELECT n FROM log FOR UPDATE"),
    );
}

/// After a DELETE of the row they would block each other, which hides get-or-create bugs.
#[test]
fn two_locking_reads_of_a_missing_row_never_block_each_other() {
    let missing = "SELECT * FROM accounts WHERE id = 3 FOR UPDATE NOWAIT";
    bank().stress(20).run(async |race| {
        let (first, second) = (
            race.hold("first", missing).await,
            race.hold("second", missing).await,
        );
        first.commit().await?;
        second.commit().await?;
        assert_eq!(
            run(
                race.pool(),
                "INSERT INTO accounts VALUES (3, 0); DELETE FROM accounts WHERE id = 3"
            )
            .await,
            2
        );
        Ok::<_, sqlx::Error>(())
    });
}

#[test]
fn a_reloaded_table_has_its_statistics_and_so_its_plans() {
    let schema = "
        CREATE TABLE t (id int PRIMARY KEY, k int, v int, KEY (k));
        INSERT INTO t WITH RECURSIVE g (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM g WHERE n < 100) SELECT n, n % 50, n FROM g;
        CREATE TABLE o (id int PRIMARY KEY, k int); INSERT INTO o VALUES (1, 1), (2, 1), (3, 1), (4, 1)";
    let locks = "
        BEGIN; SELECT SUM(t.v) FROM o JOIN t ON t.k = o.k FOR UPDATE;
        SELECT COUNT(*) FROM performance_schema.data_locks WHERE OBJECT_SCHEMA = DATABASE() AND OBJECT_NAME = 't'; ROLLBACK";
    leaves_no_trace(unused(schema), 8, locks, "UPDATE t SET v = 0 WHERE id = 1");
}

#[test]
fn tables_of_other_engines_are_reset() {
    for engine in ["MyISAM", "MEMORY", "CSV"] {
        let seeded = format!(
            "CREATE TABLE t (n int NOT NULL) ENGINE = {engine}; INSERT INTO t VALUES (1), (2)"
        );
        leaves_no_trace(unused(&seeded), 3, "SELECT n FROM t", "DELETE FROM t");
    }
    let counting =
        "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY) ENGINE = MyISAM AUTO_INCREMENT = 1000";
    leaves_no_trace(
        unused(counting),
        7,
        "SELECT COUNT(*) FROM t",
        "INSERT INTO t VALUES ()",
    );
}

#[test]
fn dates_and_decimals_in_json_seeds_keep_their_types() {
    for value in ["9.99", "DATE '2020-01-02'"] {
        let schema =
            format!("CREATE TABLE t (j json); INSERT INTO t VALUES (JSON_OBJECT('a', {value}))");
        leaves_no_trace(
            unused(&schema),
            2,
            "SELECT JSON_TYPE(j -> '$.a') FROM t",
            "DELETE FROM t",
        );
    }
}

#[test]
fn a_session_keeps_its_databases_character_set() {
    leaves_no_trace(
        unused("ALTER DATABASE CHARACTER SET latin1"),
        3,
        "SELECT @@character_set_database",
        "DO 0",
    );
}

#[test]
fn a_transaction_that_would_outlive_the_test_is_refused() {
    let verdict = bank().try_run(async |race| {
        script(
            &race,
            "actor",
            &[
                "XA START 'x'",
                "DELETE FROM accounts",
                "XA END 'x'",
                "XA PREPARE 'x'",
            ],
        )
        .await
    });
    crate::support::fails_saying(verdict, &["`XA PREPARE` was refused", "ONE PHASE"]);
}
