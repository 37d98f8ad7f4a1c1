//! Skipping the timers that cannot be seen: a helper's, and those in a combinator with wakers of its
//! own.
//!
//! Such a timer first fires when nothing else can move. Each point that its actor had passed is then
//! tried in turn, to find where it was set. From there on, the actor's clock is moved at that point.

use std::time::Duration;

use super::{MAX_JUMPS, Purpose, Trip};
use crate::core::lessons::{Point, Stretch, Timer};
use crate::core::{Next, Rest, Run, RuntimeState, Void};
use crate::ids::ActorId;

/// A sleep that was skipped by as much as it was known to need, with nothing to show for that.
pub(super) struct Shortfall {
    pub actor: ActorId,
    point: Point,
    /// How far the actor's clocks have been moved since.
    pub moved_since: Duration,
}

impl Run {
    /// How far to skip for a hidden timer that may have been set at this point.
    fn reach_at(&self, actor: ActorId, point: Point) -> Option<Duration> {
        match self.lessons.timer(point)? {
            Timer::Maybe { longest } => Some(longest),
            // A back-off may be longer than any that has been seen.
            Timer::Sleep { longest } => match self.lessons.stretch(point) {
                Some(Stretch::Trying(further)) => Some(longest * 2 + further),
                Some(Stretch::Useless) | None => Some(longest * 2),
            },
            Timer::SleepAlone { longest } if !self.has_statement_under_way(actor) => {
                Some(longest * 2)
            }
            _ => None,
        }
    }

    pub(super) fn skip_hidden_sleep(&mut self, rest: &Rest) -> Option<Next> {
        let explorer = self.explorer.as_ref()?;
        let mut due = explorer
            .absences()
            .unskipped()
            .iter()
            .rev()
            .filter(|(actor, _)| !explorer.is_idle(*actor));
        let (actor, point, reach) =
            due.find_map(|&(actor, point)| Some((actor, point, self.reach_at(actor, point)?)))?;
        if self.skips.trip.as_ref().and_then(Trip::point) != Some(point) {
            self.begin_trip(Purpose::HiddenSleep { point });
        }
        let trip = self.skips.trip.as_ref()?;
        let has_further = |runtime: &&RuntimeState| {
            let travel = trip.travel(runtime.id);
            runtime.actor == actor
                && self.may_hide_timer(runtime)
                && travel.by < reach
                && travel.jumps < MAX_JUMPS
        };
        if let Some(runtime) = rest.runtimes.iter().find(has_further) {
            let left = reach - trip.travel(runtime.id).by;
            return Some(self.skip(runtime, Some(left)));
        }
        let has_moved = !trip.travels.is_empty();
        self.skips.trip = None;
        self.explorer.as_mut()?.absences_mut().mark_skipped(point);
        match (self.lessons.timer(point), self.lessons.stretch(point)) {
            _ if !has_moved => {}
            // It was not set here, and the actor's time has been spent on finding that out.
            (Some(Timer::Maybe { .. }), _) => {
                self.lessons.learn_timer(point, Timer::Absent);
                self.void(Void::Again);
            }
            (_, Some(Stretch::Trying(_))) => {
                self.lessons.set_stretch(point, Some(Stretch::Useless));
                self.void(Void::Again);
            }
            _ => self.skips.shortfalls.push(Shortfall {
                actor,
                point,
                moved_since: Duration::ZERO,
            }),
        }
        Some(Next::Go)
    }

    /// The skip at this point has got its actor somewhere.
    pub(super) fn learn_from_hidden_sleep(&mut self, trip: &Trip, point: Point) {
        let travelled = trip
            .travels
            .values()
            .map(|travel| travel.by)
            .max()
            .unwrap_or_default();
        match self.lessons.timer(point) {
            Some(Timer::Maybe { longest }) => {
                self.lessons.learn_timer(point, Timer::Sleep { longest });
            }
            Some(Timer::Sleep { longest }) if travelled > longest * 2 => {
                self.lessons
                    .learn_timer(point, Timer::Sleep { longest: travelled });
                self.lessons.set_stretch(point, None);
            }
            _ => {}
        }
        if let Some(explorer) = &mut self.explorer {
            explorer.absences_mut().mark_skipped(point);
            explorer.absences_mut().forget_trail(trip.actor);
        }
        self.stretch_shortfalls(trip.actor);
    }

    /// A hidden timer has fired, and may be one that an earlier skip stopped short of.
    pub(super) fn stretch_shortfalls(&mut self, actor: ActorId) {
        let own: Vec<_> = self
            .skips
            .shortfalls
            .extract_if(.., |short| short.actor == actor)
            .collect();
        for Shortfall {
            point, moved_since, ..
        } in own
        {
            if self.lessons.stretch(point).is_none() {
                self.lessons
                    .set_stretch(point, Some(Stretch::Trying(moved_since)));
                self.void(Void::Restart);
            }
        }
    }
}
