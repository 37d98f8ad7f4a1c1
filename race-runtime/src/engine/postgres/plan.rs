//! Which SQL undoes the writes to a PostgreSQL database. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::FIRST_USER_OID;
use super::snapshot::{Relation, Snapshot};
use crate::engine::pack::list;

/// DELETE leaves dead rows. They change nothing, not even the order of rows, until their page is nearly full.
const PAGE: u64 = 8192;
/// How much of the page they may fill, with those of one more run like the last.
const ROOM: u64 = 6000;
/// Truncating more tables than this is slower than cloning the database.
const MOST_TRUNCATED: usize = 60;

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    /// The relation's counter after the last reset, and after the last TRUNCATE.
    pub seen: u64,
    pub floor: u64,
    /// The widest row that a reset has met since then.
    pub widest: u64,
}

impl Count {
    /// Whether the dead rows are too many to leave, now that the counter is at `counter`.
    pub fn is_crowded(self, table: &Relation, counter: u64) -> bool {
        let versions = counter.saturating_sub(self.floor) + counter.saturating_sub(self.seen) + 2 * table.rows;
        versions * table.width.max(self.widest) > ROOM
    }
}

/// How to undo the writes.
pub(super) struct Plan {
    pub sql: String,
    pub reloaded: BTreeSet<u64>,
    pub truncated: BTreeSet<u64>,
    /// It writes to the catalog.
    pub rebases: bool,
}

/// Each written relation's counter and size.
pub(super) type Written = BTreeMap<u64, (u64, u64)>;

/// What the database held when it was new, and its counters after the last reset.
pub(super) struct Ledger {
    pub snapshot: Snapshot,
    pub counts: BTreeMap<u64, Count>,
    /// Triggers and foreign keys are off on the link that resets it.
    pub replica: bool,
}

impl Ledger {
    pub fn count(&self, oid: u64) -> Count {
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

    /// The error says why there is no plan.
    pub fn plan(&self, written: &Written) -> Result<Plan, String> {
        let relation = |oid| {
            let unknown =
                || if oid < FIRST_USER_OID { "the catalog was written to" } else { "a table cannot be reloaded" };
            self.snapshot.relation(oid).ok_or_else(unknown)
        };
        let (mut dirty, mut full) = (BTreeSet::new(), BTreeSet::new());
        for (&oid, &(counter, size)) in written.iter().filter(|(oid, now)| now.0 != self.count(**oid).seen) {
            let table = relation(oid)?;
            dirty.insert(oid);
            if !table.is_sequence() && (size > PAGE || self.count(oid).is_crowded(&table, counter)) {
                full.insert(oid);
            }
        }
        let truncated = self.with_children(&full, |_| true);
        if truncated.len() > MOST_TRUNCATED {
            return Err(format!("{} tables would have to be truncated", truncated.len()));
        }
        dirty.extend(&truncated);
        if !self.replica {
            // A cascade fires the statement triggers and rules even of a table that is empty.
            let is_reached =
                |child: &Relation| child.rows > 0 || child.is_large() || child.has_triggers() || child.reacts(false);
            dirty = self.with_children(&dirty, is_reached);
        }

        let (mut muted, mut emptied, mut deletes, mut inserts, mut last) = (vec![], vec![], vec![], vec![], vec![]);
        for &oid in &dirty {
            let table = relation(oid)?;
            if table.is_sequence() {
                last.push(table.restore.to_owned());
                continue;
            }
            let obstacles = [
                (table.is_large(), "has too many rows to reload"),
                (table.reacts(self.replica), "has a trigger or rule that cannot be switched off"),
            ];
            if let Some((_, why)) = obstacles.iter().find(|(applies, _)| *applies) {
                return Err(format!("{} {why}", table.name));
            }
            muted.extend((table.has_triggers() && !self.replica).then_some(table.name));
            inserts.extend((table.rows > 0).then(|| table.restore.to_owned()));
            if truncated.contains(&oid) {
                emptied.push(format!("ONLY {}", table.name));
                last.extend(table.has_statistics().then(|| format!("REINDEX TABLE {}", table.name)));
            } else {
                deletes.push(format!("DELETE FROM ONLY {}", table.name));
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
        let rebases = !truncated.is_empty() || !muted.is_empty();
        Ok(Plan { sql: sql + &last.join(";"), reloaded: dirty, truncated, rebases })
    }

    /// Foreign keys are checked at the end of a statement, so one statement needs no order, even in a cycle.
    fn at_once(&self, writes: &[String]) -> String {
        if self.replica || writes.len() < 2 {
            return writes.join(";") + ";";
        }
        format!("WITH {} SELECT;", list(writes.iter().enumerate().map(|(n, write)| format!("w{n} AS ({write})"))))
    }

    pub fn relations<'a>(&'a self, oids: &'a BTreeSet<u64>) -> impl Iterator<Item = (u64, Relation<'a>)> {
        oids.iter().filter_map(|oid| Some((*oid, self.snapshot.relation(*oid)?)))
    }
}
