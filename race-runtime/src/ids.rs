//! A type for each kind of id, so that one cannot stand in for another.

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(usize);

        impl $name {
            pub(crate) const fn new(index: usize) -> Self {
                Self(index)
            }

            #[allow(dead_code, reason = "not every kind of id is used as an index")]
            pub(crate) const fn index(self) -> usize {
                self.0
            }
        }
    )*};
}

ids! {
    /// A party to a run. Replay tokens hold these, in the order in which the body made the actors.
    ActorId,
    /// The body, or a future given to `spawn` or `background`.
    TaskId,
    /// One of a run's tokio runtimes.
    RuntimeId,
    /// A client's connection to the proxy.
    ConnId,
    /// A place where the test stops an actor.
    PauseId,
    /// Something that the test or the application awaits from the run. A later wait has a higher
    /// id.
    WaitId,
    /// A statement, stub call or start that waits for the scheduler.
    TurnId,
}

impl ActorId {
    /// The test's body.
    pub(crate) const BODY: Self = Self(0);
    /// Whoever uses the test's own pool or URL, and is neither the body nor an actor.
    pub(crate) const NOBODY: Self = Self(1);
    /// The first actor that a test can make.
    pub(crate) const FIRST: Self = Self(2);
}

impl TaskId {
    pub(crate) const BODY: Self = Self(0);
}

impl RuntimeId {
    pub(crate) const BODY: Self = Self(0);
}

/// Two of the operations that are given to `pairs`, by their places. The first is not the later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pair(pub usize, pub usize);
