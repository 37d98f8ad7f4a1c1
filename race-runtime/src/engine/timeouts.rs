//! The timeouts that a session has before the harness sets its own.

use std::time::Duration;

use super::pack::{list, numbers};

/// What the user's URL, role or server has set. The harness never makes one longer.
#[derive(Clone, Copy, Default)]
pub(crate) struct UserTimeouts {
    /// PostgreSQL's `statement_timeout`.
    pub statement: Option<Duration>,
    /// PostgreSQL's `lock_timeout`, or MySQL's `lock_wait_timeout`.
    pub lock: Option<Duration>,
    /// MySQL's `innodb_lock_wait_timeout`.
    pub row_lock: Option<Duration>,
}

impl UserTimeouts {
    pub fn shortest(self) -> Option<Duration> {
        [self.statement, self.lock, self.row_lock]
            .into_iter()
            .flatten()
            .min()
    }

    /// In milliseconds, with 0 for none.
    pub(super) fn pack(self) -> String {
        let all = [self.statement, self.lock, self.row_lock];
        list(all.map(|timeout| timeout.unwrap_or_default().as_millis()))
    }

    pub(super) fn unpack(packed: &str) -> Option<Self> {
        let mut all =
            numbers(packed).map(|millis| (millis > 0).then(|| Duration::from_millis(millis)));
        Some(Self {
            statement: all.next()?,
            lock: all.next()?,
            row_lock: all.next()?,
        })
    }
}
