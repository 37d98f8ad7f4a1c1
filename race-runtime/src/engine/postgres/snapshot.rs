//! What a freshly built PostgreSQL database holds: all that a reset needs, as one text.

use super::rights::Rights;
use crate::engine::SchemaEffects;
use crate::engine::pack::{numbers, pack, unpack};

pub(super) const PAGE: u64 = 8192;

/// The width of a number in the index.
const DIGITS: usize = 10;

/// The letters in a relation's flags.
pub(super) mod flag {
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
    /// Letters from [`flag`].
    pub flags: &'a str,
    /// The tables whose foreign keys point here.
    pub children: &'a str,
    /// The statement that puts back its rows, if it has any, or a sequence's value.
    pub restore: &'a str,
    /// A condition that holds if the reload gave the same values, order and statistics. Empty if it
    /// cannot fail to.
    pub check: &'a str,
    /// A condition that holds if VACUUM has left nothing of the table, its indexes and its long
    /// values.
    pub is_emptied: &'a str,
    /// The statements that put back its own and its indexes' entries in `pg_class`.
    pub restore_statistics: &'a str,
}

impl Relation<'_> {
    pub fn pack(&self) -> String {
        pack([
            self.name,
            self.flags,
            self.children,
            self.restore,
            self.check,
            self.is_emptied,
            self.restore_statistics,
        ])
    }

    pub fn is_sequence(&self) -> bool {
        self.flags.contains(flag::SEQUENCE)
    }

    pub fn is_large(&self) -> bool {
        self.flags.contains(flag::LARGE)
    }

    /// TRUNCATE loses them. Most come from building an index on the seed rows, so REINDEX brings
    /// them back.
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
        self.flags.contains(if rights == Rights::Owner {
            flag::REACTS_TO_OWNER
        } else {
            flag::REACTS_TO_REPLICA
        })
    }

    pub fn children(&self) -> impl Iterator<Item = u64> + use<'_> {
        numbers(self.children)
    }
}

pub(super) struct Snapshot {
    pub effects: SchemaEffects,
    /// Each relation's oid and where it starts, in order. Every process reads a snapshot, but few
    /// of its relations.
    index: String,
    relations: String,
    /// For `Contents::parse`. Empty unless resets are checked.
    pub contents: String,
}

impl Snapshot {
    /// `relations` are oids in rising order, each with the text from [`Relation::pack`].
    pub fn new<'a>(
        effects: SchemaEffects,
        relations: impl Iterator<Item = (u64, &'a str)>,
        contents: String,
    ) -> Self {
        let mut index = String::new();
        let mut all = String::new();
        for (oid, packed) in relations {
            index += &format!("{oid:0DIGITS$}{:0DIGITS$}", all.len());
            all += packed;
        }
        Self {
            effects,
            index,
            relations: all,
            contents,
        }
    }

    pub fn pack(&self) -> String {
        pack([
            &self.effects.pack(),
            &self.index,
            &self.relations,
            &self.contents,
        ])
    }

    pub fn unpack(packed: &str) -> Option<Self> {
        let mut fields = unpack(packed);
        Some(Self {
            effects: SchemaEffects::unpack(fields.next()?)?,
            index: fields.next()?.into(),
            relations: fields.next()?.into(),
            contents: fields.next()?.into(),
        })
    }

    pub fn relation(&self, oid: u64) -> Option<Relation<'_>> {
        let wanted = format!("{oid:0DIGITS$}");
        let (entries, _) = self.index.as_bytes().as_chunks::<{ 2 * DIGITS }>();
        let entry = entries
            .binary_search_by(|entry| entry[..DIGITS].cmp(wanted.as_bytes()))
            .ok()?;
        let start = str::from_utf8(&entries[entry][DIGITS..])
            .ok()?
            .parse()
            .ok()?;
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
