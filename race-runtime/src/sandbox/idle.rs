//! Leases that no test is using, kept for a moment for the next one.
//!
//! Under nextest the next test is another process. Connecting would be most of its cost, so it
//! inherits the links.

use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use super::handoff;
use super::lease::Lease;
use crate::harness::{at_exit, lock, regularly};
use crate::server::Server;
use crate::settings::is_nextest;

/// A lease is kept this long, since it holds a slot that another process may be waiting for.
const MAX_IDLE_TIME: Duration = Duration::from_millis(500);
const MAX_LEASES: usize = 8;

struct Idle {
    lease: Lease,
    since: Instant,
}

/// The oldest first.
static UNUSED: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

pub(super) fn put(lease: Lease) {
    static EXPIRY: Once = Once::new();
    static AT_EXIT: Once = Once::new();
    let mut unused = lock(&UNUSED);
    if unused.len() == MAX_LEASES {
        unused.remove(0);
    }
    unused.push(Idle {
        lease,
        since: Instant::now(),
    });
    drop(unused);
    regularly(&EXPIRY, || {
        lock(&UNUSED).retain(|idle| idle.since.elapsed() < MAX_IDLE_TIME)
    });
    if is_nextest() {
        at_exit(&AT_EXIT, hand_off_latest);
    }
}

pub(super) fn take(server: &Arc<Server>, key: &str) -> Option<Lease> {
    let is_wanted =
        |Idle { lease, .. }: &Idle| Arc::ptr_eq(&lease.server, server) && lease.key == key;
    let mut unused = lock(&UNUSED);
    let own = unused
        .iter()
        .rposition(is_wanted)
        .map(|at| unused.remove(at).lease);
    drop(unused);
    let mut lease = own.or_else(|| inherit(server, key))?;
    // The server never speaks first, except to end the link and the lease with it.
    match lease.control.socket.fill() {
        Ok(false) => Some(lease),
        Ok(true) | Err(_) => None,
    }
}

/// Ends one of the server's idle leases, to free its slot.
pub(super) fn end_one(server: &Arc<Server>) {
    let own = lock(&UNUSED)
        .extract_if(.., |Idle { lease, .. }| Arc::ptr_eq(&lease.server, server))
        .next();
    if own.is_none() && is_nextest() {
        handoff::take(&server.identity);
    }
}

/// Ends all of the server's idle leases, for a test that waits to be alone.
pub(super) fn end_all(server: &Arc<Server>) {
    lock(&UNUSED).retain(|Idle { lease, .. }| !Arc::ptr_eq(&lease.server, server));
    while is_nextest() && handoff::take(&server.identity).is_some() {}
}

fn inherit(server: &Arc<Server>, key: &str) -> Option<Lease> {
    if !is_nextest() {
        return None;
    }
    let inherited = handoff::take(&format!("{}{key}", server.identity))?;
    Lease::unpack(server, key, inherited)
}

extern "C" fn hand_off_latest() {
    let Some(Idle { lease, .. }) = lock(&UNUSED).pop() else {
        return;
    };
    let name = format!("{}{}", lease.server.identity, lease.key);
    if let Some(packed) = lease.pack() {
        let _ = handoff::leave(&name, &packed, MAX_IDLE_TIME);
    }
}
