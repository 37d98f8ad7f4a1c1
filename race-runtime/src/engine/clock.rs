//! Moving the time that SQL reads.
//!
//! SQL's time is the server's own plus an *offset*, so it keeps ticking. A database is made ready
//! for that once, by [`MoveClock::install_clock`]. Each run then gets a [`SqlClock`], whose offset
//! starts at zero. Whatever reads the time and cannot be given the offset is [`Unmovable`].

use std::sync::MutexGuard;
use std::time::{Duration, SystemTime};

use super::{Link, Request, pack, unpack};
use crate::error::{Error, Result};
use crate::ids::ConnId;

pub(crate) trait MoveClock {
    /// Makes the schema that `link` is in follow a clock, and gives notes for [`Self::clock`].
    ///
    /// `before_change` is called before anything is changed. The link must be refreshed afterwards.
    fn install_clock(
        &self,
        link: &mut Link,
        before_change: &dyn Fn() -> Result<()>,
    ) -> Result<String>;
    fn clock(&self, notes: &str) -> Result<Box<dyn SqlClock>>;
    /// Whether `sql` would miss a clock's moves if it were sent as it is.
    fn needs_rewriting(&self, sql: &str) -> bool;
}

/// SQL's time during one run.
pub(crate) trait SqlClock: Send {
    /// What the schema has that will not follow.
    fn unmovable(&self) -> &[Unmovable];
    /// Changes the offset. `own` is the harness's link in the test's database.
    fn shift(&mut self, own: &mut Link, how: Move) -> Result<()>;
    /// Makes a statement's text follow. `types` are those that the client gave its parameters.
    fn rewrite(&mut self, sql: &str, types: &[u32], own: OwnLink) -> Result<Rewrite>;
    /// Called before each request is sent on `link`, once the offset has changed.
    fn before_request(
        &mut self,
        conn: ConnId,
        request: &Request,
        link: &mut Link,
    ) -> Result<Option<Unmovable>>;
    /// What a statement would miss of a move that comes while the server runs it.
    fn missed_while_running(&self, _sql: &str) -> Option<Unmovable> {
        None
    }
}

/// Gives the harness's link in the test's database, which most statements do not need.
pub(crate) type OwnLink<'a> = &'a dyn Fn() -> MutexGuard<'a, Link>;

#[derive(Clone, Copy)]
pub(crate) enum Move {
    By(Duration),
    To(SystemTime),
}

#[derive(Default)]
pub(crate) struct Rewrite {
    /// The text to send, if it differs.
    pub text: Option<String>,
    /// What the statement reads each time that it runs.
    pub unmovable: Option<Unmovable>,
    /// What the statement leaves behind for others to run, such as a function.
    pub leaves_unmovable: Option<Unmovable>,
}

impl Rewrite {
    pub(super) fn is_empty(&self) -> bool {
        self.text.is_none() && self.unmovable.is_none() && self.leaves_unmovable.is_none()
    }
}

/// A reading of the time that stays the server's own.
#[derive(Clone)]
pub(crate) struct Unmovable {
    cause: String,
    fix: String,
}

impl Unmovable {
    pub(super) fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Says where it is, as in "view `due`".
    pub(super) fn inside(self, place: &str) -> Self {
        Self {
            cause: format!("in {place}, {}", self.cause),
            ..self
        }
    }

    pub fn error(&self) -> Error {
        Error::new(format!(
            "SQL's time cannot follow the `Clock`: {}",
            self.cause
        ))
        .fix(&self.fix)
    }

    pub(super) fn pack_all(all: &[Self]) -> String {
        pack(all.iter().flat_map(|one| [&one.cause, &one.fix]))
    }

    pub(super) fn unpack_all(packed: &str) -> Vec<Self> {
        let mut fields = unpack(packed);
        std::iter::from_fn(|| Some(Self::new(fields.next()?, fields.next()?))).collect()
    }
}

pub(super) fn unreadable_notes() -> Error {
    Error::new("the database's notes on its clock cannot be read")
}

/// Microseconds since 1970, which are negative before it.
pub(super) fn unix_micros(time: SystemTime) -> i128 {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => micros(after),
        Err(before) => -micros(before.duration()),
    }
}

pub(super) fn micros(duration: Duration) -> i128 {
    duration.as_micros() as i128
}
