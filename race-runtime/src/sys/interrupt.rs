//! Holds the first Ctrl-C back for a moment, so that running tests can report. A second one acts at
//! once.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

static PRESSED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: libc::c_int) {
    PRESSED.store(true, Ordering::SeqCst);
}

fn handler(signal: libc::c_int) -> libc::sighandler_t {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}

/// Whether Ctrl-C would end the process now.
fn is_fatal() -> bool {
    handler(libc::SIGINT) == libc::SIG_DFL
}

/// Whether other code in the process listens for a signal that somebody may send it.
pub(crate) fn has_other_listeners() -> bool {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    let nobodys = [
        libc::SIG_DFL,
        libc::SIG_IGN,
        note as extern "C" fn(libc::c_int) as libc::sighandler_t,
    ];
    let signals = [
        SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH,
    ];
    signals
        .into_iter()
        .any(|signal| !nobodys.contains(&handler(signal)))
}

/// Leaves a process alone that handles or ignores the signal.
pub(crate) fn listen() {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(|| {
        if is_fatal() {
            // SAFETY: zeroes are a valid `sigaction`, and the handler only stores to an atomic.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = note as extern "C" fn(libc::c_int) as libc::sighandler_t;
                action.sa_flags = libc::SA_RESETHAND | libc::SA_RESTART;
                libc::sigaction(libc::SIGINT, &raw const action, ptr::null_mut());
            }
        }
    });
}

/// A handler that the application added later may call ours too, and then the signal is the
/// application's.
pub(crate) fn is_pending() -> bool {
    PRESSED.swap(false, Ordering::SeqCst) && is_fatal()
}

pub(crate) fn obey() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT);
}
