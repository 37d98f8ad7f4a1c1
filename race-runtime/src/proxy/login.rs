//! A client that has connected, and has no session yet.

use std::os::fd::AsFd;
use std::time::Duration;

use crate::core::Origin;
use crate::engine::{Dialect, Greeting, Hello, ServerInfo, Socket};
use crate::error::Result;
use crate::sys::poll::{self, Interest};

pub(super) const STRANGER: &str = "this password belongs to no running race test: each run has \
     its own URLs, so a pool or URL cannot be kept in a static or from an earlier test";

/// How long a client that is going to be refused may take to say who it is.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Login {
    pub client: Socket,
    pub origin: Origin,
    pub greeting: Box<dyn Greeting>,
}

impl Login {
    pub fn new(
        mut client: Socket,
        origin: Origin,
        dialect: &dyn Dialect,
        server_info: &ServerInfo,
    ) -> Self {
        let greeting = dialect.greeting(server_info, &mut client.outbox);
        Self {
            client,
            origin,
            greeting,
        }
    }

    pub fn interest(&self) -> Interest {
        Interest {
            read: true,
            write: !self.client.outbox.is_empty(),
        }
    }

    /// Goes as far as the client has. Gives `None` while there is more to come.
    pub fn pump(&mut self) -> Result<Option<Hello>> {
        loop {
            if let Some(hello) = self
                .greeting
                .advance(&mut self.client.inbox, &mut self.client.outbox)?
            {
                return Ok(Some(hello));
            }
            self.client.drain()?;
            if !self.client.fill()? {
                return Ok(None);
            }
        }
    }

    pub fn refuse(mut self, why: &str) {
        self.greeting.refuse(&mut self.client.outbox, why);
        let _ = self.client.drain();
    }

    /// Blocks until the client has been told that no test is running.
    pub fn turn_away(mut self) {
        while let Ok(hello) = self.pump() {
            if hello.is_some() {
                return self.refuse(STRANGER);
            }
            if !poll::wait_for(self.client.as_fd(), self.interest(), Some(PATIENCE)) {
                return;
            }
        }
    }
}
