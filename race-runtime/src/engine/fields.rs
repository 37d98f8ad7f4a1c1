//! Reading the fields of a message, on either protocol.

/// Reads fields from the front of a message. A short message gives `None`, never a panic.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let (front, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(front)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    /// The bytes up to the next zero.
    pub fn zero_ended(&mut self) -> Option<&'a [u8]> {
        let front = std::ffi::CStr::from_bytes_until_nul(self.0)
            .ok()?
            .to_bytes();
        self.0 = &self.0[front.len() + 1..];
        Some(front)
    }

    pub fn string(&mut self) -> Option<String> {
        self.zero_ended().map(text)
    }
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A time of day or a length of time, with only the digits of its fraction that count.
pub(super) fn clock_time(is_negative: bool, micros: u64) -> String {
    let minus = if is_negative { "-" } else { "" };
    let seconds = micros / 1_000_000;
    let fraction = format!(".{:06}", micros % 1_000_000);
    format!(
        "{minus}{:02}:{:02}:{:02}{}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        fraction.trim_end_matches('0').trim_end_matches('.')
    )
}

/// A value of no known type, for a report.
pub(super) fn show_bytes(bytes: &[u8]) -> String {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // The kept bytes may end inside a character.
    if !valid.contains('\0') && (valid.len() == bytes.len() || valid.len() > 64) {
        format!("'{valid}'")
    } else {
        format!("0x{}", hex::encode(bytes))
    }
}
