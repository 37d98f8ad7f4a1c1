//! A buffered, non-blocking socket that no runtime owns, so it can pass from test to test.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::sys::poll::{self, Interest};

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
    transport: Transport,
}

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Tcp,
    Unix,

    Tls,
}

impl Socket {
    pub fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self::new(Box::new(stream), Transport::Tcp))
    }

    pub fn unix(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self::new(Box::new(stream), Transport::Unix))
    }

    fn new(stream: Box<dyn Stream>, transport: Transport) -> Self {
        Self {
            stream,
            inbox: Vec::new(),
            outbox: Vec::new(),
            timeout: None,
            transport,
        }
    }

    /// Whether nobody else can read what is sent.
    pub fn is_confidential(&self) -> bool {
        self.transport != Transport::Tcp
    }

    /// The descriptor, unless there is more to the socket than that.
    pub fn hand_over(&self) -> Option<OwnedFd> {
        let is_bare =
            self.transport != Transport::Tls && self.inbox.is_empty() && self.outbox.is_empty();
        self.as_fd().try_clone_to_owned().ok().filter(|_| is_bare)
    }

    /// Once it is connected, one kind of stream is read and written like the other.
    pub fn take_over(socket: OwnedFd, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..Self::new(Box::new(TcpStream::from(socket)), Transport::Tcp)
        }
    }

    /// Puts a layer of encryption on the stream.
    #[cfg(feature = "tls")]
    pub fn wrap(
        self,
        wrap: impl FnOnce(Box<dyn Stream>) -> io::Result<Box<dyn Stream>>,
    ) -> io::Result<Self> {
        Ok(Self {
            timeout: self.timeout,
            ..Self::new(wrap(self.stream)?, Transport::Tls)
        })
    }

    /// Reads once. Returns whether anything came; the end of the stream is an error.
    pub fn fill(&mut self) -> io::Result<bool> {
        let mut chunk = [0; CHUNK];
        match self.stream.read(&mut chunk) {
            Ok(0) => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the connection was closed",
            )),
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
        self.transport != Transport::Tls && bytes < CHUNK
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
            let write = matches!(self.drain(), Ok(false));
            if !self.fill()?
                && !poll::wait_for(self.as_fd(), Interest { read: true, write }, self.timeout)
            {
                return Err(io::Error::new(
                    ErrorKind::TimedOut,
                    "the server does not answer",
                ));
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
