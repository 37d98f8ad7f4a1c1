//! What a server can do.

use super::claim::Access;
use super::pack::{pack, unpack};

/// What a server can do, as one control link found it.
#[derive(Clone, Default)]
pub(crate) struct ServerInfo {
    pub version: String,
    /// How many connections this user may have.
    pub max_connections: usize,
    /// Changes when the server restarts or recovers from a crash, which may empty a template's
    /// unlogged tables.
    pub boot_id: String,
    /// Why each deadlock takes long here, if it does.
    pub slow_deadlocks: Option<String>,
    /// A proxy makes up the ids that connections are told at login.
    pub is_proxied: bool,
    /// The control link, and how its test was admitted.
    pub control_id: u64,
    pub access: Access,
}

impl ServerInfo {
    /// Only a lease that shares the server is passed on, so `access` is left out.
    pub fn pack(&self) -> String {
        let numbers = [
            self.max_connections.to_string(),
            self.is_proxied.to_string(),
            self.control_id.to_string(),
        ];
        pack(
            [&self.version, &self.boot_id]
                .into_iter()
                .chain(&numbers)
                .chain(&self.slow_deadlocks),
        )
    }

    pub fn unpack(packed: &str) -> Option<Self> {
        let mut fields = unpack(packed);
        Some(Self {
            version: fields.next()?.into(),
            boot_id: fields.next()?.into(),
            max_connections: fields.next()?.parse().ok()?,
            is_proxied: fields.next()?.parse().ok()?,
            control_id: fields.next()?.parse().ok()?,
            slow_deadlocks: fields.next().map(String::from),
            access: Access::Shared,
        })
    }
}
