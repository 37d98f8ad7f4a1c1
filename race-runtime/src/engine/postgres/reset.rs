//! Resetting a PostgreSQL database by reloading the tables that were written.
//!
//! The server's own counters say which. They count rolled-back writes, triggers, cascades and writes to the
//! catalog, and they only grow, so an old baseline makes a reset do more, never less.

use std::collections::BTreeSet;

use super::connect::prepared;
use super::plan::{Count, Ledger, Plan, Written};
use super::snapshot::{Relation, Snapshot};
use crate::engine::pack::{list, numbers};
use crate::engine::{Habits, Keeper, Link, Reset};
use crate::error::{Error, Result};

/// Row 0 counts the connections, and sums up what changes without a counter: planner statistics, the database's
/// settings, and the loss of the counters themselves.
const PROBE: &str = "
    WITH c AS (SELECT oid, reltuples, relpages,
                      CASE relkind WHEN 'S' THEN pg_stat_get_blocks_fetched(oid) ELSE pg_stat_get_tuples_inserted(oid)
                           + pg_stat_get_tuples_updated(oid) + pg_stat_get_tuples_deleted(oid) END AS n
                 FROM pg_class WHERE relkind IN ('r', 'S', 'm') AND NOT relisshared)
    SELECT 0::oid, pg_stat_get_db_numbackends(oid)::int8, current_setting('track_counts')::bool::int * (1 + abs(hashtext(concat(
           (SELECT sum((reltuples::int8 + 1 + relpages) * oid::int8) FROM c WHERE oid >= 16384),
           (SELECT array_agg((setrole, setconfig)) FROM pg_db_role_setting WHERE setdatabase IN (0, d.oid)),
           datacl, datconnlimit, datdba, extract(epoch FROM pg_stat_get_db_stat_reset_time(oid)),
           extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())))::int8))
      FROM pg_database d WHERE datname = current_database()
    UNION ALL SELECT oid, n, CASE WHEN oid >= 16384 THEN pg_relation_size(oid) END FROM c WHERE n > 0";

pub(super) struct PgKeeper {
    ledger: Ledger,
    summary: u64,
    /// The tables that are known to reload exactly, with whether that was after a TRUNCATE.
    checked: BTreeSet<(u64, bool)>,
}

struct Probe {
    connections: usize,
    summary: u64,
    written: Written,
}

fn probe(link: &mut Link) -> Result<Probe> {
    let rows = prepared(link, "probe", PROBE, "")?;
    let mut written: Written = rows.iter().map(|row| (row.number(0), (row.number(1), row.number(2)))).collect();
    let (connections, summary) = written.remove(&0).unwrap_or_default();
    Ok(Probe { connections: connections as usize, summary, written })
}

impl PgKeeper {
    pub fn new(link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Self> {
        let replica = link.execute("SET session_replication_role = replica").is_ok();
        let mut stored = numbers(baseline.unwrap_or_default());
        let summary = if baseline.is_some() { stored.next().unwrap_or_default() } else { probe(link)?.summary };
        let count =
            || Some((stored.next()?, Count { seen: stored.next()?, floor: stored.next()?, widest: stored.next()? }));
        let (counts, checked) = (std::iter::from_fn(count).collect(), BTreeSet::new());
        Ok(Self { ledger: Ledger { snapshot: Snapshot::parse(snapshot), counts, replica }, summary, checked })
    }

    /// Carries the plan out. Says whether a table turned out to need a TRUNCATE after all.
    fn reload(&mut self, link: &mut Link, plan: &Plan, before: &Written) -> Result<bool> {
        let unsure = self
            .ledger
            .relations(&plan.reloaded)
            .filter(|(oid, table)| table.varies() && !plan.truncated.contains(oid));
        let widths: String = unsure
            .map(|(oid, table)| format!("SELECT {oid}, pg_column_size(t.*) FROM ONLY {} t;", table.name))
            .collect();
        link.send(&format!("{widths}{}; SELECT pg_stat_force_next_flush()", plan.sql));
        let counter = |(oid, relation): (u64, Relation)| match relation.is_sequence() {
            true => format!("pg_stat_get_blocks_fetched({oid})"),
            false => ["inserted", "updated", "deleted"].map(|how| format!("pg_stat_get_tuples_{how}({oid})")).join("+"),
        };
        link.send(&format!("SELECT {}", list(self.ledger.relations(&plan.reloaded).map(counter))));
        let (widths, counters) = (link.next(), link.receive());
        for row in widths?.iter().filter(|row| row.0.len() == 2) {
            let count = self.ledger.counts.entry(row.number(0)).or_default();
            count.widest = count.widest.max(row.number(1));
        }

        let is_crowded = |(oid, table): &(u64, Relation)| {
            let counter = before.get(oid).map_or(0, |now| now.0);
            !table.is_sequence() && !plan.truncated.contains(oid) && self.ledger.count(*oid).is_crowded(table, counter)
        };
        let crowded: Vec<_> = self.ledger.relations(&plan.reloaded).filter(is_crowded).map(|(oid, _)| oid).collect();
        let counters = counters?.pop().ok_or_else(|| Error::protocol("the counters are missing"))?;
        let mut after: Vec<_> = plan.reloaded.iter().enumerate().map(|(at, oid)| (*oid, counters.number(at))).collect();
        if plan.rebases {
            let probe = probe(link)?;
            self.summary = probe.summary;
            after = probe.written.iter().map(|(oid, now)| (*oid, now.0)).collect();
        }
        // Those keep their old counter, so that the next plan has them.
        for (oid, seen) in after.into_iter().filter(|(oid, _)| !crowded.contains(oid)) {
            let rest = if plan.truncated.contains(&oid) {
                Count { floor: seen, ..Count::default() }
            } else {
                self.ledger.count(oid)
            };
            self.ledger.counts.insert(oid, Count { seen, ..rest });
        }
        Ok(!crowded.is_empty())
    }

    /// The first table that the plan has not put back exactly.
    fn inexact(&mut self, link: &mut Link, plan: &Plan) -> Result<Option<String>> {
        for &oid in &plan.reloaded {
            if let Some(table) = self.ledger.snapshot.relation(oid).filter(|table| !table.check.is_empty())
                && self.checked.insert((oid, plan.truncated.contains(&oid)))
                && !link.row(&format!("SELECT {}", table.check))?.flag(0)
            {
                return Ok(Some(table.name.into()));
            }
        }
        Ok(None)
    }
}

impl Keeper for PgKeeper {
    fn reset(&mut self, link: &mut Link, links: usize) -> Result<Reset> {
        let mut rebased = false;
        loop {
            let before = probe(link)?;
            if before.connections > links {
                return Ok(Reset::Crowded);
            }
            if before.summary != self.summary || before.summary == 0 {
                return Ok(Reset::Doubt("its statistics or settings changed, or track_counts is off".into()));
            }
            let plan = match self.ledger.plan(&before.written) {
                Ok(plan) if plan.reloaded.is_empty() => return Ok(Reset::Done { rebased }),
                Ok(plan) => plan,
                Err(why) => return Ok(Reset::Doubt(why)),
            };
            rebased |= plan.rebases;
            let needs_more = self.reload(link, &plan, &before.written)?;
            if let Some(name) = self.inexact(link, &plan)? {
                return Ok(Reset::Doubt(format!("{name} did not reload to the same rows, order and statistics")));
            }
            if !needs_more {
                return Ok(Reset::Done { rebased });
            }
        }
    }

    fn baseline(&self) -> String {
        let counts = self
            .ledger
            .counts
            .iter()
            .map(|(oid, count)| format!("{oid}:{}:{}:{}", count.seen, count.floor, count.widest));
        format!("{},{}", self.summary, list(counts))
    }

    fn habits(&self) -> Habits {
        self.ledger.snapshot.habits
    }
}
