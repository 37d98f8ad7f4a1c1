//! Finding a connection that has gone back to its pool with a transaction or a session lock.
//!
//! Whoever takes it next inherits both. A pool tells of a return only while some connection of it
//! may be in that state, and does so after the driver's own clean-up.

use std::sync::Arc;

use super::connections::{Origin, Owner, Usage};
use super::{ActorKind, Next, Problem, Question, Run};
use crate::ids::{ActorId, ConnId};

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
        let mut own = self
            .connections
            .all()
            .filter(|conn| conn.home() == home && conn.origin() == Origin::Pool);
        self.checks_pools() && own.any(|conn| conn.is_in_use() || conn.possible_lock().is_some())
    }

    pub(super) fn on_assigned(&mut self, id: ConnId, owner: Owner) {
        if owner.usage == Usage::Unknown && self.checks_pools() {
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
            let was_dropped = conn.is_abandoned() || self.injections.has_cancelled(actor);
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

    pub(super) fn on_session_lock(&mut self, has_one: bool) {
        let (_, leak) = self.pool_checks.suspects.pop().expect("it was asked about");
        if has_one {
            self.pool_checks.found = Some(leak);
        }
    }
}
