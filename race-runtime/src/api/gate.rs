//! A one-time signal between the test and an actor.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::Party;
use crate::harness::lock;
use crate::report::Fault;
use crate::stage::{BODY, Doing, Phase, Stage, Waiting, Watch, Who, current};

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
    stage: Arc<Stage>,
    name: Arc<str>,
    /// Those who have opened it.
    openers: Arc<Mutex<Vec<Who>>>,
}

impl Gate {
    pub(super) fn new(stage: &Arc<Stage>, name: &str) -> Self {
        Self { stage: stage.clone(), name: name.into(), openers: Arc::default() }
    }

    /// Opens the gate.
    pub fn open(&self) {
        let opener = self.stage.caller();
        let mut openers = lock(&self.openers);
        if !openers.contains(&opener) {
            openers.push(opener);
            drop(openers);
            drop(self.stage.signal(Some(format!("opens `{}`", self.name))));
        }
    }

    /// Whether it is open.
    pub fn is_open(&self) -> bool {
        let mut state = self.stage.state();
        state.traces.signalled = true;
        state.phase != Phase::Body || !lock(&self.openers).is_empty()
    }

    /// Waits until it is open.
    #[track_caller]
    pub fn wait(&self) -> Waiting<()> {
        let (gate, mut noted) = (self.clone(), false);
        self.stage.wait_for(Doing::Gate(self.name.clone()), move |state| {
            let is_open = state.phase != Phase::Body || !lock(&gate.openers).is_empty();
            let task = current(&gate.stage).map(|current| current.task).filter(|task| *task != BODY);
            state.traces.signalled |= is_open || !noted;
            if let Some(task) = task.filter(|_| !is_open && !noted) {
                state.timeline.note(state.tasks[task].actor, format!("waits at `{}`", gate.name));
            }
            noted = true;
            is_open
        })
    }

    /// Waits until `party` has opened it. Fails the test, with the party's own result, as soon as it no longer can.
    #[track_caller]
    pub fn opened_by(&self, party: impl Party) -> Waiting<()> {
        let (gate, mut who) = (self.clone(), party.who());
        let doing = Doing::Expecting(format!("for {} to open `{}`", self.stage.state().name_of(&who), self.name));
        self.stage.wait(doing, Watch::Sight, move |state, sight| {
            state.resolve(&mut who)?;
            if lock(&gate.openers).iter().any(|opener| state.acts_for(&who, opener)) {
                return Ok(Some(()));
            }
            let Some(why) = state.hopeless(&who, sight) else { return Ok(None) };
            Err(Fault::expectation(format!("{why} without opening `{}`", gate.name))
                .caused_by(state.error_of(&who))
                .advise(state.last_words(&who)))
        })
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gate").field(&self.name).finish()
    }
}
