//! What a freshly built PostgreSQL database holds: all that a reset needs, as one text.

use std::collections::BTreeSet;

use super::plan::{Planner, Rights};
use super::reset::claim_rights;
use super::{effects, literal};
use crate::engine::pack::{list, numbers, pack, unpack};
use crate::engine::reset::Contents;
use crate::engine::{Link, Reset, Row, SchemaEffects};
use crate::error::Result;

pub(super) const PAGE: u64 = 8192;

/// Reloading a table larger than this is slower than cloning the database.
const MAX_SEED_BYTES: u64 = 256 << 10;

/// The width of a number in the index.
const DIGITS: usize = 10;

/// A partitioned table has no rows of its own, so it counts as a child only if emptying it would set something off.
///
/// An emptied B-tree of two pages, its head and one leaf, works like a new one. Other indexes keep their shape.
const RELATIONS: &str = "
    SELECT c.oid, c.relkind = 'S', format('%I.%I', nspname, relname), pg_relation_size(c.oid),
           CASE WHEN reltuples >= 0 THEN concat(reltuples, ' ', relpages, ' ', relallvisible) END,
           (SELECT string_agg(DISTINCT conrelid::text, ',') FROM pg_constraint JOIN pg_class k ON k.oid = conrelid
             WHERE confrelid = c.oid AND (k.relkind <> 'p' OR k.relhasrules
                   OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = k.oid AND NOT tgisinternal))),
           (SELECT string_agg(tgenabled::text, '') FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
           (SELECT string_agg(ev_enabled::text, '') FROM pg_rewrite WHERE ev_class = c.oid),
           (SELECT string_agg(quote_ident(attname), ',' ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
           pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid) + pg_stat_get_dead_tuples(c.oid) > 0,
           can_vacuum, is_emptied, restore_statistics
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
           SELECT bool_and(amname IN ('heap', 'btree')) AS can_vacuum,
                  string_agg(format('pg_relation_size(%s) <= %s', p.oid, (p.relkind = 'i')::int * 2 * 8192), ' AND ')
                      AS is_emptied,
                  string_agg(format('UPDATE pg_class SET reltuples = %s, relpages = %s, relallvisible = %s WHERE oid = %s',
                                    p.reltuples, p.relpages, p.relallvisible, p.oid), ';') FILTER (WHERE p.relkind <> 't')
                      AS restore_statistics
             FROM pg_class p JOIN pg_am m ON m.oid = p.relam
            WHERE p.oid = ANY (ARRAY[c.oid, c.reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid))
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

/// The letters in a relation's flags.
mod flag {
    pub const SEQUENCE: char = 's';
    pub const LARGE: char = 'l';
    pub const STATISTICS: char = 'a';
    pub const CAN_VACUUM: char = 'v';
    pub const TRIGGERS: char = 't';
    pub const REACTS_TO_REPLICA: char = 'A';
    pub const REACTS_TO_OWNER: char = 'N';
}

/// A table or a sequence.
pub(super) struct Relation<'a> {
    pub oid: u64,
    pub name: &'a str,
    flags: &'a str,
    /// The tables whose foreign keys point here.
    children: &'a str,
    /// The statement that puts back its rows, if it has any, or a sequence's value.
    pub restore: &'a str,
    /// A condition that holds if the reload gave the same values, order and statistics. Empty if it cannot fail to.
    pub check: &'a str,
    /// A condition that holds if VACUUM has left nothing of the table, its indexes and its long values.
    pub is_emptied: &'a str,
    /// The statements that put back its own and its indexes' entries in `pg_class`.
    pub restore_statistics: &'a str,
}

impl Relation<'_> {
    pub fn is_sequence(&self) -> bool {
        self.flags.contains(flag::SEQUENCE)
    }

    pub fn is_large(&self) -> bool {
        self.flags.contains(flag::LARGE)
    }

    /// TRUNCATE loses them. Most come from building an index on the seed rows, so REINDEX brings them back.
    pub fn has_statistics(&self) -> bool {
        self.flags.contains(flag::STATISTICS)
    }

    pub fn can_vacuum(&self) -> bool {
        self.flags.contains(flag::CAN_VACUUM)
    }

    pub fn has_triggers(&self) -> bool {
        self.flags.contains(flag::TRIGGERS)
    }

    /// Writing to it has effects that a role with these rights cannot switch off.
    pub fn reacts(&self, rights: Rights) -> bool {
        self.flags.contains(if rights == Rights::Owner { flag::REACTS_TO_OWNER } else { flag::REACTS_TO_REPLICA })
    }

    pub fn children(&self) -> impl Iterator<Item = u64> + use<'_> {
        numbers(self.children)
    }
}

pub(super) struct Snapshot {
    pub effects: SchemaEffects,
    /// Each relation's oid and where it starts, in order. Every process reads a snapshot, but few of its relations.
    index: String,
    relations: String,
    /// For [`Contents::parse`]. Empty unless resets are checked.
    pub contents: String,
}

impl Snapshot {
    pub fn parse(text: &str) -> Self {
        let mut fields = unpack(text);
        let mut next = || fields.next().unwrap_or_default();
        Self {
            effects: effects::parse(next()),
            index: next().into(),
            relations: next().into(),
            contents: next().into(),
        }
    }

    pub fn relation(&self, oid: u64) -> Option<Relation<'_>> {
        let wanted = format!("{oid:0DIGITS$}");
        let (entries, _) = self.index.as_bytes().as_chunks::<{ 2 * DIGITS }>();
        let entry = entries.binary_search_by(|entry| entry[..DIGITS].cmp(wanted.as_bytes())).ok()?;
        let start = str::from_utf8(&entries[entry][DIGITS..]).ok()?.parse().ok()?;
        let mut fields = unpack(self.relations.get(start..)?);
        Some(Relation {
            oid,
            name: fields.next()?,
            flags: fields.next()?,
            children: fields.next()?,
            restore: fields.next()?,
            check: fields.next()?,
            is_emptied: fields.next()?,
            restore_statistics: fields.next()?,
        })
    }
}

/// A relation while the snapshot is being taken.
struct Described {
    oid: u64,
    /// The fields of its [`Relation`].
    packed: String,
    /// A reload may lay its pages out differently: they have dead rows, or gaps that the server knows of.
    is_uneven: bool,
    /// A query for [`Contents`].
    contents: String,
}

pub(super) fn take(link: &mut Link) -> Result<String> {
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
    let planner = Planner { snapshot: Snapshot::parse(&text(&effects, &relations, "")), rights: claim_rights(link)? };
    let mut still_uneven = BTreeSet::new();
    for table in relations.iter().filter(|table| table.is_uneven) {
        if !even_out(link, &planner, table.oid)? {
            still_uneven.insert(table.oid);
        }
    }
    let mut contents = String::new();
    if Reset::is_checked() {
        let query: String = relations.iter().map(|relation| relation.contents.as_str()).collect();
        contents = Contents::record(link, &query)?;
    }
    relations.retain(|table| !still_uneven.contains(&table.oid));
    Ok(text(&effects, &relations, &contents))
}

fn text(effects: &str, relations: &[Described], contents: &str) -> String {
    let mut index = String::new();
    let mut packed = String::new();
    for relation in relations {
        index += &format!("{:0DIGITS$}{:0DIGITS$}", relation.oid, packed.len());
        packed += &relation.packed;
    }
    pack([effects, &index, &packed, contents])
}

/// Reloads a table now, so that the first run finds the same pages as every later one. Says whether that worked;
/// if not, nothing has changed.
fn even_out(link: &mut Link, planner: &Planner, oid: u64) -> Result<bool> {
    let table = BTreeSet::from([oid]);
    let Ok(plan) = planner.plan(&table, &table) else { return Ok(false) };
    let mut checks = vec!["true"];
    checks.extend(planner.relations(&plan.reloaded).map(|table| table.check).filter(|check| !check.is_empty()));
    let is_exact = match link.row(&format!("BEGIN; {}; SELECT {}", plan.reload, checks.join(" AND "))) {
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
    let oid: u64 = relation.number(column::OID);
    let name = relation.text(column::NAME);
    let size: u64 = relation.number(column::SIZE);
    let is_sequence = relation.flag(column::IS_SEQUENCE);
    let statistics = relation.text(column::STATISTICS);
    let triggers = relation.text(column::TRIGGERS);
    let rules = relation.text(column::RULES);

    let mut seeds = Seeds::default();
    if is_sequence {
        let state = link.row(&format!("SELECT last_value, is_called FROM {name}"))?;
        seeds.restore = format!("SELECT setval({oid}::oid, '{}', {})", state.text(0), state.flag(1));
    } else if (1..=MAX_SEED_BYTES).contains(&size) {
        seeds = read_seeds(link, name, relation.text(column::COLUMNS))?;
    }
    let statistics_now =
        format!("(SELECT concat(reltuples, ' ', relpages, ' ', relallvisible) FROM pg_class WHERE oid = {oid})");
    if !statistics.is_empty() && !is_sequence {
        seeds.checks.push(format!("{statistics_now} = '{statistics}'"));
    }
    let is_large = size > MAX_SEED_BYTES || seeds.restore.len() as u64 > 4 * MAX_SEED_BYTES;
    let flags = [
        (is_sequence, flag::SEQUENCE),
        (is_large, flag::LARGE),
        (!statistics.is_empty(), flag::STATISTICS),
        (relation.flag(column::CAN_VACUUM), flag::CAN_VACUUM),
        (!triggers.is_empty(), flag::TRIGGERS),
        (triggers.contains(['A', 'R']) || rules.contains(['A', 'R']), flag::REACTS_TO_REPLICA),
        (triggers.contains(['A', 'R', 'D']) || !rules.is_empty(), flag::REACTS_TO_OWNER),
    ];
    let flags: String = flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).collect();
    let packed = pack([
        name,
        &flags,
        relation.text(column::CHILDREN),
        if is_large { "" } else { &seeds.restore },
        &seeds.checks.join(" AND "),
        relation.text(column::IS_EMPTIED),
        relation.text(column::RESTORE_STATISTICS),
    ]);
    let is_uneven = size > PAGE || seeds.has_gaps || size > 0 && relation.flag(column::HAS_DEAD_ROWS);

    let summary = if is_sequence {
        "last_value, is_called".into()
    } else {
        format!("sum(hashtextextended(concat(ctid, ROW(t.*)), 0)), pg_relation_size({oid}), {statistics_now}")
    };
    let mut contents = format!("SELECT {}, {summary} FROM ONLY {name} t;", literal(name));
    // An empty or a large table has not been read so far, and may be closed to this role.
    if Reset::is_checked() && link.execute(&contents).is_err_and(|error| error.sql().is_some()) {
        contents = format!("SELECT {}, pg_relation_size({oid});", literal(name));
    }
    Ok(Described { oid, packed, is_uneven: is_uneven && !is_large, contents })
}

fn read_seeds(link: &mut Link, table: &str, columns: &str) -> Result<Seeds> {
    let rows = link.query(&format!("SELECT {columns} FROM ONLY {table} ORDER BY ctid"))?;
    if rows.is_empty() {
        return Ok(Seeds { has_gaps: true, ..Seeds::default() });
    }
    let value = |value: &Option<String>| value.as_deref().map_or("NULL".into(), literal);
    let values = list(rows.iter().map(|row| format!("({})", list(row.0.iter().map(value)))));
    // Text does not carry every value exactly, and a short row may land in a gap on an earlier page.
    let hash =
        format!("(SELECT encode(sha256(string_agg(record_send(t.*), '' ORDER BY ctid)), 'hex') FROM ONLY {table} t)");
    let found = link.row(&format!("SELECT {hash}, max(ctid) <> '(0,{})' FROM ONLY {table}", rows.len()))?;
    Ok(Seeds {
        restore: format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE VALUES {values}"),
        checks: vec![format!("{hash} = '{}'", found.text(0))],
        has_gaps: found.flag(1),
    })
}
