//! The lines of a report that say who was waiting for what when the run failed.

use std::collections::BTreeSet;

use super::{BODY, Doing, Role, Seen, State};
use crate::report::{names, shorten};

impl State {
    /// Who is stopped, and at what.
    pub(super) fn describe_standing(&self) -> Vec<String> {
        let name = |actor: usize| &self.actors[actor].name;
        let mut lines = Vec::new();
        for conn in self.conns.values() {
            let pause = conn.stopped_by.iter().map(|at| &self.pauses[*at]).find(|pause| !pause.resumed);
            lines.extend(pause.map(|pause| format!("`{}` is paused {}.", name(conn.owner.actor), pause.describe())));
        }
        for waiter in self.waiters.values().filter(|waiter| waiter.task != Some(BODY)) {
            let who =
                waiter.task.map_or("A task of no actor".into(), |task| format!("`{}`", name(self.tasks[task].actor)));
            match &waiter.doing {
                Doing::Gate(gate) => lines.push(format!("{who} is waiting at gate `{gate}`.")),
                Doing::Stub(stub) => lines.push(format!("{who} is waiting for the answer of `{stub}`.")),
                _ => {}
            }
        }
        lines
    }

    /// Adds what the server says to the record of who was waiting.
    pub fn record_waits(&mut self, waits: &[Seen], pool_size: usize) {
        let mut lines = Vec::new();
        for (id, conn) in self.busy().filter(|(_, conn)| !conn.owner.quiet && conn.server_id != 0) {
            let (name, sql) = (&self.actors[conn.owner.actor].name, shorten(&conn.sql, 60));
            lines.push(match waits.iter().find(|wait| wait.conn == *id) {
                Some(wait) => format!("`{name}` is waiting for {}, in: {sql}", self.what_for(wait)),
                None => format!("`{name}` has had no answer yet to: {sql}"),
            });
        }
        for (id, actor) in self.actors.iter().enumerate().filter(|(_, actor)| actor.role != Role::Holder) {
            let own = || self.conns.values().filter(|conn| conn.home == id && !conn.external);
            if own().count() >= pool_size && actor.pool_is_dry.as_ref().is_some_and(|is_dry| is_dry()) {
                let takers: BTreeSet<_> = own().map(|conn| self.actors[conn.owner.actor].name.as_str()).collect();
                let pool = if id == BODY { "The test's pool".into() } else { format!("The pool of `{}`", actor.name) };
                lines.push(format!(
                    "{pool} is exhausted (pool_size = {pool_size}): its connections are with {}.",
                    names(takers)
                ));
            }
        }
        self.standing.splice(0..0, lines);
    }
}
