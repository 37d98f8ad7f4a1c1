//! Every Unix call, and all `unsafe` code. Nothing here knows what a race test is.

pub(crate) mod accounts;
pub(crate) mod command;
pub(crate) mod files;
pub(crate) mod handoff;
pub(crate) mod readiness;
