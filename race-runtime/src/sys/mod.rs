//! Every Unix call, and all `unsafe` code. Nothing here knows what a race test is.

pub(crate) mod accounts;
pub(crate) mod command;
pub(crate) mod descriptors;
pub(crate) mod files;
pub(crate) mod handoff;
pub(crate) mod interrupt;
pub(crate) mod poll;
pub(crate) mod process;
pub(crate) mod threads;
pub(crate) mod waker;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. Tests panic as a matter of course, so poison means nothing here.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
