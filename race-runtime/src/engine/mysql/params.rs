//! The parameters of a COM_STMT_EXECUTE, as a report shows them.

use super::packet;
use crate::engine::link::{Fields, show_bytes};

const UNSIGNED: u32 = 0x8000;

/// The types that the packet gives for its `count` parameters, if it gives any. `bytes` start at its NULL bitmap.
pub(super) fn types(bytes: &[u8], count: usize) -> Option<Vec<u32>> {
    let mut fields = Fields(bytes.get(count.div_ceil(8)..)?.strip_prefix(&[1])?);
    (0..count).map(|_| fields.array().map(|bytes| u16::from_le_bytes(bytes).into())).collect()
}

pub(super) fn decode(bytes: &[u8], types: &[u32]) -> Vec<String> {
    let mut fields = Fields(bytes);
    let Some(nulls) = fields.bytes(types.len().div_ceil(8)) else { return Vec::new() };
    if fields.array() == Some([1]) && fields.bytes(2 * types.len()).is_none() {
        return Vec::new();
    }
    let show = |(at, kind): (usize, &u32)| match nulls[at / 8] >> (at % 8) & 1 {
        1 => Some("NULL".into()),
        _ => value(&mut fields, *kind),
    };
    types.iter().enumerate().map_while(show).collect()
}

fn value(fields: &mut Fields, kind: u32) -> Option<String> {
    let size = match kind as u8 {
        1 => 1,
        2 | 13 => 2,
        3 | 9 => 4,
        8 => 8,
        4 => return Some(f32::from_le_bytes(fields.array()?).to_string()),
        5 => return Some(f64::from_le_bytes(fields.array()?).to_string()),
        7 | 10 | 12 => {
            let [low, high, month, day, hour, minute, second] = {
                let given = packet::string(fields)?;
                std::array::from_fn(|at| given.get(at).copied().unwrap_or_default())
            };
            return Some(format!(
                "{}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}",
                u16::from_le_bytes([low, high])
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
