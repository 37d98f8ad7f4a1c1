//! Choosing the step that goes next, and letting it go.

use super::{MAX_STEPS, outcome};
use crate::core::absences::{Cause, Status};
use crate::core::coverage::{Conflict, Doubt};
use crate::core::lanes::Pending;
use crate::core::lessons::Timer;
use crate::core::policy::{Choice, Offer};
use crate::core::polling::Repetition;
use crate::core::turns::Release;
use crate::core::{Blocked, Next, Problem, Question, Rest, Run, TaskKind};
use crate::ids::ActorId;
use crate::search::{Lane, Step};
use crate::timeline::Reply;

/// The lanes whose steps wait, by what each step is.
#[derive(Default)]
struct Waiting {
    enabled: Vec<Lane>,
    /// In order of arrival, so that loops take turns.
    due: Vec<Lane>,
    stale: Vec<Lane>,
}

impl Run {
    fn waiting(&mut self) -> Waiting {
        let is_winding_down = self.is_winding_down();
        let mut waiting = Waiting::default();
        let Some(explorer) = &mut self.explorer else {
            return waiting;
        };
        explorer.lanes.assign(
            &self.turns,
            &self.connections,
            explorer.recorder.last_lane(),
        );
        for (step, turn) in explorer.lanes.waiting() {
            let repetition =
                explorer
                    .polling
                    .repetition(step.lane, step.shape, self.lessons.loops());
            let repeats_round = self.turns.get(turn).is_some_and(|turn| turn.repeats_round);
            match repetition {
                // Only what is new is worth finishing.
                _ if is_winding_down && (repeats_round || repetition != Repetition::New) => {}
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
        let waiting = self.waiting();
        if !waiting.enabled.is_empty()
            && let Err(question) = self.close_step(&waiting.enabled)
        {
            return Some(Next::Ask(question));
        }
        let polling = [&waiting.due[..], &waiting.stale].concat();
        let last = self.explorer.as_ref()?.recorder.last_lane();
        match self.policy.choose(&Offer {
            enabled: &waiting.enabled,
            polling: &polling,
            last,
        }) {
            Choice::Lane(lane) => Some(self.release(lane, waiting.enabled, rest)),
            Choice::Nothing => waiting
                .due
                .first()
                .map(|lane| self.release(*lane, Vec::new(), rest)),
            Choice::Absent | Choice::Everybody => None,
        }
    }

    /// Nothing else can move: gives up on a token that does not fit, or lets a loop poll once more.
    pub(in crate::core) fn release_last_resort(&mut self, rest: &Rest) -> Option<Next> {
        self.exploring()?;
        let waiting = self.waiting();
        if waiting.enabled.is_empty() && waiting.due.is_empty() {
            return waiting
                .stale
                .first()
                .map(|lane| self.release(*lane, Vec::new(), rest));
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
        if recorder
            .footprints()
            .is_some_and(|footprints| footprints.are_hidden().is_none())
        {
            return Err(Question::HidesFootprints);
        }
        recorder.close(enabled, &blocked, &self.connections)
    }

    /// Releases the lane's step. One that is not among `enabled` repeats a polling loop, and is no
    /// choice.
    fn release(&mut self, lane: Lane, enabled: Vec<Lane>, rest: &Rest) -> Next {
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
        let step = explorer.lanes.release(lane);
        // Replay tokens hold this hash.
        let shape = step.shape.with(self.actors.get(lane.actor).name());
        explorer.recorder.begin(
            Step {
                is_forced,
                ..Step::new(lane, enabled, shape)
            },
            step.conn,
            &blocked,
        );
        if step.conn.is_none() {
            explorer.absences.open_after_step(
                lane.actor,
                outcome(lane.actor, step.shape, &Reply::default()),
            );
        }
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
        self.skips.note_step();
        self.grant(step.turn.expect("the step was waiting"));
        Next::Go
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
        let is_repeat = |(step, _): &(&Pending, _)| {
            explorer.polling.repetition(step.lane, step.shape, known) != Repetition::New
        };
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
        if explorer
            .absences
            .all()
            .iter()
            .any(|absence| absence.cause != Cause::Spawn)
        {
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
