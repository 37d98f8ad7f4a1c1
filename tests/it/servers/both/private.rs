//! The server that starts when no URL is set. A TMPDIR of their own gives these processes one of their own.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::*;

pub fn life_cycle() {
    let project = project();
    let start = |part, query| project.start(part, &[("QUERY", query)]);
    let home = |child: &mut Process| PathBuf::from(child.says("answer")).parent().unwrap().to_owned();
    let pid = |home: &Path| fs::read_to_string(home.join("pid")).unwrap().trim().to_owned();

    let mut crowd: Vec<_> = (0..4).map(|_| start("hang", DATA_DIR)).collect();
    let homes: Vec<_> = crowd.iter_mut().map(home).collect();
    assert!(homes.iter().all(|home| *home == homes[0]), "{homes:?}");
    assert_eq!(start("ask", HAS_TCP).passes().says("answer"), "0");
    assert_eq!(fs::metadata(&homes[0]).unwrap().mode() & 0o077, 0);
    if is_root() {
        let mut stranger = Command::new("sh");
        stranger.args(["-c", r#"[ -d "$0" ] && ! cd "$0""#]).arg(&homes[0]).current_dir("/").uid(54321).gid(54321);
        run_to_end(&mut stranger);
    }
    drop(crowd);

    // A server that has crashed is replaced.
    assert!(signal(&pid(&homes[0]), STOP));
    wait_until("the crashed server's folder has gone", || !homes[0].exists());

    // So is one whose watcher, which leads its process group, was killed.
    let orphan = home(&mut start("hang", DATA_DIR));
    let server = pid(&orphan);
    // SAFETY: it only reads.
    let watcher = unsafe { libc::getpgid(server.parse().unwrap()) };
    assert!(watcher > 1 && signal(&watcher.to_string(), "KILL"));
    wait_until("the watcher has gone", || {
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(orphan.join("users")).is_err()
    });
    let mut last = start("hang", DATA_DIR);
    let second = home(&mut last);
    wait_until("the orphan has gone", || !signal(&server, "0") && !orphan.exists());
    let server = pid(&second);

    drop(last);
    let killed = Instant::now();
    wait_until("the server's folder has gone", || !second.exists());
    assert!(killed.elapsed() < Duration::from_secs(60), "it took {:?}", killed.elapsed());
    assert!(!signal(&server, "0"), "the server is still running");
}
