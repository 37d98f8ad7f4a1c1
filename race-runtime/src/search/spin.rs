//! Telling an actor that polls from one that is getting somewhere, so that a loop does not make the search endless.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::Fnv;
use crate::timeline::Reply;

/// How often a statement may repeat before its actor must wait for another to move: with the same values and
/// result, writing nothing; with either the same result and no write, or the same write; and in any way at all.
const REPEATS: [u32; 3] = [3, 12, 100];
/// Sleeps are served in real time, so a loop with one must yield sooner, whatever its statements.
const NAPS: u32 = 3;

#[derive(Default)]
struct Streak {
    result: Fnv,
    length: u32,
    /// How much progress there had been when it last ran.
    progress: u64,
}

#[derive(Default)]
pub(crate) struct Spin {
    streaks: BTreeMap<(u64, usize, usize), Streak>,
    /// How often each actor has slept. Another's step takes one off, unless that is a poller's too.
    naps: BTreeMap<usize, u32>,
    pollers: BTreeSet<usize>,
    /// How many steps were no repeat.
    progress: u64,
}

impl Spin {
    /// `exact` stands for the statement with its values, and `shape` for it without them.
    pub fn record(&mut self, actor: usize, exact: Fnv, shape: Fnv, reply: &Reply) {
        let result = reply.digest();
        // A write is progress, however often it is made.
        let (result, read_only) = match reply.changed.is_some_and(|rows| rows > 0) {
            true => (result.with(self.progress.to_le_bytes()), exact),
            false => (result, result),
        };
        let mut is_new = true;
        for (kind, (key, result)) in
            [(exact, result), (shape, read_only), (shape, Fnv::default())].into_iter().enumerate()
        {
            let streak = self.streaks.entry((key.0, actor, kind)).or_default();
            streak.length = if streak.result == result { streak.length + 1 } else { 1 };
            streak.result = result;
            is_new &= streak.length < if kind == 0 { 2 } else { REPEATS[kind] };
        }
        self.progress += u64::from(is_new);
        for (kind, key) in [exact, shape, shape].into_iter().enumerate() {
            self.streaks.entry((key.0, actor, kind)).or_default().progress = self.progress;
        }
    }

    /// The actor has taken a step, after which it is known to sleep or not.
    pub fn paced(&mut self, actor: usize, sleeps: bool) {
        let own = self.naps.entry(actor).or_default();
        let was_polling = self.pollers.contains(&actor);
        *own += u32::from(sleeps);
        self.pollers.extend((*own >= NAPS).then_some(actor));
        for (_, naps) in self.naps.iter_mut().filter(|(other, _)| **other != actor && !was_polling) {
            *naps = (*naps).min(NAPS - 1);
        }
    }

    /// Whether the statement would only be the actor repeating itself.
    pub fn repeats(&self, actor: usize, exact: Fnv, shape: Fnv) -> bool {
        let is_stale = |(kind, key): (usize, Fnv)| {
            let streak = self.streaks.get(&(key.0, actor, kind));
            streak.is_some_and(|streak| streak.length >= REPEATS[kind] && streak.progress == self.progress)
        };
        self.naps.get(&actor).is_some_and(|naps| *naps >= NAPS)
            || [exact, shape, shape].into_iter().enumerate().any(is_stale)
    }

    /// Something moved that may end a poll, though it repeats an earlier step.
    pub fn moved(&mut self) {
        self.progress += 1;
    }
}
