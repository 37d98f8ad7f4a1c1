//! Resetting a PostgreSQL database by reloading the tables that were written.
//!
//! The server's own counters say which. They count rolled-back writes, triggers, cascades and writes to the
//! catalog, and they only grow, so an old baseline makes a reset do more, never less.

use std::collections::{BTreeMap, BTreeSet};

use super::FIRST_USER_OID;
use super::connect::prepared;
use super::snapshot::{Relation, Snapshot};
use crate::engine::pack::{list, numbers};
use crate::engine::{Habits, Keeper, Link, Reset};
use crate::error::Result;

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

/// DELETE leaves dead rows. They change nothing, not even the order of rows, until their page is nearly full.
const PAGE: u64 = 8192;
const ROOM: u64 = 6000;
/// Truncating more tables than this is slower than cloning the database.
const MOST_TRUNCATED: usize = 60;

#[derive(Clone, Copy, Default)]
struct Count {
    /// The relation's counter after the last reset, and after the last TRUNCATE.
    seen: u64,
    floor: u64,
}

pub(super) struct PgKeeper {
    snapshot: Snapshot,
    /// Triggers and foreign keys are off on the keeper's link.
    replica: bool,
    summary: u64,
    counts: BTreeMap<u64, Count>,
}

struct Probe {
    connections: usize,
    summary: u64,
    /// Each written relation's counter and size.
    written: BTreeMap<u64, (u64, u64)>,
}

fn probe(link: &mut Link) -> Result<Probe> {
    let rows = prepared(link, "probe", PROBE, "")?;
    let mut written: BTreeMap<_, _> = rows.iter().map(|row| (row.number(0), (row.number(1), row.number(2)))).collect();
    let (connections, summary) = written.remove(&0).unwrap_or_default();
    Ok(Probe { connections: connections as usize, summary, written })
}

impl PgKeeper {
    pub fn new(link: &mut Link, snapshot: &str, baseline: Option<&str>) -> Result<Self> {
        let replica = link.execute("SET session_replication_role = replica").is_ok();
        let mut stored = numbers(baseline.unwrap_or_default());
        let summary = if baseline.is_some() { stored.next().unwrap_or_default() } else { probe(link)?.summary };
        let counts =
            std::iter::from_fn(|| Some((stored.next()?, Count { seen: stored.next()?, floor: stored.next()? })));
        Ok(Self { snapshot: Snapshot::parse(snapshot), replica, summary, counts: counts.collect() })
    }

    fn count(&self, oid: u64) -> Count {
        self.counts.get(&oid).copied().unwrap_or_default()
    }

    /// `tables` with those whose foreign keys lead to them, as far as `follow` says.
    fn with_children(&self, tables: &BTreeSet<u64>, follow: impl Fn(&Relation) -> bool) -> BTreeSet<u64> {
        let (mut all, mut todo) = (tables.clone(), Vec::from_iter(tables.iter().copied()));
        while let Some(table) = todo.pop() {
            for child in self.snapshot.relation(table).iter().flat_map(Relation::children) {
                if self.snapshot.relation(child).is_none_or(|child| follow(&child)) && all.insert(child) {
                    todo.push(child);
                }
            }
        }
        all
    }

    /// The SQL that undoes the writes, with the relations that it reloads and truncates; or why there is none.
    fn plan(&self, probe: &Probe) -> Result<(String, BTreeSet<u64>, BTreeSet<u64>), String> {
        let relation = |oid| {
            let unknown =
                || if oid < FIRST_USER_OID { "the catalog was written to" } else { "a table cannot be reloaded" };
            self.snapshot.relation(oid).ok_or_else(unknown)
        };
        let (mut dirty, mut full) = (BTreeSet::new(), BTreeSet::new());
        for (&oid, &(counter, size)) in probe.written.iter().filter(|(oid, now)| now.0 != self.count(**oid).seen) {
            let table = relation(oid)?;
            dirty.insert(oid);
            let versions = counter.saturating_sub(self.count(oid).floor) + 2 * table.rows;
            if !table.is_sequence() && (size > PAGE || versions * table.width > ROOM) {
                full.insert(oid);
            }
        }
        let truncated = self.with_children(&full, |_| true);
        if truncated.len() > MOST_TRUNCATED {
            return Err(format!("{} tables would have to be truncated", truncated.len()));
        }
        dirty.extend(&truncated);
        if !self.replica {
            dirty = self.with_children(&dirty, |child| child.rows > 0 || child.is_large());
        }

        let (mut muted, mut emptied, mut deletes, mut inserts, mut setvals) = (vec![], vec![], vec![], vec![], vec![]);
        for &oid in &dirty {
            let table = relation(oid)?;
            if table.is_sequence() {
                setvals.push(table.restore);
                continue;
            }
            let obstacles = [
                (table.is_large(), "has too many rows to reload"),
                (table.reacts(self.replica), "has a trigger or rule that cannot be switched off"),
                (table.resists_truncate() && truncated.contains(&oid), "cannot be truncated without a trace"),
            ];
            if let Some((_, why)) = obstacles.iter().find(|(applies, _)| *applies) {
                return Err(format!("{} {why}", table.name));
            }
            muted.extend((table.has_triggers() && !self.replica).then_some(table.name));
            inserts.extend((table.rows > 0).then(|| table.restore.to_owned()));
            match truncated.contains(&oid) {
                true => emptied.push(format!("ONLY {}", table.name)),
                false => deletes.push(format!("DELETE FROM ONLY {}", table.name)),
            }
        }
        let triggers =
            |how| muted.iter().map(|name| format!("ALTER TABLE ONLY {name} {how} TRIGGER USER;")).collect::<String>();
        let mut sql = triggers("DISABLE");
        if !emptied.is_empty() {
            sql += &format!("TRUNCATE {};", emptied.join(","));
        }
        sql += &(self.at_once(&deletes) + &self.at_once(&inserts));
        if !muted.is_empty() {
            sql += &format!("SET CONSTRAINTS ALL IMMEDIATE; {}", triggers("ENABLE"));
        }
        Ok((sql + &setvals.join(";"), dirty, truncated))
    }

    /// Foreign keys are checked at the end of a statement, so one statement needs no order, even in a cycle.
    fn at_once(&self, writes: &[String]) -> String {
        if self.replica || writes.len() < 2 {
            return writes.join(";") + ";";
        }
        format!("WITH {} SELECT;", list(writes.iter().enumerate().map(|(n, write)| format!("w{n} AS ({write})"))))
    }
}

impl Keeper for PgKeeper {
    fn reset(&mut self, link: &mut Link, links: usize) -> Result<Reset> {
        let before = probe(link)?;
        if before.connections > links {
            return Ok(Reset::Crowded);
        }
        if before.summary != self.summary || before.summary == 0 {
            return Ok(Reset::Doubt("its statistics or settings changed, or track_counts is off".into()));
        }
        let (sql, reloaded, truncated) = match self.plan(&before) {
            Ok(plan) => plan,
            Err(why) => return Ok(Reset::Doubt(why)),
        };
        if reloaded.is_empty() {
            return Ok(Reset::Done { rebased: false });
        }
        link.send(&format!("{sql}; SELECT pg_stat_force_next_flush()"));
        let rebased = !truncated.is_empty() || sql.starts_with("ALTER");
        let after: Vec<(u64, u64)> = if rebased {
            let after = probe(link)?;
            self.summary = after.summary;
            after.written.iter().map(|(oid, now)| (*oid, now.0)).collect()
        } else {
            let counter = |oid: &u64| match self.snapshot.relation(*oid) {
                Some(relation) if relation.is_sequence() => format!("pg_stat_get_blocks_fetched({oid})"),
                _ => ["inserted", "updated", "deleted"].map(|how| format!("pg_stat_get_tuples_{how}({oid})")).join("+"),
            };
            let row = link.row(&format!("SELECT {}", list(reloaded.iter().map(counter))))?;
            reloaded.iter().enumerate().map(|(column, oid)| (*oid, row.number(column))).collect()
        };
        for (oid, seen) in after {
            let floor = if truncated.contains(&oid) { seen } else { self.count(oid).floor };
            self.counts.insert(oid, Count { seen, floor });
        }
        Ok(Reset::Done { rebased })
    }

    fn baseline(&self) -> String {
        let counts = self.counts.iter().map(|(oid, count)| format!("{oid}:{}:{}", count.seen, count.floor));
        format!("{},{}", self.summary, list(counts))
    }

    fn habits(&self) -> Habits {
        self.snapshot.habits
    }
}
