//! Asking PostgreSQL for the types of a statement's parameters and columns, without running it.

use crate::engine::Link;
use crate::engine::fields::Fields;
use crate::engine::postgres::codes::{backend, frontend, target, type_oid};
use crate::engine::postgres::message;
use crate::engine::wire::bytes_of;
use crate::error::{Error, Result};

/// Drivers treat these as `text`.
const LIKE_TEXT: [u32; 3] = [type_oid::NAME, type_oid::BPCHAR, type_oid::VARCHAR];

pub(super) fn of_statement(link: &mut Link, sql: &str, given: &[u32]) -> Result<Vec<u32>> {
    link.receive()?;
    let count = (given.len() as u16).to_be_bytes();
    let given: Vec<u8> = given.iter().flat_map(|oid| oid.to_be_bytes()).collect();
    let outbox = &mut link.socket.outbox;
    message::put(
        outbox,
        frontend::PARSE,
        &[b"\0", &bytes_of(sql), b"\0", &count, &given],
    );
    message::put(outbox, frontend::DESCRIBE, &[&[target::STATEMENT, 0]]);
    message::put(outbox, frontend::SYNC, &[]);

    let mut types = Vec::new();
    let mut failure = None;
    loop {
        let (tag, body) = message::read(&mut link.socket)?;
        match tag {
            backend::PARAMETER_DESCRIPTION => types.extend(read_list(&body, parameter_type)?),
            backend::ROW_DESCRIPTION => types.extend(read_list(&body, column_type)?),
            backend::ERROR => failure = Some(message::error(&body)),
            backend::READY_FOR_QUERY => {
                return failure.map_or(Ok(types), |error| Err(error.into()));
            }
            _ => {}
        }
    }
}

fn read_list(body: &[u8], read_type: fn(&mut Fields) -> Option<u32>) -> Result<Vec<u32>> {
    let mut fields = Fields(body);
    let count = fields.array().map(u16::from_be_bytes);
    let types: Option<Vec<u32>> =
        count.and_then(|count| (0..count).map(|_| read_type(&mut fields)).collect());
    let types = types.ok_or_else(|| Error::protocol("a message is cut short"))?;
    Ok(types
        .into_iter()
        .map(|oid| {
            if LIKE_TEXT.contains(&oid) {
                type_oid::TEXT
            } else {
                oid
            }
        })
        .collect())
}

fn parameter_type(fields: &mut Fields) -> Option<u32> {
    fields.array().map(u32::from_be_bytes)
}

fn column_type(fields: &mut Fields) -> Option<u32> {
    let _name = fields.zero_ended()?;
    let _table_and_column: [u8; 6] = fields.array()?;
    let oid = u32::from_be_bytes(fields.array()?);
    let _size_modifier_and_format: [u8; 8] = fields.array()?;
    Some(oid)
}
