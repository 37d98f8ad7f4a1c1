//! Leaving open sockets for the next process: a forked child holds them for a moment, and gives them to whoever asks.

use std::ffi::CString;
use std::fs;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};

use crate::error::Result;
use crate::harness::{private_dir, secret};

/// The most sockets in one handoff.
pub(super) const MAX_SOCKETS: usize = 64;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_SOCKETS));

/// Leaves `sockets` and a `note` under `name` for as long as `timeout`. The caller must not use the sockets again.
pub(super) fn leave(name: &str, sockets: &[BorrowedFd], note: &str, timeout: Duration) -> Result<()> {
    let path = private_dir()?.join(format!("w{name}-{}", secret(2)));
    let (listener, file) = (UnixListener::bind(&path)?, CString::new(path.as_os_str().as_encoded_bytes()));
    let (file, timeout) = (file.map_err(io::Error::from)?, Timespec::try_from(timeout).unwrap_or_default());
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(sockets));

    // The child must not keep the test's ports or file locks. Its output closes last, since nextest waits for that.
    let open = fs::read_dir("/dev/fd")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut others: Vec<RawFd> = open.collect();
    others.retain(|fd| *fd != listener.as_raw_fd() && sockets.iter().all(|socket| socket.as_raw_fd() != *fd));
    others.sort_unstable();

    // SAFETY: the child makes only system calls, on memory that is ready by now, and never returns.
    unsafe {
        if libc::fork() == 0 {
            libc::setsid();
            others.iter().rev().for_each(|fd| _ = libc::close(*fd));
            if rustix::event::poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&timeout)) == Ok(1)
                && let Ok(taker) = net::accept(&listener)
            {
                let _ = net::sendmsg(taker, &[IoSlice::new(note.as_bytes())], &mut rights, net::SendFlags::empty());
            }
            libc::unlink(file.as_ptr());
            libc::_exit(0);
        }
    }
    Ok(())
}

/// Empties a handoff whose name starts with `start`.
pub(super) fn take(start: &str) -> Option<(Vec<OwnedFd>, String)> {
    let (start, entries) = (format!("w{start}"), fs::read_dir(private_dir().ok()?).ok()?.flatten());
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&start)).find_map(|entry| {
        let stream = UnixStream::connect(entry.path());
        // Its child serves one taker, or was killed and left the file behind.
        let _ = fs::remove_file(entry.path());
        receive(stream.ok()?).ok().filter(|(sockets, _)| !sockets.is_empty())
    })
}

fn receive(mut stream: UnixStream) -> io::Result<(Vec<OwnedFd>, String)> {
    // A child that has been stopped must not stop the test. macOS refuses this once the child has sent all and gone.
    let _ = stream.set_read_timeout(Some(Duration::from_secs(5)));
    let (mut space, mut note, mut sockets) = ([MaybeUninit::uninit(); SPACE], vec![0], Vec::new());
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(stream.as_fd(), &mut [IoSliceMut::new(&mut note)], &mut rights, net::RecvFlags::empty())?;
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            sockets.extend(received);
        }
    }
    sockets.iter().try_for_each(|socket| fcntl_setfd(socket, FdFlags::CLOEXEC))?;
    stream.read_to_end(&mut note)?;
    Ok((sockets, String::from_utf8_lossy(&note).into()))
}
