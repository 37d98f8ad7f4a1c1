//! The parameters of a COM_STMT_EXECUTE, as a report shows them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::codes::field_type::{
    DATE, DATETIME, DOUBLE, FLOAT, INT24, LONG, LONGLONG, SHORT, TIME, TIMESTAMP, TINY, YEAR,
};
use super::packet;
use crate::engine::fields::{Fields, show_bytes};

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

pub(super) fn decode(bytes: &[u8], types: &[u32]) -> Vec<String> {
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

fn value(fields: &mut Fields, kind: u32) -> Option<String> {
    let size = match kind as u8 {
        TINY => 1,
        SHORT | YEAR => 2,
        LONG | INT24 => 4,
        LONGLONG => 8,
        FLOAT => return Some(f32::from_le_bytes(fields.array()?).to_string()),
        DOUBLE => return Some(f64::from_le_bytes(fields.array()?).to_string()),
        TIMESTAMP | DATE | DATETIME => {
            let [low, high, month, day, hour, minute, second] = padded(fields)?;
            let date = format!("{:04}-{month:02}-{day:02}", u16::from_le_bytes([low, high]));
            return Some(if kind as u8 == DATE {
                date
            } else {
                format!("{date} {hour:02}:{minute:02}:{second:02}")
            });
        }
        TIME => {
            let [negative, a, b, c, d, hour, minute, second] = padded(fields)?;
            let hours = 24 * u64::from(u32::from_le_bytes([a, b, c, d])) + u64::from(hour);
            return Some(format!(
                "{}{hours:02}:{minute:02}:{second:02}",
                if negative == 0 { "" } else { "-" }
            ));
        }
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
