//! Leaving open sockets for another process: a forked child holds them for a moment, and gives them
//! to the first who asks.

use std::ffi::CString;
use std::fs;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};

pub(crate) const MAX_SOCKETS: usize = 64;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_SOCKETS));
/// A child that has been stopped must not stop the receiver.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Handoff {
    pub sockets: Vec<OwnedFd>,
    /// What the receiver needs to know about them. It must not be empty.
    pub note: String,
}

/// Offers `handoff` at the new socket file `path`, for `lifetime`. No copy of its sockets may be
/// used here again.
pub(crate) fn offer(path: &Path, handoff: &Handoff, lifetime: Duration) -> io::Result<()> {
    let listener = UnixListener::bind(path)?;
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    let lifetime = Timespec::try_from(lifetime).unwrap_or_default();
    let note = [IoSlice::new(handoff.note.as_bytes())];
    let sockets = Vec::from_iter(handoff.sockets.iter().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&sockets));

    // The child must not keep this process's ports or file locks. Its output closes last, since a
    // parent may wait for that.
    let mut others = open_descriptors()?;
    others.retain(|fd| {
        *fd != listener.as_raw_fd() && sockets.iter().all(|socket| socket.as_raw_fd() != *fd)
    });
    others.sort_unstable();

    // SAFETY: the child makes only system calls, on memory that is ready by now, and never returns.
    unsafe {
        if libc::fork() == 0 {
            libc::setsid();
            for fd in others.iter().rev() {
                libc::close(*fd);
            }
            let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
            if rustix::event::poll(&mut waiting, Some(&lifetime)) == Ok(1)
                && let Ok(receiver) = net::accept(&listener)
            {
                let _ = net::sendmsg(receiver, &note, &mut rights, net::SendFlags::empty());
            }
            libc::unlink(path.as_ptr());
            libc::_exit(0);
        }
    }
    Ok(())
}

fn open_descriptors() -> io::Result<Vec<RawFd>> {
    let entries = fs::read_dir("/dev/fd")?.flatten();
    Ok(entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}

/// Takes what is offered at `path`. It has no sockets if somebody else came first.
pub(crate) fn accept(path: &Path) -> io::Result<Handoff> {
    let stream = UnixStream::connect(path);
    // Its child serves one receiver, or was killed and left the file behind.
    let _ = fs::remove_file(path);
    let mut stream = stream?;
    // macOS refuses this once the child has sent all and gone.
    let _ = stream.set_read_timeout(Some(RECEIVE_TIMEOUT));

    // The sockets come with the note's first byte.
    let mut note = vec![0];
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(
        &stream,
        &mut [IoSliceMut::new(&mut note)],
        &mut rights,
        net::RecvFlags::empty(),
    )?;
    let mut sockets = Vec::new();
    for message in rights.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            sockets.extend(received);
        }
    }
    for socket in &sockets {
        fcntl_setfd(socket, FdFlags::CLOEXEC)?;
    }
    stream.read_to_end(&mut note)?;
    Ok(Handoff {
        sockets,
        note: String::from_utf8_lossy(&note).into(),
    })
}
