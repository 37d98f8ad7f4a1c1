//! Which tasks died of an SQL error.

use std::collections::{BTreeMap, BTreeSet};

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
    ending: Ending,
    is_invalid: bool,
}

/// How a task's SQL has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Deadlock,
    /// In a serialization failure, real or injected.
    Serialization,
    Other,
}

/// Who has sent something: an actor, and its task if that is known.
type Sender = (ActorId, Option<TaskId>);

#[derive(Default)]
pub(super) struct SqlErrors {
    count: u64,
    last: BTreeMap<(ConnId, ActorId, Option<TaskId>), LastStatement>,
    /// The server's message for each task that died of one, and whose result nobody has taken.
    unawaited: BTreeMap<TaskId, String>,
    /// The connections whose transactions have written, and those who have committed one such.
    writers: BTreeSet<ConnId>,
    committers: BTreeSet<Sender>,
    /// Those who have met a serialization failure.
    aborted: BTreeSet<Sender>,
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
        if !is_statement {
            return;
        }
        let is_rollback = is_rollback(conn.sql(), syntax);
        self.note_writes(id, conn, reply, is_rollback);
        if !is_rollback {
            self.count += 1;
            let owner = conn.owner();
            let ending = match &reply.error {
                Some(_) if reply.is_injected => Ending::Serialization,
                Some(error) if error.is_deadlock => Ending::Deadlock,
                Some(error) if error.is_serialization_failure() => Ending::Serialization,
                _ => Ending::Other,
            };
            if ending == Ending::Serialization {
                self.aborted.insert((owner.actor, owner.task));
            }
            let error = reply.error.as_ref().filter(|_| !reply.is_injected);
            let is_invalid = error.is_some_and(|error| error.is_invalid_sql);
            let error = error.map(|error| error.message.clone());
            self.last.insert(
                (id, owner.actor, owner.task),
                LastStatement {
                    number: self.count,
                    owner,
                    error,
                    ending,
                    is_invalid,
                },
            );
        }
    }

    fn note_writes(&mut self, id: ConnId, conn: &Connection, reply: &Reply, is_rollback: bool) {
        if reply.changed > Some(0) {
            self.writers.insert(id);
        }
        let has_ended = !conn.is_in_transaction() && !reply.is_uncommitted;
        if has_ended && self.writers.remove(&id) && reply.error.is_none() && !is_rollback {
            self.committers
                .insert((conn.owner().actor, conn.owner().task));
        }
    }

    fn latest(&self, task: TaskId, actor: ActorId) -> Option<&LastStatement> {
        let is_own = |last: &&LastStatement| {
            last.owner.actor == actor && last.owner.task.is_none_or(|own| own == task)
        };
        self.last
            .values()
            .filter(is_own)
            .max_by_key(|last| last.number)
    }

    /// A serialization failure counts only if the task has committed nothing. `has_failed` says that
    /// its result is an error, in which case it may have tidied up after the failure.
    pub fn ending(&self, task: TaskId, actor: ActorId, has_failed: bool) -> Ending {
        let is_among = |all: &BTreeSet<Sender>| {
            all.contains(&(actor, None)) || all.contains(&(actor, Some(task)))
        };
        match self
            .latest(task, actor)
            .map_or(Ending::Other, |last| last.ending)
        {
            Ending::Deadlock => Ending::Deadlock,
            _ if is_among(&self.committers) => Ending::Other,
            _ if has_failed && is_among(&self.aborted) => Ending::Serialization,
            ending => ending,
        }
    }

    /// The server's message, if the task's last statement was invalid SQL.
    pub fn invalid_sql(&self, task: TaskId, actor: ActorId) -> Option<String> {
        let last = self.latest(task, actor).filter(|last| last.is_invalid)?;
        last.error.clone()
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
        let latest = self.latest(task, actor);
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
