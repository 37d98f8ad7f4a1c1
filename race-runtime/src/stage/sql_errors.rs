//! Which tasks died of an SQL error.

use std::collections::BTreeMap;

use super::{ConnId, End, NOBODY, Owner, State, TaskId, Who};
use crate::engine::Role;
use crate::report::{Blame, Fault};
use crate::timeline::{ActorId, Reply};

/// The last statement, other than a ROLLBACK, that each owner sent on each connection.
#[derive(Default)]
pub(crate) struct LastStatements {
    count: u64,
    all: BTreeMap<(ConnId, ActorId, Option<TaskId>), Last>,
}

struct Last {
    /// Higher for a later statement.
    number: u64,
    owner: Owner,
    /// The server's message, if it failed.
    error: Option<String>,
}

impl State {
    pub(super) fn note_reply(&mut self, id: ConnId, role: Role, reply: &Reply) {
        let conn = &self.conns[&id];
        let owner = conn.owner;
        let is_statement = match role {
            Role::Step | Role::Continuation => true,
            Role::Preparation => reply.error.is_some(),
            Role::Internal => false,
        };
        let is_rollback = self.syntax.lex(&conn.sql).next().is_some_and(|verb| verb.is_any(&["ROLLBACK", "ABORT"]));
        if is_statement && !is_rollback {
            let statements = &mut self.last_statements;
            statements.count += 1;
            let error = reply.error.as_ref().map(|error| error.message.clone());
            statements.all.insert((id, owner.actor, owner.task), Last { number: statements.count, owner, error });
        }
    }

    /// The server's message, if the task has just ended because of it.
    pub(super) fn fatal_sql_error(&self, task: TaskId, end: &End) -> Option<String> {
        let result = end.error()?;
        let actor = self.tasks[task].actor;
        let all = || self.last_statements.all.values();
        let own = all().filter(|last| last.owner.actor == actor && last.owner.task.is_none_or(|own| own == task));
        if let Some(error) = own.max_by_key(|last| last.number).and_then(|last| last.error.clone()) {
            return Some(error);
        }
        // A URL does not tell whose task uses it, but the task's result may quote the error.
        let unclaimed = all().filter(|last| last.owner.task.is_none() && [actor, NOBODY].contains(&last.owner.actor));
        let unescaped = result.replace("\\\"", "\"");
        unclaimed.filter_map(|last| last.error.clone()).find(|error| unescaped.contains(error))
    }

    /// The failure of the first task that died of an SQL error, and whose result nobody took.
    pub fn unawaited_sql_error(&self) -> Option<Fault> {
        let mut unawaited = self.tasks.iter().enumerate().filter(|(_, task)| !task.background && !task.was_awaited);
        let (id, error) = unawaited.find_map(|(id, task)| Some((id, task.sql_error.as_ref()?)))?;
        let task = Who::Task(id);
        let what = format!("{} died of an SQL error, and nobody awaited it: {error}", self.name_of(&task));
        let advice = "The rest of its work did not run. If the error is expected, await the task and check its result.";
        Some(Fault::new(Blame::User, what).caused_by(self.error_of(&task)).advise(advice))
    }
}
