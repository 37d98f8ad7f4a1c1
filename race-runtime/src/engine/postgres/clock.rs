//! Moving the time that PostgreSQL reads.
//!
//! The server has no setting for it. So the schema `race_clock` has a twin of each function that
//! reads the time (`schema.sql`), and all SQL is made to call those: what the database has, once
//! (`install`), and each statement on its way (`rewrite`).
//!
//! The offset is in the database, and no session knows of it. So a move reaches every connection at
//! once, in a pipeline and in a prepared statement too.

mod calls;
mod install;
mod literals;
mod original;
mod rewrite;
mod strings;
mod untyped;

pub(super) use original::{moved_again, original_source};

use super::Pg;
use crate::engine::clock::{
    Move, MoveClock, OwnLink, Rewrite, SqlClock, Unmovable, micros, unix_micros,
};
use crate::engine::{Link, Request};
use crate::error::{Error, Result};
use crate::ids::ConnId;
use install::Notes;
use rewrite::Rewriter;

const SCHEMA: &str = "race_clock";

/// The start of the years 1 and 10000, in microseconds since 1970.
const YEARS: std::ops::Range<i128> = -62_135_596_800_000_000..253_402_300_800_000_000;

impl MoveClock for Pg {
    fn install_clock(
        &self,
        link: &mut Link,
        before_change: &dyn Fn() -> Result<()>,
    ) -> Result<String> {
        before_change()?;
        Ok(install::install(link)?.pack())
    }

    fn clock(&self, notes: &str) -> Result<Box<dyn SqlClock>> {
        Ok(Box::new(PgClock {
            notes: Notes::unpack(notes)?,
            latest: Offset::default(),
        }))
    }

    fn needs_rewriting(&self, sql: &str) -> bool {
        !Rewriter::newest().offline(sql).is_empty()
    }
}

struct PgClock {
    notes: Notes,
    latest: Offset,
}

/// A row of `race_clock.offsets`.
#[derive(Clone, Copy, Default)]
struct Offset {
    since: i128,
    micros: i128,
}

impl SqlClock for PgClock {
    fn unmovable(&self) -> &[Unmovable] {
        &self.notes.unmovable
    }

    fn shift(&mut self, own: &mut Link, how: Move) -> Result<()> {
        let previous = self.latest;
        let (offset, time) = match how {
            Move::By(by) => {
                let offset = previous.micros + micros(by);
                let now = unix_micros(std::time::SystemTime::now());
                (offset.to_string(), now + offset)
            }
            Move::To(time) => (format!("{} - since", unix_micros(time)), unix_micros(time)),
        };
        if !YEARS.contains(&time) {
            return Err(Error::new(
                "SQL's time cannot follow the `Clock` outside the years 1 to 9999",
            )
            .fix("Keep the `Clock` within them."));
        }
        // A reader takes an offset before its start, so the start is written first. The flush lets
        // the next reset see these writes.
        let row = own.row(&format!(
            "WITH new AS (
                 INSERT INTO race_clock.offsets
                 SELECT since, {offset} FROM race_clock.micros(clock_timestamp()) since
                 RETURNING since, micros)
             SELECT setval('race_clock.previous_since', {}),
                    setval('race_clock.previous_micros', {}),
                    setval('race_clock.latest_since', since),
                    setval('race_clock.latest_micros', micros),
                    pg_stat_force_next_flush()
               FROM new",
            previous.since, previous.micros
        ))?;
        let [_, _, since, micros] = row.columns();
        self.latest = Offset {
            since: crate::engine::row::number(since)?,
            micros: crate::engine::row::number(micros)?,
        };
        Ok(())
    }

    fn rewrite(&mut self, sql: &str, types: &[u32], own: OwnLink) -> Result<Rewrite> {
        self.notes.rewriter.online(sql, types, own)
    }

    fn before_request(
        &mut self,
        _: ConnId,
        request: &Request,
        _: &mut Link,
    ) -> Result<Option<Unmovable>> {
        Ok(literals::in_parameters(request))
    }
}
