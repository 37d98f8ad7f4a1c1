//! How far skipped sleeps move SQL's time.
//!
//! The sleeps between two steps begin together, so time moves by the longest of them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::core::{Command, Run};
use crate::ids::RuntimeId;

/// How far each runtime has slept since the latest step.
pub(super) type Slept = BTreeMap<RuntimeId, Duration>;

impl Run {
    pub(super) fn move_sql_time(&mut self, runtime: RuntimeId, by: Duration) {
        let slept = &mut self.skips.slept;
        let longest = slept.values().copied().max().unwrap_or_default();
        let own = slept.entry(runtime).or_default();
        *own += by;
        if *own > longest {
            self.commands.push(Command::MoveSqlTime(*own - longest));
        }
    }
}
