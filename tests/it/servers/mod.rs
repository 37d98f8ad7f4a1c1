//! Tests on servers and in processes of their own.
//!
//! A server takes seconds to start, so each test runs several checks on one.

mod certificates;
mod clock;
mod mariadb;
mod mysql;
mod postgres;
mod process;
mod project;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// Longer than anything here takes on a machine that is overloaded.
const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs each check, so that one failure does not hide the next.
fn in_turn<S>(shared: &S, checks: &[fn(&S)]) {
    let failed = checks
        .iter()
        .filter(|check| catch_unwind(AssertUnwindSafe(|| check(shared))).is_err())
        .count();
    assert_eq!(failed, 0, "some checks failed");
}

/// Runs the checks at once, for those that mostly wait.
fn together<S: Sync>(shared: &S, checks: &[fn(&S)]) {
    std::thread::scope(|scope| {
        checks
            .iter()
            .for_each(|check| drop(scope.spawn(|| check(shared))))
    });
}

/// One test for both engines, since nearly all of it is waiting.
#[test]
fn private_servers_are_shared_closed_to_others_and_short_lived() {
    together(
        &(),
        &[
            |()| postgres::both::private::life_cycle(),
            |()| mysql::both::private::life_cycle(),
        ],
    );
}
