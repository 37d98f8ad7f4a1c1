//! Which tasks died of an SQL error.

use std::collections::BTreeMap;

use super::connections::{Connection, Owner};
use crate::engine::Role;
use crate::ids::{ActorId, ConnId, TaskId};
use crate::sql::Syntax;
use crate::timeline::{End, Reply};

/// An owner's last statement on one connection, other than a ROLLBACK.
struct LastStatement {
    /// Higher for a later statement.
    number: u64,
    owner: Owner,
    /// The server's message, if it failed.
    error: Option<String>,
}

#[derive(Default)]
pub(super) struct SqlErrors {
    count: u64,
    last: BTreeMap<(ConnId, ActorId, Option<TaskId>), LastStatement>,
    /// The server's message for each task that died of one, and whose result nobody has taken.
    unawaited: BTreeMap<TaskId, String>,
}

pub(super) fn is_rollback(sql: &str, syntax: Syntax) -> bool {
    syntax
        .lex(sql)
        .next()
        .is_some_and(|verb| verb.is_any(&["ROLLBACK", "ABORT"]))
}

impl SqlErrors {
    pub fn note_reply(
        &mut self,
        id: ConnId,
        conn: &Connection,
        role: Role,
        reply: &Reply,
        syntax: Syntax,
    ) {
        let is_statement = match role {
            Role::Step | Role::Continuation => true,
            Role::Preparation => reply.error.is_some(),
            Role::Internal => false,
        };
        if is_statement && !is_rollback(conn.sql(), syntax) {
            self.count += 1;
            let owner = conn.owner();
            let error = reply.error.as_ref().filter(|_| !reply.is_injected);
            let error = error.map(|error| error.message.clone());
            self.last.insert(
                (id, owner.actor, owner.task),
                LastStatement {
                    number: self.count,
                    owner,
                    error,
                },
            );
        }
    }

    pub fn note_end(&mut self, task: TaskId, actor: ActorId, end: &End) {
        if let Some(message) = self.fatal_error(task, actor, end) {
            self.unawaited.insert(task, message);
        }
    }

    /// Somebody has taken the task's result, and so has seen the error.
    pub fn excuse(&mut self, task: TaskId) {
        self.unawaited.remove(&task);
    }

    pub fn first_unawaited(&self) -> Option<(TaskId, &str)> {
        self.unawaited
            .first_key_value()
            .map(|(task, message)| (*task, message.as_str()))
    }

    fn fatal_error(&self, task: TaskId, actor: ActorId, end: &End) -> Option<String> {
        let result = end.error()?;
        let is_own = |last: &&LastStatement| {
            last.owner.actor == actor && last.owner.task.is_none_or(|own| own == task)
        };
        let latest = self
            .last
            .values()
            .filter(is_own)
            .max_by_key(|last| last.number);
        if let Some(error) = latest.and_then(|last| last.error.clone()) {
            return Some(error);
        }
        // A URL does not tell whose task uses it, but the task's result may quote the error.
        let is_unclaimed = |last: &&LastStatement| {
            last.owner.task.is_none() && [actor, ActorId::NOBODY].contains(&last.owner.actor)
        };
        let unescaped = result.replace("\\\"", "\"");
        let mut errors = self
            .last
            .values()
            .filter(is_unclaimed)
            .filter_map(|last| last.error.clone());
        errors.find(|error| unescaped.contains(error))
    }
}
