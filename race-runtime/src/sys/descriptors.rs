//! What an async runtime waits on, read from `/proc`. On other systems than Linux nothing is found.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::net::{AddressFamily, SocketType, sockopt};

/// The epoll instance of a runtime. It is readable while the runtime has I/O to take in.
pub(crate) struct Epoll(OwnedFd);

/// A descriptor that an epoll instance watches.
pub(crate) enum Watched {
    Tcp(Tcp),
    /// A connected Unix socket, with whether its peer is bound to a path in the given folder.
    Unix {
        is_to_folder: bool,
    },
    /// A socket that accepts connections, or one end of an unnamed pair: only this process can make
    /// it ready, or somebody whom it has asked.
    Passive,
    /// A pipe, a process, a datagram socket.
    Other,
}

/// The state of a TCP connection.
#[derive(PartialEq)]
pub(crate) struct Tcp {
    pub local: SocketAddr,
    /// `None` while it is being made.
    pub peer: Option<SocketAddr>,
    /// Bytes that its owner has written, and that have arrived for it.
    pub written: u64,
    pub arrived: u64,
    /// Some of those that have arrived have not been read.
    pub has_unread: bool,
    /// Neither end has hung up.
    pub is_established: bool,
    /// Its owner has had no data since it last wrote, and the peer has not hung up.
    pub is_unanswered: bool,
}

impl Epoll {
    /// The instance that watches `marker`, and that was made just after it.
    pub fn watching(marker: BorrowedFd) -> Option<Self> {
        let wanted = (marker.as_raw_fd(), rustix::fs::fstat(marker).ok()?.st_ino);
        let watches_marker = |fd: &RawFd| entries(*fd).contains(&wanted);
        let all = || {
            let open = fs::read_dir("/proc/self/fd")
                .into_iter()
                .flatten()
                .flatten();
            open.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .find(watches_marker)
        };
        let found = (wanted.0 + 1..wanted.0 + 5)
            .find(watches_marker)
            .or_else(all)?;
        // SAFETY: it is the caller's own runtime that watches the marker, and that runtime is
        // alive.
        unsafe { BorrowedFd::borrow_raw(found) }
            .try_clone_to_owned()
            .ok()
            .map(Self)
    }

    /// The sockets and pipes that it watches. `folder` has the socket files that the caller serves.
    pub fn watched(&self, folder: &std::path::Path) -> Vec<Watched> {
        let describe = |(fd, _): (RawFd, u64)| {
            // SAFETY: the calls only read, so if another thread has just closed it, they fail or
            // describe another.
            describe(unsafe { BorrowedFd::borrow_raw(fd) }, folder)
        };
        entries(self.0.as_raw_fd())
            .into_iter()
            .filter_map(describe)
            .collect()
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The descriptor and inode of each entry of an epoll instance. Anything else has none.
fn entries(epoll: RawFd) -> Vec<(RawFd, u64)> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{epoll}")).unwrap_or_default();
    let entry = |line: &str| {
        let fd = line
            .strip_prefix("tfd:")?
            .split_ascii_whitespace()
            .next()?
            .parse()
            .ok()?;
        let inode = line.split_once(" ino:")?.1.split(' ').next()?;
        Some((fd, u64::from_str_radix(inode, 16).ok()?))
    };
    info.lines().filter_map(entry).collect()
}

fn describe(fd: BorrowedFd, folder: &std::path::Path) -> Option<Watched> {
    let Ok(local) = rustix::net::getsockname(fd) else {
        let kind = fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).ok()?;
        // A runtime has an event counter of its own, to wake itself with.
        return (kind.as_os_str() != "anon_inode:[eventfd]").then_some(Watched::Other);
    };
    if sockopt::socket_type(fd).ok()? != SocketType::STREAM {
        return Some(Watched::Other);
    }
    if is_listening(fd) {
        return Some(Watched::Passive);
    }
    if local.address_family() != AddressFamily::UNIX {
        return tcp(fd).map(Watched::Tcp);
    }
    let peer = rustix::net::SocketAddrUnix::try_from(rustix::net::getpeername(fd).ok()??).ok()?;
    Some(match peer.path_bytes() {
        Some(path) => Watched::Unix {
            is_to_folder: path.starts_with(folder.as_os_str().as_encoded_bytes()),
        },
        None => Watched::Passive,
    })
}

#[cfg(target_os = "linux")]
fn is_listening(fd: BorrowedFd) -> bool {
    sockopt::socket_acceptconn(fd).unwrap_or(false)
}

#[cfg(target_os = "linux")]
pub(crate) fn tcp(fd: BorrowedFd) -> Option<Tcp> {
    const ESTABLISHED: u8 = 1;
    const SYN_SENT: u8 = 2;
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: zeroes are a valid `tcp_info`, and the call writes no more than `size` bytes of it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let failed = libc::getsockopt(
            fd.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut size,
        );
        (failed == 0).then_some(info)
    }?;
    let written =
        info.tcpi_bytes_sent - info.tcpi_bytes_retrans + u64::from(info.tcpi_notsent_bytes);
    // The times are in ms before now. They are equal for an exchange within one tick of the
    // system's clock.
    let wrote_last = written > 0
        && (info.tcpi_data_segs_in == 0 || info.tcpi_last_data_sent < info.tcpi_last_data_recv);
    let peer = rustix::net::getpeername(fd).ok().flatten();
    Some(Tcp {
        local: rustix::net::getsockname(fd).ok()?.try_into().ok()?,
        peer: peer.and_then(|peer| peer.try_into().ok()),
        written,
        is_established: info.tcpi_state == ESTABLISHED,
        arrived: info.tcpi_bytes_received,
        has_unread: rustix::io::ioctl_fionread(fd).ok()? > 0,
        is_unanswered: info.tcpi_state == SYN_SENT || info.tcpi_state == ESTABLISHED && wrote_last,
    })
}

#[cfg(not(target_os = "linux"))]
fn is_listening(_: BorrowedFd) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn tcp(_: BorrowedFd) -> Option<Tcp> {
    None
}

/// Lets as many connections wait at a listening socket as the system allows.
pub(crate) fn allow_long_queue(listener: BorrowedFd) {
    let _ = rustix::net::listen(listener, i32::MAX);
}

/// Raises the process's soft limit on descriptors to `wanted`, as far as the hard limit allows.
pub(crate) fn allow_at_least(wanted: u64) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < wanted) {
        let current = Some(limit.maximum.map_or(wanted, |most| most.min(wanted)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
