//! Sparing the round trip in which sqlx prepares a statement that it is about to execute.
//!
//! The client gets the answer that the server gave in an earlier run. The Parse goes with the Bind,
//! in the same step, and the client does not see its answer a second time. Until the server has
//! accepted it, it goes with each Bind.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Batch, PEEK_BYTES, PgWire, Results, SQLX_NAME, oids};
use crate::engine::fields::Fields;
use crate::engine::postgres::codes::{backend, frontend, target, transaction};
use crate::engine::postgres::message::{self, HEADER};
use crate::engine::{Descriptions, Pipes, Wire};

#[derive(Default)]
pub(super) struct Sparing {
    /// While it may be used, and added to.
    pub known: Option<Arc<Descriptions>>,
    /// A Parse without its name, and what the server has answered to it so far.
    recording: Option<(Vec<u8>, Vec<u8>)>,
    /// The Parses that the server has not accepted, by their statements' names.
    unsent: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The one of them whose answer comes next.
    sent: Option<Vec<u8>>,
}

/// The name and the rest of a Parse, if only its Describe and a Sync follow it.
fn lone_parse(bytes: &[u8], size: usize) -> Option<(&[u8], &[u8])> {
    let mut fields = Fields(&bytes[HEADER..size]);
    let name = fields
        .zero_ended()
        .filter(|name| name.starts_with(SQLX_NAME))?;
    let mut rest = Vec::new();
    message::put(
        &mut rest,
        frontend::DESCRIBE,
        &[&[target::STATEMENT], name, b"\0"],
    );
    message::put(&mut rest, frontend::SYNC, &[]);
    (bytes[size..] == rest).then_some((name, fields.0))
}

impl PgWire {
    /// Says whether the Parse at the front, of this size, has been answered without the server.
    pub(super) fn spare_parse(&mut self, pipes: &mut Pipes, size: usize) -> bool {
        let is_usual = self.status().at_rest && self.transaction != Some(transaction::FAILED);
        let Some(known) = self.sparing.known.as_ref().filter(|_| is_usual) else {
            return false;
        };
        let Some((name, parse)) = lone_parse(pipes.from_client, size) else {
            return false;
        };
        let Some(answer) = known.get(parse) else {
            self.sparing.recording = Some((parse.into(), Vec::new()));
            return false;
        };
        // An empty ParseComplete comes first, then the parameters' types, and then the columns.
        if let Some(statement) = self.statements.get_mut(name) {
            statement.types = oids(&mut Fields(&answer[2 * HEADER..]));
            let columns = 2 * HEADER + 2 + 4 * statement.types.len() + HEADER;
            statement.results = Results::described(answer.get(columns..).unwrap_or_default());
        }
        let parse = pipes.from_client[..size].into();
        self.sparing.unsent.insert(name.into(), parse);
        pipes.from_client.clear();
        pipes.to_client.extend_from_slice(&answer);
        self.put_ready(pipes.to_client);
        self.batch = Batch::Empty;
        true
    }

    /// Sends the Parse that the Bind at the front needs, if that is still to do.
    pub(super) fn send_unsent_parse(&mut self, pipes: &mut Pipes) {
        let mut fields = Fields(&pipes.from_client[HEADER..]);
        let name = fields.zero_ended().and_then(|_portal| fields.zero_ended());
        if let Some((name, parse)) = name.and_then(|name| self.sparing.unsent.get_key_value(name)) {
            pipes.to_server.extend_from_slice(parse);
            self.sparing.sent = Some(name.clone());
            self.sent(frontend::PARSE, &[]);
        }
    }
}

impl Sparing {
    pub fn close(&mut self, name: &[u8]) {
        self.unsent.remove(name);
    }

    /// Looks at a message of the server, or at its start. Says whether the client must not see it.
    pub fn takes_answer(&mut self, tag: u8, message: &[u8], size: usize) -> bool {
        if let Some((parse, mut answer)) = self.recording.take() {
            match (tag, &self.known) {
                (backend::READY_FOR_QUERY, Some(known)) => known.insert(parse, answer),
                (
                    backend::PARSE_COMPLETE
                    | backend::PARAMETER_DESCRIPTION
                    | backend::ROW_DESCRIPTION
                    | backend::NO_DATA,
                    _,
                ) if size <= PEEK_BYTES => {
                    answer.extend_from_slice(message);
                    self.recording = Some((parse, answer));
                }
                _ => {}
            }
        }
        match tag {
            backend::PARSE_COMPLETE => self
                .sent
                .take()
                .and_then(|name| self.unsent.remove(&name))
                .is_some(),
            backend::ERROR => {
                self.sent = None;
                false
            }
            _ => false,
        }
    }
}
