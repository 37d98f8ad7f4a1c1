//! A database of its own for each test: admitted, leased, and clean for each run.

mod build;
mod database;
mod file;
mod idle;
mod label;
mod lease;
mod locker;
mod migrations;
mod recipe;
mod sqlx_toml;
mod sweep;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use build::Prepare;
pub(crate) use database::Database;
pub(crate) use file::File;
use futures_util::future::Either;
pub(crate) use migrations::Migrations;
pub(crate) use recipe::Recipe;

use crate::engine::{Link, Survey};
use crate::error::{Error, Result};
use crate::harness::{lock, poll_until};
use crate::server::Server;
use build::{QUEUE, wait_for_lock};
use lease::Lease;

/// The connections that a test is counted as using, the harness's two included.
const SEAT: usize = 10;
/// Held by a test whose stored routines use lock names that the whole server shares.
const SHARED_NAMES: &str = "race_shared_lock_names";

pub(crate) struct Sandbox {
    recipe: Recipe,
    /// `None` once something has gone wrong with it.
    lease: Option<Lease>,
    has_rules: bool,
    takes_turns: bool,
}

impl Sandbox {
    /// Waits for the server to have room for another test.
    pub fn lease(server: &Arc<Server>, recipe: Recipe) -> Result<Self> {
        let key = recipe.key();
        let lease = idle::take(server, &key).map_or_else(|| admit(server, &key), Ok)?;
        Ok(Self { recipe, lease: Some(lease), has_rules: false, takes_turns: false })
    }

    /// The database, in a state that cannot be told from a new one; and why, if that took a rebuild.
    pub fn clean(&mut self, prepare: Prepare) -> Result<(Arc<Database>, Option<String>)> {
        // An error may leave locks on the lease's link, so the lease does not survive one.
        let mut lease = self.lease.take().ok_or_else(|| Error::new("the test's database was lost"))?;
        let rebuilt = lease.clean(&self.recipe, prepare)?;
        if (rebuilt.is_some() || !self.has_rules) && lease.read_rules()? && !self.takes_turns {
            wait_for_lock(&mut lease.control, SHARED_NAMES)?;
            self.takes_turns = true;
        }
        self.has_rules = true;
        Ok((self.lease.insert(lease).database().expect("a clean lease is open").clone(), rebuilt))
    }

    /// Leaves the database as it is, and gives the command that opens it.
    pub fn keep(&mut self) -> Option<String> {
        self.lease.take()?.abandon().ok()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let Some(mut lease) = self.lease.take() else { return };
        if self.takes_turns && lease.server.dialect.unlock(&mut lease.control, SHARED_NAMES).is_err() {
            return;
        }
        lease.database().inspect(|database| database.trim(SEAT - 2));
        idle::put(lease);
    }
}

/// Those who wait hold no connection, and in each process only the first in line asks the server.
fn admit(server: &Arc<Server>, key: &str) -> Result<Lease> {
    let arrived = Instant::now();
    let mut refusal = lock(&server.queue);
    // A server that never answers would otherwise keep each test in the line waiting in turn.
    if let Some((_, error)) = refusal.as_ref().filter(|(when, _)| *when > arrived) {
        return Err(error.clone());
    }
    let place = poll_until(QUEUE, || match idle::take(server, key) {
        Some(lease) => Ok(Some(Either::Left(lease))),
        None => Ok(take_seat(server)?.map(Either::Right)),
    });
    *refusal = place.as_ref().err().map(|error| (Instant::now(), error.clone()));
    drop(refusal);
    match place? {
        Some(Either::Left(lease)) => Ok(lease),
        Some(Either::Right((control, survey))) => Lease::claim(server, control, survey, key),
        None => Err(Error::new("the server had no connections to spare for an hour").fix("Raise max_connections.")),
    }
}

/// A link that holds one of the server's seats, unless all are taken.
fn take_seat(server: &Arc<Server>) -> Result<Option<(Link, Survey)>> {
    match server.survey() {
        Ok((mut control, survey)) => {
            let seats = (survey.connections / SEAT).clamp(1, 64);
            let first = fastrand::usize(..seats);
            for seat in (first..seats).chain(0..first) {
                if server.dialect.try_lock(&mut control, &format!("{}seat_{seat}", server.prefix))? {
                    return Ok(Some((control, survey)));
                }
            }
        }
        Err(error) if error.is_full() => {}
        Err(error) => return Err(error),
    }
    idle::end_one(server);
    Ok(None)
}
