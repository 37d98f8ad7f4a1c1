//! Which other threads and processes could still act, read from `/proc`. On other systems than
//! Linux any may.
//!
//! A thread inherits its creator's signal mask. So a thread that blocks a set of real-time signals
//! of its own, which nothing sends, can tell its descendants from the threads of other tests.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use super::lock;

/// A mark is 16 signals from this one on. The C library and most programs use the ones below it.
const FIRST_SIGNAL: i32 = 45;
/// What a thread seems to have while it starts, when it blocks every signal.
const STARTING: u16 = u16::MAX;
/// The mark of the threads that do the harness's chores.
const CHORE: u16 = STARTING - 1;

/// The threads that run a test, each with the mark that it was born with.
static TEST_THREADS: Mutex<BTreeMap<ThreadId, u16>> = Mutex::new(BTreeMap::new());

/// A thread, as `/proc` numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ThreadId(u32);

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    not(target_os = "linux"),
    expect(dead_code, reason = "only Linux tells")
)]
pub(crate) enum Activity {
    /// It waits with no time limit for another thread, or for a new connection.
    Parked,
    /// It waits for another thread, with a time limit.
    Dozing,
    /// It waits in `epoll` or `poll`, with a time limit or none.
    Polling(Option<Duration>),
    /// It waits for data.
    Reading,
    /// It is in any other system call, such as a sleep.
    Waiting,
    Running,
}

/// The other threads and processes, at one moment.
#[derive(Default, PartialEq)]
pub(crate) struct Census {
    /// The threads that descend from this one.
    pub descendants: Vec<Activity>,
    /// All others, but for the harness's own.
    pub strangers: Vec<Activity>,
    /// Another thread is running a test.
    pub has_other_tests: bool,
    /// This thread has started a process that is still running.
    pub has_children: bool,
}

/// Marks what the current thread starts, until it is dropped.
pub(crate) struct Lineage {
    mark: u16,
    earlier_mark: u16,
    earlier_children: String,
    /// The marks of the threads that the latest look found. A thread keeps its mark for life.
    marks: Mutex<BTreeMap<ThreadId, u16>>,
    thread: Option<ThreadId>,
}

impl Activity {
    fn is_at_work(&self) -> bool {
        matches!(self, Self::Running | Self::Waiting | Self::Dozing)
    }
}

impl ThreadId {
    pub fn current() -> Option<Self> {
        let path = fs::read_link("/proc/thread-self").ok()?;
        path.file_name()?.to_str()?.parse().ok().map(Self)
    }

    fn read(self, file: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/self/task/{}/{file}", self.0)).ok()
    }

    fn mark(self) -> Option<u16> {
        let status = self.read("status")?;
        let mask = status
            .split_once("SigBlk:")?
            .1
            .split_ascii_whitespace()
            .next()?;
        Some((u64::from_str_radix(mask, 16).ok()? >> (FIRST_SIGNAL - 1)) as u16)
    }

    /// What the thread is doing. One that cannot be looked at counts as running.
    pub fn activity(self) -> Activity {
        self.read("syscall")
            .and_then(|line| parse_system_call(&line))
            .unwrap_or(Activity::Running)
    }
}

#[cfg(target_os = "linux")]
fn parse_system_call(line: &str) -> Option<Activity> {
    let mut words = line.split(' ');
    let number: libc::c_long = words.next()?.parse().ok()?;
    let mut argument = |at: usize| u64::from_str_radix(words.nth(at)?.strip_prefix("0x")?, 16).ok();
    let millis =
        |limit: u64| Activity::Polling(u64::try_from(limit as i32).ok().map(Duration::from_millis));
    Some(match number {
        libc::SYS_futex if argument(3)? == 0 => Activity::Parked,
        libc::SYS_futex => Activity::Dozing,
        libc::SYS_accept | libc::SYS_accept4 => Activity::Parked,
        libc::SYS_read | libc::SYS_recvfrom | libc::SYS_recvmsg => Activity::Reading,
        libc::SYS_epoll_pwait => millis(argument(3)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => millis(argument(3)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => millis(argument(2)?),
        _ => Activity::Waiting,
    })
}

#[cfg(not(target_os = "linux"))]
fn parse_system_call(_: &str) -> Option<Activity> {
    None
}

/// Keeps the threads that `start` starts out of every census.
pub(crate) fn as_chore<T>(start: impl FnOnce() -> T) -> T {
    let mark = replace_mark(CHORE);
    let started = start();
    replace_mark(mark);
    started
}

impl Lineage {
    pub fn begin() -> Self {
        static MARKS: AtomicU16 = AtomicU16::new(0);
        let mark = 1 + MARKS.fetch_add(1, Ordering::Relaxed) % (CHORE - 1);
        let earlier_mark = replace_mark(mark);
        let thread = ThreadId::current();
        if let Some(thread) = thread {
            lock(&TEST_THREADS).insert(thread, earlier_mark);
        }
        Self {
            mark,
            earlier_mark,
            earlier_children: children(),
            marks: Mutex::default(),
            thread,
        }
    }

    /// The thread that it began on.
    pub fn thread(&self) -> Option<ThreadId> {
        self.thread
    }

    /// `None` where the system does not tell.
    pub fn census(&self) -> Option<Census> {
        // One thread can wake another and park between the looks at the two, so two looks must
        // agree.
        let mut census = self.look()?;
        if census.descendants.len() + census.strangers.len() > 1 {
            let again = self.look()?;
            if again.descendants != census.descendants {
                census.descendants.push(Activity::Running);
            }
            if again.strangers != census.strangers {
                census.strangers.push(Activity::Running);
            }
        }
        Some(census)
    }

    fn look(&self) -> Option<Census> {
        let mut census = Census {
            has_children: self.has_children(),
            ..Census::default()
        };
        let test_threads = lock(&TEST_THREADS).clone();
        let known = std::mem::take(&mut *lock(&self.marks));
        let threads = fs::read_dir("/proc/self/task").ok()?.flatten();
        let threads =
            threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(ThreadId));
        for (at, thread) in threads.enumerate() {
            match test_threads.get(&thread) {
                // A test that this one started.
                Some(mark) if *mark == self.mark => census.descendants.push(Activity::Waiting),
                Some(_) => census.has_other_tests |= Some(thread) != self.thread,
                // The first thread is the test runner's, which dozes while it waits for its tests.
                None if at == 0 => census
                    .strangers
                    .extend(Some(thread.activity()).filter(|it| *it != Activity::Dozing)),
                None => match self.mark_of(thread, &known) {
                    Some(mark) if mark == self.mark || mark == STARTING => {
                        census.descendants.push(thread.activity())
                    }
                    Some(CHORE) | None => {}
                    // One stranger at work is as good as many.
                    Some(_) if census.strangers.last().is_some_and(Activity::is_at_work) => {}
                    Some(_) => census.strangers.push(thread.activity()),
                },
            }
        }
        Some(census)
    }

    fn mark_of(&self, thread: ThreadId, known: &BTreeMap<ThreadId, u16>) -> Option<u16> {
        let mark = known.get(&thread).copied().or_else(|| thread.mark())?;
        if mark != STARTING {
            lock(&self.marks).insert(thread, mark);
        }
        Some(mark)
    }

    fn has_children(&self) -> bool {
        let is_new = |pid: &&str| {
            !self
                .earlier_children
                .split(' ')
                .any(|earlier| earlier == *pid)
        };
        let is_running = |pid: &str| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            stat.rsplit_once(") ")
                .is_some_and(|(_, state)| !state.starts_with('Z'))
        };
        children()
            .split_ascii_whitespace()
            .filter(is_new)
            .any(is_running)
    }
}

impl Drop for Lineage {
    fn drop(&mut self) {
        replace_mark(self.earlier_mark);
        if let Some(thread) = self.thread {
            lock(&TEST_THREADS).remove(&thread);
        }
    }
}

fn children() -> String {
    fs::read_to_string("/proc/thread-self/children").unwrap_or_default()
}

/// Gives the current thread this mark, and returns the one that it had.
#[cfg(target_os = "linux")]
fn replace_mark(mark: u16) -> u16 {
    let mut earlier = 0;
    // SAFETY: zeroes are a valid signal set, and each call gets a pointer to that one.
    unsafe {
        let mut mask: libc::sigset_t = std::mem::zeroed();
        libc::pthread_sigmask(libc::SIG_SETMASK, std::ptr::null(), &raw mut mask);
        for bit in 0..16 {
            let signal = FIRST_SIGNAL + bit;
            earlier |= u16::from(libc::sigismember(&raw const mask, signal) == 1) << bit;
            if mark & (1 << bit) == 0 {
                libc::sigdelset(&raw mut mask, signal);
            } else {
                libc::sigaddset(&raw mut mask, signal);
            }
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const mask, std::ptr::null_mut());
    }
    earlier
}

#[cfg(not(target_os = "linux"))]
fn replace_mark(_: u16) -> u16 {
    0
}
