//! Which tables a statement reaches, by its text and the server's catalog.
//!
//! A plain statement reaches what it names, and what views, partitions, foreign keys and sequences
//! lead to from there. The catalog also tells where code could run: a trigger, a function, a
//! policy. A statement that gets near such a place is *opaque*, and only the server's locks can
//! tell what it did.
//!
//! Invariant: in any doubt a statement is opaque, or gets more tables than it has used.

pub(super) mod advisory;
mod keys;
mod simple;
pub(super) mod subject;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Level, Link, Verb, row};
use crate::error::{Error, Result};
use crate::search::{Target, Touched};
use crate::sql::Token;
use crate::timeline::{Params, Reply};
use keys::Keys;
use simple::{Form, Simple};

const CLOCKS: &[&str] = &[
    "now",
    "current_timestamp",
    "localtimestamp",
    "localtime",
    "current_time",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
    "sysdate",
    "utc_timestamp",
    "unix_timestamp",
    "uuidv7",
];

/// Why a statement's tables cannot be told.
pub(crate) type Opaque = &'static str;

#[derive(Default)]
struct Relation {
    /// As a footprint has it.
    table: u64,
    /// What a view reads, and the partitions, children and parents of a table.
    parts: Vec<u64>,
    /// The tables that its foreign keys refer to, and those whose keys refer to it.
    referenced: Vec<u64>,
    referring: Vec<u64>,
    sequences: Vec<u64>,
    hides_reads: bool,
    hides_writes: bool,
    keys: Keys,
}

/// Names are in lower case, and without their schemas.
#[derive(Default)]
pub(crate) struct Catalog {
    names: HashMap<String, Vec<u64>>,
    relations: BTreeMap<u64, Relation>,
    /// The functions that may do more than compute a value.
    functions: BTreeSet<String>,
    /// Code may run in any statement, as through an operator.
    is_opaque: bool,
    /// What its routines may raise the level to.
    pub level: Level,
    /// A write fails if its row has changed since the snapshot, which it takes before it waits.
    #[cfg(feature = "mysql")]
    pub(super) checks_snapshots: bool,
}

/// A statement that has run, or is blocked.
pub(crate) struct Execution<'a> {
    pub sql: &'a str,
    pub params: &'a Params,
    /// `None` while it is blocked.
    pub reply: Option<&'a Reply>,
    pub was_woken: bool,
    pub level: Level,
    pub is_in_transaction: bool,
}

/// Whether a statement takes its transaction's snapshot, if that has none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Snapshot {
    No,
    Maybe,
    Yes,
}

pub(crate) struct Access {
    pub touched: Touched,
    pub snapshot: Snapshot,
    pub queueing: Queueing,
}

/// How a statement stands in the queue of a lock.
#[derive(Clone, Copy)]
pub(crate) enum Queueing {
    /// It does nothing until it has this one exclusive lock, and then sees the latest commits.
    Sole(Target),
    /// It uses an advisory lock that several may hold.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    SharedAdvisory,
    Other,
}

/// What an engine has read from a statement.
pub(super) struct Reading<'t, 'a> {
    pub tokens: &'t [Token<'a>],
    pub params: &'t Params,
    pub verb: Verb,
    pub written: Vec<String>,
    /// It may lock the rows that it reads.
    pub locks_reads: bool,
    /// It may take shared locks on them.
    pub shares_reads: bool,
    pub advisory_lock: Option<Target>,
    /// If it names one row by its key, it touches no other.
    pub keeps_to_row: bool,
    /// That holds for any unique key, and not only for the primary one.
    pub trusts_any_key: bool,
}

/// How far a write goes beyond its own rows.
#[derive(Clone, Copy)]
struct Reach {
    /// It may change or remove keys.
    may_cascade: bool,
    uses_defaults: bool,
}

impl Queueing {
    /// That of a statement which has touched this, if its level lets it see the latest commits.
    pub(super) fn on_row(tokens: &[Token], touched: &Touched) -> Self {
        const NO_WAIT: &[&str] = &["SHARE", "NOWAIT", "SKIP", "INSERT"];
        let locks = BTreeSet::from_iter(touched.exclusive_locks());
        // Its reply then tells whether the table has only one.
        let takes_every_row = || Simple::parse(tokens).is_some_and(|own| own.takes_every_row());
        match Vec::from_iter(locks)[..] {
            _ if tokens.iter().any(|token| token.is_any(NO_WAIT)) => Self::Other,
            [lock] if lock.is_advisory() => Self::Other,
            [lock] if lock.row.is_some() || takes_every_row() => Self::Sole(lock),
            _ => Self::Other,
        }
    }
}

impl Execution<'_> {
    /// How many rows it has written, or else returned. `None` if it has not ended well.
    pub fn count(&self) -> Option<u64> {
        let reply = self.reply.filter(|reply| reply.error.is_none())?;
        reply.changed.or(reply.rows)
    }

    pub fn may_be_serializable(&self) -> bool {
        self.level >= Level::Serializable
            || self.level == Level::SerializableBlocks && self.is_in_transaction
    }
}

impl Catalog {
    /// Each row of `query` is one fact: its kind, the relation that it is about, and a value.
    pub(super) fn read(link: &mut Link, query: &str) -> Result<Self> {
        let mut catalog = Self::default();
        for fact in link.query(query)? {
            let [kind, id, value] = fact.columns();
            catalog.add(kind, row::number(id)?, value)?;
        }
        Ok(catalog)
    }

    fn add(&mut self, kind: &str, id: u64, value: &str) -> Result<()> {
        let relation = self.relations.entry(id).or_default();
        match kind {
            "name" => {
                relation.table = Target::named(value).table;
                self.names.entry(value.to_lowercase()).or_default().push(id);
            }
            "part" => relation.parts.push(row::number(value)?),
            "refers to" => {
                let other = row::number(value)?;
                relation.referenced.push(other);
                self.relations.entry(other).or_default().referring.push(id);
            }
            "sequence" => relation.sequences.push(row::number(value)?),
            "hides reads" => relation.hides_reads = true,
            "hides writes" => relation.hides_writes = true,
            "function" => drop(self.functions.insert(value.to_lowercase())),
            "opaque" => self.is_opaque = true,
            "level" => self.level = self.level.max(Level::named_in(value)),
            _ if relation.keys.add(kind, value)? => {}
            _ => return Err(Error::protocol("the catalog has a fact of no known kind")),
        }
        Ok(())
    }

    #[cfg(feature = "postgres")]
    pub(super) fn make_opaque(&mut self) {
        self.is_opaque = true;
    }

    /// The relations with these names, in any schema, and all their parts.
    fn named<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> BTreeSet<u64> {
        let of_name = |name: &str| self.names.get(&name.to_lowercase());
        self.with_parts(names.into_iter().filter_map(of_name).flatten())
    }

    fn with_parts<'i>(&self, ids: impl IntoIterator<Item = &'i u64>) -> BTreeSet<u64> {
        let mut todo: Vec<u64> = ids.into_iter().copied().collect();
        let mut all = BTreeSet::new();
        while let Some(id) = todo.pop() {
            if all.insert(id) {
                todo.extend(
                    self.relations
                        .get(&id)
                        .into_iter()
                        .flat_map(|own| &own.parts),
                );
            }
        }
        all
    }

    fn relation(&self, id: u64) -> Result<&Relation, Opaque> {
        let known = self.relations.get(&id);
        known.ok_or("it reaches a table outside the schema")
    }

    pub(super) fn touched(&self, reading: &Reading) -> Result<Touched, Opaque> {
        let tokens = reading.tokens;
        let names = || tokens.iter().filter_map(Token::name);
        if self.is_opaque {
            return Err("the schema has code that any statement may run");
        }
        // In PostgreSQL, `row.f` calls the function `f` too.
        let is_call = |pair: &[Token]| {
            let name = match pair {
                [name, bracket] if bracket.is("(") => name.name(),
                [dot, name] if dot.is(".") => name.name(),
                _ => None,
            };
            name.is_some_and(|name| self.functions.contains(&name.to_lowercase()))
        };
        if tokens.windows(2).any(is_call) {
            return Err("it calls a function that may do anything");
        }
        let simple = Simple::parse(tokens);
        let read = match &simple {
            Some(simple) => self.named([simple.table]),
            None => self.named(names()),
        };
        if read.is_empty() && tokens.iter().any(|token| token.is_any(&["FROM", "INTO"])) {
            return Err("it names no table of the schema");
        }
        for id in &read {
            if self.relation(*id)?.hides_reads {
                return Err("it reads through a policy, a function or another storage engine");
            }
        }
        let targets = self.named(reading.written.iter().map(String::as_str));
        if targets.is_empty() && reading.verb.may_write() && !reading.written.is_empty() {
            return Err("it names no table of the schema");
        }
        // The times that it writes show in which order rows were written.
        let stamps_time = !targets.is_empty() && tokens.iter().any(|token| token.is_any(CLOCKS));
        let row = match (&simple, Vec::from_iter(&read).as_slice()) {
            (Some(simple), [table]) if reading.keeps_to_row && !stamps_time => {
                let keys = &self.relation(**table)?.keys;
                keys.row(simple, reading.params, reading.trusts_any_key)
            }
            _ => None,
        };
        let own = |id: &u64| Target {
            row,
            ..self.target(*id)
        };
        let mut touched = Touched {
            read: read.iter().map(own).collect(),
            ..Touched::default()
        };
        if reading.locks_reads {
            touched.locked.extend(read.iter().map(own));
        } else if reading.shares_reads {
            touched.shared.extend(read.iter().map(own));
        }
        touched.locked.extend(reading.advisory_lock);
        touched.written.extend(targets.iter().map(own));
        let form = simple.map(|simple| simple.form);
        let reach = Reach {
            may_cascade: row.is_none() && form != Some(Form::Insert),
            uses_defaults: row.is_none()
                || form != Some(Form::Update)
                || tokens.iter().any(|token| token.is("DEFAULT")),
        };
        self.follow_keys(targets, reach, &mut touched)?;
        Ok(touched)
    }

    fn target(&self, id: u64) -> Target {
        Target::whole(self.relations.get(&id).map_or(id, |own| own.table))
    }

    /// Adds what a write to `targets` reaches.
    fn follow_keys(
        &self,
        mut targets: BTreeSet<u64>,
        reach: Reach,
        touched: &mut Touched,
    ) -> Result<(), Opaque> {
        let mut done = BTreeSet::new();
        while let Some(id) = targets.pop_first() {
            if !done.insert(id) {
                continue;
            }
            let relation = self.relation(id)?;
            if relation.hides_writes || relation.hides_reads {
                return Err("it writes a table with a trigger, a rule or a function of its own");
            }
            let whole = |id: &u64| self.target(*id);
            let checked = self.with_parts(&relation.referenced);
            touched.shared.extend(checked.iter().map(whole));
            if reach.uses_defaults {
                touched.locked.extend(relation.sequences.iter().map(whole));
            }
            if reach.may_cascade {
                let referring = self.with_parts(&relation.referring);
                touched.written.extend(referring.iter().map(whole));
                targets.extend(referring);
            }
        }
        Ok(())
    }
}
