//! Verification codes, derived from the time so that none is stored.

use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// Time is rounded down to a multiple of this, and a code is good until the next multiple.
pub const WINDOW: Duration = Duration::from_secs(600);

/// The number of the window that `time` is in.
pub(crate) fn window(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
        / WINDOW.as_secs()
}

/// The user's six-digit code in that window.
pub(crate) fn derive(secret: &[u8], user: i64, window: u64) -> u32 {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    let digest = mac
        .chain_update(user.to_be_bytes())
        .chain_update(window.to_be_bytes())
        .finalize()
        .into_bytes();
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) % 1_000_000
}
