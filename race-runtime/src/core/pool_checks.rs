//! Finding a pool's misuse: a connection that has gone back with a transaction or a session lock,
//! and tasks that have all its connections and wait for another.
//!
//! A pool tells of a return only while some connection of it
//! may be in that state, and does so after the driver's own clean-up.

use std::sync::Arc;

use super::connections::{Connection, Owner, Usage};
use super::{ActorKind, Next, Problem, Question, Rest, Run};
use crate::ids::{ActorId, ConnId, TaskId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Left {
    Transaction,
    /// The driver sent BEGIN, and its caller was dropped before it had a transaction to end.
    DriversTransaction,
    SessionLock,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leak {
    pub actor: ActorId,
    pub left: Left,
    /// The statement that may have taken the lock, or the last one of the transaction.
    pub sql: Arc<str>,
}

#[derive(Default)]
pub(super) struct PoolChecks {
    /// The server has yet to be asked about these.
    suspects: Vec<(ConnId, Leak)>,
    found: Option<Leak>,
}

impl Run {
    fn checks_pools(&self) -> bool {
        self.is_exploring() && self.has_current_rules()
    }

    /// Whether the pool of `home` must say when a connection is back.
    pub fn watches_pool(&self, home: ActorId) -> bool {
        let mut own = self.connections.of_pool(home);
        self.checks_pools() && own.any(|conn| conn.is_in_use() || conn.possible_lock().is_some())
    }

    pub(super) fn on_assigned(&mut self, id: ConnId, owner: Owner) {
        if owner.usage == Usage::Unknown && self.checks_pools() {
            self.forget_prepared(id);
            self.check_returned(id);
        }
        self.connections.get_mut(id).assign(owner);
    }

    fn check_returned(&mut self, id: ConnId) {
        let conn = self.connections.get_mut(id);
        let actor = conn.owner().actor;
        if self.actors.get(actor).kind() != ActorKind::Application {
            return;
        }
        if conn.is_in_transaction() {
            let sql = conn.sql().clone();
            let was_dropped = conn.is_abandoned() || self.cancellations.has(actor);
            let left = if was_dropped && super::statements::is_begin(&sql, self.config.syntax) {
                Left::DriversTransaction
            } else {
                Left::Transaction
            };
            self.pool_checks
                .found
                .get_or_insert(Leak { actor, left, sql });
        } else if let Some(sql) = conn.take_possible_lock()
            // With one connection, the unlock cannot land on another.
            && self.config.pool_size > 1
        {
            let left = Left::SessionLock;
            self.pool_checks
                .suspects
                .push((id, Leak { actor, left, sql }));
        }
    }

    pub(super) fn check_pools(&mut self) -> Option<Next> {
        if let Some(leak) = self.pool_checks.found.take() {
            return Some(Next::Fail(Problem::Leak(leak)));
        }
        let suspects = &mut self.pool_checks.suspects;
        suspects.retain(|(id, _)| self.connections.get(*id).is_some());
        let server_id = self.connections.get(suspects.last()?.0)?.server_id()?;
        Some(Next::Ask(Question::HasSessionLock { server_id }))
    }

    pub(super) fn find_pool_deadlock(&self, rest: &Rest) -> Option<Next> {
        let is_full =
            |home| self.connections.of_pool(home).count() >= self.config.pool_size as usize;
        if !self.checks_pools() || !self.connections.all().any(|conn| is_full(conn.home())) {
            return None;
        }
        if rest.outside.is_none() {
            return Some(Next::LookOutside);
        }
        let is_shared = |pool: ActorId| pool == ActorId::BODY || self.actors.get(pool).is_lent();
        for &pool in &rest.exhausted_pools {
            // Its holders may be waiting for one of the other pools.
            let mut others = rest.exhausted_pools.iter().filter(|other| **other != pool);
            if others.any(|other| is_shared(*other)) {
                continue;
            }
            let own = self.connections.of_pool(pool);
            let holders: Option<Vec<_>> = own.map(|conn| self.waiting_holder(conn, rest)).collect();
            if let Some(holders) = holders.filter(|_| is_full(pool)) {
                return Some(Next::Fail(Problem::PoolDeadlock(holders)));
            }
        }
        None
    }

    /// The task that has the connection, if it is certain that this one waits for another.
    fn waiting_holder(&self, conn: &Connection, rest: &Rest) -> Option<TaskId> {
        let owner = conn.owner();
        let actor = self.actors.get(owner.actor);
        let mut runtimes = rest.runtimes.iter().filter(|own| own.actor == owner.actor);
        // A helper may have been given the connection, and a URL may have a pool of its own.
        if conn.is_awaited() || actor.is_lent() || runtimes.any(|own| own.helpers > 0) {
            return None;
        }
        let only = actor.tasks().first().filter(|_| actor.tasks().len() == 1);
        let task = owner.task.or(only.copied())?;
        rest.pool_waiters.contains(&task).then_some(task)
    }

    pub(super) fn on_session_lock(&mut self, has_one: bool) {
        let (_, leak) = self.pool_checks.suspects.pop().expect("it was asked about");
        if has_one {
            self.pool_checks.found = Some(leak);
        }
    }
}
