//! Why an exploration may have missed an order, and why two steps may conflict.

use super::Event;
use crate::timeline::Note;

/// A reason that some orders may be out of the search's sight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Doubt {
    /// The server picked which waiter to wake or which side of a deadlock to end, and would not
    /// pick the other.
    ServerChoice,
    /// A grace timer decided that another thread or process had nothing more to send.
    OtherProcess,
    /// An actor's call out of the run took so long that the others went on without it.
    OutsideWork,
    /// A task kept on yielding, and the others went on without it.
    RestlessTask,
    /// The body spawned a task after a wait that the scheduler cannot see.
    LateSpawn,
    /// A sleep could not be skipped without firing a timeout around a statement of the same task.
    SleepBesideStatement,
    /// A loop was cut short although its replies kept on changing.
    ChangingLoop,
    /// The code did not do the same in the same order.
    Unrepeatable,
    /// A task was cancelled while it waited for a stub's answer.
    UnansweredStub,
}

/// A reason that a step may conflict with more than its footprint says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conflict {
    /// A gate, stub, counter or pause was used.
    Signal,
    /// The core has no rule for something that happened.
    Unknown,
    /// The body, or nobody, sent a statement between the actors'.
    UnscheduledStatement,
    Notification,
    /// Reading the clock leaves no trace, so no order is known to be the same as another.
    Clock,
    FaultByHand,
    /// An actor waited for something that the proxy cannot see, or was woken by it.
    HiddenWait,
    /// A step was withdrawn before its turn.
    Withdrawal,
    Polling,
    /// A statement changed what later ones touch, as DDL does, or will commit with a later one.
    SchemaChange,
}

/// How far a conflict reaches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// This step conflicts with every other.
    Step,
    /// No footprint can be trusted, so the search must do without reduction.
    Search,
}

impl Conflict {
    pub fn reach(self) -> Reach {
        match self {
            Self::Signal | Self::Unknown => Reach::Step,
            _ => Reach::Search,
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Signal => "a gate, a stub, a counter or a pause was used",
            Self::Unknown => "something happened that has no footprint",
            Self::UnscheduledStatement => "the body sent a statement while actors were at work",
            Self::Notification => "a notification was delivered",
            Self::Clock => "the clock was moved",
            Self::FaultByHand => "the test caused a fault by hand",
            Self::HiddenWait => "an actor waited for something outside the database",
            Self::Withdrawal => "a statement or a call was given up before its turn",
            Self::Polling => "a loop polls",
            Self::SchemaChange => {
                "a statement was DDL, a CALL, a LOCK, a LISTEN or part of a pipeline, or read \
                 transaction ids"
            }
        }
    }

    /// The conflict that an event is in itself. One that is not listed conflicts with everything,
    /// so forgetting an event costs runs, and never orders.
    pub fn of(event: &Event) -> Option<Self> {
        match event {
            Event::StatusChanged { status, .. } if status.notified => Some(Self::Notification),
            Event::Notified { .. } => Some(Self::Notification),
            Event::Signal {
                note: Some(Note::SetsClock | Note::AdvancesClock(_)),
                ..
            }
            | Event::SqlTimeMoved { .. } => Some(Self::Clock),
            // The call is a step, with a footprint of its own.
            Event::Signal {
                note: Some(Note::CallsStub(_)),
                ..
            } => None,
            Event::Signal { .. } | Event::SignalRead | Event::PauseResumed { .. } => {
                Some(Self::Signal)
            }
            Event::WaitBegan { kind, .. } if kind.is_stop() => Some(Self::Signal),
            Event::Crashed { .. } | Event::Cancelled { .. } | Event::InjectedAt { .. } => {
                Some(Self::FaultByHand)
            }
            // Footprints cover what statements do, and the order in which tasks end.
            Event::Linked { .. }
            | Event::Assigned { .. }
            | Event::Requested { .. }
            | Event::StatusChanged { .. }
            | Event::Replied { .. }
            | Event::Abandoned { .. }
            | Event::LockTimeoutSet
            | Event::LevelNamed(_)
            | Event::Written { .. }
            | Event::Returning { .. }
            | Event::TaskEnded { .. } => None,
            // The explorer judges this by whether the connection had a transaction.
            Event::Disconnected { .. } => None,
            // These touch nothing that another actor can see.
            Event::Lent { .. }
            | Event::Allowed(_)
            | Event::PoolBorrowed { .. }
            | Event::WaitBegan { .. }
            | Event::WaitEnded { .. }
            | Event::ResultTaken { .. }
            | Event::Sometimes { .. }
            | Event::Sourced { .. }
            | Event::Logged { .. }
            | Event::PollsEnded
            | Event::Round { .. }
            | Event::Tick
            | Event::Stirred { .. }
            | Event::WokenFromOutside { .. }
            | Event::LocksSeen { .. }
            | Event::Answered(_)
            | Event::Skipped { .. } => None,
            _ => Some(Self::Unknown),
        }
    }
}
