//! The throwaway server that the test processes of one user share.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::programs::programs;
use crate::engine::Dialect;
use crate::error::{Error, Result};
use crate::harness::{background, digest, poll_until, private_dir, secret, short_temp_dir};
use crate::settings::var;
use crate::sys::accounts::{self, Account};
use crate::sys::{command, files};

/// Runs the server, and removes it once nobody has used it for 30 s.
///
/// Each user holds the pipe on stdin open, so `cat` returns when the last one has gone, however it
/// died. A new user also puts a file in `alive`, which `rmdir` cannot race with.
const WATCHER: &str = r#"
( sh -c "$LAUNCH" & echo $! > "$DIR/pid"; wait $!; : > "$DIR/stopped" ) \
    < /dev/null > "$DIR/log" 2>&1 &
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
const MIN_FREE_MEMORY: u64 = 3 << 30;

pub(super) struct PrivateServer {
    pub dir: PathBuf,
    /// Keeps the server up for as long as this process lives.
    _in_use: File,
}

#[derive(PartialEq)]
enum Startup {
    Ready,
    Stopped,
}

impl PrivateServer {
    /// Starts the server, unless another process has.
    pub fn join(dialect: &'static dyn Dialect) -> Result<Self> {
        let bin = programs(dialect)?;
        // A server that another version of this library set up differently is not shared.
        let identity = digest(
            [
                bin.as_os_str().as_encoded_bytes(),
                dialect.launch_script().as_bytes(),
            ],
            4,
        );
        let pointer = private_dir()?.join(format!("server-{identity}"));
        let failed = |error: io::Error| {
            Error::new(format!(
                "cannot start a private {}: {error}",
                dialect.about().name
            ))
        };
        let startup_lock = File::create(pointer.with_extension("lock")).map_err(failed)?;
        startup_lock.lock().map_err(failed)?;
        let private = match fs::read_link(&pointer)
            .ok()
            .and_then(|dir| Self::attach(dialect, dir))
        {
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
        if files::owner_id(&key) != accounts::current_user_id() {
            return None;
        }
        // This fails if the watcher, which holds the other end, was killed.
        let Ok(in_use) = files::open_fifo_for_writing(&dir.join("users")) else {
            remove_orphan(dialect, &dir);
            return None;
        };
        File::create(dir.join("alive/used")).ok()?;
        Some(Self {
            dir,
            _in_use: in_use,
        })
        .filter(Self::is_up)
    }

    fn start(dialect: &dyn Dialect, bin: &Path, pointer: &Path) -> io::Result<Self> {
        let owner = accounts::current_user_id();
        let account = match dialect.account() {
            Some(name) if owner == accounts::ROOT_ID => {
                Some(Account::find(name).unwrap_or_else(Account::nobody))
            }
            _ => None,
        };
        let dir = data_home(account).join(format!("race-test-{}", secret(5)));
        files::create_private_dir(&dir)?;
        let _ = fs::remove_file(pointer);
        files::symlink(&dir, pointer)?;
        File::create(dir.join("owner"))?;
        fs::create_dir(dir.join("alive"))?;
        files::create_private_fifo(&dir.join("users"))?;
        let in_use = OpenOptions::new()
            .read(true)
            .write(true)
            .open(dir.join("users"))?;

        let mut watcher = Command::new("sh");
        watcher.args(["-c", WATCHER]).current_dir("/").env_clear();
        watcher.envs(
            ["PATH", "LD_LIBRARY_PATH"]
                .into_iter()
                .filter_map(|name| Some((name, var(name)?))),
        );
        watcher
            .env("DIR", &dir)
            .env("BIN", bin)
            .env("OWNER", owner.to_string())
            .env("LC_ALL", "C");
        watcher
            .env("LAUNCH", dialect.launch_script())
            .env("SIGNAL", dialect.stop_signal());
        watcher
            .stdin(File::open(dir.join("users"))?)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if let Some(account) = account {
            files::set_owner(&dir, account)?;
            files::set_owner(&dir.join("alive"), account)?;
            command::run_as(&mut watcher, account);
        }
        command::detach(&mut watcher);
        let mut watcher = watcher.spawn()?;
        background("race-server", move || drop(watcher.wait()));
        Ok(Self {
            dir,
            _in_use: in_use,
        })
    }

    fn wait_until_ready(&self, dialect: &dyn Dialect, bin: &Path) -> Result<()> {
        let address = dialect.private_address(&self.dir);
        let answer = poll_until(STARTUP_TIMEOUT, || {
            match dialect.connect(&address, &address.database, None) {
                Ok(_) => Ok(Some(Startup::Ready)),
                Err(error) if error.is_lost() && self.is_up() => Ok(None),
                Err(error) if error.is_lost() => Ok(Some(Startup::Stopped)),
                Err(error) => Err(error),
            }
        })?;
        if answer == Some(Startup::Ready) {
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
        Err(Error::new(format!(
            "the private {} from {} did not start:\n{log}",
            about.name,
            bin.display()
        ))
        .fix(fix))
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
    let answers = dialect
        .private_address(dir)
        .socket
        .is_some_and(|socket| UnixStream::connect(socket).is_ok());
    if answers
        && let Ok(pid) = fs::read_to_string(dir.join("pid"))
        && let Ok(folder) = fs::metadata(dir)
    {
        let mut kill = Command::new("sh");
        kill.args([
            "-c",
            r#"kill -s "$0" "$1""#,
            dialect.stop_signal(),
            pid.trim(),
        ]);
        command::run_as_user(&mut kill, files::owner_id(&folder));
        let _ = kill.output();
        let _ = poll_until(Duration::from_secs(10), || {
            Ok(dir.join("stopped").exists().then_some(()))
        });
    }
    let _ = fs::remove_dir_all(dir);
}

/// Memory, where the system offers enough of it as a folder.
fn data_home(runs_as: Option<Account>) -> PathBuf {
    let memory = Path::new("/dev/shm");
    if files::free_bytes(memory).is_ok_and(|free| free > MIN_FREE_MEMORY) {
        return memory.into();
    }
    // Root's TMPDIR is often closed to the account that the server runs as.
    let temp = short_temp_dir();
    if runs_as.is_some() && !files::anyone_can_enter(&temp) {
        return "/tmp".into();
    }
    temp
}
