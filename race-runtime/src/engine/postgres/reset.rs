//! Resetting a PostgreSQL database by reloading the tables that were written.
//!
//! The server's own counters say which. They count rolled-back writes, triggers, cascades and
//! writes to the catalog, and they only grow, so an old baseline makes a reset do more, never less.
//!
//! A reset probes the counters, has `plan` work out the SQL, and runs it. A second round truncates
//! any table that VACUUM did not empty.
//!
//! Invariants, besides those in `engine::reset`:
//!
//! - Every link of a run has flushed its counters, or has gone, before the probe.
//! - The reset's own writes are flushed and become part of the baseline, so the next reset does not
//!   take them for a run's.
//! - The catalog's counters may move only by what `own_writes` has declared.
//! - A table that a round did not empty is never vacuumed in the next, so there is no third.
//! - The first reload of a table in each way is compared with the snapshot. The same SQL is then
//!   trusted to give the same rows.

pub(super) mod own_writes;

use std::collections::{BTreeMap, BTreeSet};

use super::FIRST_USER_OID;
use super::plan::{Plan, Planner};
use super::query::prepared;
use super::rights::claim_rights;
use super::snapshot::{PAGE, Snapshot};
use crate::engine::pack::{list, numbers};
use crate::engine::reset::{Contents, unreadable_snapshot};
use crate::engine::{Link, Reset, Resetter, Row, SchemaEffects, row};
use crate::error::Result;

const PG_CLASS: u64 = 1259;
/// Resets write to `pg_class`, and each reads all of it. It is vacuumed after this many writes.
const PG_CLASS_VACUUM_INTERVAL: u64 = 1000;

/// Makes the link's own writes show in the counters once this query has ended.
const FLUSH: &str = "SELECT pg_stat_force_next_flush()";

/// Row 0 counts the connections, and sums up what changes without a counter: planner statistics,
/// the database's settings, and the loss of the counters themselves.
const PROBE: &str = "
    WITH c AS (SELECT oid, reltuples, relpages,
                      CASE relkind WHEN 'S' THEN pg_stat_get_blocks_fetched(oid)
                           ELSE pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid)
                                + pg_stat_get_tuples_deleted(oid) END AS n
                 FROM pg_class WHERE relkind IN ('r', 'S', 'm') AND NOT relisshared)
    SELECT 0::oid, pg_stat_get_db_numbackends(oid)::int8,
           current_setting('track_counts')::bool::int * (1 + abs(hashtext(concat(
           (SELECT sum((reltuples::int8 + 1 + relpages) * oid::int8) FROM c WHERE oid >= 16384),
           (SELECT array_agg((setrole, setconfig)) FROM pg_db_role_setting
             WHERE setdatabase IN (0, d.oid)),
           datacl, datconnlimit, datdba, extract(epoch FROM pg_stat_get_db_stat_reset_time(oid)),
           extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())))::int8))
      FROM pg_database d WHERE datname = current_database()
    UNION ALL
    SELECT oid, n, CASE WHEN oid >= 16384 THEN pg_relation_size(oid) END FROM c WHERE n > 0";

pub(super) struct PgResetter {
    planner: Planner,
    /// The hash in row 0 of [`PROBE`], after the last reset.
    summary: u64,
    /// Each relation's counter after the last reset.
    counters: BTreeMap<u64, u64>,
    /// The tables that are known to reload exactly after a VACUUM, and after a TRUNCATE.
    exact_when_vacuumed: BTreeSet<u64>,
    exact_when_truncated: BTreeSet<u64>,
}

#[derive(Default)]
struct Probe {
    connections: usize,
    summary: u64,
    /// Of each relation that was ever written.
    counters: BTreeMap<u64, u64>,
    /// Those of them that have more than one page.
    grown: BTreeSet<u64>,
}

fn probe(link: &mut Link) -> Result<Probe> {
    let mut probe = Probe::default();
    for row in prepared(link, "probe", PROBE, "")? {
        let [oid, count, size] = row.columns();
        let oid = row::number(oid)?;
        if oid == 0 {
            let [_, connections, summary] = row.columns();
            probe.connections = row::number(connections)?;
            probe.summary = row::number(summary)?;
            continue;
        }
        probe.counters.insert(oid, row::number(count)?);
        if row::optional_number(size)? > Some(PAGE) {
            probe.grown.insert(oid);
        }
    }
    Ok(probe)
}

impl PgResetter {
    pub fn new(link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Self> {
        let rights = claim_rights(link)?;
        let mut stored = numbers(baseline.unwrap_or_default());
        let summary = match baseline {
            Some(_) => stored.next().unwrap_or_default(),
            None => probe(link)?.summary,
        };
        Ok(Self {
            planner: Planner {
                snapshot: Snapshot::unpack(snapshot).ok_or_else(unreadable_snapshot)?,
                rights,
            },
            summary,
            counters: std::iter::from_fn(|| Some((stored.next()?, stored.next()?))).collect(),
            exact_when_vacuumed: BTreeSet::new(),
            exact_when_truncated: BTreeSet::new(),
        })
    }

    fn last_count(&self, oid: u64) -> u64 {
        self.counters.get(&oid).copied().unwrap_or_default()
    }

    /// Adds the harness's declared writes to the baseline, and says whether there were any.
    fn accept_own_writes(&mut self, link: &mut Link, now: &Probe) -> Result<bool> {
        let mut catalog = now.counters.range(..FIRST_USER_OID);
        if catalog.all(|(oid, count)| *count == self.last_count(*oid)) {
            return Ok(false);
        }
        let declared = own_writes::take_declared(link)?;
        for written in &declared {
            *self.counters.entry(written.oid).or_default() += written.rows;
        }
        Ok(!declared.is_empty())
    }

    /// Carries the plan out. Gives the tables that VACUUM did not empty, as when a replication slot
    /// holds rows back.
    fn reload(&mut self, link: &mut Link, plan: &Plan) -> Result<BTreeSet<u64>> {
        let mut sql = String::new();
        for table in self.planner.relations(&plan.vacuumed) {
            sql += &format!(
                "SELECT 'left', {} WHERE NOT ({});",
                table.oid, table.is_emptied
            );
        }
        sql += &format!("{}; {FLUSH}", plan.reload);
        for query in &plan.vacuum {
            link.send(query);
        }
        let rows = link.query(&sql)?;

        let catalog_writes = self.last_count(PG_CLASS);
        if plan.truncated.is_empty() {
            self.read_counters(link, plan)?;
        } else {
            // TRUNCATE writes to more of the catalog, and resets statistics that are no table's
            // own.
            let after = probe(link)?;
            self.summary = after.summary;
            self.counters = after.counters;
        }
        if catalog_writes / PG_CLASS_VACUUM_INTERVAL
            != self.last_count(PG_CLASS) / PG_CLASS_VACUUM_INTERVAL
        {
            link.execute("VACUUM pg_catalog.pg_class")?;
        }
        let left = rows
            .iter()
            .map(Row::columns)
            .filter(|[marker, _]| *marker == "left");
        left.map(|[_, oid]| row::number(oid)).collect()
    }

    /// Notes the counters that a plan with no TRUNCATE has moved. It is quicker than a probe.
    fn read_counters(&mut self, link: &mut Link, plan: &Plan) -> Result<()> {
        let oids = || plan.reloaded.iter().copied().chain([PG_CLASS]);
        let counter = |oid| {
            if oid == PG_CLASS || plan.vacuumed.contains(&oid) {
                ["inserted", "updated", "deleted"]
                    .map(|how| format!("pg_stat_get_tuples_{how}({oid})"))
                    .join("+")
            } else {
                format!("pg_stat_get_blocks_fetched({oid})")
            }
        };
        let row = link.row(&format!("SELECT {}", list(oids().map(counter))))?;
        for (column, oid) in oids().enumerate() {
            self.counters.insert(oid, row.number(column)?);
        }
        Ok(())
    }

    /// The first table that the plan has not put back exactly.
    fn inexact(&mut self, link: &mut Link, plan: &Plan) -> Result<Option<String>> {
        for table in self
            .planner
            .relations(&plan.reloaded)
            .filter(|table| !table.check.is_empty())
        {
            let known = if plan.truncated.contains(&table.oid) {
                &mut self.exact_when_truncated
            } else {
                &mut self.exact_when_vacuumed
            };
            if known.insert(table.oid) && !link.row(&format!("SELECT {}", table.check))?.flag(0) {
                return Ok(Some(table.name.into()));
            }
        }
        Ok(None)
    }
}

impl Resetter for PgResetter {
    fn undo_writes(&mut self, link: &mut Link, links: usize) -> Result<Reset> {
        let before = probe(link)?;
        if before.connections > links {
            return Ok(Reset::OtherClients);
        }
        if before.summary != self.summary || before.summary == 0 {
            return Ok(Reset::NeedsRebuild(
                "its statistics or settings changed, or track_counts is off".into(),
            ));
        }
        let mut rebased = self.accept_own_writes(link, &before)?;
        let moved = before
            .counters
            .iter()
            .filter(|(oid, count)| **count != self.last_count(**oid));
        let mut written: BTreeSet<u64> = moved.map(|(oid, _)| *oid).collect();
        let mut must_truncate = before.grown;
        // A second round truncates what VACUUM left. There is no third.
        while !written.is_empty() {
            let plan = match self.planner.plan(&written, &must_truncate) {
                Ok(plan) => plan,
                Err(why) => return Ok(Reset::NeedsRebuild(why)),
            };
            // Either way of emptying a table writes to the catalog.
            rebased |= !plan.vacuumed.is_empty() || !plan.truncated.is_empty();
            written = self.reload(link, &plan)?;
            must_truncate.clone_from(&written);
            if let Some(name) = self.inexact(link, &plan)? {
                return Ok(Reset::NeedsRebuild(format!(
                    "{name} did not reload to the same rows, order and statistics"
                )));
            }
        }
        Ok(Reset::Done { rebased })
    }

    fn find_leak(&mut self, link: &mut Link) -> Result<Option<String>> {
        let leak = Contents::parse(&self.planner.snapshot.contents).first_changed(link)?;
        // Reading a sequence moves its counter. The next reset would restore it for that alone, and
        // so go unchecked.
        link.execute(FLUSH)?;
        self.counters = probe(link)?.counters;
        Ok(leak)
    }

    fn written(&mut self, link: &mut Link) -> Result<Option<Vec<String>>> {
        let now = probe(link)?;
        let own = now.counters.range(FIRST_USER_OID..);
        let moved = own.filter(|(oid, count)| **count != self.last_count(**oid));
        let mut written = Vec::from_iter(moved.map(|(oid, _)| oid.to_string()));
        // A TRUNCATE moves only the catalog's counters. It gives the table a new file.
        if now.counters.get(&PG_CLASS) != self.counters.get(&PG_CLASS) {
            let rewritten =
                link.query("SELECT oid FROM pg_class WHERE oid >= 16384 AND relfilenode <> oid")?;
            written.extend(rewritten.iter().map(|row| row.text(0).into()));
        }
        Ok(Some(written).filter(|_| now.summary != 0))
    }

    fn database(&self, link: &mut Link) -> Result<String> {
        Ok(link.row("SELECT current_database()")?.text(0).into())
    }

    fn baseline(&self) -> String {
        format!(
            "{},{}",
            self.summary,
            list(
                self.counters
                    .iter()
                    .map(|(oid, count)| format!("{oid}:{count}"))
            )
        )
    }

    fn effects(&self) -> SchemaEffects {
        self.planner.snapshot.effects
    }
}
