//! Reading the snapshot of a freshly built PostgreSQL database.

use std::collections::BTreeSet;

use super::plan::Planner;
use super::rights::claim_rights;
use super::snapshot::{PAGE, Relation, Snapshot, flag};
use super::{effects, literal};
use crate::engine::pack::list;
use crate::engine::reset::Contents;
use crate::engine::{Link, Reset, Row, SchemaEffects, row};
use crate::error::Result;

/// Reloading a table larger than this is slower than cloning the database.
const MAX_SEED_BYTES: u64 = 256 << 10;

/// A partitioned table has no rows of its own, so it counts as a child only if emptying it would
/// set something off.
///
/// An emptied B-tree of two pages, its head and one leaf, works like a new one. Other indexes keep
/// their shape.
const RELATIONS: &str = "
    SELECT c.oid, c.relkind = 'S', format('%I.%I', nspname, relname), pg_relation_size(c.oid),
           CASE WHEN reltuples >= 0 THEN concat(reltuples, ' ', relpages, ' ', relallvisible) END,
           (SELECT string_agg(DISTINCT conrelid::text, ',')
              FROM pg_constraint JOIN pg_class k ON k.oid = conrelid
             WHERE confrelid = c.oid AND (k.relkind <> 'p' OR k.relhasrules
                   OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = k.oid AND NOT tgisinternal))),
           (SELECT string_agg(tgenabled::text, '') FROM pg_trigger
             WHERE tgrelid = c.oid AND NOT tgisinternal),
           (SELECT string_agg(ev_enabled::text, '') FROM pg_rewrite WHERE ev_class = c.oid),
           (SELECT string_agg(quote_ident(attname), ',' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
           pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid)
               + pg_stat_get_dead_tuples(c.oid) > 0,
           can_vacuum, is_emptied, restore_statistics
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
           SELECT bool_and(amname IN ('heap', 'btree')) AS can_vacuum,
                  string_agg(format('pg_relation_size(%s) <= %s',
                                    p.oid, (p.relkind = 'i')::int * 2 * 8192), ' AND ')
                      AS is_emptied,
                  string_agg(format('UPDATE pg_class SET reltuples = %s, relpages = %s, \
                                     relallvisible = %s WHERE oid = %s',
                                    p.reltuples, p.relpages, p.relallvisible, p.oid), ';')
                      FILTER (WHERE p.relkind <> 't') AS restore_statistics
             FROM pg_class p JOIN pg_am m ON m.oid = p.relam
            WHERE p.oid = ANY (ARRAY[c.oid, c.reltoastrelid]
                               || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid))
           ) parts
     WHERE c.oid >= 16384 AND relkind IN ('r', 'S') AND relpersistence <> 't' ORDER BY c.oid";

/// The columns of [`RELATIONS`].
mod column {
    pub const OID: usize = 0;
    pub const IS_SEQUENCE: usize = 1;
    pub const NAME: usize = 2;
    pub const SIZE: usize = 3;
    pub const STATISTICS: usize = 4;
    pub const CHILDREN: usize = 5;
    pub const TRIGGERS: usize = 6;
    pub const RULES: usize = 7;
    pub const COLUMNS: usize = 8;
    pub const HAS_DEAD_ROWS: usize = 9;
    pub const CAN_VACUUM: usize = 10;
    pub const IS_EMPTIED: usize = 11;
    pub const RESTORE_STATISTICS: usize = 12;
}

/// A relation while the snapshot is being taken.
struct Described {
    oid: u64,
    /// The fields of its [`Relation`].
    packed: String,
    /// A reload may lay its pages out differently: they have dead rows, or gaps that the server
    /// knows of.
    is_uneven: bool,
    /// A query for [`Contents`].
    contents: String,
}

pub(super) fn snapshot(link: &mut Link) -> Result<String> {
    let effects = effects::read(link)?;
    let mut relations = Vec::new();
    // A relation that is left out forces a rebuild when it is written to.
    for row in link.query(RELATIONS)? {
        match describe(link, &row) {
            Ok(described) => relations.push(described),
            // It cannot be read, such as a table behind row-level security.
            Err(error) if error.sql().is_some() => {}
            Err(error) => return Err(error),
        }
    }
    let planner = Planner {
        snapshot: assemble(effects, &relations, String::new()),
        rights: claim_rights(link)?,
    };
    let mut still_uneven = BTreeSet::new();
    for table in relations.iter().filter(|table| table.is_uneven) {
        if !even_out(link, &planner, table.oid)? {
            still_uneven.insert(table.oid);
        }
    }
    let mut contents = String::new();
    if Reset::is_checked() {
        let query: String = relations
            .iter()
            .map(|relation| relation.contents.as_str())
            .collect();
        contents = Contents::record(link, &query)?;
    }
    relations.retain(|table| !still_uneven.contains(&table.oid));
    Ok(assemble(effects, &relations, contents).pack())
}

fn assemble(effects: SchemaEffects, relations: &[Described], contents: String) -> Snapshot {
    let relations = relations
        .iter()
        .map(|relation| (relation.oid, relation.packed.as_str()));
    Snapshot::new(effects, relations, contents)
}

/// Reloads a table now, so that the first run finds the same pages as every later one. Says whether
/// that worked; if not, nothing has changed.
fn even_out(link: &mut Link, planner: &Planner, oid: u64) -> Result<bool> {
    let table = BTreeSet::from([oid]);
    let Ok(plan) = planner.plan(&table, &table) else {
        return Ok(false);
    };
    let mut checks = vec!["true"];
    checks.extend(
        planner
            .relations(&plan.reloaded)
            .map(|table| table.check)
            .filter(|check| !check.is_empty()),
    );
    let is_exact = match link.row(&format!(
        "BEGIN; {}; SELECT {}",
        plan.reload,
        checks.join(" AND ")
    )) {
        Ok(row) => row.flag(0),
        Err(error) if error.sql().is_some() => false,
        Err(error) => return Err(error),
    };
    link.execute(if is_exact { "COMMIT" } else { "ROLLBACK" })?;
    Ok(is_exact)
}

/// What it takes to put a relation's rows back.
#[derive(Default)]
struct Seeds {
    restore: String,
    checks: Vec<String>,
    /// Its last row is further on than the number of its rows explains.
    has_gaps: bool,
}

fn describe(link: &mut Link, relation: &Row) -> Result<Described> {
    let oid: u64 = relation.number(column::OID)?;
    let name = relation.text(column::NAME);
    let size: u64 = relation.number(column::SIZE)?;
    let is_sequence = relation.flag(column::IS_SEQUENCE);
    let statistics = relation.text(column::STATISTICS);
    let triggers = relation.text(column::TRIGGERS);
    let rules = relation.text(column::RULES);

    let mut seeds = Seeds::default();
    if is_sequence {
        let state = link.row(&format!("SELECT last_value, is_called FROM {name}"))?;
        let [last_value, is_called] = state.columns();
        let is_called = row::flag(is_called);
        seeds.restore = format!("SELECT setval({oid}::oid, '{last_value}', {is_called})");
    } else if (1..=MAX_SEED_BYTES).contains(&size) {
        seeds = read_seeds(link, name, relation.text(column::COLUMNS))?;
    }
    let statistics_now = format!(
        "(SELECT concat(reltuples, ' ', relpages, ' ', relallvisible) FROM pg_class WHERE oid = \
         {oid})"
    );
    if !statistics.is_empty() && !is_sequence {
        seeds
            .checks
            .push(format!("{statistics_now} = '{statistics}'"));
    }
    let is_large = size > MAX_SEED_BYTES || seeds.restore.len() as u64 > 4 * MAX_SEED_BYTES;
    // A trigger or rule fires `A`lways, only on a `R`eplica, or is `D`isabled.
    let flags = [
        (is_sequence, flag::SEQUENCE),
        (is_large, flag::LARGE),
        (!statistics.is_empty(), flag::STATISTICS),
        (relation.flag(column::CAN_VACUUM), flag::CAN_VACUUM),
        (!triggers.is_empty(), flag::TRIGGERS),
        (
            triggers.contains(['A', 'R']) || rules.contains(['A', 'R']),
            flag::REACTS_TO_REPLICA,
        ),
        (
            triggers.contains(['A', 'R', 'D']) || !rules.is_empty(),
            flag::REACTS_TO_OWNER,
        ),
    ];
    let flags: String = flags
        .iter()
        .filter(|(is_set, _)| *is_set)
        .map(|(_, flag)| flag)
        .collect();
    let packed = Relation {
        oid,
        name,
        flags: &flags,
        children: relation.text(column::CHILDREN),
        restore: if is_large { "" } else { &seeds.restore },
        check: &seeds.checks.join(" AND "),
        is_emptied: relation.text(column::IS_EMPTIED),
        restore_statistics: relation.text(column::RESTORE_STATISTICS),
    }
    .pack();
    let is_uneven =
        size > PAGE || seeds.has_gaps || size > 0 && relation.flag(column::HAS_DEAD_ROWS);

    let summary = if is_sequence {
        "last_value, is_called".into()
    } else {
        format!(
            "sum(hashtextextended(concat(ctid, ROW(t.*)), 0)), pg_relation_size({oid}), \
             {statistics_now}"
        )
    };
    let mut contents = format!("SELECT {}, {summary} FROM ONLY {name} t;", literal(name));
    // An empty or a large table has not been read so far, and may be closed to this role.
    if Reset::is_checked()
        && link
            .execute(&contents)
            .is_err_and(|error| error.sql().is_some())
    {
        contents = format!("SELECT {}, pg_relation_size({oid});", literal(name));
    }
    Ok(Described {
        oid,
        packed,
        is_uneven: is_uneven && !is_large,
        contents,
    })
}

fn read_seeds(link: &mut Link, table: &str, columns: &str) -> Result<Seeds> {
    let rows = link.query(&format!("SELECT {columns} FROM ONLY {table} ORDER BY ctid"))?;
    if rows.is_empty() {
        return Ok(Seeds {
            has_gaps: true,
            ..Seeds::default()
        });
    }
    let value = |value: &Option<String>| value.as_deref().map_or("NULL".into(), literal);
    let values = list(
        rows.iter()
            .map(|row| format!("({})", list(row.0.iter().map(value)))),
    );
    // Text does not carry every value exactly, and a short row may land in a gap on an earlier
    // page.
    let hash = format!(
        "(SELECT encode(sha256(string_agg(record_send(t.*), '' ORDER BY ctid)), \
         'hex') FROM ONLY {table} t)"
    );
    let found = link.row(&format!(
        "SELECT {hash}, max(ctid) <> '(0,{})' FROM ONLY {table}",
        rows.len()
    ))?;
    let [seeded_hash, has_gaps] = found.columns();
    Ok(Seeds {
        restore: format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE VALUES {values}"),
        checks: vec![format!("{hash} = '{seeded_hash}'")],
        has_gaps: row::flag(has_gaps),
    })
}
