//! Moving the time that SQL reads.

use super::Pg;
use crate::engine::clock::MoveClock;

impl MoveClock for Pg {}
