//! One database, leased by a lock on the server and made clean for each run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::build::{Builder, Prepare};
use super::database::Database;
use super::label::Label;
use super::recipe::Recipe;
use super::sweep::sweep;
use crate::engine::{Found, Keeper, Link, Reset, Survey};
use crate::error::Result;
use crate::harness::unix_time;
use crate::server::Server;

/// How stale the label on the server may be. Writing it is a cost, and a stale one is safe.
const RELABEL: Duration = Duration::from_secs(10);

pub(super) struct Lease {
    pub server: Arc<Server>,
    pub key: String,
    /// Before `control`, so that its links close before the lock goes.
    open: Option<Open>,
    /// The lease, and its seat among the server's connections, last as long as this link.
    pub control: Link,
    survey: Survey,
    name: String,
}

struct Open {
    database: Arc<Database>,
    keeper: Box<dyn Keeper>,
    label: Label,
    labelled: Option<Instant>,
}

impl Lease {
    /// Takes the first database for `key` that nobody holds.
    pub fn claim(server: &Arc<Server>, mut control: Link, survey: Survey, key: &str) -> Result<Self> {
        let dialect = server.dialect;
        for n in 0.. {
            let name = format!("{}{key}_{n}", server.prefix);
            if !dialect.try_lock(&mut control, &name)? {
                continue;
            }
            let label = match dialect.find(&mut control, &name)? {
                Found::Nothing => Label::default(),
                Found::Ours(text) if !Label::parse(&text).is_kept() => Label::parse(&text),
                _ => {
                    dialect.unlock(&mut control, &name)?;
                    continue;
                }
            };
            let mut lease = Self { server: server.clone(), key: key.into(), open: None, control, survey, name };
            if !label.is_expired() {
                let snapshot = dialect.load_snapshot(&mut lease.control, &label.home)?;
                // Whatever is wrong with a database that was found, a rebuild cures.
                lease.open = lease.take_charge(label, &snapshot, false).ok().flatten();
            }
            return Ok(lease);
        }
        unreachable!("there is always another name")
    }

    fn take_charge(&self, label: Label, snapshot: &str, is_new: bool) -> Result<Option<Open>> {
        let Some(snapshot) = snapshot.strip_prefix(&label.id) else { return Ok(None) };
        let database = Database::open(&self.server, &self.survey, &self.name)?;
        let keeper = database.dialect().keeper(&mut database.own(), snapshot, (!is_new).then_some(&label.baseline))?;
        Ok(Some(Open { database, keeper, label, labelled: None }))
    }

    pub fn database(&self) -> Option<&Arc<Database>> {
        self.open.as_ref().map(|open| &open.database)
    }

    /// Makes the database clean, and says why if that took a rebuild.
    pub fn clean(&mut self, recipe: &Recipe, prepare: Prepare) -> Result<Option<String>> {
        let doubt = match self.open.as_mut().map(Open::reset) {
            None => Some("there was no usable one".into()),
            Some(Ok(doubt)) => doubt,
            Some(Err(error)) => Some(format!("its reset failed: {}", error.cause)),
        };
        if doubt.is_some() {
            self.open = None;
            let mut builder =
                Builder { server: &self.server, survey: &self.survey, control: &mut self.control, prepare };
            let (label, snapshot) = builder.sandbox(&self.name, recipe)?;
            self.open = self.take_charge(label, &snapshot, true)?;
        }
        let open = self.open.as_mut().expect("a new database has its own snapshot");
        if open.labelled.is_none_or(|then| then.elapsed() > RELABEL) {
            (open.label.used, open.label.baseline, open.labelled) =
                (unix_time(), open.keeper.baseline(), Some(Instant::now()));
            self.server.dialect.label(&mut self.control, &self.name, &open.label.to_string())?;
        }
        if doubt.is_some() {
            sweep(&mut self.control, &self.server.prefix, &self.name)?;
        }
        Ok(doubt)
    }

    /// Reads the rules that the tap holds statements to. Says whether this schema shares lock names with others.
    pub fn read_rules(&mut self) -> Result<bool> {
        let Some(open) = &self.open else { return Ok(false) };
        open.database.set_rules(open.keeper.habits()).map(|()| open.keeper.habits().shares_names)
    }

    /// Leaves the database as it is, for somebody to look at, and says how to open it.
    pub fn abandon(mut self) -> Result<String> {
        self.server.dialect.label(&mut self.control, &self.name, &Label::kept().to_string())?;
        self.server.linger();
        Ok(self.server.dialect.shell(&self.server.address, &self.name))
    }
}

impl Open {
    /// Gives the reason if only a rebuild will do.
    fn reset(&mut self) -> Result<Option<String>> {
        if self.label.is_expired() {
            return Ok(Some("it was an hour old".into()));
        }
        if self.database.is_spoiled() {
            return Ok(Some("a statement may have changed its schema".into()));
        }
        for _ in 0..2 {
            let links = self.database.links();
            let reset = self.keeper.reset(&mut self.database.own(), links.len())?;
            match reset {
                Reset::Done { rebased } => {
                    self.labelled = self.labelled.filter(|_| !rebased);
                    return Ok(None);
                }
                Reset::Doubt(why) => return Ok(Some(why)),
                Reset::Crowded => self.database.evict(|id| !links.contains(&id))?,
            }
        }
        Ok(Some("something keeps connecting to it".into()))
    }
}
