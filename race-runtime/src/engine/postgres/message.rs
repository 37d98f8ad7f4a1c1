//! PostgreSQL's messages: a tag, a length that counts itself, and a body.

use super::codes::{backend, error_field, sqlstate};
use crate::engine::Socket;
use crate::engine::fields::{Fields, text};
use crate::error::{Error, Result, SqlError};
use crate::timeline::Notification;

pub(super) const HEADER: usize = 5;
/// In an error's message, what comes before the table and the line of a COPY's data.
pub(super) const IN_COPY: &str = ", in COPY ";

pub(super) fn put(out: &mut Vec<u8>, tag: u8, parts: &[&[u8]]) {
    out.push(tag);
    put_untagged(out, parts);
}

pub(super) fn put_untagged(out: &mut Vec<u8>, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    out.extend_from_slice(&(length as u32 + 4).to_be_bytes());
    for part in parts {
        out.extend_from_slice(part);
    }
}

pub(super) fn put_error(out: &mut Vec<u8>, severity: &str, state: &str, message: &str) {
    let message = message.replace('\0', " ");
    put(
        out,
        backend::ERROR,
        &[format!("S{severity}\0V{severity}\0C{state}\0M{message}\0\0").as_bytes()],
    );
}

/// The tag and whole size of the message at the front, once its header is there.
pub(super) fn peek(bytes: &[u8]) -> Result<Option<(u8, usize)>> {
    let [tag, a, b, c, d, ..] = *bytes else {
        return Ok(None);
    };
    match i32::from_be_bytes([a, b, c, d]) {
        length @ 4.. => Ok(Some((tag, length as usize + 1))),
        _ => Err(Error::protocol("a message has an impossible length")),
    }
}

/// Blocks for the next message, and gives its tag and body.
pub(super) fn read(socket: &mut Socket) -> Result<(u8, Vec<u8>)> {
    let (tag, size) = peek(&socket.take(HEADER)?)?.expect("the header is whole");
    Ok((tag, socket.take(size - HEADER)?))
}

pub(super) fn error(body: &[u8]) -> SqlError {
    let mut fields = Fields(body);
    let mut error = SqlError::default();
    while let (Some([field]), Some(value)) = (fields.array(), fields.string()) {
        match field {
            error_field::CODE => error.state = value,
            error_field::MESSAGE => error.message = value,
            error_field::POSITION => error.position = value.parse().ok(),
            // Nothing else says which row of a COPY was at fault.
            error_field::CONTEXT => {
                if let Some(row) = value
                    .lines()
                    .find_map(|context| context.strip_prefix("COPY "))
                {
                    error.message += &format!("{IN_COPY}{row}");
                }
            }
            _ => {}
        }
    }
    error.is_deadlock = error.state == sqlstate::DEADLOCK_DETECTED;
    error.is_invalid_sql = match &*error.state {
        // That something exists already is what a lost race to create it looks like.
        sqlstate::DUPLICATE_DATABASE
        | sqlstate::DUPLICATE_SCHEMA
        | sqlstate::DUPLICATE_TABLE
        | sqlstate::DUPLICATE_COLUMN
        | sqlstate::DUPLICATE_OBJECT
        | sqlstate::DUPLICATE_FUNCTION => false,
        // The wrong number of parameters is a protocol violation.
        sqlstate::FEATURE_NOT_SUPPORTED
        | sqlstate::PROTOCOL_VIOLATION
        | sqlstate::INVALID_TEXT_REPRESENTATION
        | sqlstate::NOT_IN_PREREQUISITE_STATE => true,
        state => state.starts_with("42"),
    };
    error
}

pub(super) fn notification(body: &[u8]) -> Notification {
    // The sender's id comes first.
    let mut fields = Fields(body.get(4..).unwrap_or_default());
    Notification {
        channel: fields.string().unwrap_or_default(),
        payload: text(fields.zero_ended().unwrap_or(fields.0)),
    }
}

/// The values of a row, or of a Bind message. They stop short where the bytes do.
pub(super) fn values<'a>(fields: &mut Fields<'a>) -> Vec<Option<&'a [u8]>> {
    let count = fields.array().map_or(0, u16::from_be_bytes);
    let value = |_| {
        let length = usize::try_from(i32::from_be_bytes(fields.array()?)).ok();
        Some(length.and_then(|length| fields.bytes(length.min(fields.0.len()))))
    };
    (0..count).map_while(value).collect()
}
