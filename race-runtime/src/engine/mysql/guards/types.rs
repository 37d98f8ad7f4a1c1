//! Asking MySQL for the types of a statement's columns, without running it.

use crate::engine::Link;
use crate::engine::fields::Fields;
use crate::engine::mysql::codes::field_type::{
    DOUBLE, FLOAT, INT24, LONG, LONGLONG, SHORT, STRING, TINY, TINY_BLOB, VARCHAR,
};
use crate::engine::mysql::codes::{capability, command};
use crate::engine::mysql::login::LoginOptions;
use crate::engine::mysql::packet::{self, ERR};
use crate::engine::wire::bytes_of;
use crate::error::{Error, Result};

const UNSIGNED_FLAG: u16 = 0x20;
const BINARY_CHARSET: u16 = 63;

/// Drivers read any type of a family into the same Rust type. The numbers are beyond the protocol's
/// own.
#[derive(Clone, Copy)]
enum Family {
    Signed = 256,
    Unsigned,
    Float,
    Text,
    Bytes,
}

pub(super) fn of_columns(link: &mut Link, sql: &str) -> Result<Vec<u32>> {
    let cut_short = || Error::protocol("a packet is cut short");
    let has_eof = LoginOptions::of(&link.profile).flags & capability::DEPRECATE_EOF == 0;
    link.receive()?;
    packet::put(
        &mut link.socket.outbox,
        0,
        &[vec![command::STMT_PREPARE], bytes_of(sql)].concat(),
    );
    let answer = packet::read(&mut link.socket)?.0;
    if answer.first() == Some(&ERR) {
        return Err(packet::error(&answer).into());
    }
    let mut fields = Fields(answer.get(1..).ok_or_else(cut_short)?);
    let id: [u8; 4] = fields.array().ok_or_else(cut_short)?;
    let column_count = u16::from_le_bytes(fields.array().ok_or_else(cut_short)?);
    let parameter_count = u16::from_le_bytes(fields.array().ok_or_else(cut_short)?);

    let mut definitions = |count: u16| -> Result<Vec<Vec<u8>>> {
        let all = (0..count)
            .map(|_| Ok(packet::read(&mut link.socket)?.0))
            .collect();
        if count > 0 && has_eof {
            packet::read(&mut link.socket)?;
        }
        all
    };
    definitions(parameter_count)?;
    let columns = definitions(column_count)?;
    packet::put(
        &mut link.socket.outbox,
        0,
        &[&[command::STMT_CLOSE][..], &id].concat(),
    );
    link.socket.drain()?;
    columns
        .iter()
        .map(|column| type_of(column).ok_or_else(cut_short))
        .collect()
}

fn type_of(definition: &[u8]) -> Option<u32> {
    let mut fields = Fields(definition);
    // The catalog, the schema, and two names each for the table and the column.
    for _ in 0..6 {
        packet::string(&mut fields)?;
    }
    let _fixed_length: [u8; 1] = fields.array()?;
    let charset = u16::from_le_bytes(fields.array()?);
    let _width: [u8; 4] = fields.array()?;
    let [code] = fields.array()?;
    let flags = u16::from_le_bytes(fields.array()?);
    let family = match code {
        TINY | SHORT | INT24 | LONG | LONGLONG if flags & UNSIGNED_FLAG == 0 => Family::Signed,
        TINY | SHORT | INT24 | LONG | LONGLONG => Family::Unsigned,
        FLOAT | DOUBLE => Family::Float,
        VARCHAR | TINY_BLOB..=STRING if charset == BINARY_CHARSET => Family::Bytes,
        VARCHAR | TINY_BLOB..=STRING => Family::Text,
        other => return Some(other.into()),
    };
    Some(family as u32)
}
