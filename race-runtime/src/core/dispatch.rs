//! What each event does to a run.

use super::locks::WaitSnapshot;
use super::waits::Wait;
use super::{Command, Event, Halt, Run, TaskKind, WaitKind};
use crate::ids::{ActorId, TaskId, WaitId};
use crate::report::Fault;
use crate::timeline::{End, Note};

impl Run {
    pub(super) fn apply(&mut self, event: Event) {
        match event {
            Event::Linked {
                conn,
                server_id,
                alias,
            } => self.connections.get_mut(conn).link(server_id, alias),
            Event::Assigned { conn, owner } => self.on_assigned(conn, owner),
            Event::Written { conn, task } => self.connections.get_mut(conn).note_writer(task),
            Event::Requested { conn, request } => self.on_request(conn, request),
            Event::StatusChanged { conn, status } => self.connections.set_status(conn, status),
            Event::Replied { conn, role, reply } => self.on_reply(conn, role, reply),
            Event::Abandoned { conn } => self.on_abandoned(conn),
            Event::Disconnected { conn } => self.on_disconnect(conn),
            Event::Notified { conn, notification } => {
                let actor = self.connections.get_mut(conn).owner().actor;
                self.timeline.note(actor, Note::Notified(notification));
            }
            Event::LockTimeoutSet => self.has_lock_timeouts = true,
            Event::LevelNamed(level) if self.has_explorer() => {
                self.lessons.raise_default_level(level);
                self.note_level(level);
            }
            Event::LevelNamed(_) => {}
            Event::Returning { home } => self.on_returning(home),
            Event::SqlTimeMoved { actor, by } => {
                self.lessons.note_clock();
                self.timeline.sleep(actor, by);
            }
            Event::RowStop { holder } => {
                self.row_stop_holder = holder;
                self.connections.note_traffic();
            }

            Event::Lent { actor, what } => self.on_loan(actor, what),
            Event::PanicsAllowed { actor } => self.actors.allow_panics(actor),
            Event::Allowed(allowance) => self.allow(allowance),
            Event::Cancelled { task } => self.drop_task(task, None),
            Event::InjectedAt { pause, kind, place } => self.inject_at(pause, kind, place),
            Event::PoolBorrowed { task, actor } => self.actors.note_borrower(task, actor),
            Event::Signal { actor, note } => self.on_signal(actor, note),
            Event::SignalRead => {}
            Event::PauseCounted { pause, nth } => self.pauses.set_nth(pause, nth),
            Event::PauseResumed { pause } => self.resume(pause),
            Event::PauseDropped { pause } => self.pauses.note_dropped(pause),
            Event::WaitBegan {
                wait,
                task,
                actor,
                kind,
                place,
            } => self.on_wait(
                wait,
                Wait {
                    task,
                    actor,
                    kind,
                    place,
                },
            ),
            Event::WaitEnded { wait } => self.waits.remove(wait),
            Event::TurnWithdrawn { turn } => drop(self.turns.remove(turn)),
            Event::ResultTaken { task } => self.sql_errors.excuse(task),
            Event::Sometimes {
                label,
                happened,
                place,
            } => {
                self.findings
                    .sometimes
                    .entry(label)
                    .or_insert((false, place))
                    .0 |= happened;
            }
            Event::Crashed { actor } => {
                self.timeline.note(actor, Note::Crashes);
                self.crash(actor);
            }
            Event::Released { actor } => self.cut_connections(|conn| conn.owner().actor == actor),

            Event::TaskEnded { task, end } => self.on_task_end(task, end),
            Event::HelperPanicked { actor, fault } => self.on_helper_panic(actor, fault),
            Event::Sourced { conn, source } => self.connections.get_mut(conn).note_source(source),
            Event::Logged { actor, sql, source } => self.timeline.add_source(actor, &sql, source),
            Event::PollsEnded => {
                while let Some(pause) = self.pauses.first_dropped() {
                    self.resume(pause);
                }
            }
            Event::Round { is_quiet } => self.on_round(is_quiet),
            Event::Tick => self.on_tick(),
            Event::Stirred { .. } => {}
            Event::WokenFromOutside { task, polls } => self.on_wake_from_outside(task, polls),
            Event::LocksSeen {
                blocking,
                traffic,
                newest_wait,
            } => {
                self.on_locks(WaitSnapshot::new(
                    &blocking,
                    &self.connections,
                    traffic,
                    newest_wait,
                    self.row_stop_holder,
                ));
            }
            Event::Answered(answer) => self.on_answer(answer),
            Event::Skipped { runtime, by, woken } => self.on_skip(runtime, by, &woken),
            Event::RuntimeGone { runtime } => {
                self.cut_connections(|conn| conn.opener() == Some(runtime))
            }
            Event::Failed(fault) => self.fail(fault),
            Event::TimedOut(fault) => self.halt(Halt::Failed(fault)),
            Event::Rescued => self.cut_connections(|_| true),
            Event::LetGo { exhausted } => self.let_go_after_halt(&exhausted),
            Event::GaveUp => self.cancel_tasks(|_| true),
            Event::Closed => self.close(),
        }
    }

    fn on_signal(&mut self, actor: ActorId, note: Option<Note>) {
        let is_call = matches!(note, None | Some(Note::CallsStub(_)));
        if let Some(Note::AdvancesClock(by)) = note {
            self.commands.push(Command::Advance(by));
        }
        if let Some(note) = note {
            self.timeline.note(actor, note);
        }
        // A stub call is a step, which a polling loop may well include.
        if let Some(explorer) = self.exploring().filter(|_| !is_call) {
            explorer.note_news();
        }
        self.announce();
    }

    fn on_wait(&mut self, id: WaitId, wait: Wait) {
        if let Some(explorer) = self.explorer.as_mut().filter(|_| wait.kind.observes()) {
            explorer.note_observer();
        }
        if wait.kind.is_stop() {
            self.explore_stop(wait.actor);
        }
        if let (WaitKind::Gate(gate), Some(task)) = (&wait.kind, wait.task)
            && task != TaskId::BODY
        {
            self.timeline
                .note(wait.actor, Note::WaitsAtGate(gate.clone()));
        }
        self.waits.add(id, wait);
    }

    fn on_task_end(&mut self, task: TaskId, end: End) {
        let actor = self.actors.task(task).actor();
        let kind = self.actors.task(task).kind();
        let is_expected =
            kind == TaskKind::Body || kind == TaskKind::Background && matches!(end, End::Cancelled);
        if !is_expected {
            self.timeline.note(actor, Note::Ended(end.clone()));
        }
        if kind == TaskKind::Foreground {
            self.sql_errors.note_end(task, actor, &end);
        }
        self.note_fate(task, &end);
        let has_failed = matches!(end, End::Failed);
        self.actors.end_task(task, end);
        self.rounds.forget(actor);
        if let Some(explorer) = &mut self.explorer {
            explorer.note_task_end(actor);
        }
        // A failure follows at once, and must find everybody where they are.
        if kind == TaskKind::Body && !has_failed {
            self.learn_ticks_of_workers();
            if self.halt.is_none() {
                self.let_go();
            }
        }
        self.announce();
    }

    fn on_helper_panic(&mut self, actor: ActorId, fault: Fault) {
        if !self.is_excused(actor) {
            self.fail(fault);
        }
    }
}
