//! A second database, which another thread makes clean while a run has the first.
//!
//! It only saves time. So it is taken only where the server and the machine have room, it is given up
//! at the first error, and no run waits for it to be built.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use super::admission::admit_if_room;
use super::checkout::Checkout;
use super::recipe::Recipe;
use crate::error::{Error, Result};
use crate::harness::start_thread;
use crate::server::Server;

/// What a second database is taken to cost besides its build.
const LEAST_COST: Duration = Duration::from_millis(50);

/// How many tests and jobs of this process have a database.
static AT_WORK: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Spare {
    state: State,
}

enum State {
    Unasked,
    Building(JoinHandle<Option<Checkout>>),
    Resetting(JoinHandle<Option<Checkout>>),
    GivenUp,
}

/// `prepare` is the user's code, and runs on no other thread than a test's.
fn refuse_to_prepare<T>(_: &T) -> Result<()> {
    Err(Error::new("a spare database cannot be prepared"))
}

fn clean(mut checkout: Checkout, recipe: &Recipe) -> Option<Checkout> {
    checkout.clean(recipe, &refuse_to_prepare).ok()?;
    Some(checkout)
}

/// A check of the reset that fails must fail the test.
fn join(thread: JoinHandle<Option<Checkout>>) -> Option<Checkout> {
    match thread.join() {
        Ok(checkout) => checkout,
        Err(_) if std::thread::panicking() => None,
        Err(panic) => std::panic::resume_unwind(panic),
    }
}

impl Spare {
    pub fn new() -> Self {
        AT_WORK.fetch_add(1, Ordering::Relaxed);
        Self {
            state: State::Unasked,
        }
    }

    /// Has one made, if it would save enough in the runs that are left after the one that has `own`.
    pub fn consider(
        &mut self,
        server: &Arc<Server>,
        recipe: &Arc<Recipe>,
        own: &Checkout,
        runs_left: u64,
    ) {
        let saving = own
            .reset_time
            .saturating_mul(runs_left.min(u32::MAX.into()) as u32);
        if !matches!(self.state, State::Unasked) || saving < LEAST_COST + 2 * own.build_time {
            return;
        }
        self.state = State::GivenUp;
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        let needs_prepare = recipe.prepare.is_some() && !server.dialect.can_clone();
        if AT_WORK.load(Ordering::Relaxed) >= processors || needs_prepare || !own.may_have_twin() {
            return;
        }
        let server = server.clone();
        let recipe = recipe.clone();
        self.state = State::Building(start_thread("race-spare", move || {
            let lease = admit_if_room(&server, &recipe.key())?;
            clean(Checkout::new(lease), &recipe)
        }));
    }

    /// Gives the spare, which is clean, and starts on `used` in its place. Without one, it gives
    /// `used` back as the error.
    pub fn exchange(
        &mut self,
        used: Checkout,
        recipe: &Arc<Recipe>,
    ) -> Result<Checkout, Box<Checkout>> {
        let ready = match &self.state {
            State::Building(thread) if thread.is_finished() => self.take(),
            State::Resetting(_) => self.take(),
            _ => None,
        };
        let Some(ready) = ready else {
            return Err(Box::new(used));
        };
        let recipe = recipe.clone();
        self.state = State::Resetting(start_thread("race-spare", move || clean(used, &recipe)));
        Ok(ready)
    }

    /// Waits for it, and has none from then on.
    pub fn take(&mut self) -> Option<Checkout> {
        match std::mem::replace(&mut self.state, State::GivenUp) {
            State::Building(thread) | State::Resetting(thread) => join(thread),
            State::Unasked => {
                self.state = State::Unasked;
                None
            }
            State::GivenUp => None,
        }
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        AT_WORK.fetch_sub(1, Ordering::Relaxed);
        if let Some(checkout) = self.take() {
            checkout.give_back();
        }
    }
}
