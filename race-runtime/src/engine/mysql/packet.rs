//! MySQL's packets: a three-byte length, a sequence number and a payload.

use super::codes::{command, errno};
use crate::engine::Socket;
use crate::engine::fields::{Fields, text};
use crate::error::{Result, SqlError};

pub(super) const HEADER: usize = 4;
/// A payload of this size goes on in the next packet.
pub(super) const MAX_PAYLOAD: usize = 0xff_ffff;

pub(super) const OK: u8 = 0;
pub(super) const EOF: u8 = 0xfe;
pub(super) const ERR: u8 = 0xff;

/// What a lost race to create something looks like.
const ALREADY_EXISTS: [u16; 4] = [
    errno::TABLE_EXISTS,
    errno::DUP_FIELDNAME,
    errno::DUP_KEYNAME,
    errno::SP_ALREADY_EXISTS,
];

/// In place of a value in a text row.
pub(super) const NULL: u8 = 0xfb;
/// In place of a result: the server asks for the file of a LOAD DATA LOCAL.
pub(super) const LOCAL_INFILE: u8 = 0xfb;

pub(super) fn put(out: &mut Vec<u8>, mut sequence: u8, payload: &[u8]) {
    let mut put_part = |part: &[u8]| {
        let [a, b, c, _] = (part.len() as u32).to_le_bytes();
        out.extend_from_slice(&[a, b, c, sequence]);
        out.extend_from_slice(part);
        sequence = sequence.wrapping_add(1);
    };
    payload.chunks(MAX_PAYLOAD).for_each(&mut put_part);
    // Only a packet that is not full ends a payload.
    if payload.len().is_multiple_of(MAX_PAYLOAD) {
        put_part(&[]);
    }
}

pub(super) fn put_ok(out: &mut Vec<u8>, sequence: u8, status: u16) {
    let [low, high] = status.to_le_bytes();
    put(out, sequence, &[OK, 0, 0, low, high, 0, 0]);
}

pub(super) fn put_error(out: &mut Vec<u8>, sequence: u8, number: u16, state: &str, message: &str) {
    put(
        out,
        sequence,
        &[
            &[ERR][..],
            &number.to_le_bytes(),
            b"#",
            state.as_bytes(),
            message.as_bytes(),
        ]
        .concat(),
    );
}

/// The payload's length and the sequence number of the packet at the front, once its header is
/// there.
pub(super) fn peek(bytes: &[u8]) -> Option<(usize, u8)> {
    let [a, b, c, sequence, ..] = *bytes else {
        return None;
    };
    Some((u32::from_le_bytes([a, b, c, 0]) as usize, sequence))
}

/// Whether the client's packet at the front is an EXECUTE that wants its rows left in a cursor.
pub(super) fn asks_for_cursor(bytes: &[u8]) -> bool {
    const ANY_CURSOR: u8 = 0b111;
    match bytes.get(HEADER..) {
        Some([command::STMT_EXECUTE, _, _, _, _, flags, ..]) => flags & ANY_CURSOR != 0,
        _ => false,
    }
}

/// Blocks for the next payload, and gives it with its last sequence number.
pub(super) fn read(socket: &mut Socket) -> Result<(Vec<u8>, u8)> {
    let mut payload = Vec::new();
    loop {
        let (length, sequence) = peek(&socket.take(HEADER)?).expect("the header is whole");
        payload.append(&mut socket.take(length)?);
        if length < MAX_PAYLOAD {
            return Ok((payload, sequence));
        }
    }
}

pub(super) fn error(payload: &[u8]) -> SqlError {
    let (number, state, message) = match payload {
        [_, a, b, b'#', rest @ ..] if rest.len() >= 5 => ([*a, *b], &rest[..5], &rest[5..]),
        [_, a, b, message @ ..] => ([*a, *b], &b"HY000"[..], message),
        _ => Default::default(),
    };
    let number = u16::from_le_bytes(number);
    let state = text(state);
    let message = text(message);
    let is_deadlock = matches!(number, errno::LOCK_DEADLOCK | errno::USER_LOCK_DEADLOCK);
    let is_invalid_sql =
        (state.starts_with("42") || state == "0A000") && !ALREADY_EXISTS.contains(&number);
    SqlError {
        number,
        state,
        message,
        is_deadlock,
        is_stale_write: number == errno::CHECKREAD,
        is_invalid_sql,
        ..SqlError::default()
    }
}

/// What the packet that ends a result says.
pub(super) struct Ending {
    pub changed: u64,
    pub status: u16,
    /// Where the status is in the payload.
    status_at: usize,
}

pub(super) fn ending(payload: &[u8], no_eof: bool) -> Option<Ending> {
    let mut fields = Fields(payload);
    let mut changed = 0;
    if fields.array()? == [EOF] && !no_eof {
        let _warnings: [u8; 2] = fields.array()?;
    } else {
        changed = number(&mut fields)?;
        let _last_insert_id = number(&mut fields)?;
    }
    let status_at = payload.len() - fields.0.len();
    let status = u16::from_le_bytes(fields.array()?);
    Some(Ending {
        changed,
        status,
        status_at,
    })
}

/// Takes `flags` out of the status of a packet that ends a result.
pub(super) fn clear_status(payload: &mut [u8], no_eof: bool, flags: u16) {
    if let Some(ending) = ending(payload, no_eof) {
        let status = ending.status & !flags;
        payload[ending.status_at..][..2].copy_from_slice(&status.to_le_bytes());
    }
}

/// Whether a packet among the rows is the one that ends them.
pub(super) fn ends_rows(payload: &[u8], length: usize) -> bool {
    payload.first() == Some(&EOF) && length < MAX_PAYLOAD
}

/// A length-encoded number.
pub(super) fn number(fields: &mut Fields) -> Option<u64> {
    let size = match fields.array()? {
        [0xfc] => 2,
        [0xfd] => 3,
        [0xfe] => 8,
        [small] => return Some(small.into()),
    };
    Some(
        fields
            .bytes(size)?
            .iter()
            .rev()
            .fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
    )
}

/// A length-encoded string, which stops short where the bytes do.
pub(super) fn string<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let length = number(fields)?.min(fields.0.len() as u64);
    fields.bytes(length as usize)
}
