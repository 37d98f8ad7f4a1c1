//! Moving the time that SQL reads.

pub(crate) trait MoveClock {}
