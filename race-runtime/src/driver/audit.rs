//! Under `RACE_AUDIT`, adds what a test needs to the audit of its whole suite.

use super::survey::{Need, Tried};
use super::{Driver, Mode};
use crate::audit::{self, Entry, Verdict};
use crate::report::{Secrets, shorten};
use crate::sql::Site;

fn entry(tried: Tried, secrets: &Secrets) -> Entry {
    let (kind, site, key) = match tried.site {
        Site::Statement(statement) => ("statement", statement.text.clone(), statement.outline()),
        Site::DefaultLevel => ("default level", "the default level".into(), String::new()),
        Site::Constraint { table, .. } => ("table", table.clone(), table),
        Site::Function(signature) => ("function", signature.clone(), signature),
    };
    Entry {
        guard: tried.guard,
        kind: kind.into(),
        site: secrets.hide(&site),
        key: secrets.hide(&key),
        verdict: match tried.need {
            Need::Needed => Verdict::Needed,
            Need::Unneeded => Verdict::Unneeded,
            Need::Unclear(_) | Need::Irremovable(_) => Verdict::Unclear,
        },
    }
}

impl Driver<'_> {
    /// The test has passed, and nothing here changes that. The error is a line for stderr.
    pub(super) fn audit(&mut self, mode: &Mode) -> Result<(), String> {
        let runs = self.runner.runs;
        let surveyed = self.survey(mode).and_then(|all| {
            if !all.is_empty() {
                self.run_with_guards_back(mode)?;
            }
            Ok(all)
        });
        self.runner.runs = runs;
        let secrets = Secrets::new(self.runner.sandbox.password());
        let left_out = |why: &str| {
            format!(
                "is left out of the audit: {}",
                shorten(&secrets.hide(why), 300)
            )
        };
        let all = surveyed.map_err(|found| left_out(&found.fault.what))?;
        let entries = all.into_iter().map(|tried| entry(tried, &secrets));
        audit::add(self.runner.plan.name, entries.collect()).map_err(|error| left_out(&error.cause))
    }
}
