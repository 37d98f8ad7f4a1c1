//! Gives each statement the time of the test's `Clock`.

use super::Sessions;
use crate::engine::{Link, Request};
use crate::error::Result;
use crate::ids::ConnId;

impl Sessions {
    /// Called just before a request is sent.
    pub(super) fn set_time(&self, _: ConnId, _: &Request, _: &mut Link) -> Result<()> {
        Ok(())
    }
}
