//! Finds the statements in MySQL's protocol, and their replies.
//!
//! The client sends one command and waits, so the state is what the server sends next:
//!
//! ```text
//! Nothing -- a query ---> Result --> Columns(n) --> ColumnsEnd --> Rows --> Nothing or Result
//!                         Result -- OK ----------------------------------> Nothing or Result
//! Nothing -- a prepare -> Prepared --> Packets(n) --> Nothing
//! any state -- ERR -----> Nothing
//! ```
//!
//! `ColumnsEnd` is left out for a client that chose `DEPRECATE_EOF`. A result leads to another
//! `Result` if its status says that more follow. During LOAD DATA LOCAL the state stays `Result`
//! while the client sends its file.
//!
//! Invariants, besides those in `engine::wire`:
//!
//! - A command is looked for only at the start of a payload, and only QUIT is taken while the
//!   server owes an answer.
//! - `reply` is `Some` from a statement's release until its last packet has been passed on.
//! - `status` is the last that the server sent. An error has none, so its effect on the transaction
//!   is inferred.

mod commit;
mod socket_path;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::codes::{command, errno, status};
use super::packet::{self, ERR, HEADER, MAX_PAYLOAD, OK};
use super::{SYNTAX, identifier, values};
use crate::engine::fields::Fields;
use crate::engine::socket::discard;
use crate::engine::wire::{MAX_SQL_BYTES, bytes_of, skip, stream, text_of, too_long};
use crate::engine::{Next, Pipes, Request, Role, Status, Verb, Wire};
use crate::error::{Error, Result, SqlError};
use crate::timeline::{FirstRow, Params, Reply};
use commit::Commit;

/// How much of a packet is looked at, unless it holds SQL. The rest streams through.
const PEEK_BYTES: usize = 4096;

const DEADLOCK: &str = "Deadlock found when trying to get lock; try restarting transaction";

/// What the server sends next.
#[derive(Clone, Copy, Default, PartialEq)]
enum Expect {
    #[default]
    Nothing,
    Result,
    Columns(u64),
    ColumnsEnd,
    Rows,
    Prepared,
    /// This many packets of no interest.
    Packets(u64),
}

#[derive(Clone, Default)]
struct Prepared {
    sql: Arc<str>,
    types: Arc<[u32]>,
    /// The parameters whose values were sent ahead of the next execution.
    sent_ahead: BTreeSet<u16>,
}

/// The request at the front of the client's bytes, if it has text or is answered here.
#[derive(Clone, Copy, Default)]
struct Front {
    /// Of all its packets, with their headers.
    size: usize,
    last_sequence: u8,
}

#[derive(Default)]
pub(super) struct MyWire {
    no_eof: bool,
    statements: BTreeMap<[u8; 4], Prepared>,
    /// The text of the last statement that was released.
    released: Arc<str>,
    /// That statement asked for its rows to be left in a cursor.
    wants_cursor: bool,
    /// Its rows are binary, as those of a prepared statement are.
    has_binary_rows: bool,
    /// Those of the result that is coming.
    columns: Vec<u8>,
    expect: Expect,
    /// Bytes of the current packet that are still to pass, and whether its payload goes on in the
    /// next one.
    client_remaining: usize,
    client_continues: bool,
    server_remaining: usize,
    server_continues: bool,
    /// The client is sending a file for LOAD DATA LOCAL.
    uploading: bool,
    front: Front,
    /// A statement is out, and its end is to be reported.
    reply: Option<Reply>,
    status: u16,
    /// The driver has finished setting the connection up.
    is_set_up: bool,
    /// It may hold named locks or table locks, which outlast a transaction.
    has_locked: bool,
    has_locked_tables: bool,
    commit: Commit,
    /// The end of the answer to a statement whose commit is deferred.
    last_packet: Vec<u8>,
    /// The sequence number of the client's latest packet.
    client_sequence: u8,
    /// The command at the front is being thrown away, and fails once its last packet is there.
    is_dropping: bool,
    dropped_remaining: usize,
    /// The client has changed an option that no reset restores.
    is_tainted: bool,
}

impl MyWire {
    pub fn new(no_eof: bool) -> Self {
        Self {
            no_eof,
            status: status::AUTOCOMMIT,
            ..Self::default()
        }
    }

    /// The text of the command at the front, once all its packets are there.
    fn text(&mut self, bytes: &[u8]) -> Result<Option<String>> {
        let mut parts = Vec::new();
        let mut at = 0;
        while let Some((length, sequence)) = packet::peek(&bytes[at..]) {
            if at + length > MAX_SQL_BYTES {
                return Err(too_long());
            }
            let Some(part) = bytes.get(at + HEADER..at + HEADER + length) else {
                break;
            };
            parts.push(part);
            at += HEADER + length;
            if length < MAX_PAYLOAD {
                self.front = Front {
                    size: at,
                    last_sequence: sequence,
                };
                return Ok(Some(text_of(&parts.concat()[1..])));
            }
        }
        Ok(None)
    }

    fn role(&mut self, sql: &str) -> Role {
        const SET_UP: [&str; 5] = [
            "SET sql_mode=(SELECT CONCAT(",
            "SET NAMES",
            "SELECT @@",
            "select @@",
            "select $$",
        ];
        if !self.is_set_up && SET_UP.iter().any(|start| sql.starts_with(start)) {
            return Role::Internal;
        }
        self.is_set_up |= !sql.starts_with("/*");
        Role::Step
    }

    fn execution(&mut self, payload: &[u8]) -> Request {
        let mut fields = Fields(&payload[1..]);
        let mut unknown = Prepared::default();
        let statement = fields
            .array()
            .and_then(|id| self.statements.get_mut(&id))
            .unwrap_or(&mut unknown);
        let mut params = Params::default();
        if payload[0] == command::STMT_EXECUTE
            && let Some(_flags_and_iterations) = fields.bytes(5)
        {
            let bytes = fields.0;
            if let Some(types) = values::types(bytes, statement.types.len()) {
                statement.types = types.into();
            }
            let bytes = bytes[..bytes.len().min(Params::KEPT)].into();
            let types =
                values::without(&statement.types, &std::mem::take(&mut statement.sent_ahead));
            params = Params {
                bytes,
                types,
                decode: Some(values::of_params),
            };
        }
        self.is_set_up = true;
        // A cursor's rows were read when it opened, so fetching them is no step.
        let role = if payload[0] == command::STMT_EXECUTE {
            Role::Step
        } else {
            Role::Internal
        };
        Request {
            sql: statement.sql.clone(),
            params,
            role,
            has_text: false,
        }
    }

    /// A pool may reset a connection after each use, so it is a step only if it may release
    /// something.
    fn reset(&mut self) -> Request {
        self.statements.clear();
        self.has_locked_tables = false;
        let releases = std::mem::take(&mut self.has_locked) || self.status().in_transaction;
        let role = if releases { Role::Step } else { Role::Internal };
        Request {
            sql: "RESET CONNECTION".into(),
            params: Params::default(),
            role,
            has_text: false,
        }
    }

    fn end_result(&mut self, payload: &[u8]) -> Option<u64> {
        let ending = packet::ending(payload, self.no_eof)?;
        self.status = ending.status;
        self.expect = if ending.status & status::MORE_RESULTS == 0 {
            Expect::Nothing
        } else {
            Expect::Result
        };
        Some(ending.changed)
    }

    fn received(&mut self, payload: &[u8], length: usize) -> Option<()> {
        let first = payload.first().copied();
        if let Expect::Columns(_) = self.expect {
            values::add_column(&mut self.columns, payload);
        }
        match self.expect {
            _ if first == Some(ERR) => {
                let error = packet::error(payload);
                // An error has no status. Without autocommit, even a statement that fails begins a
                // transaction.
                if matches!(error.number, errno::LOCK_DEADLOCK | errno::CHECKREAD) {
                    self.status &= !status::IN_TRANS;
                } else if self.status & status::AUTOCOMMIT == 0 {
                    self.status |= status::IN_TRANS;
                }
                if let Some(reply) = &mut self.reply {
                    reply.error = Some(error);
                }
                self.expect = Expect::Nothing;
                self.uploading = false;
            }
            Expect::Nothing => {}
            Expect::Result if first == Some(OK) => {
                let changed = self.end_result(payload)?;
                // Every statement says how many rows it changed, even BEGIN.
                let verb = SYNTAX.lex(&self.released).next();
                let writes = changed > 0
                    || verb.is_some_and(|verb| {
                        verb.is_any(&["INSERT", "UPDATE", "DELETE", "REPLACE"])
                    });
                if let Some(reply) = &mut self.reply {
                    reply.changed = writes.then_some(changed);
                }
            }
            Expect::Result if first == Some(packet::LOCAL_INFILE) => self.uploading = true,
            Expect::Result => {
                if let Some(reply) = &mut self.reply {
                    reply.rows.get_or_insert(0);
                }
                self.columns.clear();
                self.expect = Expect::Columns(packet::number(&mut Fields(payload))?);
            }
            Expect::Columns(0 | 1) => {
                self.expect = if self.no_eof {
                    Expect::Rows
                } else {
                    Expect::ColumnsEnd
                }
            }
            Expect::Columns(left) => self.expect = Expect::Columns(left - 1),
            Expect::ColumnsEnd => {
                // A procedure's own cursor sets the flag too, on results whose rows do follow.
                let flags = packet::ending(payload, false)?.status;
                let flags = flags & (status::CURSOR_EXISTS | status::MORE_RESULTS);
                self.expect = if self.wants_cursor && flags == status::CURSOR_EXISTS {
                    Expect::Nothing
                } else {
                    Expect::Rows
                };
            }
            Expect::Rows if packet::ends_rows(payload, length) => drop(self.end_result(payload)?),
            Expect::Rows => {
                if let Some(reply) = &mut self.reply {
                    reply.add_row(payload);
                    reply.first_row.get_or_insert_with(|| {
                        Arc::new(FirstRow {
                            bytes: payload[..payload.len().min(Params::KEPT)].into(),
                            columns: self.columns[..].into(),
                            formats: Vec::from_iter(self.has_binary_rows.then_some(1)),
                            decode: values::of_row,
                        })
                    });
                }
            }
            Expect::Prepared => {
                let mut fields = Fields(payload.get(1..)?);
                let id = fields.array()?;
                let columns = u16::from_le_bytes(fields.array()?);
                let parameters = u16::from_le_bytes(fields.array()?);
                let types = vec![0; parameters.into()].into();
                self.statements.insert(
                    id,
                    Prepared {
                        sql: self.released.clone(),
                        types,
                        ..Prepared::default()
                    },
                );
                let packets =
                    self.definition_packets(columns) + self.definition_packets(parameters);
                self.expect = if packets == 0 {
                    Expect::Nothing
                } else {
                    Expect::Packets(packets)
                };
            }
            Expect::Packets(0 | 1) => self.expect = Expect::Nothing,
            Expect::Packets(left) => self.expect = Expect::Packets(left - 1),
        }
        Some(())
    }

    /// How many packets a list of `count` definitions takes.
    fn definition_packets(&self, count: u16) -> u64 {
        let has_eof = count > 0 && !self.no_eof;
        u64::from(count) + u64::from(has_eof)
    }

    /// Whether the server's packet has a status, given what is expected before it.
    fn has_status(&self, payload: &[u8], length: usize) -> bool {
        match self.expect {
            Expect::Result => payload.first() == Some(&OK),
            Expect::ColumnsEnd | Expect::Rows => packet::ends_rows(payload, length),
            _ => false,
        }
    }

    fn put_deadlock(&self, to_client: &mut Vec<u8>) {
        let sequence = self.client_sequence.wrapping_add(1);
        packet::put_error(to_client, sequence, errno::LOCK_DEADLOCK, "40001", DEADLOCK);
    }

    /// Says whether nothing is left to throw away.
    fn drop_command(&mut self, pipes: &mut Pipes) -> bool {
        while skip(&mut self.dropped_remaining, pipes.from_client) {
            if !self.is_dropping {
                return true;
            }
            let Some((length, sequence)) = packet::peek(pipes.from_client) else {
                break;
            };
            self.dropped_remaining = HEADER + length;
            self.client_sequence = sequence;
            if length < MAX_PAYLOAD {
                self.is_dropping = false;
                self.put_deadlock(pipes.to_client);
            }
        }
        false
    }

    fn note_locks(&mut self, sql: &str) {
        // Reading the tokens costs more than a search, which rules most statements out.
        if !sql.to_ascii_uppercase().contains("LOCK") {
            return;
        }
        for pair in SYNTAX.tokens(sql).windows(2) {
            self.has_locked |= pair[0].is_any(&["GET_LOCK", "LOCK"]);
            if pair[0].is_any(&["LOCK", "UNLOCK"]) && pair[1].is_any(&["TABLE", "TABLES"]) {
                self.has_locked_tables = pair[0].is("LOCK");
            }
        }
    }

    /// Lets the packet at the front stream to the server.
    fn pass(&mut self, length: usize) {
        assert_eq!(self.client_remaining, 0, "the packet before it has passed");
        self.client_remaining = HEADER + length;
        self.client_continues = length == MAX_PAYLOAD;
    }
}

impl Wire for MyWire {
    fn advance(&mut self, pipes: &mut Pipes) -> Result<Next> {
        if !self.drop_command(pipes) {
            return Ok(Next::Wait);
        }
        while stream(
            &mut self.client_remaining,
            pipes.from_client,
            pipes.to_server,
        ) {
            let Some((length, sequence)) = packet::peek(pipes.from_client) else {
                break;
            };
            if self.client_continues || self.uploading {
                self.client_sequence = sequence;
                self.uploading &= length > 0 || self.client_continues;
                self.pass(length);
                continue;
            }
            let Some(payload) = pipes
                .from_client
                .get(HEADER..HEADER + length.min(PEEK_BYTES))
            else {
                break;
            };
            let command = *payload
                .first()
                .ok_or_else(|| Error::protocol("an empty command"))?;
            match command {
                _ if self.commit != Commit::Own => break,
                command::QUIT => return Ok(Next::Quit),
                _ if self.status().busy => break,
                command::QUERY | command::STMT_PREPARE | command::INIT_DB => {
                    let Some(text) = self.text(pipes.from_client)? else {
                        break;
                    };
                    let (sql, role) = match command {
                        command::QUERY => (text.as_str().into(), self.role(&text)),
                        command::STMT_PREPARE => (text.into(), Role::Preparation),
                        _ => (format!("USE {}", identifier(&text)).into(), Role::Internal),
                    };
                    return Ok(Next::Request(Request {
                        sql,
                        params: Params::default(),
                        role,
                        has_text: true,
                    }));
                }
                command::STMT_EXECUTE | command::STMT_FETCH => {
                    return Ok(Next::Request(self.execution(payload)));
                }
                command::RESET_CONNECTION => return Ok(Next::Request(self.reset())),
                command::PING | command::CHANGE_USER => {
                    if pipes.from_client.len() < HEADER + length {
                        break;
                    }
                    self.front = Front {
                        size: HEADER + length,
                        last_sequence: sequence,
                    };
                    if command == command::CHANGE_USER {
                        self.answer(
                            pipes,
                            Some("a race test's connection cannot change its user"),
                        );
                    } else {
                        self.answer(pipes, None);
                    }
                    continue;
                }
                command::STMT_CLOSE => drop(
                    Fields(&payload[1..])
                        .array()
                        .and_then(|id| self.statements.remove(&id)),
                ),
                command::STMT_SEND_LONG_DATA => {
                    let mut fields = Fields(&payload[1..]);
                    if let Some(statement) =
                        fields.array().and_then(|id| self.statements.get_mut(&id))
                        && let Some(parameter) = fields.array()
                    {
                        statement.sent_ahead.insert(u16::from_le_bytes(parameter));
                    }
                }
                command::STMT_RESET => {
                    if let Some(statement) = Fields(&payload[1..])
                        .array()
                        .and_then(|id| self.statements.get_mut(&id))
                    {
                        statement.sent_ahead.clear();
                    }
                    self.expect = Expect::Result;
                }
                command::FIELD_LIST => self.expect = Expect::Rows,
                command::STATISTICS | command::SET_OPTION => self.expect = Expect::Packets(1),
                _ => self.expect = Expect::Result,
            }
            self.is_tainted |= command == command::SET_OPTION;
            self.pass(length);
        }
        Ok(Next::Wait)
    }

    fn release(&mut self, pipes: &mut Pipes, request: &Request, text: Option<&str>) {
        assert!(
            request.has_text || text.is_none(),
            "only a request with text can be rewritten"
        );
        let Some((length, _)) = packet::peek(pipes.from_client) else {
            return;
        };
        let Some(&command) = pipes.from_client.get(HEADER) else {
            return;
        };
        self.client_sequence = 0;
        self.reply = Some(Reply {
            resets_session: command == command::RESET_CONNECTION,
            ..Reply::default()
        });
        self.note_locks(&request.sql);
        self.expect = match command {
            command::STMT_PREPARE => Expect::Prepared,
            command::STMT_FETCH => Expect::Rows,
            _ => Expect::Result,
        };
        self.released = request.sql.clone();
        self.has_binary_rows = command != command::QUERY;
        self.wants_cursor = packet::asks_for_cursor(pipes.from_client);
        let is_set_up = command == command::QUERY && request.role == Role::Internal;
        let hidden = if is_set_up {
            socket_path::hide(text.unwrap_or(&request.sql))
        } else {
            None
        };
        let Some(text) = hidden.as_deref().or(text) else {
            return self.pass(length);
        };
        packet::put(
            pipes.to_server,
            0,
            &[vec![command], bytes_of(text)].concat(),
        );
        discard(pipes.from_client, self.front.size);
    }

    fn answer(&mut self, pipes: &mut Pipes, error: Option<&str>) {
        discard(pipes.from_client, self.front.size);
        let sequence = self.front.last_sequence.wrapping_add(1);
        match error {
            Some(error) => packet::put_error(
                pipes.to_client,
                sequence,
                errno::DBACCESS_DENIED,
                "42000",
                error,
            ),
            None => packet::put_ok(pipes.to_client, sequence, self.status & status::OF_SESSION),
        }
    }

    fn defer_commit(&mut self, pipes: &mut Pipes, verb: Verb) {
        self.begin_own_transaction(pipes, verb);
    }

    fn commit(&mut self, pipes: &mut Pipes) {
        self.end_own_transaction(pipes.to_server);
    }

    fn abort_sql(&self, _: Verb) -> &'static str {
        "ROLLBACK AND NO CHAIN NO RELEASE"
    }

    fn abort(&mut self, pipes: &mut Pipes, _: Verb, is_at_front: bool) -> SqlError {
        self.status &= !status::IN_TRANS;
        self.is_dropping = is_at_front;
        if !is_at_front {
            self.put_deadlock(pipes.to_client);
        }
        // It is no deadlock to the search: the server chose nothing.
        SqlError {
            number: errno::LOCK_DEADLOCK,
            state: "40001".into(),
            message: DEADLOCK.into(),
            ..SqlError::default()
        }
    }

    fn replies(&mut self, pipes: &mut Pipes) -> Result<Option<Reply>> {
        let bytes = &mut *pipes.from_server;
        let mut at = self.server_remaining;
        while let Some((length, _)) = bytes.get(at..).and_then(packet::peek) {
            let end = at + HEADER + length;
            let Some(payload) = bytes.get_mut(at + HEADER..at + HEADER + length.min(PEEK_BYTES))
            else {
                break;
            };
            if self.commit.is_awaited() && length <= PEEK_BYTES {
                self.take_own_answer(payload, pipes.to_client);
                bytes.drain(at..end);
                continue;
            }
            if !std::mem::replace(&mut self.server_continues, length == MAX_PAYLOAD) {
                if self.commit == Commit::Running && self.has_status(payload, length) {
                    packet::clear_status(payload, self.no_eof, status::IN_TRANS);
                }
                self.received(payload, length)
                    .ok_or_else(|| Error::protocol("a packet is cut short"))?;
            }
            let is_last = self.commit == Commit::Running && self.expect == Expect::Nothing;
            if is_last && length <= PEEK_BYTES {
                self.last_packet = bytes.drain(at..end).collect();
                break;
            }
            at = end;
        }
        self.server_remaining = at;
        stream(
            &mut self.server_remaining,
            pipes.from_server,
            pipes.to_client,
        );
        if self.status().busy {
            return Ok(None);
        }
        Ok(self.take_reply(pipes.to_server))
    }

    fn status(&self) -> Status {
        let busy =
            self.expect != Expect::Nothing || self.server_remaining > 0 || self.commit.is_awaited();
        Status {
            busy,
            uploading: self.uploading,
            has_locked_tables: self.has_locked_tables,
            in_transaction: self.status & status::IN_TRANS != 0,
            defers_commit: self.commit != Commit::Own,
            at_rest: !busy
                && self.commit == Commit::Own
                && self.client_remaining == 0
                && !self.client_continues
                && !self.is_tainted,
            ..Status::default()
        }
    }
}
