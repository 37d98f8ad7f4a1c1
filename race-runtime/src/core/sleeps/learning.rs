//! What a skip, and the places where tasks wait, show about their timers.

use std::time::Duration;

use super::{Purpose, Trip};
use crate::core::lessons::Timer;
use crate::core::sites::{Kind, Site};
use crate::core::{Run, TaskState, Void, WaitKind};
use crate::ids::ActorId;

impl Run {
    /// A loop that sleeps has run into the timeout around it, only because others were being held.
    /// It is waiting for them, so it polls.
    pub(super) fn cut_loop_at_deadline(&mut self, woken: &[TaskState]) {
        let Some(explorer) = &self.explorer else {
            return;
        };
        let is_timed_out = |task: &&TaskState| {
            let site = explorer.absences().site(task.id);
            site.is_some_and(|site| matches!(site.timers[..], [_, .., outermost] if !task.timers.contains(&outermost)))
        };
        let Some(task) = woken.iter().find(is_timed_out) else {
            return;
        };
        let actor = self.actors.task(task.id).actor();
        let holds_others = self.turns.all().iter().any(|turn| turn.actor != actor);
        let suspects = explorer
            .polling()
            .suspects()
            .iter()
            .filter(|((own, _), _)| *own == actor && holds_others);
        let loops: Vec<_> = suspects.map(|(_, suspect)| suspect.clone()).collect();
        for found in loops {
            self.lessons.learn_loop(found);
            self.void(Void::Restart);
        }
    }

    /// Ends the trip that is under way if some actor has got somewhere, and learns what that shows.
    pub(in crate::core) fn learn_from_skip(&mut self) {
        let headway = self.headway();
        let Some(trip) = self.skips.trip.take_if(|trip| trip.began_at != headway) else {
            return;
        };
        let is_own_sleep = matches!(trip.purpose, Purpose::TaskSleep { .. });
        let is_held = trip.has_statement && self.turns.has(trip.actor);
        if !is_own_sleep && !is_held {
            self.move_sql_time(trip.actor, trip.runtime, trip.travel(trip.runtime).by);
        }
        match &trip.purpose {
            Purpose::TaskSleep { .. } => {}
            Purpose::HiddenSleep { point } => self.learn_from_hidden_sleep(&trip, *point),
            Purpose::Sweep(sweep) => {
                if sweep.has_fired_hidden_sleep() {
                    self.stretch_shortfalls(trip.actor);
                }
                if self.halt.is_none() {
                    self.learn_from_sweep(trip.actor, sweep);
                }
            }
        }
    }

    /// Learns from where the tasks now wait, and from the sites that they have `left`.
    pub(in crate::core) fn learn_from_sites(&mut self, left: &[Site], was_skipping: bool) {
        for site in left
            .iter()
            .filter(|site| site.kind == Kind::Mixed && !was_skipping)
        {
            self.lessons.note_beaten(site.point);
        }
        let Some(explorer) = &self.explorer else {
            return;
        };
        let mut was_passed_over = false;
        for site in explorer.absences().sites() {
            match site.kind {
                Kind::Timers => was_passed_over |= self.lessons.learn_sleep(site.timers[0]),
                Kind::Mixed => self.lessons.note_mixed(&site.timers),
                Kind::Opaque => {}
            }
        }
        if was_passed_over {
            self.void(Void::Restart);
        }
    }

    /// The body has ended. A worker that still waits for a tick or, say, a shutdown, was only ticking.
    pub(in crate::core) fn learn_ticks_of_workers(&mut self) {
        let Some(explorer) = self.explorer.as_ref().filter(|_| self.is_scheduling()) else {
            return;
        };
        let is_tick = |site: &&Site| {
            site.is_background
                && site.kind == Kind::Mixed
                && self.lessons.timer(site.point).is_none()
                && !self.has_statement_under_way(site.actor)
                && !self
                    .waits
                    .of(site.task)
                    .any(|wait| matches!(wait.kind, WaitKind::Stub(_)))
        };
        let ticks: Vec<_> = explorer
            .absences()
            .sites()
            .iter()
            .filter(is_tick)
            .map(|site| site.point)
            .collect();
        for point in ticks {
            self.lessons.learn_timer(
                point,
                Timer::Sleep {
                    longest: Duration::ZERO,
                },
            );
            self.void(Void::Restart);
        }
    }

    /// Something has gone wrong just after a skip that may have fired a timeout. Says whether the
    /// run is void for it.
    pub(in crate::core) fn blame_skip(&mut self) -> bool {
        if let Some(Trip {
            purpose: Purpose::Sweep(sweep),
            ..
        }) = &self.skips.trip
        {
            let suspects = sweep.suspects(&self.lessons);
            for point in &suspects {
                self.lessons.learn_timer(*point, Timer::Suspect);
                self.void(Void::Restart);
            }
            return !suspects.is_empty();
        }
        let trip = self
            .skips
            .trip
            .as_ref()
            .filter(|trip| trip.is_risky && self.halt.is_none());
        let Some((actor, point)) = trip.and_then(|trip| Some((trip.actor, trip.point()?))) else {
            return false;
        };
        let timer = match self.lessons.timer(point) {
            _ if !self.has_statement_under_way(actor) => Timer::Timeout,
            Some(Timer::Sleep { longest }) => Timer::SleepAlone { longest },
            None | Some(Timer::Beaten) => Timer::SleepAlone {
                longest: Duration::ZERO,
            },
            Some(_) => Timer::Timeout,
        };
        let was_only_tried = matches!(self.lessons.timer(point), Some(Timer::Maybe { .. }));
        self.lessons
            .learn_timer(point, if was_only_tried { Timer::Absent } else { timer });
        self.void(Void::Restart);
        true
    }

    /// The actor has stopped waiting for a statement.
    pub(in crate::core) fn blame_skip_of(&mut self, actor: ActorId) {
        if self
            .skips
            .trip
            .as_ref()
            .is_some_and(|trip| trip.actor == actor)
        {
            self.blame_skip();
        }
    }
}
