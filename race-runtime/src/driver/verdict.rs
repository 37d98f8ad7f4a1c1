//! What a test comes to.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::core::Trace;
use crate::ids::Pair;
use crate::report::{self, Blame, Evidence, Fault, Matrix, Secrets, Story};
use crate::run::{Record, Rerun};
use crate::search::Token;

pub(super) type Verdict = Result<Summary, Box<Found>>;

/// What a test that passed has covered. `Display` says so in words.
#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub(super) runs: u64,
    pub(super) is_exhaustive: bool,
    pub(super) lines: Vec<String>,
    /// What CI must show although the test has passed, each in one line.
    pub(super) warnings: BTreeSet<String>,
}

impl Summary {
    pub(super) fn saying(line: String) -> Self {
        Self {
            lines: vec![line],
            ..Self::default()
        }
    }

    /// How often the body ran, the runs for `guards` included.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// Whether an exploration covered every order of the actors' statements.
    pub fn is_exhaustive(&self) -> bool {
        self.is_exhaustive
    }

    pub(crate) fn has_news(&self) -> bool {
        !self.lines.is_empty()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.has_news() {
            report::paragraph(&self.lines.join("\n"))
        } else {
            "Passed 1 run.".into()
        })
    }
}

/// A failure, before it is put into words.
pub(super) struct Found {
    pub fault: Fault,
    pub story: Story,
    pub trace: Trace,
    pub token: Option<Token>,
    /// How to make its run again, and the serial order that is nearest to that.
    pub rerun: Option<Arc<Rerun>>,
    pub nearest_serial_order: Option<Arc<Rerun>>,
    pub evidence: Evidence,
    /// If it sums up the pairs of some operations.
    pub matrix: Option<Matrix>,
    pub pairs: Vec<PairFailure>,
}

pub(super) struct PairFailure {
    pub pair: Pair,
    pub title: String,
    pub names: [String; 2],
    /// If not, the pair has no verdict.
    pub is_race: bool,
    pub found: Box<Found>,
}

impl From<Fault> for Box<Found> {
    fn from(fault: Fault) -> Self {
        Found::new(fault, Story::default())
    }
}

impl Found {
    pub fn new(fault: Fault, story: Story) -> Box<Self> {
        Box::new(Self {
            fault,
            story,
            trace: Trace::default(),
            token: None,
            rerun: None,
            nearest_serial_order: None,
            evidence: Evidence::default(),
            matrix: None,
            pairs: Vec::new(),
        })
    }

    pub fn of_run(fault: Fault, record: Record) -> Box<Self> {
        let mut found = Self::new(fault, record.story);
        found.trace = record.trace;
        found.rerun = record.rerun;
        found
    }

    /// What went wrong, without any timeline or advice.
    pub fn message(&self) -> String {
        let of_pair = |pair: &PairFailure| format!("\n{}: {}", pair.title, pair.found.message());
        self.fault.message() + &String::from_iter(self.pairs.iter().map(of_pair))
    }

    /// Adds a line about the run, if there was one.
    pub fn noting(mut self: Box<Self>, note: String) -> Box<Self> {
        if !self.story.cast.0.is_empty() {
            self.fault.advice.push(note);
        }
        self
    }
}

/// The verdict of a test that should fail with `expected` in its message. `story` is that of its
/// last passing run.
pub(super) fn invert(verdict: Verdict, expected: &str, story: Story) -> Verdict {
    let Err(mut found) = verdict else {
        return Err(Found::new(
            Fault::new(Blame::Harness, "the test should have failed, but it passed"),
            story,
        ));
    };
    let message = found.message();
    let why = match found.fault.blame {
        Blame::Timeout | Blame::Harness => {
            "The test should fail, but a timeout or an error of the harness does not count.".into()
        }
        Blame::Coverage if !asks_for_complaint(&message, expected) => {
            "The test should fail, but it passed. A complaint about a guard or a `sometimes` does \
             not count."
                .into()
        }
        _ if !message.contains(expected) => {
            format!(
                "The test should fail, but with \"{expected}\" in its message. The timeline and \
                 advice do not count."
            )
        }
        _ => {
            return Ok(Summary::saying(format!(
                "Failed as it should: {}",
                report::shorten(&Secrets::default().hide(&found.fault.what), 90)
            )));
        }
    };
    found.fault.advice.push(why);
    Err(found)
}

/// Whether `expected` has some of the complaint's own words, and not only a label or SQL that the
/// complaint quotes.
fn asks_for_complaint(complaint: &str, expected: &str) -> bool {
    let mut quoted = complaint.split('`').skip(1).step_by(2);
    !expected.is_empty() && !quoted.any(|text| text.contains(expected.trim_matches('`')))
}
