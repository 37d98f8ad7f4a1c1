//! Stopping a statement between two of its rows.

use super::My;
use crate::engine::row_stop::StopRows;

impl StopRows for My {}
