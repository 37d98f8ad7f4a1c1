//! Reading the snapshot of a freshly built MySQL database.

use std::collections::HashMap;

use super::flavor::Flavor;
use super::inspect::HORIZON;
use super::mariadb::writes;
use super::scope::LOCK_FUNCTIONS;
use super::snapshot::{Snapshot, Table, analyze_and_checksum, checksum};
use super::{MARK, My, SYNTAX, identifier, literal};
use crate::engine::dialect::Observe;
use crate::engine::pack::list;
use crate::engine::reset::Contents;
use crate::engine::{Link, Reset, Row, SchemaEffects, row};
use crate::error::Result;

/// The most text that all seed rows may take. Writing to a table beyond it forces a rebuild.
const MAX_SEED_BYTES: usize = 12 << 20;

/// The next id of each table, for [`Contents`]. A table that has never been opened shows none.
const NEXT_IDS: &str =
    "SELECT TABLE_NAME, GREATEST(IFNULL(AUTO_INCREMENT, 1), 1) FROM information_schema.TABLES
                         WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'BASE TABLE'";

const TABLES: &str = "
    SELECT TABLE_NAME, AUTO_INCREMENT, ENGINE FROM information_schema.TABLES
     WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'BASE TABLE' ORDER BY 1";

const OTHER_TABLES: &str = "
    SELECT 1 FROM information_schema.TABLES
     WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE NOT IN ('BASE TABLE', 'VIEW')";

const COLUMNS: &str = "
    SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, CHARACTER_SET_NAME, EXTRA
      FROM information_schema.COLUMNS
     WHERE TABLE_SCHEMA = DATABASE() AND IFNULL(GENERATION_EXPRESSION, '') = '' ORDER BY ORDINAL_POSITION";

const CASCADES: &str = "
    SELECT REFERENCED_TABLE_NAME, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS
     WHERE CONSTRAINT_SCHEMA = DATABASE()
       AND (UPDATE_RULE IN ('CASCADE', 'SET NULL') OR DELETE_RULE IN ('CASCADE', 'SET NULL'))";

const SECONDARY_INDEXES: &str = "
    SELECT TABLE_NAME FROM information_schema.STATISTICS
     WHERE TABLE_SCHEMA = DATABASE() AND INDEX_NAME <> 'PRIMARY'";

const TRIGGERS: &str = "
    SELECT ACTION_STATEMENT, EVENT_OBJECT_TABLE, EVENT_MANIPULATION
      FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE()";

const VIEWS: &str = "
    SELECT VIEW_DEFINITION FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE()";

const EVENTS: &str = "
    SELECT EVENT_DEFINITION FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE()";

const OWN_COLLATION: &str = "
    SELECT 1 FROM information_schema.SCHEMATA
     WHERE SCHEMA_NAME = DATABASE() AND DEFAULT_COLLATION_NAME <> @@collation_server";

/// What may change the schema, unless a bracket follows and makes it a function.
const DDL: &[&str] = &[
    "CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "EXECUTE", "ANALYZE", "OPTIMIZE",
];

struct Column<'a> {
    name: &'a str,
    data_type: &'a str,
    /// Empty unless it holds text.
    charset: &'a str,
    is_auto_increment: bool,
}

/// The rows of a new table.
struct Seeds {
    has_rows: bool,
    /// The statements that put them back, if any can.
    restore: Option<String>,
}

pub(super) fn snapshot(link: &mut Link) -> Result<String> {
    if Flavor::of(link).is_mariadb() {
        writes::forget_all(link)?;
    }
    let listed = link.query(TABLES)?;
    let triggers = link.query(TRIGGERS)?;
    let events = link.query(EVENTS)?;
    let cascades = link.query(CASCADES)?;
    let columns = link.query(COLUMNS)?;
    let secondary_indexes = link.query(SECONDARY_INDEXES)?;
    let cascades = by_table(&cascades);
    let columns = by_table(&columns);
    let secondary_indexes = by_table(&secondary_indexes);
    let index: HashMap<_, _> = listed
        .iter()
        .enumerate()
        .map(|(at, table)| (table.text(0), at))
        .collect();

    let mut tables = Vec::new();
    let mut room = MAX_SEED_BYTES;
    let mut contents_query = String::new();
    for [name, next_id, engine] in listed.iter().map(Row::columns) {
        let columns: Vec<_> = columns
            .get(name)
            .into_iter()
            .flatten()
            .map(|row| Column::read(row))
            .collect();
        let next_id = row::optional_number(next_id)?;
        let Seeds {
            has_rows,
            mut restore,
        } = read_seeds(link, name, next_id, &columns, room)?;
        // MySQL cannot switch a trigger off, and other engines keep their rows in other tables or
        // on other servers.
        let fires_on_insert = |[_code, table, event]: [&str; 3]| table == name && event == "INSERT";
        let reacts = has_rows && triggers.iter().map(Row::columns).any(fires_on_insert);
        if reacts || !matches!(engine, "InnoDB" | "MyISAM" | "MEMORY" | "Aria") {
            restore = None;
        }
        room = room.saturating_sub(restore.as_ref().map_or(0, String::len));

        let keys = cascades
            .get(name)
            .into_iter()
            .flatten()
            .map(|key| key.columns());
        let mut table = Table {
            name: name.into(),
            children: keys
                .filter_map(|[_parent, child]| index.get(child).copied())
                .collect(),
            restore,
            checksum: String::new(),
            next_id: next_id.unwrap_or(0),
            is_counted: engine == "InnoDB",
            is_untouched: String::new(),
        };
        let hash = hash_of_rows(name, &columns);
        if has_rows {
            table.checksum = checksum(&link.row(&analyze_and_checksum(name))?).into();
        }
        if has_rows && !secondary_indexes.contains_key(name) {
            let seeded = link.row(&format!("SELECT {hash}"))?;
            table.is_untouched = format!("SELECT {hash} = '{}'", seeded.text(0));
        }
        contents_query += &format!("SELECT {}, {hash};", literal(name));
        tables.push(table);
    }
    let mut contents = String::new();
    if Reset::is_checked() {
        contents = Contents::record(link, &(contents_query + NEXT_IDS))?;
    }
    let effects = effects(link, &triggers, &events)?;
    Ok(Snapshot {
        effects,
        needs_rebuild: !events.is_empty() || !link.query(OTHER_TABLES)?.is_empty(),
        tables,
        contents,
    }
    .pack())
}

impl<'a> Column<'a> {
    fn read(row: &'a Row) -> Self {
        let [_table, name, data_type, charset, extra] = row.columns();
        Self {
            name,
            data_type,
            charset,
            is_auto_increment: extra.contains("auto_increment"),
        }
    }
}

/// An expression that changes with any value in the table. CHECKSUM TABLE can miss two rows that
/// swap values.
fn hash_of_rows(table: &str, columns: &[Column]) -> String {
    let row_hash = format!(
        "CAST(CONV(LEFT(SHA2({}, 256), 16), 16, 10) AS UNSIGNED)",
        row_constant(columns)
    );
    format!(
        "(SELECT CONCAT_WS(' ', COUNT(*), SUM({row_hash})) FROM {})",
        identifier(table)
    )
}

/// Groups rows that start with a table's name.
fn by_table(rows: &[Row]) -> HashMap<&str, Vec<&Row>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for row in rows {
        groups.entry(row.text(0)).or_default().push(row);
    }
    groups
}

/// The rows of `triggers` and `events` start with their code.
fn effects(link: &mut Link, triggers: &[Row], events: &[Row]) -> Result<SchemaEffects> {
    let routines = link.query(&format!(
        "SELECT ROUTINE_DEFINITION FROM information_schema.ROUTINES
          WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_NAME <> '{MARK}'"
    ))?;
    let views = link.query(VIEWS)?;
    let code = |row: &Row| row.text(0).to_uppercase();
    let called = Vec::from_iter(routines.iter().chain(&views).chain(triggers).map(code));
    let scheduled = Vec::from_iter(events.iter().map(code));
    let any = |test: fn(&str) -> bool| called.iter().chain(&scheduled).any(|code| test(code));
    Ok(SchemaEffects {
        // Resetting a session gives it the server's collation as its database's.
        taints_sessions: !link.query(OWN_COLLATION)?.is_empty(),
        uses_global_lock_names: any(|code| LOCK_FUNCTIONS.iter().any(|name| code.contains(name))),
        alters_schema: any(has_ddl),
        sets_timeouts: any(|code| code.contains("_TIMEOUT")),
        hides_footprints: My.hides_footprints(link)?,
        reads_horizon: called.iter().any(|code| code.contains(HORIZON)),
    })
}

fn has_ddl(code: &str) -> bool {
    SYNTAX
        .tokens(code)
        .windows(2)
        .any(|pair| pair[0].is_any(DDL) && !pair[1].is("("))
}

/// The rows can be restored only if their text fits in `room` bytes.
fn read_seeds(
    link: &mut Link,
    table: &str,
    next_id: Option<u64>,
    columns: &[Column],
    room: usize,
) -> Result<Seeds> {
    let table = identifier(table);
    let row = row_constant(columns);
    let highest_id = match columns.iter().find(|column| column.is_auto_increment) {
        Some(column) => format!("MAX({})", identifier(column.name)),
        None => "NULL".into(),
    };
    // A date or a decimal in JSON comes back from text as a string or a double.
    let mut is_lossy = String::from("FALSE");
    for column in columns.iter().filter(|column| column.data_type == "json") {
        let json = identifier(column.name);
        let read = format!("CAST(CAST({json} AS CHAR) AS JSON)");
        is_lossy += &format!(" OR {json} <> {read}");
        is_lossy += &format!(" OR JSON_STORAGE_SIZE({json}) <> JSON_STORAGE_SIZE({read})");
    }
    let summary = link.row(&format!(
        "SELECT COUNT(*), SUM(LENGTH({row}) + 1), {highest_id}, MAX({is_lossy}) FROM {table}"
    ))?;
    let [count, bytes, highest_id, is_lossy] = summary.columns();
    let has_rows = row::number::<u64>(count)? > 0;
    if row::optional_number(bytes)? > Some(room) || row::flag(is_lossy) {
        return Ok(Seeds {
            has_rows,
            restore: None,
        });
    }
    let mut sql = String::new();
    if has_rows {
        let rows = link.query(&format!("SELECT {row} FROM {table} USE INDEX ()"))?;
        let names = list(columns.iter().map(|column| identifier(column.name)));
        let values = list(rows.iter().map(|row| row.text(0)));
        sql = format!("INSERT INTO {table} ({names}) VALUES {values};");
    }
    // The highest id may be NULL, negative or a fraction. Setting the counter is never wrong.
    let reloaded_next_id = highest_id.parse().map_or(1, |id: u64| id.saturating_add(1));
    if let Some(next_id) = next_id
        && next_id > reloaded_next_id
    {
        sql += &format!("ALTER TABLE {table} AUTO_INCREMENT = {next_id};");
    }
    Ok(Seeds {
        has_rows,
        restore: Some(sql),
    })
}

/// An expression that gives a row as it is written after VALUES.
fn row_constant(columns: &[Column]) -> String {
    format!(
        "CONCAT('(', CONCAT_WS(',', {}), ')')",
        list(columns.iter().map(constant))
    )
}

/// An expression that gives the column's value as an SQL constant.
fn constant(column: &Column) -> String {
    let name = identifier(column.name);
    let hex = |prefix: &str| format!("CONCAT('{prefix}X''', HEX({name}), '''')");
    let value = match (column.data_type, column.charset) {
        ("json", _) => format!("CONCAT('_utf8mb4 X''', HEX(CONVERT({name} USING utf8mb4)), '''')"),
        ("float", _) => format!("CONCAT(CAST({name} AS DOUBLE))"),
        ("bit", _) => format!("CONCAT({name} + 0)"),
        (
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "double" | "year",
            _,
        ) => {
            format!("CONCAT({name})")
        }
        ("date" | "time" | "datetime" | "timestamp" | "uuid" | "inet4" | "inet6", _) => {
            format!("CONCAT('''', {name}, '''')")
        }
        (_, "") => hex(""),
        (_, charset) => hex(&format!("_{charset} ")),
    };
    format!("IFNULL({value}, 'NULL')")
}
