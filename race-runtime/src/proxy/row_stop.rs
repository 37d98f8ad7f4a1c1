//! The stop between the rows of one statement, for the one run that has it.

use std::sync::{Arc, Mutex};

use crate::engine::row_stop::{Obstacle, Stop, Triggers};
use crate::error::{Error, Result};
use crate::harness::lock;
use crate::sandbox::Database;

/// Its methods use the database's own link, so their caller must not be holding that.
pub(crate) struct RowStop {
    database: Arc<Database>,
    triggers: Box<dyn Triggers>,
    holder: u64,
    state: Mutex<State>,
}

/// It only ever moves down this list.
#[derive(Clone, Copy)]
enum State {
    Installed,
    Armed(Stop),
    Released,
    Removed,
}

impl RowStop {
    /// Prepares a clean database for stopping `sql`, or says why that cannot be done.
    pub fn install(database: &Arc<Database>, sql: &str) -> Result<Result<Self, Obstacle>> {
        let holder = database.own().id;
        let installed = database
            .dialect()
            .install_triggers(&mut database.own(), sql);
        if installed.is_err() {
            // Some triggers may be there. If this fails too, so does the next reset.
            let _ = database.taint();
        }
        Ok(installed?.map(|triggers| Self {
            database: database.clone(),
            triggers,
            holder,
            state: Mutex::new(State::Installed),
        }))
    }

    /// Makes the session `server_id` stop once it has written `rows` more rows. It does nothing
    /// after a release.
    pub fn arm(&self, server_id: u64, rows: u32) -> Result<()> {
        assert!(rows > 0, "a stop comes after a row");
        let mut state = lock(&self.state);
        match *state {
            State::Installed => {}
            State::Armed(_) => panic!("a run has one stop between rows"),
            State::Released | State::Removed => return Ok(()),
        }
        let stop = Stop {
            session: server_id,
            rows,
        };
        // First, so that a release gives up one lock if the other could not be had.
        *state = State::Armed(stop);
        if self.triggers.arm(&mut self.database.own(), stop)? {
            Ok(())
        } else {
            Err(Error::new(
                "another connection holds the lock that stops a statement between rows",
            ))
        }
    }

    /// The server's id of the connection that the stopped session waits for.
    pub fn holder(&self) -> u64 {
        self.holder
    }

    /// Lets the statement go on, if it has stopped. No statement stops afterwards.
    pub fn release(&self) -> Result<()> {
        let mut state = lock(&self.state);
        match *state {
            State::Installed => {}
            State::Armed(stop) => self.triggers.release(&mut self.database.own(), stop)?,
            State::Released | State::Removed => return Ok(()),
        }
        *state = State::Released;
        Ok(())
    }

    /// Takes the triggers out, once the run's connections have gone.
    pub fn remove(&self) -> Result<()> {
        self.release()?;
        let removed = self.triggers.remove(&mut self.database.own());
        match removed {
            Ok(()) => {}
            // The run has changed the schema under them.
            Err(error) if error.sql().is_some() => self.database.taint()?,
            Err(error) => return Err(error),
        }
        *lock(&self.state) = State::Removed;
        Ok(())
    }
}

impl Drop for RowStop {
    /// The run's connections may still be there, and removing the triggers would wait for them.
    fn drop(&mut self) {
        if matches!(*lock(&self.state), State::Removed) {
            return;
        }
        // If these fail, the link is broken and so is the next reset.
        let _ = self.release();
        let _ = self.database.taint();
    }
}
