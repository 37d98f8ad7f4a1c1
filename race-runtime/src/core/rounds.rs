//! Seeing that a worker or a helper has slept its way back to where it was, so that the ending need
//! not wait for it.

use std::collections::HashMap;

use crate::harness::Fnv;
use crate::ids::ActorId;

/// A loop that never sleeps has repeated itself once it has sent one statement this often since the
/// body ended.
const MAX_REPEATS: u32 = 1000;

#[derive(Default)]
struct History {
    /// The statements that rounds have started with, each with how many tasks the actor had then. A
    /// helper that has ended since is not the one that now sends the same statement.
    starts: HashMap<Fnv, usize>,
    /// The next statement starts a round.
    is_at_start: bool,
    tasks: usize,
    sent_in_ending: HashMap<Fnv, u32>,
}

#[derive(Default)]
pub(super) struct Rounds(HashMap<ActorId, History>);

impl Rounds {
    /// The actor's background work has begun, or its time has been skipped. It has this many tasks
    /// and helpers.
    pub fn note_start(&mut self, actor: ActorId, tasks: usize) {
        let history = self.0.entry(actor).or_default();
        history.is_at_start = true;
        history.tasks = tasks;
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
        if !std::mem::take(&mut history.is_at_start) {
            return false;
        }
        history
            .starts
            .insert(shape, history.tasks)
            .is_some_and(|then| history.tasks >= then)
    }
}
