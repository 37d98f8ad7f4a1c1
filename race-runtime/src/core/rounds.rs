//! Seeing that a worker or a helper has slept its way back to where it was, so that the ending need
//! not wait for it.

use std::collections::HashMap;

use super::RuntimeState;
use crate::harness::Fnv;
use crate::ids::{ActorId, RuntimeId};

/// A loop that never sleeps has repeated itself once it has sent one statement this often since the
/// body ended.
const MAX_REPEATS: u32 = 1000;

struct Start {
    /// `None` for background work.
    runtime: Option<RuntimeId>,
    /// How many tasks and helpers that has.
    tasks: usize,
}

#[derive(Default)]
struct History {
    /// The statements that rounds have started with, each with how many tasks its runtime had then.
    /// A helper that has ended since is not the one that now sends the same statement.
    starts: HashMap<(Option<RuntimeId>, Fnv), usize>,
    /// Set if the next statement starts a round.
    start: Option<Start>,
    sent_in_ending: HashMap<Fnv, u32>,
}

#[derive(Default)]
pub(super) struct Rounds(HashMap<ActorId, History>);

impl Rounds {
    pub fn note_background(&mut self, actor: ActorId) {
        self.0.entry(actor).or_default().start = Some(Start {
            runtime: None,
            tasks: 0,
        });
    }

    pub fn note_skip(&mut self, runtime: &RuntimeState) {
        self.0.entry(runtime.actor).or_default().start = Some(Start {
            runtime: Some(runtime.id).filter(|_| !runtime.is_background),
            tasks: runtime.tasks.len() + runtime.helpers,
        });
    }

    /// What a task that has ended sent says nothing about its helpers.
    pub fn forget(&mut self, actor: ActorId) {
        if let Some(history) = self.0.get_mut(&actor) {
            history.starts.retain(|_, tasks| *tasks == 0);
        }
    }

    /// Counts a statement other than BEGIN, which starts any round alike. Says whether it repeats a
    /// round.
    pub fn record(&mut self, actor: ActorId, shape: Fnv, is_ending: bool) -> bool {
        let history = self.0.entry(actor).or_default();
        if is_ending {
            let sent = history.sent_in_ending.entry(shape).or_default();
            *sent += 1;
            if *sent >= MAX_REPEATS {
                return true;
            }
        }
        let Some(start) = history.start.take() else {
            return false;
        };
        let earlier = history.starts.insert((start.runtime, shape), start.tasks);
        earlier.is_some_and(|then| start.tasks >= then)
    }
}
