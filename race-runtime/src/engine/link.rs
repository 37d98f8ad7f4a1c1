//! A logged-in connection to the server, and the harness's own queries on it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use super::pack::{pack, unpack};
use super::{Address, Dialect, Row, Socket, UserTimeouts};
use crate::error::{Error, Result};

/// How long the harness waits for an answer before it takes the server to have frozen. Migrations
/// have no limit.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);

/// What a client asked for when it connected, in the engine's own terms. Only links with the same
/// profile can stand in for each other.
pub(crate) type Profile = Vec<(String, String)>;

pub(crate) struct Link {
    pub dialect: &'static dyn Dialect,
    pub address: Arc<Address>,
    pub socket: Socket,
    pub profile: Profile,
    /// The connection's id, as the server reports it.
    pub id: u64,
    /// What the engine keeps of the login: PostgreSQL's messages for each client that gets this
    /// link, MySQL's version.
    pub login_info: Vec<u8>,
    pub user_timeouts: UserTimeouts,
    /// Queries sent whose answers are still to be read.
    pub unread: usize,
}

/// A link on its way to another process.
pub(crate) struct PackedLink {
    pub socket: OwnedFd,
    pub state: String,
}

impl Link {
    /// What another process needs to go on with this link, if it can.
    pub fn pack(&self) -> Option<PackedLink> {
        if self.unread > 0 {
            return None;
        }
        let socket = self.socket.hand_over()?;
        let profile = pack(self.profile.iter().flat_map(|(name, value)| [name, value]));
        let state = pack([
            self.id.to_string(),
            self.user_timeouts.pack(),
            hex::encode(&self.login_info),
            profile,
        ]);
        Some(PackedLink { socket, state })
    }

    pub fn unpack(
        dialect: &'static dyn Dialect,
        address: &Address,
        packed: PackedLink,
    ) -> Option<Self> {
        let mut fields = unpack(&packed.state);
        let id = fields.next()?.parse().ok()?;
        let user_timeouts = UserTimeouts::unpack(fields.next()?)?;
        let login_info = hex::decode(fields.next()?).ok()?;
        let mut texts = unpack(fields.next()?);
        Some(Self {
            dialect,
            address: Arc::new(address.clone()),
            socket: Socket::take_over(packed.socket, ANSWER_TIMEOUT),
            profile: std::iter::from_fn(|| Some((texts.next()?.into(), texts.next()?.into())))
                .collect(),
            id,
            login_info,
            user_timeouts,
            unread: 0,
        })
    }

    /// Opens another link for the harness to the same server.
    pub fn connect_to(&self, database: &str) -> Result<Self> {
        self.dialect.connect(&self.address, database, None)
    }

    /// Takes the link's id from the server's answer, and says whether a proxy had made up the one
    /// at login.
    pub(super) fn correct_id(&mut self, answer: &str) -> Result<bool> {
        let id = answer
            .parse()
            .map_err(|_| Error::protocol("a connection's id is not a number"))?;
        Ok(std::mem::replace(&mut self.id, id) != id)
    }

    /// Sends a query without waiting for its answer.
    pub fn send(&mut self, sql: &str) {
        self.dialect.send(self, sql);
        self.unread += 1;
    }

    /// Reads the answer to the earliest query sent.
    pub fn next(&mut self) -> Result<Vec<Row>> {
        assert!(self.unread > 0, "no query is waiting for its answer");
        self.unread -= 1;
        self.dialect.receive(self)
    }

    /// Reads the answers to everything sent. Gives the rows of the last, or the first error.
    pub fn receive(&mut self) -> Result<Vec<Row>> {
        let mut result = Ok(Vec::new());
        while self.unread > 0 {
            let answer = self.next();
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
        self.query(sql)?
            .pop()
            .ok_or_else(|| Error::protocol("a query that always gives a row gave none"))
    }
}
