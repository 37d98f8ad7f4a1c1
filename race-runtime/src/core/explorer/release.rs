//! Choosing the step that goes next, and letting it go.

use super::{Explorer, MAX_STEPS, outcome};
use crate::core::absences::{Absence, Cause, Status};
use crate::core::connections::AfterEffect;
use crate::core::coverage::{Conflict, Doubt};
use crate::core::lanes::Pending;
use crate::core::lessons::Timer;
use crate::core::policy::{Choice, Offer};
use crate::core::polling::{Loop, Repetition};
use crate::core::serial::Going;
use crate::core::turns::{Release, Turn};
use crate::core::{Blocked, Next, Problem, Question, Rest, Run, TaskKind};
use crate::ids::ActorId;
use crate::injection::{Injected, Injection, Moment};
use crate::search::{Lane, Manner, Move, Stage, Step, Write};
use crate::timeline::Reply;

/// The lanes whose steps wait, by what each step is.
#[derive(Default)]
struct Waiting {
    enabled: Vec<Lane>,
    /// In order of arrival, so that loops take turns.
    due: Vec<Lane>,
    stale: Vec<Lane>,
}

impl Explorer {
    /// How a step that waits stands to the known loops. Its later stages stand as its first did.
    fn repetition(&self, step: &Pending, known: &[Loop]) -> Repetition {
        match step.stage {
            Stage::Request | Stage::Mark => self.polling.repetition(step.lane, step.shape, known),
            _ if step.is_forced => Repetition::Due,
            _ => Repetition::New,
        }
    }
}

impl Run {
    fn waiting(&mut self) -> Waiting {
        let is_winding_down = self.is_winding_down();
        let mut waiting = Waiting::default();
        let (Some(explorer), Some(schema)) = (&mut self.explorer, self.lessons.schema()) else {
            return waiting;
        };
        explorer.lanes.assign(
            &self.turns,
            &self.connections,
            explorer.recorder.last_lane(),
            |sql| schema.text(sql).meaning,
        );
        let explorer = self.explorer.as_ref().expect("it has just given out lanes");
        for (step, turn) in explorer.lanes.waiting() {
            let turn = self.turns.get(turn);
            if turn.is_some_and(|turn| self.waits_for_its_predecessor(turn)) {
                continue;
            }
            let repetition = explorer.repetition(step, self.lessons.loops());
            let is_under_way = step.conn.is_some() && step.stage != Stage::Request;
            let repeats_round = turn.is_some_and(|turn| turn.repeats_round);
            match repetition {
                // Only what is new is worth finishing.
                _ if is_winding_down
                    && !is_under_way
                    && (repeats_round || repetition != Repetition::New) => {}
                Repetition::New => waiting.enabled.push(step.lane),
                Repetition::Due => waiting.due.push(step.lane),
                Repetition::Stale => waiting.stale.push(step.lane),
            }
        }
        waiting.enabled.sort_unstable();
        waiting
    }

    fn current_waits(&self) -> Vec<Blocked> {
        self.locks
            .all()
            .iter()
            .filter(|blocked| blocked.is_current(&self.connections))
            .cloned()
            .collect()
    }

    /// Lets a step go, if there is one that the policy chooses or a polling loop that has something
    /// new to see.
    pub(in crate::core) fn release_step(&mut self, rest: &Rest) -> Option<Next> {
        if !self.is_exploring() {
            return self.start_together();
        }
        if self.lessons.schema().is_none() {
            return Some(Next::Ask(Question::Schema));
        }
        let waiting = self.waiting();
        if let Some(next) = self.release_body(waiting.enabled.is_empty()) {
            return Some(next);
        }
        if !waiting.enabled.is_empty()
            && let Err(question) = self.close_step(&waiting.enabled)
        {
            return Some(Next::Ask(question));
        }
        if self.serial.is_some() {
            return self.release_serially(waiting, rest);
        }
        let polling = [&waiting.due[..], &waiting.stale].concat();
        let last = self.explorer.as_ref()?.recorder.last_lane();
        let injections = self.offer_injections(&waiting.enabled);
        match self.policy.choose(&Offer {
            enabled: &waiting.enabled,
            injections: &injections,
            polling: &polling,
            last,
        }) {
            Choice::Move(made) => Some(self.release(made, waiting.enabled, injections, rest)),
            Choice::Nothing => waiting.due.first().map(|lane| self.force(*lane, rest)),
            Choice::Absent | Choice::Everybody => None,
        }
    }

    fn release_serially(&mut self, waiting: Waiting, rest: &Rest) -> Option<Next> {
        if let Some(written) = self.serial.as_mut()?.take_shifted() {
            let is_idle = !self
                .connections
                .all()
                .any(|conn| conn.is_in_transaction() || conn.is_busy());
            return Some(Next::Ask(Question::ShiftIds { written, is_idle }));
        }
        Some(match self.go_serially(&waiting.enabled, &waiting.due)? {
            Going::Move(made) => self.release(made, waiting.enabled, Vec::new(), rest),
            Going::Round(lane) => self.force(lane, rest),
            Going::Skipped => Next::Go,
        })
    }

    /// Nothing else can move: gives up on a token that does not fit, or lets a loop poll once more.
    pub(in crate::core) fn release_last_resort(&mut self, rest: &Rest) -> Option<Next> {
        self.exploring()?;
        let waiting = self.waiting();
        if waiting.enabled.is_empty() && waiting.due.is_empty() {
            return waiting.stale.first().map(|lane| self.force(*lane, rest));
        }
        let Some(outside) = &rest.outside else {
            return Some(Next::LookOutside);
        };
        if outside.may_act() && self.progress.waited(rest) < self.patience() {
            return Some(Next::Wait);
        }
        self.policy.give_up();
        Some(Next::Go)
    }

    /// Under `stress`, the first rest lets all go that have come to their first step.
    fn start_together(&mut self) -> Option<Next> {
        let held = self
            .turns
            .all()
            .iter()
            .filter(|turn| turn.release == Release::AtRest && !turn.repeats_round);
        let held: Vec<_> = held.map(|turn| turn.id).collect();
        if held.is_empty() || self.policy.choose(&Offer::default()) != Choice::Everybody {
            return None;
        }
        for turn in held {
            self.grant(turn);
        }
        Some(Next::Go)
    }

    fn close_step(&mut self, enabled: &[Lane]) -> Result<(), Question> {
        let blocked = self.current_waits();
        let recorder = &mut self
            .explorer
            .as_mut()
            .expect("only an explored run has steps")
            .recorder;
        let schema = self
            .lessons
            .schema()
            .expect("it is read before the first step");
        recorder.close(
            enabled,
            &blocked,
            &self.connections,
            schema,
            self.lessons.level(),
        )
    }

    fn force(&mut self, lane: Lane, rest: &Rest) -> Next {
        self.release(Move::plain(lane), Vec::new(), Vec::new(), rest)
    }

    /// Makes a move. A lane that is not among `enabled` repeats a polling loop, and is no choice.
    fn release(
        &mut self,
        made: Move,
        enabled: Vec<Lane>,
        injections: Vec<Move>,
        rest: &Rest,
    ) -> Next {
        let Move { lane, manner } = made;
        let is_forced = !enabled.contains(&lane);
        let enabled = if is_forced { vec![lane] } else { enabled };
        if let Err(question) = self.close_step(&enabled) {
            return Next::Ask(question);
        }
        self.note_what_is_passed(rest);
        if self.halt.is_some() {
            return Next::Go;
        }
        let blocked = self.current_waits();
        let explorer = self
            .explorer
            .as_mut()
            .expect("only an explored run has steps");
        if explorer.recorder.chosen() == MAX_STEPS {
            return Next::Fail(Problem::TooManySteps);
        }
        let step = explorer.lanes.of(lane);
        let turn = step.turn.and_then(|turn| self.turns.get(turn));
        let turn = turn.expect("the step is waiting").clone();
        // Replay tokens hold this hash.
        let shape = match step.stage {
            Stage::Request | Stage::Mark => step.shape,
            Stage::Rows => step.shape.with("rows"),
            Stage::Commit => step.shape.with("commit"),
            Stage::Answer => step.shape.with("answer"),
        };
        let shape = shape.with(self.actors.get(lane.actor).name());
        let writes = step.stage == Stage::Request && step.meaning.verb.may_write();
        let schema = self.lessons.schema().filter(|_| writes);
        let write = schema.map(|schema| Write {
            sql: turn.text.clone(),
            tables: schema.text(&turn.text).locked_tables.clone(),
            rows: 0,
        });
        explorer.recorder.begin(
            Step {
                manner,
                stage: step.stage,
                injections,
                write,
                is_forced,
                ..Step::new(lane, enabled, shape)
            },
            step.conn,
            &blocked,
        );
        if !explorer.idle_pollers.contains(&lane.actor) || !is_forced {
            self.progress.note_activity();
        }
        explorer
            .absences
            .keep_unskipped(|actor, point| match self.lessons.timer(point) {
                Some(Timer::SleepAlone { .. }) => true,
                Some(Timer::Sleep { .. }) => explorer.idle_pollers.contains(&actor),
                _ => false,
            });
        self.skips.note_step(is_forced);
        match manner {
            Manner::Inject(injection) if injection.moment.comes_first() => {
                self.inject_before(&step, turn, injection);
            }
            _ => self.let_step_go(&step, turn, manner, is_forced),
        }
        Next::Go
    }

    fn inject_before(&mut self, step: &Pending, turn: Turn, injection: Injection) {
        let actor = turn.actor;
        self.inject(actor, step.conn, injection, turn.text.clone());
        match (injection.kind, &mut self.explorer) {
            (Injected::Abort, _) => self.let_step_go(step, turn, Manner::Plain, false),
            // The actor goes on with an error, and may back off.
            (Injected::Disconnect, Some(explorer)) => {
                let lost = step.shape.with(injection.kind.participle());
                let outcome = outcome(actor, lost, &Reply::default());
                explorer.absences.open_after_step(actor, outcome);
            }
            // What a dropped task has sent is still on its way.
            _ => {}
        }
    }

    fn let_step_go(&mut self, step: &Pending, turn: Turn, manner: Manner, is_forced: bool) {
        let explorer = self.explorer.as_mut();
        let explorer = explorer.expect("only an explored run has steps");
        explorer.lanes.release(step.lane, is_forced);
        let after = match manner {
            Manner::Plain | Manner::StopAfterRow(_) => None,
            Manner::HoldAnswer => Some(AfterEffect::HoldAnswer),
            Manner::Inject(injection) => Some(AfterEffect::Inject(injection)),
        };
        let Turn { id, actor, .. } = turn;
        if let Some(conn) = step.conn {
            let plan = self.connections.get_mut(conn).plan();
            plan.after = plan.after.or(after);
            if step.stage == Stage::Request {
                self.plan_statement(conn, step.meaning, manner);
            }
            return self.grant(id);
        }
        let outcome = outcome(actor, step.shape, &Reply::default());
        explorer.absences.open_after_step(actor, outcome);
        match after {
            // The wait for the stub's answer may be that wait.
            Some(AfterEffect::Inject(injection)) if injection.moment != Moment::After => {
                self.note_latest(actor, step.shape);
                self.inject_after(actor, None, injection);
            }
            _ => {
                explorer.call_plans.extend(after.map(|after| (turn, after)));
                self.note_latest(actor, step.shape);
            }
        }
        self.grant(id);
    }

    /// A step is about to go. Notes what that means for those who are away, or held back in a loop.
    fn note_what_is_passed(&mut self, rest: &Rest) {
        if rest.is_restless {
            self.doubt(Doubt::RestlessTask);
        }
        let has_ticked = self.has_ticked();
        if self.has_unskipped_sleep() {
            self.doubt(Doubt::SleepBesideStatement);
        }
        let explorer = self
            .explorer
            .as_mut()
            .expect("only an explored run has steps");
        let known = self.lessons.loops();
        let is_repeat =
            |(step, _): &(&Pending, _)| explorer.repetition(step, known) != Repetition::New;
        let cut: Vec<_> = explorer
            .lanes
            .waiting()
            .filter(is_repeat)
            .map(|(step, _)| step.lane)
            .collect();
        if has_ticked || !cut.is_empty() || !explorer.idle_pollers.is_empty() {
            explorer.has_cut_polling = true;
            explorer.recorder.note_conflict(Conflict::Polling);
        }
        if cut
            .iter()
            .any(|lane| explorer.polling.is_changing(*lane, known))
        {
            self.findings.doubts.insert(Doubt::ChangingLoop);
        }
        // An actor with a step may be waiting for that, as in a join. If another wakes it, that shows.
        let is_hidden =
            |absence: &Absence| absence.cause != Cause::Spawn && !explorer.lanes.has(absence.actor);
        if explorer.absences.all().iter().any(is_hidden) {
            explorer.recorder.note_conflict(Conflict::HiddenWait);
        }
        // Which of an actor's tasks a step belongs to is not known, so neither is which of them has
        // come back.
        let has_several_tasks = |actor: ActorId| {
            let tasks = self.actors.get(actor).tasks().iter();
            tasks
                .filter(|task| self.actors.task(**task).kind() == TaskKind::Foreground)
                .count()
                > 1
        };
        let mut starts = explorer
            .absences
            .all()
            .iter()
            .filter(|absence| absence.cause == Cause::Start);
        let has_unclear_start = starts.any(|absence| has_several_tasks(absence.actor));
        explorer
            .absences
            .change_status(None, Status::Fresh, Status::Passed);
        if has_unclear_start {
            self.hold_starts();
        }
    }
}
