//! Which SQL puts PostgreSQL tables and sequences back as they were. Nothing here does I/O.
//!
//! A table is always refilled from a file of no pages. DELETE alone would leave dead rows, which
//! fill the page sooner than in a new database; the server then reuses their places, and later rows
//! come back in another order.

use std::collections::BTreeSet;

use super::FIRST_USER_OID;
use super::rights::Rights;
use super::snapshot::{Relation, Snapshot};
use crate::engine::pack::list;

/// Truncating more tables than this is slower than cloning the database.
const MAX_TRUNCATED: usize = 60;

/// How to undo the writes.
#[derive(Default)]
pub(super) struct Plan {
    /// The queries that empty the vacuumed tables. They are sent one by one, since VACUUM runs in
    /// no transaction.
    pub vacuum: Vec<String>,
    /// The statements that truncate the other tables, and then refill all.
    pub reload: String,
    /// Every table and sequence that the plan writes to.
    pub reloaded: BTreeSet<u64>,
    pub vacuumed: BTreeSet<u64>,
    pub truncated: BTreeSet<u64>,
}

pub(super) struct Planner {
    pub snapshot: Snapshot,
    pub rights: Rights,
}

impl Planner {
    /// Plans to reload `written`, of which the tables in `must_truncate` are beyond VACUUM. The
    /// error says why there is no plan.
    ///
    /// VACUUM comes first because it makes no new files, and spares the tables whose foreign keys
    /// lead to this one.
    pub fn plan(
        &self,
        written: &BTreeSet<u64>,
        must_truncate: &BTreeSet<u64>,
    ) -> Result<Plan, String> {
        let mut plan = Plan::default();
        for &oid in written {
            let relation = self.relation(oid)?;
            if relation.is_sequence() {
                continue;
            }
            if self.rights == Rights::Superuser
                && relation.can_vacuum()
                && !must_truncate.contains(&oid)
            {
                plan.vacuumed.insert(oid);
            } else {
                plan.truncated.insert(oid);
            }
        }
        plan.truncated = self.with_children(&plan.truncated);
        if plan.truncated.len() > MAX_TRUNCATED {
            return Err(format!(
                "{} tables would have to be truncated",
                plan.truncated.len()
            ));
        }
        plan.vacuumed = &plan.vacuumed - &plan.truncated;
        plan.reloaded = written | &plan.truncated;
        for &oid in &plan.reloaded {
            self.check_reloadable(oid)?;
        }
        assert!(
            plan.vacuumed.is_disjoint(must_truncate),
            "a reset would never end"
        );
        assert!(
            plan.vacuumed.is_subset(&plan.reloaded),
            "an emptied table must be refilled"
        );
        plan.vacuum = self.vacuum(&plan.vacuumed);
        plan.reload = self.reload(&plan);
        Ok(plan)
    }

    pub fn relations<'a>(&'a self, oids: &'a BTreeSet<u64>) -> impl Iterator<Item = Relation<'a>> {
        oids.iter().filter_map(|oid| self.snapshot.relation(*oid))
    }

    fn relation(&self, oid: u64) -> Result<Relation<'_>, &'static str> {
        let why = if oid < FIRST_USER_OID {
            "the catalog was written to"
        } else {
            "a table cannot be reloaded"
        };
        self.snapshot.relation(oid).ok_or(why)
    }

    fn check_reloadable(&self, oid: u64) -> Result<(), String> {
        let table = self.relation(oid)?;
        if table.is_large() {
            return Err(format!("{} has too many rows to reload", table.name));
        }
        if table.reacts(self.rights) {
            return Err(format!(
                "{} has a trigger or rule that cannot be switched off",
                table.name
            ));
        }
        Ok(())
    }

    /// `tables` with all those whose foreign keys lead to them, which TRUNCATE insists on.
    fn with_children(&self, tables: &BTreeSet<u64>) -> BTreeSet<u64> {
        let mut all = tables.clone();
        let mut todo = Vec::from_iter(tables.iter().copied());
        while let Some(table) = todo.pop() {
            for child in self
                .snapshot
                .relation(table)
                .iter()
                .flat_map(Relation::children)
            {
                if all.insert(child) {
                    todo.push(child);
                }
            }
        }
        all
    }

    fn vacuum(&self, tables: &BTreeSet<u64>) -> Vec<String> {
        if tables.is_empty() {
            return Vec::new();
        }
        let deletes = self
            .relations(tables)
            .map(|table| format!("DELETE FROM ONLY {};", table.name));
        let names = list(self.relations(tables).map(|table| table.name));
        vec![
            deletes.collect(),
            format!("VACUUM (TRUNCATE, INDEX_CLEANUP ON, PROCESS_TOAST false) {names}"),
        ]
    }

    fn reload(&self, plan: &Plan) -> String {
        let mut with_triggers = Vec::new();
        let mut inserts = Vec::new();
        let mut afterwards = Vec::new();
        for relation in self.relations(&plan.reloaded) {
            if relation.is_sequence() {
                afterwards.push(relation.restore.to_owned());
                continue;
            }
            if relation.has_triggers() && self.rights == Rights::Owner {
                with_triggers.push(relation.name);
            }
            if !relation.restore.is_empty() {
                inserts.push(relation.restore);
            }
            if relation.has_statistics() && plan.truncated.contains(&relation.oid) {
                afterwards.push(format!("REINDEX TABLE {}", relation.name));
            }
            if self.rights == Rights::Superuser {
                afterwards.push(relation.restore_statistics.to_owned());
            }
        }
        let triggers = |how| {
            with_triggers
                .iter()
                .map(|name| format!("ALTER TABLE ONLY {name} {how} TRIGGER USER;"))
                .collect::<String>()
        };
        let mut sql = triggers("DISABLE");
        if !plan.truncated.is_empty() {
            let names = self
                .relations(&plan.truncated)
                .map(|table| format!("ONLY {}", table.name));
            sql += &format!("TRUNCATE {};", list(names));
        }
        sql += &self.at_once(&inserts);
        if !with_triggers.is_empty() {
            sql += &format!("SET CONSTRAINTS ALL IMMEDIATE; {}", triggers("ENABLE"));
        }
        sql + &afterwards.join(";")
    }

    /// Foreign keys are checked at the end of a statement, so one statement needs no order, even in
    /// a cycle.
    fn at_once(&self, inserts: &[&str]) -> String {
        if self.rights >= Rights::Replica || inserts.len() < 2 {
            return inserts.join(";") + ";";
        }
        format!(
            "WITH {} SELECT;",
            list(
                inserts
                    .iter()
                    .enumerate()
                    .map(|(n, insert)| format!("w{n} AS ({insert})"))
            )
        )
    }
}
