//! Resetting a MySQL database by truncating and reloading the tables that were written.
//!
//! DELETE is never used: the rows that it leaves behind change which statements block.

use std::collections::BTreeSet;

use super::counters::WriteCounters;
use super::flavor::Flavor;
use super::mariadb::{sessions, writes};
use super::snapshot::{Snapshot, Table, analyze_and_checksum, checksum};
use super::{identifier, row_stop};
use crate::engine::reset::{Contents, unreadable_snapshot};
use crate::engine::{Link, Reset, Resetter, SchemaEffects};
use crate::error::Result;

const CONNECTIONS: &str = "SELECT COUNT(*) FROM performance_schema.threads WHERE PROCESSLIST_DB = \
     DATABASE() AND PROCESSLIST_ID IS NOT NULL";

pub(super) struct MyResetter {
    snapshot: Snapshot,
    database: String,
    /// MariaDB has none.
    counters: Option<WriteCounters>,
    /// Another process had the database last, and may have died in a run that stops between rows.
    may_have_leftovers: bool,
}

impl MyResetter {
    pub fn new(link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Self> {
        link.send(
            "SET foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO', sql_safe_updates = 0",
        );
        let database: String = link.row("SELECT DATABASE()")?.text(0).into();
        let snapshot = Snapshot::unpack(snapshot).ok_or_else(unreadable_snapshot)?;
        let counters = match Flavor::of(link) {
            Flavor::MySql => Some(WriteCounters::new(
                link,
                &database,
                &snapshot.tables,
                baseline,
            )?),
            Flavor::MariaDb(..) => None,
        };
        Ok(Self {
            snapshot,
            database,
            counters,
            may_have_leftovers: baseline.is_some(),
        })
    }

    /// The tables to reload, by index. `None` if that cannot be told, or would not be enough.
    fn changed(&mut self, link: &mut Link) -> Result<Option<BTreeSet<usize>>> {
        let tables = &self.snapshot.tables;
        match &mut self.counters {
            _ if self.snapshot.needs_rebuild => Ok(None),
            Some(own) if !own.are_trusted => Ok(None),
            Some(own) => own.changed(link, tables).map(Some),
            None => writes::changed(link, tables).map(Some),
        }
    }
}

fn connections(link: &mut Link) -> Result<usize> {
    match Flavor::of(link) {
        Flavor::MySql => link.row(CONNECTIONS)?.number(0),
        Flavor::MariaDb(..) => Ok(sessions::in_own_database(link)?.len()),
    }
}

/// Gives the reason if the table is not as good as new afterwards.
fn reload(link: &mut Link, table: &Table) -> Result<Option<String>> {
    let name = identifier(&table.name);
    let Some(restore) = &table.restore else {
        let why = "its size, an INSERT trigger, its JSON or its engine is in the way";
        return Ok(Some(format!("{name} cannot be reloaded: {why}")));
    };
    let check = if table.is_seeded() {
        analyze_and_checksum(&table.name)
    } else {
        "DO 0".into()
    };
    let forget = match Flavor::of(link) {
        Flavor::MySql => String::new(),
        Flavor::MariaDb(..) => writes::forget(&table.name),
    };
    let rows = link.query(&format!("TRUNCATE {name}; {restore} {forget} {check}"))?;
    if rows
        .last()
        .is_some_and(|row| checksum(row) != table.checksum)
    {
        return Ok(Some(format!("{name} did not reload to the same rows")));
    }
    Ok(None)
}

impl Resetter for MyResetter {
    fn undo_writes(&mut self, link: &mut Link, links: usize) -> Result<Reset> {
        if connections(link)? > links {
            return Ok(Reset::OtherClients);
        }
        let Some(changed) = self.changed(link)? else {
            let why = "it has events, sequences or versioned tables, or the server has restarted or \
                       does not count writes";
            return Ok(Reset::NeedsRebuild(why.into()));
        };
        if self.may_have_leftovers && row_stop::has_leftovers(link)? {
            return Ok(Reset::NeedsRebuild(
                "a run that stopped between rows left its triggers".into(),
            ));
        }
        self.may_have_leftovers = false;
        let mut refilled = Vec::new();
        for at in changed {
            let table = &self.snapshot.tables[at];
            if let Some(why) = reload(link, table)? {
                return Ok(Reset::NeedsRebuild(why));
            }
            if table.restore.as_deref() != Some("") {
                refilled.push(table.name.as_str());
            }
        }
        if let Some(counters) = &mut self.counters {
            counters.rebase(link, &refilled)?;
        }
        Ok(Reset::Done { rebased: false })
    }

    fn find_leak(&mut self, link: &mut Link) -> Result<Option<String>> {
        Contents::parse(&self.snapshot.contents).first_changed(link)
    }

    fn written(&mut self, link: &mut Link) -> Result<Option<Vec<String>>> {
        let changed = self.changed(link)?;
        let name = |at: usize| self.snapshot.tables[at].name.clone();
        Ok(changed.map(|all| all.into_iter().map(name).collect()))
    }

    fn database(&self, _: &mut Link) -> Result<String> {
        Ok(self.database.clone())
    }

    fn baseline(&self) -> String {
        self.counters
            .as_ref()
            .map_or("0".into(), WriteCounters::baseline)
    }

    fn effects(&self) -> SchemaEffects {
        self.snapshot.effects
    }
}
