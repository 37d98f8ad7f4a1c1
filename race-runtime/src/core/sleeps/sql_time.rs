//! How far skipped sleeps move SQL's time.
//!
//! The sleeps between two steps begin together, so time moves by the longest of them. What an actor
//! sleeps while a statement of its own is held does not count: that would stall its heartbeat.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::core::{Command, Run};
use crate::ids::{ActorId, RuntimeId};

/// How far each runtime has slept since the latest step.
pub(super) type Slept = BTreeMap<RuntimeId, Duration>;

impl Run {
    pub(super) fn move_sql_time(&mut self, actor: ActorId, runtime: RuntimeId, by: Duration) {
        let slept = &mut self.skips.slept;
        let longest = slept.values().copied().max().unwrap_or_default();
        let own = slept.entry(runtime).or_default();
        *own += by;
        if *own > longest {
            self.commands
                .push(Command::MoveSqlTime(actor, *own - longest));
        }
    }
}
