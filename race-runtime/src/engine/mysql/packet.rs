//! MySQL's packets: a three-byte length, a sequence number and a payload.

use crate::engine::Socket;
use crate::engine::fields::{Fields, text};
use crate::error::{Result, SqlError};

pub(super) const HEADER: usize = 4;
/// A payload of this size goes on in the next packet.
pub(super) const MAX_PAYLOAD: usize = 0xff_ffff;

pub(super) const OK: u8 = 0;
pub(super) const EOF: u8 = 0xfe;
pub(super) const ERR: u8 = 0xff;

pub(super) const DEADLOCK: u16 = 1213;
const NAMED_LOCK_DEADLOCK: u16 = 3058;
/// A table, a column, an index or a routine: what a lost race to create it looks like.
const ALREADY_EXISTS: [u16; 4] = [1050, 1060, 1061, 1304];

pub(super) const QUERY: u8 = 3;
pub(super) const RESET_CONNECTION: u8 = 0x1f;

pub(super) const IN_TRANSACTION: u16 = 1;
pub(super) const AUTOCOMMIT: u16 = 2;
pub(super) const MORE_RESULTS: u16 = 8;

pub(super) const WITH_DATABASE: u32 = 8;
/// With zlib, and with zstd.
pub(super) const COMPRESSION: u32 = 1 << 5 | 1 << 26;
pub(super) const SSL: u32 = 1 << 11;
pub(super) const LONG_AUTH: u32 = 1 << 21;
pub(super) const NO_EOF: u32 = 1 << 24;
/// Long passwords and flags, protocol 4.1, transactions, secure connection and auth plugins.
pub(super) const BASIC: u32 = 1 | 4 | 1 << 9 | 1 << 13 | 1 << 15 | 1 << 19 | LONG_AUTH;
/// Multiple statements and results.
pub(super) const MULTIPLE: u32 = 7 << 16;
/// What a client may choose, and its link then has too: also found rows, local files, spaces and interactive.
pub(super) const CLIENT_OPTIONS: u32 = MULTIPLE | NO_EOF | 2 | 1 << 7 | 1 << 8 | 1 << 10;

pub(super) fn put(out: &mut Vec<u8>, mut sequence: u8, payload: &[u8]) {
    let end = payload.len().is_multiple_of(MAX_PAYLOAD).then_some(&[][..]);
    for part in payload.chunks(MAX_PAYLOAD).chain(end) {
        out.extend_from_slice(&(part.len() as u32 | u32::from(sequence) << 24).to_le_bytes());
        out.extend_from_slice(part);
        sequence = sequence.wrapping_add(1);
    }
}

pub(super) fn put_ok(out: &mut Vec<u8>, sequence: u8, status: u16) {
    let [low, high] = status.to_le_bytes();
    put(out, sequence, &[OK, 0, 0, low, high, 0, 0]);
}

pub(super) fn put_error(out: &mut Vec<u8>, sequence: u8, number: u16, state: &str, message: &str) {
    put(out, sequence, &[&[ERR][..], &number.to_le_bytes(), b"#", state.as_bytes(), message.as_bytes()].concat());
}

/// The payload's length and the sequence number of the packet at the front, once its header is there.
pub(super) fn peek(bytes: &[u8]) -> Option<(usize, u8)> {
    let [a, b, c, sequence, ..] = *bytes else { return None };
    Some((u32::from_le_bytes([a, b, c, 0]) as usize, sequence))
}

/// Blocks for the next payload, and gives it with its last sequence number.
pub(super) fn read(socket: &mut Socket) -> Result<(Vec<u8>, u8)> {
    let mut payload = Vec::new();
    loop {
        let (length, sequence) = peek(&socket.take(HEADER)?).unwrap_or_default();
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
    let (number, state, message) = (u16::from_le_bytes(number), text(state), text(message));
    let is_deadlock = matches!(number, DEADLOCK | NAMED_LOCK_DEADLOCK);
    let is_invalid_sql = (state.starts_with("42") || state == "0A000") && !ALREADY_EXISTS.contains(&number);
    SqlError { number, state, message, is_deadlock, is_invalid_sql, ..SqlError::default() }
}

/// The rows changed and the status in a packet that ends a result.
pub(super) fn ending(payload: &[u8], no_eof: bool) -> Option<(u64, u16)> {
    let mut fields = Fields(payload);
    let changed = if fields.array()? == [EOF] && !no_eof {
        fields.bytes(2).map(|_| 0)?
    } else {
        let changed = number(&mut fields)?;
        number(&mut fields).map(|_| changed)?
    };
    Some((changed, u16::from_le_bytes(fields.array()?)))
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
    Some(fields.bytes(size)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

/// A length-encoded string, which stops short where the bytes do.
pub(super) fn string<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let length = number(fields)?.min(fields.0.len() as u64);
    fields.bytes(length as usize)
}
