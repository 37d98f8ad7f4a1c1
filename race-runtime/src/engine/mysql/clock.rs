//! Moving the time that SQL reads.

use super::My;
use crate::engine::clock::MoveClock;

impl MoveClock for My {}
