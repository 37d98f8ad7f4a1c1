//! What a freshly built PostgreSQL database holds: all that a reset needs, as one text.

use super::{habits, literal};
use crate::engine::pack::{list, numbers, pack, unpack};
use crate::engine::{Habits, Link, Row};
use crate::error::Result;

/// Reloading a table larger than this is slower than cloning the database.
const LARGEST_SEED: u64 = 256 << 10;

/// The width of a number in the index.
const DIGITS: usize = 10;

/// A partitioned table has no rows of its own, so it counts as a child only if a cascade would set something off in it.
const RELATIONS: &str = "
    SELECT c.oid, c.relkind = 'S', format('%I.%I', nspname, relname), pg_relation_size(c.oid),
           CASE WHEN reltuples >= 0 THEN concat(reltuples, ' ', relpages, ' ', relallvisible) END,
           (SELECT string_agg(DISTINCT conrelid::text, ',') FROM pg_constraint JOIN pg_class k ON k.oid = conrelid
             WHERE confrelid = c.oid AND (k.relkind <> 'p' OR k.relhasrules
                   OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = k.oid AND NOT tgisinternal))),
           (SELECT string_agg(tgenabled::text, '') FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
           (SELECT string_agg(ev_enabled::text, '') FROM pg_rewrite WHERE ev_class = c.oid), columns, width, varies
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
           SELECT string_agg(quote_ident(attname), ',' ORDER BY attnum) FILTER (WHERE attgenerated = '') AS columns,
                  32 + sum(CASE WHEN attlen > 0 THEN attlen ELSE 32 END) AS width, bool_or(attlen < 0) AS varies
             FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
     WHERE c.oid >= 16384 AND relkind IN ('r', 'S') AND relpersistence <> 't' ORDER BY c.oid";

/// A table or a sequence.
pub(super) struct Relation<'a> {
    pub name: &'a str,
    flags: &'a str,
    /// The tables whose foreign keys point here.
    children: &'a str,
    /// About how many bytes a row takes.
    pub width: u64,
    pub rows: u64,
    /// The statement that puts back its rows, or a sequence's value.
    pub restore: &'a str,
    /// A condition that holds if the reload gave the same values, order and statistics. Empty if it cannot fail to.
    pub check: &'a str,
}

impl Relation<'_> {
    pub fn is_sequence(&self) -> bool {
        self.flags.contains('s')
    }

    pub fn is_large(&self) -> bool {
        self.flags.contains('l')
    }

    /// TRUNCATE loses them. Most come from building an index on the seed rows, so REINDEX brings them back.
    pub fn has_statistics(&self) -> bool {
        self.flags.contains('a')
    }

    /// Its rows may be wider than `width`.
    pub fn varies(&self) -> bool {
        self.flags.contains('v')
    }

    pub fn has_triggers(&self) -> bool {
        self.flags.contains('t')
    }

    /// Writing to it has effects that cannot be switched off, with or without the `replica` role.
    pub fn reacts(&self, replica: bool) -> bool {
        self.flags.contains(if replica { 'A' } else { 'N' })
    }

    pub fn children(&self) -> impl Iterator<Item = u64> + use<'_> {
        numbers(self.children)
    }
}

pub(super) struct Snapshot {
    pub habits: Habits,
    /// Each relation's oid and where it starts, in order. Every process reads a snapshot, but few of its relations.
    index: String,
    relations: String,
}

impl Snapshot {
    pub fn parse(text: &str) -> Self {
        let mut fields = unpack(text);
        let habits = habits::parse(fields.next().unwrap_or_default());
        let [index, relations] = [(); 2].map(|()| fields.next().unwrap_or_default().into());
        Self { habits, index, relations }
    }

    pub fn relation(&self, oid: u64) -> Option<Relation<'_>> {
        let (wanted, (entries, _)) = (format!("{oid:0DIGITS$}"), self.index.as_bytes().as_chunks::<{ 2 * DIGITS }>());
        let entry = entries.binary_search_by(|entry| entry[..DIGITS].cmp(wanted.as_bytes())).ok()?;
        let start = str::from_utf8(&entries[entry][DIGITS..]).ok()?.parse().ok()?;
        let mut fields = unpack(self.relations.get(start..)?);
        let (name, flags, children) = (fields.next()?, fields.next()?, fields.next()?);
        let (width, rows) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Relation { name, flags, children, width, rows, restore: fields.next()?, check: fields.next()? })
    }
}

pub(super) fn take(link: &mut Link) -> Result<String> {
    let (habits, mut index, mut relations) = (habits::read(link)?, String::new(), String::new());
    for relation in link.query(RELATIONS)? {
        // What cannot be read, such as a table behind row-level security, is left out: writing to it forces a rebuild.
        match describe(link, &relation) {
            Ok(described) => {
                index += &format!("{:0>DIGITS$}{:0DIGITS$}", relation.text(0), relations.len());
                relations += &described;
            }
            Err(error) if error.sql().is_some() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(pack([habits, index, relations]))
}

fn describe(link: &mut Link, relation: &Row) -> Result<String> {
    let (name, size, columns) = (relation.text(2), relation.number::<u64>(3), relation.text(8));
    let (triggers, rules) = (relation.text(6), relation.text(7));
    let (mut rows, mut width, mut restore) = (0, relation.number::<u64>(9), String::new());
    let (oid, statistics, mut checks) = (relation.text(0), relation.text(4), Vec::new());
    if relation.flag(1) {
        let state = link.row(&format!("SELECT last_value, is_called FROM {name}"))?;
        restore = format!("SELECT setval({oid}::oid, '{}', {})", state.text(0), state.flag(1));
    } else if (1..=LARGEST_SEED).contains(&size) {
        let seeds = link.query(&format!("SELECT {columns} FROM ONLY {name} ORDER BY ctid"))?;
        let value = |value: &Option<String>| value.as_deref().map_or("NULL".into(), literal);
        let values = list(seeds.iter().map(|row| format!("({})", list(row.0.iter().map(value)))));
        rows = seeds.len() as u64;
        if let Some(each) = (values.len() as u64).checked_div(rows) {
            width = width.max(each);
            restore = format!("INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE VALUES {values}");
            // Text does not carry every value exactly, and a short row may land in a gap on an earlier page.
            let content = format!(
                "(SELECT encode(sha256(string_agg(record_send(t.*), '' ORDER BY ctid)), 'hex') FROM ONLY {name} t)"
            );
            checks.push(format!("{content} = '{}'", link.row(&format!("SELECT {content}"))?.text(0)));
        }
    }
    if !statistics.is_empty() && !relation.flag(1) {
        let now =
            format!("(SELECT concat(reltuples, ' ', relpages, ' ', relallvisible) FROM pg_class WHERE oid = {oid})");
        checks.push(format!("{now} = '{statistics}'"));
    }
    let large = size > LARGEST_SEED || restore.len() as u64 > 4 * LARGEST_SEED;
    let flags = [
        (relation.flag(1), 's'),
        (large, 'l'),
        (!statistics.is_empty(), 'a'),
        (relation.flag(10), 'v'),
        (!triggers.is_empty(), 't'),
        (triggers.contains(['A', 'R']) || rules.contains(['A', 'R']), 'A'),
        (triggers.contains(['A', 'R', 'D']) || !rules.is_empty(), 'N'),
    ];
    let flags: String = flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag).collect();
    let restore = if large { "" } else { &restore };
    Ok(pack([name, &flags, relation.text(5), &width.to_string(), &rows.to_string(), restore, &checks.join(" AND ")]))
}
