//! What a test comes to.

use std::collections::BTreeSet;
use std::fmt;

use crate::core::Trace;
use crate::error::Error;
use crate::report::{self, Blame, Fault, Story};
use crate::run::Record;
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

/// Why a test failed. `Display` is the whole report.
#[derive(Clone)]
pub struct Failure {
    message: String,
    report: String,
    runs: u64,
    replay: Option<String>,
    racing_pairs: Vec<[String; 2]>,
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

    /// The token that runs the failing order again, if an exploration found it. Under
    /// [`Pairs`](crate::Pairs), it is that of the first pair that has one.
    pub fn replay(&self) -> Option<&str> {
        self.replay.as_deref()
    }

    /// The operations of [`Pairs`](crate::Pairs) that race and are not allowed to, in the order in which
    /// they were added.
    pub fn racing_pairs(&self) -> Vec<(&str, &str)> {
        self.racing_pairs
            .iter()
            .map(|[a, b]| (a.as_str(), b.as_str()))
            .collect()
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
    /// If it sums up the pairs of some operations.
    pub matrix: Option<String>,
    pub pairs: Vec<PairFailure>,
}

pub(super) struct PairFailure {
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
            matrix: None,
            pairs: Vec::new(),
        })
    }

    pub fn of_run(fault: Fault, record: Record) -> Box<Self> {
        let mut found = Self::new(fault, record.story);
        found.trace = record.trace;
        found
    }

    /// What went wrong, without any timeline or advice.
    fn message(&self) -> String {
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

    pub fn into_failure(self, test: &str, runs: u64, kept: Option<String>) -> Failure {
        if let Some(backtrace) = &self.fault.backtrace {
            eprintln!("Backtrace of the panic in {test}:\n{backtrace}");
        }
        let message = self.message();
        let mut replay = self.token.map(|token| token.to_string());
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
        let mut sections = Vec::new();
        let mut racing_pairs = Vec::new();
        for pair in self.pairs {
            let failure = pair.found.into_failure(test, runs, None);
            sections.push(format!(
                "── {} ──\n\n{failure}",
                report::shorten(&pair.title, 110)
            ));
            replay = replay.or(failure.replay);
            if pair.is_race {
                racing_pairs.push(pair.names);
            }
        }
        // The verdict on all the pairs comes last, where a terminal shows it.
        if !sections.is_empty() {
            sections.push("── all pairs ──".into());
        }
        sections.push(report::render(&self.fault, &self.story, &closing));
        sections.extend(self.matrix);
        let report = sections.join("\n\n");
        Failure {
            message,
            racing_pairs,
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
