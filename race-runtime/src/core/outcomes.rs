//! The part of a run's outcome that is not in the database.

use std::sync::Arc;

use super::sql_errors::Ending;
use super::{Run, TaskKind};
use crate::ids::TaskId;
use crate::injection::Injected;
use crate::outcome::{Fate, Item, Outcome, Place, sort_maps};
use crate::timeline::End;

impl Run {
    fn add_item(&mut self, place: Place, text: String) {
        if let Some(outcome) = &mut self.outcome {
            let cells = vec![Some(sort_maps(&text))];
            outcome.items.push(Item { place, cells });
        }
    }

    /// Whether the run's outcome is to be compared with others.
    pub fn has_outcome(&self) -> bool {
        self.outcome.is_some()
    }

    pub fn note_result(&mut self, task: TaskId, text: String) {
        self.add_item(Place::Result(self.actors.name_of(task)), text);
    }

    pub fn note_request(&mut self, stub: Arc<str>, text: String) {
        self.add_item(Place::Request(stub), text);
    }

    /// Must be called as the task ends, before its actor does anything else.
    pub(super) fn note_fate(&mut self, task: TaskId, end: &End) {
        let own = self.actors.task(task);
        if !self.has_outcome() || own.kind() != TaskKind::Foreground {
            return;
        }
        let has_failed = end.error().is_some();
        let name = self.actors.name_of(task);
        let invalid = self.sql_errors.invalid_sql(task, own.actor());
        if let (Some(outcome), Some(message), true) = (&mut self.outcome, invalid, has_failed) {
            outcome.broken.insert(name.clone(), message);
        }
        let fate = match self.sql_errors.ending(task, own.actor(), has_failed) {
            _ if matches!(end, End::Cancelled) => Fate::Dropped(self.struck_by(task)),
            Ending::Deadlock => Fate::Deadlocked,
            Ending::Serialization => Fate::Aborted,
            Ending::Other if has_failed && self.has_met(own.actor(), Injected::Disconnect) => {
                Fate::Disconnected
            }
            Ending::Other => return,
        };
        if let Some(Outcome { fates, .. }) = &mut self.outcome {
            fates.insert(name, fate);
        }
    }
}
