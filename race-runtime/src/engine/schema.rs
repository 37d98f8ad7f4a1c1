//! What is known about a test's schema, and about the statements that have been read against it.
//!
//! Each run sends much the same statements, so each is read once. What is remembered never changes
//! an answer, and is forgotten when there is too much of it.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use foldhash::fast::FixedState;

use super::catalog::{Access, Catalog, Execution, Opaque};
use super::{Dialect, Level, Link, Meaning, Routines, StepKind, Understand};
use crate::error::Result;
use crate::harness::lock;

const MAX_TEXTS: usize = 2000;
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_ACCESSES: usize = 32;

type Memo<K, V> = Mutex<HashMap<K, V, FixedState>>;

pub(crate) struct Schema {
    reader: &'static dyn Understand,
    routines: Routines,
    catalog: Catalog,
    /// It reaches tables that locks do not show.
    pub hides_footprints: bool,
    texts: Memo<Arc<str>, Arc<Text>>,
}

/// What follows from a statement's text.
pub(crate) struct Text {
    pub meaning: Meaning,
    /// The tables in which it may lock rows, if it may write. `None` is any.
    pub locked_tables: Option<Arc<BTreeSet<u64>>>,
    kind_outside_transaction: StepKind,
    kind_in_transaction: StepKind,
    accesses: Memo<Circumstances, Result<Arc<Access>, Opaque>>,
}

/// All of an execution, but for its text, that its access depends on.
#[derive(PartialEq, Eq, Hash)]
struct Circumstances {
    params: Vec<u8>,
    /// `None` while it is blocked, and the inner `None` if it has failed.
    count: Option<Option<u64>>,
    was_woken: bool,
    level: Level,
    is_in_transaction: bool,
}

fn remember<K: Eq + Hash, V: Clone>(
    memo: &Memo<K, V>,
    most: usize,
    key: K,
    find: impl Fn() -> V,
) -> V {
    let mut memo = lock(memo);
    if memo.len() > most {
        memo.clear();
    }
    memo.entry(key).or_insert_with(find).clone()
}

impl Text {
    pub fn kind(&self, is_in_transaction: bool) -> StepKind {
        if is_in_transaction {
            self.kind_in_transaction
        } else {
            self.kind_outside_transaction
        }
    }
}

/// Two that were read apart may differ.
impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Schema {
    pub fn read(
        dialect: &'static dyn Dialect,
        link: &mut Link,
        hides_footprints: bool,
    ) -> Result<Self> {
        Ok(Self {
            routines: dialect.routines(link)?,
            catalog: dialect.catalog(link)?,
            hides_footprints,
            ..Self::empty(dialect)
        })
    }

    pub fn empty(reader: &'static dyn Understand) -> Self {
        Self {
            reader,
            routines: Routines::default(),
            catalog: Catalog::default(),
            hides_footprints: false,
            texts: Memo::default(),
        }
    }

    /// What its routines may raise the level to.
    pub fn level(&self) -> Level {
        self.catalog.level
    }

    pub fn text(&self, sql: &Arc<str>) -> Arc<Text> {
        if sql.len() > MAX_TEXT_BYTES {
            return self.read_text(sql);
        }
        remember(&self.texts, MAX_TEXTS, sql.clone(), || self.read_text(sql))
    }

    fn read_text(&self, sql: &str) -> Arc<Text> {
        let meaning = self.reader.meaning(sql, &self.routines);
        let writer = Some(self.reader).filter(|_| meaning.verb.may_write());
        let locked_tables = writer.and_then(|reader| reader.locked_tables(sql, &self.catalog));
        Arc::new(Text {
            meaning,
            locked_tables: locked_tables.map(Arc::new),
            kind_outside_transaction: self.reader.classify(sql, false),
            kind_in_transaction: self.reader.classify(sql, true),
            accesses: Memo::default(),
        })
    }

    /// For a [`StepKind::Query`] with this text.
    pub fn access(&self, text: &Text, execution: &Execution) -> Result<Arc<Access>, Opaque> {
        let circumstances = Circumstances {
            params: execution.params.bytes.clone(),
            count: execution
                .reply
                .map(|_| execution.count().map(|count| count.min(1))),
            was_woken: execution.was_woken,
            level: execution.level,
            is_in_transaction: execution.is_in_transaction,
        };
        remember(&text.accesses, MAX_ACCESSES, circumstances, || {
            self.reader.access(execution, &self.catalog).map(Arc::new)
        })
    }
}
