//! The record of an explored run's steps, from which the search learns.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Question;
use super::connections::Connections;
use super::coverage::{Conflict, Reach};
use super::footprints::{Answered, Ended, Footprints, Measured, StepFacts, Unreduced};
use super::lanes::Pending;
use super::locks::Blocked;
use crate::engine::{Level, Schema};
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId};
use crate::search::{Answers, Lane, Move, Parking, Queues, Stage, Step, Tables};
use crate::timeline::Reply;

/// The step that was released last, while its effects come in.
struct OpenStep {
    conn: Option<ConnId>,
    /// Who was blocked when it was released.
    blocked: Vec<Blocked>,
    ended: Vec<Ended>,
    /// The actors whose steps have ended.
    moved: BTreeSet<ActorId>,
    /// A hash of whose steps have ended, and how.
    outcome: u64,
    conflicts_with_all: bool,
    /// The actors that have had a task end.
    finishers: BTreeSet<ActorId>,
    has_injection: bool,
}

pub(super) struct Recorder {
    steps: Vec<Step>,
    /// How many of them were choices of the search.
    chosen: usize,
    open: Option<OpenStep>,
    footprints: Option<Footprints>,
    /// What the server said about the first steps in earlier runs, for as long as this run has the
    /// same past.
    remembered: Vec<Arc<Answers>>,
    planned: Vec<Move>,
    /// The first conflict that makes every footprint worthless.
    unreducible: Option<Conflict>,
    unreduced: Unreduced,
}

impl Recorder {
    pub fn new(
        footprints: Option<Footprints>,
        planned: Vec<Move>,
        remembered: Vec<Arc<Answers>>,
    ) -> Self {
        Self {
            steps: Vec::new(),
            chosen: 0,
            open: None,
            footprints,
            remembered,
            planned,
            unreducible: None,
            unreduced: Unreduced::new(),
        }
    }

    pub fn footprints(&mut self) -> Option<&mut Footprints> {
        self.footprints.as_mut()
    }

    pub fn last_lane(&self) -> Option<Lane> {
        self.steps.last().map(|step| step.lane)
    }

    pub fn chosen(&self) -> usize {
        self.chosen
    }

    fn remembered(&self) -> Option<&Answers> {
        self.remembered
            .get(self.steps.len().checked_sub(1)?)
            .map(Arc::as_ref)
    }

    /// What the step that is under way is expected to do to those who wait for locks.
    pub fn expected_queues(&self) -> Queues {
        self.remembered()
            .map(|answers| answers.queues)
            .unwrap_or_default()
    }

    pub fn note_conflict(&mut self, conflict: Conflict) {
        match (conflict.reach(), &mut self.open) {
            // The fault is why, and that is a step of its own.
            (_, Some(open)) if open.has_injection && conflict == Conflict::Withdrawal => {}
            (Reach::Search, _) => self.unreducible = self.unreducible.or(Some(conflict)),
            (Reach::Step, Some(open)) => open.conflicts_with_all = true,
            (Reach::Step, None) => {}
        }
    }

    pub fn note_injection(&mut self) {
        if let Some(open) = &mut self.open {
            open.has_injection = true;
            open.conflicts_with_all = true;
        }
    }

    /// The lane's latest statement has had this reply.
    pub fn note_rows(&mut self, lane: Lane, reply: &Reply) {
        let mut steps = self.steps.iter_mut();
        let step = steps.rfind(|step| step.lane == lane && step.stage == Stage::Request);
        if let Some(write) = step.and_then(|step| step.write.as_mut()) {
            // A query that writes does not say how much.
            let unknown = reply.rows.map_or(0, |_| u64::MAX);
            write.rows = reply.changed.unwrap_or(unknown);
        }
    }

    pub fn note_task_end(&mut self, actor: ActorId) {
        if let Some(open) = &mut self.open {
            open.finishers.insert(actor);
        }
    }

    /// Something may depend on whether a statement really waits.
    pub fn forbid_parking(&mut self) {
        if let Some(footprints) = &mut self.footprints {
            *footprints.ordinary() = Tables::All;
        }
    }

    /// The tables on which no statement may be parked.
    pub fn ordinary(&mut self) -> Tables {
        let footprints = self.footprints.as_mut();
        footprints.map_or_else(Tables::default, |own| own.ordinary().clone())
    }

    /// A step has ended: the released one, or one that it woke. `outcome` stands for its actor,
    /// shape and reply.
    pub fn note_ended(&mut self, pending: &Pending, statement: Option<Answered>, outcome: Fnv) {
        let (Some(step), Some(open)) = (self.steps.last_mut(), &mut self.open) else {
            return;
        };
        let was_woken = step.lane != pending.lane;
        let error = statement
            .as_ref()
            .and_then(|statement| statement.reply.error.as_ref());
        step.server_chose |=
            was_woken && open.blocked.len() > 1 || error.is_some_and(|error| error.is_deadlock);
        open.moved.insert(pending.lane.actor);
        open.outcome = open.outcome.wrapping_add(outcome.0);
        let is_call = pending.conn.is_none() && pending.stage == Stage::Request;
        open.ended.push(Ended {
            lane: pending.lane,
            statement,
            stub: is_call.then_some(pending.shape),
            was_woken,
            outcome: outcome.0,
        });
    }

    /// Completes the record of the latest step, now that `enabled` can follow it.
    pub fn close(
        &mut self,
        enabled: &[Lane],
        blocked: &[Blocked],
        connections: &Connections,
        schema: &Schema,
        level: Level,
    ) -> Result<(), Question> {
        let Some(open) = &self.open else {
            return Ok(());
        };
        if self
            .remembered()
            .is_some_and(|answers| answers.outcome != open.outcome)
        {
            self.remembered.clear();
        }
        let at = self.steps.len() - 1;
        let actor = self.steps[at].lane.actor;
        let remembered = self.remembered.get(at).map(Arc::as_ref);
        let facts = StepFacts {
            actor,
            released: open.conn,
            is_plain: !open.conflicts_with_all && open.finishers.is_subset(&open.moved),
            ended: &open.ended,
            blocked_before: &open.blocked,
            blocked,
            connections,
            schema,
            level,
            remembered,
        };
        let measured = self
            .footprints
            .as_mut()
            .map(|footprints| footprints.measure(&facts))
            .transpose()?;

        let open = self.open.take().expect("the step is open");
        let step = &mut self.steps[at];
        let mut has_changed_schema = false;
        if let Some(mut measured) = measured {
            has_changed_schema = measured.hides_footprints;
            self.unreduced.append(&mut measured.unreduced);
            open.describe(step, measured, blocked);
        } else {
            step.answers = Arc::new(Answers {
                touched: Vec::new(),
                queues: open.queues(blocked, &[], true),
                outcome: open.outcome,
            });
        }

        // An actor that came or went with no step of its own was woken by something that the proxy
        // cannot see.
        let has_changed = |lane: &&Lane| step.enabled.contains(lane) != enabled.contains(lane);
        let mut changed = step.enabled.iter().chain(enabled).filter(has_changed);
        if changed.any(|lane| lane.actor != actor && !open.moved.contains(&lane.actor)) {
            self.note_conflict(Conflict::HiddenWait);
        }
        if has_changed_schema {
            self.note_conflict(Conflict::SchemaChange);
        }
        Ok(())
    }

    pub fn begin(&mut self, step: Step, conn: Option<ConnId>, blocked: &[Blocked]) {
        assert!(
            self.open.is_none(),
            "a step is closed before the next begins"
        );
        if self.planned.get(self.steps.len()) != Some(&step.made()) {
            self.remembered.clear();
        }
        if !step.injections.is_empty() {
            self.forbid_parking();
        }
        self.chosen += usize::from(!step.is_forced);
        self.steps.push(step);
        self.open = Some(OpenStep {
            conn,
            blocked: blocked.into(),
            ended: Vec::new(),
            moved: BTreeSet::new(),
            outcome: 0,
            conflicts_with_all: false,
            finishers: BTreeSet::new(),
            has_injection: false,
        });
    }

    pub fn unreducible(&self) -> Option<Conflict> {
        self.unreducible
    }

    pub fn take_unreduced(&mut self) -> Unreduced {
        std::mem::take(&mut self.unreduced)
    }

    /// The last step keeps the footprint that it began with, which is everything.
    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }
}

impl OpenStep {
    fn describe(&self, step: &mut Step, mut measured: Measured, blocked: &[Blocked]) {
        step.footprint = measured.footprint;
        step.has_sole_lock = measured.has_sole_lock;
        if self.conflicts_with_all {
            step.footprint.may_do_anything();
        }
        for &actor in &self.finishers {
            let mut woken = measured.woken.iter_mut();
            match woken.find(|own| own.lane.actor == actor) {
                Some(woken) => woken.footprint.ends_task(),
                None => step.footprint.ends_task(),
            }
        }
        let may_have_unlocked = measured.may_have_unlocked || self.conflicts_with_all;
        if !measured.parked.is_empty() {
            let outcomes = measured.woken.iter().map(|own| own.outcome);
            let has_other_waiters = self.blocked.len() > measured.parked.len();
            step.parking = Some(Parking::Beside {
                answers: Arc::new(Answers {
                    touched: measured.touched.clone(),
                    queues: self.queues(blocked, &measured.parked, may_have_unlocked),
                    outcome: outcomes.fold(self.outcome, u64::wrapping_sub),
                }),
                server_chose: step.server_chose && has_other_waiters,
                woken: measured.woken,
            });
        }
        if let Some(table) = measured.parks {
            step.parking = Some(Parking::Parks(table));
        }
        step.answers = Arc::new(Answers {
            touched: measured.touched,
            queues: self.queues(blocked, &[], may_have_unlocked),
            outcome: self.outcome,
        });
    }

    /// What it did to the waiters, other than those that are `left_out`.
    fn queues(&self, blocked: &[Blocked], left_out: &[ConnId], may_have_unlocked: bool) -> Queues {
        let counts = |wait: &&Blocked| !left_out.contains(&wait.conn);
        let after = || blocked.iter().filter(counts);
        // A holder may give up one lock, and its waiter go on to the next that it has.
        let is_holder = after()
            .flat_map(|wait| &wait.holders)
            .any(|holder| Some(*holder) == self.conn);
        if after().next().is_none() {
            Queues::Empty
        } else if after().ne(self.blocked.iter().filter(counts)) || is_holder && may_have_unlocked {
            Queues::Changed
        } else {
            Queues::Unchanged
        }
    }
}
