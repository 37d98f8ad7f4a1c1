//! Deferring the commit of a statement in autocommit, by putting it between a BEGIN and a COMMIT.
//!
//! ```text
//! Beginning -> Running -> Held -> Ending -> Own
//! ```
//!
//! A statement that fails goes from `Running` straight to `Ending`. The client sees neither of our
//! answers, nor a status that tells of the transaction. The last packet of its own answer is kept
//! until the COMMIT has ended, since that may fail.

use super::MyWire;
use crate::engine::mysql::codes::{command, status};
use crate::engine::mysql::packet::{self, ERR, HEADER};
use crate::engine::{Pipes, Verb};
use crate::timeline::Reply;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Commit {
    /// The client and the server see to it.
    #[default]
    Own,
    Beginning,
    Running,
    Held,
    Ending,
}

impl Commit {
    /// Whether the server's next packet answers a statement of ours.
    pub fn is_awaited(self) -> bool {
        matches!(self, Self::Beginning | Self::Ending)
    }
}

fn put_query(to_server: &mut Vec<u8>, sql: &str) {
    packet::put(to_server, 0, &[&[command::QUERY], sql.as_bytes()].concat());
}

impl MyWire {
    pub(super) fn begin_own_transaction(&mut self, pipes: &mut Pipes, verb: Verb) {
        let is_autocommit =
            self.status & (status::AUTOCOMMIT | status::IN_TRANS) == status::AUTOCOMMIT;
        let runs = match pipes.from_client.get(HEADER).copied() {
            Some(command::QUERY) => true,
            // A COMMIT would close the cursor.
            Some(command::STMT_EXECUTE) => !packet::asks_for_cursor(pipes.from_client),
            _ => false,
        };
        // BEGIN would release the locks of LOCK TABLES.
        if verb == Verb::Write && runs && is_autocommit && !self.has_locked_tables {
            put_query(pipes.to_server, "BEGIN");
            self.commit = Commit::Beginning;
        }
    }

    pub(super) fn end_own_transaction(&mut self, to_server: &mut Vec<u8>) {
        assert!(
            matches!(self.commit, Commit::Running | Commit::Held),
            "only a commit that was deferred is sent"
        );
        // What failed has been undone already. The rest overrides `completion_type`.
        put_query(to_server, "COMMIT AND NO CHAIN NO RELEASE");
        self.commit = Commit::Ending;
    }

    /// Takes the answer to our BEGIN or COMMIT.
    pub(super) fn take_own_answer(&mut self, payload: &[u8], to_client: &mut Vec<u8>) {
        if self.commit == Commit::Beginning {
            self.commit = Commit::Running;
            return;
        }
        self.commit = Commit::Own;
        if payload.first() != Some(&ERR) {
            return to_client.append(&mut self.last_packet);
        }
        let (_, sequence) = packet::peek(&self.last_packet).unwrap_or_default();
        self.last_packet.clear();
        packet::put(to_client, sequence, payload);
        if let Some(reply) = &mut self.reply {
            reply.error = Some(packet::error(payload));
        }
    }

    /// The server has answered all that it was sent for the statement.
    pub(super) fn take_reply(&mut self, to_server: &mut Vec<u8>) -> Option<Reply> {
        match self.commit {
            Commit::Own => self.reply.take(),
            Commit::Running if self.reply.as_ref()?.error.is_some() => {
                self.end_own_transaction(to_server);
                None
            }
            Commit::Running => {
                self.commit = Commit::Held;
                Some(Reply {
                    is_uncommitted: true,
                    ..self.reply.clone()?
                })
            }
            Commit::Beginning | Commit::Held | Commit::Ending => None,
        }
    }
}
