//! Which statement a pause stops.

use std::panic::Location;
use std::sync::Arc;

use super::{ConnId, State, Who};
use crate::report::{Fault, count, shorten};
use crate::sql;
use crate::timeline::{Action, ActorId};

pub(crate) struct Pause {
    pub actor: ActorId,
    pub pattern: String,
    pub after: bool,
    pub nth: usize,
    /// How many statements have matched.
    pub matched: usize,
    pub reached: Option<Arc<str>>,
    pub resumed: bool,
    /// Its handle is gone, so it resumes when the task that dropped it has returned or failed.
    pub dropped: bool,
    pub place: &'static Location<'static>,
}

impl Pause {
    pub fn describe(&self) -> String {
        let which = if self.nth > 1 { format!(" (match {})", self.nth) } else { String::new() };
        format!("{} `{}`{which}", if self.after { "after" } else { "before" }, self.pattern)
    }
}

impl State {
    /// The actor's pauses that are still looking for their statement, and that `sql` matches.
    fn matching(&self, actor: ActorId, sql: &str) -> Vec<usize> {
        let mut armed: Vec<_> = (0..self.pauses.len()).collect();
        armed.retain(|at| self.pauses[*at].actor == actor && self.pauses[*at].matched < self.pauses[*at].nth);
        if !armed.is_empty() {
            let tokens = self.syntax.tokens(sql);
            armed.retain(|at| !sql::find(&tokens, &self.syntax.tokens(&self.pauses[*at].pattern)).is_empty());
        }
        armed
    }

    /// Counts a statement, and gives the pauses that it is the one for.
    pub(super) fn claim_pauses(&mut self, actor: ActorId, sql: &str) -> Vec<usize> {
        let mut matching = self.matching(actor, sql);
        matching.retain(|at| {
            let pause = &mut self.pauses[*at];
            pause.matched += 1;
            pause.matched == pause.nth
        });
        matching
    }

    /// Takes back the count of a statement that was only prepared.
    pub(super) fn uncount(&mut self, actor: ActorId, sql: &str) {
        let tokens = self.syntax.tokens(sql);
        for pause in self.pauses.iter_mut().filter(|pause| pause.actor == actor && pause.reached.is_none()) {
            if !sql::find(&tokens, &self.syntax.tokens(&pause.pattern)).is_empty() {
                pause.matched = pause.matched.saturating_sub(1);
            }
        }
    }

    pub(super) fn stop_at(&mut self, id: ConnId, pauses: Vec<usize>, sql: &Arc<str>) {
        for &at in &pauses {
            let pause = &mut self.pauses[at];
            pause.reached = Some(sql.clone());
            self.timeline.push(self.conns[&id].column(), Action::Note(format!("pauses {}", pause.describe())));
            self.traces.signalled = true;
            self.notify();
        }
        self.conn(id).stopped_by = pauses;
    }

    pub fn resume(&mut self, at: usize) {
        self.pauses[at].resumed = true;
        self.traces.signalled = true;
        self.wake_relays();
        self.touch();
    }

    pub fn resume_dropped(&mut self) {
        while let Some(at) = self.pauses.iter().position(|pause| pause.dropped && !pause.resumed) {
            self.resume(at);
        }
    }

    /// The failure of a pause that was not reached; `why` is the sentence's start.
    pub fn unreached(&self, at: usize, why: &str) -> Fault {
        Fault::expectation(format!("{why} without reaching the pause {}", self.pauses[at].describe()))
            .caused_by(self.error_of(&Who::Actor(self.pauses[at].actor)))
            .advise(self.statements_instead(at))
            .at(self.pauses[at].place)
    }

    pub fn statements_instead(&self, at: usize) -> String {
        let pause = &self.pauses[at];
        let mut sent = Vec::new();
        for event in self.timeline.events().filter(|event| event.column.0 == pause.actor) {
            if let Action::Statement { sql, .. } = &event.action {
                let line = format!("\n    {}", shorten(sql, 114));
                sent.extend((!sent.contains(&line) && sent.len() < 40).then_some(line));
            }
        }
        let name = &self.actors[pause.actor].name;
        match (sent.is_empty(), pause.matched) {
            (true, _) => format!("`{name}` sent no statement. Its code must use the actor's own pool or URL."),
            (_, matched) if matched >= pause.nth => {
                format!("`{name}` did send that statement, but has had no answer to it.")
            }
            (_, 0) => format!(
                "A pause matches whole SQL tokens, and is set before the statement is sent. `{name}` sent:{}",
                sent.concat()
            ),
            (_, matched) => {
                format!("Only {} matched. `{name}` sent:{}", count(matched as u64, "statement"), sent.concat())
            }
        }
    }
}
