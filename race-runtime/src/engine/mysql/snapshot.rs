//! What a freshly built MySQL database holds: all that a reset needs, as one text.

use std::collections::HashMap;

use super::scope::LOCK_FUNCTIONS;
use super::store::MARK;
use super::{SYNTAX, identifier, literal};
use crate::engine::pack::{list, numbers, pack, unpack};
use crate::engine::reset::Contents;
use crate::engine::{Link, Reset, Row, SchemaEffects};
use crate::error::Result;

/// The most text that all seed rows may take. Writing to a table beyond it forces a rebuild.
const MAX_SEED_BYTES: usize = 12 << 20;

/// Stands for the statements of a table that cannot be reloaded.
const NO_RESTORE: &str = "-";

/// The next id of each table, for [`Contents`]. A table that has never been opened shows none.
const NEXT_IDS: &str = "SELECT TABLE_NAME, GREATEST(IFNULL(AUTO_INCREMENT, 1), 1) FROM information_schema.TABLES
                         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'BASE TABLE'";

pub(super) struct Table {
    pub name: String,
    /// The tables that its deletes and updates cascade to, by index.
    pub children: Vec<usize>,
    /// The statements that put its rows back after a TRUNCATE, if any can.
    pub restore: Option<String>,
    /// Empty if the table is.
    pub checksum: String,
    /// The server's counter tells every write to it, which is so for InnoDB alone.
    pub is_counted: bool,
    /// A query that gives true if its rows are still the seeds. Empty where that would not prove it untouched: a
    /// value that is changed and changed back leaves a deleted entry in a secondary index, which others can lock.
    pub is_untouched: String,
}

impl Table {
    pub fn is_seeded(&self) -> bool {
        !self.checksum.is_empty()
    }
}

pub(super) struct Snapshot {
    pub effects: SchemaEffects,
    /// Something changes the database by itself.
    pub has_events: bool,
    pub tables: Vec<Table>,
    /// For [`Contents::parse`]. Empty unless resets are checked.
    pub contents: String,
}

impl Snapshot {
    pub fn parse(text: &str) -> Self {
        let mut fields = unpack(text);
        let flags = fields.next().unwrap_or_default();
        let contents = fields.next().unwrap_or_default().into();
        let table = || {
            Some(Table {
                name: fields.next()?.into(),
                children: numbers(fields.next()?).map(|index| index as usize).collect(),
                restore: Some(fields.next()?).filter(|restore| *restore != NO_RESTORE).map(String::from),
                checksum: fields.next()?.into(),
                is_counted: fields.next()? == "InnoDB",
                is_untouched: fields.next()?.into(),
            })
        };
        Self {
            effects: SchemaEffects {
                uses_global_lock_names: flags.contains('n'),
                alters_schema: flags.contains('d'),
                sets_timeouts: flags.contains('t'),
                taints_sessions: flags.contains('s'),
                hides_footprints: true,
            },
            has_events: flags.contains('e'),
            tables: std::iter::from_fn(table).collect(),
            contents,
        }
    }
}

fn catalog(link: &mut Link, columns: &str, table: &str, schema: &str, rest: &str) -> Result<Vec<Row>> {
    link.query(&format!("SELECT {columns} FROM information_schema.{table} WHERE {schema} = DATABASE() {rest}"))
}

pub(super) fn take(link: &mut Link) -> Result<String> {
    let tables = catalog(
        link,
        "TABLE_NAME, AUTO_INCREMENT, ENGINE",
        "TABLES",
        "TABLE_SCHEMA",
        "AND TABLE_TYPE = 'BASE TABLE' ORDER BY 1",
    )?;
    let triggers =
        catalog(link, "ACTION_STATEMENT, EVENT_OBJECT_TABLE, EVENT_MANIPULATION", "TRIGGERS", "TRIGGER_SCHEMA", "")?;
    let cascades = "AND (UPDATE_RULE IN ('CASCADE', 'SET NULL') OR DELETE_RULE IN ('CASCADE', 'SET NULL'))";
    let keys =
        catalog(link, "REFERENCED_TABLE_NAME, TABLE_NAME", "REFERENTIAL_CONSTRAINTS", "CONSTRAINT_SCHEMA", cascades)?;
    let columns = "TABLE_NAME, COLUMN_NAME, DATA_TYPE, CHARACTER_SET_NAME, EXTRA";
    let columns =
        catalog(link, columns, "COLUMNS", "TABLE_SCHEMA", "AND GENERATION_EXPRESSION = '' ORDER BY ORDINAL_POSITION")?;
    let secondary_indexes = catalog(link, "TABLE_NAME", "STATISTICS", "TABLE_SCHEMA", "AND INDEX_NAME <> 'PRIMARY'")?;
    let keys = grouped(&keys);
    let columns = grouped(&columns);
    let secondary_indexes = grouped(&secondary_indexes);
    let index: HashMap<_, _> = tables.iter().enumerate().map(|(at, table)| (table.text(0), at)).collect();

    let mut fields = Vec::new();
    let mut room = MAX_SEED_BYTES;
    let mut contents_query = String::new();
    for table in &tables {
        let name = table.text(0);
        let engine = table.text(2);
        let columns = columns.get(name).map_or(&[][..], Vec::as_slice);
        let (mut restore, seeded) = restore(link, table, columns, room)?;
        // MySQL cannot switch a trigger off, and other engines keep their rows in other tables or on other servers.
        let reacts = seeded && triggers.iter().any(|trigger| trigger.text(1) == name && trigger.text(2) == "INSERT");
        if reacts || !matches!(engine, "InnoDB" | "MyISAM" | "MEMORY") {
            restore = None;
        }
        room = room.saturating_sub(restore.as_ref().map_or(0, String::len));
        let children = keys.get(name).into_iter().flatten().filter_map(|key| index.get(key.text(1)));
        let checksum = if seeded { link.row(&analyze_and_checksum(name))?.text(1).into() } else { String::new() };

        let hash = hash_of_rows(name, columns);
        let mut is_untouched = String::new();
        if seeded && !secondary_indexes.contains_key(name) {
            is_untouched = format!("SELECT {hash} = '{}'", link.row(&format!("SELECT {hash}"))?.text(0));
        }
        contents_query += &format!("SELECT {}, {hash};", literal(name));
        let restore = restore.unwrap_or(NO_RESTORE.into());
        fields.extend([name.into(), list(children), restore, checksum, engine.into(), is_untouched]);
    }
    let mut contents = String::new();
    if Reset::is_checked() {
        contents = Contents::record(link, &(contents_query + NEXT_IDS))?;
    }
    Ok(pack([flags(link, &triggers)?, contents].into_iter().chain(fields)))
}

/// An expression that changes with any value in the table. CHECKSUM TABLE can miss two rows that swap values.
fn hash_of_rows(table: &str, columns: &[&Row]) -> String {
    let row_hash = format!("CAST(CONV(LEFT(SHA2({}, 256), 16), 16, 10) AS UNSIGNED)", row_constant(columns));
    format!("(SELECT CONCAT_WS(' ', COUNT(*), SUM({row_hash})) FROM {})", identifier(table))
}

/// The statements for a table that has just been filled. The last gives its checksum.
///
/// InnoDB would compute its statistics a moment later. They choose the plan, and with it the rows that are locked.
pub(super) fn analyze_and_checksum(table: &str) -> String {
    format!("ANALYZE LOCAL TABLE {0}; CHECKSUM TABLE {0}", identifier(table))
}

fn grouped(rows: &[Row]) -> HashMap<&str, Vec<&Row>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    rows.iter().for_each(|row| groups.entry(row.text(0)).or_default().push(row));
    groups
}

fn flags(link: &mut Link, triggers: &[Row]) -> Result<String> {
    let routines =
        catalog(link, "ROUTINE_DEFINITION", "ROUTINES", "ROUTINE_SCHEMA", &format!("AND ROUTINE_NAME <> '{MARK}'"))?;
    let views = catalog(link, "VIEW_DEFINITION", "VIEWS", "TABLE_SCHEMA", "")?;
    let events = catalog(link, "EVENT_DEFINITION", "EVENTS", "EVENT_SCHEMA", "")?;
    let mut flags = String::from(if events.is_empty() { "" } else { "e" });
    // Resetting a session gives it the server's collation as its database's.
    let collation = catalog(link, "1", "SCHEMATA", "SCHEMA_NAME", "AND DEFAULT_COLLATION_NAME <> @@collation_server")?;
    flags.extend(collation.first().map(|_| 's'));
    for code in routines.iter().chain(&views).chain(triggers).chain(&events).map(|row| row.text(0).to_uppercase()) {
        if LOCK_FUNCTIONS.iter().any(|function| code.contains(function)) {
            flags.push('n');
        }
        flags.extend(code.contains("_TIMEOUT").then_some('t'));
        let ddl = ["CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "EXECUTE", "ANALYZE", "OPTIMIZE"];
        if SYNTAX.tokens(&code).windows(2).any(|pair| pair[0].is_any(&ddl) && !pair[1].is("(")) {
            flags.push('d');
        }
    }
    Ok(flags)
}

/// The statements that refill the table, if they fit in `room`; and whether it has rows.
fn restore(link: &mut Link, table: &Row, columns: &[&Row], room: usize) -> Result<(Option<String>, bool)> {
    let name = identifier(table.text(0));
    let row = row_constant(columns);
    let counter = columns.iter().find(|column| column.text(4).contains("auto_increment"));
    let highest = counter.map_or("0".into(), |column| format!("MAX({})", identifier(column.text(1))));
    // A date or a decimal in JSON comes back from text as a string or a double.
    let changes = columns.iter().filter(|column| column.text(2) == "json").map(|column| {
        let json = identifier(column.text(1));
        let read = format!("CAST(CAST({json} AS CHAR) AS JSON)");
        format!(" OR {json} <> {read} OR JSON_STORAGE_SIZE({json}) <> JSON_STORAGE_SIZE({read})")
    });
    let changes: String = changes.collect();
    let sizes =
        link.row(&format!("SELECT COUNT(*), SUM(LENGTH({row}) + 1), {highest}, MAX(FALSE{changes}) FROM {name}"))?;
    let seeded = sizes.number::<u64>(0) > 0;
    if sizes.number::<usize>(1) > room || sizes.flag(3) {
        return Ok((None, seeded));
    }
    let mut sql = String::new();
    if seeded {
        let rows = link.query(&format!("SELECT {row} FROM {name} USE INDEX ()"))?;
        let names = list(columns.iter().map(|column| identifier(column.text(1))));
        sql = format!("INSERT INTO {name} ({names}) VALUES {};", list(rows.iter().map(|row| row.text(0))));
    }
    if table.number::<u64>(1) > sizes.number::<u64>(2) + 1 {
        sql += &format!("ALTER TABLE {name} AUTO_INCREMENT = {};", table.text(1));
    }
    Ok((Some(sql), seeded))
}

/// An expression that gives a row as it is written after VALUES.
fn row_constant(columns: &[&Row]) -> String {
    format!("CONCAT('(', CONCAT_WS(',', {}), ')')", list(columns.iter().map(|column| constant(column))))
}

/// An expression that gives the column's value as an SQL constant.
fn constant(column: &Row) -> String {
    let name = identifier(column.text(1));
    let hex = |prefix: &str| format!("CONCAT('{prefix}X''', HEX({name}), '''')");
    let value = match (column.text(2), column.text(3)) {
        ("json", _) => format!("CONCAT('_utf8mb4 X''', HEX(CONVERT({name} USING utf8mb4)), '''')"),
        ("float", _) => format!("CONCAT(CAST({name} AS DOUBLE))"),
        ("bit", _) => format!("CONCAT({name} + 0)"),
        ("tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "double" | "year", _) => {
            format!("CONCAT({name})")
        }
        ("date" | "time" | "datetime" | "timestamp", _) => format!("CONCAT('''', {name}, '''')"),
        (_, "") => hex(""),
        (_, charset) => hex(&format!("_{charset} ")),
    };
    format!("IFNULL({value}, 'NULL')")
}
