//! Parameters and results, as a report shows them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::codes::field_type::{
    DATE, DATETIME, DOUBLE, FLOAT, INT24, LONG, LONGLONG, NEWDECIMAL, SHORT, TIME, TIMESTAMP, TINY,
    YEAR,
};
use super::packet;
use crate::engine::fields::{Fields, clock_time, show_bytes, text};
use crate::timeline::{Cell, FirstRow};

const UNSIGNED: u32 = 0x8000;
/// In place of a type: the value is not in the packet.
const ABSENT: u32 = u32::MAX;

/// The types that the packet gives for its `count` parameters, if it gives any. `bytes` start at
/// its NULL bitmap.
pub(super) fn types(bytes: &[u8], count: usize) -> Option<Vec<u32>> {
    let mut fields = Fields(bytes.get(count.div_ceil(8)..)?.strip_prefix(&[1])?);
    (0..count)
        .map(|_| fields.array().map(|bytes| u16::from_le_bytes(bytes).into()))
        .collect()
}

/// The types for an execution whose packet leaves out the values that were `sent_ahead`.
pub(super) fn without(types: &Arc<[u32]>, sent_ahead: &BTreeSet<u16>) -> Arc<[u32]> {
    if sent_ahead.is_empty() {
        return types.clone();
    }
    types
        .iter()
        .zip(0..=u16::MAX)
        .map(|(kind, at)| {
            if sent_ahead.contains(&at) {
                ABSENT
            } else {
                *kind
            }
        })
        .collect()
}

pub(super) fn of_params(bytes: &[u8], types: &[u32]) -> Vec<String> {
    let mut fields = Fields(bytes);
    let Some(nulls) = fields.bytes(types.len().div_ceil(8)) else {
        return Vec::new();
    };
    if fields.array() == Some([1]) && fields.bytes(2 * types.len()).is_none() {
        return Vec::new();
    }
    let show = |(at, kind): (usize, &u32)| match nulls[at / 8] >> (at % 8) & 1 {
        _ if *kind == ABSENT => Some("…".into()),
        1 => Some("NULL".into()),
        _ => value(&mut fields, *kind),
    };
    let mut shown: Vec<_> = types.iter().enumerate().map_while(show).collect();
    if shown.len() < types.len() {
        shown.push("…".into());
    }
    shown
}

/// What [`of_row`] needs of a column's definition: its name, and its type.
pub(super) fn add_column(columns: &mut Vec<u8>, definition: &[u8]) -> Option<()> {
    const UNSIGNED_FLAG: u8 = 32;
    let mut fields = Fields(definition);
    for _catalog_schema_and_tables in 0..4 {
        packet::string(&mut fields)?;
    }
    let name = packet::string(&mut fields)?;
    let _original_name = packet::string(&mut fields)?;
    let [.., kind, flags] = fields.array::<9>()?;
    columns.extend_from_slice(name);
    columns.extend_from_slice(&[0, kind, (flags & UNSIGNED_FLAG) << 2]);
    Some(())
}

/// It stops short where the bytes do. A row with any `formats` is binary.
pub(super) fn of_row(row: &FirstRow) -> Vec<Cell> {
    let mut columns = Fields(&row.columns);
    let column = || {
        Some((
            columns.string()?,
            u16::from_le_bytes(columns.array()?).into(),
        ))
    };
    let columns: Vec<(String, u32)> = std::iter::from_fn(column).collect();
    let mut fields = Fields(&row.bytes);
    // A zero comes first, and the bitmap's first two bits are unused.
    let nulls = match row.formats[..] {
        [] => None,
        _ => fields.bytes(1 + (columns.len() + 2).div_ceil(8)),
    };
    let cell = |(at, (name, kind)): (usize, (String, u32))| {
        let text = match nulls {
            Some(nulls) if nulls[1 + (at + 2) / 8] >> ((at + 2) % 8) & 1 == 1 => "NULL".into(),
            Some(_) => value(&mut fields, kind)?,
            None => value_in_text(&mut fields, kind)?,
        };
        Some((name, text))
    };
    columns.into_iter().enumerate().map_while(cell).collect()
}

fn value_in_text(fields: &mut Fields, kind: u32) -> Option<String> {
    if let [packet::NULL, rest @ ..] = fields.0 {
        fields.0 = rest;
        return Some("NULL".into());
    }
    let bytes = packet::string(fields)?;
    Some(match kind as u8 {
        TINY..=YEAR | NEWDECIMAL => text(bytes),
        _ => show_bytes(bytes),
    })
}

fn micros(days: u32, [hour, minute, second, fraction @ ..]: [u8; 7]) -> u64 {
    let hours = 24 * u64::from(days) + u64::from(hour);
    let seconds = (hours * 60 + u64::from(minute)) * 60 + u64::from(second);
    let fraction = u32::from_le_bytes(fraction).into();
    seconds.saturating_mul(1_000_000).saturating_add(fraction)
}

fn value(fields: &mut Fields, kind: u32) -> Option<String> {
    let size = match kind as u8 {
        TINY => 1,
        SHORT | YEAR => 2,
        LONG | INT24 => 4,
        LONGLONG => 8,
        FLOAT => return Some(f32::from_le_bytes(fields.array()?).to_string()),
        DOUBLE => return Some(f64::from_le_bytes(fields.array()?).to_string()),
        TIMESTAMP | DATE | DATETIME => {
            let [low, high, month, day, time @ ..] = padded::<11>(fields)?;
            let date = format!("{:04}-{month:02}-{day:02}", u16::from_le_bytes([low, high]));
            return Some(if kind as u8 == DATE {
                date
            } else {
                format!("{date} {}", clock_time(false, micros(0, time)))
            });
        }
        TIME => {
            let [negative, a, b, c, d, time @ ..] = padded::<12>(fields)?;
            let days = u32::from_le_bytes([a, b, c, d]);
            return Some(clock_time(negative != 0, micros(days, time)));
        }
        NEWDECIMAL => return packet::string(fields).map(text),
        _ => return packet::string(fields).map(show_bytes),
    };
    let mut wide = [0; 8];
    wide[8 - size..].copy_from_slice(fields.bytes(size)?);
    let unused = 64 - 8 * size;
    Some(match kind & UNSIGNED {
        0 => (i64::from_le_bytes(wide) >> unused).to_string(),
        _ => (u64::from_le_bytes(wide) >> unused).to_string(),
    })
}

/// A date or a time, whose last fields are left out when they are zero.
fn padded<const N: usize>(fields: &mut Fields) -> Option<[u8; N]> {
    let given = packet::string(fields)?;
    Some(std::array::from_fn(|at| {
        given.get(at).copied().unwrap_or_default()
    }))
}
