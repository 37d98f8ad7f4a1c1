//! A guard that has been understood: how to find it in SQL, and where the schema has it.

use super::level::DefaultLevel;
use super::narrowing::Narrowing;
use super::rules::{Cut, Rule};
use crate::sql::{Fit, Site, Token};

#[derive(Default)]
pub(crate) struct Protection {
    /// `None` for a constraint, which no statement has.
    pub rule: Option<Rule>,
    pub narrowing: Narrowing,
    /// Makes the unlock of a lock function answer as usual, although nothing was locked.
    pub unlock: Option<Rule>,
    pub default_level: Option<DefaultLevel>,
    pub constraints: Vec<Site>,
    pub functions: Vec<Function>,
}

/// A stored function that has the guard.
pub(crate) struct Function {
    pub site: Site,
    /// In lower case.
    pub name: String,
    pub fit: Fit,
    /// A trigger, a view or another function may call it, so no statement need name it.
    pub is_called_indirectly: bool,
}

impl Protection {
    /// The uses that the guard means in one statement, or in the body of `function`, and how well
    /// they fit it.
    pub fn find(&self, tokens: &[Token], function: Option<&str>) -> Option<(Fit, Vec<Cut>)> {
        let fit_of = |cut: &Cut| self.narrowing.fit(tokens, cut.at, function);
        let mut cuts = self.rule.as_ref()?(tokens);
        let best = cuts.iter().filter_map(fit_of).min()?;
        cuts.retain(|cut| fit_of(cut) == Some(best));
        Some((best, cuts))
    }

    pub fn unlocks(&self, tokens: &[Token]) -> Vec<Cut> {
        self.unlock
            .as_ref()
            .map(|rule| rule(tokens))
            .unwrap_or_default()
    }
}
