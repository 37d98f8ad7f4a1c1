//! What the tests of one process share: a housekeeping thread, a private folder and a few helpers.

use std::fs;
use std::hash::{BuildHasher, Hash};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
pub(crate) use crate::sys::lock;
pub(crate) use crate::sys::process::at_exit;
use crate::sys::{accounts, files, threads};

/// Calls `chore` ten times a second on the housekeeping thread, from the first call with this
/// `once` on.
pub(crate) fn regularly(once: &'static Once, chore: fn()) {
    static CHORES: Mutex<Vec<fn()>> = Mutex::new(Vec::new());
    once.call_once(|| {
        let mut chores = lock(&CHORES);
        chores.push(chore);
        if chores.len() == 1 {
            background("race-harness", || {
                loop {
                    std::thread::sleep(Duration::from_millis(100));
                    let chores = lock(&CHORES).clone();
                    chores.iter().for_each(|chore| chore());
                }
            });
        }
    });
}

pub(crate) fn background(name: &str, work: impl FnOnce() + Send + 'static) {
    start_thread(name, work);
}

/// No test takes it for one of its own threads.
pub(crate) fn start_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    threads::as_chore(|| std::thread::Builder::new().name(name.into()).spawn(work))
        .expect("cannot start a thread")
}

/// Asks until there is an answer, less and less often, for conditions that nothing announces.
pub(crate) fn poll_until<T>(
    limit: Duration,
    mut ask: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask()? {
            return Ok(Some(answer));
        }
        if start.elapsed() > limit {
            return Ok(None);
        }
        let pause =
            (start.elapsed() / 8).clamp(Duration::from_micros(100), Duration::from_millis(100));
        std::thread::sleep(pause.mul_f32(0.5 + fastrand::f32()));
    }
}

/// A folder that only this user can enter, short enough for a socket's path.
pub(crate) fn private_dir() -> Result<PathBuf> {
    let uid = accounts::current_user_id();
    let dir = short_temp_dir().join(format!("race-test-{uid}"));
    let _ = files::create_private_dir(&dir);
    match fs::symlink_metadata(&dir) {
        Ok(meta) if meta.is_dir() && files::owner_id(&meta) == uid && files::is_private(&meta) => {
            Ok(dir)
        }
        _ => Err(Error::new(format!(
            "{} cannot be made a folder that only you can enter",
            dir.display()
        ))
        .fix("Remove it, or set TMPDIR to a folder that you can write to.")),
    }
}

pub(crate) fn short_temp_dir() -> PathBuf {
    Some(std::env::temp_dir())
        .filter(|dir| dir.as_os_str().len() < 56)
        .unwrap_or_else(|| Path::new("/tmp").into())
}

/// Unguessable lower-case hex.
pub(crate) fn secret(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the system has no random numbers");
    hex::encode(random)
}

/// A hash of `parts` in `bytes` bytes of hex, the same on every machine.
pub(crate) fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>, bytes: usize) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..bytes])
}

/// A hash that is quick on long texts even in a debug build. It is only for caches: another build
/// may differ.
pub(crate) fn fingerprint(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_secs())
}

/// FNV-1a. Replay tokens hold its results, so it must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Fnv(pub u64);

impl Default for Fnv {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Fnv {
    #[must_use]
    pub fn with(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut hash = self.0;
        for byte in bytes.as_ref() {
            hash = (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
        }
        Self(hash)
    }
}
