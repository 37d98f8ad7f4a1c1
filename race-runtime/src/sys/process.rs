//! This process, and others.

use std::sync::Once;

use rustix::process::Pid;
use rustix::termios::tcgetwinsize;

/// Calls `chore` when the process exits by itself, however often this is called with this `once`.
pub(crate) fn at_exit(once: &'static Once, chore: extern "C" fn()) {
    // SAFETY: the function takes nothing, and is there for as long as the process.
    once.call_once(|| _ = unsafe { libc::atexit(chore) });
}

/// Whether this user has no process with that id.
pub(crate) fn is_gone(pid: i32) -> bool {
    Pid::from_raw(pid).is_some_and(|pid| rustix::process::test_kill_process(pid).is_err())
}

/// The width of the terminal that stdout or stderr is on.
pub(crate) fn terminal_columns() -> Option<usize> {
    let size = tcgetwinsize(std::io::stdout()).or_else(|_| tcgetwinsize(std::io::stderr()));
    size.ok().map(|size| size.ws_col.into())
}
