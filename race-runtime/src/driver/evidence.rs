//! Finding out what a report needs, once a test has its verdict. Nothing here can change that, so
//! whatever goes wrong is only left out.
//!
//! Backtraces would slow every run down. So the failing run is made once more, with them, unless
//! it has had them already.

use super::Driver;
use super::verdict::Found;
use crate::engine::{self, Schema};
use crate::exec::Sourcing;
use crate::ids::ActorId;
use crate::report::{Story, Subjects};
use crate::run::Rerun;
use crate::sql;
use crate::timeline::Action;

impl Driver<'_> {
    /// With `keeps_database`, that is left as the failing run or its repeat leaves it.
    pub(super) fn investigate(&mut self, found: &mut Found, keeps_database: bool) {
        self.runner.dismiss_crew();
        for pair in &mut found.pairs {
            self.investigate(&mut pair.found, keeps_database);
        }
        // After a timeout or an error of the harness, another run may take as long and show less.
        let rerun = found.rerun.take().filter(|_| found.fault.is_noticed());
        let is_latest = rerun.as_ref().is_some_and(|own| self.runner.is_latest(own));
        let Some(rerun) = rerun.filter(|_| !(keeps_database && is_latest)) else {
            found.evidence.subjects = self.subjects(&found.story, None);
            return;
        };
        let has_sources = self.runner.plan.sources == Some(Sourcing::InEarnest);
        if is_latest {
            found.evidence.changed_rows = self.runner.changed_rows().unwrap_or_default();
        }
        let schema = self
            .runner
            .clean()
            .and_then(|clean| clean.database.built_schema());
        let schema = schema.as_deref().ok();
        found.evidence.subjects = self.subjects(&found.story, schema);
        if let Some(serial) = &found.nearest_serial_order
            && let Some(story) = self.runner.repeat(serial)
        {
            let subjects = self.subjects(&story, schema);
            found.evidence.nearest_serial_order = Some((story, subjects));
        }
        if has_sources && is_latest {
            return;
        }
        let has_ended_alike = self.add_sources(&mut found.story, &rerun);
        if has_ended_alike && !is_latest && !keeps_database {
            found.evidence.rows_are_of_repeat = true;
            found.evidence.changed_rows = self.runner.changed_rows().unwrap_or_default();
        }
    }

    /// Says whether the repeat sent the same statements in the same order.
    fn add_sources(&mut self, story: &mut Story, rerun: &Rerun) -> bool {
        let Some(again) = self.runner.repeat(rerun) else {
            return false;
        };
        let syntax = self.runner.plan.dialect.about().syntax;
        let is_same = |a: &str, b: &str| a == b || sql::shape(a, syntax) == sql::shape(b, syntax);
        story.timeline.adopt_sources(&again.timeline, is_same)
    }

    fn subjects(&self, story: &Story, schema: Option<&Schema>) -> Subjects {
        let dialect = self.runner.plan.dialect;
        let mut subjects = Subjects::new();
        for event in story.timeline.events() {
            if let Action::Statement { sql, params, .. } = &event.action {
                subjects.insert(event.id, engine::subject(dialect, schema, sql, params));
            }
        }
        subjects
    }

    pub(super) fn advice_after_stress(&mut self, found: &Found) -> &'static str {
        let schema = found
            .fault
            .is_noticed()
            .then(|| self.runner.sandbox.current_schema());
        let subjects = self.subjects(&found.story, schema.flatten().as_deref());
        let events = found.story.timeline.events();
        let mut of_actors = events.filter(|event| event.column.actor != ActorId::BODY);
        if of_actors.any(|event| subjects.get(&event.id).is_some_and(|own| own.calls_routine)) {
            "The actors call a stored function, and no scheduler can stop one between its \
             statements. To get the order each time, `hold` a lock that the function needs after \
             its check, wait until each actor is `blocked`, and then release it."
        } else {
            "To get an order that can be replayed, use `explore`."
        }
    }
}
