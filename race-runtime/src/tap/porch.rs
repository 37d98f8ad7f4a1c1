//! The socket file by which a test's own pools reach the tap. Making one costs, so it passes from test to test.

use std::fs;
use std::ops::Deref;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};

use super::door::{Door, unable};
use crate::error::Result;
use crate::harness::{at_exit, lock, private_dir, regularly, secret};
use crate::sandbox::Database;

/// Nobody answers at one that is not in use, so a pool that was kept in a static would wait there.
const IDLE: Duration = Duration::from_millis(200);

static UNUSED: Mutex<Vec<(Instant, SocketFile)>> = Mutex::new(Vec::new());

pub(crate) struct SocketFile {
    pub(super) door: Arc<Door>,
    pub(super) dir: PathBuf,
    pub(super) listener: UnixListener,
}

/// One test's use of a socket file.
pub(crate) struct Porch(Option<SocketFile>);

impl Porch {
    pub fn new(database: &Database) -> Result<Self> {
        let door = Door::of(database)?;
        let unused = lock(&UNUSED).extract_if(.., |(_, file)| Arc::ptr_eq(&file.door, &door)).next();
        unused.map_or_else(|| SocketFile::new(door), |(_, file)| Ok(file)).map(|file| Self(Some(file)))
    }
}

impl Deref for Porch {
    type Target = SocketFile;

    fn deref(&self) -> &SocketFile {
        self.0.as_ref().expect("the file stays until the drop")
    }
}

impl Drop for Porch {
    fn drop(&mut self) {
        static JANITOR: Once = Once::new();
        static AT_EXIT: Once = Once::new();
        extern "C" fn remove_all() {
            lock(&UNUSED).clear();
        }
        lock(&UNUSED).extend(self.0.take().map(|file| (Instant::now(), file)));
        regularly(&JANITOR, || lock(&UNUSED).retain(|(since, _)| since.elapsed() < IDLE));
        at_exit(&AT_EXIT, remove_all);
    }
}

impl SocketFile {
    fn new(door: Arc<Door>) -> Result<Self> {
        static TIDY: Once = Once::new();
        let home = private_dir()?;
        TIDY.call_once(|| {
            for entry in fs::read_dir(&home).into_iter().flatten().flatten() {
                let owner = entry
                    .file_name()
                    .to_str()
                    .and_then(|name| Pid::from_raw(name.strip_prefix('p')?.split('-').next()?.parse().ok()?));
                if owner.is_some_and(|pid| test_kill_process(pid).is_err()) {
                    let _ = fs::remove_dir_all(entry.path());
                }
            }
        });
        let dir = home.join(format!("p{}-{}", std::process::id(), secret(3)));
        fs::create_dir(&dir).map_err(unable)?;
        let listener = UnixListener::bind(door.socket_in(&dir)).map_err(unable)?;
        listener.set_nonblocking(true)?;
        Ok(Self { door, dir, listener })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.door.socket_in(&self.dir));
        let _ = fs::remove_dir(&self.dir);
    }
}
