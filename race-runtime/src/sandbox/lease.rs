//! One database, leased by a lock on the server and made clean for each run.
//!
//! The lock has the database's name, and lives on the lease's *control link*. So a lease ends with
//! its process, however that dies, and holds across machines.
//!
//! | state | `open` | next |
//! |---|---|---|
//! | claimed: the database is missing or unusable | `None` | `clean` builds it |
//! | open: it may have a run's writes | `Some` | `clean` resets it, or builds it anew |
//!
//! Between tests a lease is idle (see `idle`), and may be packed for another process. It ends when
//! it is dropped or abandoned.
//!
//! Invariants:
//!
//! - Only the holder of the lock resets the database, labels it or drops it. The database's links
//!   close before the control link does.
//! - The snapshot starts with the id in the label, so the two come from the same build.
//! - A database gets its label last and loses it first, so one that is half built or half dropped
//!   is never used.
//! - The baseline in the label may be stale, which only makes the next holder reset more.
//! - Only a lease that shares the server is passed on.

use std::sync::Arc;
use std::time::Instant;

use super::build::{Builder, Built, Prepare};
use super::database::Database;
use super::label::Label;
use super::recipe::Recipe;
use super::sweep::sweep;
use crate::engine::{Access, Found, Link, PackedLink, Reset, Resetter, ServerInfo, pack, unpack};
use crate::error::Result;
use crate::harness::unix_time;
use crate::server::Server;
use crate::sys::handoff::{Handoff, MAX_SOCKETS};

/// The control link, and the database's own.
pub(super) const HARNESS_LINKS: usize = 2;

/// How many seconds old the label on the server may be. Writing it is a cost, and a stale one is
/// safe.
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

/// Where an open database comes from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// This lease has just built it, so nothing has been written to it.
    Built,
    /// It was on the server, with the baseline in its label.
    Found,
    /// Another process has passed it on, with its latest baseline.
    Inherited,
}

impl Lease {
    /// Takes the first database for `key` that nobody holds.
    pub fn claim(
        server: &Arc<Server>,
        mut control: Link,
        server_info: ServerInfo,
        key: &str,
    ) -> Result<Self> {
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
                let snapshot =
                    dialect.load_snapshot(&mut lease.control, &label.snapshot_database)?;
                lease.open = match lease.open_database(Built { label, snapshot }, Origin::Found) {
                    Err(error) if error.is_full() => return Err(error),
                    // Whatever else is wrong with a database that was found, a rebuild cures.
                    open => open.ok().flatten(),
                };
            }
            return Ok(lease);
        }
        unreachable!("there is always another name")
    }

    /// Gives `None` if the snapshot is from another build than the label.
    fn open_database(&self, built: Built, origin: Origin) -> Result<Option<Open>> {
        if !built.snapshot.starts_with(&built.label.id) {
            return Ok(None);
        }
        let database = Database::open(&self.server, &self.server_info, &self.name)?;
        Open::new(database, built, origin).map(Some)
    }

    /// The sockets and the note with which another process can go on with this lease, if it can.
    pub fn pack(&self) -> Option<Handoff> {
        assert!(
            self.access() == Access::Shared,
            "a lease that has the server to itself is not passed on"
        );
        let open = self.open.as_ref()?;
        let mut links = vec![self.control.pack()?];
        links.extend(open.database.pack(MAX_SOCKETS - HARNESS_LINKS)?);
        let label = Label {
            baseline: open.resetter.baseline(),
            ..open.label.clone()
        };
        let mut note = pack([
            &self.name,
            &self.server_info.pack(),
            &label.to_string(),
            &open.snapshot,
        ]);
        note += &pack(links.iter().map(|link| &link.state));
        let sockets = links.into_iter().map(|link| link.socket).collect();
        Some(Handoff { sockets, note })
    }

    pub fn unpack(server: &Arc<Server>, key: &str, handoff: Handoff) -> Option<Self> {
        let mut fields = unpack(&handoff.note);
        let name = fields.next()?;
        let server_info = ServerInfo::unpack(fields.next()?)?;
        let label = Label::parse(fields.next()?);
        let snapshot = fields.next()?.into();
        let sockets = handoff.sockets.into_iter();
        let mut links = sockets.zip(fields).map(|(socket, state)| PackedLink {
            socket,
            state: state.into(),
        });
        let control = Link::unpack(server.dialect, &server.address, links.next()?)?;
        let database = Database::unpack(server, &server_info, name, links)?;
        let open = Some(Open::new(database, Built { label, snapshot }, Origin::Inherited).ok()?);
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
        self.open
            .as_ref()
            .is_some_and(|open| open.resetter.effects().reads_horizon)
    }

    /// Tells this build of the database from any other. Its copies have the same rows.
    pub fn build_id(&self) -> &str {
        &self.open.as_ref().expect("a clean lease is open").label.id
    }

    /// What the latest run may have written. `None` is anything.
    pub fn written(&mut self) -> Result<Option<Vec<String>>> {
        let open = self.open.as_mut().expect("a lease is open during a run");
        if open.database.is_tainted() {
            return Ok(None);
        }
        open.resetter.written(&mut open.database.own())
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
            let mut builder = Builder {
                server: &self.server,
                server_info: &self.server_info,
                control: &mut self.control,
                prepare,
            };
            let built = builder.sandbox(&self.name, recipe)?;
            self.open = self.open_database(built, Origin::Built)?;
        }
        let open = self
            .open
            .as_mut()
            .expect("a new database has its own snapshot");
        if std::mem::take(&mut open.is_label_due)
            || unix_time() > open.label.used_at + MAX_LABEL_AGE
        {
            open.label.used_at = unix_time();
            open.label.baseline = open.resetter.baseline();
            self.server
                .dialect
                .label(&mut self.control, &self.name, &open.label.to_string())?;
        }
        if rebuild_reason.is_some() {
            sweep(&self.server, &mut self.control, &self.name)?;
        }
        Ok(rebuild_reason)
    }

    /// Reads the rules that the proxy holds statements to. Says whether this schema shares lock
    /// names with others.
    pub fn read_rules(&mut self) -> Result<bool> {
        let Some(open) = &self.open else {
            return Ok(false);
        };
        let effects = open.resetter.effects();
        open.database.set_rules(effects)?;
        Ok(effects.uses_global_lock_names)
    }

    /// Leaves the database as it is, for somebody to look at, and says how to open it.
    pub fn abandon(mut self) -> Result<String> {
        self.server
            .dialect
            .label(&mut self.control, &self.name, &Label::kept().to_string())?;
        self.server.keep_running();
        Ok(self.server.dialect.shell(&self.server.address, &self.name))
    }
}

impl Open {
    fn new(database: Arc<Database>, built: Built, origin: Origin) -> Result<Self> {
        let Built { label, snapshot } = built;
        let packed = snapshot
            .strip_prefix(&label.id)
            .expect("a snapshot starts with its label's id");
        let mut fields = unpack(packed);
        let tables = fields.next().unwrap_or_default();
        if let Some(notes) = fields.next() {
            database.set_clock_notes(notes);
        }
        drop(fields);
        let baseline = match origin {
            Origin::Built => None,
            Origin::Found | Origin::Inherited => Some(label.baseline.as_str()),
        };
        let resetter = database
            .dialect()
            .resetter(&mut database.own(), tables, baseline)?;
        Ok(Self {
            database,
            resetter,
            snapshot,
            label,
            is_label_due: origin != Origin::Inherited,
        })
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
