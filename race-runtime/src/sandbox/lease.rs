//! One database, leased by a lock on the server and made clean for each run.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use super::build::{Builder, Prepare};
use super::database::Database;
use super::label::Label;
use super::recipe::Recipe;
use super::sweep::sweep;
use crate::engine::{Access, Found, Link, Reset, Resetter, ServerInfo, horizon, pack, unpack};
use crate::error::Result;
use crate::harness::unix_time;
use crate::server::Server;

/// How many seconds old the label on the server may be. Writing it is a cost, and a stale one is safe.
const MAX_LABEL_AGE: u64 = 10;

pub(super) struct Lease {
    pub server: Arc<Server>,
    pub key: String,
    /// Before `control`, so that its links close before the lock goes.
    open: Option<Open>,
    /// The lease, and its slot among the server's connections, last as long as this link.
    pub control: Link,
    server_info: ServerInfo,
    name: String,
    /// When it last asked whether a test waits to be alone.
    pub asked_at: Option<Instant>,
}

struct Open {
    database: Arc<Database>,
    resetter: Box<dyn Resetter>,
    snapshot: String,
    label: Label,
    /// The label must be written before the next run.
    is_label_due: bool,
}

impl Lease {
    /// Takes the first database for `key` that nobody holds.
    pub fn claim(server: &Arc<Server>, mut control: Link, server_info: ServerInfo, key: &str) -> Result<Self> {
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
            let mut lease = Self {
                server: server.clone(),
                key: key.into(),
                open: None,
                control,
                server_info,
                name,
                asked_at: Some(Instant::now()),
            };
            if !label.is_expired() {
                let snapshot = dialect.load_snapshot(&mut lease.control, &label.snapshot_database)?;
                lease.open = match lease.open_database(label, snapshot, false) {
                    Err(error) if error.is_full() => return Err(error),
                    // Whatever else is wrong with a database that was found, a rebuild cures.
                    open => open.ok().flatten(),
                };
            }
            return Ok(lease);
        }
        unreachable!("there is always another name")
    }

    fn open_database(&self, label: Label, snapshot: String, is_new: bool) -> Result<Option<Open>> {
        if !snapshot.starts_with(&label.id) {
            return Ok(None);
        }
        Open::new(Database::open(&self.server, &self.server_info, &self.name)?, label, snapshot, is_new).map(Some)
    }

    /// The sockets and the note with which another process can go on with this lease, if it can.
    pub fn pack(&self, max_links: usize) -> Option<(Vec<OwnedFd>, String)> {
        let Open { database, resetter, snapshot, label, .. } = self.open.as_ref()?;
        let links = [self.control.pack()].into_iter().chain(database.pack()?).take(max_links);
        let (sockets, links): (Vec<_>, Vec<_>) = links.collect::<Option<_>>()?;
        let label = Label { baseline: resetter.baseline(), ..label.clone() }.to_string();
        Some((sockets, pack([&self.name, &self.server_info.pack(), &label, snapshot].into_iter().chain(&links))))
    }

    pub fn unpack(server: &Arc<Server>, key: &str, sockets: Vec<OwnedFd>, note: &str) -> Option<Self> {
        let mut fields = unpack(note);
        let (name, server_info) = (fields.next()?, ServerInfo::unpack(fields.next()?)?);
        let (label, snapshot) = (Label::parse(fields.next()?), fields.next()?.into());
        let mut links = sockets.into_iter().zip(fields);
        let control =
            links.next().and_then(|(socket, packed)| Link::unpack(server.dialect, &server.address, socket, packed))?;
        let open = Open::new(Database::unpack(server, &server_info, name, links)?, label, snapshot, false).ok()?;
        let open = Some(Open { is_label_due: false, ..open });
        Some(Self {
            server: server.clone(),
            key: key.into(),
            open,
            control,
            server_info,
            name: name.into(),
            asked_at: None,
        })
    }

    pub fn database(&self) -> Option<&Arc<Database>> {
        self.open.as_ref().map(|open| &open.database)
    }

    pub fn access(&self) -> Access {
        self.server_info.access
    }

    /// Whether the schema's own code reads which transactions are open on the server.
    pub fn reads_horizon(&self) -> bool {
        self.open.as_ref().is_some_and(|open| horizon::is_marked(&open.snapshot[open.label.id.len()..]))
    }

    /// Makes the database clean, and says why if that took a rebuild.
    pub fn clean(&mut self, recipe: &Recipe, prepare: Prepare) -> Result<Option<String>> {
        let rebuild_reason = match self.open.as_mut().map(Open::reset) {
            None => Some("there was no usable one".into()),
            Some(Ok(rebuild_reason)) => rebuild_reason,
            Some(Err(error)) => Some(format!("its reset failed: {}", error.cause)),
        };
        if rebuild_reason.is_some() {
            self.open = None;
            let mut builder =
                Builder { server: &self.server, server_info: &self.server_info, control: &mut self.control, prepare };
            let (label, snapshot) = builder.sandbox(&self.name, recipe)?;
            self.open = self.open_database(label, snapshot, true)?;
        }
        let open = self.open.as_mut().expect("a new database has its own snapshot");
        if std::mem::take(&mut open.is_label_due) || unix_time() > open.label.used_at + MAX_LABEL_AGE {
            (open.label.used_at, open.label.baseline) = (unix_time(), open.resetter.baseline());
            self.server.dialect.label(&mut self.control, &self.name, &open.label.to_string())?;
        }
        if rebuild_reason.is_some() {
            sweep(&self.server, &mut self.control, &self.name)?;
        }
        Ok(rebuild_reason)
    }

    /// Reads the rules that the proxy holds statements to. Says whether this schema shares lock names with others.
    pub fn read_rules(&mut self) -> Result<bool> {
        let Some(open) = &self.open else { return Ok(false) };
        open.database.set_rules(open.resetter.effects()).map(|()| open.resetter.effects().uses_global_lock_names)
    }

    /// Leaves the database as it is, for somebody to look at, and says how to open it.
    pub fn abandon(mut self) -> Result<String> {
        self.server.dialect.label(&mut self.control, &self.name, &Label::kept().to_string())?;
        self.server.keep_running();
        Ok(self.server.dialect.shell(&self.server.address, &self.name))
    }
}

impl Open {
    fn new(database: Arc<Database>, label: Label, snapshot: String, is_new: bool) -> Result<Self> {
        let baseline = (!is_new).then_some(label.baseline.as_str());
        let tables = horizon::unmarked(&snapshot[label.id.len()..]);
        let resetter = database.dialect().resetter(&mut database.own(), tables, baseline)?;
        Ok(Self { database, resetter, snapshot, label, is_label_due: true })
    }

    /// Gives the reason if only a rebuild will do.
    fn reset(&mut self) -> Result<Option<String>> {
        if self.label.is_expired() {
            return Ok(Some("it was an hour old".into()));
        }
        if self.database.is_tainted() {
            return Ok(Some("a statement may have changed its schema".into()));
        }
        for _ in 0..2 {
            let links = self.database.links();
            let reset = self.resetter.reset(&mut self.database.own(), links.len())?;
            match reset {
                Reset::Done { rebased } => {
                    self.is_label_due |= rebased;
                    return Ok(None);
                }
                Reset::NeedsRebuild(why) => return Ok(Some(why)),
                Reset::OtherClients => self.database.evict(|id| !links.contains(&id))?,
            }
        }
        Ok(Some("something keeps connecting to it".into()))
    }
}
