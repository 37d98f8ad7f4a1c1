//! A one-time signal between the test and an actor.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::Party;
use crate::core::{Event, Phase, Run, WaitKind, Who};
use crate::diagnosis::{error_of, hopeless, last_words, name_of, resolve};
use crate::harness::lock;
use crate::hub::{Hub, Waiting};
use crate::report::Fault;
use crate::timeline::Note;

/// A signal that starts closed and, once opened, stays open. Every gate opens when the test ends.
///
/// ```test_harness
/// use race_runtime::prelude::*;
///
/// #[race_test]
/// async fn the_job_starts_and_is_held(race: Race, started: Gate, release: Gate) {
///     let (own_started, own_release) = (started.clone(), release.clone());
///     let job = race.spawn("job", async move |_| {
///         own_started.open();
///         own_release.wait().await;
///     });
///     started.opened_by(&job).await;
///     release.open();
///     job.await;
/// }
/// ```
#[derive(Clone)]
pub struct Gate {
    hub: Arc<Hub>,
    name: Arc<str>,
    /// Those who have opened it.
    openers: Arc<Mutex<Vec<Who>>>,
}

impl Gate {
    pub(super) fn new(hub: &Arc<Hub>, name: &str) -> Self {
        Self {
            hub: hub.clone(),
            name: name.into(),
            openers: Arc::default(),
        }
    }

    /// Opens the gate.
    pub fn open(&self) {
        let opener = self.hub.caller(&self.hub.run());
        let mut openers = lock(&self.openers);
        if !openers.contains(&opener) {
            openers.push(opener);
            drop(openers);
            self.hub.signal(Some(Note::OpensGate(self.name.clone())));
        }
    }

    /// Whether it is open.
    pub fn is_open(&self) -> bool {
        let mut run = self.hub.run();
        run.handle(Event::SignalRead);
        self.is_open_in(&run)
    }

    fn is_open_in(&self, run: &Run) -> bool {
        run.phase() != Phase::Body || !lock(&self.openers).is_empty()
    }

    /// Waits until it is open.
    #[track_caller]
    pub fn wait(&self) -> Waiting<()> {
        let gate = self.clone();
        self.hub
            .wait_for(WaitKind::Gate(self.name.clone()), move |run| {
                gate.is_open_in(run)
            })
            .then_tell(Event::SignalRead)
    }

    /// Waits until `party` has opened it. Fails the test, with the party's own result, as soon as
    /// it no longer can.
    #[track_caller]
    pub fn opened_by(&self, party: impl Party) -> Waiting<()> {
        let gate = self.clone();
        let mut who = party.who();
        let kind = WaitKind::Observation(format!(
            "for {} to open `{}`",
            name_of(&self.hub.run(), &who),
            self.name
        ));
        self.hub.wait(kind, move |run, observed| {
            resolve(run, &mut who)?;
            if lock(&gate.openers)
                .iter()
                .any(|opener| run.acts_for(&who, opener))
            {
                return Ok(Some(()));
            }
            let Some(why) = hopeless(run, &who, observed) else {
                return Ok(None);
            };
            Err(
                Fault::expectation(format!("{why} without opening `{}`", gate.name))
                    .caused_by(error_of(run, &who))
                    .advise(last_words(run, &who)),
            )
        })
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gate").field(&self.name).finish()
    }
}
