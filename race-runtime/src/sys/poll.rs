//! Waiting for descriptors, and waking a thread that does.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

/// What a descriptor is watched for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Interest {
    pub read: bool,
    pub write: bool,
}

impl Interest {
    pub const READ: Self = Self {
        read: true,
        write: false,
    };
    pub const NONE: Self = Self {
        read: false,
        write: false,
    };
}

/// Descriptors to wait for, each with a label of the caller's.
pub(crate) struct PollSet<'a, Label> {
    fds: Vec<PollFd<'a>>,
    labels: Vec<Label>,
}

impl<'a, Label> PollSet<'a, Label> {
    pub fn new() -> Self {
        Self {
            fds: Vec::with_capacity(16),
            labels: Vec::with_capacity(16),
        }
    }

    pub fn add(&mut self, label: Label, fd: BorrowedFd<'a>, interest: Interest) {
        let flags = match (interest.read, interest.write) {
            (true, true) => PollFlags::IN | PollFlags::OUT,
            (true, false) => PollFlags::IN,
            (false, true) => PollFlags::OUT,
            // The system would still report a hang-up, again and again.
            (false, false) => return,
        };
        self.fds.push(PollFd::from_borrowed_fd(fd, flags));
        self.labels.push(label);
    }

    /// Waits until some are ready, and gives their labels. A signal, like the limit, ends the wait
    /// with none.
    pub fn wait(mut self, limit: Duration) -> Vec<Label> {
        let limit = Timespec::try_from(limit).ok();
        if rustix::event::poll(&mut self.fds, limit.as_ref()).unwrap_or(0) == 0 {
            return Vec::new();
        }
        let mut fds = self.fds.iter();
        self.labels
            .retain(|_| fds.next().is_some_and(|fd| !fd.revents().is_empty()));
        self.labels
    }
}

/// Whether `fd` can be read right now.
pub(crate) fn is_readable(fd: BorrowedFd) -> bool {
    let mut fds = [PollFd::from_borrowed_fd(fd, PollFlags::IN)];
    rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(1)
}

/// A descriptor that any thread can make readable.
pub(crate) struct Bell {
    sender: UnixStream,
    receiver: UnixStream,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        receiver.set_nonblocking(true)?;
        Ok(Self { sender, receiver })
    }

    pub fn ring(&self) {
        // A full buffer is readable already.
        let _ = (&self.sender).write(&[0]);
    }

    pub fn silence(&self) {
        let mut rings = [0; 64];
        while (&self.receiver)
            .read(&mut rings)
            .is_ok_and(|read| read == rings.len())
        {}
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.receiver.as_fd()
    }
}

impl std::os::fd::AsRawFd for Bell {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.receiver.as_raw_fd()
    }
}

/// Registers `bell` with the current tokio runtime.
pub(crate) fn register(
    bell: std::sync::Arc<Bell>,
) -> io::Result<tokio::io::unix::AsyncFd<std::sync::Arc<Bell>>> {
    // SAFETY: the `Arc` keeps the descriptor open, and the same, for as long as it is registered.
    Ok(unsafe {
        tokio::io::unix::AsyncFd::register_with_interest(bell, tokio::io::Interest::READABLE)
    }?)
}

/// Tells the peer of a socket that nothing more will be sent.
pub(crate) fn stop_sending(socket: BorrowedFd) {
    let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Write);
}

/// Waits until `fd` is ready, or a signal comes. Returns false if `limit` passes first.
pub(crate) fn wait_for(fd: BorrowedFd, interest: Interest, limit: Option<Duration>) -> bool {
    let mut one = PollSet::new();
    one.add((), fd, interest);
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    rustix::event::poll(&mut one.fds, limit.as_ref()) != Ok(0)
}
