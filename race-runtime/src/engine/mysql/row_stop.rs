//! Stopping a MySQL statement between two of its rows.
//!
//! An AFTER ROW trigger fires as soon as its row is written, after the table's older triggers. Ours
//! uses no table and no routine, so it adds no lock to a statement, and cannot clash with what the
//! statement itself uses.

mod tables;
mod targets;

use std::fmt::Display;

use super::{My, identifier};
use crate::engine::Link;
use crate::engine::row_stop::{self, Obstacle, Stop, StopRows, TRIGGER, Triggers};
use crate::error::Result;
use crate::search::MAX_STOPPED_ROWS;

/// A lock's name is this, a session's id and a row's number. Row 0 arms the session.
const LOCK: &str = "race_row_stop";

/// The armed session counts in this variable. Its reset after the run forgets it.
const ROWS: &str = "@_race_test_rows";

/// How long a released session may take to wake up.
const MAX_WAKING_SECONDS: u32 = 60;

/// In seconds. MariaDB has no timeout that means for ever.
const A_YEAR: u32 = 31_536_000;

/// Such a log warns the client about a statement whose trigger takes a named lock.
const LOGS_STATEMENTS: &str = "
    SHOW GLOBAL VARIABLES WHERE Variable_name = 'binlog_format' AND Value = 'STATEMENT'
                            AND @@log_bin";

#[derive(Default)]
struct MyTriggers {
    names: Vec<String>,
}

impl StopRows for My {
    fn written_tables(&self, sql: &str) -> Vec<String> {
        row_stop::distinct(targets::of(sql).into_iter().map(|target| target.name))
    }

    fn install_triggers(
        &self,
        link: &mut Link,
        sql: &str,
    ) -> Result<Result<Box<dyn Triggers>, Obstacle>> {
        let tables = match tables::behind(link, targets::of(sql))? {
            Ok(tables) => tables,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        if !link.query(LOGS_STATEMENTS)?.is_empty() {
            return Ok(Err("the binary log is in STATEMENT format".into()));
        }
        let body = body();
        let mut triggers = MyTriggers::default();
        for table in tables {
            let name = format!("{TRIGGER}_{}", triggers.names.len());
            let created = link.execute(&format!(
                "CREATE TRIGGER {name} AFTER {} ON {} FOR EACH ROW {body}",
                table.event.keyword(),
                identifier(&table.name)
            ));
            if let Err(error) = created {
                let Some(refusal) = error.sql() else {
                    return Err(error);
                };
                triggers.remove(link)?;
                return Ok(Err(row_stop::refused(&refusal.message)));
            }
            triggers.names.push(name);
        }
        Ok(Ok(Box::new(triggers)))
    }
}

/// Counts the row and waits for its lock, if the session is armed.
fn body() -> String {
    let armed = lock_name("CONNECTION_ID()", 0);
    let row = lock_name("CONNECTION_ID()", ROWS);
    format!(
        "IF IS_USED_LOCK({armed}) IS NOT NULL THEN
             SET {ROWS} = CAST(IFNULL({ROWS}, 0) AS UNSIGNED) + 1;
             DO IF(GET_LOCK({row}, {A_YEAR}), RELEASE_LOCK({row}), 0);
         END IF"
    )
}

/// An expression for a lock's name, from two that give numbers.
fn lock_name(session: impl Display, row: impl Display) -> String {
    format!("CONCAT_WS('_', '{LOCK}', {session}, {row})")
}

/// The expressions for all locks that a stop of this session may use. The first arms it.
pub(super) fn lock_names(session: u64) -> impl Iterator<Item = String> {
    (0..=MAX_STOPPED_ROWS).map(move |row| lock_name(session, row))
}

/// Whether the database has triggers that their process did not live to remove.
pub(super) fn has_leftovers(link: &mut Link) -> Result<bool> {
    let leftovers = link.query(&format!(
        "SELECT 1 FROM information_schema.TRIGGERS
          WHERE TRIGGER_SCHEMA = DATABASE() AND INSTR(TRIGGER_NAME, '{TRIGGER}') = 1"
    ))?;
    Ok(!leftovers.is_empty())
}

impl Triggers for MyTriggers {
    fn arm(&self, link: &mut Link, stop: Stop) -> Result<bool> {
        let armed = lock_name(stop.session, 0);
        let row = lock_name(stop.session, stop.rows);
        let taken = link.row(&format!(
            "SELECT GET_LOCK({row}, 0) AND GET_LOCK({armed}, 0)"
        ))?;
        Ok(taken.flag(0))
    }

    /// A wait is shown until the waiter has woken up. It is first in the queue, so it has done that
    /// and given the lock up by the time this link has it again.
    fn release(&self, link: &mut Link, stop: Stop) -> Result<()> {
        let armed = lock_name(stop.session, 0);
        let row = lock_name(stop.session, stop.rows);
        link.execute(&format!(
            "DO RELEASE_LOCK({armed}), RELEASE_LOCK({row});
             DO IF(GET_LOCK({row}, {MAX_WAKING_SECONDS}), RELEASE_LOCK({row}), 0)"
        ))
    }

    fn remove(&self, link: &mut Link) -> Result<()> {
        for name in &self.names {
            link.execute(&format!("DROP TRIGGER {name}"))?;
        }
        Ok(())
    }
}
