//! The later steps of a statement that has been sent: its other rows, its commit and its answer.
//!
//! Each is a turn in the statement's own lane, so a statement has at most one turn at a time.

use super::connections::{AfterEffect, State};
use super::footprints::Part;
use super::turns::{Release, Turn};
use super::{Command, Run, Void};
use crate::engine::{Meaning, Verb};
use crate::ids::{ConnId, TurnId};
use crate::report::shorten;
use crate::search::{Manner, Stage};
use crate::sql;
use crate::timeline::{Action, Note, Reply};

/// What a relay must see to as it sends a statement.
#[derive(Default)]
pub(crate) struct Sending {
    /// If its commit is to be deferred.
    pub deferred: Option<Verb>,
    /// The rows after which it is to stop.
    pub row_stop: Option<u32>,
    /// Preparing it gives what it always does, and has no effect that its execution lacks.
    pub is_plain: bool,
}

/// What keeps a stub's answer from its caller.
pub(crate) enum CallAnswer {
    Held(TurnId),
    /// A fault has been injected.
    Struck,
}

impl Run {
    pub fn sending(&self, id: ConnId) -> Sending {
        let statement = self.connections.get(id).and_then(|conn| conn.statement());
        statement.map_or_else(Sending::default, |statement| Sending {
            deferred: statement.plan.deferred,
            row_stop: statement.plan.row_stop,
            is_plain: self.lessons.has_only_plain_statements()
                && self.lessons.schema().is_some()
                && !self.has_observers(),
        })
    }

    /// Decides where a statement that is about to be sent will stop again.
    pub(super) fn plan_statement(&mut self, id: ConnId, meaning: Meaning, manner: Manner) {
        let has_new_steps = self.has_current_rules();
        let conn = self.connections.get_mut(id);
        if meaning.reads_diagnostics
            && let Some(wrapped) = conn.last_deferred()
        {
            let shape = sql::shape(wrapped, self.config.syntax);
            self.lessons.leave_commit(shape);
            return self.void(Void::Restart);
        }
        if meaning.may_lock_session {
            conn.note_possible_lock();
        }
        let mut defers = has_new_steps && meaning.verb.may_write() && !conn.is_in_transaction();
        if defers && self.lessons.leaves_commit(conn.sql(), self.config.syntax) {
            defers = false;
            self.findings.missed_points.insert(format!(
                "`{}` was not stopped before its commit, since the next statement asks about it",
                shorten(conn.sql(), 60)
            ));
        }
        let plan = conn.plan();
        plan.deferred = defers.then_some(meaning.verb);
        if let Manner::StopAfterRow(rows) = manner {
            plan.row_stop = Some(rows);
        }
    }

    /// `None` means that the statement may go on at once.
    fn queue_follow_up(&mut self, id: ConnId, stage: Stage) -> Option<TurnId> {
        let turn = self.turns.next_id();
        let pending = self.exploring()?.lanes().follow_up(id, turn, stage)?;
        let conn = self.connections.get_mut(id);
        self.turns.add(Turn {
            id: turn,
            actor: pending.lane.actor,
            task: conn.owner().task,
            conn: Some(id),
            text: conn.sql().clone(),
            shape: pending.shape,
            stage,
            release: Release::AtRest,
            repeats_round: false,
        });
        self.progress.note_change();
        Some(turn)
    }

    /// The server shows the statement waiting for the harness, between two rows.
    pub(super) fn on_row_stop(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        let plan = conn.plan();
        let Some(rows) = plan.row_stop.filter(|_| !plan.has_stopped) else {
            return;
        };
        plan.has_stopped = true;
        self.timeline
            .push(conn.column(), Action::Note(Note::StopsAfterRow(rows)));
        if self.queue_follow_up(id, Stage::Rows).is_none() {
            self.follow_up(id, Stage::Rows);
        }
    }

    /// The statement has run, and waits for its commit.
    pub(super) fn on_uncommitted(&mut self, id: ConnId, reply: Reply) {
        self.note_answer(id, reply, Part::Uncommitted);
        let conn = self.connections.get_mut(id);
        let Some(State::Sent { entry, .. }) = conn.state() else {
            unreachable!("only a statement that was sent has run")
        };
        let plan = conn.plan();
        plan.row_stop = None;
        plan.ran_at = Some(self.timeline.latest());
        conn.set_state(State::Uncommitted { entry });
        if self.queue_follow_up(id, Stage::Commit).is_none() {
            self.follow_up(id, Stage::Commit);
        }
    }

    /// The statement has had its effect, and no pause keeps its answer back.
    pub(super) fn pass_answer(&mut self, id: ConnId) {
        let after = self.connections.get_mut(id).plan().after.take();
        if after == Some(AfterEffect::HoldAnswer)
            && self.queue_follow_up(id, Stage::Answer).is_some()
        {
            self.connections.get_mut(id).set_state(State::Withheld);
            return self.note_effect();
        }
        let conn = self.connections.get_mut(id);
        let actor = conn.owner().actor;
        conn.end_statement();
        if let Some(AfterEffect::Inject(injection)) = after {
            self.inject_after(actor, Some(id), injection);
        }
    }

    /// Lets the statement go on from where it was stopped.
    pub(super) fn follow_up(&mut self, id: ConnId, stage: Stage) {
        let conn = self.connections.get_mut(id);
        match (stage, conn.state()) {
            (Stage::Rows, _) => conn.plan().row_stop = None,
            (Stage::Commit, Some(State::Uncommitted { entry })) => {
                // A commit that follows at once needs no row of its own.
                if conn.plan().ran_at != Some(self.timeline.latest()) {
                    self.timeline
                        .push(conn.column(), Action::Note(Note::Commits));
                }
                conn.set_state(State::Sent {
                    entry,
                    was_blocked: false,
                });
            }
            (Stage::Answer, Some(State::Withheld)) => {
                self.timeline
                    .push(conn.column(), Action::Note(Note::GetsAnswer));
                let reply = conn.last_reply().clone();
                self.note_answer(id, reply, Part::Whole);
                self.connections.get_mut(id).end_statement();
            }
            _ => unreachable!("a statement waits where its turn says"),
        }
        self.commands.push(Command::Relay(id));
    }

    /// A stub has its answer for the call that had `turn`.
    pub fn pass_call_answer(&mut self, turn: TurnId) -> Option<CallAnswer> {
        let (call, after) = self.exploring()?.take_call_plan(turn)?;
        match after {
            AfterEffect::HoldAnswer => {
                self.note_arrival(call.actor);
                self.queue(call.actor, call.task, None, call.text, Stage::Answer)
                    .map(CallAnswer::Held)
            }
            AfterEffect::Inject(injection) => {
                self.inject_after(call.actor, None, injection);
                Some(CallAnswer::Struck)
            }
        }
    }
}
