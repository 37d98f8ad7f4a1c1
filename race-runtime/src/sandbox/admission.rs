//! Letting tests onto a server: side by side as far as it has slots, or one of them alone.
//!
//! A *slot* is a lock on the server that stands for one test's share of its connections.
//!
//! A test's control link holds [`Claim`]s. Whoever makes a claim then reads the others', so of two
//! tests that come at once, at least one sees the other.
//!
//! - A test that shares the server claims `Running`. It leaves again if another is `Alone`.
//! - A test that needs the server claims `Waiting`, which only one may do at a time. When nobody is
//!   `Running` it claims `Alone`, and keeps that if still nobody is.
//!
//! That keeps them apart. `Waiting` only asks the others to stay away, and to leave between their
//! runs. They ignore it while some run goes on and on: the waiter cannot start anyway, and that
//! run's body may be waiting for one of them.
//!
//! Only the test that is `Waiting` keeps a connection while it waits. Of the rest, the first in
//! each process polls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::idle;
use super::lease::Lease;
use super::server_lock::QUEUE_TIMEOUT;
use crate::engine::{Access, Claim, HeldClaim, Link, ServerInfo};
use crate::error::{Error, Result};
use crate::harness::{lock, poll_until};
use crate::server::{Refusal, Server};

/// The connections that a test is counted as using, the harness's two included.
pub(super) const CONNECTIONS_PER_SLOT: usize = 10;
const MAX_SLOTS: usize = 64;
/// How often a lease in use asks whether another test is waiting. Asking before every run would
/// slow short tests.
const ASK_EVERY: Duration = Duration::from_millis(50);
/// A run counts as long once it has kept a waiting test out for this long. An idle lease ends
/// sooner.
const LONG_RUN: Duration = Duration::from_secs(1);

/// A line of tests that takes longer than this to move is waiting for more than a login.
const LOGIN: Duration = Duration::from_millis(100);

/// A control link that has no lease yet.
struct Connected {
    control: Link,
    server_info: ServerInfo,
}

enum Admitted {
    Idle(Box<Lease>),
    New(Box<Connected>),
}

/// Waits for a lease on a database for `key`.
pub(super) fn admit(server: &Arc<Server>, key: &str, access: Access) -> Result<Lease> {
    let admitted = match access {
        Access::Shared => admit_shared(server, key)?,
        Access::Alone => Admitted::New(admit_alone(server)?),
    };
    match admitted {
        Admitted::Idle(lease) => Ok(*lease),
        Admitted::New(connected) => {
            Lease::claim(server, connected.control, connected.server_info, key)
        }
    }
}

/// A lease that a test can do without. It gets none if any other test would then have to wait.
pub(super) fn admit_if_room(server: &Arc<Server>, key: &str) -> Option<Lease> {
    let line = &server.admission.shared_queue;
    let first_in_line = poll_until(LOGIN, || Ok(line.try_lock().ok())).ok()??;
    if let Some(mut lease) = idle::take(server, key) {
        return (!should_make_way(&mut lease)).then_some(lease);
    }
    let connected = take_slot(server, &mut None).ok()??;
    drop(first_in_line);
    Lease::claim(server, connected.control, connected.server_info, key).ok()
}

/// Whether `lease`, which is between runs, should be given up for a test that waits to be alone.
pub(super) fn should_make_way(lease: &mut Lease) -> bool {
    if lease.access() == Access::Alone
        || lease
            .asked_at
            .is_some_and(|then| then.elapsed() < ASK_EVERY)
    {
        return false;
    }
    lease.asked_at = Some(Instant::now());
    // If the link is lost, so is the lease, and its next use says so.
    let Ok(others) = Others::read(&lease.server, &mut lease.control) else {
        return false;
    };
    others.any(Claim::Waiting) && !lease.server.admission.any_is_long(&others.running())
}

fn admit_shared(server: &Arc<Server>, key: &str) -> Result<Admitted> {
    let take_idle = || {
        let mut lease = Box::new(idle::take(server, key)?);
        if should_make_way(&mut lease) {
            return None;
        }
        Some(Admitted::Idle(lease))
    };
    if let Some(admitted) = take_idle() {
        return Ok(admitted);
    }
    let arrived = Instant::now();
    let mut refusal = lock(&server.admission.shared_queue);
    // A server that never answers would otherwise keep each test in the line waiting in turn.
    if let Some(refusal) = &*refusal
        && refusal.at > arrived
    {
        return Err(refusal.error.clone());
    }
    let mut deferral = None;
    let admitted = poll_until(QUEUE_TIMEOUT, || match take_idle() {
        Some(admitted) => Ok(Some(admitted)),
        None => Ok(take_slot(server, &mut deferral)?.map(Admitted::New)),
    });
    *refusal = admitted.as_ref().err().map(|error| Refusal {
        at: Instant::now(),
        error: error.clone(),
    });
    admitted?.ok_or_else(waited_too_long)
}

fn take_slot(
    server: &Arc<Server>,
    deferral: &mut Option<Deferral>,
) -> Result<Option<Box<Connected>>> {
    let Some(mut connected) = connect(server)? else {
        return Ok(None);
    };
    let control = &mut connected.control;
    // Reading first keeps those who only poll from looking as if they ran.
    if must_stay_out(server, &Others::read(server, control)?, deferral) {
        server.admission.note_held_back();
        idle::end_all(server);
        return Ok(None);
    }
    let slots = (connected.server_info.max_connections / CONNECTIONS_PER_SLOT).clamp(1, MAX_SLOTS);
    let first = fastrand::usize(..slots);
    for slot in (first..slots).chain(0..first) {
        if server
            .dialect
            .try_lock(control, &format!("{}slot_{slot}", server.prefix))?
        {
            server.dialect.claim(control, Claim::Running)?;
            if Others::read(server, control)?.any(Claim::Alone) {
                return Ok(None);
            }
            return Ok(Some(connected));
        }
    }
    idle::end_one(server);
    Ok(None)
}

/// Since when a test has stayed out for one that waits.
struct Deferral {
    waiter: u64,
    since: Instant,
}

fn must_stay_out(server: &Server, others: &Others, deferral: &mut Option<Deferral>) -> bool {
    if others.any(Claim::Alone) {
        return true;
    }
    let Some(waiter) = others.holders(Claim::Waiting).min() else {
        return false;
    };
    deferral.take_if(|deferral| deferral.waiter != waiter);
    let deferral = deferral.get_or_insert(Deferral {
        waiter,
        since: Instant::now(),
    });
    let running = others.running();
    if deferral.since.elapsed() > LONG_RUN {
        server.admission.note_long(&running);
    }
    !server.admission.any_is_long(&running)
}

fn admit_alone(server: &Arc<Server>) -> Result<Box<Connected>> {
    let dialect = server.dialect;
    let _first_in_line = lock(&server.admission.alone_queue);
    let become_waiter = || {
        let Some(mut connected) = connect(server)? else {
            return Ok(None);
        };
        let is_first = |control: &mut Link| {
            Ok::<_, Error>(!Others::read(server, control)?.any(Claim::Waiting))
        };
        if is_first(&mut connected.control)? {
            dialect.claim(&mut connected.control, Claim::Waiting)?;
            if is_first(&mut connected.control)? {
                return Ok(Some(connected));
            }
        }
        server.admission.note_held_back();
        Ok(None)
    };
    let mut connected = poll_until(QUEUE_TIMEOUT, become_waiter)?.ok_or_else(waited_too_long)?;

    let become_alone = || {
        idle::end_all(server);
        let is_empty = |control: &mut Link| {
            Ok::<_, Error>(!Others::read(server, control)?.any(Claim::Running))
        };
        if is_empty(&mut connected.control)? {
            dialect.claim(&mut connected.control, Claim::Alone)?;
            if is_empty(&mut connected.control)? {
                return Ok(Some(()));
            }
            dialect.withdraw(&mut connected.control, Claim::Alone)?;
        }
        server.admission.note_held_back();
        Ok(None)
    };
    poll_until(QUEUE_TIMEOUT, become_alone)?.ok_or_else(waited_too_long)?;
    connected.server_info.access = Access::Alone;
    Ok(connected)
}

/// A new control link, unless the server is full.
fn connect(server: &Arc<Server>) -> Result<Option<Box<Connected>>> {
    match server.connect_control() {
        Ok((control, server_info)) => Ok(Some(Box::new(Connected {
            control,
            server_info,
        }))),
        Err(error) if error.is_full() => {
            idle::end_one(server);
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn waited_too_long() -> Error {
    Error::new("the server had no room for this test for an hour")
        .fix("Raise max_connections, or end the test processes that are still using the server.")
}

/// The claims of every other test.
struct Others(Vec<HeldClaim>);

impl Others {
    fn read(server: &Server, control: &mut Link) -> Result<Self> {
        let mut claims = server.dialect.claims(control)?;
        claims
            .retain(|held| held.link_id != control.id && !server.admission.is_stuck(held.link_id));
        Ok(Self(claims))
    }

    fn holders(&self, claim: Claim) -> impl Iterator<Item = u64> {
        self.0
            .iter()
            .filter(move |held| held.claim == claim)
            .map(|held| held.link_id)
    }

    fn any(&self, claim: Claim) -> bool {
        self.holders(claim).next().is_some()
    }

    fn running(&self) -> Vec<u64> {
        self.holders(Claim::Running).collect()
    }
}
