//! The state of an explored run.

mod events;
mod release;

use std::collections::BTreeSet;

use super::absences::{Absences, Status};
use super::connections::AfterEffect;
use super::coverage::Conflict;
use super::footprints::{Answered, Footprints};
use super::lanes::{Lanes, Pending};
use super::polling::Polling;
use super::recorder::Recorder;
use super::timed_loops::Delays;
use super::turns::Turn;
use super::{Order, Trace};
use crate::harness::Fnv;
use crate::ids::{ActorId, TurnId};
use crate::search::Format;
use crate::timeline::Reply;

/// The most steps that one run may have, the later rounds of polling loops apart.
pub(crate) const MAX_STEPS: usize = 100_000;

pub(super) struct Explorer {
    lanes: Lanes,
    recorder: Recorder,
    polling: Polling,
    delays: Delays,
    absences: Absences,
    /// The statements that have been answered since the last rest.
    answered: Vec<Answered>,
    /// The actors whose time has been skipped since their last step.
    slept: BTreeSet<ActorId>,
    /// The actors with a polling loop that has nothing new to see.
    idle_pollers: BTreeSet<ActorId>,
    /// What a replay token or a serial order says, in place of the lessons.
    holds_starts: Option<bool>,
    format: Format,
    /// What is to be done with the answers to stub calls that have been let go.
    call_plans: Vec<(Turn, AfterEffect)>,
    has_cut_polling: bool,
    has_strays: bool,
}

/// The same for two steps of one actor after which it is likely to do the same.
fn outcome(actor: ActorId, shape: Fnv, reply: &Reply) -> Fnv {
    let has_rows = reply.rows.or(reply.changed).is_some_and(|rows| rows > 0);
    shape
        .with(actor.index().to_le_bytes())
        .with([u8::from(has_rows), u8::from(reply.error.is_some())])
}

impl Explorer {
    pub fn new(order: Order) -> Self {
        let is_serial = matches!(order, Order::Serial(_));
        let (recorder, token) = match order {
            Order::Schedule {
                schedule,
                reduction: Some(ordinary),
            } => {
                let footprints = Footprints::new(ordinary);
                let recorder = Recorder::new(Some(footprints), schedule.moves, schedule.answers);
                (recorder, None)
            }
            Order::Schedule { .. } | Order::Serial(_) => {
                (Recorder::new(None, Vec::new(), Vec::new()), None)
            }
            Order::Token { token, .. } => {
                (Recorder::new(None, Vec::new(), Vec::new()), Some(token))
            }
        };
        Self {
            lanes: Lanes::default(),
            recorder,
            polling: Polling::default(),
            delays: Delays::default(),
            absences: Absences::default(),
            answered: Vec::new(),
            slept: BTreeSet::new(),
            idle_pollers: BTreeSet::new(),
            holds_starts: token
                .as_ref()
                .map(|token| token.holds_starts)
                .or(is_serial.then_some(true)),
            format: token.map_or(Format::Second, |token| token.format),
            call_plans: Vec::new(),
            has_cut_polling: false,
            has_strays: false,
        }
    }

    /// Whether the actor has a polling loop with nothing new to see.
    pub fn is_idle(&self, actor: ActorId) -> bool {
        self.idle_pollers.contains(&actor)
    }

    pub fn polling(&self) -> &Polling {
        &self.polling
    }

    pub fn delays(&mut self) -> &mut Delays {
        &mut self.delays
    }

    pub fn absences(&self) -> &Absences {
        &self.absences
    }

    pub fn absences_mut(&mut self) -> &mut Absences {
        &mut self.absences
    }

    pub fn note_sleep(&mut self, actor: ActorId) {
        self.slept.insert(actor);
    }

    pub fn lanes(&mut self) -> &mut Lanes {
        &mut self.lanes
    }

    /// The steps that wait for their turn.
    pub fn waiting(&self) -> impl Iterator<Item = (&Pending, TurnId)> {
        self.lanes.waiting()
    }

    pub fn take_call_plan(&mut self, turn: TurnId) -> Option<(Turn, AfterEffect)> {
        self.call_plans
            .extract_if(.., |(call, _)| call.id == turn)
            .next()
    }

    pub fn note_injection(&mut self) {
        self.recorder.note_injection();
    }

    pub fn note_observer(&mut self) {
        self.recorder.forbid_parking();
    }

    pub fn note_task_end(&mut self, actor: ActorId) {
        self.recorder.note_task_end(actor);
        self.note_news();
    }

    /// Something has happened that a polling loop may see.
    pub fn note_news(&mut self) {
        self.polling.note_news();
        self.wake_idle_pollers();
    }

    pub fn has_idle_pollers(&self) -> bool {
        !self.idle_pollers.is_empty()
    }

    /// Their sleeps are skipped once more.
    pub fn wake_idle_pollers(&mut self) {
        self.idle_pollers.clear();
        self.absences
            .change_status(None, Status::Idle, Status::Fresh);
    }

    pub fn into_trace(mut self, holds_starts: bool) -> Trace {
        Trace {
            holds_starts,
            unreducible: self.recorder.unreducible().map(Conflict::reason),
            unreduced: self.recorder.take_unreduced(),
            ordinary: self.recorder.ordinary(),
            has_cut_polling: self.has_cut_polling,
            has_strays: self.has_strays,
            steps: self.recorder.into_steps(),
        }
    }
}
