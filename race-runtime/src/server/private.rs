//! The throwaway server that the test processes of one user share.

use std::ffi::{CStr, CString};
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown, symlink};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::OFlags;

use super::programs::programs;
use crate::engine::Dialect;
use crate::error::{Error, Result};
use crate::harness::{background, digest, poll_until, private_dir, secret, short_temp_dir};
use crate::settings::var;

/// Runs the server, and removes it once nobody has used it for 30 s.
///
/// Each user holds the pipe on stdin open, so `cat` returns when the last one has gone, however it died. A new user
/// also puts a file in `alive`, which `rmdir` cannot race with.
const WATCHER: &str = r#"
( sh -c "$LAUNCH" & echo $! > "$DIR/pid"; wait $!; : > "$DIR/stopped" ) < /dev/null > "$DIR/log" 2>&1 &
left=30
while [ -d "$DIR/alive" ]; do
    [ -e "$DIR/alive/used" ] && rm -f "$DIR/alive/used" && [ $left -lt 30 ] && left=30
    cat; sleep 2; left=$((left - 2))
    [ -e "$DIR/keep" ] && rm -f "$DIR/keep" && left=3600
    if [ $left -le 0 ] || [ -e "$DIR/stopped" ]; then rmdir "$DIR/alive"; fi
done
[ -e "$DIR/stopped" ] || kill -s "$SIGNAL" "$(cat "$DIR/pid")"
wait; rm -rf "$DIR"
"#;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Private {
    pub dir: PathBuf,
    /// Keeps the server up for as long as this process lives.
    _in_use: File,
}

impl Private {
    /// Starts the server, unless another process has.
    pub fn join(dialect: &'static dyn Dialect) -> Result<Self> {
        let bin = programs(dialect)?;
        // A server that another version of this library set up differently is not shared.
        let identity = digest([bin.as_os_str().as_encoded_bytes(), dialect.launch_script().as_bytes()], 4);
        let pointer = private_dir()?.join(format!("server-{identity}"));
        let failed = |error: io::Error| Error::new(format!("cannot start a private {}: {error}", dialect.about().name));
        let startup_lock = File::create(pointer.with_extension("lock")).map_err(failed)?;
        startup_lock.lock().map_err(failed)?;
        let private = match fs::read_link(&pointer).ok().and_then(|dir| Self::attach(dialect, dir)) {
            Some(private) => private,
            None => Self::start(dialect, &bin, &pointer).map_err(failed)?,
        };
        if !private.dir.join("ready").exists() {
            private.wait_until_ready(dialect, &bin)?;
        }
        Ok(private)
    }

    fn attach(dialect: &dyn Dialect, dir: PathBuf) -> Option<Self> {
        // Once the server has gone, anybody could make a folder with its name.
        let key = fs::symlink_metadata(dir.join("owner")).ok()?;
        if key.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        // This fails if the watcher, which holds the other end, was killed.
        let Ok(in_use) =
            OpenOptions::new().write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(dir.join("users"))
        else {
            remove_orphan(dialect, &dir);
            return None;
        };
        File::create(dir.join("alive/used")).ok()?;
        Some(Self { dir, _in_use: in_use }).filter(Self::is_up)
    }

    fn start(dialect: &dyn Dialect, bin: &Path, pointer: &Path) -> io::Result<Self> {
        let owner = rustix::process::geteuid().as_raw();
        let account = dialect.account().filter(|_| owner == 0).map(unprivileged);
        let dir = data_home(account.is_some()).join(format!("race-test-{}", secret(5)));
        DirBuilder::new().mode(0o700).create(&dir)?;
        let _ = fs::remove_file(pointer);
        symlink(&dir, pointer)?;
        File::create(dir.join("owner"))?;
        fs::create_dir(dir.join("alive"))?;
        let fifo = CString::new(dir.join("users").as_os_str().as_encoded_bytes())?;
        // SAFETY: the path ends in a zero.
        if unsafe { libc::mkfifo(fifo.as_ptr(), 0o600) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let in_use = OpenOptions::new().read(true).write(true).open(dir.join("users"))?;

        let mut watcher = Command::new("sh");
        watcher.args(["-c", WATCHER]).current_dir("/").env_clear();
        watcher.envs(["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| Some((name, var(name)?))));
        watcher.env("DIR", &dir).env("BIN", bin).env("OWNER", owner.to_string()).env("LC_ALL", "C");
        watcher.env("LAUNCH", dialect.launch_script()).env("SIGNAL", dialect.stop_signal());
        watcher.stdin(File::open(dir.join("users"))?).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some((uid, gid)) = account {
            [dir.clone(), dir.join("alive")].iter().try_for_each(|path| chown(path, Some(uid), Some(gid)))?;
            watcher.uid(uid).gid(gid);
        }
        // SAFETY: setsid is one system call, and safe between fork and exec. In a session of its own, the server
        // is not killed with the test's process group.
        unsafe { watcher.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let mut watcher = watcher.spawn()?;
        background("race-server", move || drop(watcher.wait()));
        Ok(Self { dir, _in_use: in_use })
    }

    fn wait_until_ready(&self, dialect: &dyn Dialect, bin: &Path) -> Result<()> {
        let address = dialect.private_address(&self.dir);
        let answer = poll_until(STARTUP_TIMEOUT, || match dialect.connect(&address, &address.database, None) {
            Ok(_) => Ok(Some(true)),
            Err(error) if error.is_lost() => Ok((!self.is_up()).then_some(false)),
            Err(error) => Err(error),
        })?;
        if answer == Some(true) {
            return Ok(File::create(self.dir.join("ready")).map(drop)?);
        }
        let log = fs::read_to_string(self.dir.join("log")).unwrap_or_default();
        let last: Vec<_> = log.lines().rev().take(6).collect();
        let about = dialect.about();
        let mut fix = format!(
            "Set {} to the folder of a working server, or DATABASE_URL to one that is running.",
            about.bin_variable
        );
        if log.contains("Permission denied") && dialect.account().is_some() {
            fix = format!(
                "{} does not run as root, so other users must be able to reach its programs. {fix}",
                about.name
            );
        }
        let log = last.into_iter().rev().collect::<Vec<_>>().join("\n");
        Err(Error::new(format!("the private {} from {} did not start:\n{log}", about.name, bin.display())).fix(fix))
    }

    pub fn is_up(&self) -> bool {
        self.dir.join("alive").exists() && !self.dir.join("stopped").exists()
    }

    pub fn keep_running(&self) {
        let _ = File::create(self.dir.join("keep"));
    }
}

/// Does what a watcher that was killed could not.
fn remove_orphan(dialect: &dyn Dialect, dir: &Path) {
    // Only while the server answers is its process id certain to be its own.
    let answers = dialect.private_address(dir).socket.is_some_and(|socket| UnixStream::connect(socket).is_ok());
    if let (true, Ok(pid), Ok(folder)) = (answers, fs::read_to_string(dir.join("pid")), fs::metadata(dir)) {
        let mut kill = Command::new("sh");
        let _ = kill.args(["-c", r#"kill -s "$0" "$1""#, dialect.stop_signal(), pid.trim()]).uid(folder.uid()).output();
        let _ = poll_until(Duration::from_secs(10), || Ok(dir.join("stopped").exists().then_some(())));
    }
    let _ = fs::remove_dir_all(dir);
}

/// Memory, where the system offers enough of it as a folder.
fn data_home(for_another_user: bool) -> PathBuf {
    if rustix::fs::statvfs("/dev/shm").is_ok_and(|fs| fs.f_bavail * fs.f_frsize > 3 << 30) {
        return "/dev/shm".into();
    }
    // Root's TMPDIR is often closed to the account that the server runs as.
    let is_open = |dir: &Path| dir.ancestors().all(|dir| fs::metadata(dir).is_ok_and(|meta| meta.mode() & 1 != 0));
    Some(short_temp_dir()).filter(|dir| !for_another_user || is_open(dir)).unwrap_or_else(|| "/tmp".into())
}

/// The user and group of `account`, or else of `nobody`.
fn unprivileged(account: &CStr) -> (u32, u32) {
    let find = |name: &CStr| {
        let (mut entry, mut texts, mut found) = (MaybeUninit::uninit(), [0; 4096], std::ptr::null_mut());
        // SAFETY: each pointer is to a live local of the right size, and `found` is either null or the filled entry.
        unsafe {
            libc::getpwnam_r(name.as_ptr(), entry.as_mut_ptr(), texts.as_mut_ptr(), texts.len(), &raw mut found);
            found.as_ref().map(|entry| (entry.pw_uid, entry.pw_gid))
        }
    };
    [account, c"nobody"].into_iter().find_map(find).unwrap_or((65534, 65534))
}
