//! What events and rests do to an explored run.

use super::{Explorer, outcome};
use crate::core::absences::{Cause, Status};
use crate::core::coverage::{Conflict, Doubt};
use crate::core::footprints::{Answered, Footprints, Part};
use crate::core::polling::Exchange;
use crate::core::recorder::Recorder;
use crate::core::sql_errors::is_rollback;
use crate::core::{ActorKind, Answer, Halt, Loan, Next, Rest, Run, TaskKind, Void};
use crate::engine::Level;
use crate::ids::{ActorId, ConnId};
use crate::search::{Format, Queues};
use crate::timeline::Reply;

impl Run {
    pub fn is_exploring(&self) -> bool {
        self.explorer.is_some() && self.is_scheduling()
    }

    /// Whether the run will be explored once it has its first task.
    pub fn has_explorer(&self) -> bool {
        self.explorer.is_some()
    }

    /// The explorer, while steps are being held.
    pub(in crate::core) fn exploring(&mut self) -> Option<&mut Explorer> {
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
        self.explorer.as_ref().is_some_and(is_proving) || self.is_hurrying_poller()
    }

    pub(in crate::core) fn note_conflict(&mut self, conflict: Conflict) {
        if let Some(explorer) = self.exploring() {
            explorer.recorder.note_conflict(conflict);
        }
    }

    pub(in crate::core) fn doubt(&mut self, doubt: Doubt) {
        self.findings.doubts.insert(doubt);
    }

    pub(in crate::core) fn void(&mut self, void: Void) {
        if void == Void::Restart {
            self.lessons.trials().abandon();
        }
        self.halt(Halt::Void(void));
    }

    pub(in crate::core) fn explore_start(&mut self, actor: ActorId, kind: TaskKind) {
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

    pub(in crate::core) fn on_loan(&mut self, actor: ActorId, what: Loan) {
        let own = self.actors.get(actor);
        let is_unseen =
            !own.is_lent() && own.tasks().is_empty() && own.kind() == ActorKind::Application;
        self.actors.lend(actor, what);
        if is_unseen && let Some(explorer) = &mut self.explorer {
            explorer.absences.open(actor, Cause::Loan);
        }
    }

    /// The actor has come to a gate or a stub, where the test knows that it is.
    pub(in crate::core) fn explore_stop(&mut self, actor: ActorId) {
        if let Some(explorer) = self.exploring() {
            explorer.absences.close(actor);
        }
    }

    pub(in crate::core) fn explore_crash(&mut self, actor: ActorId) {
        if let Some(explorer) = self.exploring() {
            explorer.absences.close_all(actor);
        }
    }

    /// The actor has a new statement or call.
    pub(in crate::core) fn note_arrival(&mut self, actor: ActorId) {
        self.skips.note_arrival();
        self.cancellations.note_arrival(actor);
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
    pub(in crate::core) fn hold_starts(&mut self) {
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
    pub(in crate::core) fn note_unscheduled(&mut self, actor: ActorId) {
        let is_unseen = |(_, actor): (_, &crate::core::actors::Actor)| {
            actor.is_lent() && actor.tasks().is_empty()
        };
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

    pub(in crate::core) fn on_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Schema(schema) => self.lessons.learn_schema(schema),
            Answer::Touched { conn, touch } => self.footprints().answer(conn, touch),
            Answer::Shifted(ranges) => self.outcome.get_or_insert_default().ranges = ranges,
            Answer::HasSessionLock(has_one) => self.on_session_lock(has_one),
        }
    }

    pub(in crate::core) fn note_level(&mut self, level: Level) {
        // The footprints so far took the level to be lower.
        if self.lessons.raise_level(level) && !self.lacks_schema() {
            self.void(Void::Restart);
        }
    }

    /// Whether the run is explored, and no step has gone yet in this pass over the test.
    pub fn lacks_schema(&self) -> bool {
        self.has_explorer() && self.lessons.schema().is_none()
    }

    fn footprints(&mut self) -> &mut Footprints {
        let recorder = self.explorer.as_mut().map(|own| &mut own.recorder);
        let footprints = recorder.and_then(Recorder::footprints);
        footprints.expect("only footprints have such questions")
    }

    /// This part of the connection's statement has ended.
    pub(in crate::core) fn note_answer(&mut self, id: ConnId, reply: Reply, part: Part) {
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
            params: statement.params.clone(),
            reply,
            was_in_transaction: statement.was_in_transaction,
            part,
        });
        if part != Part::Uncommitted {
            self.note_latest(actor, step.shape);
        }
    }

    /// A statement has had an effect that its actor has not heard of.
    pub(in crate::core) fn note_effect(&mut self) {
        if let Some(explorer) = self.exploring() {
            explorer.note_news();
        }
    }

    /// Takes in the steps that have ended, and where everybody waits. Gives `Go` if that has made
    /// the run void.
    pub(in crate::core) fn explore_rest(&mut self, rest: &Rest) -> Option<Next> {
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
