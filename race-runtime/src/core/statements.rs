//! A statement's way from its client to the server and back.

use std::sync::Arc;

use super::connections::{AfterEffect, Connection, Flow, Plan, State, Statement, Usage};
use super::coverage::Conflict;
use super::footprints::Part;
use super::locks::WaitSnapshot;
use super::turns::{Release, Turn};
use super::{ActorKind, Command, Phase, Run, WaitKind, Who};
use crate::engine::{Level, Request, Role, Verb};
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId, PauseId, TaskId, TurnId};
use crate::report::shorten;
use crate::search::Stage;
use crate::sql::{self, Syntax};
use crate::timeline::{Action, Ending, Lock, Note, Params, Reply, Side, Source};

pub(super) fn is_begin(sql: &str, syntax: Syntax) -> bool {
    let verb = syntax.lex(sql).next();
    verb.is_some_and(|verb| verb.is_any(&["BEGIN", "START"]))
}

impl Run {
    /// What the connection's relay may do now.
    pub fn flow(&self, id: ConnId) -> Flow {
        let conn = self
            .connections
            .get(id)
            .expect("a connection stays until its relay ends");
        if self.is_frozen {
            return Flow::Frozen;
        }
        if conn.is_cut() {
            return Flow::Cut;
        }
        let Some(statement) = conn.statement() else {
            return Flow::Open;
        };
        match statement.state {
            State::PausedBefore | State::Queued(_) => Flow::HoldRequest,
            State::Sent { .. } => {
                let is_paused = self.pauses.in_force(&statement.pauses, Side::After);
                match statement.plan.abort {
                    Some(verb) => Flow::Abort(verb),
                    None if is_paused.is_some() || statement.plan.after.is_some() => {
                        Flow::HoldReply
                    }
                    None => Flow::Open,
                }
            }
            State::Uncommitted { .. } | State::PausedAfter | State::Withheld => Flow::Paused,
        }
    }

    pub(super) fn on_request(&mut self, id: ConnId, request: Request) {
        let conn = self.connections.get_mut(id);
        conn.note_request(&request.sql);
        let owner = conn.owner();
        let state = conn.state();
        let source = conn.take_source();
        self.actors.count_request(owner.actor);
        let is_repeat = request.role == Role::Continuation && !request.sql.contains("set_config");
        if self.has_explorer() && !is_repeat {
            if request.role != Role::Internal {
                self.lessons
                    .note_statement(&request.sql, self.config.reader);
            }
            let mut text = request.sql.to_string();
            // A setting's name and value may both be parameters.
            if text.contains("set_config") {
                text.extend(request.params.show());
            }
            self.note_level(Level::named_in(&text));
        }
        match (request.role, state) {
            (Role::Internal | Role::Preparation, _) => {}
            _ if owner.usage == Usage::Checking => {
                self.note_conflict(Conflict::UnscheduledStatement)
            }
            (Role::Continuation, Some(State::Sent { entry, .. })) => {
                if let Some(Action::Statement { params, .. }) = self.timeline.action(entry) {
                    *params = request.params.clone();
                }
                self.connections.get_mut(id).set_params(request.params);
            }
            _ => self.begin_statement(id, owner.actor, request, source),
        }
    }

    /// A statement that was prepared and then not executed was none after all.
    pub(super) fn forget_prepared(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        if let Some(earlier) = conn.take_statement() {
            let State::Sent { entry, .. } = earlier.state else {
                unreachable!("a relay sends nothing past a hold")
            };
            self.timeline.remove(entry);
            let actor = conn.owner().actor;
            self.pauses.uncount(actor, &earlier.sql, self.config.syntax);
        }
    }

    fn begin_statement(
        &mut self,
        id: ConnId,
        actor: ActorId,
        request: Request,
        source: Option<Source>,
    ) {
        let syntax = self.config.syntax;
        self.forget_prepared(id);
        let conn = self.connections.get_mut(id);
        let may_listen = request.sql.contains("LISTEN") || request.sql.contains("listen");
        if may_listen && syntax.lex(&request.sql).any(|token| token.is("LISTEN")) {
            conn.note_listening();
        }
        let statement = Statement {
            was_in_transaction: conn.is_in_transaction(),
            pauses: self.pauses.claim(actor, &request.sql, syntax),
            sql: request.sql,
            params: request.params,
            source,
            state: State::PausedBefore,
            plan: Plan::default(),
        };
        self.connections.begin_statement(id, statement);
        self.note_arrival(actor);
        self.reach_pauses(id, Side::Before);
        self.move_past_pauses(id);
    }

    fn reach_pauses(&mut self, id: ConnId, side: Side) {
        let conn = self.connections.get_mut(id);
        let statement = conn.statement().expect("only a statement reaches a pause");
        let mut has_reached = false;
        for &pause in &statement.pauses {
            let stop = self.pauses.get(pause).stop().clone();
            if stop.side == side {
                self.pauses.reach(pause, &statement.sql);
                self.timeline
                    .push(conn.column(), Action::Note(Note::Paused(stop)));
                has_reached = true;
            }
        }
        if has_reached {
            self.note_conflict(Conflict::Signal);
            self.announce();
        }
    }

    /// Lets the connection's statement go on, unless a pause is in force where it stands.
    fn move_past_pauses(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        let Some(statement) = conn.statement() else {
            return;
        };
        let is_free = |side| self.pauses.in_force(&statement.pauses, side).is_none();
        match statement.state {
            State::PausedBefore if is_free(Side::Before) => {
                let sql = statement.sql.clone();
                let owner = conn.owner();
                match self.queue(owner.actor, owner.task, Some(id), sql, Stage::Request) {
                    Some(turn) => self.connections.get_mut(id).set_state(State::Queued(turn)),
                    None => self.send(id),
                }
            }
            State::PausedAfter if is_free(Side::After) => self.pass_answer(id),
            _ => {}
        }
    }

    pub(super) fn resume(&mut self, pause: PauseId) {
        self.pauses.resume(pause);
        self.progress.note_activity();
        self.review_connections();
    }

    /// Has every connection look again at what it may do.
    pub(super) fn review_connections(&mut self) {
        let all: Vec<_> = self.connections.iter().map(|(id, _)| id).collect();
        for id in all {
            self.move_past_pauses(id);
            self.commands.push(Command::Relay(id));
        }
    }

    /// Makes a stub call or a mark a step. `None` means that it may go at once.
    pub fn ask_for_turn(&mut self, who: &Who, name: Arc<str>, stage: Stage) -> Option<TurnId> {
        let actor = self.actor_of(who).unwrap_or(ActorId::NOBODY);
        let task = match who {
            Who::Task(task) => Some(*task),
            _ => None,
        };
        self.note_arrival(actor);
        self.queue(actor, task, None, name, stage)
    }

    pub(super) fn queue(
        &mut self,
        actor: ActorId,
        task: Option<TaskId>,
        conn: Option<ConnId>,
        text: Arc<str>,
        stage: Stage,
    ) -> Option<TurnId> {
        if !self.is_scheduling() {
            return None;
        }
        let mut turn = Turn {
            id: self.turns.next_id(),
            actor,
            task,
            conn,
            text,
            shape: Fnv::default(),
            stage,
            release: Release::AfterLeftovers,
            repeats_round: false,
        };
        let id = turn.id;
        if actor == ActorId::BODY && self.is_exploring() && self.cancellations.has_any() {
            self.turns.add(turn);
            return Some(id);
        }
        if self.actors.get(actor).kind() != ActorKind::Application {
            self.note_unscheduled(actor);
            return None;
        }
        let release = self.policy.admit();
        let is_winding_down = self.is_winding_down();
        if release.is_none() && !is_winding_down {
            return None;
        }
        let syntax = self.config.syntax;
        turn.shape = sql::shape(&turn.text, syntax);
        let begins = conn.is_some() && is_begin(&turn.text, syntax);
        turn.repeats_round = !begins && self.rounds.record(actor, turn.shape, is_winding_down);
        turn.release = if turn.repeats_round && is_winding_down {
            Release::AtRest
        } else {
            release?
        };
        self.turns.add(turn);
        Some(id)
    }

    /// Steps are held from the first spawn on, so that set-up is not explored.
    pub(super) fn is_scheduling(&self) -> bool {
        self.halt.is_none() && self.phase != Phase::Over && self.actors.tasks().next().is_some()
    }

    pub(super) fn grant(&mut self, turn: TurnId) {
        let turn = self.turns.remove(turn).expect("a turn is granted once");
        self.progress.note_change();
        match (turn.conn, turn.stage) {
            (Some(conn), Stage::Request) => {
                self.send(conn);
                self.commands.push(Command::Relay(conn));
            }
            (Some(conn), stage) => self.follow_up(conn, stage),
            (None, stage) => {
                if stage == Stage::Answer {
                    self.timeline.note(turn.actor, Note::GetsAnswer);
                }
                self.wake(|kind| matches!(kind, WaitKind::Turn));
            }
        }
    }

    fn send(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        let statement = conn.statement().expect("only a statement is sent");
        let entry = self.timeline.statement(
            conn.column(),
            &statement.sql,
            statement.params.clone(),
            statement.source.clone(),
        );
        conn.set_state(State::Sent {
            entry,
            was_blocked: false,
        });
    }

    pub(super) fn on_reply(&mut self, id: ConnId, role: Role, reply: Reply) {
        let syntax = self.config.syntax;
        let conn = self.connections.get_mut(id);
        self.sql_errors.note_reply(id, conn, role, &reply, syntax);
        if let Some(error) = &reply.error {
            self.findings.has_deadlocked |= error.is_deadlock && !reply.is_injected;
            if error.state.starts_with("23") && conn.owner().actor != ActorId::BODY {
                self.findings
                    .collisions
                    .violations
                    .insert((conn.sql().clone(), error.message.clone()));
            }
            if error.is_invalid_sql {
                let key = sql::shape(conn.sql(), syntax).with(&error.state).0;
                self.findings.invalid.insert(
                    key,
                    format!("{}: {}", shorten(conn.sql(), 80), error.message),
                );
            }
        }
        match (role, conn.state()) {
            (Role::Step | Role::Continuation, Some(State::Sent { entry, was_blocked })) => {
                let plan = conn.plan();
                let has_own_row = match plan.ran_at {
                    None => was_blocked || plan.has_stopped,
                    Some(_) => was_blocked || reply.error.is_some(),
                };
                if has_own_row {
                    self.timeline
                        .push(conn.column(), Action::Answered(reply.clone()));
                } else if plan.ran_at.is_none()
                    && let Some(Action::Statement { reply: shown, .. }) =
                        self.timeline.action(entry)
                {
                    *shown = Some(reply.clone());
                }
                if reply.is_uncommitted {
                    self.on_uncommitted(id, reply);
                } else {
                    let own = Ending {
                        at: self.timeline.latest(),
                        is_in_transaction: conn.is_in_transaction(),
                    };
                    if let Some(Action::Statement { ending, .. }) = self.timeline.action(entry) {
                        *ending = Some(own);
                    }
                    self.end_statement(id, reply);
                }
            }
            (Role::Preparation, _)
                if reply.error.is_some() && conn.owner().usage != Usage::Checking =>
            {
                let failed = Action::Statement {
                    sql: conn.sql().clone(),
                    params: Params::default(),
                    reply: Some(reply),
                    ending: Some(Ending {
                        at: self.timeline.latest(),
                        is_in_transaction: conn.is_in_transaction(),
                    }),
                    source: None,
                };
                self.timeline.push(conn.column(), failed);
            }
            _ => {}
        }
    }

    fn end_statement(&mut self, id: ConnId, reply: Reply) {
        let conn = self.connections.get_mut(id);
        let plan = conn.plan();
        plan.row_stop = None;
        plan.abort = None;
        let part = plan.ran_at.map_or(Part::Whole, |_| Part::Commit);
        let holds_answer = plan.after == Some(AfterEffect::HoldAnswer);
        let was_not_stopped = plan.deferred == Some(Verb::Call) && part == Part::Whole;
        if was_not_stopped && reply.error.is_none() && !conn.is_in_transaction() {
            self.findings.missed_points.insert(format!(
                "`{}` was not stopped before its commit, since it may commit on its way",
                shorten(conn.sql(), 60)
            ));
        }
        if !holds_answer {
            self.note_answer(id, reply.clone(), part);
        }
        let conn = self.connections.get_mut(id);
        conn.note_reply(reply);
        conn.set_state(State::PausedAfter);
        self.reach_pauses(id, Side::After);
        self.move_past_pauses(id);
        self.note_news();
    }

    pub(super) fn on_abandoned(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        conn.abandon();
        let actor = conn.owner().actor;
        self.blame_skip_of(actor);
        self.drop_unsent(id);
    }

    pub(super) fn on_disconnect(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        let was_in_use = conn.is_in_use() || conn.possible_lock().is_some();
        self.turns.remove_of(id);
        self.connections.remove(id);
        // Its transaction and its locks have ended with no statement to say so.
        if was_in_use {
            self.note_conflict(Conflict::Unknown);
        }
        self.wake(|kind| !kind.is_until());
    }

    pub(super) fn cut_connections(&mut self, which: impl Fn(&Connection) -> bool) {
        let cut: Vec<_> = self
            .connections
            .iter()
            .filter(|(_, conn)| which(conn))
            .map(|(id, _)| id)
            .collect();
        for id in cut {
            self.connections.get_mut(id).cut();
            self.commands.push(Command::Relay(id));
        }
    }

    /// Takes in who waits for whom, and logs each statement's first wait.
    pub(super) fn on_locks(&mut self, snapshot: WaitSnapshot) {
        for blocked in snapshot
            .all()
            .iter()
            .filter(|blocked| !blocked.holders.is_empty())
        {
            let wait = blocked.to_lock_wait(&self.connections);
            let conn = self.connections.get_mut(blocked.conn);
            if let Some(State::Sent {
                entry,
                was_blocked: false,
            }) = conn.state()
            {
                conn.set_state(State::Sent {
                    entry,
                    was_blocked: true,
                });
                if wait.lock == Lock::Row && conn.owner().actor != ActorId::BODY {
                    let shape = sql::shape(conn.sql(), self.config.syntax);
                    self.findings
                        .collisions
                        .waiters
                        .insert(shape, conn.sql().clone());
                }
                self.timeline
                    .push(conn.column(), Action::Note(Note::Blocked(wait)));
            }
        }
        for stopped in snapshot.all().iter().filter(|wait| wait.is_at_row_stop) {
            self.on_row_stop(stopped.conn);
        }
        self.locks = snapshot;
        self.wake(WaitKind::observes);
    }
}
