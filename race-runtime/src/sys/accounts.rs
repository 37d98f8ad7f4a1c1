//! The system's user accounts.

use std::ffi::CStr;
use std::mem::MaybeUninit;

pub(crate) const ROOT_ID: u32 = 0;

#[derive(Clone, Copy)]
pub(crate) struct Account {
    pub user_id: u32,
    pub group_id: u32,
}

impl Account {
    pub fn find(name: &CStr) -> Option<Self> {
        let mut entry = MaybeUninit::uninit();
        let mut texts = [0; 4096];
        let mut found = std::ptr::null_mut();
        // SAFETY: each pointer is to a live local of the right size, and `found` is either null or
        // the filled entry.
        unsafe {
            libc::getpwnam_r(
                name.as_ptr(),
                entry.as_mut_ptr(),
                texts.as_mut_ptr(),
                texts.len(),
                &raw mut found,
            );
            found.as_ref().map(|entry| Self {
                user_id: entry.pw_uid,
                group_id: entry.pw_gid,
            })
        }
    }

    pub fn nobody() -> Self {
        const USUAL_ID: u32 = 65534;
        Self::find(c"nobody").unwrap_or(Self {
            user_id: USUAL_ID,
            group_id: USUAL_ID,
        })
    }
}

pub(crate) fn current_user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}
