//! The account of a failure, as text, as a page and as JSON. Nothing here does I/O.
//!
//! A [`Report`] is made once from a [`Fault`], a [`Story`] and some [`Evidence`]. All three forms
//! are rendered from it.

mod account;
mod anomaly;
mod deadlock;
mod folds;
mod history;
mod matrix;
mod model;
pub(crate) mod page;
mod prose;
mod secrets;
pub(crate) mod serial;
mod source;
mod subject;
mod table;
pub(crate) mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::backtrace::Backtrace;
use std::panic::Location;
use std::sync::Arc;

pub(crate) use account::{Author, Evidence};
pub(crate) use history::Subjects;
pub(crate) use matrix::{Mark, Matrix};
pub(crate) use model::{ChangedRow, ChangedTable, PairReport, Report};
pub(crate) use prose::{Cast, a_lock};
pub(crate) use secrets::Secrets;
pub(crate) use subject::{Assignment, Kind, Reach, Rows, Subject};
pub(crate) use text::{bounded_debug, count, names, ordinal, shorten, without_backtrace};

use crate::error::Error;
use crate::timeline::{Standing, Timeline};

/// Whose failure it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blame {
    /// A panic or an `Err` in the user's code.
    User,
    /// Something that the test waited for did not happen.
    Expectation,
    /// Every run passed, but the test does not prove what it says: a guard or a `sometimes`.
    Coverage,
    Timeout,
    /// The test could not be run as written.
    Harness,
}

#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub blame: Blame,
    /// One sentence, which may be followed by more lines of the user's own message.
    pub what: String,
    /// The error that a party finished with, where that is why. The report shows it in the timeline
    /// or the advice.
    pub cause: Option<String>,
    /// The user's `file:line`.
    pub place: Option<String>,
    pub advice: Vec<String>,
    /// That of a task's panic, if `RUST_BACKTRACE` asks for it.
    pub backtrace: Option<Arc<Backtrace>>,
}

impl Fault {
    pub fn new(blame: Blame, what: impl Into<String>) -> Self {
        Self {
            blame,
            what: what.into(),
            cause: None,
            place: None,
            advice: Vec::new(),
            backtrace: None,
        }
    }

    pub fn expectation(what: impl Into<String>) -> Self {
        Self::new(Blame::Expectation, what)
    }

    /// The test asks for something that cannot be done.
    pub fn misuse(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Blame::Harness, what).advise(fix)
    }

    pub fn at(mut self, place: &Location) -> Self {
        self.place
            .get_or_insert(format!("{}:{}", place.file(), place.line()));
        self
    }

    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice.push(advice.into());
        self
    }

    pub fn caused_by(self, cause: Option<String>) -> Self {
        Self { cause, ..self }
    }

    /// What went wrong, without the timeline or advice.
    pub fn message(&self) -> String {
        match &self.cause {
            Some(cause) => format!("{}\n{cause}", self.what),
            None => self.what.clone(),
        }
    }

    /// Whether one of the test's own checks failed.
    pub fn is_noticed(&self) -> bool {
        matches!(
            self.blame,
            Blame::User | Blame::Expectation | Blame::Coverage
        )
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            advice: error.fix.into_iter().collect(),
            ..Self::new(Blame::Harness, error.cause)
        }
    }
}

/// What happened in a run.
#[derive(Debug, Clone, Default)]
pub(crate) struct Story {
    pub cast: Cast,
    pub timeline: Timeline,
    /// Who was waiting for what when it failed.
    pub standing: Vec<Standing>,
}

/// A run's timeline as text, with no more than the run itself knows.
pub(crate) fn table(story: &Story, columns: usize) -> String {
    let chart = Author::default().chart(story, &Subjects::new());
    table::render(&chart, columns)
}

/// The same for a whole report. The lines of `closing` are never broken.
pub(crate) fn render(fault: &Fault, story: &Story, closing: &[String], columns: usize) -> String {
    let mut report = Author::default().report(fault, story, &Evidence::default());
    report.commands = closing.into();
    terminal::render(&report, columns)
}

/// A paragraph of a summary.
pub(crate) fn paragraph(text: &str) -> String {
    text::wrap(text, 120).join("\n")
}
