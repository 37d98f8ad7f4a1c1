//! Proving that a run is stuck. Whatever could still move it is a reason to wait.

use crate::core::{Next, Problem, Rest, Run, RuntimeState, TaskState, WaitKind};
use crate::ids::{ActorId, TaskId};

impl Run {
    /// Whether the run is stuck unless a thread that the test did not start is serving it.
    pub fn is_probably_stuck(&self) -> bool {
        self.progress.is_probably_stuck
    }

    pub(super) fn wait_unless_stuck(&mut self, rest: &Rest) -> Next {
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
            || self
                .turns
                .all()
                .iter()
                .any(|turn| !self.waits_for_its_predecessor(turn))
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
    pub(in crate::core) fn may_server_answer(&self) -> bool {
        let mut with_server = self
            .connections
            .iter()
            .filter(|(_, conn)| conn.is_with_server());
        with_server.any(|(id, _)| self.has_lock_timeouts || self.locks.of(id).is_none())
    }
}
