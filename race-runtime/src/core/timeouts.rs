//! Firing timers when nothing else can move.
//!
//! A *sweep* moves the actors' clocks on together until something happens. It is made only if
//! nothing outside the run could get there first; otherwise the clocks follow real time. The ending
//! makes one too, so that a helper's last sleep is not waited for.

use std::time::Duration;

use super::absences::Status;
use super::lessons::{Lessons, Point, Timer};
use super::outside::GRACE;
use super::sleeps::{Purpose, Travel};
use super::{Next, Outside, Rest, Run, RuntimeState, Void};
use crate::ids::ActorId;

/// A runtime that takes this many jumps with nothing to show for them only ticks.
const MAX_JUMPS: usize = 500;
/// How far the passes of a sweep go, and how far the last one goes.
const NEAR: Duration = Duration::from_secs(3600);
pub(super) const FAR: Duration = Duration::from_secs(25 * 3600);
/// The longest that threads which the test did not start can hold a timeout back, once in each
/// test.
const STRANGERS: Duration = Duration::from_secs(5);

/// The passes of a sweep. What may be a sleep goes first, so that it never fires another actor's
/// timeout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pass {
    UnknownHelpers,
    SuspectHelpers,
    All,
    Far,
}

pub(super) struct Sweep {
    pass: Pass,
    /// Each clock of the pass is moved this far before any goes further.
    horizon: Duration,
    /// Where the actor that was moved last is waiting.
    points: Vec<Point>,
    /// Other actors may have had hidden timers too.
    has_rivals: bool,
    is_blocked: bool,
    travelled: Duration,
    /// The site of the task that it has woken, if that showed its timer.
    site: Option<Point>,
}

impl Sweep {
    pub fn note_skip(&mut self, travelled: Duration, site: Option<Point>) {
        self.travelled = travelled;
        self.site = site;
    }

    pub fn has_fired_hidden_sleep(&self) -> bool {
        self.site.is_none() && !self.is_blocked
    }

    /// The points at which the timer that fired may be a timeout around a wait for another's sleep.
    pub fn suspects(&self, lessons: &Lessons) -> Vec<Point> {
        let is_suspect = |point: &Point| {
            self.has_rivals && self.site.is_none() && lessons.timer(*point).is_none()
        };
        self.points.iter().copied().filter(is_suspect).collect()
    }

    fn next_pass(&mut self) -> Option<()> {
        self.pass = match self.pass {
            Pass::UnknownHelpers => Pass::SuspectHelpers,
            Pass::SuspectHelpers => Pass::All,
            Pass::All => Pass::Far,
            Pass::Far => return None,
        };
        self.horizon = Duration::ZERO;
        Some(())
    }
}

impl Run {
    /// Whether a sweep has shown that no timer of an actor could fire within the test's timeout.
    pub(super) fn has_no_timer_left(&self) -> bool {
        self.skips.swept(self.activity()) == Some(true)
    }

    pub(super) fn fire_timeout(&mut self, rest: &Rest) -> Option<Next> {
        let is_winding_down = self.is_winding_down();
        if !self.is_exploring() && !is_winding_down || rest.is_restless {
            return None;
        }
        if self.skips.swept(self.activity()).is_some() {
            return None;
        }
        let mut runtimes: Vec<_> = rest
            .runtimes
            .iter()
            .filter(|runtime| self.may_have_timer(runtime))
            .collect();
        let count = runtimes.len();
        runtimes.retain(|runtime| self.may_be_moved(runtime));
        if runtimes.is_empty() {
            self.skips.end_sweep(self.activity(), count == 0);
            return None;
        }
        let Some(outside) = &rest.outside else {
            return Some(Next::LookOutside);
        };
        let is_sweeping = matches!(
            self.skips.trip().map(|trip| &trip.purpose),
            Some(Purpose::Sweep(_))
        );
        let movable = runtimes.len();
        if is_winding_down {
            let callers = self.callers(rest, outside);
            let is_calling = runtimes
                .iter()
                .any(|runtime| callers.contains(&runtime.actor));
            let limit = if is_calling {
                self.patience()
            } else if outside.has_busy_threads || outside.has_child_processes {
                GRACE
            } else {
                Duration::ZERO
            };
            if !self.is_exploring() && self.progress.waited(rest) < limit {
                return Some(Next::Wait);
            }
            runtimes.retain(|runtime| !callers.contains(&runtime.actor));
        } else {
            if outside.may_act()
                || self.may_server_answer()
                || !self.callers(rest, outside).is_empty()
            {
                return None;
            }
            match rest.has_real_timer() {
                None if !is_sweeping => return Some(Next::PeekAtTimers),
                Some(true) => return None,
                _ => {}
            }
            if self.progress.waited(rest) >= STRANGERS.min(self.patience()) {
                self.lessons.ignore_strangers();
            }
            runtimes.retain(|runtime| !self.may_be_beaten(runtime, outside));
        }
        if runtimes.is_empty() {
            return None;
        }
        if !is_sweeping {
            let pass = if is_winding_down {
                Pass::All
            } else {
                Pass::UnknownHelpers
            };
            self.begin_trip(Purpose::Sweep(Sweep {
                pass,
                horizon: Duration::ZERO,
                points: Vec::new(),
                has_rivals: false,
                is_blocked: false,
                travelled: Duration::ZERO,
                site: None,
            }));
        }
        let next = self.sweep(&runtimes);
        if next.is_none() {
            let timeout = self.config.timeout;
            let trip = self.skips.trip()?;
            let is_clear = |travel: Travel| travel.has_no_timer || travel.by >= timeout.min(FAR);
            let has_no_timer_left =
                count == runtimes.len() && runtimes.iter().all(|own| is_clear(trip.travel(own.id)));
            if movable == runtimes.len() {
                self.skips.end_sweep(self.activity(), has_no_timer_left);
            }
        }
        next
    }

    fn has_task_timer(&self, runtime: &RuntimeState) -> bool {
        self.sites_on(runtime.id)
            .any(|site| !site.timers.is_empty())
    }

    fn may_have_timer(&self, runtime: &RuntimeState) -> bool {
        let is_cancelled = runtime.is_background && runtime.tasks.is_empty();
        runtime.actor != ActorId::BODY
            && !is_cancelled
            && (self.may_hide_timer(runtime) || self.has_task_timer(runtime))
    }

    /// Holding a statement must not fire a timeout, and a loop with nothing new to see sleeps in
    /// real time.
    fn may_be_moved(&self, runtime: &RuntimeState) -> bool {
        let is_idle = self.explorer.as_ref().is_some_and(|explorer| {
            explorer
                .absences()
                .of(runtime.actor)
                .any(|absence| absence.status == Status::Idle)
        });
        // In the ending, a heartbeat's next beat is never let go, and the actor's other helpers
        // must still finish.
        let has_other_work =
            self.is_winding_down() && runtime.tasks.is_empty() && runtime.helpers > 1;
        has_other_work || !is_idle && !self.turns.has(runtime.actor)
    }

    /// Whether something outside that is not known to be at work could still end the wait before
    /// the timer does.
    fn may_be_beaten(&self, runtime: &RuntimeState, outside: &Outside) -> bool {
        let has_strangers = outside.has_active_strangers && !self.lessons.ignores_strangers();
        if !self.has_task_timer(runtime) {
            return has_strangers && outside.open.contains(&runtime.id);
        }
        let is_blocked = self.has_statement_under_way(runtime.actor);
        outside.reading_threads > 0 || !is_blocked && (has_strangers || !outside.open.is_empty())
    }

    fn helper_points(&self, actor: ActorId) -> Vec<Point> {
        let absences = self
            .explorer
            .iter()
            .flat_map(|explorer| explorer.absences().of(actor));
        absences.map(|absence| absence.point).collect()
    }

    fn first_pass_of(&self, runtime: &RuntimeState) -> Pass {
        if self.has_task_timer(runtime) || self.has_statement_under_way(runtime.actor) {
            return Pass::All;
        }
        let pass = |point| match self.lessons.timer(point) {
            None | Some(Timer::Sleep { .. } | Timer::Maybe { .. }) => Pass::UnknownHelpers,
            Some(Timer::Suspect) => Pass::SuspectHelpers,
            Some(_) => Pass::All,
        };
        self.helper_points(runtime.actor)
            .into_iter()
            .map(pass)
            .min()
            .unwrap_or(Pass::All)
    }

    /// The next skip of the sweep, unless it has come to its end.
    fn sweep(&mut self, runtimes: &[&RuntimeState]) -> Option<Next> {
        let is_winding_down = self.is_winding_down();
        let timeout = self.config.timeout;
        let passes: Vec<_> = runtimes
            .iter()
            .map(|runtime| self.first_pass_of(runtime))
            .collect();
        let trip = self.skips.trip()?;
        let travels: Vec<_> = runtimes
            .iter()
            .map(|runtime| trip.travel(runtime.id))
            .collect();
        let Purpose::Sweep(sweep) = &mut trip.purpose else {
            unreachable!("the trip is a sweep")
        };
        let (at, limit, rivals) = loop {
            let reach = match sweep.pass {
                _ if is_winding_down => timeout.min(FAR),
                Pass::Far => FAR,
                _ => NEAR,
            };
            let can_go = |at: &usize| {
                let travel = travels[*at];
                passes[*at] <= sweep.pass
                    && travel.by < reach
                    && travel.jumps < MAX_JUMPS
                    && !travel.has_no_timer
            };
            let going: Vec<_> = (0..runtimes.len()).filter(can_go).collect();
            let Some(&behind) = going.iter().min_by_key(|at| travels[**at].by) else {
                sweep.next_pass()?;
                continue;
            };
            if going.len() == 1 || is_winding_down || sweep.pass == Pass::Far {
                break (behind, None, 0);
            }
            if travels[behind].by >= sweep.horizon {
                sweep.horizon =
                    travels[behind].by + (travels[behind].by / 4).max(Duration::from_millis(1));
            }
            let rivals = if sweep.pass == Pass::UnknownHelpers {
                going.len() - 1
            } else {
                0
            };
            break (behind, Some(sweep.horizon - travels[behind].by), rivals);
        };
        let runtime = runtimes[at];
        // With a statement blocked, a helper's timer is most likely the timeout around it.
        let is_blocked = self
            .connections
            .of(runtime.actor)
            .any(|conn| conn.is_with_server());
        let points = self.helper_points(runtime.actor);
        if let Purpose::Sweep(sweep) = &mut self.skips.trip()?.purpose {
            sweep.points = points;
            sweep.has_rivals = rivals > 0;
            sweep.is_blocked = is_blocked;
        }
        Some(self.skip(runtime, limit))
    }

    /// A sweep has got `actor` somewhere. Unless it was blocked, that timer is a sleep from now on.
    pub(super) fn learn_from_sweep(&mut self, actor: ActorId, sweep: &Sweep) {
        let Some(explorer) = self.explorer.as_ref().filter(|_| !sweep.is_blocked) else {
            return;
        };
        let longest = sweep.travelled;
        let is_new = |point: &Point| self.lessons.timer(*point).is_none();
        let is_untried =
            |point: &Point| matches!(self.lessons.timer(*point), None | Some(Timer::Suspect));
        let trail = || {
            explorer
                .absences()
                .trail(actor)
                .chain(sweep.points.iter().copied())
        };
        let lessons: Vec<_> = if let Some(site) = sweep.site {
            [site]
                .into_iter()
                .filter(is_new)
                .map(|site| (site, Timer::Sleep { longest }))
                .collect()
        } else if let suspects @ [_, ..] = &sweep.suspects(&self.lessons)[..] {
            suspects
                .iter()
                .map(|point| (*point, Timer::Suspect))
                .collect()
        } else if trail().any(|point| is_untried(&point)) {
            trail()
                .filter(is_untried)
                .map(|point| (point, Timer::Maybe { longest }))
                .collect()
        } else {
            // Every point has been tried, so the sleep is longer than it was, or is not always there.
            let longer = |point: &Point| match self.lessons.timer(*point)? {
                Timer::Absent => Some((*point, Timer::Sleep { longest })),
                Timer::Sleep { longest: known } if known < FAR => Some((
                    *point,
                    Timer::Sleep {
                        longest: known * 2 + longest,
                    },
                )),
                _ => None,
            };
            sweep.points.iter().filter_map(longer).collect()
        };
        for (point, timer) in lessons {
            self.lessons.learn_timer(point, timer);
            self.void(Void::Restart);
        }
    }
}
