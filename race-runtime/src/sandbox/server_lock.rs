//! Waiting for a lock on the server that another test holds.

use std::time::Duration;

use crate::engine::Link;
use crate::error::{Error, Result};
use crate::harness::poll_until;

/// How long a test waits for its turn, or for another to finish migrating.
pub(super) const QUEUE_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) fn wait_for_lock(control: &mut Link, name: &str) -> Result<()> {
    let dialect = control.dialect;
    let taken = poll_until(QUEUE_TIMEOUT, || {
        Ok(dialect.try_lock(control, name)?.then_some(()))
    })?;
    taken.ok_or_else(|| {
        Error::new(format!("another test has held {name} for an hour"))
            .fix("End that test's process.")
    })
}
