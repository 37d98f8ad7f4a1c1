//! Deferring the commit of a statement in autocommit.
//!
//! In the extended protocol the server commits at the Sync, so that is kept back. A simple query
//! is put between a BEGIN and a COMMIT, whose answers the client does not see.
//!
//! ```text
//! extended: Wanted ----> Running --> Held --> Ending --> Own
//! simple:   Beginning -> Running --> Held --> Ending --> Own
//! ```
//!
//! A statement that fails goes from `Running` straight to `Ending`.

use super::PgWire;
use crate::engine::postgres::codes::{backend, frontend};
use crate::engine::postgres::message;
use crate::engine::{Pipes, Verb};
use crate::timeline::Reply;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Sync,
    Wrapped,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Commit {
    /// The client and the server see to it.
    #[default]
    Own,
    /// The Sync that follows the statement's Execute is to be kept back.
    Wanted,
    Beginning,
    Running(Way),
    Held(Way),
    Ending(Way),
}

impl Commit {
    pub fn is_deferred(self) -> bool {
        !matches!(self, Self::Own | Self::Wanted)
    }
}

fn put_query(to_server: &mut Vec<u8>, sql: &str) {
    message::put(to_server, frontend::QUERY, &[sql.as_bytes(), b"\0"]);
}

impl PgWire {
    pub(super) fn want_commit_deferred(&mut self, pipes: &mut Pipes, verb: Verb) {
        if self.is_in_transaction() || !verb.may_write() {
            return;
        }
        match pipes.from_client.first().copied() {
            Some(frontend::BIND | frontend::EXECUTE) => self.commit = Commit::Wanted,
            Some(frontend::QUERY) if verb == Verb::Write && !self.unsynced => {
                put_query(pipes.to_server, "BEGIN");
                self.commit = Commit::Beginning;
            }
            _ => {}
        }
    }

    /// Says whether the client's Sync is to be kept back. If so, it counts as taken.
    pub(super) fn keeps_sync(&mut self, to_server: &mut Vec<u8>) -> bool {
        if self.commit != Commit::Wanted {
            return false;
        }
        if !self.executed || self.skipping || self.is_uploading() {
            self.commit = Commit::Own;
            return false;
        }
        self.flush(to_server);
        self.commit = Commit::Running(Way::Sync);
        true
    }

    /// Says whether the server's message is about our own transaction. If so, it counts as taken.
    pub(super) fn takes_own_answer(&mut self, tag: u8) -> bool {
        match (self.commit, tag) {
            (Commit::Beginning | Commit::Ending(Way::Wrapped), backend::COMMAND_COMPLETE) => {}
            (Commit::Beginning, backend::READY_FOR_QUERY) => {
                self.commit = Commit::Running(Way::Wrapped);
            }
            (Commit::Running(Way::Wrapped), backend::READY_FOR_QUERY) => self.syncing = false,
            _ => return false,
        }
        true
    }

    pub(super) fn end_own_transaction(&mut self, to_server: &mut Vec<u8>) {
        let (Commit::Running(way) | Commit::Held(way)) = self.commit else {
            unreachable!("only a commit that was deferred is sent")
        };
        match way {
            Way::Sync => message::put(to_server, frontend::SYNC, &[]),
            // In a transaction that has failed, this rolls back.
            Way::Wrapped => put_query(to_server, "COMMIT"),
        }
        self.sent(frontend::SYNC, &[]);
        self.commit = Commit::Ending(way);
    }

    /// The server has answered all that it was sent for the statement.
    pub(super) fn take_reply(&mut self, to_server: &mut Vec<u8>) -> Option<Reply> {
        match self.commit {
            Commit::Held(_) => None,
            Commit::Running(_) if self.reply.error.is_some() => {
                self.end_own_transaction(to_server);
                None
            }
            Commit::Running(way) => {
                self.commit = Commit::Held(way);
                Some(Reply {
                    is_uncommitted: true,
                    ..self.reply.clone()
                })
            }
            _ => {
                self.commit = Commit::Own;
                self.executed = false;
                Some(std::mem::take(&mut self.reply))
            }
        }
    }
}
