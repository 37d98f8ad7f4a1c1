//! What a freshly built MySQL database holds: all that a reset needs, as one text.

use super::identifier;
use crate::engine::pack::{list, numbers, pack, unpack};
use crate::engine::{Row, SchemaEffects};

/// Stands for the statements of a table that cannot be reloaded.
const NO_RESTORE: &str = "-";

pub(super) struct Table {
    pub name: String,
    /// The tables that its deletes and updates cascade to, by index.
    pub children: Vec<usize>,
    /// The statements that put its rows back after a TRUNCATE, if any can.
    pub restore: Option<String>,
    /// Empty if the table is.
    pub checksum: String,
    /// Its AUTO_INCREMENT, or 0.
    pub next_id: u64,
    /// The server's counter tells every write to it, which is so for InnoDB alone.
    pub is_counted: bool,
    /// A query that gives true if its rows are still the seeds. Empty where that would not prove it
    /// untouched: a value that is changed and changed back leaves a deleted entry in a secondary
    /// index, which others can lock.
    pub is_untouched: String,
}

impl Table {
    pub fn is_seeded(&self) -> bool {
        !self.checksum.is_empty()
    }

    fn pack(&self) -> String {
        let restore = self.restore.as_deref().unwrap_or(NO_RESTORE);
        pack([
            &self.name,
            &list(&self.children),
            restore,
            &self.checksum,
            &self.is_counted.to_string(),
            &self.is_untouched,
            &self.next_id.to_string(),
        ])
    }

    fn unpack(packed: &str) -> Option<Self> {
        let mut fields = unpack(packed);
        Some(Self {
            name: fields.next()?.into(),
            children: numbers(fields.next()?)
                .map(|index| index as usize)
                .collect(),
            restore: match fields.next()? {
                NO_RESTORE => None,
                restore => Some(restore.into()),
            },
            checksum: fields.next()?.into(),
            is_counted: fields.next()?.parse().ok()?,
            is_untouched: fields.next()?.into(),
            next_id: fields.next()?.parse().ok()?,
        })
    }
}

pub(super) struct Snapshot {
    pub effects: SchemaEffects,
    /// It has what no reload puts back: an event, or on MariaDB a sequence or a history of rows.
    pub needs_rebuild: bool,
    pub tables: Vec<Table>,
    /// For `Contents::parse`. Empty unless resets are checked.
    pub contents: String,
}

impl Snapshot {
    pub fn pack(&self) -> String {
        let mut packed = pack([
            &self.effects.pack(),
            &self.needs_rebuild.to_string(),
            &self.contents,
        ]);
        packed += &pack(self.tables.iter().map(Table::pack));
        packed
    }

    pub fn unpack(packed: &str) -> Option<Self> {
        let mut fields = unpack(packed);
        Some(Self {
            effects: SchemaEffects::unpack(fields.next()?)?,
            needs_rebuild: fields.next()?.parse().ok()?,
            contents: fields.next()?.into(),
            tables: fields.map(Table::unpack).collect::<Option<_>>()?,
        })
    }
}

/// The statements for a table that has just been filled. The last gives its checksum.
///
/// InnoDB would compute its statistics a moment later. They choose the plan, and with it the rows
/// that are locked.
pub(super) fn analyze_and_checksum(table: &str) -> String {
    format!(
        "ANALYZE LOCAL TABLE {0}; CHECKSUM TABLE {0}",
        identifier(table)
    )
}

/// Reads the last row of [`analyze_and_checksum`].
pub(super) fn checksum(row: &Row) -> &str {
    let [_table, checksum] = row.columns();
    checksum
}
