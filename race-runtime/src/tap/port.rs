//! A socket, for as long as it belongs to one runtime.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::engine::Socket;

pub(super) struct Port {
    readable: AsyncFd<Arc<OwnedFd>>,
    /// Only while a write is stuck: otherwise every read by the peer would wake the runtime.
    writable: Option<AsyncFd<Arc<OwnedFd>>>,
}

fn register(fd: Arc<OwnedFd>, interest: Interest) -> io::Result<AsyncFd<Arc<OwnedFd>>> {
    // SAFETY: the `Arc` keeps the descriptor open, and the same, for as long as it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

impl Port {
    pub fn new(socket: &Socket) -> io::Result<Self> {
        let fd = Arc::new(socket.as_fd().try_clone_to_owned()?);
        Ok(Self { readable: register(fd, Interest::READABLE)?, writable: None })
    }

    pub fn fd(&self) -> &Arc<OwnedFd> {
        self.readable.get_ref()
    }

    pub fn poll_fill(&self, socket: &mut Socket, cx: &mut Context) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.readable.poll_read_ready(cx))?;
            let before = socket.inbox.len();
            let has_come = socket.fill()?;
            // Reading again only to hear that there is nothing would double the system calls.
            if !has_come || socket.is_emptied_by(socket.inbox.len() - before) {
                readiness.clear_ready();
            }
            if has_come {
                return Poll::Ready(Ok(()));
            }
        }
    }

    pub fn poll_drain(&mut self, socket: &mut Socket, cx: &mut Context) -> Poll<io::Result<()>> {
        while (!socket.outbox.is_empty() || self.writable.is_some()) && !socket.drain()? {
            let writable = match self.writable.take() {
                Some(writable) => writable,
                None => register(Arc::new(socket.as_fd().try_clone_to_owned()?), Interest::WRITABLE)?,
            };
            ready!(self.writable.insert(writable).poll_write_ready(cx))?.clear_ready();
        }
        self.writable = None;
        Poll::Ready(Ok(()))
    }
}
