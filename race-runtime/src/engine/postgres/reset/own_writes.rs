//! The harness's own writes to the catalog, which a reset must not take for a run's.
//!
//! They are counted inside the transaction that makes them, so nobody else's are among them. Once
//! their effect is undone they are *declared*, and the next reset adds them to its baseline. Any
//! other write still leaves a counter above that.
//!
//! A declaration is a line at the end of the database's label, so that another process finds it
//! too. Labels are in a shared catalog, whose counters no reset reads. A new label drops the line,
//! which at worst causes a rebuild.

use crate::engine::pack::{list, numbers};
use crate::engine::{Found, Link, Row, row};
use crate::error::Result;

/// What each declaration starts with.
const DECLARED: &str = "\nown writes ";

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
        let Some(Labelled { database, label }) = labelled(link)? else {
            return Ok(());
        };
        let label = format!("{label}{DECLARED}{text}");
        link.dialect.label(link, &database, &label)
    }
}

struct Labelled {
    database: String,
    label: String,
}

/// The database that `link` is in, unless a test has taken its marks away.
fn labelled(link: &mut Link) -> Result<Option<Labelled>> {
    let database = link.row("SELECT current_database()")?.text(0).to_owned();
    Ok(match link.dialect.find(link, &database)? {
        Found::Ours(label) => Some(Labelled { database, label }),
        Found::Nothing | Found::Foreign => None,
    })
}

/// What has been declared since the last call.
pub(super) fn take_declared(link: &mut Link) -> Result<Vec<Written>> {
    let Some(Labelled { database, label }) = labelled(link)? else {
        return Ok(Vec::new());
    };
    let Some((label, declared)) = label.split_once(DECLARED) else {
        return Ok(Vec::new());
    };
    link.dialect.label(link, &database, label)?;
    let mut numbers = numbers(declared);
    let next = || {
        Some(Written {
            oid: numbers.next()?,
            rows: numbers.next()?,
        })
    };
    Ok(std::iter::from_fn(next).collect())
}
