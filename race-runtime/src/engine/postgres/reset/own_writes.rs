//! The harness's own writes to the catalog, which a reset must not take for a run's.
//!
//! They are counted inside the transaction that makes them, so nobody else's are among them. Once
//! their effect is undone they are *declared*, and the next reset adds them to its baseline. Any
//! other write still leaves a counter above that.
//!
//! A declaration is kept in the session of the link that resets. It goes wherever that link is
//! passed on, and if it is lost, the database is rebuilt.

use crate::engine::pack::{list, numbers};
use crate::engine::{Link, Row, row};
use crate::error::Result;

const DECLARED: &str = "race_test.own_writes";

/// This session's writes that the server's counters do not have yet, for the tables that describe
/// a trigger.
const PENDING: &str = "
    SELECT oid, pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
                + pg_stat_get_xact_tuples_deleted(oid)
      FROM unnest('{pg_class, pg_depend, pg_trigger}'::regclass[]::oid[]) oid";

/// How many rows were written to one table.
pub(super) struct Written {
    pub oid: u64,
    pub rows: u64,
}

pub(crate) struct OwnWrites(Vec<Written>);

impl OwnWrites {
    /// Runs `ddl`, statements that give no rows, in one transaction.
    pub fn of(link: &mut Link, ddl: &str) -> Result<Self> {
        let rows = link.query(&format!("{PENDING}; {ddl}; {PENDING}"));
        link.execute(super::FLUSH)?;
        let rows = rows?;
        let (before, after) = rows.split_at(rows.len() / 2);
        let written = |(before, after): (&Row, &Row)| {
            let [oid, before] = before.columns();
            let [_, after] = after.columns();
            Ok(Written {
                oid: row::number(oid)?,
                rows: row::number::<u64>(after)? - row::number::<u64>(before)?,
            })
        };
        let written = before.iter().zip(after).map(written);
        written.collect::<Result<_>>().map(Self)
    }

    /// Says that these writes, taken together, have left the catalog as it was.
    pub fn declare(link: &mut Link, all: &[&Self]) -> Result<()> {
        let written = all.iter().flat_map(|writes| &writes.0);
        let text = list(written.map(|Written { oid, rows }| format!("{oid}:{rows}")));
        link.execute(&format!(
            "SELECT set_config('{DECLARED}',
                               concat(current_setting('{DECLARED}', true), ',{text}'), false)"
        ))
    }
}

/// What has been declared since the last call.
pub(super) fn take_declared(link: &mut Link) -> Result<Vec<Written>> {
    let declared = link.row(&format!(
        "SELECT current_setting('{DECLARED}', true); SET {DECLARED} = ''"
    ))?;
    let mut numbers = numbers(declared.text(0));
    let next = || {
        Some(Written {
            oid: numbers.next()?,
            rows: numbers.next()?,
        })
    };
    Ok(std::iter::from_fn(next).collect())
}
