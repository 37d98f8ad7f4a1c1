//! The server that starts when no URL is set. A TMPDIR of their own gives these processes one of
//! their own.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, getpgid, kill_process, test_kill_process};

use super::*;

pub fn life_cycle() {
    let project = project();
    let start = |part, query| project.start(part, &[("QUERY", query)]);
    let home = |child: &mut Process| {
        PathBuf::from(child.says("answer"))
            .parent()
            .unwrap()
            .to_owned()
    };
    let pid = |home: &Path| {
        fs::read_to_string(home.join("pid"))
            .unwrap()
            .trim()
            .parse()
            .map(Pid::from_raw)
            .unwrap()
            .unwrap()
    };

    let mut crowd: Vec<_> = (0..4).map(|_| start("hang", DATA_DIR)).collect();
    let homes: Vec<_> = crowd.iter_mut().map(home).collect();
    assert!(homes.iter().all(|home| *home == homes[0]), "{homes:?}");
    assert_eq!(start("ask", HAS_TCP).passes().says("answer"), "0");
    assert_eq!(fs::metadata(&homes[0]).unwrap().mode() & 0o077, 0);
    if is_root() {
        let mut stranger = Command::new("sh");
        stranger
            .args(["-c", r#"[ -d "$0" ] && ! cd "$0""#])
            .arg(&homes[0])
            .current_dir("/")
            .uid(54321)
            .gid(54321);
        run_to_end(&mut stranger);
    }
    drop(crowd);

    // A server that has crashed is replaced.
    kill_process(pid(&homes[0]), STOP).unwrap();
    wait_until("the crashed server's folder has gone", || {
        !homes[0].exists()
    });

    // So is one whose watcher, which leads its process group, was killed.
    let orphan = home(&mut start("hang", DATA_DIR));
    let server = pid(&orphan);
    let watcher = getpgid(Some(server)).unwrap();
    assert!(!watcher.is_init() && kill_process(watcher, Signal::KILL).is_ok());
    wait_until("the watcher has gone", || {
        File::options()
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(orphan.join("users"))
            .is_err()
    });
    let mut last = start("hang", DATA_DIR);
    let second = home(&mut last);
    wait_until("the orphan has gone", || {
        test_kill_process(server).is_err() && !orphan.exists()
    });
    let server = pid(&second);

    drop(last);
    let killed = Instant::now();
    wait_until("the server's folder has gone", || !second.exists());
    assert!(
        killed.elapsed() < Duration::from_secs(60),
        "it took {:?}",
        killed.elapsed()
    );
    assert!(
        test_kill_process(server).is_err(),
        "the server is still running"
    );
}
