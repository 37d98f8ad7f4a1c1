//! Finding the tables that hold the rows of a statement's targets.

use super::targets::Target;
use crate::engine::postgres::literal;
use crate::engine::row_stop::{self, NO_TARGET, Obstacle};
use crate::engine::{Link, Row, row};
use crate::error::Result;

/// Whether the harness's DDL would run the user's code.
const EVENT_TRIGGERS: &str = "
    SELECT FROM pg_event_trigger
     WHERE evtenabled IN ('A', CASE current_setting('session_replication_role')
                               WHEN 'replica' THEN 'R' ELSE 'O' END::\"char\")";

/// A table that can take the trigger.
pub(super) struct Table {
    pub oid: u64,
    /// Quoted, and with its schema.
    pub name: String,
    /// Dropping its only trigger leaves `relhastriggers` set, and this role may clear that.
    pub must_clear_flag: bool,
}

/// The relations that meet `condition`, their partitions and children, and all that their views
/// and rules name. A trigger on a table that is only read does no harm.
fn reachable(condition: &str) -> String {
    format!(
        "WITH RECURSIVE reached (oid) AS (
             SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              WHERE relpersistence <> 't' AND relkind IN ('r', 'p', 'v', 'f') AND ({condition})
             UNION
             SELECT next FROM reached r, LATERAL (
                    SELECT inhrelid FROM pg_inherits WHERE inhparent = r.oid
                    UNION ALL
                    SELECT refobjid FROM pg_rewrite w JOIN pg_depend ON objid = w.oid
                     WHERE ev_class = r.oid AND classid = 'pg_rewrite'::regclass
                       AND refclassid = 'pg_class'::regclass) step (next))
         SELECT oid, format('%s.%I', relnamespace::regnamespace, relname),
                relkind = 'r' AND oid >= 16384,
                pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE'),
                NOT relhastriggers AND current_setting('is_superuser')::bool
           FROM pg_class WHERE oid = ANY (ARRAY(SELECT oid FROM reached)) ORDER BY oid"
    )
}

/// The session's `search_path` is not known yet, so a bare name stands for that name in every
/// schema.
fn is_named(target: &Target) -> String {
    let mut condition = format!("relname = {}::name", literal(&target.name));
    if let Some(schema) = &target.schema {
        condition += &format!(" AND nspname = {}::name", literal(schema));
    }
    condition
}

pub(super) fn behind(link: &mut Link, targets: &[Target]) -> Result<Result<Vec<Table>, Obstacle>> {
    let Some(Target { name: first, .. }) = targets.first() else {
        return Ok(Err(NO_TARGET.into()));
    };
    if !link.query(EVENT_TRIGGERS)?.is_empty() {
        return Ok(Err("an event trigger would notice a new trigger".into()));
    }
    let conditions = Vec::from_iter(targets.iter().map(is_named));
    let relations = link.query(&reachable(&conditions.join(" OR ")))?;
    if relations.is_empty() {
        return Ok(Err(row_stop::missing(first)));
    }
    let mut tables = Vec::new();
    let mut obstacle = format!("{first} has no ordinary table behind it");
    for [oid, name, is_ordinary, is_owned, must_clear_flag] in relations.iter().map(Row::columns) {
        if !row::flag(is_ordinary) {
            continue;
        }
        // Others may be allowed to create a trigger, but only the owner can drop it.
        if !row::flag(is_owned) {
            obstacle = format!("this role does not own {name}");
            continue;
        }
        tables.push(Table {
            oid: row::number(oid)?,
            name: name.into(),
            must_clear_flag: row::flag(must_clear_flag),
        });
    }
    if tables.is_empty() {
        return Ok(Err(obstacle));
    }
    Ok(Ok(tables))
}
