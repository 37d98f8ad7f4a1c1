//! Waiting for an actor that something outside the run will bring back.
//!
//! An actor that waits for another actor must not be waited for, and one that waits for a file, a
//! mock server or a thread must, or its next step would land wherever the machine's speed put it.
//! Most such waits show: a thread of `spawn_blocking` at work, a socket that has had no answer. Any
//! other is learnt when the actor comes back with nothing in the run having moved, which makes that
//! run void.

use std::time::Duration;

use super::absences::{Absence, Cause, Status};
use super::coverage::Doubt;
use super::lessons::{Point, Return};
use super::{Next, Outside, Rest, Run, Void};
use crate::ids::{ActorId, TaskId};

/// Another thread or process cannot say that it has no more to send, so it is given this long.
pub(super) const GRACE: Duration = Duration::from_millis(200);

impl Outside {
    /// Whether something that the test has started, or asked, is at work.
    pub(super) fn may_act(&self) -> bool {
        self.is_in_flight
            || !self.unanswered.is_empty()
            || !self.remote.is_empty()
            || self.active_threads > 0
            || self.has_child_processes
    }

    /// Whether some other thread or process may have one of the run's URLs or pools.
    pub(super) fn has_relatives(&self) -> bool {
        !self.remote.is_empty()
            || self.active_threads + self.reading_threads > 0
            || self.has_child_processes
    }
}

impl Run {
    /// How long one wait for something outside may hold the others up.
    pub(super) fn patience(&self) -> Duration {
        self.config.timeout / 2
    }

    pub(super) fn on_wake_from_outside(&mut self, task: TaskId, polls: u64) {
        let Some(explorer) = self.exploring() else {
            return;
        };
        let site = explorer
            .absences()
            .site_at(task, polls)
            .filter(|site| site.status == Status::Passed);
        if let Some(point) = site.map(|site| site.point) {
            self.note_return_from_outside(point);
        }
    }

    /// The others had gone on without an actor, which has now come back by itself.
    pub(super) fn note_return_from_outside(&mut self, point: Point) {
        if !self.lessons.is_too_slow(point) && self.lessons.learn_return(point, Return::FromOutside)
        {
            self.void(Void::Restart);
        }
    }

    /// How many statements of other threads and processes wait at the proxy or the server, of one
    /// actor or of all.
    fn remote_statements(&self, outside: &Outside, actor: Option<ActorId>) -> usize {
        let remote = outside
            .remote
            .iter()
            .filter_map(|conn| self.connections.get(*conn));
        remote
            .filter(|conn| {
                conn.is_awaited() && actor.is_none_or(|actor| conn.owner().actor == actor)
            })
            .count()
    }

    /// The actors that have a call out of the run under way. A call that is itself held up by the
    /// run is none.
    pub(super) fn callers(&self, rest: &Rest, outside: &Outside) -> Vec<ActorId> {
        let held_up = self.remote_statements(outside, None);
        let are_threads_at_work = outside.active_threads > 0 || outside.reading_threads > held_up;
        let are_peers_at_work = outside.unanswered.len() > held_up;
        let is_calling = |runtime: &&super::RuntimeState| {
            let is_in_thread =
                runtime.blocking > self.remote_statements(outside, Some(runtime.actor));
            is_in_thread && are_threads_at_work
                || outside.unanswered.contains(&runtime.id) && are_peers_at_work
        };
        rest.runtimes
            .iter()
            .filter(is_calling)
            .map(|runtime| runtime.actor)
            .collect()
    }

    pub(super) fn wait_for_outside_work(&mut self, rest: &Rest) -> Option<Next> {
        self.skips.set_awaited(Vec::new());
        let absences = self
            .explorer
            .as_ref()
            .filter(|_| self.is_exploring())?
            .absences();
        let of_absences = absences
            .all()
            .iter()
            .map(|absence| (absence.actor, absence.point));
        let of_sites = absences.sites().iter().map(|site| (site.actor, site.point));
        let returns = |(_, point): &(ActorId, Point)| {
            self.lessons.return_at(*point) == Some(Return::FromOutside)
        };
        let mut expected: Vec<_> = of_absences.chain(of_sites).filter(returns).collect();
        let is_away = absences
            .all()
            .iter()
            .any(|absence| absence.cause != Cause::Spawn || absence.status == Status::Fresh);
        // The end of a cancelled task may have closed the absence of a helper that it was awaiting.
        let has_leftovers = |runtime: &super::RuntimeState| {
            runtime.helpers > 0 && self.cancellations.has(runtime.actor)
        };
        if !is_away
            && !rest.runtimes.iter().any(has_leftovers)
            && expected.is_empty()
            && rest.runtimes.iter().all(|runtime| runtime.blocking == 0)
        {
            return None;
        }
        let Some(outside) = &rest.outside else {
            return Some(Next::LookOutside);
        };
        if outside.is_in_flight {
            return Some(Next::Wait);
        }

        let mut callers = self.callers(rest, outside);
        let count = callers.len();
        callers.retain(|actor| !self.lessons.is_slow_caller(*actor));
        if callers.len() < count {
            self.doubt(Doubt::OutsideWork);
        }
        expected.retain(|(actor, _)| self.remote_statements(outside, Some(*actor)) == 0);
        let may_return = outside.may_act()
            || outside.has_relatives()
            || outside.has_active_strangers
            || !outside.open.is_empty();
        if !expected.is_empty() && !may_return {
            match rest.has_real_timer() {
                None => return Some(Next::PeekAtTimers),
                Some(false) => expected.clear(),
                Some(true) => {}
            }
        }
        if callers.is_empty() && expected.is_empty() {
            return None;
        }
        if self.progress.waited(rest) < self.patience() {
            callers.extend(expected.iter().map(|(actor, _)| *actor));
            self.skips.set_awaited(callers);
            return Some(Next::Wait);
        }
        for actor in callers {
            self.lessons.learn_slow_caller(actor);
        }
        for (_, point) in expected {
            self.lessons.learn_return(point, Return::TooSlow);
        }
        self.void(Void::Restart);
        Some(Next::Go)
    }

    /// Gives an actor on another thread or in another process the time to send its next statement.
    pub(super) fn give_grace(&mut self, rest: &Rest) -> Option<Next> {
        let absences = self
            .explorer
            .as_ref()
            .filter(|_| self.is_exploring())?
            .absences();
        let is_too_slow = |point: Point| self.lessons.is_too_slow(point);
        if absences.all().iter().any(|own| is_too_slow(own.point))
            || absences.sites().iter().any(|own| is_too_slow(own.point))
        {
            self.findings.doubts.insert(Doubt::OutsideWork);
        }
        let fresh = absences
            .all()
            .iter()
            .filter(|absence| absence.status == Status::Fresh);
        let fresh: Vec<_> = fresh
            .filter(|own| self.actors.get(own.actor).is_lent())
            .map(|own| (own.actor, own.point))
            .collect();
        if fresh.is_empty() {
            return None;
        }
        let Some(outside) = &rest.outside else {
            return Some(Next::LookOutside);
        };
        for (actor, point) in fresh {
            if !self.may_be_remote(actor, outside) {
                self.forget_if_gone(actor, rest);
            } else if self.lessons.return_at(point).is_none() && self.progress.waited(rest) < GRACE
            {
                return Some(Next::Wait);
            } else {
                if self.lessons.return_at(point).is_none() {
                    self.lessons.learn_return(point, Return::Never);
                }
                self.doubt(Doubt::OtherProcess);
            }
        }
        None
    }

    /// Waits a little for a server, thread, process or task of the body's that an actor may have asked.
    ///
    /// A longer wait is learnt when the actor comes back to a run that has nothing else to do. A
    /// short one could end while a step is under way, and be taken for that step's doing.
    pub(super) fn wait_for_short_work(&mut self, rest: &Rest) -> Option<Next> {
        let explorer = self.explorer.as_ref().filter(|_| self.is_exploring())?;
        let is_new = |own: &&Absence| {
            own.status == Status::Fresh && self.lessons.return_at(own.point).is_none()
        };
        let away: Vec<_> = explorer.absences().all().iter().filter(is_new).collect();
        if away.is_empty() {
            return None;
        }
        let Some(outside) = &rest.outside else {
            return Some(Next::LookOutside);
        };
        // An answer may come in parts, so a socket that has had one may still be waited on.
        let may_be_reading = |runtime: &super::RuntimeState| {
            outside.open.contains(&runtime.id) && away.iter().any(|own| own.actor == runtime.actor)
        };
        let is_any_reading = rest.runtimes.iter().any(may_be_reading);
        let points: Vec<_> = away.iter().map(|own| own.point).collect();
        if !is_any_reading && !outside.has_busy_threads && !outside.has_child_processes {
            let mut runtimes = rest.runtimes.iter();
            runtimes.find(|runtime| runtime.actor == ActorId::BODY && runtime.helpers > 0)?;
            match rest.has_real_timer() {
                None => return Some(Next::PeekAtTimers),
                Some(false) => return None,
                Some(true) => {}
            }
        }
        if self.progress.waited(rest) < GRACE {
            return Some(Next::Wait);
        }
        for point in points {
            self.lessons.learn_return(point, Return::Never);
        }
        None
    }

    fn may_be_remote(&self, actor: ActorId, outside: &Outside) -> bool {
        let is_own = |conn: &&crate::ids::ConnId| {
            self.connections
                .get(**conn)
                .is_some_and(|conn| conn.owner().actor == actor)
        };
        let remote = outside.remote.iter().filter(is_own).count();
        if remote > 0 {
            // A thread or a process with a statement that waits has most likely nothing else to
            // send.
            return self.remote_statements(outside, Some(actor)) == 0;
        }
        let is_connected = self.connections.of(actor).next().is_some();
        !is_connected && (outside.active_threads > 0 || outside.has_child_processes)
    }

    /// Nothing elsewhere acts for the actor, so if it has nothing here either, it is not away but
    /// done.
    fn forget_if_gone(&mut self, actor: ActorId, rest: &Rest) {
        let is_here = |runtime: &super::RuntimeState| {
            runtime.actor == actor || runtime.actor == ActorId::BODY && runtime.helpers > 0
        };
        if !rest.runtimes.iter().any(is_here)
            && let Some(explorer) = &mut self.explorer
        {
            explorer.absences_mut().close_all(actor);
        }
    }
}
