//! The parameters of a Bind message, as a report shows them.

use std::time::{Duration, SystemTime};

use super::message;
use crate::engine::fields::{Fields, show_bytes};

const DAY: i64 = 86_400;
/// The arrays of the types that can be shown.
const ARRAYS: &[u32] =
    &[1000, 1001, 1005, 1007, 1009, 1014, 1015, 1016, 1021, 1022, 1028, 1115, 1182, 1183, 1185, 1231, 2951, 3807];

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
    let sent = Fields(fields.0).array().map_or(0, u16::from_be_bytes);
    let mut shown: Vec<_> = message::values(&mut fields).into_iter().enumerate().map(show).collect();
    shown.extend((shown.len() < sent.into()).then(|| "…".into()));
    shown
}

fn show_binary(oid: u32, value: &[u8]) -> Option<String> {
    let mut fields = Fields(value);
    Some(match oid {
        17 => format!("0x{}", hex::encode(value)),
        26 => u32::from_be_bytes(fields.array()?).to_string(),
        1700 => numeric(&mut fields)?,
        1082 => moment(i64::from(i32::from_be_bytes(fields.array()?)) * DAY)?[..10].into(),
        1083 => moment(i64::from_be_bytes(fields.array()?) / 1_000_000)?[11..19].into(),
        1114 | 1184 => moment(i64::from_be_bytes(fields.array()?).div_euclid(1_000_000))?,
        _ if ARRAYS.contains(&oid) => array(&mut fields)?,
        16 => (value != [0]).to_string(),
        21 => i16::from_be_bytes(fields.array()?).to_string(),
        23 => i32::from_be_bytes(fields.array()?).to_string(),
        20 => i64::from_be_bytes(fields.array()?).to_string(),
        700 => f32::from_be_bytes(fields.array()?).to_string(),
        701 => f64::from_be_bytes(fields.array()?).to_string(),
        2950 => [4, 2, 2, 2, 6].map(|part| hex::encode(fields.bytes(part).unwrap_or_default())).join("-"),
        3802 => show_bytes(value.get(1..)?),
        _ => return None,
    })
}

/// The time that is `seconds` after the start of 2000.
fn moment(seconds: i64) -> Option<String> {
    // The formatter starts at 1970, and the calendar repeats every 400 years.
    let later = u64::try_from(seconds + (10_957 + 5 * 146_097) * DAY).ok().filter(|later| *later < 253_402_300_800)?;
    let text = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(later)).to_string();
    Some(format!("{:04}{}", text[..4].parse::<u32>().ok()?.checked_sub(2000)?, &text[4..]))
}

/// Digits in base 10000, of which the first has the power `weight`.
fn numeric(fields: &mut Fields) -> Option<String> {
    let mut next = || fields.array().map(i16::from_be_bytes);
    let (count, weight, sign, scale) = (next()?, i32::from(next()?), next()?, usize::try_from(next()?).ok()?);
    let digits: Vec<_> = (0..count).map(|_| next()).collect::<Option<_>>()?;
    if !matches!(sign, 0 | 0x4000) || weight > 50 || scale > 200 {
        return None;
    }
    let group =
        |power: i32| format!("{:04}", usize::try_from(weight - power).ok().and_then(|at| digits.get(at)).unwrap_or(&0));
    let whole: String = (0..=weight).rev().map(group).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32).map(|place| group(-place)).collect();
    let (minus, point) = (if sign == 0 { "" } else { "-" }, if scale == 0 { "" } else { "." });
    Some(format!("{minus}{:0>1}{point}{}", whole.trim_start_matches('0'), &fraction[..scale]))
}

fn array(fields: &mut Fields) -> Option<String> {
    let mut next = || fields.array().map(u32::from_be_bytes);
    let (dimensions, _nulls, oid) = (next()?, next()?, next()?);
    if dimensions > 1 || ARRAYS.contains(&oid) {
        return None;
    }
    fields.bytes(8 * dimensions as usize)?;
    let element = || {
        let Ok(length) = usize::try_from(i32::from_be_bytes(fields.array()?)) else { return Some("NULL".into()) };
        let value = fields.bytes(length)?;
        Some(show_binary(oid, value).unwrap_or_else(|| show_bytes(value)))
    };
    Some(format!("{{{}}}", std::iter::from_fn(element).collect::<Vec<_>>().join(",")))
}
