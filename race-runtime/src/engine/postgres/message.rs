//! PostgreSQL's messages: a tag, a length that counts itself, and a body.

use crate::engine::Socket;
use crate::engine::fields::Fields;
use crate::error::{Error, Result, SqlError};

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
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub(super) fn put_error(out: &mut Vec<u8>, severity: &str, state: &str, message: &str) {
    let message = message.replace('\0', " ");
    put(out, b'E', &[format!("S{severity}\0V{severity}\0C{state}\0M{message}\0\0").as_bytes()]);
}

/// The tag and whole size of the message at the front, once its header is there.
pub(super) fn peek(bytes: &[u8]) -> Result<Option<(u8, usize)>> {
    let [tag, a, b, c, d, ..] = *bytes else { return Ok(None) };
    match i32::from_be_bytes([a, b, c, d]) {
        length @ 4.. => Ok(Some((tag, length as usize + 1))),
        _ => Err(Error::protocol("a message has an impossible length")),
    }
}

/// Blocks for the next message, and gives its tag and body.
pub(super) fn read(socket: &mut Socket) -> Result<(u8, Vec<u8>)> {
    let (tag, size) = peek(&socket.take(HEADER)?)?.unwrap_or_default();
    Ok((tag, socket.take(size - HEADER)?))
}

pub(super) fn error(body: &[u8]) -> SqlError {
    let (mut fields, mut error) = (Fields(body), SqlError::default());
    while let (Some([field]), Some(value)) = (fields.array(), fields.string()) {
        match field {
            b'C' => error.state = value,
            b'M' => error.message = value,
            b'P' => error.position = value.parse().ok(),
            // Nothing else says which row of a COPY was at fault.
            b'W' => {
                let row = value.lines().find(|context| context.starts_with("COPY "));
                error.message.extend(row.map(|row| format!("{IN_COPY}{}", &row[5..])));
            }
            _ => {}
        }
    }
    error.is_deadlock = error.state == "40P01";
    error.is_invalid_sql = match &*error.state {
        // That something exists already is what a lost race to create it looks like.
        "42P04" | "42P06" | "42P07" | "42701" | "42710" | "42723" => false,
        // Not supported, the wrong number of parameters, a bad constant, and an object in the wrong state.
        "0A000" | "08P01" | "22P02" | "55000" => true,
        state => state.starts_with("42"),
    };
    error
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
