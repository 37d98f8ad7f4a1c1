//! Owners, permissions and special files.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io;
pub(crate) use std::os::unix::fs::symlink;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown};
use std::path::Path;

use super::accounts::Account;

/// Changes whenever a file is written to or replaced.
#[derive(PartialEq)]
pub(crate) struct Version {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        Self {
            inode: file.ino(),
            size: file.len(),
            changed_seconds: file.ctime(),
            changed_nanos: file.ctime_nsec(),
        }
    }
}

pub(crate) fn owner_id(file: &Metadata) -> u32 {
    file.uid()
}

pub(crate) fn set_owner(path: &Path, account: Account) -> io::Result<()> {
    chown(path, Some(account.user_id), Some(account.group_id))
}

/// Whether only the owner has any permission on it.
pub(crate) fn is_private(file: &Metadata) -> bool {
    file.mode() & 0o077 == 0
}

/// Whether any user may enter `dir` and each folder above it.
pub(crate) fn anyone_can_enter(dir: &Path) -> bool {
    dir.ancestors()
        .all(|dir| fs::metadata(dir).is_ok_and(|meta| meta.mode() & 0o001 != 0))
}

/// Fails if it exists.
pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

pub(crate) fn create_private_fifo(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the path ends in a zero.
    if unsafe { libc::mkfifo(path.as_ptr(), 0o600) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Fails, and does not block, if the FIFO has no reader.
pub(crate) fn open_fifo_for_writing(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

/// How much an unprivileged user can still write to the file system of `path`.
pub(crate) fn free_bytes(path: &Path) -> io::Result<u64> {
    let space = rustix::fs::statvfs(path)?;
    Ok(space.f_bavail * space.f_frsize)
}
