//! Stopping a statement between two of its rows.

use super::Pg;
use crate::engine::row_stop::StopRows;

impl StopRows for Pg {}
