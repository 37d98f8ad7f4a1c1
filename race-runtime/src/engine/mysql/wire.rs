//! Finds the statements in MySQL's protocol, and their replies.

mod socket_path;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::packet::{
    self, AUTOCOMMIT, DEADLOCK, ERR, HEADER, IN_TRANSACTION, MAX_PAYLOAD, MORE_RESULTS, OK, QUERY, RESET_CONNECTION,
};
use super::{SYNTAX, identifier, params};
use crate::engine::fields::Fields;
use crate::engine::socket::discard;
use crate::engine::wire::{MAX_SQL_BYTES, bytes_of, stream, text_of, too_long};
use crate::engine::{Next, Pipes, Request, Role, Status, Wire};
use crate::error::{Error, Result};
use crate::timeline::{Params, Reply};

const QUIT: u8 = 1;
const INIT_DB: u8 = 2;
const FIELD_LIST: u8 = 4;
const STATISTICS: u8 = 9;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const LONG_DATA: u8 = 0x18;
const CLOSE: u8 = 0x19;
const RESET_STATEMENT: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const FETCH: u8 = 0x1c;

const CURSOR_EXISTS: u16 = 0x40;
/// What a status says about the session, and not about one result: also NO_BACKSLASH_ESCAPES and a read-only transaction.
const SESSION: u16 = AUTOCOMMIT | IN_TRANSACTION | 0x200 | 0x2000;

/// How much of a packet is looked at, unless it holds SQL. The rest streams through.
const PEEK_BYTES: usize = 4096;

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

#[derive(Default)]
pub(super) struct MyWire {
    no_eof: bool,
    statements: BTreeMap<[u8; 4], Prepared>,
    released: Arc<str>,
    expect: Expect,
    /// Bytes of the current packet that are still to pass, and whether its payload goes on in the next one.
    client_remaining: usize,
    client_continues: bool,
    server_remaining: usize,
    server_continues: bool,
    /// The client is sending a file for LOAD DATA LOCAL.
    uploading: bool,
    /// The size of the request at the front if it holds text, and its last sequence number.
    front: (usize, u8),
    /// A statement is out, and its end is to be reported.
    reply: Option<Reply>,
    status: u16,
    set_up: bool,
    /// It may hold named locks or table locks, which outlast a transaction.
    has_locked: bool,
    tainted: bool,
}

impl MyWire {
    pub fn new(no_eof: bool) -> Self {
        Self { no_eof, status: AUTOCOMMIT, ..Self::default() }
    }

    /// The text of the command at the front, once all its packets are there.
    fn text(&mut self, bytes: &[u8]) -> Result<Option<String>> {
        let (mut parts, mut at) = (Vec::new(), 0);
        while let Some((length, sequence)) = packet::peek(&bytes[at..]) {
            if at + length > MAX_SQL_BYTES {
                return Err(too_long());
            }
            let Some(part) = bytes.get(at + HEADER..at + HEADER + length) else { break };
            parts.push(part);
            at += HEADER + length;
            if length < MAX_PAYLOAD {
                self.front = (at, sequence);
                return Ok(Some(text_of(&parts.concat()[1..])));
            }
        }
        Ok(None)
    }

    fn role(&mut self, sql: &str) -> Role {
        const SET_UP: [&str; 5] = ["SET sql_mode=(SELECT CONCAT(", "SET NAMES", "SELECT @@", "select @@", "select $$"];
        if !self.set_up && SET_UP.iter().any(|start| sql.starts_with(start)) {
            return Role::Internal;
        }
        self.set_up |= !sql.starts_with("/*");
        Role::Step
    }

    fn execution(&mut self, payload: &[u8]) -> Request {
        let mut fields = Fields(&payload[1..]);
        let mut unknown = Prepared::default();
        let statement = fields.array().and_then(|id| self.statements.get_mut(&id)).unwrap_or(&mut unknown);
        let mut params = Params::default();
        if let (EXECUTE, Some(bytes)) = (payload[0], fields.0.get(5..)) {
            if let Some(types) = params::types(bytes, statement.types.len()) {
                statement.types = types.into();
            }
            let bytes = bytes[..bytes.len().min(Params::KEPT)].into();
            let types = params::without(&statement.types, &std::mem::take(&mut statement.sent_ahead));
            params = Params { bytes, types, decode: Some(params::decode) };
        }
        self.set_up = true;
        // A cursor's rows were read when it opened, so fetching them is no step.
        let role = if payload[0] == EXECUTE { Role::Step } else { Role::Internal };
        Request { sql: statement.sql.clone(), params, role, has_text: false }
    }

    /// A pool may reset a connection after each use, so it is a step only if it may release something.
    fn reset(&mut self) -> Request {
        self.statements.clear();
        let releases = std::mem::take(&mut self.has_locked) || self.status().in_transaction;
        let role = if releases { Role::Step } else { Role::Internal };
        Request { sql: "RESET CONNECTION".into(), params: Params::default(), role, has_text: false }
    }

    fn end_result(&mut self, payload: &[u8]) -> Option<u64> {
        let (changed, status) = packet::ending(payload, self.no_eof)?;
        self.status = status;
        self.expect = if status & MORE_RESULTS == 0 { Expect::Nothing } else { Expect::Result };
        Some(changed)
    }

    fn received(&mut self, payload: &[u8], length: usize) -> Option<()> {
        let mut unreported = Reply::default();
        let first = payload.first().copied();
        match self.expect {
            _ if first == Some(ERR) => {
                let error = packet::error(payload);
                // An error has no status. Without autocommit, even a statement that fails begins a transaction.
                if error.number == DEADLOCK {
                    self.status &= !IN_TRANSACTION;
                } else if self.status & AUTOCOMMIT == 0 {
                    self.status |= IN_TRANSACTION;
                }
                self.reply.as_mut().unwrap_or(&mut unreported).error = Some(error);
                (self.expect, self.uploading) = (Expect::Nothing, false);
            }
            Expect::Nothing => {}
            Expect::Result if first == Some(OK) => {
                let changed = self.end_result(payload)?;
                // Every statement says how many rows it changed, even BEGIN.
                let verb = SYNTAX.lex(&self.released).next();
                let writes =
                    changed > 0 || verb.is_some_and(|verb| verb.is_any(&["INSERT", "UPDATE", "DELETE", "REPLACE"]));
                self.reply.as_mut().unwrap_or(&mut unreported).changed = writes.then_some(changed);
            }
            Expect::Result if first == Some(0xfb) => self.uploading = true,
            Expect::Result => {
                self.reply.as_mut().unwrap_or(&mut unreported).rows.get_or_insert(0);
                self.expect = Expect::Columns(packet::number(&mut Fields(payload))?);
            }
            Expect::Columns(0 | 1) => self.expect = if self.no_eof { Expect::Rows } else { Expect::ColumnsEnd },
            Expect::Columns(left) => self.expect = Expect::Columns(left - 1),
            Expect::ColumnsEnd => {
                let has_cursor = packet::ending(payload, false)?.1 & CURSOR_EXISTS != 0;
                self.expect = if has_cursor { Expect::Nothing } else { Expect::Rows };
            }
            Expect::Rows if packet::ends_rows(payload, length) => drop(self.end_result(payload)?),
            Expect::Rows => self.reply.as_mut().unwrap_or(&mut unreported).add_row(payload),
            Expect::Prepared => {
                let mut fields = Fields(payload.get(1..)?);
                let id = fields.array()?;
                let counts = [fields.array()?, fields.array()?].map(u16::from_le_bytes);
                let types = vec![0; counts[1].into()].into();
                self.statements.insert(id, Prepared { sql: self.released.clone(), types, ..Prepared::default() });
                let packets = counts.iter().map(|&count| u64::from(count) + u64::from(count > 0 && !self.no_eof)).sum();
                self.expect = if packets == 0 { Expect::Nothing } else { Expect::Packets(packets) };
            }
            Expect::Packets(0 | 1) => self.expect = Expect::Nothing,
            Expect::Packets(left) => self.expect = Expect::Packets(left - 1),
        }
        Some(())
    }

    fn pass(&mut self, length: usize) {
        (self.client_remaining, self.client_continues) = (HEADER + length, length == MAX_PAYLOAD);
    }
}

impl Wire for MyWire {
    fn advance(&mut self, pipes: &mut Pipes) -> Result<Next> {
        while stream(&mut self.client_remaining, pipes.from_client, pipes.to_server) {
            let Some((length, sequence)) = packet::peek(pipes.from_client) else { break };
            if self.client_continues || self.uploading {
                self.uploading &= length > 0 || self.client_continues;
                self.pass(length);
                continue;
            }
            let Some(payload) = pipes.from_client.get(HEADER..HEADER + length.min(PEEK_BYTES)) else { break };
            let command = *payload.first().ok_or_else(|| Error::protocol("an empty command"))?;
            match command {
                QUIT => return Ok(Next::Quit),
                _ if self.status().busy => break,
                QUERY | PREPARE | INIT_DB => {
                    let Some(text) = self.text(pipes.from_client)? else { break };
                    let (sql, role) = match command {
                        QUERY => (text.as_str().into(), self.role(&text)),
                        PREPARE => (text.into(), Role::Preparation),
                        _ => (format!("USE {}", identifier(&text)).into(), Role::Internal),
                    };
                    return Ok(Next::Request(Request { sql, params: Params::default(), role, has_text: true }));
                }
                EXECUTE | FETCH => return Ok(Next::Request(self.execution(payload))),
                RESET_CONNECTION => return Ok(Next::Request(self.reset())),
                PING | CHANGE_USER => {
                    if pipes.from_client.len() < HEADER + length {
                        break;
                    }
                    self.front = (HEADER + length, sequence);
                    self.answer(
                        pipes,
                        (command == CHANGE_USER).then_some("a race test's connection cannot change its user"),
                    );
                    continue;
                }
                CLOSE => drop(Fields(&payload[1..]).array().and_then(|id| self.statements.remove(&id))),
                LONG_DATA => {
                    let mut fields = Fields(&payload[1..]);
                    if let Some(statement) = fields.array().and_then(|id| self.statements.get_mut(&id)) {
                        statement.sent_ahead.extend(fields.array().map(u16::from_le_bytes));
                    }
                }
                RESET_STATEMENT => {
                    if let Some(statement) = Fields(&payload[1..]).array().and_then(|id| self.statements.get_mut(&id)) {
                        statement.sent_ahead.clear();
                    }
                    self.expect = Expect::Result;
                }
                FIELD_LIST => self.expect = Expect::Rows,
                STATISTICS | SET_OPTION => self.expect = Expect::Packets(1),
                _ => self.expect = Expect::Result,
            }
            self.tainted |= command == SET_OPTION;
            self.pass(length);
        }
        Ok(Next::Wait)
    }

    fn release(&mut self, pipes: &mut Pipes, request: &Request, text: Option<&str>) {
        let (Some((length, _)), Some(&command)) = (packet::peek(pipes.from_client), pipes.from_client.get(HEADER))
        else {
            return;
        };
        self.reply = Some(Reply { resets_session: command == RESET_CONNECTION, ..Reply::default() });
        // Reading the tokens costs more than a search, which rules most statements out.
        self.has_locked |= request.sql.to_ascii_uppercase().contains("LOCK")
            && SYNTAX.lex(&request.sql).any(|token| token.is_any(&["GET_LOCK", "LOCK"]));
        self.expect = match command {
            PREPARE => Expect::Prepared,
            FETCH => Expect::Rows,
            _ => Expect::Result,
        };
        self.released = request.sql.clone();
        let is_set_up = command == QUERY && request.role == Role::Internal;
        let hidden = if is_set_up { socket_path::hide(text.unwrap_or(&request.sql)) } else { None };
        let Some(text) = hidden.as_deref().or(text) else { return self.pass(length) };
        packet::put(pipes.to_server, 0, &[vec![command], bytes_of(text)].concat());
        discard(pipes.from_client, self.front.0);
    }

    fn answer(&mut self, pipes: &mut Pipes, error: Option<&str>) {
        let (size, sequence) = (self.front.0, self.front.1.wrapping_add(1));
        discard(pipes.from_client, size);
        match error {
            Some(error) => packet::put_error(pipes.to_client, sequence, 1044, "42000", error),
            None => packet::put_ok(pipes.to_client, sequence, self.status & SESSION),
        }
    }

    fn replies(&mut self, pipes: &mut Pipes) -> Result<Option<Reply>> {
        let bytes = &pipes.from_server[..];
        let mut at = self.server_remaining;
        while let Some((length, _)) = bytes.get(at..).and_then(packet::peek) {
            let Some(payload) = bytes.get(at + HEADER..at + HEADER + length.min(PEEK_BYTES)) else { break };
            if !std::mem::replace(&mut self.server_continues, length == MAX_PAYLOAD) {
                self.received(payload, length).ok_or_else(|| Error::protocol("a packet is cut short"))?;
            }
            at += HEADER + length;
        }
        self.server_remaining = at;
        stream(&mut self.server_remaining, pipes.from_server, pipes.to_client);
        let busy = self.status().busy;
        Ok(self.reply.take_if(|_| !busy))
    }

    fn status(&self) -> Status {
        let busy = self.expect != Expect::Nothing || self.server_remaining > 0;
        Status {
            busy,
            uploading: self.uploading,
            in_transaction: self.status & IN_TRANSACTION != 0,
            at_rest: !busy && self.client_remaining == 0 && !self.client_continues && !self.tainted,
            ..Status::default()
        }
    }
}
