//! What a step did to the statements that wait for locks.

use super::{Attempt, Ended, StepFacts, Transaction, Wanted};
use crate::core::Question;
use crate::core::locks::Blocked;
use crate::engine::StepKind;
use crate::ids::ConnId;
use crate::search::{Tables, Touched, Woken};

impl Attempt<'_> {
    /// Measures a statement that was parked as a step of its own.
    pub(super) fn add_unparked(&mut self, ended: &Ended) -> Result<(), Question> {
        let conn = ended.statement.as_ref().expect("it was a statement").conn;
        let lock = self.queues.parked.remove(&conn).expect("it was parked");
        let step = std::mem::take(&mut self.result);
        self.add_ended(ended)?;
        let own = std::mem::replace(&mut self.result, step);

        // What two lanes of one actor do in one step cannot be told apart.
        let actor = ended.lane.actor;
        let of_actor = self
            .facts
            .ended
            .iter()
            .filter(|own| own.lane.actor == actor);
        let is_alone = actor != self.facts.actor && of_actor.count() == 1;
        if !(own.has_sole_lock && is_alone && self.facts.is_plain) || own.hides_footprints {
            self.queues.ordinary.insert(lock.table);
        }
        self.result.woken.push(Woken {
            lane: ended.lane,
            footprint: own.footprint,
            outcome: ended.outcome,
        });
        Ok(())
    }

    pub(super) fn add_waiters(&mut self) -> Result<(), Question> {
        let StepFacts {
            released,
            blocked_before,
            blocked,
            connections,
            ..
        } = *self.facts;
        self.queues.check_parked(blocked);
        let busy = released.filter(|id| connections.get(*id).is_some_and(|conn| conn.is_busy()));
        if let Some(id) = busy {
            self.add_unanswered(id)?;
        }
        // A waiter may be blocked again, in another queue or further on.
        let ended = self
            .facts
            .ended
            .iter()
            .filter_map(|own| own.statement.as_ref());
        let movers: Vec<_> = ended
            .map(|statement| statement.conn)
            .chain(released)
            .collect();
        let may_have_unlocked = self.result.may_have_unlocked;
        let may_have_moved = |wait: &&Blocked| {
            let is_behind_mover = wait.holders.iter().any(|holder| movers.contains(holder));
            Some(wait.conn) != released
                && !self.store.queues.parked.contains_key(&wait.conn)
                && (!blocked_before.contains(wait) || may_have_unlocked && is_behind_mover)
        };
        for wait in Vec::from_iter(blocked.iter().filter(may_have_moved)) {
            let wanted = self.add_blocked(wait.conn)?;
            self.add_ordinary_wait(wait.conn, wanted);
        }
        Ok(())
    }

    /// The step's own statement has not ended.
    fn add_unanswered(&mut self, id: ConnId) -> Result<(), Question> {
        let conn = self.connection(id);
        if !conn.is_in_transaction() && !conn.is_committing() {
            self.open
                .insert(id, Transaction::new(Some(Touched::default())));
        }
        let Some(wait) = self.facts.blocked.iter().find(|wait| wait.conn == id) else {
            self.may_do_anything(id, conn.sql(), "it waits for its client's data");
            return Ok(());
        };
        let wanted = self.add_blocked(id)?;
        let is_all = self.facts.is_plain && self.facts.ended.is_empty() && !conn.is_committing();
        match wanted.as_ref().and_then(|own| own.sole_lock) {
            Some(lock) if is_all && self.queues.may_park(wait, lock) => {
                self.queues.parked.insert(id, lock);
                self.result.parks = Some(lock.table);
            }
            _ => self.add_ordinary_wait(id, wanted),
        }
        Ok(())
    }

    fn add_ordinary_wait(&mut self, id: ConnId, wanted: Option<Wanted>) {
        let actor = self.connection(id).owner().actor;
        self.result.footprint.waits(actor);
        let tables = wanted.map(|own| Tables::Some(own.tables.into_iter().collect()));
        self.queues.ordinary.add(&tables.unwrap_or(Tables::All));
    }

    fn add_blocked(&mut self, id: ConnId) -> Result<Option<Wanted>, Question> {
        let conn = self.connection(id);
        let sql = conn.sql();
        let text = self.facts.schema.text(sql);
        let kind = text.kind(conn.is_in_transaction());
        let Some(statement) = conn.statement().filter(|_| kind == StepKind::Query) else {
            self.may_do_anything(id, sql, "it is blocked, and is no query");
            return Ok(None);
        };
        let execution = self.execution(id, sql, &statement.params);
        self.add_query(id, sql, &text, &execution)
    }
}
