//! The places where the application waits without a statement, during an explored run.
//!
//! A task that the test spawned is polled by the executor, so its place is known: a [`Site`]. The
//! helpers that the application spawns cannot be seen one by one, so they are counted. Each start,
//! each spawn and each step that ends opens an [`Absence`], and the actor's next step, or the end
//! of a task or helper, closes the latest.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::RuntimeState;
use super::actors::Actors;
use super::lessons::Point;
use super::sites::Site;
use super::turns::Turns;
use super::waits::Waits;
use crate::harness::Fnv;
use crate::ids::{ActorId, TaskId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// A task that is waited for has been spawned.
    Start,
    Background,
    /// The pool or URL of an actor with no task has been handed out.
    Loan,
    /// The application has spawned a helper.
    Spawn,
    Step,
}

pub(super) struct Absence {
    pub actor: ActorId,
    pub point: Point,
    pub cause: Cause,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    /// No step has been released since it was first seen.
    Fresh,
    /// The others have gone on without it.
    Passed,
    /// It is the sleep of a polling loop that has nothing new to see, and takes its real time.
    Idle,
}

#[derive(Clone, Copy, Default)]
struct Headcount {
    tasks: usize,
    helpers: usize,
    url_connections: usize,
}

#[derive(Default)]
pub(super) struct Absences {
    /// Oldest first.
    open: Vec<Absence>,
    sites: Vec<Site>,
    /// The points just passed, at which a hidden timer may have been set and has not been skipped.
    unskipped: Vec<(ActorId, Point)>,
    /// Every point that each actor has passed since a hidden timer of its own last fired.
    trails: BTreeMap<ActorId, BTreeSet<Point>>,
    counts: BTreeMap<ActorId, Headcount>,
    /// Each actor's latest step that has ended: its shape, and the kind of its reply.
    latest: HashMap<ActorId, Fnv>,
}

impl Absences {
    pub fn all(&self) -> &[Absence] {
        &self.open
    }

    pub fn of(&self, actor: ActorId) -> impl DoubleEndedIterator<Item = &Absence> {
        self.open
            .iter()
            .filter(move |absence| absence.actor == actor)
    }

    /// The tasks that wait for something other than the run's own waits.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    pub fn site(&self, task: TaskId) -> Option<&Site> {
        self.sites.iter().find(|site| site.task == task)
    }

    /// Where the task was, if it has not been polled since.
    pub fn site_at(&self, task: TaskId, polls: u64) -> Option<&Site> {
        self.site(task).filter(|site| site.polls == polls)
    }

    pub fn open(&mut self, actor: ActorId, cause: Cause) {
        let latest = self.latest.get(&actor).copied().unwrap_or_default();
        let point = Point(latest.with(actor.index().to_le_bytes()).with([cause as u8]));
        self.unskipped.push((actor, point));
        self.trails.entry(actor).or_default().insert(point);
        self.open.push(Absence {
            actor,
            point,
            cause,
            status: Status::Fresh,
        });
    }

    /// A step has been answered. `outcome` stands for its shape and the kind of its reply.
    pub fn open_after_step(&mut self, actor: ActorId, outcome: Fnv) {
        self.latest.insert(actor, outcome);
        self.open(actor, Cause::Step);
    }

    /// Closes the actor's latest absence.
    pub fn close(&mut self, actor: ActorId) -> Option<Absence> {
        let at = self
            .open
            .iter()
            .rposition(|absence| absence.actor == actor)?;
        Some(self.open.remove(at))
    }

    pub fn close_all(&mut self, actor: ActorId) {
        self.open.retain(|absence| absence.actor != actor);
    }

    pub fn unskipped(&self) -> &[(ActorId, Point)] {
        &self.unskipped
    }

    pub fn mark_skipped(&mut self, point: Point) {
        if let Some(at) = self.unskipped.iter().rposition(|(_, own)| *own == point) {
            self.unskipped.remove(at);
        }
    }

    /// A step is going. `is_still_due` picks the sleeps that could not be skipped before it.
    pub fn keep_unskipped(&mut self, is_still_due: impl Fn(ActorId, Point) -> bool) {
        self.unskipped
            .retain(|(actor, point)| is_still_due(*actor, *point));
        self.unskipped.dedup();
    }

    pub fn trail(&self, actor: ActorId) -> impl Iterator<Item = Point> {
        self.trails.get(&actor).into_iter().flatten().copied()
    }

    pub fn forget_trail(&mut self, actor: ActorId) {
        self.trails.remove(&actor);
    }

    /// Changes the status of what has the status `from`, for one actor or for all.
    pub fn change_status(&mut self, actor: Option<ActorId>, from: Status, to: Status) {
        let absences = self
            .open
            .iter_mut()
            .map(|absence| (absence.actor, &mut absence.status));
        let sites = self
            .sites
            .iter_mut()
            .map(|site| (site.actor, &mut site.status));
        for (own, status) in absences.chain(sites) {
            if *status == from && actor.is_none_or(|actor| actor == own) {
                *status = to;
            }
        }
    }

    /// Takes in what a rest shows. Gives the sites that their tasks have left.
    pub fn update(
        &mut self,
        runtimes: &[RuntimeState],
        actors: &Actors,
        waits: &Waits,
        turns: &Turns,
    ) -> Vec<Site> {
        let of_actors = || {
            runtimes
                .iter()
                .filter(|runtime| runtime.actor != ActorId::BODY)
        };
        let mut counts: BTreeMap<ActorId, Headcount> = self
            .counts
            .keys()
            .map(|id| (*id, Default::default()))
            .collect();
        let mut left = std::mem::take(&mut self.sites);
        for runtime in of_actors() {
            let count = counts.entry(runtime.actor).or_default();
            count.tasks += runtime.tasks.len();
            count.helpers += runtime.helpers;
            for task in runtime.tasks.iter().filter(|task| task.wakers > 0) {
                let latest = self.latest.get(&runtime.actor).copied().unwrap_or_default();
                let same = left
                    .extract_if(.., |site| site.task == task.id && site.polls == task.polls)
                    .next();
                self.sites
                    .push(same.unwrap_or_else(|| Site::new(runtime, task, waits, latest)));
            }
        }
        for (actor, mut count) in counts {
            count.url_connections = actors.get(actor).url_connections();
            let may_be_elsewhere = actors.get(actor).is_lent() && !turns.has(actor);
            self.recount(actor, count, may_be_elsewhere);
        }
        left.retain(|site| !self.sites.iter().any(|now| now.point == site.point));
        left
    }

    /// A task has been spawned, and must not be taken for one that has ended when it is first
    /// counted.
    pub fn count_task(&mut self, actor: ActorId) {
        // What was lent is taken to be for this task.
        self.open
            .retain(|absence| absence.actor != actor || absence.cause != Cause::Loan);
        self.counts.entry(actor).or_default().tasks += 1;
    }

    fn recount(&mut self, actor: ActorId, now: Headcount, may_be_elsewhere: bool) {
        let before = self.counts.insert(actor, now).unwrap_or_default();
        // A driver spawns a helper of its own for a new pool or connection.
        let drivers = now.url_connections - before.url_connections;
        let spawned = now
            .helpers
            .saturating_sub(before.helpers)
            .saturating_sub(drivers);
        let ended =
            before.tasks.saturating_sub(now.tasks) + before.helpers.saturating_sub(now.helpers);
        // What a lent actor does on another thread is not counted, so only a look outside can close
        // its last absence.
        let fewest = usize::from(may_be_elsewhere);
        for _ in 0..ended {
            if self.of(actor).count() > fewest {
                self.close(actor);
            }
        }
        // A helper that has sent a statement at once has used up another's absence, which this
        // makes up for.
        for _ in 0..spawned {
            self.open(actor, Cause::Spawn);
        }
        while self.of(actor).count() > (now.tasks + now.helpers).max(fewest) {
            self.close(actor);
        }
    }
}
