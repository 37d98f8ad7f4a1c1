//! Blocking until a descriptor is ready.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

#[derive(Clone, Copy)]
pub(crate) enum Until {
    Readable,
    ReadableOrWritable,
}

/// Waits until one of `fds` is ready, or a signal comes. Returns false if `limit` passes first.
pub(crate) fn wait<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, until: Until, limit: Option<Duration>) -> bool {
    let flags = match until {
        Until::Readable => PollFlags::IN,
        Until::ReadableOrWritable => PollFlags::IN | PollFlags::OUT,
    };
    let mut fds: Vec<_> = fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, flags)).collect();
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    rustix::event::poll(&mut fds, limit.as_ref()) != Ok(0)
}
