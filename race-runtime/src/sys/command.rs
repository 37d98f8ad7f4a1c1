//! Who a child process runs as, and in which session.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::accounts::Account;

pub(crate) fn run_as(command: &mut Command, account: Account) {
    command.uid(account.user_id).gid(account.group_id);
}

/// Leaves the group as it is, which needs no privilege if the user is this one.
pub(crate) fn run_as_user(command: &mut Command, user_id: u32) {
    command.uid(user_id);
}

/// Gives the child a session of its own, so that it is not killed with this process's group.
pub(crate) fn detach(command: &mut Command) {
    // SAFETY: setsid is one system call, and safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}
