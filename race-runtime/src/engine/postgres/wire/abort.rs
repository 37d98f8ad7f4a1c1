//! Failing a statement as the server fails one that cannot be serialized.

use super::{Batch, PgWire, is_self_contained};
use crate::engine::postgres::codes::{frontend, sqlstate, transaction};
use crate::engine::postgres::message;
use crate::engine::socket::discard;
use crate::engine::wire::skip;
use crate::engine::{Pipes, Verb};
use crate::error::{Result, SqlError};

/// Any error leaves the transaction failed. A COMMIT that fails ends it.
pub(super) fn sql(verb: Verb) -> &'static str {
    if verb == Verb::Commit {
        "ROLLBACK"
    } else {
        "SELECT 1 / 0"
    }
}

impl PgWire {
    pub(super) fn put_failure(
        &mut self,
        pipes: &mut Pipes,
        verb: Verb,
        is_at_front: bool,
    ) -> SqlError {
        let error = SqlError {
            state: sqlstate::SERIALIZATION_FAILURE.into(),
            message: "could not serialize access due to concurrent update".into(),
            ..SqlError::default()
        };
        message::put_error(pipes.to_client, "ERROR", &error.state, &error.message);
        self.transaction = Some(if self.is_in_transaction() && verb != Verb::Commit {
            transaction::FAILED
        } else {
            transaction::IDLE
        });
        let front = message::peek(pipes.from_client).ok().flatten();
        self.is_dropping = match front.filter(|_| is_at_front) {
            Some((tag, size)) if is_self_contained(tag) && size <= pipes.from_client.len() => {
                discard(pipes.from_client, size);
                false
            }
            Some(_) => true,
            None => self.unsynced,
        };
        if !self.is_dropping {
            self.put_ready(pipes.to_client);
        }
        // The harness's query has ended the server's batch.
        self.unsynced = false;
        self.batch = Batch::Empty;
        self.parsed = None;
        self.bound = None;
        error
    }

    /// Throws away the client's messages up to its Sync, as the server does after an error. Says
    /// whether that is over.
    pub(super) fn drop_rest_of_batch(&mut self, pipes: &mut Pipes) -> Result<bool> {
        while skip(&mut self.dropped_remaining, pipes.from_client) {
            if !self.is_dropping {
                return Ok(true);
            }
            let Some((tag, size)) = message::peek(pipes.from_client)? else {
                break;
            };
            self.dropped_remaining = size;
            if tag == frontend::SYNC || is_self_contained(tag) {
                self.is_dropping = false;
                self.put_ready(pipes.to_client);
            }
        }
        Ok(false)
    }
}
