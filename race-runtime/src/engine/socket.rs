//! A buffered, non-blocking socket that no runtime owns, so it can pass from test to test.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

pub(crate) trait Stream: Read + Write + AsFd + Send {}
impl<S: Read + Write + AsFd + Send> Stream for S {}

const CHUNK: usize = 32 * 1024;

pub(crate) struct Socket {
    stream: Box<dyn Stream>,
    /// Read and not yet handled.
    pub inbox: Vec<u8>,
    /// Still to be written.
    pub outbox: Vec<u8>,
    /// How long a blocking call waits for the peer.
    pub timeout: Option<Duration>,
    /// Nobody else can read what is sent.
    pub is_confidential: bool,
    is_encrypted: bool,
}

impl Socket {
    pub fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self::new(Box::new(stream), false))
    }

    pub fn unix(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self::new(Box::new(stream), true))
    }

    fn new(stream: Box<dyn Stream>, is_confidential: bool) -> Self {
        Self { stream, inbox: Vec::new(), outbox: Vec::new(), timeout: None, is_confidential, is_encrypted: false }
    }

    /// The descriptor, unless there is more to the socket than that.
    pub fn hand_over(&self) -> Option<OwnedFd> {
        let is_bare = !self.is_encrypted && self.inbox.is_empty() && self.outbox.is_empty();
        self.as_fd().try_clone_to_owned().ok().filter(|_| is_bare)
    }

    /// Once it is connected, one kind of stream is read and written like the other.
    pub fn take_over(socket: OwnedFd, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..Self::new(Box::new(TcpStream::from(socket)), false) }
    }

    /// Puts a layer of encryption on the stream.
    #[cfg(feature = "tls")]
    pub fn wrap(self, wrap: impl FnOnce(Box<dyn Stream>) -> io::Result<Box<dyn Stream>>) -> io::Result<Self> {
        Ok(Self { timeout: self.timeout, is_encrypted: true, ..Self::new(wrap(self.stream)?, true) })
    }

    /// Reads once. Returns whether anything came; the end of the stream is an error.
    pub fn fill(&mut self) -> io::Result<bool> {
        let mut chunk = [0; CHUNK];
        match self.stream.read(&mut chunk) {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            Ok(read) => {
                self.inbox.extend_from_slice(&chunk[..read]);
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Whether a read that brought this many bytes took all that the system had.
    pub fn is_emptied_by(&self, bytes: usize) -> bool {
        !self.is_encrypted && bytes < CHUNK
    }

    /// Writes what the peer will take. Returns whether that was everything.
    pub fn drain(&mut self) -> io::Result<bool> {
        let mut written = 0;
        let result = loop {
            if written == self.outbox.len() {
                break self.stream.flush();
            }
            match self.stream.write(&self.outbox[written..]) {
                Ok(count) => written += count,
                Err(error) => break Err(error),
            }
        };
        discard(&mut self.outbox, written);
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Blocks until the inbox holds `bytes` bytes, writing the outbox meanwhile.
    pub fn need(&mut self, bytes: usize) -> io::Result<()> {
        while self.inbox.len() < bytes {
            // A server that hangs up has often said why, so a failed write must not stop the read.
            let writing = matches!(self.drain(), Ok(false));
            if !self.fill()? && !ready([self.as_fd()], writing, self.timeout) {
                return Err(io::Error::new(ErrorKind::TimedOut, "the server does not answer"));
            }
        }
        Ok(())
    }

    /// Blocks until the inbox holds `bytes` bytes, and removes them.
    pub fn take(&mut self, bytes: usize) -> io::Result<Vec<u8>> {
        self.need(bytes)?;
        let taken = self.inbox[..bytes].to_vec();
        discard(&mut self.inbox, bytes);
        Ok(taken)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Removes the start of a buffer, and gives back the memory that one huge message took.
pub(crate) fn discard(buffer: &mut Vec<u8>, bytes: usize) {
    if bytes < buffer.len() {
        buffer.drain(..bytes);
    } else if buffer.capacity() > 32 * CHUNK {
        *buffer = Vec::new();
    } else {
        buffer.clear();
    }
}

/// Waits until one of `fds` can be read, or written if `writing`. Returns false if `limit` passes first.
pub(crate) fn ready<'a>(fds: impl IntoIterator<Item = BorrowedFd<'a>>, writing: bool, limit: Option<Duration>) -> bool {
    let flags = if writing { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
    let mut fds: Vec<_> = fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, flags)).collect();
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    rustix::event::poll(&mut fds, limit.as_ref()) != Ok(0)
}
