//! Finding the application's line among the calls that sent a statement.

use std::backtrace::Backtrace;
use std::collections::BTreeSet;
use std::path::Path;

use crate::timeline::Source;

/// The crates, and the starts of their families' names, that stand between an application and its
/// socket.
const PLUMBING: &[&str] = &[
    "async-stream",
    "bb8",
    "deadpool",
    "diesel",
    "either",
    "event-listener",
    "futures",
    "mio",
    "mobc",
    "mysql",
    "mysql_async",
    "pin-project",
    "postgres",
    "scoped-futures",
    "sea-orm",
    "sea-query",
    "sqlx",
    "tokio",
    "tracing",
];
/// What the folder of a dependency is in.
const DEPENDENCIES: &[&str] = &["/registry/src/", "/git/checkouts/", "/vendor/"];
const OWN_CODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");

/// From the innermost call outwards, each as `file:line`, up to where the run polls the task.
fn places(backtrace: &Backtrace) -> Vec<String> {
    let text = format!("{backtrace:#}");
    let place = |line: &str| {
        let (place, _column) = line.trim_start().strip_prefix("at ")?.rsplit_once(':')?;
        Some(place.to_owned())
    };
    let all = text.lines().filter_map(place);
    let polls = |place: &String| {
        let own = place.strip_prefix(OWN_CODE).unwrap_or_default();
        own.starts_with("exec/") && !own.starts_with("exec/sources")
    };
    all.take_while(|place| !polls(place)).collect()
}

/// The place from its crate's folder on, if that is a dependency.
fn in_dependency(place: &str) -> Option<&str> {
    DEPENDENCIES.iter().find(|folder| place.contains(*folder))?;
    let (folder, _) = place.rsplit_once("/src/")?;
    Some(&place[folder.rfind('/')? + 1..])
}

fn is_of(place: &str, family: &str) -> bool {
    let rest = in_dependency(place).and_then(|own| own.strip_prefix(family));
    rest.is_some_and(|rest| rest.starts_with(['-', '/']))
}

fn of_application(places: &[String], root: &Path) -> Option<String> {
    let is_plumbing = |place: &str| {
        place.starts_with("/rustc/")
            || place.contains("/rustlib/src/")
            || place.starts_with(OWN_CODE)
            || PLUMBING.iter().any(|family| is_of(place, family))
    };
    let place = places.iter().find(|place| !is_plumbing(place))?;
    let in_workspace = Path::new(place).strip_prefix(root).ok();
    let short = in_dependency(place).or(in_workspace.and_then(Path::to_str));
    Some(short.unwrap_or(place).into())
}

/// `None` without debug information, and in any doubt. `root` is the workspace's folder.
pub(super) fn line(source: &Source, is_rollback: bool, root: &Path) -> Option<String> {
    let (backtraces, needs_driver) = match source {
        Source::Sender(backtrace) => (std::slice::from_ref(backtrace), false),
        Source::Waits(backtraces) => (&backtraces[..], true),
    };
    let mut lines = BTreeSet::new();
    for backtrace in backtraces {
        // The ROLLBACK of a transaction that was dropped goes out with whatever comes next.
        if is_rollback && !format!("{backtrace:#}").contains("::rollback") {
            continue;
        }
        let places = places(backtrace);
        if !needs_driver || places.iter().any(|place| is_of(place, "tokio-postgres")) {
            lines.insert(of_application(&places, root));
        }
    }
    let line = lines.pop_first()?;
    line.filter(|_| lines.is_empty())
}
