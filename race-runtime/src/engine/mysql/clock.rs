//! Moving the time that MySQL reads.
//!
//! The session variable `timestamp` is the time for everything but SYSDATE, in stored code too. It
//! stands still, so once the clock has moved it is set again before each statement. SYSDATE is
//! rewritten: in the schema once (`install`), and in each statement on its way (`sysdate`).
//!
//! Resetting a session removes all that is set here.

mod install;
mod statements;
mod sysdate;

use std::collections::BTreeMap;
use std::time::Instant;

use super::{My, SYNTAX};
use crate::engine::clock::{
    Move, MoveClock, OwnLink, Rewrite, SqlClock, Unmovable, micros, unix_micros,
};
use crate::engine::{Link, Request, Role};
use crate::error::Result;
use crate::ids::ConnId;
use install::Notes;

/// The user variable that has the offset in seconds, for SYSDATE.
const OFFSET: &str = "@race_clock_offset";

/// What `timestamp` takes, in microseconds since 1970.
const RANGE: std::ops::RangeInclusive<i128> = 1_000_000..=i32::MAX as i128 * 1_000_000;

impl MoveClock for My {
    fn install_clock(
        &self,
        link: &mut Link,
        before_change: &dyn Fn() -> Result<()>,
    ) -> Result<String> {
        Ok(install::install(link, before_change)?.pack())
    }

    fn clock(&self, notes: &str) -> Result<Box<dyn SqlClock>> {
        Ok(Box::new(MyClock {
            notes: Notes::unpack(notes)?,
            server_time: None,
            offset: 0,
            sessions: BTreeMap::new(),
        }))
    }

    fn needs_rewriting(&self, sql: &str) -> bool {
        !rewrite(sql).is_empty()
    }
}

struct MyClock {
    notes: Notes,
    /// Read at the first move.
    server_time: Option<ServerTime>,
    /// In microseconds.
    offset: i128,
    /// The offset that each connection was last given.
    sessions: BTreeMap<ConnId, i128>,
}

/// One reading of the server's own clock, which need not agree with this machine's.
#[derive(Clone, Copy)]
struct ServerTime {
    micros: i128,
    asked_at: Instant,
}

impl ServerTime {
    fn read(link: &mut Link) -> Result<Self> {
        // Taken first, so that the first move never puts the time back.
        let asked_at = Instant::now();
        let row = link.row("SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)")?;
        Ok(Self {
            micros: row.number(0)?,
            asked_at,
        })
    }

    fn now(self) -> i128 {
        self.micros + micros(self.asked_at.elapsed())
    }
}

impl SqlClock for MyClock {
    fn unmovable(&self) -> &[Unmovable] {
        &self.notes.unmovable
    }

    fn shift(&mut self, own: &mut Link, how: Move) -> Result<()> {
        let server_time = self.server_time.map_or_else(|| ServerTime::read(own), Ok)?;
        let now = self.server_time.insert(server_time).now();
        let offset = match how {
            Move::By(by) => self.offset + micros(by),
            Move::To(time) => unix_micros(time) - now,
        };
        if !RANGE.contains(&(now + offset)) {
            return Err(out_of_range().error());
        }
        self.offset = offset;
        Ok(())
    }

    fn rewrite(&mut self, sql: &str, _: &[u32], _: OwnLink) -> Result<Rewrite> {
        Ok(rewrite(sql))
    }

    fn before_request(
        &mut self,
        conn: ConnId,
        request: &Request,
        link: &mut Link,
    ) -> Result<Option<Unmovable>> {
        let tokens = SYNTAX.tokens(&request.sql);
        if crate::sql::reads(&tokens, 0, &["RESET", "CONNECTION"]) {
            self.sessions.remove(&conn);
            return Ok(None);
        }
        let is_fetch = request.role == Role::Internal && !request.has_text;
        if is_fetch || request.role == Role::Preparation {
            return Ok(None);
        }
        // A SET would wipe out what it asks for, so it keeps the time of the statement before it.
        if statements::asks_about_previous(&tokens) {
            let is_behind = self.sessions.get(&conn) != Some(&self.offset);
            return Ok(statements::behind_the_clock(&tokens).filter(|_| is_behind));
        }
        let server_time = self.server_time.expect("the clock has moved");
        let time = server_time.now() + self.offset;
        if !RANGE.contains(&time) {
            return Ok(Some(out_of_range()));
        }
        set_timestamp(link, time, self.offset)?;
        self.sessions.insert(conn, self.offset);
        Ok(None)
    }

    fn missed_while_running(&self, sql: &str) -> Option<Unmovable> {
        statements::missed_while_running(&SYNTAX.tokens(sql), &self.notes.sysdate_readers)
    }
}

fn rewrite(sql: &str) -> Rewrite {
    let tokens = SYNTAX.tokens(sql);
    Rewrite {
        text: sysdate::rewrite(sql, &tokens),
        unmovable: statements::within(&tokens),
        leaves_unmovable: statements::left_behind(&tokens),
    }
}

/// A time that the client has set itself is kept. It shows as one that is the same for two
/// statements in a row, and is not the one that was last set here.
fn set_timestamp(link: &mut Link, time: i128, offset: i128) -> Result<()> {
    let time = seconds(time);
    link.send("SET @race_clock_seen = @@timestamp");
    link.execute(&format!(
        "SET timestamp = IF(@@timestamp = @race_clock_seen
                            AND ABS(@@timestamp - IFNULL(@race_clock_set, 0)) > 0.000002,
                            @@timestamp, {time}),
             @race_clock_set = {time}, {OFFSET} = '{}'",
        seconds(offset)
    ))
}

fn seconds(micros: i128) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let micros = micros.abs();
    format!("{sign}{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

fn out_of_range() -> Unmovable {
    Unmovable::new(
        "MySQL's time can only be set from 1970-01-01 00:00:01 to 2038-01-19 03:14:07 UTC",
        "Keep the `Clock` between the two.",
    )
}
