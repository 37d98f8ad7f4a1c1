//! Which tables have been written on MariaDB, which counts no writes by default.
//!
//! InnoDB notes the time of each table's last commit, in whole seconds. Rebuilding a table clears
//! that, so after a reset no table has one. A write that was rolled back leaves only its ids used.
//!
//! The server forgets the time of a table that it drops from its cache, so the rows of the others are
//! checked too.

use std::collections::{BTreeSet, HashMap};

use crate::engine::mysql::identifier;
use crate::engine::mysql::snapshot::{Table, checksum};
use crate::engine::pack::list;
use crate::engine::{Link, Row, row};
use crate::error::Result;

const TABLES: &str = "
    SELECT TABLE_NAME, UPDATE_TIME IS NOT NULL, IFNULL(AUTO_INCREMENT, 0)
      FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'BASE TABLE'";

/// The statement that clears a table's time.
pub(in crate::engine::mysql) fn forget(table: &str) -> String {
    format!("ALTER TABLE {} FORCE;", identifier(table))
}

/// For a database that has just been built.
pub(in crate::engine::mysql) fn forget_all(link: &mut Link) -> Result<()> {
    for [name, has_time] in link.query(TABLES)?.iter().map(Row::columns) {
        if row::flag(has_time) {
            link.execute(&forget(name))?;
        }
    }
    Ok(())
}

/// By index.
pub(in crate::engine::mysql) fn changed(
    link: &mut Link,
    tables: &[Table],
) -> Result<BTreeSet<usize>> {
    let rows = link.query(TABLES)?;
    let now: HashMap<_, _> = rows.iter().map(|row| (row.text(0), row)).collect();
    let looks_new = |table: &Table| {
        let own = now.get(&*table.name).filter(|_| table.is_counted);
        own.is_some_and(|own| !own.flag(1) && own.text(2) == table.next_id.to_string())
    };
    let (unwritten, mut changed): (BTreeSet<_>, _) =
        (0..tables.len()).partition(|at| looks_new(&tables[*at]));
    if unwritten.is_empty() {
        return Ok(changed);
    }
    let names = list(unwritten.iter().map(|at| identifier(&tables[*at].name)));
    for (at, row) in unwritten
        .into_iter()
        .zip(link.query(&format!("CHECKSUM TABLE {names}"))?)
    {
        let table = &tables[at];
        if checksum(&row)
            != if table.is_seeded() {
                &table.checksum
            } else {
                "0"
            }
        {
            changed.insert(at);
        }
    }
    Ok(changed)
}
