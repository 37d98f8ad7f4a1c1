//! Telling an actor that polls from one that is getting somewhere, so that a loop does not make the search endless.

use std::collections::HashMap;

use crate::harness::Fnv;
use crate::timeline::Reply;

/// How often a statement may repeat before its actor must wait for another to move: with the same values and
/// result; with any values and the same result, writing nothing; and in any way at all.
const REPEATS: [u32; 3] = [3, 12, 100];

#[derive(Default)]
struct Streak {
    result: Fnv,
    length: u32,
    /// How much progress there had been when it last ran.
    progress: u64,
}

#[derive(Default)]
pub(crate) struct Spin {
    streaks: HashMap<(usize, usize, Fnv), Streak>,
    /// How many steps were no repeat.
    progress: u64,
}

impl Spin {
    /// `exact` stands for the statement with its values, and `shape` for it without them.
    pub fn record(&mut self, actor: usize, exact: Fnv, shape: Fnv, reply: &Reply) {
        let state = reply.error.as_ref().map_or("", |error| &error.state);
        let result = reply
            .content
            .with(state)
            .with([reply.rows, reply.changed].map(|rows| rows.unwrap_or(0).to_le_bytes()).concat());
        let read_only = if reply.changed.is_some_and(|rows| rows > 0) { exact } else { result };
        let mut is_new = true;
        for (kind, (key, result)) in
            [(exact, result), (shape, read_only), (shape, Fnv::default())].into_iter().enumerate()
        {
            let streak = self.streaks.entry((actor, kind, key)).or_default();
            streak.length = if streak.result == result { streak.length + 1 } else { 1 };
            streak.result = result;
            is_new &= streak.length < if kind == 0 { 2 } else { REPEATS[kind] };
        }
        self.progress += u64::from(is_new);
        for (kind, key) in [exact, shape, shape].into_iter().enumerate() {
            self.streaks.entry((actor, kind, key)).or_default().progress = self.progress;
        }
    }

    /// Whether the statement would only repeat itself; and if so, whether that is certain.
    pub fn repeats(&self, actor: usize, exact: Fnv, shape: Fnv) -> Option<bool> {
        let is_stale = |(kind, key): (usize, Fnv)| {
            self.streaks
                .get(&(actor, kind, key))
                .is_some_and(|streak| streak.length >= REPEATS[kind] && streak.progress == self.progress)
        };
        [exact, shape, shape].into_iter().enumerate().position(is_stale).map(|kind| kind == 0)
    }

    /// Something moved that may end a poll, though it repeats an earlier step.
    pub fn moved(&mut self) {
        self.progress += 1;
    }
}
