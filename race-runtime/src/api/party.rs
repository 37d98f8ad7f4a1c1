//! The ways to say whom an expectation is about.

use super::{Actor, Held, Task};
use crate::core::Who;
use crate::engine::Engine;

/// Whom an expectation is about: a [`Task`], an [`Actor`], a [`Held`], an actor's name, a
/// [`ConnectionId`] or [`Anyone`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name anybody in a race test",
    note = "use `&task`, `&actor`, `&held`, an actor's name, `ConnectionId(..)` or `Anyone`"
)]
pub trait Party {
    #[doc(hidden)]
    fn who(&self) -> Who;
}

/// Any connection or task of this test, and never one outside it.
#[derive(Debug, Clone, Copy)]
pub struct Anyone;

/// A connection of this test, by the id that the server gives it: `pg_backend_pid()` or
/// `CONNECTION_ID()`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub u64);

impl Party for Anyone {
    fn who(&self) -> Who {
        Who::Anyone
    }
}

impl Party for ConnectionId {
    fn who(&self) -> Who {
        Who::Connection(self.0)
    }
}

impl Party for &str {
    fn who(&self) -> Who {
        Who::Name((*self).into())
    }
}

impl Party for &String {
    fn who(&self) -> Who {
        self.as_str().who()
    }
}

impl Party for String {
    fn who(&self) -> Who {
        self.as_str().who()
    }
}

impl<T> Party for &Task<T> {
    fn who(&self) -> Who {
        Who::Task(self.id)
    }
}

impl<DB: Engine> Party for &Actor<DB> {
    fn who(&self) -> Who {
        Who::Actor(self.id)
    }
}

impl<DB: Engine> Party for &Held<DB> {
    fn who(&self) -> Who {
        Who::Actor(self.actor)
    }
}
