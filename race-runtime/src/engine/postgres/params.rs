//! The parameters of a Bind message, as a report shows them.

use std::time::{Duration, SystemTime};

use super::message;
use crate::engine::link::{Fields, show_bytes};

/// `bytes` start at the message's format codes; `types` are the parameters' OIDs, where known.
pub(super) fn decode(bytes: &[u8], types: &[u32]) -> Vec<String> {
    let mut fields = Fields(bytes);
    let count = fields.array().map_or(0, u16::from_be_bytes);
    let binary: Vec<bool> = (0..count).map_while(|_| fields.array()).map(|format| format == [0, 1]).collect();
    let show = |(at, value): (usize, Option<&[u8]>)| {
        let Some(value) = value else { return "NULL".into() };
        let typed = types.get(at).filter(|_| binary.get(at).or(binary.first()) == Some(&true));
        typed.and_then(|oid| show_binary(*oid, value)).unwrap_or_else(|| show_bytes(value))
    };
    message::values(&mut fields).into_iter().enumerate().map(show).collect()
}

fn show_binary(oid: u32, value: &[u8]) -> Option<String> {
    let mut fields = Fields(value);
    Some(match oid {
        16 => (value != [0]).to_string(),
        21 => i16::from_be_bytes(fields.array()?).to_string(),
        23 => i32::from_be_bytes(fields.array()?).to_string(),
        20 => i64::from_be_bytes(fields.array()?).to_string(),
        700 => f32::from_be_bytes(fields.array()?).to_string(),
        701 => f64::from_be_bytes(fields.array()?).to_string(),
        2950 => [4, 2, 2, 2, 6].map(|part| hex::encode(fields.bytes(part).unwrap_or_default())).join("-"),
        3802 => show_bytes(value.get(1..)?),
        1114 | 1184 => {
            let since_2000 =
                u64::try_from(i64::from_be_bytes(fields.array()?)).ok().filter(|micros| *micros < 1 << 57)?;
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(946_684_800) + Duration::from_micros(since_2000);
            humantime::format_rfc3339_seconds(time).to_string()
        }
        _ => return None,
    })
}
