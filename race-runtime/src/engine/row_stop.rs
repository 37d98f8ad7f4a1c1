//! Stopping a statement between two of its rows.

pub(crate) trait StopRows {}
