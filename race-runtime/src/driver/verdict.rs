//! What a test comes to.

use std::fmt;

use crate::core::Trace;
use crate::error::Error;
use crate::report::{self, Blame, Fault, Story};
use crate::search::Token;

pub(super) type Verdict = Result<Summary, Box<Found>>;

/// What a test that passed has covered. `Display` says so in words.
#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub(super) runs: u64,
    pub(super) is_exhaustive: bool,
    pub(super) lines: Vec<String>,
    /// What it did not cover although it was asked to, in one line.
    pub(super) shortfall: Option<String>,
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

/// Why a test failed. `Display` is the whole report.
#[derive(Clone)]
pub struct Failure {
    message: String,
    report: String,
    runs: u64,
    replay: Option<String>,
}

impl Failure {
    /// What went wrong, without the timeline or advice. `#[should_panic(expected = "..")]` looks in
    /// this.
    ///
    /// If an expectation failed because a task finished with an error, that error is part of it.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// How often the body ran, the failing run included.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// The token that runs the failing order again, if an exploration found it.
    pub fn replay(&self) -> Option<&str> {
        self.replay.as_deref()
    }

    /// The test could not start.
    pub(crate) fn of(error: Error) -> Self {
        Box::<Found>::from(Fault::from(error)).into_failure("", 0, None)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report)
    }
}

/// The report too, so that `unwrap` shows it as it is meant to be read.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}\n")
    }
}

impl std::error::Error for Failure {}

/// A failure, before it is put into words.
pub(super) struct Found {
    pub fault: Fault,
    pub story: Story,
    pub trace: Trace,
    pub token: Option<Token>,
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
        })
    }

    /// Adds a line about the run, if there was one.
    pub fn noting(mut self: Box<Self>, note: String) -> Box<Self> {
        if !self.story.cast.0.is_empty() {
            self.fault.advice.push(note);
        }
        self
    }

    pub fn into_failure(self, test: &str, runs: u64, kept: Option<String>) -> Failure {
        if let Some(backtrace) = &self.fault.backtrace {
            eprintln!("Backtrace of the panic in {test}:\n{backtrace}");
        }
        let replay = self.token.map(|token| token.to_string());
        // libtest's names leave the crate out.
        let filter = test.split_once("::").map_or(test, |(_, rest)| rest);
        let is_plain = filter
            .chars()
            .all(|c| c.is_alphanumeric() || "_:-".contains(c));
        let filter = if is_plain {
            filter.into()
        } else {
            format!("'{}'", report::shorten(filter, 200).replace('\'', r"'\''"))
        };
        let kept = kept.map(|command| format!("Its database is kept for an hour:\n{command}"));
        let closing: Vec<_> = kept
            .into_iter()
            .chain(
                replay
                    .iter()
                    .map(|token| format!("RACE_REPLAY={token} cargo test {filter}")),
            )
            .collect();
        let report = report::render(&self.fault, &self.story, &closing);
        Failure {
            message: self.fault.message(),
            report,
            runs,
            replay,
        }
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
    let message = found.fault.message();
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
                report::shorten(&found.fault.what, 90)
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
