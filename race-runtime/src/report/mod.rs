//! The text of a failure. Nothing here does I/O.

mod matrix;
mod prose;
pub(crate) mod serial;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::backtrace::Backtrace;
use std::panic::Location;
use std::sync::Arc;

pub(crate) use matrix::{Mark, matrix};
pub(crate) use prose::{Cast, a_lock};
pub(crate) use text::{bounded_debug, count, names, ordinal, shorten, without_backtrace};

use crate::error::Error;
use crate::timeline::{Standing, Timeline};
use text::{WIDTH, width, wrap};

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

impl Story {
    pub fn table(&self) -> String {
        table::render(&self.cast, &self.timeline)
    }
}

/// The whole report. The lines of `closing` are commands, and are never broken.
pub(crate) fn render(fault: &Fault, story: &Story, closing: &[String]) -> String {
    let mut lines = wrap(&fault.what);
    if let Some(place) = &fault.place {
        match WIDTH.checked_sub(width(&lines[0]) + width(place) + 4) {
            Some(spare) => {
                let gap = " ".repeat(4 + spare.min(68_usize.saturating_sub(width(&lines[0]))));
                lines[0] += &format!("{gap}{place}");
            }
            None => lines.extend(wrap(&format!("at {place}"))),
        }
    }
    let standing = story
        .standing
        .iter()
        .flat_map(|line| wrap(&story.cast.standing(line)))
        .collect::<Vec<_>>()
        .join("\n");
    let advice = fault.advice.iter().map(|advice| wrap(advice).join("\n"));
    let parts = [lines.join("\n"), story.table(), standing]
        .into_iter()
        .chain(advice)
        .chain([closing.join("\n")]);
    parts
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// A paragraph that fits the report's width.
pub(crate) fn paragraph(text: &str) -> String {
    wrap(text).join("\n")
}
