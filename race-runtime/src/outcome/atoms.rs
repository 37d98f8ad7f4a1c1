//! Splitting a value into *atoms*, which vary or stay the same each by itself.
//!
//! An atom is one character of the structure of JSON and of `Debug`, a time, or all that lies
//! between two of those. So a UUID, a number or a token in Base64 is always one. Only a blob in
//! hexadecimal is split further, into bytes, since it may hold a time beside what matters.

/// Stands for NULL, which no text can be taken for.
pub(super) const NULL: &str = "\0";

/// In digits. A shorter one may be a key or a hash, and a longer one would take too much memory.
const BLOB_LENGTHS: std::ops::RangeInclusive<usize> = 66..=200_000;

fn is_structure(byte: u8) -> bool {
    matches!(
        byte,
        b' ' | b'\t'..=b'\r' | b',' | b':' | b'"' | b'\'' | b'(' | b')' | b'[' | b']' | b'{' | b'}'
    )
}

/// Whether `text` starts like `form`, in which `9` is any digit.
fn starts_like(text: &[u8], form: &[u8]) -> bool {
    let fits = |(byte, wanted): (&u8, &u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        _ => byte == wanted,
    };
    text.len() >= form.len() && text.iter().zip(form).all(fits)
}

/// The length of the time at the front, with its date if it has one.
fn time_length(text: &[u8]) -> Option<usize> {
    if !text.first()?.is_ascii_digit() {
        return None;
    }
    let has_date = starts_like(text, b"9999-99-99T9") || starts_like(text, b"9999-99-99 9");
    let start = if has_date { 11 } else { 0 };
    let clock = &text[start..];
    let in_time = |byte: &&u8| byte.is_ascii_digit() || b":.+-Z".contains(byte);
    (starts_like(clock, b"99:99") || starts_like(clock, b"9:99"))
        .then(|| start + clock.iter().take_while(in_time).count())
}

pub(super) fn split(cell: Option<&str>) -> Vec<&str> {
    let Some(mut rest) = cell else {
        return vec![NULL];
    };
    let digits = rest.strip_prefix("\\x").unwrap_or(rest);
    if BLOB_LENGTHS.contains(&digits.len()) && digits.bytes().all(|own| own.is_ascii_hexdigit()) {
        let starts = (0..rest.len()).step_by(2);
        return starts.map(|at| &rest[at..rest.len().min(at + 2)]).collect();
    }
    let mut atoms = Vec::new();
    while !rest.is_empty() {
        let bytes = rest.as_bytes();
        let word = || {
            bytes
                .iter()
                .take_while(|byte| !is_structure(**byte))
                .count()
        };
        let (atom, after) = rest.split_at(time_length(bytes).unwrap_or_else(|| word().max(1)));
        atoms.push(atom);
        rest = after;
    }
    atoms
}

/// An atom's runs of digits, and what lies between them.
pub(super) fn pieces(atom: &str) -> Vec<&str> {
    let same_sort = |a: &u8, b: &u8| a.is_ascii_digit() == b.is_ascii_digit();
    let mut rest = atom;
    let take = |run: &[u8]| {
        let (piece, after) = rest.split_at(run.len());
        rest = after;
        piece
    };
    atom.as_bytes().chunk_by(same_sort).map(take).collect()
}

pub(super) fn is_time(atom: &str) -> bool {
    time_length(atom.as_bytes()).is_some()
}

/// Whether it says that there is no value, or is no value itself.
pub(super) fn is_void(atom: &str) -> bool {
    matches!(atom, NULL | "null" | "Null" | "None")
        || atom.len() == 1 && is_structure(atom.as_bytes()[0])
}

/// Whether a random value of this form is unique, and so may be what a row is referred to by.
pub(super) fn may_be_name(atom: &str) -> bool {
    atom.len() >= 10 && !is_time(atom) && atom.parse::<f64>().is_err()
}

/// The same for each spelling of one UUID, and of one number.
pub(super) fn name(atom: &str) -> String {
    let digits = atom.replace('-', "");
    if digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return digits.to_ascii_lowercase();
    }
    atom.parse::<i64>()
        .map_or_else(|_| atom.into(), |number| number.to_string())
}
