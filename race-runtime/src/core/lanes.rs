//! Which lane each step is in. Replay tokens hold lanes, so these rules must not change.
//!
//! Connections come from a pool in no fixed order, so a lane is not a connection. A statement in a
//! transaction keeps that transaction's lane. Any other step gets the lane that its actor has just
//! left, or else the first free one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connections::Connections;
use super::turns::{Release, Turn, Turns};
use crate::engine::Meaning;
use crate::harness::Fnv;
use crate::ids::{ActorId, ConnId, TurnId};
use crate::search::{Lane, Stage};

/// A step that waits for its turn, or for the server.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    pub lane: Lane,
    /// `None` once it has been released.
    pub turn: Option<TurnId>,
    pub conn: Option<ConnId>,
    pub shape: Fnv,
    pub stage: Stage,
    pub meaning: Meaning,
    /// It was released as a round of a polling loop.
    pub is_forced: bool,
}

/// Invariant: no two pending steps have the same lane.
#[derive(Default)]
pub(super) struct Lanes {
    /// In order of arrival.
    pending: Vec<Pending>,
    /// The lane of each connection's latest step.
    latest: BTreeMap<ConnId, Lane>,
}

impl Lanes {
    /// The steps that wait for their turn.
    pub fn waiting(&self) -> impl Iterator<Item = (&Pending, TurnId)> {
        self.pending
            .iter()
            .filter_map(|pending| Some((pending, pending.turn?)))
    }

    pub fn has(&self, actor: ActorId) -> bool {
        self.pending
            .iter()
            .any(|pending| pending.lane.actor == actor)
    }

    /// The step that has been released on this connection, and has not ended.
    pub fn released_on(&self, conn: ConnId) -> Option<Pending> {
        self.pending
            .iter()
            .find(|pending| pending.conn == Some(conn) && pending.turn.is_none())
            .copied()
    }

    /// Has the step that was released on this connection wait for another turn.
    pub fn follow_up(&mut self, conn: ConnId, turn: TurnId, stage: Stage) -> Option<Pending> {
        let mut all = self.pending.iter_mut();
        let pending = all.find(|pending| pending.conn == Some(conn) && pending.turn.is_none())?;
        pending.turn = Some(turn);
        pending.stage = stage;
        Some(*pending)
    }

    pub fn of(&self, lane: Lane) -> Pending {
        let pending = self.pending.iter().find(|pending| pending.lane == lane);
        *pending.expect("the lane has a step")
    }

    /// The step that is pending on this connection.
    pub fn on(&self, conn: ConnId) -> Option<Pending> {
        let mut all = self.pending.iter().copied();
        all.rfind(|pending| pending.conn == Some(conn))
    }

    /// Removes the steps that have ended, and those that were withdrawn before their turn.
    pub fn take_ended(&mut self, turns: &Turns, connections: &Connections) -> Vec<Pending> {
        let is_over = |pending: &mut Pending| match pending.turn {
            Some(turn) => turns.get(turn).is_none(),
            None => pending
                .conn
                .and_then(|conn| connections.get(conn))
                .is_none_or(|conn| !conn.is_busy()),
        };
        self.pending.extract_if(.., is_over).collect()
    }

    /// Gives a lane to each turn that has none. `last` is the lane of the latest step.
    pub fn assign(
        &mut self,
        turns: &Turns,
        connections: &Connections,
        last: Option<Lane>,
        meaning_of: impl Fn(&Arc<str>) -> Meaning,
    ) {
        let transaction_lane = |turn: &Turn| {
            let conn = turn.conn.filter(|id| {
                connections
                    .get(*id)
                    .is_some_and(|conn| conn.is_in_transaction())
            })?;
            self.latest
                .get(&conn)
                .copied()
                .filter(|lane| lane.actor == turn.actor)
        };
        let is_new = |turn: &&Turn| {
            let has_lane = |pending: &Pending| pending.turn == Some(turn.id);
            turn.release != Release::AfterLeftovers && !self.pending.iter().any(has_lane)
        };
        let mut new: Vec<_> = turns
            .all()
            .iter()
            .filter(is_new)
            .map(|turn| (turn, transaction_lane(turn)))
            .collect();
        new.sort_by_key(|(turn, own)| (own.is_none(), turn.shape.0, turn.conn));
        for (turn, own) in new {
            let just_left = last.filter(|lane| lane.actor == turn.actor);
            let in_order = (0..).map(|slot| Lane {
                actor: turn.actor,
                slot,
            });
            let is_free = |lane: &Lane| !self.pending.iter().any(|pending| pending.lane == *lane);
            let lane = own
                .into_iter()
                .chain(just_left)
                .chain(in_order)
                .find(is_free)
                .expect("slots have no end");
            if let Some(conn) = turn.conn {
                self.latest.insert(conn, lane);
            }
            self.pending.push(Pending {
                lane,
                turn: Some(turn.id),
                conn: turn.conn,
                shape: turn.shape,
                stage: turn.stage,
                meaning: turn
                    .conn
                    .map(|_| meaning_of(&turn.text))
                    .unwrap_or_default(),
                is_forced: false,
            });
        }
    }

    /// Marks the lane's step as released.
    pub fn release(&mut self, lane: Lane, is_forced: bool) {
        let pending = self
            .pending
            .iter_mut()
            .find(|pending| pending.lane == lane)
            .expect("the lane has a step");
        assert!(pending.turn.is_some(), "a step is released once");
        pending.turn = None;
        pending.is_forced = is_forced;
    }
}
