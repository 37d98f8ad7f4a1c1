//! The seam between the proxy and a wire protocol. A codec does no I/O: it moves bytes between
//! buffers.
//!
//! A connection starts as a [`Greeting`], and becomes a [`Wire`] once its login is accepted. Each
//! statement then takes one of two ways:
//!
//! ```text
//! advance gives Next::Request --> release --> replies gives its Reply
//!                             \-> answer, or abort
//! ```
//!
//! A statement in autocommit can have its commit deferred. It then has two replies:
//!
//! ```text
//! defer_commit --> release --> replies gives an uncommitted Reply --> commit --> replies
//! ```
//!
//! If it fails, it is rolled back at once and has only the second.
//!
//! Invariants, which hold for both engines:
//!
//! - One statement of a connection is at the server at a time, so each reply has one statement to
//!   belong to.
//! - Between `advance` and `release` or `answer`, the request starts at the front of `from_client`,
//!   and none of it has been sent.
//! - Only a request that [`Request::has_text`] can be released with other text.
//! - How the bytes are split into reads changes nothing, and no bytes cause a panic.

use std::sync::Arc;

use super::{Descriptions, Link, Profile, Socket, Verb};
use crate::error::{Error, Result, SqlError};
use crate::timeline::{Notification, Params, Reply};

/// The longest statement text that the proxy accepts. Parameters and results stream, and have no
/// limit.
pub(crate) const MAX_SQL_BYTES: usize = 256 << 20;

pub(super) fn too_long() -> Error {
    Error::new(format!(
        "a statement's text is longer than {} MB",
        MAX_SQL_BYTES >> 20
    ))
    .fix("Send large values as parameters.")
}

/// A client's login, before it has a link.
pub(crate) trait Greeting: Send {
    /// Handles what the client has sent. Returns `None` while there is more to come.
    fn advance(
        &mut self,
        from_client: &mut Vec<u8>,
        to_client: &mut Vec<u8>,
    ) -> Result<Option<Hello>>;
    /// Whether the client proved that it knows `password`.
    fn knows(&self, password: &str) -> bool;
    fn refuse(&self, to_client: &mut Vec<u8>, why: &str);
    fn accept(&self, to_client: &mut Vec<u8>, link: &Link) -> Box<dyn Wire>;
    /// The connection id that the client was told before its link was known.
    fn alias(&self) -> Option<u64> {
        None
    }
}

pub(crate) enum Hello {
    Login {
        user: String,
        database: String,
        profile: Profile,
    },
    /// A request to cancel the statement of connection `id`, to be passed on as it is.
    Cancel { id: u64, request: Vec<u8> },
    /// The client asks for something that cannot be relayed, and is to be refused with this text.
    #[cfg_attr(not(feature = "mysql"), expect(dead_code))]
    Unsupported(&'static str),
}

/// The buffers of one relayed connection.
pub(crate) struct Pipes<'a> {
    pub from_client: &'a mut Vec<u8>,
    pub to_client: &'a mut Vec<u8>,
    pub from_server: &'a mut Vec<u8>,
    pub to_server: &'a mut Vec<u8>,
}

impl<'a> Pipes<'a> {
    /// What is for the client goes to `withheld` first.
    pub fn between(
        client: &'a mut Socket,
        withheld: &'a mut Vec<u8>,
        server: &'a mut Socket,
    ) -> Self {
        Self {
            from_client: &mut client.inbox,
            to_client: withheld,
            from_server: &mut server.inbox,
            to_server: &mut server.outbox,
        }
    }
}

pub(crate) trait Wire: Send {
    /// Passes the client's messages on, up to one that starts a statement. That one stays at the
    /// front until `release` or `answer`. A statement comes up only after the one before it has its
    /// reply.
    fn advance(&mut self, pipes: &mut Pipes) -> Result<Next>;
    /// Sends the statement at the front, with other text if that is given.
    fn release(&mut self, pipes: &mut Pipes, request: &Request, text: Option<&str>);
    /// Answers the statement at the front without the server: with success, or with this error.
    fn answer(&mut self, pipes: &mut Pipes, error: Option<&str>);
    /// Lets the codec answer a preparation as the server has before, where it has a way.
    fn use_descriptions(&mut self, _known: Option<Arc<Descriptions>>) {}
    /// Has the statement at the front, once released, stop before its commit, if it is in
    /// autocommit and the protocol has a way.
    fn defer_commit(&mut self, pipes: &mut Pipes, verb: Verb);
    /// Sends the commit that was deferred.
    fn commit(&mut self, pipes: &mut Pipes);
    /// What the harness must run on the idle link, for its transaction to be as a serialization
    /// failure of this statement leaves it. It may fail.
    fn abort_sql(&self, verb: Verb) -> &'static str;
    /// Gives the client that failure: for the statement at the front, or else in place of the last
    /// reply.
    fn abort(&mut self, pipes: &mut Pipes, verb: Verb, is_at_front: bool) -> SqlError;
    /// Passes the server's messages on. Returns the reply once the released statement has ended.
    fn replies(&mut self, pipes: &mut Pipes) -> Result<Option<Reply>>;
    /// Those that have passed since the last call.
    fn take_notifications(&mut self) -> Vec<Notification> {
        Vec::new()
    }
    fn status(&self) -> Status;
}

pub(crate) enum Next {
    Wait,
    Request(Request),
    Quit,
}

#[derive(Clone)]
pub(crate) struct Request {
    /// The statement as the client wrote it.
    pub sql: Arc<str>,
    pub params: Params,
    pub role: Role,
    /// The message holds the text itself, so it can be rewritten.
    pub has_text: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Role {
    Step,
    /// The execution of the step that the last request prepared.
    Continuation,
    /// Preparing a statement ahead of its step.
    Preparation,
    /// The driver's own business: connection set-up, or a type look-up.
    Internal,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Status {
    /// The server owes an answer.
    pub busy: bool,
    /// The server is waiting for the client's data.
    pub uploading: bool,
    pub in_transaction: bool,
    /// The server has reported an error, but may still hold the failed transaction's locks.
    pub failing: bool,
    /// Its statement's commit has been deferred and has not ended, so the client must see no end.
    pub defers_commit: bool,
    /// The connection is between messages, so another client could take it over.
    pub at_rest: bool,
    /// It has locked tables in a way that outlasts a transaction.
    pub has_locked_tables: bool,
    /// The server has sent a notification.
    pub notified: bool,
}

/// Moves up to `remaining` bytes of a message that is streaming through. Returns whether it is
/// complete.
pub(super) fn stream(remaining: &mut usize, from: &mut Vec<u8>, to: &mut Vec<u8>) -> bool {
    let count = (*remaining).min(from.len());
    if count > 0 {
        to.extend_from_slice(&from[..count]);
        super::socket::discard(from, count);
        *remaining -= count;
    }
    *remaining == 0
}

/// The same for a message that is thrown away.
pub(super) fn skip(remaining: &mut usize, from: &mut Vec<u8>) -> bool {
    stream(remaining, from, &mut Vec::new())
}

/// Bytes that are not UTF-8 stand in a statement's text as these private-use characters.
const INVALID_BYTE_BASE: u32 = 0x10_fe00;

/// A statement's text, such that [`bytes_of`] gives it back. Drivers put binary values straight
/// into their SQL.
pub(super) fn text_of(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(
            chunk
                .invalid()
                .iter()
                .filter_map(|byte| char::from_u32(INVALID_BYTE_BASE + u32::from(*byte))),
        );
    }
    text
}

pub(super) fn bytes_of(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match u32::from(c).wrapping_sub(INVALID_BYTE_BASE) {
            stray @ 0x80..=0xff => bytes.push(stray as u8),
            _ => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}
