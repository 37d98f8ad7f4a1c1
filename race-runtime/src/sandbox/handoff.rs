//! Where a process that exits leaves its idle lease for the next: a socket file in the user's
//! private folder.

use std::fs;
use std::time::Duration;

use crate::error::Result;
use crate::harness::{private_dir, secret};
use crate::sys::handoff::{self, Handoff};

/// One letter, because a socket's path must be short.
const FILE_PREFIX: &str = "w";

/// Leaves `lease` under `name` for `lifetime`. The caller must not use its links again.
pub(super) fn leave(name: &str, lease: &Handoff, lifetime: Duration) -> Result<()> {
    let path = private_dir()?.join(format!("{FILE_PREFIX}{name}-{}", secret(2)));
    Ok(handoff::offer(&path, lease, lifetime)?)
}

/// Takes a lease that was left under a name that starts with `start`.
pub(super) fn take(start: &str) -> Option<Handoff> {
    let start = format!("{FILE_PREFIX}{start}");
    fs::read_dir(private_dir().ok()?)
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&start))
        .filter_map(|entry| handoff::accept(&entry.path()).ok())
        .find(|lease| !lease.sockets.is_empty())
}
