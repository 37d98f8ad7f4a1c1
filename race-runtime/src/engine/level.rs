//! Isolation levels, as far as footprints depend on them.

/// The strictest isolation level that a transaction may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Level {
    #[default]
    ReadCommitted,
    /// Its reads see one snapshot.
    RepeatableRead,
    /// Serializable if it is begun by a statement, and not in autocommit.
    SerializableBlocks,
    Serializable,
    /// It may read what is not committed.
    Other,
}

impl Level {
    /// What a statement or a setting may raise the level to.
    pub fn named_in(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        if !text.contains("isolation") {
            return Self::ReadCommitted;
        }
        // MariaDB's switch for checking writes against the snapshot.
        if text.contains("snapshot_isolation") {
            return Self::Other;
        }
        let is_for_one = |statement: &str| {
            let starts = ["begin ", "start transaction ", "set transaction "];
            !statement.contains("isolation")
                || starts.iter().any(|own| statement.trim().starts_with(own))
        };
        match Self::called(&text) {
            Self::Serializable if text.split(';').all(is_for_one) => Self::SerializableBlocks,
            level => level,
        }
    }

    /// A name that is not known may be any.
    pub(super) fn called(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        if text.contains("uncommitted") {
            Self::Other
        } else if text.contains("serializable") {
            Self::Serializable
        } else if text.contains("repeatable") {
            Self::RepeatableRead
        } else if text.contains("committed") {
            Self::ReadCommitted
        } else {
            Self::Other
        }
    }
}
