//! Stopping a PostgreSQL statement between two of its rows.
//!
//! An AFTER ROW trigger fires when its statement ends, but its WHEN condition is evaluated as soon
//! as each row is written. Ours does all its work there and is false, so the trigger never fires.
//! A BEFORE trigger would lock rows in another mode, and a function of our own would need a schema
//! and load a language into the session.

mod tables;
mod targets;

use super::Pg;
use super::reset::own_writes::OwnWrites;
use crate::engine::Link;
use crate::engine::pack::list;
use crate::engine::row_stop::{self, Obstacle, Stop, StopRows, TRIGGER, Triggers};
use crate::error::Result;
use tables::Table;

/// The first key of the lock that arms a session. That of a row's lock is this plus the row's
/// number. The second key is the session's pid.
const ARMED: u32 = 1_383_036_672;

/// Custom parameters, which the server lists nowhere. They are set for one transaction.
const ROWS: &str = "race_test.rows";
const SAVED_TIMEOUT: &str = "race_test.lock_timeout";

/// A trigger must name a function. This one is built in, and is never called.
const FUNCTION: &str = "pg_catalog.suppress_redundant_updates_trigger()";

/// Only a connection that has outlived its run can be in the way of the harness's DDL.
const GIVE_UP: &str = "SET LOCAL lock_timeout = '5s';";

struct PgTriggers {
    tables: Vec<Table>,
    /// What creating them wrote to the catalog.
    writes: OwnWrites,
}

impl StopRows for Pg {
    fn written_tables(&self, sql: &str) -> Vec<String> {
        row_stop::distinct(targets::of(sql).into_iter().map(|target| target.name))
    }

    fn install_triggers(
        &self,
        link: &mut Link,
        sql: &str,
    ) -> Result<Result<Box<dyn Triggers>, Obstacle>> {
        let targets = targets::of(sql);
        let tables = match tables::behind(link, &targets)? {
            Ok(tables) => tables,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        // A row that moves to another partition is deleted and inserted, and should count once.
        let events = if targets.iter().any(|target| target.may_delete) {
            "INSERT OR UPDATE OR DELETE"
        } else {
            "INSERT OR UPDATE"
        };
        let condition = condition();
        let mut ddl = String::from(GIVE_UP);
        for Table { name, .. } in &tables {
            ddl += &format!(
                "CREATE TRIGGER {TRIGGER} AFTER {events} ON {name}
                    FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {FUNCTION};
                 ALTER TABLE ONLY {name} ENABLE ALWAYS TRIGGER {TRIGGER};"
            );
        }
        match OwnWrites::of(link, &ddl) {
            Ok(writes) => Ok(Ok(Box::new(PgTriggers { tables, writes }))),
            Err(error) => match error.sql() {
                Some(refusal) => Ok(Err(row_stop::refused(&refusal.message))),
                None => Err(error),
            },
        }
    }
}

/// Counts the row and waits for its lock, if the session is armed. It is always false.
///
/// Only CASE fixes the order of evaluation, so each step is a branch that is never taken.
fn condition() -> String {
    let armed = format!("{ARMED}, pg_backend_pid()");
    let before = format!("coalesce(nullif(current_setting('{ROWS}', true), ''), '0')::int");
    let row = format!("{ARMED} + current_setting('{ROWS}')::int, pg_backend_pid()");
    let steps = [
        format!("set_config('{ROWS}', ({before} + 1)::text, true)"),
        // The application's limit is for its own locks.
        format!("set_config('{SAVED_TIMEOUT}', current_setting('lock_timeout'), true)"),
        "set_config('lock_timeout', '0', true)".into(),
        format!("pg_advisory_lock_shared({row})"),
        format!("pg_advisory_unlock_shared({row})"),
        format!("set_config('lock_timeout', current_setting('{SAVED_TIMEOUT}'), true)"),
    ];
    let steps = steps.map(|step| format!("WHEN {step} IS NULL THEN false"));
    format!(
        "CASE WHEN pg_try_advisory_lock_shared({armed})
              THEN pg_advisory_unlock_shared({armed}) IS NULL
              {} ELSE false END",
        steps.join(" ")
    )
}

/// Calls `function` for each of the two locks.
fn on_locks(function: &str, stop: Stop) -> String {
    let call = |key| format!("{function}({key}, {})", stop.session);
    format!("SELECT {}", list([ARMED, ARMED + stop.rows].map(call)))
}

impl Triggers for PgTriggers {
    fn arm(&self, link: &mut Link, stop: Stop) -> Result<bool> {
        let taken = link.row(&on_locks("pg_try_advisory_lock", stop))?;
        Ok(taken.flag(0) && taken.flag(1))
    }

    /// Whoever gives a lock up also grants it to the next, so the wait has ended on return.
    fn release(&self, link: &mut Link, stop: Stop) -> Result<()> {
        link.execute(&on_locks("pg_advisory_unlock", stop))
    }

    fn remove(&self, link: &mut Link) -> Result<()> {
        let mut ddl = String::from(GIVE_UP);
        for table in &self.tables {
            ddl += &format!("DROP TRIGGER {TRIGGER} ON {};", table.name);
            if table.must_clear_flag {
                ddl += &format!(
                    "UPDATE pg_class SET relhastriggers = false
                      WHERE oid = {0} AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {0});",
                    table.oid
                );
            }
        }
        let removal = OwnWrites::of(link, &ddl)?;
        // Only now, so that triggers which stay behind cause a rebuild.
        OwnWrites::declare(link, &[&self.writes, &removal])
    }
}
