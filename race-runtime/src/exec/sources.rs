//! Finding the calls through which each statement is sent.
//!
//! A driver writes a statement, and then waits for its answer. For that it copies the task's waker,
//! from a frame that has the application's `.await` above it. So a connection that has new bytes at
//! that moment has got them from there.
//!
//! A task that the application spawned has tokio's waker and not ours. If it uses sqlx, the end of
//! each statement is logged, from the same frames.

mod log;

use std::backtrace::Backtrace;
use std::cell::RefCell;
use std::sync::Arc;

use crate::core::{Connection, Event, Origin};
use crate::hub::Hub;
use crate::ids::{ActorId, ConnId};
use crate::proxy::Proxy;
use crate::sys::waker;
use crate::timeline::Source;

/// A long run gets sources for its start.
const MAX_BACKTRACES: usize = 20_000;

struct Finder {
    hub: Arc<Hub>,
    proxy: Arc<Proxy>,
    /// The connections with unread bytes that are accounted for.
    known: Vec<ConnId>,
    /// Where the task that was polled last in this turn waits, other than on a connection.
    waits: Vec<Arc<Backtrace>>,
    backtraces: usize,
}

thread_local! {
    static FINDER: RefCell<Option<Finder>> = const { RefCell::new(None) };
}

/// Sources are found on this thread until it is dropped.
pub(crate) struct Finding {
    _log: Option<tracing::dispatcher::DefaultGuard>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sourcing {
    /// The run counts, so nothing that the test can notice is changed, such as where its log goes.
    InEarnest,
    InRepeat,
}

impl Finding {
    pub fn start(hub: &Arc<Hub>, proxy: &Arc<Proxy>, how: Sourcing) -> Self {
        FINDER.set(Some(Finder {
            hub: hub.clone(),
            proxy: proxy.clone(),
            known: Vec::new(),
            waits: Vec::new(),
            backtraces: 0,
        }));
        waker::on_copy(Some(|| with_finder(Finder::on_wait)));
        let on_end = |sql| with_finder(|finder| finder.on_log(sql));
        // A statement that another thread has read already can get no source.
        proxy.stand_by_only_if_asleep();
        let log = (how == Sourcing::InRepeat)
            .then(|| tracing::subscriber::set_default(log::Statements(on_end)));
        Self { _log: log }
    }
}

impl Drop for Finding {
    fn drop(&mut self) {
        waker::on_copy(None);
        FINDER.take();
    }
}

fn with_finder(work: impl FnOnce(&mut Finder)) {
    FINDER.with_borrow_mut(|finder| {
        let Some(finder) = finder else { return };
        // A backtrace may wait long for a lock that all tests share.
        let proxy = finder.proxy.clone();
        let _back = proxy.look_in();
        work(finder);
    });
}

pub(super) fn begin_turn() {
    with_finder(|finder| {
        finder.known = finder.proxy.clients().with_unread_input(|_| true);
        finder.waits.clear();
    });
}

/// Accounts for what helpers have written. Called before each poll, and after the turn.
pub(super) fn catch_up() {
    with_finder(|finder| {
        let written = finder.newly_written();
        let waits = std::mem::take(&mut finder.waits);
        let source = (written.len() == 1).then_some(Source::Waits(waits));
        finder.tell(&written, source);
    });
}

impl Finder {
    fn newly_written(&mut self) -> Vec<ConnId> {
        let actor = self.hub.current().map(|current| current.tag.actor);
        // Another actor's client may be on a thread of its own.
        let may_be_own = |conn: &Connection| {
            conn.origin() == Origin::Pool
                || [actor, Some(ActorId::NOBODY)].contains(&Some(conn.home()))
        };
        let mut written = self.proxy.clients().with_unread_input(may_be_own);
        written.retain(|conn| !self.known.contains(conn));
        self.known.extend(&written);
        written
    }

    fn tell(&self, written: &[ConnId], source: Option<Source>) {
        let mut run = self.hub.run();
        for &conn in written {
            if run.connections().get(conn).is_some() {
                let source = source.clone();
                run.handle(Event::Sourced { conn, source });
            }
        }
    }

    fn backtrace(&mut self) -> Option<Arc<Backtrace>> {
        self.backtraces += 1;
        (self.backtraces <= MAX_BACKTRACES).then(|| Arc::new(Backtrace::force_capture()))
    }

    fn on_wait(&mut self) {
        if self.hub.current().is_none_or(|own| own.task.is_none()) {
            return;
        }
        let written = self.newly_written();
        if !written.is_empty() {
            let source = self.backtrace().map(Source::Sender);
            return self.tell(&written, source);
        }
        let is_by_url = |conn: &Connection| conn.origin() == Origin::Url;
        if self.hub.run().connections().all().any(is_by_url) {
            let backtrace = self.backtrace();
            self.waits.extend(backtrace);
        }
    }

    fn on_log(&mut self, sql: String) {
        let is_helper = self.hub.current().is_some_and(|own| own.task.is_none());
        let Some(backtrace) = is_helper.then(|| self.backtrace()).flatten() else {
            return;
        };
        let mut run = self.hub.run();
        let actor = self.hub.calling_actor(&run);
        let source = Source::Sender(backtrace);
        run.handle(Event::Logged { actor, sql, source });
    }
}
