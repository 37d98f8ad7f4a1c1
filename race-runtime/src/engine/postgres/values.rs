//! Parameters and results, as a report shows them.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use super::codes::type_oid;
use super::message;
use crate::engine::fields::{Fields, clock_time, show_bytes, text};
use crate::timeline::{Cell, FirstRow};

const FIRST_OWN_OID: u32 = 16_384;
const DAY: i64 = 86_400;
/// The arrays of the types that can be shown.
const ARRAYS: &[u32] = &[
    1000, 1001, 1005, 1007, 1009, 1014, 1015, 1016, 1021, 1022, 1028, 1041, 1115, 1182, 1183, 1185,
    1187, 1231, 2951, 3807,
];

/// `bytes` start at the message's format codes; `types` are the parameters' OIDs, where known.
pub(super) fn of_params(bytes: &[u8], types: &[u32]) -> Vec<String> {
    let mut fields = Fields(bytes);
    let count = fields.array().map_or(0, u16::from_be_bytes);
    let binary: Vec<bool> = (0..count)
        .map_while(|_| fields.array())
        .map(|format| format == [0, 1])
        .collect();
    let show = |(at, value): (usize, Option<&[u8]>)| {
        let Some(value) = value else {
            return "NULL".into();
        };
        let typed = types
            .get(at)
            .filter(|_| binary.get(at).or(binary.first()) == Some(&true));
        typed
            .and_then(|oid| show_binary(*oid, value))
            .unwrap_or_else(|| show_bytes(value))
    };
    let sent = Fields(fields.0).array().map_or(0, u16::from_be_bytes);
    let mut shown: Vec<_> = message::values(&mut fields)
        .into_iter()
        .enumerate()
        .map(show)
        .collect();
    if shown.len() < sent.into() {
        shown.push("…".into());
    }
    shown
}

/// It stops short where the bytes do. A function that returns nothing has no cell.
pub(super) fn of_row(row: &FirstRow) -> Vec<Cell> {
    let mut columns = Fields(row.columns.get(2..).unwrap_or_default());
    let cell = |(at, value): (usize, Option<&[u8]>)| {
        let name = columns.string()?;
        let _table_and_place = columns.bytes(6)?;
        let oid = u32::from_be_bytes(columns.array()?);
        let _size_and_modifier = columns.bytes(6)?;
        let described = columns.bytes(2)?;
        let asked = row.formats.chunks(2).nth(at).or(row.formats.get(..2));
        let text = match value {
            _ if oid == type_oid::VOID => return Some(None),
            None => "NULL".into(),
            Some(value) if asked.unwrap_or(described) == [0, 0] => show_text(oid, value),
            Some(value) => show_binary(oid, value).unwrap_or_else(|| show_bytes(value)),
        };
        Some(Some((name, text)))
    };
    let values = message::values(&mut Fields(&row.bytes));
    let cells = values.into_iter().enumerate().map_while(cell);
    cells.flatten().collect()
}

fn show_text(oid: u32, value: &[u8]) -> String {
    use type_oid::{BOOL, FLOAT4, FLOAT8, INT2, INT4, INT8, NUMERIC, OID, UUID};
    match oid {
        BOOL => (value == b"t").to_string(),
        INT2 | INT4 | INT8 | OID | FLOAT4 | FLOAT8 | NUMERIC | UUID => text(value),
        _ => show_bytes(value),
    }
}

fn show_binary(oid: u32, value: &[u8]) -> Option<String> {
    let mut fields = Fields(value);
    Some(match oid {
        type_oid::BYTEA => format!("0x{}", hex::encode(value)),
        type_oid::OID => u32::from_be_bytes(fields.array()?).to_string(),
        type_oid::NUMERIC => numeric(&mut fields)?,
        type_oid::DATE => match i32::from_be_bytes(fields.array()?) {
            i32::MAX => "infinity".into(),
            i32::MIN => "-infinity".into(),
            days => moment(i64::from(days) * DAY)?[..10].into(),
        },
        type_oid::TIME => time(i64::from_be_bytes(fields.array()?)),
        type_oid::TIMESTAMP => timestamp(i64::from_be_bytes(fields.array()?), "")?,
        type_oid::TIMESTAMPTZ => timestamp(i64::from_be_bytes(fields.array()?), "Z")?,
        type_oid::INTERVAL => interval(&mut fields)?,
        type_oid::INET | type_oid::CIDR => address(value)?,
        type_oid::INT4RANGE => range(&mut fields, type_oid::INT4)?,
        type_oid::INT8RANGE => range(&mut fields, type_oid::INT8)?,
        type_oid::NUMRANGE => range(&mut fields, type_oid::NUMERIC)?,
        type_oid::DATERANGE => range(&mut fields, type_oid::DATE)?,
        type_oid::TSRANGE => range(&mut fields, type_oid::TIMESTAMP)?,
        type_oid::TSTZRANGE => range(&mut fields, type_oid::TIMESTAMPTZ)?,
        _ if ARRAYS.contains(&oid) => array(&mut fields)?,
        type_oid::BOOL => (value != [0]).to_string(),
        type_oid::INT2 => i16::from_be_bytes(fields.array()?).to_string(),
        type_oid::INT4 => i32::from_be_bytes(fields.array()?).to_string(),
        type_oid::INT8 => i64::from_be_bytes(fields.array()?).to_string(),
        type_oid::FLOAT4 => f32::from_be_bytes(fields.array()?).to_string(),
        type_oid::FLOAT8 => f64::from_be_bytes(fields.array()?).to_string(),
        type_oid::UUID => [4, 2, 2, 2, 6]
            .map(|part| hex::encode(fields.bytes(part).unwrap_or_default()))
            .join("-"),
        type_oid::JSONB => show_bytes(value.get(1..)?),
        // An array of a type of the user's starts with its count of dimensions, and a label cannot.
        FIRST_OWN_OID.. if matches!(value, [0, 0, 0, 0 | 1, 0, 0, 0, 0 | 1, ..]) => {
            array(&mut fields)?
        }
        _ => return None,
    })
}

fn time(micros: i64) -> String {
    clock_time(micros < 0, micros.unsigned_abs())
}

fn timestamp(micros: i64, zone: &str) -> Option<String> {
    const WHOLE_DAY: i64 = DAY * 1_000_000;
    Some(match micros {
        i64::MAX => "infinity".into(),
        i64::MIN => "-infinity".into(),
        _ => {
            let date = moment(micros.div_euclid(1_000_000))?;
            format!(
                "{}T{}{zone}",
                &date[..10],
                time(micros.rem_euclid(WHOLE_DAY))
            )
        }
    })
}

fn interval(fields: &mut Fields) -> Option<String> {
    let micros = i64::from_be_bytes(fields.array()?);
    let days = i32::from_be_bytes(fields.array()?);
    let months = i32::from_be_bytes(fields.array()?);
    let mut text = String::new();
    for (count, unit) in [(months, "months"), (days, "days")] {
        if count != 0 {
            text += &format!("{count} {unit} ");
        }
    }
    Some(text + &time(micros))
}

fn address(value: &[u8]) -> Option<String> {
    let ([_family, bits, _, _], bytes) = value.split_first_chunk()?;
    let address = match <[u8; 4]>::try_from(bytes) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(format!("{address}/{bits}"))
}

fn range(fields: &mut Fields, element: u32) -> Option<String> {
    const EMPTY: u8 = 1;
    const HAS_LOWEST: u8 = 2;
    const HAS_HIGHEST: u8 = 4;
    const NO_START: u8 = 8;
    const NO_END: u8 = 16;
    let [flags] = fields.array()?;
    if flags & EMPTY != 0 {
        return Some("empty".into());
    }
    let mut bound = |missing: u8| {
        if flags & missing != 0 {
            return Some(String::new());
        }
        let length = u32::from_be_bytes(fields.array()?);
        show_binary(element, fields.bytes(length as usize)?)
    };
    let open = if flags & HAS_LOWEST == 0 { '(' } else { '[' };
    let close = if flags & HAS_HIGHEST == 0 { ')' } else { ']' };
    Some(format!(
        "{open}{},{}{close}",
        bound(NO_START)?,
        bound(NO_END)?
    ))
}

/// The time that is `seconds` after the start of 2000.
fn moment(seconds: i64) -> Option<String> {
    // The formatter starts at 1970, and the calendar repeats every 400 years.
    let later = u64::try_from(seconds + (10_957 + 5 * 146_097) * DAY)
        .ok()
        .filter(|later| *later < 253_402_300_800)?;
    let text =
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(later))
            .to_string();
    Some(format!(
        "{:04}{}",
        text[..4].parse::<u32>().ok()?.checked_sub(2000)?,
        &text[4..]
    ))
}

/// Digits in base 10000, of which the first has the power `weight`.
fn numeric(fields: &mut Fields) -> Option<String> {
    const POSITIVE: i16 = 0;
    const NEGATIVE: i16 = 0x4000;
    let mut next = || fields.array().map(i16::from_be_bytes);
    let count = next()?;
    let weight = i32::from(next()?);
    let sign = next()?;
    let scale = usize::try_from(next()?).ok()?;
    let digits: Vec<_> = (0..count).map(|_| next()).collect::<Option<_>>()?;
    if !matches!(sign, POSITIVE | NEGATIVE) || weight > 50 || scale > 200 {
        return None;
    }
    let group = |power: i32| {
        format!(
            "{:04}",
            usize::try_from(weight - power)
                .ok()
                .and_then(|at| digits.get(at))
                .unwrap_or(&0)
        )
    };
    let whole: String = (0..=weight).rev().map(group).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32)
        .map(|place| group(-place))
        .collect();
    let minus = if sign == POSITIVE { "" } else { "-" };
    let point = if scale == 0 { "" } else { "." };
    Some(format!(
        "{minus}{:0>1}{point}{}",
        whole.trim_start_matches('0'),
        &fraction[..scale]
    ))
}

fn array(fields: &mut Fields) -> Option<String> {
    let mut next = || fields.array().map(u32::from_be_bytes);
    let dimensions = next()?;
    let _nulls = next()?;
    let oid = next()?;
    if dimensions > 1 || ARRAYS.contains(&oid) {
        return None;
    }
    fields.bytes(8 * dimensions as usize)?;
    let element = || {
        let Ok(length) = usize::try_from(i32::from_be_bytes(fields.array()?)) else {
            return Some("NULL".into());
        };
        let value = fields.bytes(length)?;
        let shown = (oid < FIRST_OWN_OID).then(|| show_binary(oid, value));
        Some(shown.flatten().unwrap_or_else(|| show_bytes(value)))
    };
    Some(format!(
        "{{{}}}",
        std::iter::from_fn(element).collect::<Vec<_>>().join(",")
    ))
}
