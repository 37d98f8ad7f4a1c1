//! What comes next when nothing can move, and what those who observe the run are told.

use std::collections::BTreeMap;
use std::time::Duration;

use super::locks::Blocked;
use super::{
    Connection, Event, Next, Phase, Problem, Rest, Run, RuntimeState, TaskState, WaitKind,
};
use crate::engine::Role;
use crate::ids::{ActorId, TaskId, WaitId};

/// Another thread or process does not say when it has nothing to do, so it counts as idle after
/// this long.
const SILENCE: Duration = Duration::from_millis(100);

/// Counters of what has happened, and what has been concluded from them.
#[derive(Default)]
pub(super) struct Progress {
    /// Grows with every change. What has been concluded holds for one version.
    version: u64,
    /// Grows when the run gets somewhere: not with a driver's own requests, nor with a poll that
    /// sees nothing new.
    activity: u64,
    /// The activity at the latest rest, and when it was first seen.
    active_at: (u64, Duration),
    /// Grows whenever the conditions of `until` are to be checked again. `has_news` says that they
    /// are due.
    checks: u64,
    has_news: bool,
    /// The actors for whom what is happening was set off from outside the run.
    stirred: Vec<ActorId>,
    has_had_replies: bool,
    /// The latest rest found nothing to do but wait.
    is_waiting: bool,
    /// It would be stuck, but for threads that the test did not start.
    is_probably_stuck: bool,
    quiet: Option<Moment>,
    calm: Option<Calm>,
    /// Each lent actor's count of requests, and when that was first seen.
    heard: BTreeMap<ActorId, (u64, Duration)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Moment {
    version: u64,
    newest_wait: WaitId,
}

/// A rest, as observers know it.
#[derive(PartialEq)]
struct Calm {
    moment: Moment,
    is_stuck: bool,
    /// The actors for whom something other than their tasks may yet act.
    represented: Vec<ActorId>,
    /// Those of them who may be about to send a statement from another thread or process.
    noisy: Vec<ActorId>,
}

/// What has been found out since a wait began, and still holds.
pub(crate) struct Observed<'a> {
    pub(super) blocked: &'a [Blocked],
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

    pub(super) fn is_gone(&self, actor: ActorId) -> bool {
        self.calm
            .is_some_and(|calm| calm.is_stuck || !calm.represented.contains(&actor))
    }
}

impl Progress {
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::Stirred { actors } => self.stirred.clone_from(actors),
            Event::Round { .. }
            | Event::Tick
            | Event::PollsEnded
            | Event::SignalRead
            | Event::LocksSeen { .. }
            | Event::Answered(_)
            | Event::WokenFromOutside { .. } => {}
            Event::Replied { role, .. } => {
                self.stirred.clear();
                self.has_had_replies |= *role != Role::Internal;
                self.note_change();
            }
            Event::WaitBegan { kind, .. } if kind.observes() => {
                // Silence counts from when somebody listens.
                self.heard.clear();
                self.note_activity();
            }
            Event::Signal { .. } | Event::TaskEnded { .. } | Event::Crashed { .. } => {
                self.note_activity()
            }
            _ => self.note_change(),
        }
    }

    pub fn note_change(&mut self) {
        self.version += 1;
        self.is_probably_stuck = false;
    }

    pub fn note_activity(&mut self) {
        self.activity += 1;
        self.note_change();
    }

    pub fn is_stirred(&self, actor: ActorId) -> bool {
        self.stirred.contains(&actor)
    }

    /// How long the run has got nowhere.
    pub fn waited(&self, rest: &Rest) -> Duration {
        rest.now - self.active_at.1
    }
}

impl Run {
    /// Says what to do at a rest. It may leave commands too.
    pub fn decide(&mut self, rest: &Rest) -> Next {
        assert!(
            !self.is_frozen,
            "a frozen run is let go before it comes to rest"
        );
        if self.progress.active_at.0 != self.progress.activity {
            self.progress.active_at = (self.progress.activity, rest.now);
        }
        if rest.is_restless {
            self.lessons.note_restless_task();
        }
        self.progress.stirred.clear();
        self.progress.is_waiting = false;
        self.next(rest)
    }

    /// Each line gets its say only if those above it have nothing to do.
    fn next(&mut self, rest: &Rest) -> Next {
        if self.halt.is_some() {
            return self.finish_after_halt(rest);
        }
        self.explore_rest(rest)
            .or_else(|| self.wait_for_outside_work(rest))
            .or_else(|| self.skip_sleep(rest))
            .or_else(|| self.give_grace(rest))
            .or_else(|| self.check_conditions())
            .or_else(|| self.tell_observers(rest))
            .or_else(|| self.release_step(rest))
            .or_else(|| self.cancel_stub_callers())
            .or_else(|| self.fire_timeout(rest))
            .or_else(|| self.release_last_resort(rest))
            .or_else(|| self.finish())
            .unwrap_or_else(|| self.wait_unless_stuck(rest))
    }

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

    pub(super) fn on_round(&mut self, is_quiet: bool) {
        for turn in self.turns.count_round() {
            self.grant(turn);
        }
        if is_quiet && self.commands.is_empty() && self.wants_quiet() {
            self.progress.quiet = Some(self.moment());
            self.wake(|kind| kind.observes() || matches!(kind, WaitKind::Quiet));
        }
    }

    /// Whether this test is known to have a task that yields without end.
    pub fn has_restless_task(&self) -> bool {
        self.lessons.has_restless_task()
    }

    /// Whether anything but the check for a stuck run waits for the next rest.
    pub fn needs_rest(&self) -> bool {
        self.is_exploring()
            || self.phase != Phase::Body
            || !self.turns.all().is_empty()
            || self.has_observers()
    }

    pub fn has_had_replies(&self) -> bool {
        self.progress.has_had_replies
    }

    /// Grows with every change.
    pub fn version(&self) -> u64 {
        self.progress.version
    }

    pub fn activity(&self) -> u64 {
        self.progress.activity
    }

    /// Grows whenever the condition of an `until` is to be checked again.
    pub fn checks(&self) -> u64 {
        self.progress.checks
    }

    pub fn has_untils(&self) -> bool {
        self.waits.any(WaitKind::is_until)
    }

    /// Something has happened that a condition or a polling loop may see.
    pub(super) fn note_news(&mut self) {
        self.progress.has_news = true;
        // Under exploration, a check at any other time than a rest would differ from run to run.
        if !self.is_exploring() {
            self.check_conditions();
        }
    }

    pub(super) fn on_tick(&mut self) {
        if self.progress.is_waiting || !self.is_exploring() {
            self.progress.has_news = true;
            self.check_conditions();
        }
    }

    fn check_conditions(&mut self) -> Option<Next> {
        if !std::mem::take(&mut self.progress.has_news) {
            return None;
        }
        self.progress.checks += 1;
        self.wake(WaitKind::is_until);
        self.has_untils().then_some(Next::Go)
    }

    fn tell_observers(&mut self, rest: &Rest) -> Option<Next> {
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

    /// Whether the run is stuck unless a thread that the test did not start is serving it.
    pub fn is_probably_stuck(&self) -> bool {
        self.progress.is_probably_stuck
    }

    fn wait_unless_stuck(&mut self, rest: &Rest) -> Next {
        if let Some(next) = self.reason_to_wait(rest) {
            self.progress.is_waiting = next == Next::Wait;
            return next;
        }
        // An observer can say more about it: whom it waited for, and where that one stopped.
        if self.has_observers()
            && let Some(calm) = self.progress.calm.as_mut().filter(|calm| !calm.is_stuck)
        {
            calm.is_stuck = true;
            self.wake(WaitKind::observes);
            return Next::Go;
        }
        self.cancel_background()
            .unwrap_or(Next::Fail(Problem::Stuck))
    }

    /// What must be done before the run can be called stuck, if anything.
    fn reason_to_wait(&mut self, rest: &Rest) -> Option<Next> {
        let body = rest
            .runtimes
            .iter()
            .flat_map(|runtime| &runtime.tasks)
            .find(|task| task.id == TaskId::BODY);
        let hangs_on_purpose = body.is_some_and(|body| body.wakers == 0)
            && self.waits.of(TaskId::BODY).next().is_none();
        let expects_a_client = |id: ActorId| {
            let actor = self.actors.get(id);
            actor.is_url_lent() && actor.tasks().is_empty() && actor.url_connections() == 0
        };
        let may_move = rest.is_restless
            || hangs_on_purpose
            || self.has_untils()
            || !self.turns.all().is_empty()
            || self.may_server_answer()
            || self.actors.iter().map(|(id, _)| id).any(expects_a_client)
            || self.is_exploring() && !self.has_no_timer_left();
        if may_move {
            return Some(Next::Wait);
        }
        let Some(outside) = &rest.outside else {
            return Some(Next::LookOutside);
        };
        let has_helpers = rest.runtimes.iter().any(|runtime| runtime.helpers > 0);
        // The workers of a multi-thread runtime wait for data when they have nothing to do.
        let readers_are_workers =
            self.config.is_multi_thread && !has_helpers && self.are_waits_explained(rest);
        if outside.may_act()
            || outside.reading_threads > 0 && !readers_are_workers
            || !outside.open.is_empty()
        {
            return Some(Next::Wait);
        }
        let Some(timers) = &rest.real_timers else {
            return Some(Next::PeekAtTimers);
        };
        // A task that may only be asleep would go on, given a longer timeout.
        let may_be_asleep = |runtime: &RuntimeState| {
            timers.late.contains(&runtime.id)
                && runtime
                    .tasks
                    .iter()
                    .any(|task| task.wakers == 1 && !self.is_explained(task, rest))
        };
        if timers.is_any_in_time || rest.runtimes.iter().any(may_be_asleep) {
            return Some(Next::Wait);
        }
        self.progress.is_probably_stuck = outside.may_hear_from_strangers
            && (has_helpers || !self.are_waits_explained(rest))
            || outside.has_other_tests && body.is_some_and(|body| !self.is_explained(body, rest));
        self.progress.is_probably_stuck.then_some(Next::Wait)
    }

    fn are_waits_explained(&self, rest: &Rest) -> bool {
        rest.runtimes
            .iter()
            .flat_map(|runtime| &runtime.tasks)
            .all(|task| self.is_explained(task, rest))
    }

    /// Whether the task has something in the run to wait for, so that no channel need lead to a
    /// stranger.
    fn is_explained(&self, task: &TaskState, rest: &Rest) -> bool {
        let actor = self.actors.task(task.id).actor();
        task.wakers == 0
            || self
                .connections
                .of(actor)
                .any(|conn| conn.is_awaited() || conn.is_listening())
            || rest
                .exhausted_pools
                .iter()
                .any(|pool| [actor, ActorId::BODY].contains(pool))
    }

    /// Whether some statement may end with nothing in the run moving: it has a lock timeout, or is
    /// not blocked.
    pub(super) fn may_server_answer(&self) -> bool {
        let mut with_server = self
            .connections
            .iter()
            .filter(|(_, conn)| conn.is_with_server());
        with_server.any(|(id, _)| self.has_lock_timeouts || self.locks.of(id).is_none())
    }

    /// Whether a rest must wait for this connection's statement to be answered or blocked.
    pub fn awaits(&self, conn: &Connection) -> bool {
        conn.is_with_server() && (self.phase == Phase::Body || self.is_awaited_in_ending(conn))
    }
}
