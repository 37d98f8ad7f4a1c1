//! Noting in a database's snapshot that its schema reads the horizon: which transactions are open on the whole server.

const MARK: &str = "horizon;";

pub(super) fn marked(snapshot: &str) -> String {
    format!("{MARK}{snapshot}")
}

pub(crate) fn is_marked(snapshot: &str) -> bool {
    snapshot.starts_with(MARK)
}

pub(crate) fn unmarked(snapshot: &str) -> &str {
    snapshot.strip_prefix(MARK).unwrap_or(snapshot)
}
