//! Whom an expectation is about, and what has become of them.

use std::sync::Arc;

use super::connections::{Connection, Origin, State, Statement};
use super::locks::Blocked;
use super::{ActorKind, Observed, Run, WaitKind};
use crate::ids::{ActorId, ConnId, PauseId, TaskId};
use crate::timeline::{End, Side, Stop};

#[derive(Clone, Debug, PartialEq)]
pub enum Who {
    Task(TaskId),
    Actor(ActorId),
    /// An actor that has yet to be looked up.
    Name(String),
    /// By the server's id.
    Connection(u64),
    Anyone,
}

/// Where the test has stopped a party.
pub(crate) enum Stopped {
    Pause(Stop),
    Gate(Arc<str>),
    Stub(Arc<str>),
}

/// Why it is certain that a party will do nothing more.
pub(crate) enum Halted<'a> {
    Ended(&'a End),
    /// The whole run is stuck, and the party with it: at one of these, or somewhere else.
    Stopped(Stopped),
    Blocked(&'a Blocked),
    Elsewhere,
}

impl Run {
    pub fn actor_of(&self, who: &Who) -> Option<ActorId> {
        match who {
            Who::Task(task) => Some(self.actors.task(*task).actor()),
            Who::Actor(actor) => Some(*actor),
            Who::Connection(id) => self
                .connections
                .with_server_id(*id)
                .map(|(_, conn)| conn.owner().actor),
            Who::Name(_) | Who::Anyone => None,
        }
    }

    /// What an actor spawns stands for its task only if it has no other.
    fn is_only_task(&self, task: TaskId) -> bool {
        self.actors
            .get(self.actors.task(task).actor())
            .tasks()
            .len()
            == 1
    }

    pub fn owns(&self, who: &Who, conn: &Connection) -> bool {
        let owner = conn.owner();
        match who {
            Who::Task(task) => match owner.task {
                Some(own) => own == *task,
                None => {
                    // Tasks that share a runtime cannot be told apart by their turns.
                    let is_unclear = conn.origin() == Origin::Url && self.config.is_multi_thread;
                    owner.actor == self.actors.task(*task).actor()
                        && (is_unclear || self.is_only_task(*task))
                }
            },
            Who::Connection(id) => conn.server_id() == Some(*id),
            Who::Anyone => true,
            Who::Actor(_) | Who::Name(_) => Some(owner.actor) == self.actor_of(who),
        }
    }

    pub fn connections_of<'a>(&'a self, who: &'a Who) -> impl Iterator<Item = &'a Connection> {
        self.connections
            .all()
            .filter(move |conn| self.owns(who, conn))
    }

    /// Whether what `caller` does is the party's doing. Code of no known actor may be any
    /// application's.
    pub fn acts_for(&self, who: &Who, caller: &Who) -> bool {
        match (who, caller, self.actor_of(who), self.actor_of(caller)) {
            (Who::Task(own), Who::Task(task), ..) => own == task,
            (Who::Task(own), _, party, Some(caller)) => {
                party == Some(caller) && self.is_only_task(*own)
            }
            (_, _, Some(party), Some(caller)) => party == caller,
            (_, _, party, _) => {
                party.is_none_or(|actor| self.actors.get(actor).kind() != ActorKind::Holder)
            }
        }
    }

    /// How the party's tasks ended, if they all have and none of its connections can still act.
    pub fn ended(&self, who: &Who) -> Option<&End> {
        static RELEASED: End = End::Finished(String::new());
        let actor = self.actors.get(self.actor_of(who)?);
        if let Who::Task(task) = who {
            return self.actors.task(*task).end();
        }
        if actor.kind() == ActorKind::Holder {
            return self
                .connections_of(who)
                .next()
                .is_none()
                .then_some(&RELEASED);
        }
        if self
            .connections_of(who)
            .any(|conn| conn.origin() == Origin::Url || conn.is_busy())
        {
            return None;
        }
        actor
            .tasks()
            .iter()
            .map(|task| self.actors.task(*task).end())
            .reduce(Option::and)?
    }

    /// The pause that the party is stopped at.
    pub fn pause_of(&self, who: &Who) -> Option<Stop> {
        self.connections_of(who)
            .find_map(|conn| self.pause_at(conn))
    }

    /// The connection that is stopped at this pause.
    pub(super) fn paused_at(&self, pause: PauseId) -> Option<ConnId> {
        let side = self.pauses.get(pause).stop().side;
        let is_there = |conn: &Connection| {
            let is_its = |statement: &Statement| statement.pauses.contains(&pause);
            conn.statement().is_some_and(is_its)
                && self.pause_at(conn).is_some_and(|stop| stop.side == side)
        };
        let found = self.connections.iter().find(|(_, conn)| is_there(conn));
        found.map(|(id, _)| id)
    }

    pub(super) fn pause_at(&self, conn: &Connection) -> Option<Stop> {
        let statement = conn.statement()?;
        let side = match statement.state {
            State::PausedBefore => Side::Before,
            State::PausedAfter => Side::After,
            _ => return None,
        };
        self.pauses
            .in_force(&statement.pauses, side)
            .map(|pause| pause.stop().clone())
    }

    /// The pause, gate or stub that the party is stopped at. One that has been woken counts until
    /// it has run.
    pub fn stopped(&self, who: &Who) -> Option<Stopped> {
        if let Some(stop) = self.pause_of(who) {
            return Some(Stopped::Pause(stop));
        }
        let of_application = self.waits.all().filter(|wait| wait.actor >= ActorId::FIRST);
        let mut own = of_application.filter(|wait| {
            self.acts_for(who, &wait.task.map_or(Who::Actor(wait.actor), Who::Task))
        });
        own.find_map(|wait| match &wait.kind {
            WaitKind::Gate(gate) => Some(Stopped::Gate(gate.clone())),
            WaitKind::Stub(stub) => Some(Stopped::Stub(stub.clone())),
            _ => None,
        })
    }

    /// The party's waits for a lock that have had no answer since they were seen.
    pub fn blocked<'a>(
        &'a self,
        who: &Who,
        observed: &Observed<'a>,
    ) -> impl Iterator<Item = &'a Blocked> {
        let is_own = move |blocked: &&Blocked| {
            self.connections
                .get(blocked.conn)
                .is_some_and(|conn| self.owns(who, conn))
        };
        observed
            .blocked
            .iter()
            .filter(|blocked| blocked.is_current(&self.connections) && !blocked.is_at_row_stop)
            .filter(is_own)
    }

    /// Why the party will do nothing more, if that is certain.
    pub fn halted<'a>(&'a self, who: &Who, observed: &Observed<'a>) -> Option<Halted<'a>> {
        if let Some(end) = self
            .ended(who)
            .filter(|_| self.has_nothing_at_work(who, observed))
        {
            return Some(Halted::Ended(end));
        }
        if !observed.is_stuck() {
            return None;
        }
        Some(
            match (self.stopped(who), self.blocked(who, observed).next()) {
                (Some(stopped), _) => Halted::Stopped(stopped),
                (None, Some(blocked)) => Halted::Blocked(blocked),
                (None, None) => Halted::Elsewhere,
            },
        )
    }

    /// Whether a party whose tasks have ended has left nothing behind that could act for it.
    fn has_nothing_at_work(&self, who: &Who, observed: &Observed) -> bool {
        let Some(actor) = self.actor_of(who) else {
            return true;
        };
        let is_application = self.actors.get(actor).kind() == ActorKind::Application;
        !is_application
            || matches!(who, Who::Task(_))
            || !self.turns.has(actor) && observed.is_gone(actor)
    }
}
