//! A logged-in connection to the server, and the harness's own queries on it.

use std::str::FromStr;

use super::{Dialect, Socket};
use crate::error::{Error, Result};

/// What a client asked for when it connected. Only links with the same profile can stand in for each other.
pub type Profile = Vec<(String, String)>;

pub struct Link {
    pub dialect: &'static dyn Dialect,
    pub socket: Socket,
    pub profile: Profile,
    /// The connection's id, as the server reports it.
    pub id: u64,
    /// What the server said during login, which the engine tells each client that gets this link.
    pub welcome: Vec<u8>,
    /// The statement and lock timeouts that the user's own configuration gives a session, in ms; 0 is none.
    pub own_limits: [u64; 2],
    /// Queries sent whose answers are still to be read.
    pub unread: usize,
}

impl Link {
    /// Sends a query without waiting for its answer.
    pub fn send(&mut self, sql: &str) {
        self.dialect.send(self, sql);
        self.unread += 1;
    }

    /// Reads the answers to everything sent. Gives the rows of the last, or the first error.
    pub fn receive(&mut self) -> Result<Vec<Row>> {
        let mut result = Ok(Vec::new());
        while self.unread > 0 {
            self.unread -= 1;
            let answer = self.dialect.receive(self);
            if answer.as_ref().is_err_and(|error| error.sql().is_none()) {
                return answer;
            }
            result = result.and(answer);
        }
        result
    }

    /// Runs any number of statements, and gives the rows of all of them.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.send(sql);
        self.receive()
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql).map(drop)
    }

    pub fn row(&mut self, sql: &str) -> Result<Row> {
        self.query(sql)?.pop().ok_or_else(|| Error::protocol("a query that always gives a row gave none"))
    }
}

/// A row in text form.
#[derive(Debug)]
pub struct Row(pub Vec<Option<String>>);

impl Row {
    /// The column's text, which is empty for NULL.
    pub fn text(&self, column: usize) -> &str {
        self.0.get(column).and_then(Option::as_deref).unwrap_or_default()
    }

    pub fn number<N: FromStr + Default>(&self, column: usize) -> N {
        self.text(column).parse().unwrap_or_default()
    }

    pub fn flag(&self, column: usize) -> bool {
        matches!(self.text(column), "t" | "1")
    }
}

pub(super) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// The numbers in a text such as `{1,2}`.
pub(super) fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok())
}

/// Joins texts so that [`unpack`] can part them, whatever they hold.
pub(super) fn pack<T: AsRef<str>>(fields: impl IntoIterator<Item = T>) -> String {
    fields.into_iter().map(|field| format!("{}:{}", field.as_ref().len(), field.as_ref())).collect()
}

pub(super) fn unpack(mut packed: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let colon = packed.bytes().position(|byte| byte == b':')?;
        let (field, rest) = packed[colon + 1..].split_at_checked(packed[..colon].parse().ok()?)?;
        packed = rest;
        Some(field)
    })
}

/// Reads fields from the front of a message. A short message gives `None`, never a panic.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let (front, rest) = self.0.split_at_checked(count)?;
        self.0 = rest;
        Some(front)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    /// The bytes up to the next zero.
    pub fn zero_ended(&mut self) -> Option<&'a [u8]> {
        let front = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?.to_bytes();
        self.0 = &self.0[front.len() + 1..];
        Some(front)
    }

    pub fn string(&mut self) -> Option<String> {
        self.zero_ended().map(text)
    }
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A parameter of no known type, for a report.
pub(super) fn show_bytes(bytes: &[u8]) -> String {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // The kept bytes may end inside a character.
    if !valid.contains('\0') && (valid.len() == bytes.len() || valid.len() > 64) {
        format!("'{valid}'")
    } else {
        format!("0x{}{}", hex::encode(&bytes[..bytes.len().min(4)]), if bytes.len() > 4 { "…" } else { "" })
    }
}
