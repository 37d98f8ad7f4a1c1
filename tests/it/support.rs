//! Helpers that know no engine.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use futures::future::BoxFuture;
use race_runtime::{Failure, Summary};

/// The report of a test that must fail, without the path of its page.
#[track_caller]
pub fn report(verdict: Result<Summary, Failure>) -> String {
    let report = format!("{:120}", verdict.expect_err("the test passed"));
    report
        .split("\n\nThe whole report: ")
        .next()
        .unwrap()
        .into()
}

/// The same without the statements' sources, which are `tests/it/both/reports.rs`'s to check.
#[track_caller]
fn without_sources(report: &str) -> String {
    let is_source = |word: &&str| word.starts_with("tests/it/") && word.contains(".rs:");
    let is_row = |line: &str| line.starts_with([' ', '*']) || line.starts_with(char::is_numeric);
    let line = |line: &str| match line.rsplit(' ').next().filter(is_source) {
        Some(source) if is_row(line) => line
            .replace(source, "")
            .trim_end()
            .trim_end_matches("  at")
            .into(),
        _ => line.to_owned(),
    };
    Vec::from_iter(report.lines().map(line)).join("\n")
}

/// Whether the tests of MySQL run on MariaDB: by a URL with that scheme, or from its programs.
pub fn is_mariadb() -> bool {
    static IS_IT: LazyLock<bool> =
        LazyLock::new(
            || match std::env::var("RACE_MYSQL_URL").unwrap_or_default().as_str() {
                "" => server_program("RACE_MYSQL_BIN", "mariadbd").exists(),
                url => url.starts_with("mariadb:"),
            },
        );
    *IS_IT
}

/// `sql` is for MySQL. On MariaDB, this gives it in that server's words.
pub fn for_mariadb(sql: &str) -> String {
    const WORDS: [(&str, &str); 6] = [
        ("FOR SHARE", "LOCK IN SHARE MODE"),
        ("FOR UPDATE OF a", "FOR UPDATE"),
        ("transaction_isolation", "tx_isolation"),
        ("INNODB_TABLES", "INNODB_SYS_TABLES"),
        ("SET information_schema_stats_expiry = 0;", ""),
        ("--set-gtid-purged=OFF", "--no-autocommit"),
    ];
    let words = WORDS.iter().filter(|_| is_mariadb());
    words.fold(sql.into(), |sql, (from, to)| sql.replace(from, to))
}

/// Requires a failure whose report has each of `phrases`, wherever its lines break.
#[track_caller]
pub fn fails_saying(verdict: Result<Summary, Failure>, phrases: &[&str]) {
    let report = report(verdict);
    let joined = without_sources(&report);
    let joined = joined.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(
            joined.contains(phrase),
            "the report does not say {phrase:?}:\n{report}"
        );
    }
}

/// Compares a report with its snapshot, whatever line of its source file it names.
macro_rules! assert_report {
    ($name:expr, $report:expr) => {
        insta::with_settings!({ filters => vec![(r"\.rs:\d+", ".rs:LINE"), (r"\s+The whole report: .*", "")], omit_expression => true }, {
            insta::assert_snapshot!($name, $report);
        })
    };
}
pub(crate) use assert_report;

/// The program `name` in the folder that `variable` names.
pub fn server_program(variable: &str, name: &str) -> PathBuf {
    PathBuf::from(
        std::env::var_os(variable).unwrap_or_else(|| panic!("this test needs {variable}")),
    )
    .join(name)
}

/// A new process for the ignored test `child` in `module`.
pub fn child_test(module: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        &format!("{}::child", module.split_once("::").unwrap().1),
        "--exact",
        "--ignored",
        "--nocapture",
    ]);
    command
}

/// Sends a statement through some driver, and gives the first value of its first row.
pub type Client = Arc<dyn Fn(String) -> BoxFuture<'static, Option<i64>> + Send + Sync>;
