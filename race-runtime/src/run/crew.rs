//! Other threads that make an exploration's next runs before it asks for them.
//!
//! The exploration still takes its runs one at a time and in its own order, so its verdict, its
//! failure and its count of runs are those of one thread. A run that was made ahead is used only if
//! it is just the run that the test's own thread would have made: with the same order, variant and
//! lessons, and with nothing learnt in it. Otherwise that thread makes the run itself.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::{Record, Variant};
use crate::core::{Lessons, Order};
use crate::harness::lock;
use crate::sandbox::Twin;

/// All that a run depends on.
#[derive(Clone)]
pub(crate) struct Job {
    pub order: Order,
    pub variant: Variant,
    pub lessons: Lessons,
}

pub(crate) struct Crew {
    size: usize,
    board: Mutex<Board>,
    changed: Condvar,
}

#[derive(Default)]
struct Board {
    /// `None` until the first job is posted.
    twin: Option<Twin>,
    /// The most urgent first.
    entries: Vec<Entry>,
    posted: u64,
    /// How many threads have a database and take jobs.
    at_work: usize,
    is_dismissed: bool,
}

struct Entry {
    id: u64,
    job: Job,
    progress: Progress,
}

enum Progress {
    Waiting,
    Running,
    /// `None` if it cannot be used.
    Done(Option<Box<Record>>),
}

/// One thread's membership. However that ends, the test's thread does not wait for it.
pub(crate) struct Member<'a> {
    crew: &'a Crew,
    is_at_work: bool,
    job: Option<u64>,
}

impl Job {
    fn is_same(&self, other: &Self) -> bool {
        self.order.is_same(&other.order)
            && self.variant == other.variant
            && self.lessons == other.lessons
    }
}

impl Crew {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            board: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// How many runs are worth posting ahead.
    pub fn appetite(&self) -> usize {
        2 * self.size
    }

    fn wait_while<'a>(
        &self,
        board: MutexGuard<'a, Board>,
        condition: impl FnMut(&mut Board) -> bool,
    ) -> MutexGuard<'a, Board> {
        let waited = self.changed.wait_while(board, condition);
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the run of the first of `jobs`, unless the caller must make it. The others may be next.
    pub fn run(&self, twin: Twin, jobs: Vec<Job>) -> Option<Record> {
        let mut board = lock(&self.board);
        board.twin = Some(twin);
        let mut earlier = std::mem::take(&mut board.entries);
        for job in jobs {
            let known = earlier.iter().position(|own| own.job.is_same(&job));
            board.posted += 1;
            let new = Entry {
                id: board.posted,
                job,
                progress: Progress::Waiting,
            };
            board
                .entries
                .push(known.map_or(new, |at| earlier.remove(at)));
        }
        // The search may yet come back to one that has been started.
        earlier.retain(|own| !matches!(own.progress, Progress::Waiting));
        earlier.truncate(self.appetite());
        board.entries.append(&mut earlier);
        self.changed.notify_all();

        let mut board = self.wait_while(board, |board| match board.entries[0].progress {
            Progress::Waiting => board.at_work > 0,
            Progress::Running => true,
            Progress::Done(_) => false,
        });
        match board.entries.remove(0).progress {
            Progress::Done(record) => record.map(|record| *record),
            _ => None,
        }
    }

    /// Has each thread end after its run.
    pub fn dismiss(&self) {
        lock(&self.board).is_dismissed = true;
        self.changed.notify_all();
    }

    /// Waits until there is work. Gives `None` if there never is.
    pub fn join(&self) -> Option<(Member<'_>, Twin)> {
        let is_early = |board: &mut Board| board.twin.is_none() && !board.is_dismissed;
        let board = self.wait_while(lock(&self.board), is_early);
        let member = Member {
            crew: self,
            is_at_work: false,
            job: None,
        };
        let twin = board.twin.clone().filter(|_| !board.is_dismissed);
        drop(board);
        Some((member, twin?))
    }
}

impl Member<'_> {
    /// `None` once the crew is dismissed.
    pub fn next_job(&mut self) -> Option<Job> {
        let mut board = lock(&self.crew.board);
        if !std::mem::replace(&mut self.is_at_work, true) {
            board.at_work += 1;
        }
        let is_waiting = |entry: &Entry| matches!(entry.progress, Progress::Waiting);
        let mut board = self.crew.wait_while(board, |board| {
            !board.is_dismissed && !board.entries.iter().any(is_waiting)
        });
        if board.is_dismissed {
            return None;
        }
        let entry = board.entries.iter_mut().find(|entry| is_waiting(entry))?;
        entry.progress = Progress::Running;
        self.job = Some(entry.id);
        Some(entry.job.clone())
    }

    pub fn finish(&mut self, record: Option<Record>) {
        let id = self.job.take();
        let mut board = lock(&self.crew.board);
        if let Some(entry) = board.entries.iter_mut().find(|entry| Some(entry.id) == id) {
            entry.progress = Progress::Done(record.map(Box::new));
        }
        self.crew.changed.notify_all();
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        lock(&self.crew.board).at_work -= usize::from(self.is_at_work);
        self.finish(None);
    }
}
