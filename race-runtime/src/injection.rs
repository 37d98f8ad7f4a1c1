//! The faults that a test can ask for.

use crate::ids::TaskId;

/// What happens to the actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Injected {
    Cancel,
    Crash,
    Disconnect,
    Abort,
}

/// When it happens, as seen from one statement or call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Moment {
    Before,
    /// The same, and the task had not got as far as sending the statement.
    Unsent,
    /// The statement is another actor's, and the task waits for something other than the database.
    Meanwhile,
    /// It has had its effect, and the actor has not had its answer.
    After,
    /// The actor has had its answer, and has gone on to this sleep or other wait, from 1.
    Wait(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Injection {
    pub kind: Injected,
    pub moment: Moment,
    /// For a cancellation, the task that is dropped.
    pub task: TaskId,
}

impl Moment {
    /// Whether the fault comes while the step is still held.
    pub fn comes_first(self) -> bool {
        matches!(self, Self::Before | Self::Unsent | Self::Meanwhile)
    }
}

impl Injected {
    pub const ALL: [Self; 4] = [Self::Cancel, Self::Crash, Self::Disconnect, Self::Abort];

    /// The method that asks for it.
    pub fn method(self) -> &'static str {
        match self {
            Self::Cancel => "may_be_cancelled",
            Self::Crash => "may_crash",
            Self::Disconnect => "may_disconnect",
            Self::Abort => "may_abort",
        }
    }

    pub fn participle(self) -> &'static str {
        match self {
            Self::Cancel => "cancelled",
            Self::Crash => "crashed",
            Self::Disconnect => "disconnected",
            Self::Abort => "aborted",
        }
    }
}
