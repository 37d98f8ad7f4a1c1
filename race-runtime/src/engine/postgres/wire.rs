//! Finds the statements in PostgreSQL's protocol, and their replies.
//!
//! A statement is one Query, or the extended protocol's Parse, Bind and Execute. Its step starts at
//! the first of those that the client sends for it, because Parse already takes locks and can fix a
//! snapshot; the others continue that step. A Parse that only prepares a statement for later is no
//! step.
//!
//! A client may send many messages before it reads, so the codec counts what the server owes:
//!
//! | while | the server | until |
//! |---|---|---|
//! | `unanswered > 0` | owes that many answers, and may keep them back | a Flush or a Sync |
//! | `syncing` | owes a ReadyForQuery | it sends one |
//! | `skipping` | ignores all messages, after an error | ReadyForQuery |
//! | `CopyIn::Uploading` | takes rows, and ignores Sync and Flush | CopyDone, or an error |
//!
//! Invariants, besides those in `engine::wire`:
//!
//! - While `syncing`, only the data of a COPY is passed on.
//! - While `executed`, no request comes up: the released statement has not had its reply.
//! - Before a step comes up, a Flush asks for any answers that are kept back. A step may be held,
//!   and the server must not seem to be at work meanwhile.
//! - While a commit is deferred, nothing of the client's is passed on.
//! - The client never sees the answer to a Sync that it did not send.

mod abort;
mod commit;
mod descriptions;
mod function_call;
mod position;
mod results;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::codes::{backend, frontend, sqlstate, target, transaction};
use super::message::{self, HEADER};
use super::values;
use crate::engine::fields::Fields;
use crate::engine::socket::discard;
use crate::engine::wire::{MAX_SQL_BYTES, bytes_of, stream, text_of, too_long};
use crate::engine::{Descriptions, Next, Pipes, Request, Role, Status, Verb, Wire};
use crate::error::{Error, Result, SqlError};
use crate::timeline::{Notification, Params, Reply};
use commit::Commit;
use descriptions::Sparing;
use position::Edited;
use results::{Columns, Results};

/// How much of a message is looked at, unless it holds SQL. The rest streams through.
const PEEK_BYTES: usize = 4096;
/// How the names of sqlx's statements start.
const SQLX_NAME: &[u8] = b"sqlx_s_";

#[derive(Clone, Default)]
struct Prepared {
    sql: Arc<str>,
    types: Arc<[u32]>,
    is_internal: bool,
    results: Results,
}

/// What the client has sent since the last ReadyForQuery.
#[derive(Clone, Copy, Default, PartialEq)]
enum Batch {
    #[default]
    Empty,
    /// It has only prepared statements for later. Their table locks last until a Sync.
    Prepared,
    /// The proxy has sent that Sync itself, and the client must not see the answer.
    Releasing,
    Running,
}

/// How far a `COPY .. FROM STDIN` is. A client may send all its rows before the server asks for
/// them.
#[derive(Clone, Copy, Default, PartialEq)]
enum CopyIn {
    #[default]
    Off,
    /// The server has asked for the rows.
    Uploading,
    /// The client has ended its rows, and the server has not asked yet.
    EndedEarly,
    /// The same, with a Sync before that end, which the server will ignore.
    EndedEarlyAfterSync,
}

#[derive(Default)]
pub(super) struct PgWire {
    batch: Batch,
    statements: BTreeMap<Vec<u8>, Prepared>,
    portals: BTreeMap<Vec<u8>, Prepared>,
    /// The statement that was parsed as the start of a step, and is not bound yet.
    parsed: Option<Vec<u8>>,
    /// The statements that the next parameter descriptions are about.
    described: VecDeque<Vec<u8>>,
    /// Where the next row description goes, if it is about a statement.
    describing: Option<Columns>,
    /// Those of the statement that runs.
    results: Results,
    notifications: Vec<Notification>,
    /// The portal that was bound and is not executed yet.
    bound: Option<Vec<u8>>,
    /// Bytes of the current message that are still to pass, from each side.
    client_remaining: usize,
    server_remaining: usize,
    /// Extended-protocol messages that the server has not answered.
    unanswered: usize,
    /// A ReadyForQuery is on its way.
    syncing: bool,
    /// Extended-protocol messages were sent since the last Sync, and since the last Flush.
    unsynced: bool,
    unflushed: bool,
    /// After an error, the server ignores everything up to the next Sync.
    skipping: bool,
    copy_in: CopyIn,
    /// The released statement was executed or has failed, so it ends with the server's last answer.
    executed: bool,
    reply: Reply,
    /// The last ReadyForQuery's status, unless there has been none.
    transaction: Option<u8>,
    notified: bool,
    commit: Commit,
    edited: Option<Edited>,
    sparing: Sparing,
    /// The client has been given an error that the server knows nothing of, and has yet to end its
    /// batch. `dropped_remaining` is what is left of the message that is being thrown away.
    is_dropping: bool,
    dropped_remaining: usize,
}

fn has_text(tag: u8) -> bool {
    matches!(tag, frontend::QUERY | frontend::PARSE)
}

/// Whether the message runs a statement and gets a ReadyForQuery, with no Sync.
fn is_self_contained(tag: u8) -> bool {
    matches!(tag, frontend::QUERY | frontend::FUNCTION_CALL)
}

fn may_start_request(tag: u8) -> bool {
    is_self_contained(tag) || matches!(tag, frontend::PARSE | frontend::BIND | frontend::EXECUTE)
}

fn is_copy_message(tag: u8) -> bool {
    matches!(
        tag,
        frontend::COPY_DATA | frontend::COPY_DONE | frontend::COPY_FAIL
    )
}

/// Whether the server's message ends its answer to one message of the extended protocol.
fn is_last_answer(tag: u8) -> bool {
    matches!(
        tag,
        backend::PARSE_COMPLETE
            | backend::BIND_COMPLETE
            | backend::CLOSE_COMPLETE
            | backend::NO_DATA
            | backend::ROW_DESCRIPTION
            | backend::COMMAND_COMPLETE
            | backend::EMPTY_QUERY
            | backend::PORTAL_SUSPENDED
    )
}

fn malformed() -> Error {
    Error::protocol("a message is cut short")
}

/// Whether a driver sends this to learn about a type or a column.
fn is_type_lookup(sql: &str) -> bool {
    const MARKS: [&str; 5] = [
        "pg_catalog.pg_type",
        "pg_catalog.pg_enum",
        "pg_catalog.pg_attribute",
        "pg_catalog.pg_range",
        "::regtype::oid",
    ];
    sql.len() < 100_000
        && sql.trim_start().starts_with("SELECT")
        && (sql.starts_with("SELECT pg_type.oid,") || MARKS.iter().any(|mark| sql.contains(mark)))
}

/// Whether a Parse that gives its statement this name is followed by the execution, also outside a
/// transaction.
fn is_for_now(name: &[u8]) -> bool {
    name.is_empty() || name.starts_with(SQLX_NAME)
}

fn prepared(sql: &[u8], types: Arc<[u32]>) -> Prepared {
    let sql: Arc<str> = text_of(sql).into();
    Prepared {
        is_internal: is_type_lookup(&sql),
        sql,
        types,
        results: Results::default(),
    }
}

fn oids(fields: &mut Fields) -> Arc<[u32]> {
    let count = fields.array().map_or(0, u16::from_be_bytes);
    (0..count)
        .map_while(|_| fields.array().map(u32::from_be_bytes))
        .collect()
}

impl PgWire {
    fn is_uploading(&self) -> bool {
        self.copy_in == CopyIn::Uploading
    }

    fn is_in_transaction(&self) -> bool {
        matches!(
            self.transaction,
            Some(transaction::OPEN | transaction::FAILED)
        )
    }

    fn put_ready(&self, to_client: &mut Vec<u8>) {
        message::put(
            to_client,
            backend::READY_FOR_QUERY,
            &[&[self.transaction.unwrap_or(transaction::IDLE)]],
        );
    }

    /// Asks for the answers that the server keeps back until a Flush or a Sync.
    fn flush(&mut self, to_server: &mut Vec<u8>) {
        if self.unanswered > 0 && std::mem::take(&mut self.unflushed) {
            message::put(to_server, frontend::FLUSH, &[]);
        }
    }

    /// Whether the message would start a step, which may be held, while earlier Parses still have
    /// their locks.
    fn follows_preparations(&self, tag: u8, body: &[u8]) -> bool {
        let prepares_more =
            tag == frontend::PARSE && !Fields(body).zero_ended().is_some_and(is_for_now);
        self.batch == Batch::Prepared && !self.status().in_transaction && !prepares_more
    }

    /// Ends the implicit transaction that Parses have begun. It has done nothing else, so the
    /// client cannot tell.
    fn release_preparations(&mut self, to_server: &mut Vec<u8>) {
        assert!(
            self.batch == Batch::Prepared,
            "a Sync must not end what the client has run"
        );
        // If one of them fails, a Sync would stop the server from skipping what the client sent
        // after it.
        if self.unanswered > 0 {
            return self.flush(to_server);
        }
        message::put(to_server, frontend::SYNC, &[]);
        self.sent(frontend::SYNC, &[]);
        self.batch = Batch::Releasing;
    }

    /// The request that the message starts, if it starts one. The outer `None` is for a message
    /// that is cut short.
    fn request(&mut self, tag: u8, body: &[u8]) -> Option<Option<Request>> {
        let mut fields = Fields(body);
        let mut params = Params::default();
        let (statement, role) = match tag {
            frontend::QUERY => (prepared(fields.zero_ended()?, Arc::default()), Role::Step),
            frontend::PARSE => {
                let name = fields.zero_ended()?;
                let mut statement = prepared(fields.zero_ended()?, oids(&mut fields));
                // A driver that parses it again does not ask for its columns again.
                if let Some(old) = self
                    .statements
                    .get(name)
                    .filter(|old| old.sql == statement.sql)
                {
                    statement.results = old.results.clone();
                }
                let again = self.parsed.as_deref() == Some(name)
                    && self
                        .statements
                        .get(name)
                        .is_some_and(|old| old.sql == statement.sql);
                // Outside a transaction a Parse leaves no trace, and other drivers prepare long
                // before they execute. Of several in a row, only the first can be the next to run.
                let for_now =
                    is_for_now(name) || self.status().in_transaction && self.parsed.is_none();
                let role = if again {
                    Role::Continuation
                } else if for_now {
                    Role::Step
                } else {
                    Role::Preparation
                };
                if for_now && !statement.is_internal {
                    self.parsed = Some(name.into());
                    self.bound = None;
                }
                params.types = statement.types.clone();
                self.statements.insert(name.into(), statement.clone());
                (statement, role)
            }
            frontend::BIND => {
                let portal = fields.zero_ended()?;
                let name = fields.zero_ended()?;
                let mut statement = self.statements.get(name).cloned().unwrap_or_default();
                statement.results = statement.results.bound(fields.0);
                let bytes = fields.0[..fields.0.len().min(Params::KEPT)].into();
                params = Params {
                    bytes,
                    types: statement.types.clone(),
                    decode: Some(values::of_params),
                };
                let continues =
                    !statement.is_internal && self.parsed.take().as_deref() == Some(name);
                self.bound = Some(portal.into());
                self.portals.insert(portal.into(), statement.clone());
                (
                    statement,
                    if continues {
                        Role::Continuation
                    } else {
                        Role::Step
                    },
                )
            }
            frontend::EXECUTE => {
                let portal = fields.zero_ended()?;
                if self.bound.take().as_deref() == Some(portal) {
                    return Some(None);
                }
                self.parsed = None;
                (
                    self.portals.get(portal).cloned().unwrap_or_default(),
                    Role::Step,
                )
            }
            frontend::FUNCTION_CALL => {
                let sql = function_call::text(u32::from_be_bytes(fields.array()?)).into();
                params.bytes = fields.0[..fields.0.len().min(Params::KEPT)].into();
                params.decode = Some(values::of_params);
                (
                    Prepared {
                        sql,
                        ..Prepared::default()
                    },
                    Role::Step,
                )
            }
            _ => return Some(None),
        };
        self.results = statement.results;
        let only_prepares = role == Role::Preparation && self.batch != Batch::Running;
        self.batch = if only_prepares {
            Batch::Prepared
        } else {
            Batch::Running
        };
        if is_self_contained(tag) && !statement.is_internal {
            self.parsed = None;
            self.bound = None;
        }
        let role = if statement.is_internal {
            Role::Internal
        } else {
            role
        };
        Some(Some(Request {
            sql: statement.sql,
            params,
            role,
            has_text: has_text(tag),
        }))
    }

    /// Notes what the server will owe for a message that is being sent.
    fn sent(&mut self, tag: u8, body: &[u8]) {
        match (tag, body) {
            (frontend::DESCRIBE, [target::STATEMENT, name @ .., 0]) => {
                self.described.push_back(name.into())
            }
            (frontend::CLOSE, [target::STATEMENT, name @ .., 0]) => {
                self.statements.remove(name);
                self.sparing.close(name);
            }
            (frontend::CLOSE, [target::PORTAL, name @ .., 0]) => drop(self.portals.remove(name)),
            _ => {}
        }
        match tag {
            frontend::COPY_DONE | frontend::COPY_FAIL => {
                self.copy_in = match self.copy_in {
                    CopyIn::Uploading => CopyIn::Off,
                    _ if self.syncing => CopyIn::EndedEarlyAfterSync,
                    _ if self.unanswered > 0 => CopyIn::EndedEarly,
                    _ => CopyIn::Off,
                };
                self.unflushed = true;
            }
            _ if self.is_uploading() => {}
            frontend::SYNC => {
                self.syncing = true;
                self.unsynced = false;
                self.unflushed = false;
            }
            _ if self.skipping => {}
            frontend::FLUSH => self.unflushed = false,
            frontend::QUERY | frontend::FUNCTION_CALL => {
                self.syncing = true;
                self.unsynced = false;
                self.executed = true;
            }
            frontend::PARSE
            | frontend::BIND
            | frontend::EXECUTE
            | frontend::DESCRIBE
            | frontend::CLOSE => {
                self.unanswered += 1;
                self.unsynced = true;
                self.unflushed = true;
                self.executed |= tag == frontend::EXECUTE;
            }
            _ => {}
        }
    }

    fn received(&mut self, tag: u8, body: &[u8]) {
        match tag {
            backend::DATA_ROW => {
                if self.reply.first_row.is_none() {
                    self.reply.first_row = self.results.first_row(body);
                }
                self.reply.add_row(body);
            }
            backend::ROW_DESCRIPTION => match self.describing.take() {
                Some(columns) => drop(columns.set(body.into())),
                None => self.results = Results::described(body),
            },
            backend::NO_DATA => self.describing = None,
            backend::COMMAND_COMPLETE => {
                let tag = String::from_utf8_lossy(body.strip_suffix(&[0]).unwrap_or(body));
                let count = tag.rsplit(' ').next().and_then(|count| count.parse().ok());
                match tag.split(' ').next() {
                    // In a pipeline, no ReadyForQuery comes between the statements to say so.
                    Some("BEGIN" | "START") => self.transaction = Some(transaction::OPEN),
                    Some("COMMIT") => self.transaction = Some(transaction::IDLE),
                    Some("INSERT" | "UPDATE" | "DELETE" | "MERGE" | "COPY") => {
                        self.reply.changed = count
                    }
                    Some("SELECT" | "FETCH") => self.reply.rows = count,
                    _ => {}
                }
            }
            backend::ERROR => {
                self.reply.error = Some(message::error(body));
                self.unanswered = 0;
                self.executed = true;
                self.parsed = None;
                if self.is_uploading() {
                    self.copy_in = CopyIn::Off;
                }
                self.skipping = !self.syncing;
            }
            backend::PARAMETER_DESCRIPTION => {
                if let Some(statement) = self
                    .described
                    .pop_front()
                    .and_then(|name| self.statements.get_mut(&name))
                {
                    statement.types = oids(&mut Fields(body));
                    self.describing = Some(statement.results.columns.clone());
                }
            }
            backend::COPY_IN_RESPONSE => {
                // In the extended protocol, the server ignores the Sync that followed the Execute.
                if self.unanswered > 0 && self.copy_in != CopyIn::EndedEarly {
                    self.syncing = false;
                    self.unsynced = true;
                }
                self.copy_in = match self.copy_in {
                    CopyIn::Off | CopyIn::Uploading => CopyIn::Uploading,
                    CopyIn::EndedEarly | CopyIn::EndedEarlyAfterSync => CopyIn::Off,
                };
            }
            backend::READY_FOR_QUERY => {
                self.syncing = false;
                self.skipping = false;
                self.unanswered = 0;
                self.batch = Batch::Empty;
                self.described.clear();
                if !self.is_uploading() {
                    self.copy_in = CopyIn::Off;
                }
                self.transaction = body.first().copied();
                if self.transaction == Some(transaction::IDLE) {
                    self.portals.clear();
                }
            }
            backend::NOTIFICATION => {
                self.notified = true;
                self.notifications.push(message::notification(body));
            }
            _ => {}
        }
        if is_last_answer(tag) {
            self.unanswered = self.unanswered.saturating_sub(1);
        }
    }
}

impl Wire for PgWire {
    fn advance(&mut self, pipes: &mut Pipes) -> Result<Next> {
        if !self.drop_rest_of_batch(pipes)? {
            return Ok(Next::Wait);
        }
        while stream(
            &mut self.client_remaining,
            pipes.from_client,
            pipes.to_server,
        ) {
            let Some((tag, size)) = message::peek(pipes.from_client)? else {
                break;
            };

            if has_text(tag) && size > MAX_SQL_BYTES {
                return Err(too_long());
            }
            let needed = if has_text(tag) {
                size
            } else {
                size.min(PEEK_BYTES)
            };
            let Some(body) = pipes.from_client.get(HEADER..needed) else {
                // The relay reads only so much ahead of a server that owes an answer.
                if has_text(tag) && size > PEEK_BYTES {
                    self.flush(pipes.to_server);
                }
                break;
            };
            if self.commit.is_deferred() {
                break;
            }
            if tag == frontend::TERMINATE {
                return Ok(Next::Quit);
            }
            // One group of messages at a time, so that each reply has one statement to belong to.
            if self.syncing && !self.is_uploading() && !is_copy_message(tag) {
                break;
            }
            if may_start_request(tag) && !self.skipping && !self.is_uploading() {
                if self.executed || is_self_contained(tag) && self.unanswered > 0 {
                    self.flush(pipes.to_server);
                    break;
                }
                if self.follows_preparations(tag, body) {
                    self.release_preparations(pipes.to_server);
                    break;
                }
                if let Some(request) = self.request(tag, body).ok_or_else(malformed)? {
                    // A step may be held, and the server must not seem to be at work meanwhile.
                    if request.role == Role::Step {
                        self.flush(pipes.to_server);
                    }
                    return Ok(Next::Request(request));
                }
            }
            if tag == frontend::SYNC && self.keeps_sync(pipes.to_server) {
                discard(pipes.from_client, size.min(pipes.from_client.len()));
            } else if tag == frontend::SYNC
                && !self.unsynced
                && !self.skipping
                && !self.is_uploading()
                && self.server_remaining == 0
            {
                // A ping, which a pool sends after every use.
                discard(pipes.from_client, size);
                self.put_ready(pipes.to_client);
            } else {
                self.sent(tag, body);
                self.client_remaining = size;
            }
        }
        Ok(Next::Wait)
    }

    fn release(&mut self, pipes: &mut Pipes, request: &Request, text: Option<&str>) {
        assert!(
            request.has_text || text.is_none(),
            "only a request with text can be rewritten"
        );
        assert_eq!(self.client_remaining, 0, "the message before it has passed");
        let Ok(Some((tag, size))) = message::peek(pipes.from_client) else {
            return;
        };
        if request.role != Role::Continuation {
            self.edited = text.map(|sent| Edited {
                original: request.sql.clone(),
                sent: sent.into(),
            });
        }
        let may_be_spared = tag == frontend::PARSE && request.role == Role::Step && text.is_none();
        if may_be_spared && self.spare_parse(pipes, size) {
            return;
        }
        if tag == frontend::BIND {
            self.send_unsent_parse(pipes);
        }
        self.sent(tag, &[]);
        let Some(text) = text else {
            self.client_remaining = size;
            return;
        };
        let mut fields = Fields(&pipes.from_client[HEADER..size]);
        let name = if tag == frontend::PARSE {
            [fields.zero_ended().unwrap_or_default(), b"\0"].concat()
        } else {
            Vec::new()
        };
        fields.zero_ended();
        message::put(
            pipes.to_server,
            tag,
            &[&name, &bytes_of(text), b"\0", fields.0],
        );
        discard(pipes.from_client, size);
    }

    fn answer(&mut self, pipes: &mut Pipes, error: Option<&str>) {
        let Ok(Some((_, size))) = message::peek(pipes.from_client) else {
            return;
        };
        discard(pipes.from_client, size);
        match error {
            Some(error) => message::put_error(
                pipes.to_client,
                "ERROR",
                sqlstate::INSUFFICIENT_PRIVILEGE,
                error,
            ),
            None => message::put(pipes.to_client, backend::EMPTY_QUERY, &[]),
        }
        self.put_ready(pipes.to_client);
    }

    fn use_descriptions(&mut self, known: Option<Arc<Descriptions>>) {
        self.sparing.known = known;
    }

    fn defer_commit(&mut self, pipes: &mut Pipes, verb: Verb) {
        self.want_commit_deferred(pipes, verb);
    }

    fn commit(&mut self, pipes: &mut Pipes) {
        self.end_own_transaction(pipes.to_server);
    }

    fn abort_sql(&self, verb: Verb) -> &'static str {
        abort::sql(verb)
    }

    fn abort(&mut self, pipes: &mut Pipes, verb: Verb, is_at_front: bool) -> SqlError {
        self.put_failure(pipes, verb, is_at_front)
    }

    fn replies(&mut self, pipes: &mut Pipes) -> Result<Option<Reply>> {
        let bytes = &mut *pipes.from_server;
        let mut at = self.server_remaining;
        while let Some((tag, size)) = message::peek(bytes.get(at..).unwrap_or_default())? {
            let Some(body) = bytes.get(at + HEADER..at + size.min(PEEK_BYTES)) else {
                break;
            };
            if size <= PEEK_BYTES && self.takes_own_answer(tag) {
                bytes.drain(at..at + size);
                continue;
            }
            let is_spared =
                self.sparing
                    .takes_answer(tag, &bytes[at..at + HEADER + body.len()], size);
            let is_released = tag == backend::READY_FOR_QUERY && self.batch == Batch::Releasing;
            let is_hidden = (is_spared || is_released) && size <= PEEK_BYTES;
            self.received(tag, body);
            let edited = self.edited.as_ref();
            let edited = edited.filter(|_| tag == backend::ERROR && size <= PEEK_BYTES);
            if let Some(error) = edited.and_then(|edited| edited.error(body)) {
                let length = error.len();
                bytes.splice(at..at + size, error);
                at += length;
            } else if is_hidden {
                bytes.drain(at..at + size);
            } else {
                at += size;
            }
        }
        self.server_remaining = at;
        let whole = stream(
            &mut self.server_remaining,
            pipes.from_server,
            pipes.to_client,
        );
        if whole && self.executed && !self.syncing && self.unanswered == 0 {
            return Ok(self.take_reply(pipes.to_server));
        }
        Ok(None)
    }

    fn take_notifications(&mut self) -> Vec<Notification> {
        std::mem::take(&mut self.notifications)
    }

    fn status(&self) -> Status {
        let busy = self.syncing || self.unanswered > 0 || self.server_remaining > 0;
        Status {
            busy,
            uploading: self.is_uploading(),
            in_transaction: self.is_in_transaction(),
            failing: self.syncing && self.reply.error.is_some(),
            defers_commit: self.commit.is_deferred(),
            at_rest: !busy
                && !self.unsynced
                && !self.skipping
                && !self.commit.is_deferred()
                && self.client_remaining == 0,
            has_locked_tables: false,
            notified: self.notified,
        }
    }
}
