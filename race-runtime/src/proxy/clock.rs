//! Gives each statement the time of the test's `Clock`.
//!
//! | state | statements | next |
//! |---|---|---|
//! | no clock | pass as they are, and their texts are kept | a `Clock` is injected |
//! | following | are rewritten, so that one that is prepared now follows later | |
//!
//! A run starts out following if its test is known to have a `Clock`.
//!
//! Invariants:
//!
//! - What cannot follow is an error only once the test itself has moved the `Clock`.
//! - The hub's lock is never held while this one is taken, or while the server is asked.
//! - Nothing moves once the run is over: the database may be another run's by then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Sessions;
use crate::core::Connection;
use crate::engine::clock::{Move, SqlClock, Unmovable};
use crate::engine::{Link, Request, Status};
use crate::error::{Error, Result};
use crate::harness::lock;
use crate::ids::ConnId;
use crate::sandbox::{Database, Disposal, LateClock};

/// How much text is kept of a run that has no `Clock`. Beyond it, a late one repeats the run.
const MAX_KEPT_BYTES: usize = 1 << 20;

pub(super) enum SqlTime {
    NoClock(Sent),
    Following(Following),
    /// The database's notes cannot be read, which injecting a `Clock` reports.
    Broken(Error),
}

/// The statements that were not rewritten. A client may have prepared any of them.
#[derive(Default)]
pub(super) struct Sent {
    texts: Vec<Arc<str>>,
    bytes: usize,
}

pub(super) struct Following {
    clock: Box<dyn SqlClock>,
    moved: Moved,
    /// The first thing in the database that does not follow.
    in_schema: Option<Unmovable>,
    /// By their text, the statements that do not follow. They may be run again without it.
    in_statements: BTreeMap<Arc<str>, Unmovable>,
}

/// What has moved SQL's time so far, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Moved {
    Not,
    BySleep,
    ByTest,
}

impl SqlTime {
    pub fn new(database: &Database) -> Self {
        match database.clock_notes() {
            None => Self::NoClock(Sent::default()),
            Some(notes) => Self::following(database, notes).unwrap_or_else(Self::Broken),
        }
    }

    fn following(database: &Database, notes: &str) -> Result<Self> {
        let clock = database.dialect().clock(notes)?;
        Ok(Self::Following(Following {
            in_schema: clock.unmovable().first().cloned(),
            clock,
            moved: Moved::Not,
            in_statements: BTreeMap::new(),
        }))
    }
}

impl Sessions {
    /// Called when a `Clock` is injected. An error ends the run.
    pub fn follow_clock(&self) -> Result<()> {
        let is_at_work = |conn: &Connection| conn.is_busy() || conn.is_in_transaction();
        let is_in_use = self.hub.run().connections().all().any(is_at_work);
        let mut time = lock(&self.time);
        let sent = match &*time {
            SqlTime::NoClock(sent) => sent,
            SqlTime::Following(_) => return Ok(()),
            SqlTime::Broken(error) => return Err(error.clone()),
        };
        let database = &self.database;
        let late = database.late_clock();
        if late == LateClock::NotInTest {
            return Ok(());
        }
        let repeat = || {
            database.set_late_clock(LateClock::Missed);
            Err(Error::new("the run is made again, with a `Clock`"))
        };
        let has_missed = |sql: &Arc<str>| database.dialect().needs_rewriting(sql);
        if sent.bytes > MAX_KEPT_BYTES || sent.texts.iter().any(has_missed) {
            return repeat();
        }
        let notes = self.install_clock(&|| {
            // A change to the schema would wait for the test's own locks.
            if is_in_use || late != LateClock::MayChangeSchema {
                return repeat();
            }
            database.taint()
        })?;
        *time = SqlTime::following(database, &notes)?;
        database.set_late_clock(LateClock::Installed);
        Ok(())
    }

    fn install_clock(&self, before_change: &dyn Fn() -> Result<()>) -> Result<String> {
        let database = &self.database;
        let dialect = database.dialect();
        let mut link = database.take_link(&dialect.script_profile(), self.server_timeout)?;
        let notes = dialect.install_clock(&mut link, before_change);
        let status = Status {
            at_rest: true,
            ..Status::default()
        };
        database.give_back(link, status, self.server_timeout, Disposal::Close);
        notes.map_err(|error| error.context("cannot make SQL's time follow the `Clock`"))
    }

    /// Moves SQL's time as the test has moved its `Clock`.
    pub fn move_clock(&self, how: Move) -> Result<()> {
        let run = self.hub.run();
        if run.is_over() {
            return Ok(());
        }
        let busy = run.connections().all().filter(|conn| conn.is_busy());
        let running = Vec::from_iter(busy.map(|conn| conn.sql().clone()));
        drop(run);
        let SqlTime::Following(time) = &mut *lock(&self.time) else {
            return Err(
                Error::new("SQL's time cannot follow a `Clock` in `prepare`")
                    .fix("Move the `Clock` in the test's body, or write the times that rows need."),
            );
        };
        let missed = |sql: &Arc<str>| {
            let in_text = time.in_statements.get(sql).cloned();
            in_text.or_else(|| time.clock.missed_while_running(sql))
        };
        let unmovable = time.in_schema.clone();
        if let Some(unmovable) = unmovable.or_else(|| running.iter().find_map(missed)) {
            return Err(unmovable.error());
        }
        time.clock.shift(&mut self.database.own(), how)?;
        time.moved = Moved::ByTest;
        Ok(())
    }

    /// Moves SQL's time on for a sleep that was skipped, if the run has a `Clock`, and says whether
    /// it has. The hub's lock must not be held.
    pub fn advance_sql_time(&self, by: Duration) -> Result<bool> {
        if by.is_zero() || self.hub.run().is_over() {
            return Ok(false);
        }
        let SqlTime::Following(time) = &mut *lock(&self.time) else {
            return Ok(false);
        };
        time.clock.shift(&mut self.database.own(), Move::By(by))?;
        time.moved = time.moved.max(Moved::BySleep);
        Ok(true)
    }

    /// `sql` is what would be sent for `request`. Gives the text to send in its place, if any.
    pub(super) fn with_moved_time(&self, request: &Request, sql: &str) -> Result<Option<String>> {
        let time = &mut *lock(&self.time);
        let time = match time {
            SqlTime::Following(time) => time,
            SqlTime::Broken(_) => return Ok(None),
            SqlTime::NoClock(sent) => {
                sent.bytes = sent.bytes.saturating_add(request.sql.len());
                if sent.bytes <= MAX_KEPT_BYTES {
                    sent.texts.push(request.sql.clone());
                }
                return Ok(None);
            }
        };
        let own = || self.database.own();
        let rewrite = time.clock.rewrite(sql, &request.params.types, &own)?;
        let unmovable = rewrite.leaves_unmovable.as_ref();
        if let Some(unmovable) = unmovable.or(rewrite.unmovable.as_ref())
            && time.moved == Moved::ByTest
        {
            return Err(unmovable.error());
        }
        time.in_schema = time.in_schema.take().or(rewrite.leaves_unmovable);
        if let Some(unmovable) = rewrite.unmovable {
            time.in_statements.insert(request.sql.clone(), unmovable);
        }
        Ok(rewrite.text)
    }

    /// Called just before a request is sent.
    pub(super) fn set_time(&self, conn: ConnId, request: &Request, link: &mut Link) -> Result<()> {
        let unmovable = match &mut *lock(&self.time) {
            SqlTime::Following(time) if time.moved != Moved::Not => {
                let in_request = time.clock.before_request(conn, request, link)?;
                let in_text = time.in_statements.get(&request.sql);
                let unmovable = in_request.or(in_text.filter(|_| !request.has_text).cloned());
                unmovable.filter(|_| time.moved == Moved::ByTest)
            }
            _ => None,
        };
        if let Some(unmovable) = unmovable {
            self.hub.fail(unmovable.error());
        }
        Ok(())
    }
}
