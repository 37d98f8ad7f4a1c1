//! Making an error's position point into the text that the client sent.

use std::sync::Arc;

use crate::engine::fields::Fields;
use crate::engine::postgres::codes::{backend, error_field};
use crate::engine::postgres::message;
use crate::sql::position::original_position;

/// The latest text that was sent, if the proxy changed it.
pub(super) struct Edited {
    pub original: Arc<str>,
    pub sent: String,
}

impl Edited {
    /// The whole message for the error with this body, if that has a position.
    pub fn error(&self, body: &[u8]) -> Option<Vec<u8>> {
        let position = message::error(body).position?;
        let position = original_position(&self.original, &self.sent, position).to_string();
        let mut fields = Fields(body);
        let mut changed = Vec::new();
        while let (Some([field]), Some(value)) = (fields.array(), fields.zero_ended()) {
            changed.push(field);
            changed.extend(match field {
                error_field::POSITION => position.as_bytes(),
                _ => value,
            });
            changed.push(0);
        }
        let mut whole = Vec::new();
        message::put(&mut whole, backend::ERROR, &[&changed, b"\0"]);
        Some(whole)
    }
}
