//! Processes that end with the test that started them.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, geteuid, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::wait_until;

pub struct Process {
    child: Child,
    output: NamedTempFile,
    /// The signal that stops it, and all that it started, at once.
    stop: Signal,
}

impl Process {
    pub fn start(command: &mut Command, stop: Signal) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(output.path()).unwrap();
        let child = command
            .stdin(Stdio::piped())
            .stdout(file())
            .stderr(file())
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
            output,
            stop,
        }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn alive_until(&mut self, what: &str, mut is_so: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            let ended = self.child.try_wait().unwrap();
            is_so(self)
                || ended.is_some_and(|status| panic!("{status} before {what}:\n{}", self.output()))
        });
    }

    /// Waits for a line `name: value`, and gives the value.
    #[track_caller]
    pub fn says(&mut self, name: &str) -> String {
        let value = |own: &Self| {
            Some(
                own.output()
                    .split_once(&format!("{name}: "))?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        self.alive_until(&format!("it says `{name}`"), |own| value(own).is_some());
        value(self).unwrap()
    }

    #[track_caller]
    pub fn ends(&mut self) -> ExitStatus {
        wait_until("the process ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn passes(&mut self) -> &mut Self {
        assert!(
            self.ends().success() && self.output().contains("1 passed"),
            "{}",
            self.output()
        );
        self
    }

    #[track_caller]
    pub fn fails(&mut self) -> &mut Self {
        assert_eq!(self.ends().code(), Some(101), "{}", self.output());
        self
    }

    /// Requires each of `phrases` in the output, wherever its lines break.
    #[track_caller]
    pub fn saying(&self, phrases: &[&str]) -> String {
        let output = self.output();
        let joined = output.split_whitespace().collect::<Vec<_>>().join(" ");
        for phrase in phrases {
            assert!(
                joined.contains(phrase),
                "the output does not say {phrase:?}:\n{output}"
            );
        }
        output
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.signal(self.stop);
            let _ = self.child.wait();
        }
    }
}

#[track_caller]
pub fn run_to_end(command: &mut Command) {
    let mut process = Process::start(command, Signal::KILL);
    assert!(
        process.ends().success(),
        "{command:?}:\n{}",
        process.output()
    );
}

/// A folder that a server's account can reach, in memory if there is room. Its name has a space.
pub fn scratch() -> TempDir {
    let has_room =
        rustix::fs::statvfs("/dev/shm").is_ok_and(|fs| fs.f_bavail * fs.f_frsize > 4 << 30);
    let parent = if has_room { "/dev/shm" } else { "/tmp" };
    tempfile::Builder::new()
        .prefix("race it")
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir_in(parent)
        .unwrap()
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// Servers refuse to run as root, so root runs them as `nobody`.
fn account() -> Option<u32> {
    let id = || {
        String::from_utf8(
            Command::new("id")
                .args(["-u", "nobody"])
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    is_root().then(|| id().trim().parse().unwrap())
}

/// Gives a file or folder to the account that servers run as.
pub fn hand_over(path: &Path) {
    chown(path, account(), None).unwrap();
}

pub fn unprivileged(program: PathBuf, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir).env_clear().env("LC_ALL", "C");
    if let Some(id) = account() {
        command.uid(id).gid(id);
    }
    command
}

/// Finds a program, also where only root's PATH looks.
pub fn installed(name: &str) -> PathBuf {
    let path = std::env::var("PATH").unwrap() + ":/usr/sbin:/usr/local/sbin";
    which::which_in(name, Some(path), "/").unwrap_or_else(|_| panic!("this test needs `{name}`"))
}

/// A TCP port that stays free while its server restarts.
pub struct Port {
    pub number: u16,
    /// Keeps other tests from choosing the same.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |number| {
            let claim = UdpSocket::bind(("127.0.0.1", number)).ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self {
                number,
                _claim: claim,
            })
        };
        // These are below the ports that the system hands to outgoing connections.
        std::iter::repeat_with(|| fastrand::u16(20_000..32_000))
            .find_map(claim)
            .unwrap()
    }
}

pub fn has_ipv6() -> bool {
    TcpListener::bind("[::1]:0").is_ok()
}

/// The addresses that a server listens on.
pub fn loopback() -> &'static str {
    if has_ipv6() {
        "127.0.0.1,::1"
    } else {
        "127.0.0.1"
    }
}
