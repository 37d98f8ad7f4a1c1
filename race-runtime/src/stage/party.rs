//! Whom an expectation is about, and what has become of them.

use super::{BODY, Conn, Doing, End, NOBODY, Role, Sight, Stage, State, TaskId, current};
use crate::report::{Fault, names};
use crate::timeline::ActorId;

/// A plain thread may hold a gate or a pause, and gives no sign of it, so a stuck run is given this long.
const OTHER_THREADS: std::time::Duration = std::time::Duration::from_millis(300);

#[derive(Clone, Debug, PartialEq)]
pub enum Who {
    Task(TaskId),
    Actor(ActorId),
    Name(String),
    Connection(u64),
    Anyone,
}

impl Stage {
    /// Whose code is running on this thread, as far as that is known.
    pub fn caller(&self) -> Who {
        let borrower = || Some(Who::Actor(*self.state().borrowers.get(&tokio::task::try_id()?)?));
        current(self).map(|current| Who::Task(current.task)).or_else(borrower).unwrap_or(Who::Anyone)
    }

    pub(super) fn calling_actor(&self) -> ActorId {
        let caller = self.caller();
        self.state().actor_of(&caller).unwrap_or(NOBODY)
    }
}

impl State {
    /// Looks a name up, and checks that a connection is this test's.
    pub fn resolve(&self, who: &mut Who) -> Result<(), Fault> {
        match who {
            Who::Name(name) => {
                let found = self.actors.iter().rposition(|actor| actor.name == *name).ok_or_else(|| {
                    let known =
                        names(self.actors.iter().filter(|actor| actor.role != Role::Test).map(|actor| &*actor.name));
                    let known =
                        if known.is_empty() { "There is none yet".into() } else { format!("So far there are {known}") };
                    Fault::misuse(
                        format!("there is no actor named `{name}`"),
                        format!("{known}. Spawn or hold it first."),
                    )
                })?;
                *who = Who::Actor(found);
            }
            Who::Connection(id) if !self.conns.values().any(|conn| conn.server_id == *id) => {
                return Err(Fault::expectation(format!("connection {id} is not an open connection of this test"))
                    .advise("Take the id from the server, on a connection made through the test's pools or URLs."));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn actor_of(&self, who: &Who) -> Option<ActorId> {
        match who {
            Who::Task(task) => Some(self.tasks[*task].actor),
            Who::Actor(actor) => Some(*actor),
            Who::Connection(id) => self.conns.values().find(|conn| conn.server_id == *id).map(|conn| conn.owner.actor),
            Who::Name(_) | Who::Anyone => None,
        }
    }

    pub fn name_of(&self, who: &Who) -> String {
        match (who, self.actor_of(who)) {
            (Who::Connection(id), _) => format!("connection {id}"),
            (Who::Name(name), _) => format!("`{name}`"),
            (_, Some(actor)) => format!("`{}`", self.actors[actor].name),
            _ => "anyone".into(),
        }
    }

    pub fn owns(&self, who: &Who, conn: &Conn) -> bool {
        match who {
            Who::Task(task) => {
                conn.owner.actor == self.tasks[*task].actor && conn.owner.task.is_none_or(|own| own == *task)
            }
            Who::Connection(id) => conn.server_id == *id,
            Who::Anyone => true,
            _ => Some(conn.owner.actor) == self.actor_of(who),
        }
    }

    /// Whether what `caller` does is the party's doing. Code of no known actor may be any worker's.
    pub fn acts_for(&self, who: &Who, caller: &Who) -> bool {
        match (who, caller, self.actor_of(who).zip(self.actor_of(caller))) {
            (Who::Task(own), Who::Task(task), _) => own == task,
            (_, _, Some((party, caller))) => party == caller,
            _ => self.actor_of(who).is_none_or(|actor| self.actors[actor].role != Role::Holder),
        }
    }

    /// How the party ended, if nothing can act for it any more.
    pub fn ended(&self, who: &Who) -> Option<&End> {
        static RELEASED: End = End::Finished(String::new());
        let actor = &self.actors[self.actor_of(who)?];
        match who {
            Who::Task(task) => self.tasks[*task].end.as_ref(),
            _ if actor.role == Role::Holder => {
                (!self.conns.values().any(|conn| self.owns(who, conn))).then_some(&RELEASED)
            }
            _ if self.conns.values().any(|conn| self.owns(who, conn) && (conn.external || conn.status.busy)) => None,
            _ => actor.tasks.iter().map(|task| self.tasks[*task].end.as_ref()).reduce(Option::and)?,
        }
    }

    /// The party's own result, which is most often why it did not get further.
    pub fn last_words(&self, who: &Who) -> String {
        match self.ended(who) {
            Some(end) => format!("{} {end}", self.name_of(who)),
            None => "Nothing in the test is left that could move it on.".into(),
        }
    }

    /// The error that the party finished with, if it did.
    pub fn error_of(&self, who: &Who) -> Option<String> {
        let error = self.ended(who)?.error()?;
        Some(format!("{} finished: {error}", self.name_of(who)))
    }

    /// The gate, stub or pause that the party is stopped at.
    pub fn stopped(&self, who: &Who) -> Option<String> {
        let conns = self.conns.values().filter(|conn| self.owns(who, conn));
        let pause = conns.flat_map(|conn| &conn.stopped_by).map(|at| &self.pauses[*at]).find(|pause| !pause.resumed);
        // A task that has been woken may be about to leave its gate.
        let is_asleep = |task: TaskId| task != BODY && self.tasks[task].is_asleep();
        let mut own = self
            .waiters
            .values()
            .filter(|waiter| waiter.task.is_some_and(|task| is_asleep(task) && self.acts_for(who, &Who::Task(task))));
        pause.map(|pause| format!("the pause {}", pause.describe())).or_else(|| {
            own.find_map(|waiter| match &waiter.doing {
                Doing::Gate(gate) => Some(format!("gate `{gate}`")),
                Doing::Stub(stub) => Some(format!("its call of `{stub}`")),
                _ => None,
            })
        })
    }

    /// Whether a party whose tasks have ended has nothing else at work either, as far as that can be known.
    pub fn is_gone(&self, who: &Who, sight: Option<&Sight>) -> bool {
        let actor = self.actor_of(who).map(|actor| &self.actors[actor]);
        let Some(actor) = actor.filter(|actor| actor.role == Role::Worker && !matches!(who, Who::Task(_))) else {
            return true;
        };
        let Some(sight) = sight.filter(|sight| sight.is_quiet(self) && self.turns.is_empty()) else {
            return false;
        };
        let is_lent = actor.pool_lent || actor.url_lent;
        // The body may be about to use the actor's pool itself.
        let body_may_act = actor.pool_lent && self.loose_ends(BODY) > 0;
        sight.alone && !is_lent || sight.lasted > OTHER_THREADS && !body_may_act
    }

    /// Why the party will do nothing more, as the start of a sentence, if that is certain.
    pub fn hopeless(&self, who: &Who, sight: Option<&Sight>) -> Option<String> {
        let stuck = sight.filter(|sight| sight.is_stuck(self) && sight.lasted > OTHER_THREADS);
        let name = || self.name_of(who);
        if let Some(end) = self.ended(who).filter(|_| self.is_gone(who, sight)) {
            return Some(format!(
                "{} {}",
                name(),
                if matches!(end, End::Finished(_)) { "finished" } else { "was cancelled" }
            ));
        }
        let sight = stuck?;
        if *who == Who::Anyone {
            return (self.tasks.len() > 1).then(|| "everybody finished or stopped".into());
        }
        let wait = sight.waits.iter().find(|wait| self.conns.get(&wait.conn).is_some_and(|conn| self.owns(who, conn)));
        Some(match (self.stopped(who), wait) {
            (Some(place), _) => format!("{} stopped at {place}", name()),
            (_, Some(wait)) => format!("{} is stuck on {}", name(), self.what_for(wait)),
            _ => format!("{} came to a stop", name()),
        })
    }
}
