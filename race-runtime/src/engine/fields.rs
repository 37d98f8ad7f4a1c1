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

/// A parameter of no known type, for a report.
pub(super) fn show_bytes(bytes: &[u8]) -> String {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // The kept bytes may end inside a character.
    if !valid.contains('\0') && (valid.len() == bytes.len() || valid.len() > 64) {
        format!("'{valid}'")
    } else {
        format!(
            "0x{}{}",
            hex::encode(&bytes[..bytes.len().min(4)]),
            if bytes.len() > 4 { "…" } else { "" }
        )
    }
}
