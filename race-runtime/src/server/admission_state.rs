//! What the tests of one process know about each other while they wait for a server.
//!
//! A lease is known by the id of its control link.

use std::sync::Mutex;
use std::time::Instant;

use crate::error::Error;
use crate::harness::lock;

#[derive(Default)]
pub(crate) struct AdmissionState {
    /// Held while asking the server for a slot. It has the error that the last to ask got.
    pub shared_queue: Mutex<Option<Refusal>>,
    /// Held while waiting to be alone, so that only one test of the process asks the server.
    pub alone_queue: Mutex<()>,
    /// The leases that did not make way for a waiting test, because they were in a long run.
    long: Mutex<Vec<u64>>,
    /// The leases whose run has timed out with its thread blocked. Their claims no longer count.
    stuck: Mutex<Vec<u64>>,
    /// When a test last had to wait because it, or another, needed the server to itself.
    held_back_at: Mutex<Option<Instant>>,
}

pub(crate) struct Refusal {
    pub at: Instant,
    pub error: Error,
}

impl AdmissionState {
    pub fn note_long(&self, leases: &[u64]) {
        *lock(&self.long) = leases.into();
    }

    pub fn any_is_long(&self, leases: &[u64]) -> bool {
        lock(&self.long).iter().any(|lease| leases.contains(lease))
    }

    pub fn note_stuck(&self, lease: u64) {
        lock(&self.stuck).push(lease);
    }

    pub fn is_stuck(&self, lease: u64) -> bool {
        lock(&self.stuck).contains(&lease)
    }

    /// The lease's run has ended, so it is neither long nor stuck.
    pub fn forget(&self, lease: u64) {
        lock(&self.long).retain(|other| *other != lease);
        lock(&self.stuck).retain(|other| *other != lease);
    }

    pub fn note_held_back(&self) {
        *lock(&self.held_back_at) = Some(Instant::now());
    }

    pub fn has_held_back_since(&self, start: Instant) -> bool {
        lock(&self.held_back_at).is_some_and(|when| when > start)
    }
}
