//! The faults that a test can ask for.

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
    /// It has had its effect, and the actor has not had its answer.
    After,
    /// The actor has had its answer, and has gone on to a sleep or another wait.
    NextWait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Injection {
    pub kind: Injected,
    pub moment: Moment,
    /// For a cancellation, which of its actor's tasks is dropped, in the order of their spawning.
    pub task: usize,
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
