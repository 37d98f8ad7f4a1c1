//! The state of an explored run, and what events do to it.

mod release;

use std::collections::BTreeSet;

use super::absences::{Absences, Cause, Status};
use super::connections::AfterEffect;
use super::coverage::{Conflict, Doubt};
use super::footprints::{Answered, Footprints, Part};
use super::lanes::{Lanes, Pending};
use super::polling::{Exchange, Polling};
use super::recorder::Recorder;
use super::sql_errors::is_rollback;
use super::timed_loops::Delays;
use super::turns::Turn;
use super::{ActorKind, Answer, Halt, Loan, Next, Order, Rest, Run, TaskKind, Trace, Void};
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId, TurnId};
use crate::search::{Format, Queues};
use crate::timeline::Reply;

/// The most steps that one run may have, the later rounds of polling loops apart.
pub(crate) const MAX_STEPS: usize = 100_000;

pub(super) struct Explorer {
    lanes: Lanes,
    recorder: Recorder,
    polling: Polling,
    delays: Delays,
    absences: Absences,
    /// The statements that have been answered since the last rest.
    answered: Vec<Answered>,
    /// The actors whose time has been skipped since their last step.
    slept: BTreeSet<ActorId>,
    /// The actors with a polling loop that has nothing new to see.
    idle_pollers: BTreeSet<ActorId>,
    /// What a replay token says, in place of the lessons.
    holds_starts: Option<bool>,
    format: Format,
    /// What is to be done with the answers to stub calls that have been let go.
    call_plans: Vec<(Turn, AfterEffect)>,
    has_cut_polling: bool,
    has_strays: bool,
}

/// The same for two steps of one actor after which it is likely to do the same.
fn outcome(actor: ActorId, shape: Fnv, reply: &Reply) -> Fnv {
    let has_rows = reply.rows.or(reply.changed).is_some_and(|rows| rows > 0);
    shape
        .with(actor.index().to_le_bytes())
        .with([u8::from(has_rows), u8::from(reply.error.is_some())])
}

impl Explorer {
    pub fn new(order: Order) -> Self {
        let (recorder, token) = match order {
            Order::Schedule {
                schedule,
                reduction: Some(reduction),
            } => {
                let footprints =
                    Footprints::new(reduction.classify, reduction.are_footprints_hidden);
                let recorder = Recorder::new(Some(footprints), schedule.moves, schedule.answers);
                (recorder, None)
            }
            Order::Schedule { .. } => (Recorder::new(None, Vec::new(), Vec::new()), None),
            Order::Token { token, .. } => {
                (Recorder::new(None, Vec::new(), Vec::new()), Some(token))
            }
        };
        Self {
            lanes: Lanes::default(),
            recorder,
            polling: Polling::default(),
            delays: Delays::default(),
            absences: Absences::default(),
            answered: Vec::new(),
            slept: BTreeSet::new(),
            idle_pollers: BTreeSet::new(),
            holds_starts: token.as_ref().map(|token| token.holds_starts),
            format: token.map_or(Format::Second, |token| token.format),
            call_plans: Vec::new(),
            has_cut_polling: false,
            has_strays: false,
        }
    }

    /// Whether the actor has a polling loop with nothing new to see.
    pub fn is_idle(&self, actor: ActorId) -> bool {
        self.idle_pollers.contains(&actor)
    }

    pub fn polling(&self) -> &Polling {
        &self.polling
    }

    pub fn delays(&mut self) -> &mut Delays {
        &mut self.delays
    }

    pub fn absences(&self) -> &Absences {
        &self.absences
    }

    pub fn absences_mut(&mut self) -> &mut Absences {
        &mut self.absences
    }

    pub fn note_sleep(&mut self, actor: ActorId) {
        self.slept.insert(actor);
    }

    pub fn lanes(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    /// The steps that wait for their turn.
    pub fn waiting(&self) -> impl Iterator<Item = (&Pending, TurnId)> {
        self.lanes.waiting()
    }

    pub fn take_call_plan(&mut self, turn: TurnId) -> Option<(Turn, AfterEffect)> {
        self.call_plans
            .extract_if(.., |(call, _)| call.id == turn)
            .next()
    }

    pub fn note_injection(&mut self) {
        self.recorder.note_injection();
    }

    pub fn note_task_end(&mut self) {
        self.recorder.note_task_end();
        self.note_news();
    }

    /// Something has happened that a polling loop may see.
    pub fn note_news(&mut self) {
        self.polling.note_news();
        self.idle_pollers.clear();
        self.absences
            .change_status(None, Status::Idle, Status::Fresh);
    }

    pub fn into_trace(mut self, holds_starts: bool) -> Trace {
        Trace {
            holds_starts,
            is_unreducible: !self.recorder.is_reducible(),
            are_footprints_hidden: self
                .recorder
                .footprints()
                .and_then(|footprints| footprints.are_hidden()),
            has_cut_polling: self.has_cut_polling,
            has_strays: self.has_strays,
            steps: self.recorder.into_steps(),
        }
    }
}

impl Run {
    pub fn is_exploring(&self) -> bool {
        self.explorer.is_some() && self.is_scheduling()
    }

    /// Whether the run will be explored once it has its first task.
    pub fn has_explorer(&self) -> bool {
        self.explorer.is_some()
    }

    /// The explorer, while steps are being held.
    pub(super) fn exploring(&mut self) -> Option<&mut Explorer> {
        let is_scheduling = self.is_scheduling();
        self.explorer.as_mut().filter(|_| is_scheduling)
    }

    /// Whether the run is not the replay of a token of the first format.
    pub fn has_current_rules(&self) -> bool {
        let explorer = self.explorer.as_ref();
        explorer.is_none_or(|explorer| explorer.format != Format::First)
    }

    pub fn holds_starts(&self) -> bool {
        self.explorer
            .as_ref()
            .is_some_and(|explorer| explorer.holds_starts.unwrap_or(self.lessons.holds_starts()))
    }

    /// What the step that is under way is expected to do to those who wait for locks.
    pub fn expected_queues(&self) -> Queues {
        // What a test waits to see must come from the server itself.
        let explorer = self
            .explorer
            .as_ref()
            .filter(|_| self.is_scheduling() && !self.has_observers());
        explorer
            .map(|explorer| explorer.recorder.expected_queues())
            .unwrap_or_default()
    }

    /// Whether the latest step repeats an earlier one. Such steps are the scheduler's doing, so
    /// their time is too.
    pub fn is_proving_loop(&self) -> bool {
        let is_proving = |explorer: &Explorer| {
            explorer
                .recorder
                .last_lane()
                .is_some_and(|lane| explorer.polling.is_proving(lane))
        };
        self.explorer.as_ref().is_some_and(is_proving)
    }

    pub(super) fn note_conflict(&mut self, conflict: Conflict) {
        if let Some(explorer) = self.exploring() {
            explorer.recorder.note_conflict(conflict);
        }
    }

    pub(super) fn doubt(&mut self, doubt: Doubt) {
        self.findings.doubts.insert(doubt);
    }

    pub(super) fn void(&mut self, void: Void) {
        if void == Void::Restart {
            self.lessons.trials().abandon();
        }
        self.halt(Halt::Void(void));
    }

    pub(super) fn explore_start(&mut self, actor: ActorId, kind: TaskKind) {
        let is_stirred = self.progress.is_stirred(ActorId::BODY);
        let Some(explorer) = self.exploring() else {
            return;
        };
        explorer.absences.count_task(actor);
        explorer.absences.open(
            actor,
            if kind == TaskKind::Background {
                Cause::Background
            } else {
                Cause::Start
            },
        );
        if is_stirred && explorer.recorder.last_lane().is_some() {
            self.doubt(Doubt::LateSpawn);
        }
    }

    pub(super) fn on_loan(&mut self, actor: ActorId, what: Loan) {
        let own = self.actors.get(actor);
        let is_unseen =
            !own.is_lent() && own.tasks().is_empty() && own.kind() == ActorKind::Application;
        self.actors.lend(actor, what);
        if is_unseen && let Some(explorer) = &mut self.explorer {
            explorer.absences.open(actor, Cause::Loan);
        }
    }

    /// The actor has come to a gate or a stub, where the test knows that it is.
    pub(super) fn explore_stop(&mut self, actor: ActorId) {
        if let Some(explorer) = self.exploring() {
            explorer.absences.close(actor);
        }
    }

    pub(super) fn explore_crash(&mut self, actor: ActorId) {
        if let Some(explorer) = self.exploring() {
            explorer.absences.close_all(actor);
        }
    }

    /// The actor has a new statement or call.
    pub(super) fn note_arrival(&mut self, actor: ActorId) {
        self.skips.note_arrival();
        self.injections.note_arrival(actor);
        let Some(explorer) = self.exploring() else {
            return self.progress.note_activity();
        };
        let is_idle_poll = explorer.idle_pollers.contains(&actor);
        let absence = explorer.absences.close(actor);
        if is_idle_poll {
            return;
        }
        self.progress.note_activity();
        let Some(absence) = absence.filter(|absence| absence.status == Status::Passed) else {
            return;
        };
        // A task of the body's, such as a mock server, runs in real time.
        if self.progress.is_stirred(actor) || self.progress.is_stirred(ActorId::BODY) {
            self.note_return_from_outside(absence.point);
        } else if absence.cause == Cause::Start && !self.skips.is_under_way() {
            self.hold_starts();
        }
    }

    /// A task had to wait for another before its first step, so which of them starts first matters.
    fn hold_starts(&mut self) {
        if self
            .explorer
            .as_ref()
            .is_some_and(|explorer| explorer.holds_starts.is_none())
            && !self.lessons.holds_starts()
        {
            self.lessons.hold_starts();
            self.void(Void::Restart);
        }
    }

    /// The body, a holder or nobody has sent a statement or made a call, which no scheduler holds.
    pub(super) fn note_unscheduled(&mut self, actor: ActorId) {
        let is_unseen =
            |(_, actor): (_, &super::actors::Actor)| actor.is_lent() && actor.tasks().is_empty();
        let is_between_steps = self.actors.live(TaskKind::Foreground).next().is_some()
            || self.actors.iter().any(is_unseen);
        // Through the test's URL, the check of an `until` cannot be told from the application.
        let is_stray = actor == ActorId::NOBODY && is_between_steps && !self.has_untils();
        let Some(explorer) = self.exploring() else {
            return;
        };
        explorer.has_strays |= is_stray;
        // What the body does once every task has ended cannot come between them.
        // Nor can it see whether a dropped transaction has been rolled back yet.
        let syntax = self.config.syntax;
        let has_work = self
            .turns
            .all()
            .iter()
            .any(|turn| !is_rollback(&turn.text, syntax))
            || self.actors.live(TaskKind::Background).next().is_some();
        if is_between_steps || has_work {
            self.note_conflict(Conflict::UnscheduledStatement);
        }
    }

    pub(super) fn on_answer(&mut self, answer: Answer) {
        match answer {
            Answer::HidesFootprints(are_hidden) => self.footprints().set_hidden(are_hidden),
            Answer::Touched { conn, touch } => self.footprints().answer(conn, touch),
            Answer::Routines(routines) => self.lessons.learn_routines(routines),
            Answer::HasSessionLock(has_one) => self.on_session_lock(has_one),
        }
    }

    fn footprints(&mut self) -> &mut Footprints {
        let recorder = self.explorer.as_mut().map(|own| &mut own.recorder);
        let footprints = recorder.and_then(Recorder::footprints);
        footprints.expect("only footprints have such questions")
    }

    /// This part of the connection's statement has ended.
    pub(super) fn note_answer(&mut self, id: ConnId, reply: Reply, part: Part) {
        let Some(explorer) = &mut self.explorer else {
            return;
        };
        let Some(step) = explorer.lanes.released_on(id) else {
            // The body's own statement.
            return explorer.note_news();
        };
        let actor = step.lane.actor;
        let conn = self.connections.get_mut(id);
        let statement = conn.statement().expect("the statement is under way");
        if part != Part::Uncommitted {
            let outcome = outcome(actor, step.shape, &reply);
            explorer.absences.open_after_step(actor, outcome);
        }
        explorer.recorder.note_rows(step.lane, &reply);
        explorer.answered.push(Answered {
            conn: id,
            sql: statement.sql.clone(),
            values: conn.values(),
            reply,
            was_in_transaction: statement.was_in_transaction,
            part,
        });
        if part != Part::Uncommitted {
            self.note_latest(actor, step.shape);
        }
    }

    /// A statement has had an effect that its actor has not heard of.
    pub(super) fn note_effect(&mut self) {
        if let Some(explorer) = self.exploring() {
            explorer.note_news();
        }
    }

    /// Takes in the steps that have ended, and where everybody waits. Gives `Go` if that has made
    /// the run void.
    pub(super) fn explore_rest(&mut self, rest: &Rest) -> Option<Next> {
        self.exploring()?;
        let was_skipping = self.skips.is_under_way();
        self.learn_from_skip();
        let absences = &mut self.explorer.as_mut()?.absences;
        let left = absences.update(&rest.runtimes, &self.actors, &self.waits, &self.turns);
        self.learn_from_sites(&left, was_skipping);
        let explorer = self.explorer.as_mut()?;
        let mut answered = std::mem::take(&mut explorer.answered);
        for ran in answered.extract_if(.., |answered| answered.part == Part::Uncommitted) {
            if let Some(step) = explorer.lanes.on(ran.conn) {
                let outcome = outcome(step.lane.actor, step.shape, &ran.reply);
                explorer.recorder.note_ended(&step, Some(ran), outcome);
            }
        }
        let mut found = None;
        for step in explorer.lanes.take_ended(&self.turns, &self.connections) {
            let actor = step.lane.actor;
            if step.turn.is_some() {
                explorer.recorder.note_conflict(Conflict::Withdrawal);
            }
            let statement = answered
                .extract_if(.., |answered| Some(answered.conn) == step.conn)
                .next();
            let reply = statement
                .as_ref()
                .map(|statement| statement.reply.clone())
                .unwrap_or_default();
            explorer
                .recorder
                .note_ended(&step, statement, outcome(actor, step.shape, &reply));

            let exchange = Exchange::new(step.shape, reply.digest());
            let has_slept = explorer.slept.remove(&actor);
            let known = self.lessons.loops();
            found = found.or(explorer
                .polling
                .record(step.lane, exchange, has_slept, known));
            if explorer.polling.is_idle(step.lane, known) {
                explorer.idle_pollers.insert(actor);
                explorer
                    .absences
                    .change_status(Some(actor), Status::Fresh, Status::Idle);
            } else if !explorer.polling.is_in_loop(step.lane) {
                explorer.note_news();
                self.progress.note_activity();
            }
        }
        if let Some(found) = found {
            self.lessons.learn_loop(found);
            self.void(Void::Restart);
        }
        self.halt.is_some().then_some(Next::Go)
    }
}
