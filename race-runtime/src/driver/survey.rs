//! Finds each protection that the application meets, and whether the test needs it.

use std::sync::Arc;

use super::guards::{Trial, place};
use super::verdict::Found;
use super::{Driver, Mode, Tally};
use crate::engine::{Guard, UniqueRule};
use crate::report::{Blame, Fault, count, shorten};
use crate::run::Guarding;
use crate::sandbox::Clean;
use crate::sql::{Fit, Site};

/// One protection at one site.
pub(super) struct Tried {
    pub guard: String,
    pub site: Site,
    pub need: Need,
}

pub(super) enum Need {
    Needed,
    Unneeded,
    /// The test fails without it, in a way that is not noticing.
    Unclear(Box<Found>),
    /// With the reason.
    Irremovable(String),
}

impl Tried {
    fn words(&self) -> String {
        format!("`{}` {}", self.guard, place(&self.site))
    }
}

impl Driver<'_> {
    /// Must be called once the test has passed.
    pub(super) fn survey(&mut self, mode: &Mode) -> Result<Vec<Tried>, Box<Found>> {
        let dialect = self.runner.plan.dialect;
        let guards: Arc<[Guard]> = dialect
            .protections()
            .into_iter()
            .map(|text| Guard::new(text, None))
            .collect();
        self.runner.variant.guarding = Guarding::Find(guards.clone());
        self.pass(mode).map_err(|mut found| {
            found.fault.blame = Blame::Harness;
            found.noting("The test had passed, and was run again to find its protections.".into())
        })?;
        let unchanged = std::mem::take(&mut self.tally);

        let mut all = Vec::new();
        for (guard, usage) in guards.iter().zip(&unchanged.guards) {
            for (site, fit) in &usage.sites {
                // Nobody has chosen the server's own level.
                let is_stock = *site == Site::DefaultLevel && guard.text == dialect.stock_level();
                if *fit != Fit::Unused && !is_stock {
                    all.extend(self.try_site(mode, guard, &guard.text, site, &unchanged));
                }
            }
        }
        let collisions = &unchanged.collisions;
        if collisions.waiters.is_empty() && collisions.violations.is_empty() {
            return Ok(all);
        }
        self.runner.variant.guarding = Guarding::Find(guards);
        let read = |clean: Clean| dialect.unique_rules(&mut clean.database.own());
        for rule in self.runner.clean().and_then(read).map_err(Fault::from)? {
            all.extend(self.try_rule(mode, &rule, &unchanged));
        }
        Ok(all)
    }

    /// `None` if the application never gets there.
    fn try_site(
        &mut self,
        mode: &Mode,
        guard: &Guard,
        name: &str,
        site: &Site,
        unchanged: &Tally,
    ) -> Option<Tried> {
        let runs_before = self.runner.runs;
        let need = match self.try_without(mode, guard, site, unchanged) {
            Ok(Trial::Noticed) => Need::Needed,
            Ok(Trial::NeverCalled) => return None,
            Err(found) if self.runner.runs == runs_before => Need::Irremovable(found.fault.what),
            Err(found) if found.fault.blame == Blame::Coverage => Need::Unneeded,
            Err(found) => Need::Unclear(found),
        };
        Some(Tried {
            guard: name.into(),
            site: site.clone(),
            need,
        })
    }

    /// `None` if it has made no statement wait or fail.
    fn try_rule(&mut self, mode: &Mode, rule: &UniqueRule, unchanged: &Tally) -> Option<Tried> {
        let dialect = self.runner.plan.dialect;
        let collisions = &unchanged.collisions;
        let was_violated = collisions
            .violations
            .iter()
            .any(|(sql, message)| rule.has_refused(sql, message, dialect));
        let mut waiters = collisions.waiters.clone();
        waiters.retain(|_, sql| rule.may_stop(sql, dialect));
        if !was_violated && waiters.is_empty() {
            return None;
        }
        let guard = Guard::new(&rule.guard, None);
        let tried = self.try_site(mode, &guard, &rule.name, &rule.site, unchanged)?;
        // The server does not say which rule a statement waits for. If it waits without this one
        // too, that is another.
        let still_wait = waiters
            .keys()
            .all(|own| self.tally.collisions.waiters.contains_key(own));
        match tried.need {
            _ if was_violated => Some(tried),
            Need::Unneeded if still_wait => None,
            Need::Irremovable(_) => None,
            _ => Some(tried),
        }
    }

    /// Gives the lines for the summary.
    pub(super) fn check_all_guards(&mut self, mode: &Mode) -> Result<Vec<String>, Box<Found>> {
        let mut needed = Vec::new();
        let mut unneeded = Vec::new();
        let mut unclear = None;
        let mut lines = Vec::new();
        for tried in self.survey(mode)? {
            let words = tried.words();
            match tried.need {
                Need::Needed => needed.push(words),
                Need::Unneeded => unneeded.push(format!("\n- {words}")),
                Need::Unclear(found) => unclear = unclear.or(Some(found)),
                Need::Irremovable(why) => {
                    lines.push(format!("Not tried: {words}, since {}.", shorten(&why, 300)))
                }
            }
        }
        if !unneeded.is_empty() {
            let what = format!(
                "the test does not need {} that it met, and passes without each:{}",
                count(unneeded.len() as u64, "protection"),
                unneeded.concat()
            );
            let advice = "It would stay green if one of them were lost. Add the operation or the check that it \
                is for. Before you take one out of the code: of two that protect the same thing, neither is needed by \
                itself, and a key may also serve an upsert or a look-up.";
            return Err(Fault::new(Blame::Coverage, what).advise(advice).into());
        }
        if let Some(found) = unclear {
            return Err(found);
        }
        if needed.is_empty() {
            let advice = "It looks for locking clauses, lock functions, isolation levels, and unique or \
                exclusion rules that made a statement wait or fail. Name any other, as in guards(\"AND version = $2\" => \"..\").";
            return Err(Fault::misuse(
                "`guards(all)` found no protection that the application met",
                advice,
            )
            .into());
        }
        lines.insert(
            0,
            format!(
                "It fails without each protection that it met: {}.",
                needed.join("; ")
            ),
        );
        Ok(lines)
    }
}
