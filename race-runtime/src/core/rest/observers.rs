//! What those who observe a run are told.

use std::time::Duration;

use crate::core::{Blocked, Next, Rest, Run, WaitKind};
use crate::ids::{ActorId, WaitId};

/// Another thread or process does not say when it has nothing to do, so it counts as idle after
/// this long.
const SILENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Moment {
    version: u64,
    newest_wait: WaitId,
}

/// A rest, as observers know it.
#[derive(PartialEq)]
pub(super) struct Calm {
    moment: Moment,
    pub is_stuck: bool,
    /// The actors for whom something other than their tasks may yet act.
    represented: Vec<ActorId>,
    /// Those of them who may be about to send a statement from another thread or process.
    noisy: Vec<ActorId>,
}

/// What has been found out since a wait began, and still holds.
pub(crate) struct Observed<'a> {
    pub(in crate::core) blocked: &'a [Blocked],
    is_quiet: bool,
    calm: Option<&'a Calm>,
}

impl Observed<'_> {
    /// Nothing on the test's thread has anything to do.
    pub fn is_quiet(&self) -> bool {
        self.is_quiet || self.is_at_rest()
    }

    pub fn is_at_rest(&self) -> bool {
        self.calm.is_some()
    }

    /// It is at rest, and nothing is left that could change that.
    pub fn is_stuck(&self) -> bool {
        self.calm.is_some_and(|calm| calm.is_stuck)
    }

    /// It is at rest, and no other thread or process has lately been at work for the actor, or for
    /// any.
    pub fn is_silent(&self, actor: Option<ActorId>) -> bool {
        self.calm.is_some_and(|calm| {
            actor.map_or(calm.noisy.is_empty(), |actor| !calm.noisy.contains(&actor))
        })
    }

    pub(in crate::core) fn is_gone(&self, actor: ActorId) -> bool {
        self.calm
            .is_some_and(|calm| calm.is_stuck || !calm.represented.contains(&actor))
    }
}

impl Run {
    fn moment(&self) -> Moment {
        Moment {
            version: self.progress.version,
            newest_wait: self.waits.newest(),
        }
    }

    /// What has been found out since the wait began. One that has not begun knows nothing.
    pub fn observed(&self, wait: Option<WaitId>) -> Observed<'_> {
        let is_since = |newest: WaitId| wait.is_some_and(|wait| wait <= newest);
        let holds = |moment: &Moment| {
            moment.version == self.progress.version && is_since(moment.newest_wait)
        };
        Observed {
            blocked: if is_since(self.locks.newest_wait()) {
                self.locks.all()
            } else {
                &[]
            },
            is_quiet: self.progress.quiet.as_ref().is_some_and(holds),
            calm: self
                .progress
                .calm
                .as_ref()
                .filter(|calm| holds(&calm.moment)),
        }
    }

    pub fn has_observers(&self) -> bool {
        self.waits.any(WaitKind::observes)
    }

    /// Whether [`Event::Round`] would change anything.
    pub fn counts_rounds(&self) -> bool {
        self.turns.counts_rounds() || self.wants_quiet()
    }

    fn wants_quiet(&self) -> bool {
        self.progress.quiet != Some(self.moment())
            && self
                .waits
                .any(|kind| kind.observes() || matches!(kind, WaitKind::Quiet))
    }

    pub(in crate::core) fn on_round(&mut self, is_quiet: bool) {
        for turn in self.turns.count_round() {
            self.grant(turn);
        }
        if is_quiet && self.commands.is_empty() && self.wants_quiet() {
            self.progress.quiet = Some(self.moment());
            self.wake(|kind| kind.observes() || matches!(kind, WaitKind::Quiet));
        }
    }

    pub(super) fn tell_observers(&mut self, rest: &Rest) -> Option<Next> {
        if !self.has_observers() {
            return None;
        }
        let lent: Vec<_> = self
            .actors
            .iter()
            .filter(|(_, actor)| actor.is_lent())
            .map(|(id, _)| id)
            .collect();
        let is_shared = match &rest.outside {
            _ if lent.is_empty() => false,
            Some(outside) => outside.has_relatives(),
            None => return Some(Next::LookOutside),
        };
        let body = rest
            .runtimes
            .iter()
            .find(|runtime| runtime.actor == ActorId::BODY);
        let body_has_helpers = body.is_some_and(|body| body.helpers + body.blocking > 0);
        let body_may_act = body.is_some_and(|body| body.tasks.iter().any(|task| task.wakers > 0));
        let is_represented = |actor: &ActorId| {
            let mut own = rest
                .runtimes
                .iter()
                .filter(|runtime| runtime.actor == *actor);
            body_has_helpers
                || own.any(|runtime| runtime.helpers + runtime.blocking > 0)
                || lent.contains(actor) && (is_shared || body_may_act)
        };
        let represented = self
            .actors
            .iter()
            .map(|(id, _)| id)
            .filter(is_represented)
            .collect();
        let noisy = lent
            .iter()
            .copied()
            .filter(|actor| is_shared && self.was_heard_lately(*actor, rest))
            .collect();
        let is_stuck = self.observed(Some(self.waits.newest())).is_stuck();
        self.publish(Calm {
            moment: self.moment(),
            is_stuck,
            represented,
            noisy,
        })
    }

    fn was_heard_lately(&mut self, actor: ActorId, rest: &Rest) -> bool {
        let requests = self.actors.get(actor).requests();
        let heard = self
            .progress
            .heard
            .entry(actor)
            .or_insert((requests, rest.now));
        if heard.0 != requests {
            *heard = (requests, rest.now);
        }
        rest.now - heard.1 < SILENCE
    }

    fn publish(&mut self, calm: Calm) -> Option<Next> {
        if self.progress.calm.as_ref() == Some(&calm) {
            return None;
        }
        self.progress.calm = Some(calm);
        self.wake(WaitKind::observes);
        Some(Next::Go)
    }
}
