//! The end of a run.
//!
//! When the body ends, every gate opens, every pause resumes and every holder is rolled back. The
//! tasks finish first. Then the run *winds down*: helpers and, under exploration, background
//! workers go on for as long as they do something new. After a halt the verdict is known, so only
//! what can end by itself is waited for.

use std::collections::BTreeSet;

use super::connections::{Connection, Origin, Statement, Usage};
use super::coverage::{Conflict, Doubt};
use super::policy::Free;
use super::{ActorKind, Halt, Next, Phase, Problem, Rest, Run, TaskKind, WaitKind};
use crate::ids::{ActorId, TaskId};
use crate::search::Stage;
use crate::timeline::Standing;

impl Run {
    /// The body and every task that is waited for have ended.
    pub(super) fn is_winding_down(&self) -> bool {
        self.phase == Phase::Ending
            && self.halt.is_none()
            && self.actors.live(TaskKind::Foreground).next().is_none()
    }

    pub(super) fn let_go(&mut self) {
        if self.phase == Phase::Body {
            self.phase = Phase::Ending;
        }
        self.note_conflict(Conflict::Signal);
        self.pauses.resume_all();
        if !self.is_exploring() {
            self.cancel_background();
        }
        let holders: Vec<_> = self
            .actors
            .iter()
            .filter(|(_, own)| own.kind() == ActorKind::Holder)
            .map(|(id, _)| id)
            .collect();
        self.cut_connections(|conn| holders.contains(&conn.home()));
        self.review_connections();
    }

    pub(super) fn let_go_after_halt(&mut self, exhausted_pools: &[ActorId]) {
        if !self.is_frozen {
            return;
        }
        let mut standing = self.who_is_blocked();
        standing.extend(
            exhausted_pools
                .iter()
                .map(|pool| self.exhausted_pool(*pool)),
        );
        self.standing.splice(0..0, standing);
        self.is_frozen = false;
        self.policy = Box::new(Free);
        self.cancel(TaskId::BODY);
        if matches!(self.halt, Some(Halt::Void(_))) {
            self.cancel_tasks(|_| true);
            self.phase = Phase::Ending;
            return;
        }
        while let Some(turn) = self.turns.all().first() {
            self.grant(turn.id);
        }
        self.let_go();
        self.announce();
    }

    /// Who is stopped by the test or the scheduler.
    pub(super) fn who_is_stopped(&self) -> Vec<Standing> {
        let mut standing = Vec::new();
        let mut listeners = BTreeSet::new();
        for conn in self.connections.all() {
            let actor = conn.owner().actor;
            if let Some(stop) = self.pause_at(conn) {
                standing.push(Standing::Paused { actor, stop });
            } else if conn.is_listening() && !conn.is_in_use() && listeners.insert(actor) {
                standing.push(Standing::Listening { actor });
            }
        }
        for wait in self
            .waits
            .all()
            .filter(|wait| wait.task != Some(TaskId::BODY))
        {
            match &wait.kind {
                WaitKind::Gate(gate) => standing.push(Standing::AtGate {
                    actor: wait.actor,
                    gate: gate.clone(),
                }),
                WaitKind::Stub(stub) => standing.push(Standing::AtStub {
                    actor: wait.actor,
                    stub: stub.clone(),
                }),
                _ => {}
            }
        }
        if self.explorer.is_some() {
            standing.extend(self.turns.all().iter().map(|turn| Standing::Held {
                actor: turn.actor,
                text: match turn.stage {
                    Stage::Request | Stage::Mark => turn.text.clone(),
                    Stage::Rows => format!("the other rows of {}", turn.text).into(),
                    Stage::Commit => format!("the commit of {}", turn.text).into(),
                    Stage::Answer => format!("the answer to {}", turn.text).into(),
                },
            }));
        }
        standing
    }

    fn who_is_blocked(&self) -> Vec<Standing> {
        let is_shown = |conn: &Connection| {
            let is_stopped = |statement: &Statement| {
                statement.plan.has_stopped && statement.plan.row_stop.is_some()
            };
            conn.is_busy()
                && conn.owner().usage != Usage::Checking
                && conn.server_id().is_some()
                && !conn.statement().is_some_and(is_stopped)
        };
        let describe = |(id, conn): (_, &Connection)| {
            let actor = conn.owner().actor;
            let sql = conn.sql().clone();
            match self
                .locks
                .of(id)
                .filter(|blocked| blocked.is_current(&self.connections))
            {
                Some(blocked) => Standing::Blocked {
                    actor,
                    wait: blocked.to_lock_wait(&self.connections),
                    sql,
                },
                None => Standing::Unanswered { actor, sql },
            }
        };
        self.connections
            .iter()
            .filter(|(_, conn)| is_shown(conn))
            .map(describe)
            .collect()
    }

    fn exhausted_pool(&self, pool: ActorId) -> Standing {
        let size = self.config.pool_size;
        let own = self.connections.of_pool(pool);
        let mut takers: Vec<_> = own.map(|conn| conn.owner().actor).collect();
        takers.sort_unstable();
        takers.dedup();
        Standing::PoolExhausted { pool, size, takers }
    }

    /// Whether the ending waits for this connection's statement. Cancelled work leaves statements
    /// that it does not.
    pub(super) fn is_awaited_in_ending(&self, conn: &Connection) -> bool {
        let owner = conn.owner();
        let is_waited_for = |task: &TaskId| {
            let task = self.actors.task(*task);
            match task.kind() {
                TaskKind::Foreground => task.end().is_none() || self.halt.is_none(),
                TaskKind::Background | TaskKind::Body => task.end().is_none(),
            }
        };
        let has_work = match owner.task {
            Some(task) => is_waited_for(&task),
            None => self
                .actors
                .get(owner.actor)
                .tasks()
                .iter()
                .any(is_waited_for),
        };
        // sqlx never sends one statement behind another, unless it has given the first one up.
        let is_given_up = conn.is_abandoned()
            && conn.origin() == Origin::Pool
            && !self.cancellations.has(owner.actor);
        conn.is_cut() || has_work && !(is_given_up && self.is_winding_down())
    }

    /// Gives `Go` if there was any.
    pub(super) fn cancel_background(&mut self) -> Option<Next> {
        if self.phase == Phase::Body {
            return None;
        }
        self.actors.live(TaskKind::Background).next()?;
        self.cancel_tasks(|task| task.kind() == TaskKind::Background);
        Some(Next::Go)
    }

    /// Nobody is left to answer a stub.
    pub(super) fn cancel_stub_callers(&mut self) -> Option<Next> {
        if self.phase == Phase::Body {
            return None;
        }
        let at_stub = self
            .waits
            .all()
            .filter(|wait| matches!(wait.kind, WaitKind::Stub(_)));
        let task = at_stub
            .filter_map(|wait| wait.task)
            .find(|task| self.actors.task(*task).kind() == TaskKind::Foreground)?;
        self.findings
            .unanswered
            .insert(self.actors.task(task).actor());
        self.doubt(Doubt::UnansweredStub);
        self.cancel(task);
        Some(Next::Go)
    }

    /// Ends a run that has wound down.
    pub(super) fn finish(&mut self) -> Option<Next> {
        if !self.is_winding_down() {
            return None;
        }
        if let Some(next) = self.cancel_background() {
            return Some(next);
        }
        if let Some(pause) = self.pauses.first_unreached() {
            return Some(Next::Fail(Problem::PauseNotReached(pause)));
        }
        // Where outcomes are compared, the error is part of one.
        Some(
            match self
                .sql_errors
                .first_unawaited()
                .filter(|_| !self.has_outcome())
            {
                Some((task, _)) => Next::Fail(Problem::UnawaitedError(task)),
                None => self.judge_loops().unwrap_or(Next::Finished),
            },
        )
    }

    /// The server's message for the first task that died of an SQL error, and whose result nobody
    /// took.
    pub fn unawaited_error(&self) -> Option<&str> {
        self.sql_errors
            .first_unawaited()
            .map(|(_, message)| message)
    }

    /// Whether the run has halted, and every task has ended since.
    pub fn is_cleaned_up(&self) -> bool {
        let has_ended = self.actors.task(TaskId::BODY).end().is_some()
            && self.actors.tasks().all(|(_, task)| task.end().is_some());
        self.halt.is_some() && !self.is_frozen && has_ended
    }

    pub(super) fn finish_after_halt(&mut self, rest: &Rest) -> Next {
        let is_in_thread =
            |runtime: &super::RuntimeState| runtime.blocking > 0 && !runtime.tasks.is_empty();
        if self.is_cleaned_up() {
            Next::Finished
        } else if rest.runtimes.iter().any(is_in_thread) {
            Next::Wait
        } else {
            self.cancel_tasks(|_| true);
            Next::Go
        }
    }

    pub(super) fn close(&mut self) {
        self.phase = Phase::Over;
        self.is_frozen = false;
        self.pauses.resume_all();
        self.cut_connections(|_| true);
        self.wake(|_| true);
    }
}
